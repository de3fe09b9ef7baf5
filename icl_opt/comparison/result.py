"""The result of `compare`: each learner's scores, and the measures made of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from icl_opt.display import Table, cell, plain
from icl_opt.extras import require
from icl_opt.geometry.matrices import Array
from icl_opt.learners.records import History
from icl_opt.modeling.space import Point
from icl_opt.plots.curves import progress, running_means

_SHOWN = ("final", "forgetting", "backward_transfer", "forward_transfer", "seconds", "nbytes")
MEASURES = (_SHOWN[0], "average", *_SHOWN[1:])


@dataclass(frozen=True, eq=False)
class Run:
    """One learner's way through the tasks.

    The measures are NaN if the learner failed. With one task, forgetting and transfer are NaN.

    Attributes:
        scores: Entry [t, i] is task i's score after step t, both counted from 0. NaN from a
            failed step on.
        initial: Each task's score at the learner's starting point.
        higher_is_better: Whether a score is a gain.
        path: The starting point, and the point after each step.
        history: The steps that were taken.
        seconds: The wall-clock time spent learning, without the scoring.
        nbytes: What the learner carries to a next step: its point or, for the ideal learner, its
            set; the data of the tasks that it keeps; and its own arrays.
        error: What the learner raised, or `None`.
    """

    scores: Array
    initial: Array = field(repr=False)
    higher_is_better: bool = field(repr=False)
    path: list[Point] = field(repr=False)
    history: History = field(repr=False)
    seconds: float
    nbytes: int
    error: Exception | None

    @property
    def failed_at(self) -> int | None:
        """The step that failed, counted from 1; `None` if none did."""
        return None if self.error is None else len(self.path)

    @property
    def final(self) -> float:
        """The mean score after the last step."""
        return _mean(self.scores[-1])

    @property
    def average(self) -> float:
        """The mean over the steps of the mean score on the tasks so far."""
        return _mean(running_means(self.scores))

    @property
    def forgetting(self) -> float:
        """How much worse a task ends than it was just after its own step, on average."""
        return 0.0 - self.backward_transfer

    @property
    def backward_transfer(self) -> float:
        """How much better a task ends than it was just after its own step, on average."""
        return self._gain(self.scores.diagonal()[:-1], self.scores[-1, :-1])

    @property
    def forward_transfer(self) -> float:
        """How much better a task is just before its own step than at the start, on average."""
        return self._gain(self.initial[1:], self.scores.diagonal(1))

    def to_dict(self) -> dict[str, Any]:
        """The run as plain JSON, without its path."""
        names = ("scores", "initial", *MEASURES, "failed_at")
        facts = plain({name: getattr(self, name) for name in names} | {"error": _failure(self)})
        return facts | self.history.to_dict()

    def _gain(self, before: Array, after: Array) -> float:
        if self.error is not None:
            return math.nan
        with np.errstate(invalid="ignore"):  # a loss may be infinite both times
            return _mean(after - before if self.higher_is_better else before - after)


def _mean(values: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(values.mean()) if len(values) else math.nan


class Comparison(Mapping[Any, Run]):
    """Each learner's run, by name. It prints as a table.

    Attributes:
        names: The tasks' names; a task without one has its number.
        metric: What the scores are called.
    """

    def __init__(self, runs: Mapping[Any, Run], names: Sequence[Any], metric: str) -> None:
        self._runs, self.names, self.metric = dict(runs), list(names), metric

    def __getitem__(self, name: Any) -> Run:
        return self._runs[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __repr__(self) -> str:
        return self._table().text()

    @property
    def ok(self) -> bool:
        """Whether every learner took every step."""
        return all(run.error is None for run in self.values())

    @property
    def average(self) -> dict[Any, float]:
        """Each run's `average`, by name."""
        return {name: run.average for name, run in self.items()}

    def to_frame(self) -> Any:
        """The measures as a pandas data frame, with a row for each learner."""
        return frame([{"learner": name} | row_of(run) for name, run in self.items()])

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain JSON. NaN and infinity become `None`."""
        gain = any(run.higher_is_better for run in self.values())
        facts = {"ok": self.ok, "metric": self.metric, "higher_is_better": gain}
        runs = {str(name): run.to_dict() for name, run in self.items()}
        return facts | {"tasks": plain(self.names), "learners": runs}

    def plot(self, ax: Any = None) -> Any:
        """Draw each learner's mean score on the tasks so far, step by step. Returns the axes."""
        scores = {
            name if run.error is None else f"{name} (failed at step {run.failed_at})": run.scores
            for name, run in self.items()
        }
        return progress(scores, names=self.names, label=self.metric, ax=ax)

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        header = ["learner", f"final {self.metric}", "forgetting", "backward", "forward"]
        rows, notes = [], []
        for name, run in self.items():
            measures = [getattr(run, measure) for measure in _SHOWN]
            rows.append([name, *(None if math.isnan(m) else m for m in measures), _status(run)])
            notes += [cell(f"{name}: {_failure(run)}")] if run.error is not None else []
        return Table([*header, "wall seconds", "bytes", "status"], rows, "\n".join(notes))


def row_of(run: Run) -> dict[str, Any]:
    """A run's measures and its status."""
    return {measure: getattr(run, measure) for measure in MEASURES} | {"status": _status(run)}


def frame(rows: list[dict[str, Any]]) -> Any:
    return require("pandas", "pandas").DataFrame(rows)


def _status(run: Run) -> str:
    if run.error is not None:
        return f"failed at step {run.failed_at}"
    return "ok" if all(step.exact for step in run.history) else "not exact"


def _failure(run: Run) -> str | None:
    return None if run.error is None else f"{type(run.error).__name__}: {run.error}"
