"""Running several learners on one stream of tasks, and scoring each after every step."""

from __future__ import annotations

import numbers
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.comparison.memory import carried_bytes
from icl_opt.comparison.result import Comparison, Run
from icl_opt.errors import TaskError, naming
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.stream import load
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Point, values_kept
from icl_opt.modeling.task import Task, as_task, check_labels, declaration_of, describe

Metric = Callable[[Any, Point], float]


def compare(
    learners: Mapping[Any, Learner],
    tasks: Iterable[Any],
    *,
    test: Iterable[Any] | None = None,
    metric: Metric | None = None,
    higher_is_better: bool = False,
) -> Comparison:
    """Train each learner on the tasks in order, and score it on every task after every step.

    A learner that raises is reported as failed at that step, and the others go on. The learners
    end up trained, and `w.value` is left alone.

    Args:
        learners: Fresh learners, by name.
        tasks: The tasks to learn, or loaders `w -> task`.
        test: What to score on, one for each task; by default `tasks`. With a `metric` these may
            be anything that it takes, such as pairs `(X, y)`.
        metric: A function `(task, point) -> float`; by default the task's loss.
        higher_is_better: Whether the metric is a gain, such as accuracy. It sets the signs of
            forgetting and transfer.

    Raises:
        TaskError: If an argument is wrong, or the metric does not return a number.
    """
    with naming("compare"):
        team = _fresh(learners)
        _check_metric(metric, higher_is_better)
        stream = _tasks(tasks, "tasks", team, raw=False)
        held_out = stream if test is None else _tasks(test, "test", team, raw=metric is not None)
        if len(held_out) != len(stream):
            raise TaskError(
                f"test must have one entry for each of the {len(stream)} tasks; "
                f"got {len(held_out)}."
            )
        check_labels(
            [t for t in (*stream, *held_out) if isinstance(t, Task)], state_of(team[0]).space
        )
        runs = {}
        for name, learner in learners.items():
            with values_kept(state_of(learner).space.variables):
                runs[name] = _run(learner, stream, held_out, metric, bool(higher_is_better))
    names = [t if task.name is None else task.name for t, task in enumerate(stream, 1)]
    label = "loss" if metric is None else getattr(metric, "__name__", "")
    return Comparison(runs, names, label if label.isidentifier() else "score")


def _fresh(learners: Any) -> list[Learner]:
    if not isinstance(learners, Mapping) or not learners:
        raise TaskError(
            "learners must be a dict of name to learner, with at least one entry; "
            f"got {learners if isinstance(learners, Mapping) else type(learners).__name__}."
        )
    team: list[Learner] = []
    for name, learner in learners.items():
        if not isinstance(learner, Learner):
            raise TaskError(f"learners[{name!r}] must be an icl.Learner; got {learner!r}.")
        if state_of(learner).history:
            raise TaskError(f"learners[{name!r}] has learned tasks already. Give a fresh one.")
        if any(learner is other for other in team):
            raise TaskError(f"learners[{name!r}] is listed twice. Give each name its own learner.")
        team.append(learner)
    if len(set(map(str, learners))) < len(team):
        raise TaskError(f"the learners' names must differ as text; got {list(learners)}.")
    return team


def _check_metric(metric: Any, higher_is_better: Any) -> None:
    if metric is not None and not callable(metric):
        raise TaskError(f"metric must be a function (task, point) -> float; got {metric!r}.")
    if not isinstance(higher_is_better, bool | np.bool_):
        raise TaskError(f"higher_is_better must be True or False; got {higher_is_better!r}.")
    if higher_is_better and metric is None:
        raise TaskError("higher_is_better needs a metric: the default score is a loss.")


def _tasks(items: Any, what: str, team: list[Learner], raw: bool) -> list[Any]:
    """The items as tasks. With `raw`, one that is no kind of task is passed on as it is."""
    result = []
    for step, item in enumerate(arguments.listed(items, what, "tasks"), 1):
        item = load(item, team[0].w, step)
        if not raw or isinstance(item, Task | cp.Expression):
            subject = describe(item.name if isinstance(item, Task) else None, step)
            with naming(subject if what == "tasks" else f"test {subject}"):
                item = as_task(item)
                _check_variables(item, team)
        result.append(item)
    if not result:
        raise TaskError(f"{what} must hold at least one task.")
    return result


def _check_variables(task: Task, team: list[Learner]) -> None:
    """A task that fits no learner is the caller's mistake, and no learner's failure."""
    for learner in team:
        try:
            return declaration_of(task).check(state_of(learner).space)
        except TaskError:
            if learner is team[-1]:
                raise


def _run(
    learner: Learner, tasks: list[Task], test: list[Any], metric: Metric | None, gain: bool
) -> Run:
    scores = np.full((len(tasks) + 1, len(tasks)), np.nan)
    path, seconds, failure = [learner.point], 0.0, None
    for step, task in enumerate(tasks, 1):
        start = time.perf_counter()
        try:
            for item in test if step == 1 else ():
                if isinstance(item, Task):
                    declaration_of(item).check(state_of(learner).space)
            learner.learn(task)
        except Exception as error:  # a variant's own bug is a failure like any other
            failure = error
            break
        finally:
            seconds += time.perf_counter() - start
        path.append(learner.point)
        if step == 1:
            scores[0] = _scores(test, path[0], metric)
        scores[step] = _scores(test, learner.point, metric)
    return Run(
        scores[1:], scores[0], gain, path, learner.history, seconds, carried_bytes(learner), failure
    )


def _scores(test: list[Any], point: Point, metric: Metric | None) -> Array:
    values = [task.value(point) if metric is None else metric(task, point) for task in test]
    for value in values:
        number = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
        if not isinstance(number, numbers.Real | np.bool_):
            raise TaskError(f"metric must return one number; got {type(value).__name__}.")
    return np.array([np.asarray(value, dtype=float).item() for value in values])
