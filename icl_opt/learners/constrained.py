"""Constrained learning: one objective, and a bound on each of several other losses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.deadline import limited
from icl_opt.errors import InfeasibleError, NoMinimizerError, TaskError, naming
from icl_opt.geometry.matrices import Array
from icl_opt.learners.step_program import Limits, StepProgram, bounded
from icl_opt.modeling import arguments
from icl_opt.modeling.argmin import deliver
from icl_opt.modeling.head_view import HeadView
from icl_opt.modeling.lowering.trees import domain_constraints
from icl_opt.modeling.number_types import checked_precision
from icl_opt.modeling.reasons.declared import Declared
from icl_opt.modeling.reasons.infeasible import checked_domain
from icl_opt.modeling.reasons.rounding import warn_of_computed_columns
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import region_of
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.solving import Minimum, minimize_over
from icl_opt.modeling.space import Point, Space, Variables
from icl_opt.modeling.task import (
    Task,
    as_task,
    check_labels,
    declaration_of,
    describe,
    detached,
    unnamed_task,
)
from icl_opt.solvers.engines.backend import check_solver
from icl_opt.solvers.routes.heads import head_over, least_margin


@dataclass(frozen=True, eq=False)
class ConstrainedResult:
    """The answer of `constrained`.

    Attributes:
        point: The least-norm minimizer.
        value: The objective there.
        losses: Each limit's loss there.
        multipliers: For each limit, how much the objective would fall for each unit by which its
            bound rose. `None` where they do not exist, or an answer that was to be exact is not.
        solutions: All minimizers.
        duals: As for a `Step`: those of the labelled constraints, and of the limits with a name.
    """

    point: Point
    value: float
    losses: Array
    multipliers: Array | None
    solutions: SolutionSet = field(repr=False)
    duals: dict[str, Any] = field(default_factory=dict, repr=False)


def constrained(
    w: Variables,
    objective: Task | cp.Expression,
    limits: Sequence[tuple[Task | cp.Expression, float]],
    *,
    domain: Sequence[cp.Constraint] = (),
    solver: str | None = None,
    time_limit: float | None = None,
    precision: float | None = None,
    exact: bool = True,
) -> ConstrainedResult:
    """Minimize a task subject to a bound on each of some others. Leaves the point in `w.value`.

    Args:
        w: A CVXPY variable, or a list of them.
        objective: The task to minimize.
        limits: Pairs `(task, bound)`.
        domain: Convex constraints on `w`.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds after which to give up with `TimeLimitError`.
        precision: The relative error of the data's entries, as for a `Task`.
        exact: If false, the answer is a checked point and multipliers at a solver's accuracy and
            speed. The set then says that it is not exact, with no warning.

    Raises:
        InfeasibleError: If the bounds cannot all be met. Its `min_slack` is the least amount to
            add to every bound.
    """
    with naming("constrained"), limited(arguments.time_limit(time_limit)):
        space, solver, precision = Space(w), check_solver(solver), checked_precision(precision)
        rules = arguments.constraint_list(domain, "domain")
        pairs = [
            _limit(pair, place, space, precision)
            for place, pair in enumerate(
                arguments.listed(limits, "limits", "(task, bound) pairs"), 1
            )
        ]
        within, rules, declared = checked_domain(space, rules, solver, precision)
        return _result(
            within, objective, pairs, rules, declared, precision, arguments.flag(exact, "exact")
        )


def _result(
    within: ConvexSet,
    objective: Task | cp.Expression,
    pairs: Limits,
    domain: list[cp.Constraint],
    declared: list[Declared],
    precision: float | None,
    exact: bool,
) -> ConstrainedResult:
    space = within.space
    with naming(
        describe(objective.name)
        if isinstance(objective, Task) and objective.name is not None
        else "the objective"
    ):
        task = as_task(objective, precision)
        declaration_of(task).check(space)
        check_labels([*(limit for limit, _ in pairs), task], space)
        try:
            found = (program := bounded(within, task, pairs)).minimized(exact)
        except InfeasibleError as error:
            with naming("constrained"):
                raise _infeasible(error.min_slack or least_slack(within, task, pairs)) from None
        values = space.values(found.solutions.vector)
        losses = np.array([declaration_of(limit).value(values) for limit, _ in pairs])
        multipliers = program.multipliers(found, range(len(pairs)))
        duals = program.duals(found, domain)
        warn_of_computed_columns(task, space, found.solutions.vector)
        solutions = deliver(found.solutions, declared, exact)
    return ConstrainedResult(
        solutions.point,
        found.value,
        losses,
        None if multipliers is None else np.array(multipliers),
        solutions,
        duals,
    )


def _limit(pair: Any, place: int, space: Space, precision: float | None) -> tuple[Task, float]:
    with naming(f"limit {place}"):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TaskError(f"it must be a pair (task, bound); got {type(pair).__name__}.")
        task = as_task(pair[0], precision)
        declaration_of(task).check(space)
        return detached(task), arguments.number(pair[1], "the bound", low=-math.inf)


def _infeasible(least: float) -> InfeasibleError:
    if least == math.inf:
        remedy = "No bounds would: the tasks' own constraints contradict each other."
    else:  # "more than", since the least amount may be an infimum that no point attains
        remedy = f"Raising every bound by more than {least:.6g} would admit a point."
    return InfeasibleError(f"no point meets all the bounds. {remedy}", least)


def least_slack(within: ConvexSet, task: Task, limits: Limits) -> float:
    """The least s for which some point where `task` is finite has every loss ≤ its bound + s."""
    return _least_slack(within, task, limits)[0]


def tightest(within: ConvexSet, task: Task, limits: Limits) -> tuple[float, Minimum | None]:
    """The least amount by which the bounds must rise, and the task's minimizers under them then.

    Those bounds leave no interior, so these are two ranked objectives. There are no minimizers if
    no point attains that amount. They are not sought for a large head.
    """
    amount, points = _least_slack(within, task, limits)
    try:
        return amount, None if points is None else minimize_over(points, task)
    except InfeasibleError:  # the loss is finite only inside its domain
        return amount, None


def _least_slack(within: ConvexSet, task: Task, limits: Limits) -> tuple[float, ConvexSet | None]:
    """`least_slack`, and the points that attain it, if they were found."""
    if (margin := _margin_of_head(within, task, limits)) is not None:
        return margin, None
    try:
        least = _slack_program(within, task, limits).minimized()
    except InfeasibleError:
        return math.inf, None
    except NoMinimizerError as error:
        return max(error.infimum, 0.0), None
    return max(least.value, 0.0), least.solutions


def _slack_program(within: ConvexSet, task: Task, limits: Limits) -> StepProgram:
    slack = cp.Variable()
    rules = [limit.loss - bound <= slack for limit, bound in limits]
    rules += [rule for each in (task, *(limit for limit, _ in limits)) for rule in each.constraints]
    return StepProgram(within, slack, [*rules, *domain_constraints(task.loss), slack >= 0])


def _margin_of_head(within: ConvexSet, task: Task, limits: Limits) -> float | None:
    """The least slack, where the limits are a head's bounds and nothing else constrains it."""
    region, tasks = region_of(within), [task, *(limit for limit, _ in limits)]
    if region is None or any(each.constraints or each.local for each in tasks):
        return None
    rules = [limit.loss <= bound for limit, bound in limits]
    rules += [rule for rule in domain_constraints(task.loss) if rule.variables()]
    bounds, space = unnamed_task(0.0, rules), within.space
    if (view := HeadView.of(bounds, space)) and (inner := view.inward(within)):
        bounds, space, region = view.task, view.inner, inner.body
    program = declaration_of(bounds).program(space)
    if program is None or sum(len(block.rows) for block in program.constraints) != len(limits):
        return None
    head = head_over(region, program.rules)
    return None if head is None else least_margin(head)
