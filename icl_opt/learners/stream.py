"""Feeding a learner many tasks."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

from icl_opt.errors import ICLError, TaskError, naming
from icl_opt.modeling.task import Task, describe

T = TypeVar("T")


def check_stream(tasks: Any) -> None:
    if (
        isinstance(tasks, Task | str | dict)
        or hasattr(tasks, "is_convex")
        or not isinstance(tasks, Iterable)
    ):
        raise TaskError(
            f"learn_all takes a list of tasks; got {type(tasks).__name__}. For one task, use learn."
        )


def with_progress(
    steps: Iterator[T], tasks: Iterable[Any], progress: bool | None, unit: str = "task"
) -> list[T]:
    """Take the steps, with a progress bar if one is wanted."""
    if progress is None and not (sys.stderr and sys.stderr.isatty()):
        progress = False
    if progress is False:
        return list(steps)
    from tqdm import tqdm  # slow to import, and seldom needed

    total = len(tasks) if isinstance(tasks, Sized) else None
    return list(tqdm(steps, total=total, unit=unit, delay=0 if progress else 1))


def load(item: Any, w: Any, step: int) -> Any:
    """The item itself, or what it returns if it is a loader."""
    if not callable(item):
        return item
    with naming(describe(None, step)):
        try:
            return item(w)
        except ICLError:
            raise
        except Exception as error:
            raise TaskError(f"its loader raised {type(error).__name__}: {error}") from error
