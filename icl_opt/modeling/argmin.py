"""All optimal points of a problem, or of objectives in order of priority."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cvxpy as cp

from icl_opt.deadline import limited
from icl_opt.errors import (
    InexactWarning,
    InfeasibleError,
    NoMinimizerError,
    TaskError,
    naming,
    warn,
)
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering.freeze import freeze
from icl_opt.modeling.near_optimal import checked_slacks, near_optimal
from icl_opt.modeling.number_types import checked_precision
from icl_opt.modeling.reasons.declared import Declared, paired
from icl_opt.modeling.reasons.duals import dual_values, save_duals
from icl_opt.modeling.reasons.infeasible import naming_constraints
from icl_opt.modeling.reasons.rounding import warn_of_computed_columns
from icl_opt.modeling.rough import as_rough, rough_minimum
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.solution_set import SolutionSet, public_set
from icl_opt.modeling.solving import audited, domain_set
from icl_opt.modeling.space import Space, Variables, restore, snapshot
from icl_opt.modeling.task import (
    Task,
    as_task,
    check_labels,
    declaration_of,
    localized,
    unnamed_task,
)
from icl_opt.solvers.engines.backend import check_solver
from icl_opt.solvers.regions.region import whole_space

_INFINITE = "One of them is the domain of the objective; those that you declared can be met."


def argmin(
    problem: cp.Problem,
    *,
    over: Variables | None = None,
    solver: str | None = None,
    time_limit: float | None = None,
    slack: float | Sequence[float] = 0,
    relative_slack: float | Sequence[float] = 0,
    precision: float | None = None,
    exact: bool = True,
) -> SolutionSet:
    """All optimal points of a convex problem. Leaves the least-norm one in the variables, and the
    optimum's multipliers in each constraint's `dual_value`, which is `None` if there are none.

    Args:
        problem: With a `Minimize` or a `Maximize` objective.
        over: Variables to project the optimal points onto. By default all of the problem's, in
            the order in which they were created.
        solver: A CVXPY solver to try first.
        time_limit: The seconds after which to give up with `TimeLimitError`.
        slack: How much worse than the optimum a point may be.
        relative_slack: A share of the optimum's size that is added to `slack`.
        precision: The relative error of the data's entries, as for a `Task`.
        exact: If false, the answer is a checked point and multipliers at a solver's accuracy and
            speed. The set then says that it is not exact, with no warning.

    Raises:
        InfeasibleError: If no point meets the constraints. It names those to blame.
        NoMinimizerError: If the optimum is infinite or is not attained.
    """
    with naming("the problem"), limited(arguments.time_limit(time_limit)):
        if not isinstance(problem, cp.Problem):
            raise TaskError(f"argmin takes a cp.Problem; got {type(problem).__name__}.")
        loss, sign = _signed(problem.objective)
        whole = unnamed_task(loss, problem.constraints, (), precision)
        if over is None and not declaration_of(whole).variables:  # an inner problem has them all
            whole = unnamed_task(whole.loss, whole.constraints)
        space = _space(declaration_of(whole).variables if over is None else over)
        task = localized(whole, space)
        (room,), solver = checked_slacks(slack, relative_slack, 1), check_solver(solver)
        declared = paired(problem.constraints, task.constraints)
        domain: ConvexSet = ExactSet(space, whole_space(space.size), solver=solver)
        best = None if arguments.flag(exact, "exact") else rough_minimum(domain, task, *room)
        if best is None:
            with naming_constraints(declared, solver, _INFINITE), _maximizing(sign < 0):
                domain = domain_set(space, (), solver, not _have_rules([task]), precision)
                best = near_optimal(domain, task, *room, last=True)
        found, value = best.solutions, best.value
        if not any(room):
            found, value = audited(found, task, value)
        found = found.restated([sign * value], (), found.known)
        duals = dual_values(declared, task, domain, best)
        warn_of_computed_columns(task, space, found.vector)
        solutions = deliver(found, declared, exact)
        save_duals(declared, duals)
        return solutions


def lexicographic(
    objectives: Sequence[Any],
    constraints: Sequence[cp.Constraint] = (),
    *,
    over: Variables | None = None,
    solver: str | None = None,
    time_limit: float | None = None,
    slack: float | Sequence[float] = 0,
    relative_slack: float | Sequence[float] = 0,
    precision: float | None = None,
) -> SolutionSet:
    """All points that optimize each objective among the optimal points of those before it.

    Args:
        objectives: `cp.Minimize`, `cp.Maximize`, tasks, or expressions to minimize.
        constraints: They hold for every objective.
        over: Variables to project the result onto, as for `argmin`.
        solver: A CVXPY solver to try first.
        time_limit: The seconds for all objectives, after which to give up with `TimeLimitError`.
        slack: How much worse an objective may be than its optimum over the set that the earlier
            ones left: a number, or one for each objective.
        relative_slack: Likewise, a share of that optimum's size that is added to `slack`.
        precision: The relative error of the data's entries, as for a `Task`.
    """
    with naming("lexicographic"), limited(arguments.time_limit(time_limit)):
        levels = []
        for place, objective in enumerate(
            arguments.listed(objectives, "objectives", "objectives"), 1
        ):
            with naming(f"objective {place}"):
                loss, sign = _signed(objective)
                levels.append((as_task(loss, precision), sign))
        rules = arguments.constraint_list(constraints, "constraints")
        frozen = freeze(cp.Constant(0.0), rules, checked_precision(precision))
        shown = None if over is None else _space(over)
        used = [v for v in frozen.variables if all(v is not inner for inner in frozen.inner)]
        used += [v for task, _ in levels for v in declaration_of(task).variables] + (
            shown.variables if shown else []
        )
        space = _space([v for _, v in sorted({v.id: v for v in used}.items())])
        check_labels([task for task, _ in levels], space)
        rooms, solver = checked_slacks(slack, relative_slack, len(levels)), check_solver(solver)
        declared = paired(rules, frozen.constraints)
        with naming_constraints(declared, solver):
            current, values = _ranked(space, rules, levels, rooms, solver, precision)
        for place, ((task, _), room) in enumerate(zip(levels, rooms, strict=True)):
            if not any(room):
                current, values[place] = audited(current, task, values[place])
            warn_of_computed_columns(task, space, current.vector)
        values = [sign * value for (_, sign), value in zip(levels, values, strict=True)]
        current = current.restated(values, (), current.known)
        same = shown is None or list(shown.offsets) == list(space.offsets)
        return deliver(current if same or shown is None else current.onto(shown), declared)


def _ranked(
    space: Space,
    rules: list[cp.Constraint],
    levels: list[tuple[Task, float]],
    rooms: list[tuple[float, float]],
    solver: str | None,
    precision: float | None,
) -> tuple[ConvexSet, list[float]]:
    """The minimizers of ranked tasks, and the least values. Only the last set is worked out."""
    values, whole = [], not _have_rules([task for task, _ in levels])
    with naming("the constraints"):
        current = domain_set(space, rules, solver, whole, precision)
    for place, ((task, sign), room) in enumerate(zip(levels, rooms, strict=True), 1):
        try:
            with naming(f"objective {place}"), _maximizing(sign < 0):
                declaration_of(task).check(space)
                current, value, *_ = near_optimal(
                    current, task, *room, last=whole or place == len(levels)
                )
        except InfeasibleError:
            with naming("the constraints"):  # they are to blame, if they have no point themselves
                domain_set(space, rules, solver, place == 1, precision)
            raise
        values.append(value)
    return current, values


@contextmanager
def _maximizing(is_maximized: bool) -> Iterator[None]:
    """Say what the loss is, in an error about an objective that is maximized."""
    try:
        yield
    except NoMinimizerError as error:
        if is_maximized:
            loss = "the loss, which is minus the objective,"
            error.args = (error.args[0].replace("the loss", loss, 1), *error.args[1:])
        raise


def _have_rules(tasks: list[Task]) -> bool:
    return bool(tasks) and all(declaration_of(task).cheapest.program for task in tasks)


def _signed(objective: Any) -> tuple[Any, float]:
    return (-objective.args[0], -1.0) if isinstance(objective, cp.Maximize) else (objective, 1.0)


def _space(variables: Variables) -> Space:
    if isinstance(variables, list) and not variables:
        raise TaskError("there are no variables to optimize.")
    return Space(variables)


def deliver(
    solutions: ConvexSet, declared: Sequence[Declared] = (), exact: bool = True
) -> SolutionSet:
    """The set for a user, with its point left in its variables. Warns if it was to be `exact`, and
    is not."""
    vector, saved = solutions.vector, snapshot(solutions.space.variables)
    if not exact:
        solutions = as_rough(solutions)
    elif not solutions.exact:
        warn(f"the solution set is not exact: {'; '.join(solutions.reasons)}.", InexactWarning)
    try:
        solutions.space.assign(vector)
    except BaseException:
        restore(saved)
        raise
    return public_set(solutions, declared)
