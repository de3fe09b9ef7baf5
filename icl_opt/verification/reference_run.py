"""One run of the exact form over a stream, laid out for the routes that test it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import state_of
from icl_opt.learners.ideal import IdealLearner
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.reasons.diagnosis import conflicting_steps
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import minimize_over
from icl_opt.modeling.task import Task, describe, localized, unnamed_task
from icl_opt.verification.findings import RouteClosed
from icl_opt.verification.literal import Literal
from icl_opt.verification.margins import MAX_FULL_STEPS, MAX_LITERAL_STEPS, SPOT_CHECKS
from icl_opt.verification.probed_set import ProbedSet
from icl_opt.verification.task_data import TaskData
from icl_opt.verification.whitening import Whitening


class Conflict(NamedTuple):
    """The first step that breaks Assumption 1, and its task's excess loss."""

    step: int
    excess: float


class ReferenceRun:
    """The sets K_t of a fresh exact learner. Steps are numbered from 1.

    Attributes:
        sets: K_1, K_2, …; fewer than the tasks if one of those is infinite on the set before it.
        agreed: How many tasks come before the first conflict.
        literal_steps: The steps among those at which literal programs are solved.
        full_steps: Those at which a route looks at all earlier tasks.
        rules: The constraints of the domain, with the variables' attributes.
    """

    def __init__(
        self, learner: IdealLearner, tasks: Sequence[Task], random: np.random.Generator
    ) -> None:
        self.learner, self.tasks, self.random = learner, tasks, random
        self.space = space = state_of(learner).space
        self.sets: list[ConvexSet] = []
        self.conflict: Conflict | None = None
        self._learn()
        self.agreed = len(tasks) if self.conflict is None else self.conflict.step - 1
        self.rules = [*learner.domain, *attribute_constraints(space.variables)]
        self.domain = TaskData(space, cp.Constant(0.0), self.rules)
        self.all_data = [TaskData.of(space, task) for task in tasks]
        self.is_long = self.agreed > MAX_FULL_STEPS
        count = SPOT_CHECKS if self.is_long else min(self.agreed, MAX_LITERAL_STEPS)
        spread = np.linspace(1, self.agreed, count)
        self.literal_steps: list[int] = spread.round().astype(int).tolist()
        self.full_steps = self.literal_steps if self.is_long else range(1, self.agreed + 1)
        self._whitenings: dict[int, Whitening] = {}
        self._probed_sets: dict[int, ProbedSet] = {}
        self._literals: dict[int, Literal] = {}
        self._optima: dict[int, float | None] = {}

    def _learn(self) -> None:
        for number, task in enumerate(self.tasks, 1):
            try:
                step = self.learner.learn(task)
            except InfeasibleError:
                self.learner.optimum(task)  # a task that is infeasible by itself is bad input
                self.conflict = self.conflict or Conflict(number, math.inf)
                return
            self.sets.append(state_of(self.learner).current)
            if step.conflict and self.conflict is None:
                # A conflict is decided on fitted values, and may be below the losses' rounding.
                excess = max(step.value - step.optimum, math.ulp(step.value))
                self.conflict = Conflict(number, excess)

    def other_side(self) -> list[int]:
        """The earlier steps that the first conflict needs; none if they cannot be found."""
        domain, step = state_of(self.learner).domain, self.agreed + 1
        try:
            return conflicting_steps(domain, self.tasks[:step])[0][:-1]
        except SolverError:
            return []

    def require_doubles(self) -> None:
        """Close a route that holds the sets against the data as they stand, to rounding."""
        if any(data.error for data in (self.domain, *self.all_data)):
            raise RouteClosed("the data are coarser than doubles")

    def name(self, step: int) -> str:
        return describe(self.tasks[step - 1].name, step)

    def fresh(self, **options: Any) -> IdealLearner:
        """Another learner over the same variables and domain."""
        return IdealLearner(self.learner.w, domain=self.learner.domain, **options)

    def probed(self, step: int) -> ProbedSet:
        if step not in self._probed_sets:
            # A whitening for more tasks serves too, so a long stream needs only a few.
            upto = min(t for t in (*self.literal_steps, len(self.sets)) if t >= step)
            if upto not in self._whitenings:
                self._whitenings[upto] = Whitening.of([self.domain, *self.all_data[:upto]])
            self._probed_sets[step] = ProbedSet(
                self.sets[step - 1],
                self.domain,
                self.all_data[:step],
                self._whitenings[upto],
                self.random,
                thorough=step <= MAX_FULL_STEPS or step == upto,
            )
        return self._probed_sets[step]

    def probed_sets(self) -> Iterator[tuple[int, ProbedSet]]:
        """The steps at which Assumption 1 holds, for a route that looks at all earlier tasks.

        Raises:
            RouteClosed: At the end, if the stream is so long that some were left out.
        """
        yield from ((step, self.probed(step)) for step in self.full_steps)
        if self.is_long:
            raise RouteClosed(f"taken at {len(self.full_steps)} of {self.agreed} steps")

    def literal(self, step: int) -> Literal:
        if step not in self._literals:
            self._literals[step] = Literal(self.probed(step))
        return self._literals[step]

    def optimum(self, step: int) -> float | None:
        """c_t by plain CVXPY; `None` if its program is too large."""
        if step not in self._optima:
            tasks = [self.all_data[step - 1]]
            whitening = Whitening.of([self.domain, *tasks])
            alone = ProbedSet(self.sets[step - 1], self.domain, tasks, whitening, self.random)
            try:
                self._optima[step] = self._attained(step, alone, *Literal(alone).minimum())
            except RouteClosed:
                self._optima[step] = None
        return self._optima[step]

    def _attained(self, step: int, alone: ProbedSet, point: Array, value: float) -> float:
        """A solver's optimum. A value below the set's counts only if a feasible point attains it.

        A solver violates constraints by its tolerance, which a big-M coefficient turns into a
        large gain in the loss.
        """
        (task,), tolerance = alone.tasks, alone.value_tolerance()
        if task.level / task.unit - value > tolerance:
            rules = localized(unnamed_task(0.0, self.tasks[step - 1].constraints), self.space)
            allowed = minimize_over(state_of(self.learner).domain, rules).solutions
            if not (task.level - task.value(allowed.project(point))) / task.unit > tolerance:
                raise SolverError(f"its optimum of {self.name(step)} breaks a constraint")
        return value * task.unit
