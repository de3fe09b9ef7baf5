"""Running loaders on an executor, ahead of the learner that takes their summaries."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from icl_opt.errors import ICLError, TaskError, naming
from icl_opt.learners.summary import Brief, Summary, summarize
from icl_opt.modeling.task import describe

_BROKEN = object()  # in place of an item: the iterable itself raised


def check_executor(executor: Any) -> None:
    if not callable(getattr(executor, "submit", None)):
        raise TaskError(
            "executor must be a concurrent.futures.Executor or a Dask Client; "
            f"got {type(executor).__name__}."
        )


def submit(executor: Any, function: Callable[..., Any], *args: Any) -> Any:
    """The future of a call. By default Dask would run equal calls only once."""
    return executor.submit(function, *args, **({"pure": False} if _is_dask(executor) else {}))


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "nthreads")


def run_ahead(
    items: Iterable[Any], executor: Any, brief: Brief, first_step: int
) -> Generator[tuple[Any, Any], None, None]:
    """Each item in order, with the future of its summary. Closing this cancels the rest."""
    threads = sum(executor.nthreads().values()) if _is_dask(executor) else 0
    ahead = 2 * max(os.cpu_count() or 1, threads)

    def submitted() -> Iterator[tuple[Any, Any]]:
        """Each item with its future. A failure waits for its turn, in place of the future."""
        try:
            for step, item in enumerate(items, first_step):
                try:
                    future = callable(item) and submit(executor, summarize, item, brief, step)
                except Exception as error:
                    future = error
                yield item, future or None
        except Exception as error:
            yield _BROKEN, error

    source, pending = submitted(), deque[tuple[Any, Any]]()
    try:
        while True:
            pending.extend(itertools.islice(source, ahead + 1 - len(pending)))
            if not pending:
                return
            item, future = pending.popleft()
            if item is _BROKEN:
                raise future
            yield item, future
    finally:
        for _, future in pending:
            if hasattr(future, "cancel"):
                future.cancel()


def summary_from(future: Any, step: int) -> Summary:
    """Wait for a future of `run_ahead`. An item that is no loader has an empty summary."""
    if future is None:
        return Summary()
    with naming(describe(None, step)):
        try:
            if isinstance(future, Exception):
                raise future
            return future.result()
        except ICLError:
            raise
        except Exception as error:
            raise TaskError(
                f"the executor could not run its loader ({type(error).__name__}: {error}). A "
                "loader for a process pool must be picklable, and its worker must have the memory."
            ) from error
