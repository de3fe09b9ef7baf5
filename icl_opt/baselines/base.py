"""What the baselines share: each moves to the minimizer nearest to its last point."""

from __future__ import annotations

from abc import ABC, abstractmethod

from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner
from icl_opt.learners.records import Outcome, Record
from icl_opt.learners.sampling import SamplingLearner
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.sublevel import SublevelSet
from icl_opt.modeling.task import Task


class Baseline(Learner, ABC):
    """A learner with a path. A subclass gives `compile`, and `_solve_directly` beside it."""

    @abstractmethod
    def _solve_directly(self, task: Task) -> Outcome:
        """Solve the program of the `compile` that is defined beside this method."""

    def _own_choice(self, solutions: ConvexSet) -> Array:
        """The minimizer nearest to the last point; or a solver's, if that will do."""
        if not self._needs_sets and isinstance(solutions, SublevelSet):
            return solutions.vector
        return solutions.project(self._vector)

    def _remember(self, task: Task, outcome: Outcome) -> Record | None:
        return super()._remember(task, outcome) if self._shows_records else None


class Episodic(SamplingLearner, Baseline):
    """A baseline that keeps some of the samples of each task."""
