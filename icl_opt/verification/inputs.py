"""The tasks and the learners that a check is given."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from icl_opt.errors import ConflictWarning, InexactWarning, TaskError, naming
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.growth import lacking
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Space, values_kept
from icl_opt.modeling.task import Task, as_task, declaration_of, describe


def declared(tasks: Any, learner: Learner) -> list[Task]:
    """Tasks, expressions or loaders as tasks. The first is over the learner's variables, and later
    ones may bring more."""
    result, space = [], state_of(learner).space
    for step, item in enumerate(arguments.listed(tasks, "tasks", "tasks"), 1):
        with naming(describe(item.name if isinstance(item, Task) else None, step)):
            result.append(as_task(item(learner.w) if callable(item) else item))
            if step > 1 and (new := lacking(space, result[-1])):
                space = Space([*space.variables, *new])
            declaration_of(result[-1]).check(space)
    if not result:
        raise TaskError("tasks is empty, so there is nothing to check. Give at least one task.")
    return result


def grow(learner: Learner, *tasks: Task) -> None:
    """Give a learner the variables that these tasks bring."""
    for task in tasks:
        if new := lacking(state_of(learner).space, task):
            learner.extend(new)


def fresh(learner: Any, name: str, others: Sequence[Learner], may_grow: bool = False) -> Learner:
    """A learner that has learned nothing, and is one more over the variables of the others; with
    `may_grow`, over some of them."""
    if not isinstance(learner, Learner):
        raise TaskError(f"{name} must be a learner, such as MyLearner(w); got {learner!r}.")
    if learner.history or any(learner is other for other in others):
        raise TaskError(f"{name} is in use already. Give a fresh learner.")
    own, first = (set(state_of(each).space.offsets) for each in (learner, [*others, learner][0]))
    if not (own <= first if may_grow else own == first):
        raise TaskError(f"{name} is over other variables. Build it on the same w.")
    return learner


@contextmanager
def quietly() -> Iterator[None]:
    """Without the warnings that a check's result stands for."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ConflictWarning)
        warnings.simplefilter("ignore", InexactWarning)
        yield


def leaving_values(learner: Learner, tasks: Sequence[Task]) -> Any:
    """A context that puts back the values of all variables."""
    own = (v for task in tasks for v in (*task.local, *declaration_of(task).variables))
    return values_kept([*state_of(learner).space.variables, *own])
