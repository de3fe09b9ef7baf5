"""Running loaders on an executor, and learning what they send back, in order."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from icl_opt.errors import ICLError, InfeasibleError, SolverError, TaskError, naming
from icl_opt.learners.base import Learner
from icl_opt.learners.digest import Brief, Digest, digest
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.records import Outcome, Step
from icl_opt.learners.relaxed import RelaxedLearner
from icl_opt.learners.slack import BootstrapSlack
from icl_opt.learners.stream import load, sequential
from icl_opt.modeling.solving import Minimum, meet
from icl_opt.modeling.task import Task, describe
from icl_opt.solvers.region import Optimum

_BROKEN = object()  # in place of an item: the iterable itself raised


class _Reload(Exception):
    """The summary is not enough, and the task must be loaded where the learner is."""


def parallel(learner: Learner, items: Iterable[Any], executor: Any) -> Iterator[Step]:
    """The steps of `sequential`, with the loaders run ahead on `executor`."""
    if not callable(getattr(executor, "submit", None)):
        raise TaskError(
            "executor must be a concurrent.futures.Executor or a Dask Client; "
            f"got {type(executor).__name__}."
        )
    brief = _brief(learner)
    if brief is None:
        yield from sequential(learner, items)
        return
    ahead, options = 2 * (os.cpu_count() or 1), {}
    if hasattr(executor, "nthreads"):  # a Dask client, which would take equal calls for one
        ahead, options = max(ahead, 2 * sum(executor.nthreads().values())), {"pure": False}

    def submitted() -> Iterator[tuple[Any, Any]]:
        """Each item with its future. A failure waits for its turn, in place of the future."""
        try:
            for step, item in enumerate(items, len(learner._history) + 1):
                try:
                    future = callable(item) and executor.submit(
                        digest, item, brief, step, **options
                    )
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
            yield _learn(learner, item, future)
    finally:
        for _, future in pending:
            if hasattr(future, "cancel"):
                future.cancel()


def _brief(learner: Learner) -> Brief | None:
    """`None` for a learner that may need any of a task's rows, and so must load them itself."""
    variables = [(v.shape, v.attributes) for v in learner._space.variables]
    brief = Brief(variables, isinstance(learner.w, list), learner._domain._region, learner.solver)
    if type(learner) is IdealLearner:
        return brief._replace(wants_sets=learner.form in ("exact", "intersection"))
    if type(learner) is RelaxedLearner and not learner._may_read_samples:
        bootstrap = learner.slack if isinstance(learner.slack, BootstrapSlack) else None
        return brief._replace(memory=learner.memory, seed=learner.seed, bootstrap=bootstrap)
    return None


def _learn(learner: Learner, item: Any, future: Any) -> Step:
    step = len(learner._history) + 1
    summary = Digest() if future is None else _result(future, step)
    if summary.quadratic is not None:
        task = summary.quadratic.task(learner._space, summary.name)
        kept = task if summary.kept is None else summary.kept.task(learner._space, summary.name)
        task._prepared = kept, summary.draws
        return learner.learn(task)
    if summary.minimizers is not None:
        assert isinstance(learner, IdealLearner)
        own = summary.minimizers
        try:
            return learner._transact(Task(0.0, name=summary.name), lambda _: _met(learner, own))
        except _Reload:
            pass
    return learner.learn(load(item, learner.w, step))


def _result(future: Any, step: int) -> Digest:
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


def _met(learner: IdealLearner, own: Optimum) -> Outcome:
    """Proposition 10: the step of a task whose minimizers meet the learner's set."""
    current = learner._ideal
    solutions = learner._domain._like(own.region, [own.value])
    if current._region is None or own.region.doubts:
        raise _Reload
    if current._body is not learner._domain._body:
        try:
            solutions = meet(current, Minimum(solutions, own.value, own))
        except (InfeasibleError, SolverError, np.linalg.LinAlgError):
            raise _Reload from None
    learner._ideal = solutions
    return Outcome(solutions, own.value, own.value, False)
