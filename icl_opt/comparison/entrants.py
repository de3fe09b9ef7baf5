"""What `compare` needs of a learner, and how an `icl.Learner` gives it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.comparison.memory import carried_bytes
from icl_opt.comparison.stream import Stream
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.growth import lacking
from icl_opt.learners.records import History
from icl_opt.modeling.solving import domain_set
from icl_opt.modeling.space import Point, Space


class Position(NamedTuple):
    """The values of all of a stream's variables."""

    space: Space
    vector: Array

    @property
    def point(self) -> Point:
        return self.space.point(self.vector)


class Entrant(ABC):
    """A learner on its way through a stream.

    Attributes:
        variables: Those whose values its steps may change.
        start: What is scored before the first step; `None` if nothing can be.
        path: Its points so far, if it has any.
    """

    variables: Sequence[cp.Variable] = ()
    start: Position | None = None
    path: list[Point]

    @abstractmethod
    def learn(self, index: int) -> None:
        """Take a step on the stream's task of this index."""

    @abstractmethod
    def observe(self) -> Any:
        """What is scored after the last step. A point is also added to `path`."""

    @property
    @abstractmethod
    def history(self) -> History:
        """The steps that it reports."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """What it carries to a next step."""


class LearnerEntrant(Entrant):
    """An `icl.Learner`, which is extended by the stream's variables as they arrive."""

    def __init__(self, learner: Learner, stream: Stream) -> None:
        self._learner, self._stream, own = learner, stream, state_of(learner).space
        self._whole = stream.grown(own)
        self._waiting = np.zeros(self._whole.size)
        if later := self._whole.variables[len(own.variables) :]:
            self._waiting[own.size :] = domain_set(Space(later), (), None).vector
        self.variables, self.path = self._whole.variables, []
        self.start = self.observe()

    def learn(self, index: int) -> None:
        task, space = self._stream.tasks[index], state_of(self._learner).space
        if len(self.path) == 1:
            self._stream.check(space)
        if new := lacking(space, task):
            self._learner.extend(new)
        self._learner.learn(task)

    def observe(self) -> Position:
        space, vector = state_of(self._learner).space, self._waiting.copy()
        own = space.flatten(self._learner.point)
        # A variant may have extended itself, in another order or by variables of its own.
        shared = [variable for variable in space.variables if self._whole.holds(variable)]
        vector[self._whole.columns(shared)] = own[space.columns(shared)]
        position = Position(self._whole, vector)
        self.path.append(position.point)
        return position

    @property
    def history(self) -> History:
        return self._learner.history

    @property
    def nbytes(self) -> int:
        return carried_bytes(self._learner)
