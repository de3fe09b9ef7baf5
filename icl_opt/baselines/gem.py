"""Gradient episodic memory, solved exactly."""

from __future__ import annotations

from typing import NamedTuple

import cvxpy as cp

from icl_opt.baselines.base import Episodic
from icl_opt.errors import NoMinimizerError
from icl_opt.learners.base import multipliers_of, solve_program
from icl_opt.learners.records import Outcome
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
        memory: How many uniformly random samples of each task to keep; all by default.
        seed: For the samples.
        domain: Convex constraints on `w`.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.
    """

    def compile(self, task: Task) -> cp.Problem:
        """The next step's program. A loss that cannot fall appears as its set of minimizers."""
        within, bounded = self._allowed()
        rules = self.domain if within is self._domain else within.constraints()
        return cp.Problem(
            cp.Minimize(task.loss), [*self._bounds(bounded), *task.constraints, *rules]
        )

    def _allowed(self) -> _Allowed:
        """A bound at a loss's minimum has no interior, so it is replaced by the minimizers."""
        if self.memory is None and not self._shows_records:
            return _Allowed(self._solutions, [])
        within, bounded = self._domain, [record.task for record in self._past]
        while True:  # on a smaller set, a loss that could fall before may be at its minimum
            rest = []
            for task in bounded:
                best = self._reached(within, task)
                if best is None:
                    rest.append(task)
                else:
                    within = best
            if len(rest) == len(bounded):
                return _Allowed(within, rest)
            bounded = rest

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

    def _bounds(self, tasks: list[Task]) -> list[cp.Constraint]:
        values = self._space.values(self._vector)
        bounds = [task.loss <= declaration_of(task).value(values) for task in tasks]
        return bounds + [rule for task in tasks for rule in task.constraints]

    def _solve_directly(self, task: Task) -> Outcome:
        within, bounded = self._allowed()
        if not bounded:
            step = advance(within, self._domain, task)
            return self._outcome(task, Minimum(step.solutions, step.value))
        found = solve_program(within, task.loss, [*self._bounds(bounded), *task.constraints])
        multipliers = multipliers_of(found, len(bounded)) if within is self._domain else None
        return self._outcome(task, found, multipliers)
