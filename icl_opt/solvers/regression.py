"""Regressions on dense data, whose minimizers plainly agree on every prediction.

Such a set is affine, and needs neither an active-set method nor facial reduction. Newton's or the
simplex method runs on the independent columns. One factorization then gives the last correction,
the errors, and the proof that no prediction can move. The answer goes through the same check as
any other, and where anything is not plain the general stages take over.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt import check
from icl_opt.atoms import Kink, Smooth
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, stack_rows
from icl_opt.geometry.skeleton import skeleton
from icl_opt.program import Block, Program
from icl_opt.solvers import dense_sets, newton, presolve
from icl_opt.solvers.region import DenseRegion, Duals, Optimum, Region, RowRegion
from icl_opt.solvers.scaling import Scaling
from icl_opt.solvers.simplex import Simplex
from icl_opt.solvers.state import Guess, State
from icl_opt.solvers.step import SAMPLES
from icl_opt.stages import stage
from icl_opt.tolerances import CONFLICT, EPS, PLAIN, SURELY_NONZERO, SURELY_ZERO


class _Answer(NamedTuple):
    """A point in the independent columns, its multipliers, and random samples of its error."""

    x: Array
    ys: list[Array]
    errors: Array


def minimizers(region: Region, program: Program) -> Optimum | None:
    """All minimizers over the whole space, as independent equations; `None` if the program is no
    regression, or they are not plain to see."""
    if not (isinstance(region, DenseRegion) and region.affine.is_whole and _is_regression(program)):
        return None
    data = _data(program)
    if not dense_sets.suits(region.affine, data.main):
        return None
    with stage("regression", program.width, len(data)), np.errstate(all="ignore"):
        scaling, unit = _scaling(program, data)
        if (spanning := skeleton(data.main * scaling.columns)) is None:
            return None
        kept = Pick(program.width, spanning[1], scaling.columns[spanning[1]])
        small = presolve.with_columns(program, spanning[1])
        small = replace(scaling, columns=kept.scale).apply(small)
        if (found := _by_newton(small) if small.terms else _by_simplex(small)) is None:
            return None
        x, errors, ys = (
            kept.adjoint(found.x),
            kept.adjoint(found.errors),
            scaling.multipliers(found.ys),
        )
        noise = EPS * data.terms(x) + mx.rms(data.linear(errors))
        residual = check.optimality(program, x, ys)
    if not (residual <= check.ROUNDING and noise.max() <= PLAIN * unit):
        return None
    main, origin = data.main[spanning[0]], data.origins()[spanning[0]]
    origin[:, 0] = region.steps + 1
    rows = Rows(main, -(main @ x), noise=noise[spanning[0]], origin=origin)
    held = RowRegion(
        Program(program.size, 0, (Block.equations(rows),)),
        x,
        program.size - len(rows),
        doubts=region.doubts,
        steps=region.steps + 1,
        residual=max(region.residual, residual),
    )
    cost = program.cost(x)
    value = program.value(cost)
    resolution = program.value(cost + CONFLICT * check.cost_noise(program, x, ys)) - value
    return Optimum(
        held, value, rows, resolution=resolution, duals=Duals(np.zeros(0, dtype=int), np.zeros(0))
    )


def _is_regression(program: Program) -> bool:
    """Whether it has only entrywise losses of declared dense rows, all smooth or all kinked.

    A loss with a flat side, such as a hinge, is left out: it is often least on a polyhedron.
    """
    if program.extra or program.doubts or program.constraints:
        return False
    if program.is_smooth == program.is_linear:
        return False
    kinks = [block.atom for block in program.blocks if not block.is_sum]
    return (
        all(isinstance(atom, Kink) and atom.low.all() and atom.high.all() for atom in kinks)
        and all(_is_regular(term.atom) for term in program.terms)
        and all(mx.is_dense(r.main) and r.columns == 1 and r.bare is r for r in _parts(program))
    )


def _is_regular(atom: Smooth) -> bool:
    """Whether Newton's method suits an atom everywhere, and it slopes on both sides of 0."""
    sides = np.array([-1.0, 1.0])
    if atom.width > 1 or atom.restricted or atom.singular(sides, sides) is not None:
        return False
    return bool(atom.gradient(sides).all())


def _parts(program: Program) -> list[Rows]:
    kinks = [block.rows for block in program.blocks if not block.is_sum]
    return [*kinks, *(term.rows for term in program.terms)]


def _data(program: Program) -> Rows:
    return stack_rows(_parts(program))


def _scaling(program: Program, data: Rows) -> tuple[Scaling, float]:
    """Units in which a typical target and a typical row's cost are 1, and the first of those.

    Balanced data need no more than the size of each column. Medians keep outliers out of it.
    """
    has_unit = all(term.atom.degree is not None for term in program.terms)
    unit = _typical(data.shift) if has_unit else 1.0
    slopes = [term.weights[0] * term.atom.steepness(np.full(1, unit)) for term in program.terms]
    slopes += [block.atom.high - block.atom.low for block in program.blocks]  # type: ignore[attr-defined]
    cost = unit * _typical(np.concatenate(slopes))
    rows = tuple(np.full(len(b.rows), cost if b.is_sum else unit) for b in program.blocks)
    return Scaling(unit / power_of_two(mx.column_maxima(data.absolute)), rows, cost), unit


def _typical(values: Array) -> float:
    """The power of two nearest to the median size of those that are not 0."""
    sizes = np.sort(np.abs(values[values != 0]))
    return float(power_of_two(sizes[len(sizes) // 2])) if len(sizes) else 1.0


def _by_newton(program: Program) -> _Answer | None:
    """The minimizer of a smooth program, if the rows at which it is curved fix all unknowns."""
    x, ys, _ = newton.descend(program, Guess.at(program), 1.0, 0.0)
    state, data = State(program, x), _data(program)
    roots = np.concatenate([root(np.ones(len(rows))) for root, rows in state.curvatures(ys)])
    random = mx.gaussian(len(x), SAMPLES, 1) * state.gradient_rounding(ys)[:, None]
    moves = _moves(data, roots, x, np.column_stack([state.gradient(ys), random]))
    # On an exponential tail the conditions hold to rounding long before Newton's method stops.
    if moves is None or mx.largest(moves[:, 0]) > CONFLICT * mx.largest(moves[:, 1:]):
        return None
    x, errors, judge, curved = x + moves[:, 0], moves[:, 1:], Judge(), []
    for term in program.terms:
        noise = term.rows.rounding(x) + mx.rms(term.rows.linear(errors))
        fixed = term.atom.face(term.rows.at(x), noise, judge).fixed
        curved.append(fixed.adjoint(np.ones(len(fixed))) > 0)
    if judge.verdict() or roots[~np.concatenate(curved)].any():
        return None
    return _Answer(x, ys, errors)


def _by_simplex(program: Program) -> _Answer | None:
    """The minimizer of kinks, if the rows of a vertex all have multipliers inside their ranges."""
    guess = Simplex(program).optimum()
    if guess is None or guess.held is None:
        return None
    sizes = [len(block.rows) for block in program.blocks]
    is_kink = np.repeat([not block.is_sum for block in program.blocks], sizes)
    held, data = np.concatenate(guess.held)[is_kink], _data(program)
    if np.count_nonzero(held) != program.width:
        return None
    factor, pivots, _ = la.lapack.dgetrf(data.main[held])
    inverse, singular = la.lapack.dgetri(factor, pivots)
    state, y, y_noise = State(program, guess.x), np.concatenate(guess.ys), np.zeros(len(is_kink))
    inner = np.flatnonzero(is_kink)[held]
    y[inner] -= state.gradient(guess.ys) @ inverse
    y_noise[inner] = state.gradient_rounding(guess.ys) @ np.abs(inverse)
    low, high = np.hstack([(b.atom.low, b.atom.high) for b in program.blocks])  # type: ignore[attr-defined]
    if singular or not np.all((np.minimum(y - low, high - y) > SURELY_NONZERO * y_noise)[inner]):
        return None
    # Exact data put many more rows at 0, and together they place the point more sharply.
    x = guess.x - inverse @ data.at(guess.x)[held]
    rounding = data.rounding(x)
    noise = rounding + np.abs(data.main @ inverse) @ rounding[held]
    roots = (held | (np.abs(data.at(x)) <= SURELY_ZERO * noise)) / mx.nonzero(data.norms)
    slopes = np.zeros((len(x), 1 + SAMPLES))
    slopes[:, 0] = data.adjoint(roots**2 * data.at(x))
    if (moves := _moves(data, roots, x, slopes)) is None:
        return None
    return _Answer(x + moves[:, 0], np.split(y, np.cumsum(sizes)[:-1]), moves[:, 1:])


def _moves(data: Rows, roots: Array, x: Array, slopes: Array) -> Array | None:
    """Newton's steps for these gradients, where each row has the curvature `roots` squared;
    `None` unless that is plainly positive definite. The first gradient is the true one. The
    others are random errors, to which those of the rows at x are added."""
    root = roots[:, None] * data.main
    lengths = mx.nonzero(mx.column_norms(root))[:, None]
    gram = root.T @ root / lengths / lengths.T
    factor, failed = la.lapack.dpotrf(gram)
    if failed or not la.lapack.dpocon(factor, np.abs(gram).sum(axis=0).max())[0] > PLAIN:
        return None
    slopes[:, 1:] += root.T @ (
        mx.gaussian(len(data), SAMPLES, 2) * (roots * data.rounding(x))[:, None]
    )
    return -la.lapack.dpotrs(factor, slopes / lengths)[0] / lengths
