"""What a learner carries from one step to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from icl_opt.geometry.matrices import Array
from icl_opt.learners.records import Record, Step
from icl_opt.modeling.frames import Labels
from icl_opt.modeling.reasons.declared import Declared
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet, set_of
from icl_opt.modeling.solving import Minimum
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task
from icl_opt.turns import Turn


@dataclass(frozen=True, eq=False)
class LearnerState:
    """The inside of a `Learner`. A step replaces it, and may append to its two lists.

    Attributes:
        solutions: The minimizers of the last step, as users get them.
        point: The current point; `None` stands for that of `solutions`.
        carried: What one class of learner keeps besides, as a named tuple of its own.
        own: The task in hand, its infimum over the domain, and its minimizers there.
        turn: Held by the thread that is taking a step. Every later state has the same one.
        declared: The constraints of the domain, for messages and tables.
        labels: The names that the tasks' data frames have given to the unknowns.
        start: The point that takes the place of 0.
        exact: Whether its steps are to be exact.
    """

    space: Space
    domain: ConvexSet
    solutions: SolutionSet
    point: Array | None = None
    history: list[Step] = field(default_factory=list)
    past: list[Record] = field(default_factory=list)
    carried: Any = ()
    own: tuple[Task, float, Minimum | None] | None = None
    turn: Turn = field(default_factory=Turn)
    declared: Sequence[Declared] = ()
    labels: Labels = field(default_factory=dict)
    start: Array | None = None
    exact: bool = True

    @property
    def current(self) -> ConvexSet:
        """The set behind `solutions`."""
        return set_of(self.solutions)

    @property
    def vector(self) -> Array:
        return self.current.vector if self.point is None else self.point
