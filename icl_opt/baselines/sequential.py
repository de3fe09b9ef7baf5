"""Training on each task in turn, with no memory."""

from __future__ import annotations

import cvxpy as cp

from icl_opt.baselines.base import Baseline
from icl_opt.errors import no_minimizer
from icl_opt.learners.records import Outcome
from icl_opt.learners.step_program import StepProgram
from icl_opt.modeling.task import Task


class Sequential(Baseline):
    """Move to the nearest minimizer of each task, as gradient descent does on least squares.

    This is the learner of Evron et al. (2022). It keeps nothing but its point.

    Args:
        w: A CVXPY variable, or a list of them.
        domain: Convex constraints on `w`.
        start: The point before the first step; by default 0.
        exact: If false, each step is a checked point and multipliers at a solver's accuracy and
            speed. Its set then says that it is not exact, with no warning.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.
    """

    @property
    def _needs_sets(self) -> bool:
        return True

    def compile(self, task: Task) -> cp.Problem:
        """The task alone, over the domain. The next point is its nearest minimizer."""
        return cp.Problem(cp.Minimize(task.loss), [*task.constraints, *self.domain])

    def _solve_directly(self, task: Task) -> Outcome:
        optimum, own = self._alone(task)
        if own is None:
            raise no_minimizer(optimum)
        program = StepProgram(self._domain, task.loss, task.constraints)
        return self._outcome(task, own, program)._replace(conflict=False)
