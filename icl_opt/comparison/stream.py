"""The tasks of a comparison: what is learned, in which order, and what is scored."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from icl_opt.errors import TaskError, naming
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.stream import load
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, as_task, check_labels, declaration_of, describe


@dataclass(frozen=True, eq=False)
class Stream:
    """The checked arguments of `compare` that say what to learn and what to score.

    Attributes:
        tasks: Each a `Task`; or a tuple of arrays, if no learner needs more.
        order: The index of each step's task.
        test: What a metric gets, for each task.
        losses: The same as tasks, if the loss is one of the metrics; else empty.
    """

    tasks: list[Any]
    order: list[int]
    test: list[Any]
    losses: list[Task]

    @property
    def names(self) -> list[Any]:
        """The tasks' names; a task without one has its number."""
        return [t if _name(task) is None else task.name for t, task in enumerate(self.tasks, 1)]

    def grown(self, space: Space) -> Space:
        """A learner's variables, and then the stream's others in their order of arrival.

        Those of tasks that are never learned come last.
        """
        variables = {variable.id: variable for variable in space.variables}
        for index in dict.fromkeys([*self.order, *range(len(self.tasks))]):
            for variable in declaration_of(self.tasks[index]).variables:
                variables.setdefault(variable.id, variable)
        return space if len(variables) == len(space.variables) else Space(list(variables.values()))

    def check(self, space: Space) -> None:
        """Refuse a stream that a learner over `space` cannot start on, or cannot be scored on."""
        first, whole = self.order[0], self.grown(space)
        with _naming("tasks", self.tasks[first], first + 1):
            declaration_of(self.tasks[first]).check(space)
        for what, items in (("tasks", self.tasks), ("test", self.losses or self.test)):
            for number, item in enumerate(items, 1):
                if isinstance(item, Task):
                    with _naming(what, item, number):
                        declaration_of(item).check(whole)


def read_stream(
    tasks: Any, test: Any, order: Any, learners: Sequence[Learner], needs_loss: bool
) -> Stream:
    """The stream for a team with these `icl.Learner`s, of which there may be none."""
    tasks = _loaded(tasks, "tasks", learners)
    for number, task in enumerate(tasks, 1):
        if not isinstance(task, Task) and (learners or not isinstance(task, tuple)):
            with _naming("tasks", task, number):
                tasks[number - 1] = as_task(task)
    test = tasks if test is None else _loaded(test, "test", learners)
    if len(test) != len(tasks):
        raise TaskError(
            f"test must have one entry for each of the {len(tasks)} tasks; got {len(test)}."
        )
    losses = _losses(tasks, test) if needs_loss else []
    stream = Stream(tasks, arguments.order(order, len(tasks)), test, losses)
    if learners:
        _check_variables(stream, [state_of(learner).space for learner in learners])
    return stream


def _loaded(items: Any, what: str, learners: Sequence[Learner]) -> list[Any]:
    """The items, with loaders called and expressions as tasks. A repeated one stays one task."""
    listed, result = arguments.listed(items, what, "tasks"), []
    if not listed:
        raise TaskError(f"{what} must hold at least one task.")
    declared: dict[int, Task] = {}
    for number, item in enumerate(listed, 1):
        if callable(item):
            if not learners:
                raise TaskError(
                    f"{what} holds a loader, and no learner has a w to call it with. Give the "
                    "tasks themselves, or pairs (X, y)."
                )
            item = load(item, learners[0].w, number)
            declared.clear()  # a loader may have changed the parameters of any expression
        if isinstance(item, cp.Expression):
            if id(item) not in declared:
                with _naming(what, item, number):
                    declared[id(item)] = as_task(item)
            item = declared[id(item)]
        result.append(item)
    return result


def _losses(tasks: list[Task], test: list[Any]) -> list[Task]:
    """The test items as tasks. A tuple of arrays stands for its task on those data."""
    known: dict[tuple[int, int], Task] = {}
    for number, (task, item) in enumerate(zip(tasks, test, strict=True), 1):
        if (id(task), id(item)) not in known:
            with _naming("test", item, number):
                loss = task.on(*item) if isinstance(item, tuple) else as_task(item)
            known[id(task), id(item)] = loss
    return [known[id(task), id(item)] for task, item in zip(tasks, test, strict=True)]


def _check_variables(stream: Stream, spaces: list[Space]) -> None:
    """A stream that fits no learner is the caller's mistake, and no learner's failure."""
    for place, space in enumerate(spaces, 1):
        try:
            stream.check(space)
        except TaskError:
            if place == len(spaces):
                raise
        else:
            items = dict.fromkeys(t for t in (*stream.tasks, *stream.test) if isinstance(t, Task))
            return check_labels(items, stream.grown(space))


def _name(item: Any) -> Any:
    return item.name if isinstance(item, Task) else None


def _naming(what: str, item: Any, number: int) -> AbstractContextManager[None]:
    subject = describe(_name(item), number)
    return naming(subject if what == "tasks" else f"test {subject}")
