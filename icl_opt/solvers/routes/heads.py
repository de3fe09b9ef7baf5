"""The route for large smooth losses on `X @ W`, with bounds on a few more of them.

Newton's method of `engines/heads/` gives the minimizer and its errors. The face and the certificate
are those of the general route.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import LogSumExp
from icl_opt.certificates import check
from icl_opt.certificates.records import Emptiness
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.units import Scaling
from icl_opt.certificates.verdict import certify
from icl_opt.errors import InfeasibleError, SolverError, empty_set
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import NEARLY_FLAT, Judge, is_displaced
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Program
from icl_opt.solvers.engines.heads.curvature import Curvature
from icl_opt.solvers.engines.heads.head import Head, Point, suits
from icl_opt.solvers.engines.heads.newton import Answer, Iteration
from icl_opt.solvers.engines.heads.system import BoundedSystem
from icl_opt.solvers.faces.interior import relative_interior
from icl_opt.solvers.faces.tidy import described, face_of
from icl_opt.solvers.regions.operations import duals_of, region_from, with_value
from icl_opt.solvers.regions.origins import with_step
from icl_opt.solvers.regions.region import DenseRegion, Optimum, Problem, Region, checked
from icl_opt.solvers.routes.head_tails import least_at_infinity, refuse_tails
from icl_opt.stages import stage
from icl_opt.tolerances import EPS, NONZERO

# The residual of the solve for a random error. A direction's share of that is far larger.
_SAMPLE = 1e-4


def minimizers(problem: Problem) -> Optimum | None:
    """All minimizers; `None` if the program is no head, or this way finds no certificate.

    Raises:
        InfeasibleError: With a checked certificate, and its `min_slack`.
        NoMinimizerError: With a checked direction.
    """
    region, step, judge = problem.region, problem.region.steps + 1, Judge()
    if problem.solver is not None or not suits(problem.program):
        return None
    if (head := head_over(region, with_step(problem.program, step))) is None:
        return None
    with stage("head", head.program.width, head.program.height), np.errstate(all="ignore"):
        if (solution := _solution(head, judge)) is None:
            return None
    with suppress(SolverError):
        interior = relative_interior(*face_of(solution, judge), None, judge).after(solution)
        found = region_from(region, head.program, described(interior, judge))
        found = replace(with_value(found, solution), duals=duals_of(solution, step))
        return checked(found, region, problem.program.doubts)
    return None


def head_over(region: Region, program: Program) -> Head | None:
    """The program over a region that is everything, or has only such bounds itself."""
    if not suits(program):
        return None
    if isinstance(region, DenseRegion):
        return Head(program) if region.affine.is_whole else None
    columns, own = program.terms[0].rows.columns, region.program
    blocks = (
        replace(b, terms=tuple(replace(t, rows=t.rows.shared(columns)) for t in b.terms))
        for b in own.blocks
    )
    joined = own.with_blocks(blocks).joined(program)
    return Head(joined, sum(len(block.rows) for block in own.blocks)) if suits(joined) else None


def _solution(head: Head, judge: Judge) -> Solution | None:
    for answer in Iteration(head):
        if answer.status == "optimal" and (solution := _with_errors(answer, judge)) is not None:
            return solution
        if answer.status != "growing":
            refuse_tails(answer)
        may_be_empty = answer.status != "flat" and head.is_soft.any() and suits(head.program.rules)
        if may_be_empty and (margin := least_margin(Head(head.program.rules, head.hard))):
            raise InfeasibleError(str(empty_set()), margin)
    return None


def least_margin(head: Head) -> float | None:
    """The least amount by which all soft bounds must rise to admit a point, if it is found."""
    with (
        stage("margin of a head", head.program.width, head.program.height),
        np.errstate(all="ignore"),
    ):
        *_, answer = Iteration(head, is_margin=True)
        status, point, y, *_ = least_at_infinity(answer)
    head, bounds = point.head, point.head.program
    margin = float(point.values[head.is_soft].max())
    if margin < 0 and check.is_interior(bounds, point.x):
        return 0.0
    is_proved = (
        status == "optimal" and certify(bounds, Emptiness(bounds, point.x, head.split(y))).holds
    )
    return margin if is_proved else None


def _with_errors(answer: Answer, judge: Judge) -> Solution | None:
    """The solution with its errors; `None` if they hide a prediction or a multiplier."""
    _, point, y, blocks, _ = answer
    head, x = point.head, point.x
    program, active = head.program, (y > 0) & (np.arange(head.count) > 0)
    system, sizes = BoundedSystem(point, y, active, 0.0, False, blocks), np.zeros(head.count)
    for block, own in zip(program.blocks, head.split(sizes), strict=True):
        own += check.argument_terms(block, x)
    misses = EPS * sizes * mx.gaussian(head.count, 1)[:, 0]
    slope_errors, sum_errors = _gradient_errors(point, y)
    error, dy, is_done = system.step(slope_errors, misses, 0 * y, _SAMPLE)
    y_noise = EPS * y * active
    y_noise[active] += np.abs(dy)
    if not is_done or is_displaced(y_noise, y).any():
        return None
    if _overlooks(point, y, system.hessian):
        judge.doubt(NEARLY_FLAT)
    # One sample can be near 0 by chance, so each entry gets that of its row of the unknowns too.
    spread = mx.rms(error.reshape(-1, head.columns)).repeat(head.columns) + EPS * np.abs(x)
    errors = np.column_stack([error, spread[:, None] * mx.gaussian(len(x), 2, 1)])
    reach = np.max([mx.column_maxima(part.rows.absolute) for part in head.parts], axis=0)
    columns, units = 1 / power_of_two(reach).repeat(head.columns), power_of_two(sizes)
    scaling = Scaling(columns, tuple(head.split(units)), float(units[0]))
    ys, noises = (head.split(v * units / units[0]) for v in (y, y_noise))
    drift = system.hessian.inverse(sum_errors[:, None]) / columns[:, None], 0 * x
    found = x / columns, ys, noises, errors / columns[:, None], 0 * x, np.arange(len(x))
    solution = Solution(program, scaling, *found, drift=drift)
    return None if solution.is_ill_conditioned else solution


def _gradient_errors(point: Point, y: Array) -> tuple[Array, Array]:
    """Random errors of the gradient: that of the terms' slopes, which lies in the span of their
    rows; and that of its sums, which meets little resistance along nearly dependent features."""
    (of_slopes, of_sums), columns = np.zeros((2, len(point.x))), point.head.columns
    for seed, (part, z) in enumerate(point.zs.items()):
        slopes, weights = np.abs(point.slopes[part]), part.pull(y).repeat(part.atom.width)
        moved = part.atom.gradient_spread(z, NONZERO * part.rows.rounding(point.x)) / NONZERO
        random = (moved + EPS * (slopes + slopes.mean())) * np.random.default_rng(seed).normal(
            size=len(z)
        )
        if isinstance(part.atom, LogSumExp):
            random -= random.reshape(-1, columns).mean(axis=1).repeat(columns)
        of_slopes += part.rows.adjoint(weights * random)
        of_sums += EPS * part.rows.adjoint_terms(weights * slopes)
    return of_slopes, of_sums * mx.gaussian(len(of_sums), 1)[:, 0]


def _overlooks(point: Point, y: Array, hessian: Curvature) -> bool:
    """Whether Newton's method took features for dependent that are not. It saw only their Gram
    matrix, which has half their digits."""
    features, parts = len(point.x) // point.head.columns, []
    if hessian.blocks.rank == features:
        return False
    for part, z in point.zs.items():
        weights = part.pull(y).repeat(part.atom.width)
        if not (part.atom.strict or isinstance(part.atom, LogSumExp)):
            weights = part.atom.curvature(z, weights)(np.ones(len(z)))
        parts.append(part.rows.main[weights.reshape(-1, point.head.columns).any(axis=1)])
    rows = mx.stack(parts)
    return NullSpace(Rows.declared(rows), Judge()).rank > hessian.blocks.rank
