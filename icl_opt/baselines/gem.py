"""Gradient episodic memory, solved exactly."""

from __future__ import annotations

from typing import NamedTuple

import cvxpy as cp

from icl_opt.baselines.base import Episodic
from icl_opt.errors import NoMinimizerError
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.records import Outcome
from icl_opt.learners.step_program import Limits, bounded
from icl_opt.modeling.notation.math import equal, fill, symbol
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import Minimum, advance, exceeds
from icl_opt.modeling.task import Task, declaration_of


class _Allowed(NamedTuple):
    """The points of `within` at which no task of `bounded` is worse than it is now."""

    within: ConvexSet
    bounded: list[Task]


class GEM(Episodic):
    """Minimize each task while no earlier task's loss on its stored samples rises.

    This is the program that Lopez-Paz and Ranzato (2017) approach by gradient steps. With all
    samples kept, its sets are those of the ideal learner.

    Args:
        w: A CVXPY variable, or a list of them.
        memory: How many random samples of each task to keep, or a `Buffer`; all by default.
        seed: For the samples.
        domain: Convex constraints on `w`.
        start: The point before the first step; by default 0.
        exact: If false, each step is a checked point and multipliers at a solver's accuracy and
            speed. Its set then says that it is not exact, with no warning.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.
    """

    def compile(self, task: Task) -> cp.Problem:
        """The next step's program. A loss that cannot fall appears as its set of minimizers."""
        within, tasks = self._allowed()
        rules = self.domain if within is self._domain else within.constraints()
        bounds = bounded(within, task, self._limits(tasks)).rules
        return cp.Problem(cp.Minimize(task.loss), [*bounds, *rules])

    def _allowed(self) -> _Allowed:
        """A bound at a loss's minimum has no interior, so it is replaced by the minimizers."""
        if not self._needs_sets:  # a solver needs no interior, and no point is a minimizer
            return _Allowed(self._domain, [record.task for record in self._past])
        if self.memory is None and not self._shows_records:
            return _Allowed(self._solutions, [])
        within, tasks = self._domain, [record.task for record in self._past]
        while True:  # on a smaller set, a loss that could fall before may be at its minimum
            rest = []
            for task in tasks:
                best = self._reached(within, task)
                if best is None:
                    rest.append(task)
                else:
                    within = best
            if len(rest) == len(tasks):
                return _Allowed(within, rest)
            tasks = rest

    def _reached(self, within: ConvexSet, task: Task) -> ConvexSet | None:
        """The task's minimizers over `within`, if the current point is among them."""
        try:
            best, least, *_ = advance(within, self._domain, task)
        except NoMinimizerError:
            return None
        # A loss above the minimum is a cheap proof that the point is no minimizer. A loss near
        # the minimum proves nothing, so the point's distance from the set decides.
        if exceeds(task, best, declaration_of(task).value(self._space.values(self._vector)), least):
            return None
        return best if best.contains(self._vector) else None

    def _limits(self, tasks: list[Task]) -> Limits:
        values = self._space.values(self._vector)
        return [(task, declaration_of(task).value(values)) for task in tasks]

    def _solve_directly(self, task: Task) -> Outcome:
        within, tasks = self._allowed()
        program = bounded(within, task, self._limits(tasks))
        if not tasks and self._needs_sets:
            step = advance(within, self._domain, task)
            outcome = self._outcome(task, Minimum(step.solutions, step.value), program)
            return outcome._replace(duals=self._duals(program, None))
        found = self._minimized(program)
        values = program.multipliers(found, range(len(tasks))) if within is self._domain else None
        return self._outcome(task, found, program, None if values is None else tuple(values))

    def _state_directly(self, statement: Statement, task: Task) -> Formulation:
        limits = self._limits([record.task for record in self._past])
        for (step, record), (_, level) in zip(statement.earlier(), limits, strict=True):
            statement.bound(step, record, statement.parameter("b", step, level))
        if limits:
            b, L = (symbol(letter, symbol("i")) for letter in "bL")
            statement.define(equal(b, fill("{}({})", "{}({})", L, statement.last)))
        return statement.finished(cp.Minimize(task.loss))
