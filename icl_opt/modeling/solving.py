"""Minimizing a task over a set: exactly where there are rules, and loosely where there are not."""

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
from icl_opt.modeling.posed import scalar
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, unnamed_task
from icl_opt.solvers.least_squares import Squares, as_squares
from icl_opt.solvers.region import Optimum, Region, intersect, minimize, restrict
from icl_opt.tolerances import CONFLICT, CONTAINS, EPS, LOOSE_FACE, LOOSE_FEASIBILITY


class Minimum(NamedTuple):
    """A task's minimizers over a set and its least value; `exact` has more if the rules applied."""

    solutions: SolutionSet
    value: float
    exact: Optimum | None = None


class Advance(NamedTuple):
    """One step of Definition 1.

    Attributes:
        value: The task's least loss on the earlier set.
        optimum: Its infimum over the domain alone.
        excess: The difference of the two in a conflict, and otherwise `None`.
    """

    solutions: SolutionSet
    value: float
    optimum: float
    excess: float | None = None


def domain_set(
    space: Space, constraints: Sequence[cp.Constraint], solver: str | None
) -> SolutionSet:
    """The points that meet the constraints and the variables' attributes."""
    whole = SolutionSet(space, Region.of(Flat.whole(space.size)), solver=solver)
    constraints = [*constraints, *attribute_constraints(space.variables)]
    if not constraints:
        return whole
    task = unnamed_task(0.0, constraints)
    task._check(space)
    program, reason = task._program(space), _no_rule(task)
    if program is not None:
        try:
            assert whole._region is not None
            return whole._like(
                restrict(whole._region, program.with_blocks(program.constraints), solver)
            )
        except (SolverError, np.linalg.LinAlgError) as error:
            reason = str(error)
    loose = replace(whole._loose, constraints=tuple(task.constraints))
    point = whole._loose.solve(cp.norm(space.vector()), task.constraints, solver).point
    return whole._like(loose, (), [reason], point)


def _no_rule(task: Task) -> str:
    return f"{task._lowered.obstacle} has no exact rule, so the set is held as a sublevel set"


def minimize_over(current: SolutionSet, task: Task) -> Minimum:
    """All minimizers of the task over a set."""
    region, program = current._region, task._program(current._space)
    if region is None or region.flat.dim:
        return _search(current, task)
    # A single point stays as it is, and as exact as it is, however the value is found.
    if program is not None and (program.extra or program.confined):
        _, value, exact = _search(current, task)
    else:
        value, exact = task._value(current._space.values(current._vector)), None
        if value == math.inf and program is None:  # with rules and no domain, it only overflowed
            raise InfeasibleError("the loss is infinite at the only point that is left.")
    optimum = Optimum(region, value, (), None if program and program.confined else {})
    optimum = optimum if exact is None else replace(exact, region=region, squeezed=False)
    return Minimum(current._like(region, [value]), value, optimum)


def _search(current: SolutionSet, task: Task) -> Minimum:
    region, program = current._region, task._program(current._space)
    reasons = [] if program is not None else [_no_rule(task)]
    if region is not None and program is not None:
        try:
            found = minimize(region, program, current._solver)
            return Minimum(current._like(found.region, [found.value]), found.value, found)
        except (SolverError, np.linalg.LinAlgError) as error:
            reasons.append(f"{error}, so the set is held as a sublevel set")
    task = task._detached()
    try:
        loose, answer = current._loose.minimizers(task.loss, task.constraints, current._solver)
    except InfeasibleError:
        if region is None or program is None:
            raise
        # The exact search did not find the set empty, and a solver's word is worth less.
        raise SolverError(
            "no answer passed the check: the constraints may be met only far away, or not at all. "
            "Bring the data to a common scale, or bound the variables."
        ) from None
    return Minimum(current._like(loose, [answer.value], reasons, answer.point), answer.value)


def infimum_over(current: SolutionSet, task: Task) -> tuple[float, Minimum | None]:
    """The task's infimum over a set, and its minimizers there if it has any."""
    try:
        found = minimize_over(current, task)
    except NoMinimizerError as error:
        return error.infimum, None
    return found.value, found


def meet(current: SolutionSet, own: Minimum) -> SolutionSet:
    """The part of `current` among a task's minimizers over a set that holds `current`."""
    region = current._region
    if region is None or own.exact is None:
        return current._intersect(own.solutions)
    common = intersect(region, own.exact.region, own.exact.equations, current._solver)
    if current._is_point:  # no close call about the task can move it
        return current._like(region, [own.value])
    return current._like(common, [own.value], own.solutions._reasons)


def advance(current: SolutionSet, domain: SolutionSet, task: Task) -> Advance:
    """Minimize the task over `current`, a part of `domain`, and tell whether they conflict.

    The task conflicts exactly when its own minimizers miss `current`; where they meet it, they
    are the answer. Values decide only if those are not held exactly, since a gap between values
    vanishes beside a large optimal loss.
    """
    program = task._program(current._space)
    if (
        program is not None
        and current._is_affine
        and domain._is_affine
        and len(program.blocks) == 1
    ):
        squares = as_squares(program, short=False)
        if squares is not None and not program.doubts:
            step = _advance_squares(current, domain, squares)
            value, optimum = program.value(step.value), program.value(step.optimum)
            excess = step.excess if step.excess is None or program.root is None else value - optimum
            return Advance(current._like(step.solutions._body, [value]), value, optimum, excess)
    step = _advance_any(current, domain, task)
    return step._replace(solutions=audited(step.solutions, task, step.value))


def _advance_any(current: SolutionSet, domain: SolutionSet, task: Task) -> Advance:
    if current._body is domain._body:
        solutions, value, _ = minimize_over(domain, task)
        return Advance(solutions, value, value)
    optimum, own = infimum_over(domain, task)
    conflict = own is None
    if own is not None and own.solutions.exact and current._region is not None:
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


def audited(solutions: SolutionSet, task: Task, value: float) -> SolutionSet:
    """The set, no longer called exact if CVXPY finds another loss than `value` at its point."""
    if task.local or not solutions.exact:
        return solutions
    found = scalar(task.loss, solutions._space.values(solutions._vector))
    low, high = sorted((found, value))
    if (
        found == value
        or high - low <= CONTAINS * abs(value)
        or (high - low < math.inf and not exceeds(task, solutions, high, low))
    ):
        return solutions
    reason = f"the loss at its point is {found:.6g}, where {value:.6g} was expected"
    return solutions._like(solutions._body, solutions.values, [reason], solutions._vector)


def exceeds(
    task: Task, solutions: SolutionSet, value: float, optimum: float, polished: bool = False
) -> bool:
    """Whether a value is above the optimum by more than the polish or a solver leaves open."""
    values = solutions._space.values(solutions._vector)
    unit = Scales([task.loss, *task.constraints]).variation(task.loss, values)
    return value - optimum > (
        LOOSE_FACE if polished else 10 * LOOSE_FEASIBILITY
    ) * unit + CONFLICT * EPS * abs(value)


def _advance_squares(current: SolutionSet, domain: SolutionSet, squares: Squares) -> Advance:
    """`advance` for least squares on affine sets, with values in terms of the squares."""
    assert current._region is not None and domain._region is not None
    judge = Judge()
    flat, extension = squares.minimize(current._region.flat, judge)
    solutions = current._like(Region.of(flat, judge.verdict()))
    value = squares.cost(flat.point)
    # With a new direction for every row, the task is fitted exactly, whatever came before.
    if current._body is domain._body or extension.rank * flat.columns == squares.targets.size:
        return Advance(solutions, value, value)
    own, _ = squares.minimize(domain._region.flat, Judge())
    gap = squares.rows @ (flat.point - own.point).reshape(-1, squares.columns)
    noise = sum(mx.column_norms(squares.blur(part)) for part in (flat, own))
    if np.any(mx.column_norms(gap) > CONFLICT * noise):
        return Advance(solutions, value, squares.cost(own.point), float(np.sum(gap**2)))
    return Advance(solutions, value, squares.cost(own.point))
