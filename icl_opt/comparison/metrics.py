"""The metrics of a comparison, and scoring by them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from icl_opt.comparison.entrants import Position
from icl_opt.comparison.stream import Stream
from icl_opt.errors import TaskError, naming
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.task import declaration_of, describe

Function = Callable[[Any, Any], float]


class Metric(NamedTuple):
    """One way to score. A `function` of `None` stands for the task's loss."""

    name: str
    function: Function | None
    is_gain: bool


def read_metrics(metric: Any, higher_is_better: Any) -> list[Metric]:
    """The metrics that these arguments of `compare` ask for."""
    functions = dict(metric) if isinstance(metric, Mapping) else {_label(metric): metric}
    if not functions:
        raise TaskError("metric is an empty dict. Give at least one, such as {'loss': None}.")
    for name, function in functions.items():
        if not isinstance(name, str):
            raise TaskError(f"the metrics' names must be text; got {name!r}.")
        if function is not None and not callable(function):
            raise TaskError(
                "metric must be a function (task, point) -> float, or a dict of name to function; "
                f"got {function!r}."
            )
    gains = _gains(higher_is_better, functions)
    return [Metric(name, function, name in gains) for name, function in functions.items()]


def _label(function: Any) -> str:
    name = "loss" if function is None else getattr(function, "__name__", "")
    return name if name.isidentifier() else "score"


def _gains(given: Any, functions: dict[str, Function | None]) -> list[str]:
    """The names of the metrics for which higher is better."""
    if isinstance(given, Mapping):
        flags = dict(given)
    else:
        names = [name for name, function in functions.items() if function is not None]
        flags = dict.fromkeys(names or functions, given)
    for name, flag in flags.items():
        if name not in functions:
            raise TaskError(
                f"higher_is_better names {name!r}, and the metrics are {list(functions)}."
            )
        if not isinstance(flag, bool | np.bool_):
            raise TaskError(
                f"higher_is_better must be True or False, or a dict of such; got {flag!r}."
            )
        if flag and functions[name] is None:
            raise TaskError("higher_is_better needs a metric: the default score is a loss.")
    return [name for name, flag in flags.items() if flag]


class Scorer:
    """One metric on every task of a stream. A task that is listed many times is scored once."""

    def __init__(self, metric: Metric, stream: Stream) -> None:
        self._metric = metric
        items = stream.losses if metric.function is None else stream.test
        distinct = {id(item): item for item in items}
        places = {key: place for place, key in enumerate(distinct)}
        self._items = list(distinct.values())
        self._places = np.array([places[id(item)] for item in items])
        self._last: tuple[Array, Array] | None = None

    def scores(self, subject: Any) -> Array:
        """A score for each task, of a `Position` or of an object with `partial_fit`."""
        if (function := self._metric.function) is None:
            return self._losses(subject)[self._places]
        # Unlike a loss, a function may look at more than the point, such as the learner's set.
        shown = subject.point if isinstance(subject, Position) else subject
        return np.array([self._number(function(item, shown)) for item in self._items])[self._places]

    def _losses(self, position: Position) -> Array:
        if self._last is None or not np.array_equal(self._last[0], position.vector):
            values, losses = position.space.values(position.vector), []
            for task in self._items:
                with naming(describe(task.name)):
                    losses.append(declaration_of(task).value(values))
            self._last = position.vector, np.array(losses)
        return self._last[1]

    def _number(self, value: Any) -> float:
        number = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
        if not isinstance(number, numbers.Real | np.bool_):
            raise TaskError(
                f"the metric {self._metric.name!r} must return one number; "
                f"got {type(value).__name__}."
            )
        return float(number)
