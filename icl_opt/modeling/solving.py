"""Minimizing a task over a set: exactly where there are rules, and else as a sublevel set."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.flat import Flat
from icl_opt.geometry.judge import Judge
from icl_opt.modeling.lowering.lower import attribute_constraints
from icl_opt.modeling.lowering.rescale import Scales
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.checked_solve import scalar
from icl_opt.modeling.sets.exact import ExactSet, region_of
from icl_opt.modeling.sets.sublevel import SublevelSet
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, declaration_of, detached, unnamed_task
from icl_opt.solvers.least_squares import Squares, as_squares
from icl_opt.solvers.region import Optimum, Region, intersect, minimize, restrict
from icl_opt.tolerances import CONFLICT, CONTAINS, EPS, LOOSE_FACE, LOOSE_FEASIBILITY


class Minimum(NamedTuple):
    """A task's minimizers over a set and its least value; `exact` has more if the rules applied."""

    solutions: ConvexSet
    value: float
    exact: Optimum | None = None


class Advance(NamedTuple):
    """One step of Definition 1.

    Attributes:
        value: The task's least loss on the earlier set.
        optimum: Its infimum over the domain alone.
        excess: The difference of the two in a conflict, and otherwise `None`.
    """

    solutions: ConvexSet
    value: float
    optimum: float
    excess: float | None = None


def domain_set(space: Space, constraints: Sequence[cp.Constraint], solver: str | None) -> ConvexSet:
    """The points that meet the constraints and the variables' attributes."""
    whole = ExactSet(space, Region.of(Flat.whole(space.size)), solver=solver)
    constraints = [*constraints, *attribute_constraints(space.variables)]
    if not constraints:
        return whole
    task = unnamed_task(0.0, constraints)
    declaration_of(task).check(space)
    program, reason = declaration_of(task).program(space), _no_rule(task)
    if program is not None:
        try:
            return ExactSet.cut_from(
                whole, restrict(whole.body, program.with_blocks(program.constraints), solver)
            )
        except (SolverError, np.linalg.LinAlgError) as error:
            reason = str(error)
    system = replace(whole.system, constraints=tuple(task.constraints))
    point = whole.system.solve(cp.norm(space.vector()), task.constraints, solver).point
    return SublevelSet.cut_from(whole, system, (), [reason], point)


def _no_rule(task: Task) -> str:
    obstacle = declaration_of(task).lowered.obstacle
    return f"{obstacle} has no exact rule, so the set is held as a sublevel set"


def minimize_over(current: ConvexSet, task: Task) -> Minimum:
    """All minimizers of the task over a set."""
    region, program = region_of(current), declaration_of(task).program(current.space)
    if region is None or not current.is_point:
        return _search(current, task)
    # A single point stays as it is, and as exact as it is, however the value is found.
    if program is not None and (program.extra or program.confined):
        _, value, exact = _search(current, task)
    else:
        value, exact = declaration_of(task).value(current.space.values(current.vector)), None
        if value == math.inf and program is None:  # with rules and no domain, it only overflowed
            raise InfeasibleError("the loss is infinite at the only point that is left.")
    optimum = Optimum(region, value, (), None if program and program.confined else {})
    optimum = optimum if exact is None else replace(exact, region=region, squeezed=False)
    return Minimum(ExactSet.cut_from(current, region, [value]), value, optimum)


def _search(current: ConvexSet, task: Task) -> Minimum:
    region, program = region_of(current), declaration_of(task).program(current.space)
    reasons = [] if program is not None else [_no_rule(task)]
    if region is not None and program is not None:
        try:
            found = minimize(region, program, current.solver)
            return Minimum(
                ExactSet.cut_from(current, found.region, [found.value]), found.value, found
            )
        except (SolverError, np.linalg.LinAlgError) as error:
            reasons.append(f"{error}, so the set is held as a sublevel set")
    task = detached(task)
    try:
        system, answer = current.system.minimizers(task.loss, task.constraints, current.solver)
    except InfeasibleError:
        if region is None or program is None:
            raise
        # The exact search did not find the set empty, and a solver's word is worth less.
        raise SolverError(
            "no answer passed the check: the constraints may be met only far away, or not at all. "
            "Bring the data to a common scale, or bound the variables."
        ) from None
    return Minimum(
        SublevelSet.cut_from(current, system, [answer.value], reasons, answer.point), answer.value
    )


def infimum_over(current: ConvexSet, task: Task) -> tuple[float, Minimum | None]:
    """The task's infimum over a set, and its minimizers there if it has any."""
    try:
        found = minimize_over(current, task)
    except NoMinimizerError as error:
        return error.infimum, None
    return found.value, found


def meet(current: ConvexSet, own: Minimum) -> ConvexSet:
    """The part of `current` among a task's minimizers over a set that holds `current`."""
    region = region_of(current)
    if region is None or own.exact is None:
        return current.intersect(own.solutions)
    common = intersect(region, own.exact.region, own.exact.equations, current.solver)
    if current.is_point:  # no close call about the task can move it
        return ExactSet.cut_from(current, region, [own.value])
    return ExactSet.cut_from(current, common, [own.value], own.solutions.reasons)


def advance(current: ConvexSet, domain: ConvexSet, task: Task) -> Advance:
    """Minimize the task over `current`, a part of `domain`, and tell whether they conflict.

    The task conflicts exactly when its own minimizers miss `current`; where they meet it, they
    are the answer. Values decide only if those are not held exactly, since a gap between values
    vanishes beside a large optimal loss.
    """
    program = declaration_of(task).program(current.space)
    if program is not None and current.is_affine and domain.is_affine and len(program.blocks) == 1:
        squares = as_squares(program, short=False)
        if squares is not None and not program.doubts:
            step = _advance_squares(current, domain, squares)
            value, optimum = program.value(step.value), program.value(step.optimum)
            excess = step.excess if step.excess is None or program.root is None else value - optimum
            return Advance(step.solutions.restated([value]), value, optimum, excess)
    step = _advance_any(current, domain, task)
    return step._replace(solutions=audited(step.solutions, task, step.value))


def _advance_any(current: ConvexSet, domain: ConvexSet, task: Task) -> Advance:
    if current.body is domain.body:
        solutions, value, _ = minimize_over(domain, task)
        return Advance(solutions, value, value)
    optimum, own = infimum_over(domain, task)
    conflict = own is None
    if own is not None and own.solutions.exact and isinstance(current, ExactSet):
        try:
            return Advance(meet(current, own), optimum, optimum)
        except InfeasibleError:
            conflict = True
        except (SolverError, np.linalg.LinAlgError):
            pass
    solutions, value, exact = minimize_over(current, task)
    polished = exact is not None and own is not None and own.exact is not None
    conflict = conflict or exceeds(task, solutions, value, optimum, polished)
    return Advance(solutions, value, optimum, max(value - optimum, 0.0) if conflict else None)


def audited(solutions: ConvexSet, task: Task, value: float) -> ConvexSet:
    """The set, no longer called exact if CVXPY finds another loss than `value` at its point."""
    if task.local or not solutions.exact:
        return solutions
    found = scalar(task.loss, solutions.space.values(solutions.vector))
    low, high = sorted((found, value))
    if (
        found == value
        or high - low <= CONTAINS * abs(value)
        or (high - low < math.inf and not exceeds(task, solutions, high, low))
    ):
        return solutions
    reason = f"the loss at its point is {found:.6g}, where {value:.6g} was expected"
    return solutions.restated(solutions.values, [reason], solutions.vector)


def exceeds(
    task: Task, solutions: ConvexSet, value: float, optimum: float, polished: bool = False
) -> bool:
    """Whether a value is above the optimum by more than the polish or a solver leaves open."""
    values = solutions.space.values(solutions.vector)
    unit = Scales([task.loss, *task.constraints]).variation(task.loss, values)
    return value - optimum > (
        LOOSE_FACE if polished else 10 * LOOSE_FEASIBILITY
    ) * unit + CONFLICT * EPS * abs(value)


def _advance_squares(current: ConvexSet, domain: ConvexSet, squares: Squares) -> Advance:
    """`advance` for least squares on affine sets, with values in terms of the squares."""
    assert isinstance(current, ExactSet) and isinstance(domain, ExactSet)
    judge = Judge()
    flat, extension = squares.minimize(current.body.flat, judge)
    solutions = ExactSet.cut_from(current, Region.of(flat, judge.verdict()))
    value = squares.cost(flat.point)
    # With a new direction for every row, the task is fitted exactly, whatever came before.
    if current.body is domain.body or extension.rank * flat.columns == squares.targets.size:
        return Advance(solutions, value, value)
    own, _ = squares.minimize(domain.body.flat, Judge())
    gap = squares.rows @ (flat.point - own.point).reshape(-1, squares.columns)
    noise = sum(mx.column_norms(squares.blur(part)) for part in (flat, own))
    if np.any(mx.column_norms(gap) > CONFLICT * noise):
        return Advance(solutions, value, squares.cost(own.point), float(np.sum(gap**2)))
    return Advance(solutions, value, squares.cost(own.point))
