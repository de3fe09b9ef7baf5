"""Newton's method, and the method of multipliers on top of it for kinks and constraints."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.atoms import SQUARE
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.solvers.model import Model
from icl_opt.solvers.state import State, gram, hessian

# A point this far out, in a model whose data are near 1, is on its way to infinity.
FAR = 1e12


class Guess(NamedTuple):
    """An approximate point and multipliers, one array for each block."""

    x: Array
    ys: list[Array]


Stop = Callable[[Guess], bool]


class _Trial(NamedTuple):
    state: State
    us: list[Array]
    ys: list[Array]
    gradient: Array


def origin(model: Model) -> Guess:
    return Guess(
        np.zeros(model.size), [b.atom.project(np.zeros(len(b.rows))) for b in model.blocks]
    )


def compromise(model: Model) -> Guess:
    """Where a program with quadratic bounds has the least sum of its cost and those bounds.

    It takes one step, and is usually inside the bounds and near the solution. For any other
    program this is the origin.
    """
    start = origin(model)
    bounds = [block.is_curved and not block.atom.curved for block in model.blocks]
    if not any(bounds) or model.program.extra or any(t.atom != SQUARE for t in model.terms):
        return start
    ys = [y + bound for y, bound in zip(start.ys, bounds, strict=True)]
    with np.errstate(all="ignore"):
        x = descend(model, Guess(start.x, ys), 0.0, 1e-3).x
    return Guess(x, start.ys) if mx.largest(x) < 1e3 else start


def residual(model: Model, guess: Guess) -> float:
    """How far a guess is from meeting the optimality conditions."""
    state = State(model, guess.x)
    triples = zip(model.blocks, guess.ys, state.z, strict=True)
    slips = [block.atom.project(np.nan_to_num(y + z, nan=FAR)) - y for block, y, z in triples]
    worst = float(np.abs(np.concatenate([state.gradient(guess.ys), *slips])).max(initial=0.0))
    return worst if math.isfinite(worst) else math.inf


def multiplier_rounds(
    model: Model, guess: Guess, penalty: float, stop: Stop | None = None
) -> Iterator[tuple[Guess, float]]:
    """Ever better guesses, each with its distance from meeting the optimality conditions."""
    if model.is_smooth:
        yield descend(model, guess, 1.0, 0.0), 0.0
        return
    distance = 1.0 / penalty
    for _ in range(16):
        better = descend(model, guess, penalty, max(1e-3 * min(distance, 1.0), 1e-13), stop)
        change = max(mx.largest(new - old) for new, old in zip(better.ys, guess.ys, strict=True))
        guess, distance = better, change / penalty
        yield guess, distance
        if mx.largest(guess.x) > FAR:
            return
        penalty = min(8 * penalty, 1e9)


def descend(
    model: Model, guess: Guess, penalty: float, tolerance: float, stop: Stop | None = None
) -> Guess:
    """Minimize the augmented Lagrangian, until its gradient is within `tolerance` or noise."""

    def evaluate(x: Array) -> _Trial:
        state = State(model, x)
        us = [y + penalty * z for y, z in zip(guess.ys, state.z, strict=True)]
        ys = [
            block.atom.project(np.where(np.isfinite(u), u, FAR))
            for block, u in zip(model.blocks, us, strict=True)
        ]
        return _Trial(state, us, ys, state.gradient(ys))

    trial, factor, previous = evaluate(guess.x), None, math.inf
    for _ in range(200 if model.is_smooth else 60):
        x, size = trial.state.x, float(np.linalg.norm(trial.gradient))
        if not tolerance < size < math.inf or mx.largest(x) > FAR:
            break
        if stop is not None and stop(Guess(x, trial.ys)):
            break
        if size < 1e-9 and size <= trial.state.gradient_noise(trial.ys):
            break
        # A large Hessian is worth keeping for as long as it still cuts the gradient.
        stale = factor is not None and model.is_smooth and model.size > 200 and size < previous / 2
        if not stale:
            factor = _factor(model, trial, penalty, size / (1 + mx.largest(x)))
        if factor is None:
            break
        step, previous = -la.cho_solve(factor, trial.gradient, check_finite=False), size
        trial = _search(evaluate, trial, step)
        if mx.largest(trial.state.x - x) <= (1e-14 if stale else 1e-10) * trial.state.extent:
            break
    return Guess(trial.state.x, trial.ys)


def _factor(model: Model, trial: _Trial, penalty: float, slope: float) -> tuple[Array, bool] | None:
    matrix = hessian(trial.state.curvatures(trial.ys), model.size)
    for index, (block, u) in enumerate(zip(model.blocks, trial.us, strict=True)):
        if not block.is_sum:
            frame, weights = block.atom.linearize(u)
            if len(weights):
                rows = mx.scale_rows(np.sqrt(penalty * weights), frame(trial.state.jacobian(index)))
                matrix += gram(rows)
    if not np.isfinite(matrix).all():
        return None
    damping = max(1e-13 * mx.largest(matrix.diagonal()), 1e-4 * slope)
    for _ in range(4):
        matrix[np.diag_indices_from(matrix)] += damping
        try:
            return la.cho_factor(matrix.T, check_finite=False)
        except la.LinAlgError:
            damping *= 100
    return None


def _search(evaluate: Callable[[Array], _Trial], start: _Trial, step: Array) -> _Trial:
    """A point along `step` where the slope has nearly vanished. Values are never compared:
    beside a large optimal loss their differences are rounding."""
    first = float(start.gradient @ step)
    low, low_slope, high, high_slope, length, best = 0.0, first, math.inf, math.inf, 1.0, start
    for attempt in range(60 if first < 0 else 0):
        trial = evaluate(start.state.x + length * step)
        slope = float(trial.gradient @ step)
        slope = slope if math.isfinite(slope) else math.inf
        if 0.2 * first <= slope <= -0.05 * first:
            return trial
        if slope < 0:
            low, low_slope, best = length, slope, trial
        else:
            high, high_slope = length, slope
        if high == math.inf:
            if length > 500:
                break
            length *= 2 if attempt < 2 else 8
        elif high - low <= 1e-9 * high:
            break
        elif attempt % 2 == 0 and high_slope < -1e3 * low_slope:
            length = low + (high - low) * low_slope / (low_slope - high_slope)
        else:
            length = high / 8 if low < high / 64 else (low + high) / 2
    return best
