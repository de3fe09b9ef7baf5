"""A learner that keeps some of the samples of each task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp

from icl_opt.errors import naming
from icl_opt.learners.base import Learner
from icl_opt.learners.buffer import Buffer, shared
from icl_opt.learners.memory import compacted, sampled, step_generator, step_seed
from icl_opt.learners.records import Outcome, Record
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Point, Variables
from icl_opt.modeling.task import Task, declaration_of


class SamplingLearner(Learner):
    """Its `memory` is a number of random samples for each task, a `Buffer`, or `None` for all."""

    def __init__(
        self,
        w: Variables,
        *,
        memory: int | Buffer | None = None,
        seed: Any = None,
        domain: Sequence[cp.Constraint] = (),
        start: Point | None = None,
        exact: bool = True,
        solver: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        super().__init__(
            w, domain=domain, start=start, exact=exact, solver=solver, time_limit=time_limit
        )
        with naming(type(self).__name__):
            is_count = not isinstance(memory, Buffer | None)
            self.memory = arguments.count(memory, "memory") if is_count else memory
            self.seed = step_seed(seed)

    def _settings(self) -> dict[str, Any]:
        return {} if self.memory is None else {"memory": self.memory}

    @property
    def _may_read_samples(self) -> bool:
        """Whether a record may be asked for its `losses` or a `subset`."""
        return self._shows_records

    def _remember(self, task: Task, outcome: Outcome) -> Record:
        if isinstance(self.memory, Buffer):
            return self._record(task, outcome.optimum)
        kept = (declaration_of(task).prepared or [None])[0]
        kept = kept or sampled(task, self.memory, self.seed, len(self._history) + 1)
        kept = task if kept is task else self._admit(kept)
        optimum = outcome.optimum if kept is task else self._alone(kept)[0]
        record = self._completed(self._record(kept, optimum), task)
        return replace(record, task=compacted(kept, self._space, self._may_read_samples))

    def _completed(self, record: Record, task: Task) -> Record:
        """The record of a task, with what must be worked out while its rows are still there."""
        return record

    def _keep(self, record: Record) -> None:
        if isinstance(self.memory, Buffer):
            random = step_generator(self.seed, len(self._history) + 1)
            records = shared(self.memory, [*self._past, record], random)
            *past, record = (self._completed(each, each.task) for each in records)
            self._replace_state(past=past)
        super()._keep(record)
