"""The result of `compare`: each learner's scores, and the measures made of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from icl_opt.display import Table, cell, plain
from icl_opt.errors import TaskError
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
    A task that is never learned enters no measure, and one that is repeated counts once.

    Attributes:
        scores: Entry [t, i] is task i's score after step t, both counted from 0. NaN from a
            failed step on.
        initial: Each task's score at the learner's starting point. NaN for an object with
            `partial_fit`.
        higher_is_better: Whether a score is a gain.
        order: The index of each step's task.
        path: The starting point, and the point after each step, over all of the stream's
            variables. Empty for an object with `partial_fit`.
        history: The steps that were taken. Empty for an object with `partial_fit`.
        seconds: The wall-clock time spent learning, without the scoring.
        nbytes: What the learner carries to a next step: its point or, for the ideal learner, its
            set; the data of the tasks that it keeps; and its own arrays.
        error: What the learner raised, or `None`.
        failed_at: The step that failed, counted from 1; `None` if none did.
    """

    scores: Array
    initial: Array = field(repr=False)
    higher_is_better: bool = field(repr=False)
    order: list[int] = field(repr=False)
    path: list[Point] = field(repr=False)
    history: History = field(repr=False)
    seconds: float
    nbytes: int
    error: Exception | None
    failed_at: int | None = field(repr=False)

    @property
    def final(self) -> float:
        """The mean score on the learned tasks after the last step."""
        return _mean(self.scores[-1, sorted(set(self.order))])

    @property
    def average(self) -> float:
        """The mean over the steps of the mean score on the tasks so far."""
        return _mean(running_means(self.scores, self.order))

    @property
    def forgetting(self) -> float:
        """How much worse a task ends than it was just after its last step, on average."""
        return 0.0 - self.backward_transfer

    @property
    def backward_transfer(self) -> float:
        """How much better a task ends than it was just after its last step, on average."""
        last = {task: step for step, task in enumerate(self.order) if task != self.order[-1]}
        tasks, steps = list(last), list(last.values())
        return self._gain(self.scores[steps, tasks], self.scores[-1, tasks])

    @property
    def forward_transfer(self) -> float:
        """How much better a task is just before its first step than at the start, on average."""
        tasks = list(dict.fromkeys(self.order))[1:]
        steps = [self.order.index(task) - 1 for task in tasks]
        return self._gain(self.initial[tasks], self.scores[steps, tasks])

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
    """Each learner's run, by name. It prints as a table for each metric.

    With several metrics, its runs, `average` and `plot` are those of the first.

    Attributes:
        names: The tasks' names; a task without one has its number.
        order: The index of each step's task.
        metric: What the scores are called.
        metrics: The names of all metrics, for `by`.
    """

    def __init__(
        self,
        runs: Mapping[Any, Run],
        names: Sequence[Any],
        metric: str,
        order: Sequence[int] | None = None,
        others: Mapping[str, Mapping[Any, Run]] | None = None,
    ) -> None:
        self._runs, self.names, self.metric = dict(runs), list(names), metric
        self.order = list(range(len(names)) if order is None else order)
        self._by_metric = {metric: runs, **(others or {})}
        self.metrics = list(self._by_metric)

    def __getitem__(self, name: Any) -> Run:
        return self._runs[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __repr__(self) -> str:
        return "\n\n".join(_table(self.by(metric)).text() for metric in self.metrics)

    @property
    def ok(self) -> bool:
        """Whether every learner took every step."""
        return all(run.error is None for run in self.values())

    @property
    def average(self) -> dict[Any, float]:
        """Each run's `average`, by name."""
        return {name: run.average for name, run in self.items()}

    def by(self, name: str) -> Comparison:
        """The comparison for one of the metrics."""
        if name not in self.metrics:
            raise TaskError(f"there is no metric {name!r}; the metrics are {self.metrics}.")
        return Comparison(self._by_metric[name], self.names, name, self.order)

    def to_frame(self) -> Any:
        """The measures as a pandas data frame, with a row for each learner and metric."""
        return frame([{"learner": name} | row for name in self for row in rows_of(self, name)])

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain JSON. NaN and infinity become `None`.

        It has `"order"` unless each task is learned once in turn, and with several metrics
        `"metrics"`, which holds this for each.
        """
        facts: dict[str, Any] = {"ok": self.ok, "metric": self.metric}
        facts |= {"higher_is_better": is_gain(self), "tasks": plain(self.names)}
        if has_order(self):
            facts["order"] = list(self.order)
        facts["learners"] = {str(name): run.to_dict() for name, run in self.items()}
        if len(self.metrics) > 1:
            facts["metrics"] = {metric: self.by(metric).to_dict() for metric in self.metrics}
        return facts

    def plot(self, ax: Any = None) -> Any:
        """Draw each learner's mean score on the tasks so far, step by step. Returns the axes."""
        scores = {
            name if run.error is None else f"{name} (failed at step {run.failed_at})": run.scores
            for name, run in self.items()
        }
        return progress(scores, names=self.names, order=self.order, label=self.metric, ax=ax)

    def _repr_html_(self) -> str:
        return "".join(_table(self.by(metric)).html() for metric in self.metrics)


def _table(comparison: Comparison) -> Table:
    header = ["learner", f"final {comparison.metric}", "forgetting", "backward", "forward"]
    rows, notes = [], []
    for name, run in comparison.items():
        measures = [getattr(run, measure) for measure in _SHOWN]
        rows.append([name, *(None if math.isnan(m) else m for m in measures), status_of(run)])
        notes += [cell(f"{name}: {_failure(run)}")] if run.error is not None else []
    return Table([*header, "wall seconds", "bytes", "status"], rows, "\n".join(notes))


def is_gain(comparison: Comparison) -> bool:
    return any(run.higher_is_better for run in comparison.values())


def has_order(comparison: Comparison) -> bool:
    """Whether the steps are anything but each task once, in turn."""
    return comparison.order != list(range(len(comparison.names)))


def rows_of(comparison: Comparison, name: Any) -> list[dict[str, Any]]:
    """A learner's measures and its status, for each metric. Several rows name their metrics."""
    rows = []
    for metric in comparison.metrics:
        run = comparison.by(metric)[name]
        row = {measure: getattr(run, measure) for measure in MEASURES} | {"status": status_of(run)}
        rows.append({"metric": metric} | row if len(comparison.metrics) > 1 else row)
    return rows


def frame(rows: list[dict[str, Any]]) -> Any:
    return require("pandas", "pandas").DataFrame(rows)


def status_of(run: Run) -> str:
    if run.error is not None:
        return f"failed at step {run.failed_at}"
    return "ok" if all(step.exact for step in run.history) else "not exact"


def _failure(run: Run) -> str | None:
    return None if run.error is None else f"{type(run.error).__name__}: {run.error}"
