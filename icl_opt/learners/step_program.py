"""What a solved step knows besides its set: duals by label, and the values of its own variables."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import (
    InexactWarning,
    InfeasibleError,
    NoMinimizerError,
    SolverError,
    TimeLimitError,
)
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.freeze import finite_entries
from icl_opt.modeling.reasons.declared import paired
from icl_opt.modeling.reasons.duals import dual_values
from icl_opt.modeling.rough import rough_minimum
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import Minimum, domain_set, minimize_over
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, declaration_of, localized, unnamed_task

Limits = Sequence[tuple[Task, float]]


class StepProgram(NamedTuple):
    """A loss to minimize under some constraints, over a set.

    Attributes:
        labels: Those of its first constraints, if these are bounds on tasks; `None` for a task
            with no name.
    """

    within: ConvexSet
    loss: cp.Expression
    rules: Sequence[cp.Constraint]
    labels: Sequence[str | None] = ()

    @property
    def task(self) -> Task:
        """It as a task, with every variable that is not the set's as a local one."""
        return localized(unnamed_task(self.loss, self.rules), self.within.space)

    def minimized(self, exact: bool = True) -> Minimum:
        task = self.task
        rough = None if exact else rough_minimum(self.within, task)
        return rough or minimize_over(self.within, task)

    def multipliers(self, found: Minimum, places: Sequence[int]) -> list[float] | None:
        """Those of the scalar inequalities at these places, if they exist."""
        if found.duals is not None:
            task = self.task
            values = dual_values(paired(self.rules, task.constraints), task, self.within, found)
            return [float(np.sum(values[k] or 0.0)) for k in places]
        best = found.exact
        if best is None or best.duals is None or best.slater_fails or not found.solutions.exact:
            return None
        declared = paired(self.rules, self.task.constraints)
        numbers = np.cumsum([each.frozen is not None for each in declared]) - 1
        return [
            0.0 if declared[k].frozen is None else float(best.duals.of(numbers[k], 1)[0]) + 0.0
            for k in places
        ]

    def duals(self, found: Minimum | None, domain: Sequence[cp.Constraint] = ()) -> dict[str, Any]:
        """The dual of each labelled constraint, or `None` where there is none.

        Args:
            found: The program's minimizers, if they are at hand.
            domain: The constraints that make up the set, if it is the learner's domain.
        """
        labels = [rule.label for rule in self.rules]
        if not any(rule.label for rule in (*self.rules, *domain)):  # the bounds alone need no solve
            prices = None if found is None else self.multipliers(found, range(len(self.labels)))
            return {name: prices and prices[k] for k, name in enumerate(self.labels) if name}
        labels[: len(self.labels)] = self.labels
        program = self
        if any(rule.label for rule in domain):  # a set has no multipliers for its constraints
            whole = domain_set(self.within.space, (), self.within.solver)
            program = StepProgram(whole, self.loss, [*self.rules, *domain])
            labels += [rule.label for rule in domain]
            if found is not None and found.duals is not None:
                found = program.minimized(exact=False)
            elif found is not None:
                found = found._replace(exact=found.exact and replace(found.exact, duals=None))
        task = program.task
        found = found or minimize_over(program.within, task)
        values = dual_values(paired(program.rules, task.constraints), task, program.within, found)
        pairs = [(label, own) for label, own in zip(labels, values, strict=True) if label]
        names = distinct([label for label, _ in pairs])
        return {name: _as_cvxpy(own) for name, (_, own) in zip(names, pairs, strict=True)}

    def variables(self, vector: Array, first: Sequence[cp.Variable] = ()) -> dict[str, Any]:
        """By name, the values of the variables that are not the set's, at one of its points. Among
        those of one name, the `first` keep it."""
        space = self.within.space
        own = [v for v in trees.variables_in([self.loss, *self.rules]) if v.id not in space.offsets]
        if not own:
            return {}
        task, ids = self.task, {variable.id for variable in first}
        own = sorted(task.local, key=lambda variable: variable.id not in ids)
        values = local_values(task, space.values(vector), self.within.solver)
        names = distinct([variable.name() for variable in own])
        return {name: values.get(variable.id) for name, variable in zip(names, own, strict=True)}


def inequality_rows(rule: cp.Constraint) -> int:
    """How many inequalities a constraint has once it is frozen."""
    if trees.kinds(rule)[0] not in ("Inequality", "NonPos", "NonNeg"):
        return 0
    return rule.size if (finite := finite_entries(rule)) is None else len(finite)


def bounded(within: ConvexSet, task: Task, limits: Limits) -> StepProgram:
    """A task under bounds on others. The bounds come first, labelled with the tasks' names."""
    rules = [*(limit.loss <= bound for limit, bound in limits), *task.constraints]
    rules += [rule for limit, _ in limits for rule in limit.constraints]
    names = labels_of_steps([limit.name for limit, _ in limits])
    labels = [
        None if limit.name is None else own for (limit, _), own in zip(limits, names, strict=True)
    ]
    return StepProgram(within, task.loss, rules, labels)


def multipliers_by_task(
    program: StepProgram, found: Minimum, tasks: Sequence[Task], own: Container[int]
) -> tuple[float, ...] | None:
    """For each task, the dual of the scalar inequality that is labelled with its name, or else
    holds its loss. The ids `own` are those of the tasks' own constraints."""
    scalars = {
        place: {id(node) for node in trees.walk([rule])}
        for place, rule in enumerate(program.rules)
        if rule.size == inequality_rows(rule) == 1 and id(rule) not in own
    }
    places = [
        [k for k in scalars if task.name is not None and program.rules[k].label == str(task.name)]
        or [k for k, nodes in scalars.items() if declaration_of(task).is_among(nodes)]
        for task in tasks
    ]
    # Tasks that are alike, or have one name, take their inequalities in turn.
    turns = [
        [own[places[:k].count(own)]] if places.count(own) == len(own) > 1 else own
        for k, own in enumerate(places)
    ]
    if not any(places) or (values := program.multipliers(found, list(scalars))) is None:
        return None
    duals = dict(zip(scalars, values, strict=True))
    return tuple(sum((duals[k] for k in own), 0.0) for own in turns)


def local_values(task: Task, values: dict[int, Array], solver: str | None) -> dict[int, Array]:
    """The best values of a task's local variables at a point, by id. They have the least norm, or
    are a solver's where rounding in the point leaves no exact ones."""
    space, (loss, *rules) = Space(task.local), declaration_of(task).at(values)
    task = localized(unnamed_task(loss, [rule for rule in rules if rule.variables()]), space)
    try:
        with warnings.catch_warnings(action="ignore", category=InexactWarning):
            return space.values(minimize_over(domain_set(space, (), solver), task).solutions.vector)
    except TimeLimitError:
        raise
    except (InfeasibleError, NoMinimizerError, SolverError):
        with suppress(InfeasibleError, NoMinimizerError, SolverError):
            system = domain_set(space, (), solver).system
            return space.values(system.solve(task.loss, task.constraints, solver).point)
    return {}


def _as_cvxpy(values: list[Array] | None) -> Any:
    """A constraint's duals as its `dual_value` would have them."""
    if values is None:
        return None
    return values if len(values) > 1 else values[0] if values[0].ndim else float(values[0])


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each that came before: `"bound"`, `"bound (2)"`."""
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        own = name
        while seen[own]:
            seen[name] += 1
            own = f"{name} ({seen[name]})"
        seen[own] += 1
        result.append(own)
    return result


def labels_of_steps(names: Sequence[Any]) -> list[str]:
    """What stands for each task in labels and symbols: its name, or else its step."""
    return distinct(
        [str(step if name in (None, "") else name) for step, name in enumerate(names, 1)]
    )
