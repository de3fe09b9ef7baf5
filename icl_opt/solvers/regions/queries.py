"""Questions about a region: its nearest point, its middle, and its extent."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.records import Orthogonality
from icl_opt.certificates.solution import Anchor
from icl_opt.certificates.verdict import certify
from icl_opt.errors import NoMinimizerError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import DRIFTS
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.faces.feasibility import feasible_point, with_margin
from icl_opt.solvers.faces.projection import Nearest, Projection
from icl_opt.solvers.infeasibility.refute import solve_or_refute
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.regions.preparation import prepared
from icl_opt.solvers.regions.region import DenseRegion, PlacedRegion, Region
from icl_opt.stages import stage
from icl_opt.tolerances import CONTAINS, EPS, POINT_ERROR, SURELY_ZERO


def nearest(region: Region, point: Array, solver: str | None) -> Nearest:
    """The region's point nearest to `point` in the user's units, with its extra coordinates."""
    if isinstance(region, PlacedRegion):
        found = nearest(region.inner, point[region.places], solver)
        return found._replace(point=region.among(point, found.point))
    if isinstance(region, DenseRegion):
        if not point.any():
            return Nearest(region.inside)
        claim = Orthogonality(region.affine.project(point), point)
        return Nearest(claim.point, certify(Program(len(point)), claim, region.affine).holds)
    program, size = region.program, len(point)
    if not region.dim:
        return Nearest(region.inside)
    if not program.extra and check.infeasibility(program, point) <= EPS:
        return Nearest(point)
    seen = program.used() & (np.arange(program.width) < size)
    target = np.append(point, region.inside[size:])
    with stage("projection", program.width, program.height):
        found = Projection(program, region.inside, target, 1.0 * seen, solver).nearest()
    return found._replace(point=np.where(seen, found.point, target))


def meets(region: Region, point: Array, near: Array, errors: Array) -> bool:
    """Whether these errors in a point's entries explain all by which it misses each constraint.

    Args:
        near: A point of the region near it, which gives the extra coordinates.
    """
    if np.all(np.abs(near[: len(point)] - point) <= errors):
        return True
    extras = near[len(point) :]
    x, errors = np.append(point, extras), np.append(errors, CONTAINS * np.abs(extras))
    for block in region.program.blocks:
        # The errors enter as the noise of the rows, which is passed on through any terms.
        noisy = block.with_rows(
            lambda rows: replace(rows, noise=rows.noise + rows.bare.terms(errors))
        )
        z, terms = check.argument(noisy, x)
        z = z if np.isfinite(z).all() else block.at(near)  # just outside the domain of a term
        if np.any(block.atom.margin(z) < -EPS * terms[:: block.atom.width]):
            return False
    return True


def tidied(region: Region, point: Array) -> Array:
    """The point with 0 for what is only rounding, since −1e-17 is outside the domain of a root."""
    if isinstance(region, PlacedRegion):
        return region.among(point, tidied(region.inner, point[region.places]))
    if not isinstance(region, DenseRegion):
        return point
    tiny = np.abs(point) <= SURELY_ZERO * EPS * mx.largest(point)
    if tiny.any():  # an unknown in small units is tiny, and no rounding
        tiny &= np.abs(point) <= SURELY_ZERO * mx.rms(region.affine.drift.reshape(len(point), -1))
    return np.where(tiny, 0.0, point)


def center_of(region: Region, solver: str | None) -> Array | None:
    """A point well inside the region, with its extra coordinates; `None` if no solver finds one."""
    try:
        solution = solve(with_margin(region.program, region.inside), solver, for_face=False)
    except SolverError:
        return None
    x = solution.point[:-1]
    return x if check.is_interior(region.program, x) else None


def anchor(region: Region, is_central: bool, solver: str | None) -> Anchor:
    """A point of the affine hull, or one well inside the region, and its error across the hull."""
    if isinstance(region, DenseRegion):
        affine, x = region.affine, region.inside
        if is_central and region.dim:  # the least-norm point is too special to stand for all
            x = x + (mx.largest(x) or 1.0) * region.along(mx.gaussian(1, len(x))[0])
        rounding = EPS * mx.largest(x) * mx.gaussian(len(x), DRIFTS) * (x != region.inside)[:, None]
        return Anchor(x, affine.drift.reshape(len(x), DRIFTS) + rounding)
    center = center_of(region, solver) if is_central and not region.is_affine else None
    x, program = region.inside if center is None else center, region.program
    equations = program.equalities
    found = feasible_point(equations, x, solver)
    return Anchor(found.x[: program.size], found.errors[: program.size])


def least_value(region: Region, program: Program, solver: str | None) -> tuple[float, bool]:
    """The infimum of a program over the region, and whether rounding can move it by more than
    `POINT_ERROR` of its terms, as where two rows are nearly parallel."""
    joined = region.program.joined(program)
    ready, start, feasible, _ = prepared(region, joined, solver, Judge())
    try:
        solution = solve_or_refute(
            ready, solver, start, feasible=feasible, for_face=not ready.is_linear
        )
    except NoMinimizerError as error:
        return error.infimum, False
    if any(block.atom.curved for block in ready.blocks) and solution.is_ill_conditioned:
        raise SolverError("rounding hides where the optimum lies on a cone")
    terms = (check.argument_terms(block, solution.point).sum() for block in solution.program.costs)
    size = max(sum(terms), solution.scaling.cost)
    return program.value(solution.cost), solution.cost_noise > POINT_ERROR * size
