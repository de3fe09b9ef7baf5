"""What the baselines share: each moves to the minimizer nearest to its last point."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp

from icl_opt.errors import naming
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner
from icl_opt.learners.memory import check_memory, compacted, sampled, step_seed
from icl_opt.learners.records import Outcome, Record
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet, set_of
from icl_opt.modeling.space import Point, Variables
from icl_opt.modeling.task import Task


class Baseline(Learner, ABC):
    """A learner with a path. A subclass gives `compile`, and `_solve_directly` beside it."""

    @abstractmethod
    def _solve_directly(self, task: Task) -> Outcome:
        """Solve the program of the `compile` that is defined beside this method."""

    def choose(self, solutions: SolutionSet) -> Point:
        """The minimizer nearest to the last point."""
        return self._space.point(self._own_choice(set_of(solutions)))

    def _own_choice(self, solutions: ConvexSet) -> Array:
        return solutions.project(self._vector)

    def _remember(self, task: Task, outcome: Outcome) -> Record | None:
        return super()._remember(task, outcome) if self._shows_records else None


class Episodic(Baseline):
    """A baseline that keeps a random sample of each task."""

    def __init__(
        self,
        w: Variables,
        *,
        memory: int | None = None,
        seed: Any = None,
        domain: Sequence[cp.Constraint] = (),
        solver: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        super().__init__(w, domain=domain, solver=solver, time_limit=time_limit)
        with naming(type(self).__name__):
            self.memory, self.seed = check_memory(memory), step_seed(seed)

    def _settings(self) -> dict[str, Any]:
        return {} if self.memory is None else {"memory": self.memory}

    def _remember(self, task: Task, outcome: Outcome) -> Record:
        kept = sampled(task, self.memory, self.seed, len(self._history) + 1)
        kept = task if kept is task else self._admit(kept)
        record = self._record(kept, outcome.optimum if kept is task else self._alone(kept)[0])
        return replace(record, task=compacted(kept, self._space, self._shows_records))
