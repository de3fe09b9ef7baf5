"""Newton's method, and the method of multipliers on top of it for kinks and constraints.

The inner problems are solved by semismooth Newton steps on the augmented Lagrangian (Li, Sun and
Toh, SIAM Journal on Optimization 28, 2018). On many dense rows that beats a cone solver.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.atoms import SQUARE
from icl_opt.certificates.state import Guess, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Mix, Pick, Rows
from icl_opt.geometry.symmetric import symmetric_inverse
from icl_opt.program import Program
from icl_opt.solvers.engines.definite import definite_start
from icl_opt.solvers.engines.effort import afford
from icl_opt.solvers.engines.line_search import step_length
from icl_opt.solvers.kkt import (
    DENSE_WIDTH,
    Hessian,
    conjugate_gradients,
    preconditioner,
    suits_dense,
)

# A point this far out, in a program whose data are near 1, is on its way to infinity.
FAR = 1e12

Inverse = Callable[[Array], Array]


class _Trial(NamedTuple):
    state: State
    us: list[Array]
    ys: list[Array]
    gradient: Array


def compromise(program: Program) -> Guess:
    """Where a program with quadratic bounds has the least sum of its cost and those bounds.

    It takes one step, and is usually inside the bounds and near the solution. For any other
    program this is the origin, or a point at which its determinants are positive.
    """
    start = Guess.at(program, definite_start(program, np.zeros(program.width)))
    bounds = [block.is_curved and not block.atom.curved for block in program.blocks]
    if not any(bounds) or program.extra or any(t.atom != SQUARE for t in program.terms):
        return start
    ys = [y + bound for y, bound in zip(start.ys, bounds, strict=True)]
    with np.errstate(all="ignore"):
        x = descend(program, Guess(start.x, ys), 0.0, 1e-3).x
    return Guess(x, start.ys) if mx.largest(x) < 1e3 else start


def multiplier_rounds(program: Program) -> Iterator[tuple[Guess, float]]:
    """Ever better guesses, each with its distance from meeting the optimality conditions."""
    guess = compromise(program)
    penalty = 1e3 if guess.x.any() and not program.has_determinant else 10.0
    if program.is_smooth:
        yield descend(program, guess, 1.0, 0.0), 0.0
        return
    distance = 1.0 / penalty
    for _ in range(11):
        better = descend(program, guess, penalty, max(1e-3 * min(distance, 1.0), 1e-13))
        change = max(mx.largest(new - old) for new, old in zip(better.ys, guess.ys, strict=True))
        guess, distance = better, change / penalty
        yield guess, distance
        if distance < 1e-11 or mx.largest(guess.x) > FAR:
            return
        penalty = min(8 * penalty, 1e9)


def descend(program: Program, guess: Guess, penalty: float, tolerance: float) -> Guess:
    """Minimize the augmented Lagrangian, until its gradient is within `tolerance` or noise."""

    def evaluate(x: Array) -> _Trial:
        state = State(program, x)
        if is_smooth:
            return _Trial(state, guess.ys, guess.ys, state.gradient(guess.ys))
        us = [y + penalty * z for y, z in zip(guess.ys, state.z, strict=True)]
        ys = [
            block.atom.project(np.where(np.isfinite(u), u, FAR))
            for block, u in zip(program.blocks, us, strict=True)
        ]
        return _Trial(state, us, ys, state.gradient(ys))

    is_smooth = program.is_smooth
    trial = evaluate(guess.x)
    for _ in range(200 if is_smooth else 60):
        if not afford():
            break
        x, size = trial.state.x, math.sqrt(trial.gradient @ trial.gradient)
        if not tolerance < size < math.inf or (reach := mx.largest(x)) > FAR:
            break
        if size < 1e-9 and size <= np.linalg.norm(trial.state.gradient_rounding(trial.ys)):
            break
        if (factor := _factor(program, trial, penalty, size / (1 + reach))) is None:
            break
        trial = _search(evaluate, trial, -factor(trial.gradient))
        if mx.largest(trial.state.x - x) <= 1e-10 * reach:
            break
    return Guess(trial.state.x, trial.ys)


def _factor(program: Program, trial: _Trial, penalty: float, slope: float) -> Inverse | None:
    """The inverse of the damped Hessian, by its Cholesky factor."""
    parts = trial.state.curvatures(trial.ys)
    for index, (block, u) in enumerate(zip(program.blocks, trial.us, strict=True)):
        if not block.is_sum:
            frame, weights = block.atom.linearize(u)
            if len(weights):
                rows, roots = trial.state.jacobian(index), np.sqrt(penalty * weights)
                if not isinstance(frame, Mix) or frame.left is None:
                    rows, frame = Rows.declared(frame(rows.main), weights), Pick(len(weights))
                parts.append((frame.scaled(roots), rows))
    hessian = Hessian(parts, program.width)
    if hessian.is_operator and program.width > DENSE_WIDTH / 2:
        return _iterative_inverse(hessian, slope)
    if not suits_dense(program.width, sum(rows.main.size for _, rows in parts)):
        return _sparse_inverse(*hessian.lifted, slope)
    matrix = hessian.matrix()
    if not np.isfinite(matrix).all():
        return None
    matrix.flat[:: len(matrix) + 1] += max(1e-13 * mx.largest(matrix.diagonal()), 1e-4 * slope)
    factor, failed = la.lapack.dpotrf(matrix.T, clean=False)
    return None if failed else partial(la.cho_solve, (factor, False), check_finite=False)


def _iterative_inverse(hessian: Hessian, slope: float) -> Inverse:
    """The same by a few conjugate gradients: an inexact Newton step (Dembo, Eisenstat and
    Steihaug, SIAM Journal on Numerical Analysis 19, 1982)."""
    damping = max(1e-13 * mx.largest(hessian.lengths()) ** 2, 1e-6 * slope)
    inverse = preconditioner(hessian, damping)

    def times(x: Array) -> Array:
        return hessian.times(x) + damping * x

    return lambda gradient: conjugate_gradients(times, inverse, gradient[:, None], 1e-2, 200)[0][
        :, 0
    ]


def _sparse_inverse(root: Matrix, links: Matrix, slope: float) -> Inverse | None:
    """The same by sparse LU of the augmented system, in which a dense row makes no fill."""
    if not np.isfinite(root.data).all():
        return None
    count, width = links.shape[0], root.shape[1] - links.shape[0]
    largest = mx.largest(mx.column_norms(root)[:width]) ** 2
    damping = np.repeat([max(1e-13 * largest, 1e-4 * slope), 0.0], [width, count])
    ends = np.repeat([-1.0, 0.0], [root.shape[0], count])
    parts = mx.bordering(damping, mx.sparse_stack([root, links]), ends)
    size = len(damping) + len(ends)
    solve = symmetric_inverse(mx.from_entries(parts, (size, size)))
    return lambda gradient: solve(np.pad(gradient, (0, size - width)))[:width]


def _search(evaluate: Callable[[Array], _Trial], start: _Trial, step: Array) -> _Trial:
    """The point along `step` where the slope has nearly vanished."""
    at = lru_cache(1)(lambda length: evaluate(start.state.x + length * step))
    length = step_length(lambda t: float(at(t).gradient @ step), float(start.gradient @ step))
    return at(length) if length else start
