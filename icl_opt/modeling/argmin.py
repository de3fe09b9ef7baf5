"""All optimal points of a problem, or of objectives in order of priority."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp

from icl_opt.errors import InexactWarning, TaskError, naming, warn
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering.freeze import freeze
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet, public_set
from icl_opt.modeling.solving import audited, domain_set, minimize_over
from icl_opt.modeling.space import Space, Variables, restore, snapshot
from icl_opt.modeling.task import Task, declaration_of, localized, unnamed_task
from icl_opt.solvers.backend import check_solver


def argmin(
    problem: cp.Problem, *, over: Variables | None = None, solver: str | None = None
) -> SolutionSet:
    """All optimal points of a convex problem. Leaves the least-norm one in the variables.

    Args:
        problem: With a `Minimize` or a `Maximize` objective.
        over: Variables to project the optimal points onto. By default all of the problem's, in
            the order in which they were created.
        solver: A CVXPY solver to try first.

    Raises:
        InfeasibleError: If no point meets the constraints.
        NoMinimizerError: If the optimum is infinite or is not attained.
    """
    with naming("the problem"):
        if not isinstance(problem, cp.Problem):
            raise TaskError(f"argmin takes a cp.Problem; got {type(problem).__name__}.")
        loss, sign = _signed(problem.objective)
        whole = unnamed_task(loss, problem.constraints)
        space = _space(declaration_of(whole).variables if over is None else over)
        task = localized(whole, space)
        found, value, _ = minimize_over(domain_set(space, (), check_solver(solver)), task)
        found = found.restated([sign * value], (), found.known)
        return deliver(audited(found, task, value))


def lexicographic(
    objectives: Sequence[Any],
    constraints: Sequence[cp.Constraint] = (),
    *,
    over: Variables | None = None,
    solver: str | None = None,
) -> SolutionSet:
    """All points that optimize each objective among the optimal points of those before it.

    Args:
        objectives: `cp.Minimize`, `cp.Maximize`, tasks, or expressions to minimize.
        constraints: They hold for every objective.
        over: Variables to project the result onto, as for `argmin`.
        solver: A CVXPY solver to try first.
    """
    with naming("lexicographic"):
        levels = []
        for place, objective in enumerate(
            arguments.listed(objectives, "objectives", "objectives"), 1
        ):
            with naming(f"objective {place}"):
                loss, sign = _signed(objective)
                levels.append((loss if isinstance(loss, Task) else unnamed_task(loss), sign))
        rules = arguments.constraint_list(constraints, "constraints")
        frozen = freeze(cp.Constant(0.0), rules)
        shown = None if over is None else _space(over)
        used = [v for v in frozen.variables if all(v is not inner for inner in frozen.inner)]
        used += [v for task, _ in levels for v in declaration_of(task).variables] + (
            shown.variables if shown else []
        )
        space = _space([v for _, v in sorted({v.id: v for v in used}.items())])
        with naming("the constraints"):
            current, values = domain_set(space, rules, check_solver(solver)), []
        for place, (task, sign) in enumerate(levels, 1):
            with naming(f"objective {place}"):
                declaration_of(task).check(space)
                current, value, _ = minimize_over(current, task)
                values.append(sign * value)
        current = current.restated(values, (), current.known)
        for (task, sign), value in zip(levels, values, strict=True):
            current = audited(current, task, sign * value)
        same = shown is None or list(shown.offsets) == list(space.offsets)
        return deliver(current if same or shown is None else current.onto(shown))


def _signed(objective: Any) -> tuple[Any, float]:
    return (-objective.args[0], -1.0) if isinstance(objective, cp.Maximize) else (objective, 1.0)


def _space(variables: Variables) -> Space:
    if isinstance(variables, list) and not variables:
        raise TaskError("there are no variables to optimize.")
    return Space(variables)


def deliver(solutions: ConvexSet) -> SolutionSet:
    """The set for a user. Warns if it is not exact, and leaves its point in its variables."""
    vector, saved = solutions.vector, snapshot(solutions.space.variables)
    if not solutions.exact:
        warn(f"the solution set is not exact: {'; '.join(solutions.reasons)}.", InexactWarning)
    try:
        solutions.space.assign(vector)
    except BaseException:
        restore(saved)
        raise
    return public_set(solutions)
