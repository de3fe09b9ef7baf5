"""Regressions on dense data, whose minimizers plainly agree on every prediction.

Such a set is affine, and needs neither an active-set method nor facial reduction. Newton's or the
simplex method runs on independent columns. One factorization then gives the last correction and
the errors. If the certificate does not hold, the general route takes over.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.atoms import Kink, Smooth
from icl_opt.certificates.face import conditions
from icl_opt.certificates.records import FaceCertificate
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess, State
from icl_opt.certificates.units import Scaling
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.judge import Judge, is_positive
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, stack_rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.engines import newton
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.faces.tidy import spanning
from icl_opt.solvers.reductions import presolve
from icl_opt.solvers.refinement.step import SAMPLES
from icl_opt.solvers.regions import bases
from icl_opt.solvers.regions.operations import region_from, with_value
from icl_opt.solvers.regions.origins import with_step
from icl_opt.solvers.regions.region import DenseRegion, Duals, Optimum, Problem, checked
from icl_opt.stages import stage
from icl_opt.tolerances import EPS, PLAIN, SOLVER, SURELY_ZERO


class _Answer(NamedTuple):
    """The parts of a `Solution`."""

    x: Array
    ys: list[Array]
    y_errors: list[Array]
    errors: Array


def minimizers(problem: Problem) -> Optimum | None:
    """All minimizers over the whole space, as independent equations; `None` if the program is no
    regression, or they are not plain to see."""
    region, program = problem.region, problem.program
    is_whole = isinstance(region, DenseRegion) and region.affine.is_whole
    if problem.solver is not None or not (is_whole and _is_regression(program)):
        return None
    if not bases.suits(AffineSet.whole(program.size), (data := _data(program)).main):
        return None
    program = with_step(program, region.steps + 1)
    with stage("regression", program.width, len(data)), np.errstate(all="ignore"):
        if (solution := _solved(program, data)) is None:
            return None
    with suppress(SolverError):
        face, anchor = conditions(solution, judge := Judge())
        rows = spanning(Constraints.of(face).equations, solution.basis)
        claim = face.with_blocks([Block.equations(rows)])
        certificate = FaceCertificate((solution,), claim, anchor, program.size - len(rows), judge)
        found = with_value(region_from(region, program, certificate, problem.as_rows), solution)
        if found.verdict and not found.verdict.reasons:
            return checked(replace(found, duals=Duals()), region)
    return None


def _is_regression(program: Program) -> bool:
    """Whether it has only entrywise losses of declared dense rows, all smooth or all kinked.

    A loss with a flat side, such as a hinge, is left out: it is often least on a polyhedron.
    """
    if program.extra or program.doubts or program.constraints:
        return False
    if program.is_smooth:
        is_sloped = bool(program.terms) and all(_is_sloped(term.atom) for term in program.terms)
    else:
        kinks = _kinks(program)
        is_tilted = any(block.rows.norms.any() for block in program.blocks if block.is_sum)
        is_sloped = not program.terms and (is_tilted or bool(kinks.low.all() and kinks.high.all()))
    parts = _parts(program)
    return is_sloped and all(mx.is_dense(r.main) and r.columns == 1 and r.bare is r for r in parts)


def _is_sloped(atom: Smooth) -> bool:
    """Whether Newton's method suits an atom everywhere, and it slopes on both sides of 0."""
    return atom.width == 1 and atom.is_regular and bool(atom.gradient(np.array([-1.0, 1.0])).all())


def _kinks(program: Program) -> Kink:
    """The atoms of all blocks as one, that of a plain sum included."""
    return Kink.joined(block.atom for block in program.blocks)


def _parts(program: Program) -> list[Rows]:
    kinked = [block.rows for block in program.blocks if not block.is_sum]
    return [*kinked, *(term.rows for term in program.terms)]


def _data(program: Program) -> Rows:
    return stack_rows(_parts(program))


def _solved(program: Program, data: Rows) -> Solution | None:
    """A minimizer in independent columns, if it gives all predictions far from any close call."""
    columns = 1 / power_of_two(mx.column_maxima(data.absolute))
    basic = presolve.independent_columns(program.with_rows(lambda rows: rows.in_units(columns)))
    if not len(basic):
        return None
    unit, cost = _units(program, data)
    rows = tuple(
        np.full(len(block.rows), cost if block.is_sum else unit) for block in program.blocks
    )
    scaling = Scaling(unit * columns[basic], rows, cost)
    small = scaling.apply(presolve.with_columns(program, basic))
    if (found := _by_newton(small, unit) if small.terms else _by_simplex(small)) is None:
        return None
    kept, scaling = Pick(program.width, basic), replace(scaling, columns=unit * columns)
    x, errors = kept.adjoint(found.x), kept.adjoint(found.errors)
    solution = Solution(program, scaling, x, found.ys, found.y_errors, errors, 0 * x, basic)
    noise = EPS * data.terms(solution.point) + mx.rms(data.linear(solution.anchor.errors))
    return solution if noise.max() <= PLAIN * unit else None


def _units(program: Program, data: Rows) -> tuple[float, float]:
    """The sizes of a typical target and of a typical row's cost. Medians keep outliers out."""
    has_unit = all(term.atom.degree is not None for term in program.terms)
    unit = _typical(np.abs(data.shift)) if has_unit else 1.0
    if program.terms:
        slopes = [t.pull(np.ones(1)) * t.atom.steepness(np.array([unit])) for t in program.terms]
        return unit, unit * _typical(np.concatenate(slopes))
    kinks = _kinks(program)
    return unit, unit * _typical(kinks.high - kinks.low)


def _typical(sizes: Array) -> float:
    """A power of two near the median of the sizes that are not 0."""
    sizes = np.sort(sizes[sizes > 0])
    return float(power_of_two(sizes[len(sizes) // 2])) if len(sizes) else 1.0


def _by_newton(program: Program, unit: float) -> _Answer | None:
    """The minimizer of a smooth program, if the rows at which it is curved fix all unknowns."""
    x, ys, _ = newton.descend(program, Guess.at(program), 1.0, SOLVER)
    state, data = State(program, x), _data(program)
    roots = np.concatenate([root(np.ones(len(rows))) for root, rows in state.curvatures(ys)])
    slopes = mx.gaussian(len(x), 1 + SAMPLES, 1) * state.gradient_rounding(ys)[:, None]
    slopes[:, 0] = state.gradient(ys)
    moves = _moves(data, roots, x, slopes)
    # A step leaves an error of about its square. On an exponential tail the steps never shrink,
    # though the optimality conditions hold to rounding.
    if moves is None or not mx.largest(data.linear(moves[:, 0])) <= EPS**0.5 * unit:
        return None
    return _Answer(x + moves[:, 0], ys, [0 * y for y in ys], moves[:, 1:])


def _by_simplex(program: Program) -> _Answer | None:
    """The minimizer of kinks, if the rows of a vertex all have multipliers inside their ranges."""
    guess = Simplex(program).optimum()
    if guess is None or guess.held is None:
        return None
    kinks, data, state = _kinks(program), _data(program), State(program, guess.x)
    sizes = [len(block.rows) for block in program.blocks]
    is_data = np.repeat([not block.is_sum for block in program.blocks], sizes)
    held = np.concatenate(guess.held)[is_data]
    if np.count_nonzero(held) != program.width:
        return None
    inverse, singular = la.lapack.dgetri(*la.lapack.dgetrf(data.main[held])[:2])
    y, inner = np.concatenate(guess.ys), np.flatnonzero(is_data)[held]
    y[inner] -= state.gradient(guess.ys) @ inverse
    room, y_errors = np.minimum(y - kinks.low, kinks.high - y), np.zeros(len(y))
    y_errors[inner] = state.gradient_rounding(guess.ys) @ np.abs(inverse)
    if singular or not is_positive(room, y_errors)[inner].all():
        return None
    # Exact data put many more rows at 0, and together they place the point more sharply.
    x = guess.x - inverse @ data.at(guess.x)[held]
    z, rounding = data.at(x), data.rounding(x)
    noise = rounding + np.abs(data.main @ inverse) @ rounding[held]
    roots = (held | (np.abs(z) <= SURELY_ZERO * noise)) / mx.nonzero(data.norms)
    slopes = np.zeros((len(x), 1 + SAMPLES))
    slopes[:, 0] = data.adjoint(roots**2 * z)
    if (moves := _moves(data, roots, x, slopes)) is None:
        return None
    ends = np.cumsum(sizes)[:-1]
    return _Answer(x + moves[:, 0], np.split(y, ends), np.split(y_errors, ends), moves[:, 1:])


def _moves(data: Rows, roots: Array, x: Array, slopes: Array) -> Array | None:
    """Newton's steps for these gradients, where each row has the curvature `roots` squared;
    `None` unless that is plainly positive definite.

    The first gradient is the true one. The others are random errors, and get those of the rows
    at x added.
    """
    root = roots[:, None] * data.main
    gram = root.T @ root
    lengths = np.sqrt(gram.diagonal())[:, None]
    gram = gram / lengths / lengths.T
    factor, failed = la.lapack.dpotrf(gram)
    if failed or not la.lapack.dpocon(factor, np.abs(gram).sum(axis=0).max())[0] > PLAIN:
        return None
    errors = mx.gaussian(len(data), SAMPLES, 2) * (roots * data.rounding(x))[:, None]
    slopes[:, 1:] += root.T @ errors
    return -la.lapack.dpotrs(factor, slopes / lengths)[0] / lengths
