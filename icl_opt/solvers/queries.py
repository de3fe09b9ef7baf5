"""Questions about a region: its nearest point, its extent, and its form in CVXPY."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt import check
from icl_opt.atoms import SQUARE
from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Program, Term, plain_sum
from icl_opt.solvers.attempts import solve
from icl_opt.solvers.interior import Constraints, feasible_point, with_margin
from icl_opt.solvers.operations import prepared
from icl_opt.solvers.recession import solve_or_refute
from icl_opt.solvers.region import DenseRegion, Region
from icl_opt.solvers.sublevel import feasible_near
from icl_opt.tolerances import EPS, POINT_ERROR, SURELY_ZERO


class Nearest(NamedTuple):
    """A point of a region, and whether it passed the check as the nearest one.

    Attributes:
        gap: If it did not, a distance within which the region is known to have no point.
    """

    point: Array
    is_checked: bool = True
    gap: float = 0.0


def nearest(region: Region, point: Array, solver: str | None) -> Nearest:
    """The point of the region nearest to `point`, in the user's units."""
    if isinstance(region, DenseRegion):
        return Nearest(region.affine.project(point) if point.any() else region.inside)
    program, size = region.program, len(point)
    if not region.dim:
        return Nearest(region.inside[:size])
    if not program.extra and check.infeasibility(program, point) <= EPS:
        return Nearest(point)
    seen = np.flatnonzero(program.used()[:size])
    main = mx.cheapest(mx.diagonal(np.ones(program.width))[seen])
    distance = plain_sum(
        program.width, Term(SQUARE, Rows(main, -point[seen]), np.ones((1, len(seen))))
    )
    guesses, gap = [], 0.0

    def placed(x: Array) -> Array:
        result = point.copy()
        result[seen] = x[seen]
        return result

    def floor(x: Array) -> float:
        """A distance is a norm, in which an entry below the rounding of the largest is lost."""
        return 2 * mx.largest(x[seen] - point[seen])

    def note(x: Array) -> bool:
        guesses.append(x)
        return False

    # The linear constraints are far easier, and often enough.
    parts = Constraints.of(program)
    # Rounding can make dependent equations look independent, and their multipliers huge.
    independent = NullSpace(parts.equations, Judge()).independent
    every = parts._replace(equations=parts.equations.take(independent)).program(program).blocks
    declared = parts._replace(curved=[]).program(program)
    linear = [block for block in every if not block.is_curved]
    for blocks in [linear, every][len(linear) == len(every) :]:
        with suppress(SolverError, InfeasibleError):
            ready = program.with_blocks([*blocks, distance])
            solution = solve(
                ready,
                solver,
                region.inside,
                enough=note,
                for_face=False,
                feasible=True,
                floor=floor,
            )
            assert solution is not None
            found, errors = solution.anchor
            x = found
            if check.infeasibility(declared, x) > check.ROUNDING:  # share the rounding among all
                x = feasible_point(declared, x, solver).x
            error = max(mx.largest(errors[seen]), mx.largest((x - found)[seen]))
            allowed = POINT_ERROR * (mx.largest(x[seen]) + mx.largest(point))
            if check.infeasibility(program, x) <= check.ROUNDING:
                return Nearest(placed(x), error <= allowed or not allowed)
            guesses.append(x)
            gap = float(np.linalg.norm(placed(found) - point) - np.linalg.norm(errors[seen]))
    own = np.append(point, region.inside[size:])
    latest = [x for x in (region.inside, own, *guesses[-8:]) if np.isfinite(x).all()]
    points = [placed(x) for x in feasible_near(program, latest, region.inside, solver)]
    if not points:
        raise SolverError("no point of the set passed the check")
    return Nearest(min(points, key=lambda x: float(np.linalg.norm(x - point))), False, gap)


def tidied(region: Region, point: Array) -> Array:
    """The point with 0 for what is only rounding, since −1e-17 is outside the domain of a root."""
    if not isinstance(region, DenseRegion):
        return point
    tiny = np.abs(point) <= SURELY_ZERO * EPS * mx.largest(point)
    if tiny.any():  # an unknown in small units is tiny, and no rounding
        tiny &= np.abs(point) <= SURELY_ZERO * mx.rms(region.affine.drift.reshape(len(point), -1))
    return np.where(tiny, 0.0, point)


def central_point(region: Region, solver: str | None) -> Array | None:
    """A point well inside the region; `None` if no solver finds one."""
    try:
        solution = solve(with_margin(region.program, region.inside), solver, for_face=False)
    except SolverError:
        return None
    assert solution is not None
    x = solution.point[:-1]
    return x[: region.program.size] if check.is_interior(region.program, x) else None


def least_value(region: Region, program: Program, solver: str | None) -> float:
    """The infimum of a program over the region."""
    joined = region.program.joined(program)
    ready, start = prepared(region, joined, solver, Judge())
    feasible = ready is not joined or not joined.constrained
    try:
        solution = solve_or_refute(
            ready, solver, start, feasible=feasible, for_face=not ready.is_linear
        )
    except NoMinimizerError as error:
        return error.infimum
    if any(block.atom.curved for block in ready.blocks) and solution.is_ill_conditioned:
        raise SolverError("rounding hides where the optimum lies on a cone")
    return program.value(solution.cost)


def as_constraints(region: Region, w: cp.Expression) -> list[cp.Constraint]:
    """The region as constraints on the vector `w`, perhaps with variables of their own."""
    if not region.dim:
        return [w == region.inside[: w.size]]
    if isinstance(region, DenseRegion):
        affine = region.affine
        matrix = cp.reshape(w, affine.origin.shape, order="C")
        if 2 * affine.dim < affine.size:
            free = affine.basis.free(affine.units)
            return [matrix == affine.origin + free.T @ cp.Variable((len(free), affine.columns))]
        fixed = affine.basis.fixed(affine.units)
        return [] if affine.is_whole else [fixed @ matrix == fixed @ affine.origin]
    program = region.program
    x = cp.hstack([w, cp.Variable(program.extra)]) if program.extra else w
    return [c for b in program.blocks for c in b.atom.declare(b.expression(x)).constraints]
