"""Running several learners on one stream of tasks, and scoring each after every step."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from icl_opt.comparison.entrants import Entrant, LearnerEntrant
from icl_opt.comparison.fitters import FitterEntrant, is_fitted
from icl_opt.comparison.metrics import Function, Metric, Scorer, read_metrics
from icl_opt.comparison.result import Comparison, Run
from icl_opt.comparison.stream import Stream, read_stream
from icl_opt.errors import TaskError, naming
from icl_opt.learners.base import Learner, state_of
from icl_opt.modeling.space import values_kept


def compare(
    learners: Mapping[Any, Any],
    tasks: Iterable[Any],
    *,
    order: Iterable[int] | None = None,
    test: Iterable[Any] | None = None,
    metric: Function | Mapping[str, Function | None] | None = None,
    higher_is_better: bool | Mapping[str, bool] = False,
) -> Comparison:
    """Train each learner on the tasks in order, and score it on every task after every step.

    A learner that raises is reported as failed at that step, and the others go on. The learners
    end up trained, and `w.value` is left alone. If a task after the first has variables that a
    learner lacks, the learner is extended by them just before that step.

    Args:
        learners: Fresh learners, by name: each an `icl.Learner`, or an object with `partial_fit`,
            which is fed `task.data`.
        tasks: The tasks to learn, or loaders `w -> task`. With no `icl.Learner` among the
            learners, they may be pairs `(X, y)`.
        order: The indices of the tasks to learn, from 0 and with repeats; by default each in turn.
        test: What to score on, one for each task; by default `tasks`. With a `metric` these may
            be anything that it takes. The loss on a pair `(X, y)` is that of `task.on(X, y)`.
        metric: A function `(task, point) -> float`; by default the task's loss. For an object with
            `partial_fit`, it gets the object in place of a point. A dict of name to function gives
            several metrics, for `Comparison.by`; `None` there stands for the loss.
        higher_is_better: Whether the metric is a gain, such as accuracy; for several, a dict of
            name to bool, or one bool for all but the loss. It sets the signs of forgetting and
            transfer.

    Raises:
        TaskError: If an argument is wrong, or a metric does not return a number.
    """
    with naming("compare"):
        _check_team(learners)
        metrics = read_metrics(metric, higher_is_better)
        needs_loss = any(each.function is None for each in metrics)
        own = [learner for learner in learners.values() if isinstance(learner, Learner)]
        if needs_loss:
            _require_points(learners)
        stream = read_stream(tasks, test, order, own, needs_loss)
        entrants = {name: _entrant(name, learner, stream) for name, learner in learners.items()}
        runs: dict[str, dict[Any, Run]] = {each.name: {} for each in metrics}
        for name, entrant in entrants.items():
            with values_kept(entrant.variables):
                for each, run in zip(metrics, _runs(entrant, stream, metrics), strict=True):
                    runs[each.name][name] = run
    first = metrics[0].name
    return Comparison(runs.pop(first), stream.names, first, stream.order, runs)


def _check_team(learners: Any) -> None:
    if not isinstance(learners, Mapping) or not learners:
        raise TaskError(
            "learners must be a dict of name to learner, with at least one entry; "
            f"got {learners if isinstance(learners, Mapping) else type(learners).__name__}."
        )
    seen = set()
    for name, learner in learners.items():
        can_fit = callable(getattr(learner, "partial_fit", None)) and not isinstance(learner, type)
        if not (isinstance(learner, Learner) or can_fit):
            raise TaskError(
                f"learners[{name!r}] must be an icl.Learner, or an instance with partial_fit; "
                f"got {learner!r}."
            )
        if state_of(learner).history if isinstance(learner, Learner) else is_fitted(learner):
            raise TaskError(f"learners[{name!r}] has learned tasks already. Give a fresh one.")
        if id(learner) in seen:
            raise TaskError(f"learners[{name!r}] is listed twice. Give each name its own learner.")
        seen.add(id(learner))
    if len(set(map(str, learners))) < len(learners):
        raise TaskError(f"the learners' names must differ as text; got {list(learners)}.")


def _require_points(learners: Mapping[Any, Any]) -> None:
    for name, learner in learners.items():
        if not isinstance(learner, Learner):
            raise TaskError(
                f"learners[{name!r}] has no point at which to take a task's loss. Give only "
                "metrics that can score the object itself, such as metric=scenarios.accuracy."
            )


def _entrant(name: Any, learner: Any, stream: Stream) -> Entrant:
    if isinstance(learner, Learner):
        return LearnerEntrant(learner, stream)
    with naming(f"compare, learners[{name!r}]"):
        return FitterEntrant(learner, stream)


def _runs(entrant: Entrant, stream: Stream, metrics: list[Metric]) -> list[Run]:
    """One learner's way through the stream, as a run for each metric."""
    scorers = [Scorer(metric, stream) for metric in metrics]
    scores = np.full((len(metrics), len(stream.order) + 1, len(stream.tasks)), np.nan)
    seconds, error, failed_at = 0.0, None, None
    for step, index in enumerate(stream.order, 1):
        start = time.perf_counter()
        try:
            entrant.learn(index)
        except Exception as failure:  # a variant's own bug is a failure like any other
            error, failed_at = failure, step
            break
        finally:
            seconds += time.perf_counter() - start
        # Only now, so that no metric sees the point of a learner that does not fit the stream.
        if step == 1 and entrant.start is not None:
            scores[:, 0] = [scorer.scores(entrant.start) for scorer in scorers]
        subject = entrant.observe()
        scores[:, step] = [scorer.scores(subject) for scorer in scorers]
    facts = stream.order, entrant.path, entrant.history, seconds, entrant.nbytes, error, failed_at
    return [
        Run(table[1:], table[0], metric.is_gain, *facts)
        for metric, table in zip(metrics, scores, strict=True)
    ]
