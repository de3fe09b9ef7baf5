"""The multipliers of a solved problem, left in its constraints as CVXPY leaves them."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, SolverError, TimeLimitError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.reasons.declared import ELEMENTWISE, Declared
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import region_of
from icl_opt.modeling.solving import Minimum
from icl_opt.modeling.task import Task, declaration_of, localized, unnamed_task
from icl_opt.precision.steps import Reading
from icl_opt.program import Program
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.regions.operations import duals_of, start_in
from icl_opt.solvers.regions.origins import with_step
from icl_opt.solvers.regions.region import Duals, Optimum, Region
from icl_opt.tolerances import CONFLICT, EPS, SURELY_ZERO

DualValues = list[list[Array] | None]


def dual_values(
    declared: Sequence[Declared], task: Task, domain: ConvexSet, found: Minimum
) -> DualValues:
    """For each constraint, a value for each of its dual variables; `None` where there are none."""
    region, live = region_of(domain), [each for each in declared if each.frozen is not None]
    nothing: DualValues = [None] * len(declared)
    if found.duals is not None:
        own = iter(found.duals)
        return [_spread(each, None if each.frozen is None else next(own)) for each in declared]
    if region is None or found.exact is None or not declared:
        return nothing
    duals, rules = found.exact.duals, list(task.constraints)
    # Some cones are lowered without a row for each argument. Such a cone is put on copies of its
    # arguments, and the multipliers of the equations `copy == argument` are its duals.
    ties: dict[int, range] = {}
    for number, each in enumerate(live):
        if each.has_entries and not _has_own_rows(each):
            copies = [cp.Variable(arg.shape) for arg in each.frozen.args]
            ties[number] = range(len(rules), len(rules) + len(copies))
            rules += [copy == arg for copy, arg in zip(copies, each.frozen.args, strict=True)]
            rules[number] = trees.rebuild(each.frozen, copies)
    if (duals is None and found.solutions.exact) or (duals is not None and ties):
        tied = localized(unnamed_task(task.loss, rules), domain.space) if ties else task
        data = declaration_of(tied).data(domain.space)
        assert data is not None
        program = Reading(data, region, domain.precision, domain.solver).program
        duals = _solved_for_duals(region, program, found.exact, domain.solver)
    if duals is None:
        return nothing
    numbers = iter(range(len(live)))
    result: DualValues = []
    for each in declared:
        if each.frozen is None:
            result.append([np.zeros(each.shape)])
        elif (number := next(numbers)) in ties:
            result.append(
                [duals.of(k, rules[k].size).reshape(rules[k].shape) for k in ties[number]]
            )
        else:
            result.append(_values(each, duals, number) if each.has_entries else None)
    return result


def _solved_for_duals(
    region: Region, program: Program, known: Optimum, solver: str | None
) -> Duals | None:
    """The multipliers of the constraints as they stand, where facial reduction changed them.

    Without an interior there may be none. Huge ones then pass the check at a point that is off by
    the root of the rounding, which its value gives away.
    """
    joined = region.program.joined(with_step(program, region.steps + 1).unshared())
    start = start_in(region, joined)
    start[: joined.size] = known.region.inside[: joined.size]
    try:
        solution = solve(
            joined, solver, start, for_face=False, feasible=True, persists=joined.is_linear
        )
    except TimeLimitError:
        raise
    except (SolverError, InfeasibleError, np.linalg.LinAlgError):
        return None
    if any(block.is_curved for block in joined.blocks):
        allowed = SURELY_ZERO * known.resolution + CONFLICT * EPS * solution.scaling.cost
        gap = abs(joined.value(solution.cost) - known.value)
        if max(gap, joined.rise(solution.cost, solution.gap) / CONFLICT**2) > allowed:
            return None
    return duals_of(solution, region.steps + 1)


def _spread(rule: Declared, values: list[Array] | None) -> list[Array] | None:
    """CVXPY's duals of the frozen constraint, as those of the one given."""
    if rule.frozen is None:
        return [np.zeros(rule.shape)]
    return values and ([rule.spread(values[0])] if rule.kind in ELEMENTWISE else values)


def save_duals(declared: Sequence[Declared], values: DualValues) -> None:
    """A constraint that is listed twice gets the sum."""
    totals: dict[int, tuple[cp.Variable, Array | None]] = {}
    for each, own in zip(declared, values, strict=True):
        for place, variable in enumerate(each.given.dual_variables):
            before = totals.get(variable.id, (None, 0.0))[1]
            totals[variable.id] = variable, None if own is None else own[place] + before
    for variable, total in totals.values():
        variable.save_value(total)


def _has_own_rows(rule: Declared) -> bool:
    return rule.kind in (*ELEMENTWISE, "SOC", "RSOC") or (rule.kind == "PSD" and not rule.shape)


def _values(rule: Declared, duals: Duals, number: int) -> list[Array]:
    if rule.kind in ELEMENTWISE:
        return [rule.spread(duals.of(number, rule.count))]
    args = rule.frozen.args
    y = -duals.of(number, sum(arg.size for arg in args)).reshape(rule.count, -1)
    parts = [y]
    if rule.kind == "SOC":
        parts = [y[:, 0], y[:, 1:]]
    elif rule.kind == "RSOC":  # the adjoint of its rule
        parts = [y[:, 0] + y[:, 1], y[:, 0] - y[:, 1], 2**0.5 * y[:, 2:]]
    return [
        part.ravel()[np.argsort(places, axis=None)].reshape(arg.shape)
        for part, places, arg in zip(parts, rule.places(), args, strict=True)
    ]
