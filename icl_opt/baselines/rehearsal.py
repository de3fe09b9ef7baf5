"""Rehearsal, the paper's equation 18."""

from __future__ import annotations

import cvxpy as cp

from icl_opt.baselines.base import Episodic
from icl_opt.learners.records import Outcome
from icl_opt.learners.step_program import StepProgram
from icl_opt.modeling.task import Task


class Rehearsal(Episodic):
    """Minimize the new task's loss plus each earlier task's loss on its stored samples.

    A family's loss is a mean, so every task counts alike however few samples it keeps.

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
        """Equation 18 for the next step."""
        loss, rules = self._sum(task)
        return cp.Problem(cp.Minimize(loss), [*rules, *self.domain])

    def _sum(self, task: Task) -> tuple[cp.Expression, list[cp.Constraint]]:
        earlier = [record.task for record in self._past]
        rules = [rule for each in (task, *earlier) for rule in each.constraints]
        return sum((each.loss for each in earlier), task.loss), rules

    def _solve_directly(self, task: Task) -> Outcome:
        own = None if self._past else self._alone(task)[1]
        program = StepProgram(self._domain, *self._sum(task))
        return self._outcome(task, own or self._minimized(program), program)
