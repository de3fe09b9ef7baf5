"""A solved trade-off curve."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from icl_opt.display import Table, plain
from icl_opt.errors import InfeasibleError, TaskError, naming
from icl_opt.extras import require
from icl_opt.geometry.matrices import Array
from icl_opt.learners.step_program import labels_of_steps
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Point, Space
from icl_opt.tolerances import CANCELLED, NONZERO
from icl_opt.tradeoffs.drawing import draw_frontier


@dataclass(frozen=True, eq=False, repr=False)
class Frontier:
    """The answer of `frontier`. It prints as a table.

    Attributes:
        slacks: Those that were solved, in rising order.
        values: The least objective at each.
        losses: A row for each slack, with each task's loss.
        multipliers: Likewise. Their sum is the curve's downward slope. They are NaN where there
            are none, as at the left end of a smooth curve, whose slope is infinite.
        optima: Each task's own optimum.
        gap: A bound on how far the objective at `at(slack)` is above the least.
        min_slack: The least slack that admits a point.
        infeasible: Those of the slacks given that admit none.
        names: The tasks' names.
    """

    slacks: Array
    values: Array
    losses: Array
    multipliers: Array
    optima: Array
    gap: float
    min_slack: float
    infeasible: list[float]
    names: list[Any]
    _space: Space = field()
    _vectors: Array = field()

    @property
    def points(self) -> list[Point]:
        """A minimizer for each slack."""
        return [self._space.point(vector) for vector in self._vectors]

    def at(self, slack: float) -> Point:
        """A feasible point, as a mixture of two solved ones. Where no bound binds at the last
        slack, that point serves for any larger one too.

        Raises:
            InfeasibleError: Below `min_slack`.
            TaskError: Otherwise outside the solved range.
        """
        with naming("frontier"):
            slack, (first, last) = arguments.number(slack, "slack"), self.slacks[[0, -1]]
            room = NONZERO * CANCELLED * last
            if slack < self.min_slack - room:
                raise InfeasibleError(
                    f"a slack below {self.min_slack:.6g} admits no point.", self.min_slack
                )
            if slack < first - room or (slack > last + room and self.multipliers[-1].any()):
                raise TaskError(f"it was solved for slacks from {first:.6g} to {last:.6g} only.")
        place = float(np.interp(slack, self.slacks, np.arange(len(self.slacks))))
        left, right = self._vectors[[math.floor(place), math.ceil(place)]]
        return self._space.point(left + place % 1 * (right - left))

    def best(self, score: Callable[[Point], float]) -> tuple[float, Point]:
        """The solved slack and point at which `score(point)` is greatest; the first of equals."""
        with naming("frontier"):
            if not callable(score):
                raise TaskError(f"score must be a function of a point; got {type(score).__name__}.")
            given = [np.asarray(score(point)) for point in self.points]
            if any(own.size != 1 or own.dtype.kind not in "biuf" for own in given):
                raise TaskError("score must return one number.")
            scores = np.array([own.item() for own in given], dtype=float)
            if np.isnan(scores).all():
                raise TaskError("score gave NaN for every point.")
        place = int(np.nanargmax(scores))
        return float(self.slacks[place]), self._space.point(self._vectors[place])

    def to_dict(self) -> dict[str, Any]:
        """The frontier as plain JSON. NaN becomes `None`."""
        facts = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        return plain(facts | {"points": self.points})

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each slack."""
        header, rows, _ = self._table()
        return require("pandas", "pandas").DataFrame(rows, columns=header)

    def plot(self, ax: Any = None) -> Any:
        """Draw the least objective against the slack. Returns the axes."""
        return draw_frontier(self.slacks, self.values, self.min_slack, self.infeasible, ax)

    def _table(self) -> Table:
        labels = labels_of_steps(self.names)
        header = [f"{kind} {label}" for kind in ("loss", "multiplier") for label in labels]
        rows = np.column_stack([self.slacks, self.values, self.losses, self.multipliers])
        return Table(["slack", "value", *header], rows.tolist(), f"gap {self.gap:.2g}")

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
