"""The search itself: draw streams until one tells two learners apart, and then shrink it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.deadline import limited, time_left
from icl_opt.errors import ICLError, TaskError, TimeLimitError, naming
from icl_opt.falsification.draws import Data, Sampler, default_sampler, drawn, sizes_at
from icl_opt.falsification.result import Conjecture, Falsification
from icl_opt.falsification.stream import Stream, shrunk
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner
from icl_opt.learners.ideal import IdealLearner
from icl_opt.modeling import arguments
from icl_opt.modeling.task import Task
from icl_opt.verification import inputs
from icl_opt.verification.equivalence import Pair
from icl_opt.verification.report import Check

# How often a task is drawn again to make it agree with those before it.
_REDRAWS = 10

# After so many streams in a row that are no trials, the search ends.
_PATIENCE = 100

# How often each learner is compared with a second run of itself on a counterexample.
_REPEATS = 4


def falsify(
    first: Callable[[cp.Variable], Learner],
    second: Callable[[cp.Variable], Learner],
    family: Callable[..., Any],
    *,
    data: Sampler | None = None,
    agree: bool = False,
    on: str = "set",
    trials: int = 200,
    seed: Any = 0,
    time_limit: float | None = None,
) -> Falsification:
    """Search small streams of a family for one on which two learners are not `equivalent`.

    Args:
        first: A function `w -> learner`; a class of learners is one.
        second: Another.
        family: A function `(w, *data) -> task`.
        data: A function `(rng, m, n)` that draws the arrays of one task, with m samples and n
            features. Every ready family has a default. Any other gets X and y as small integers.
        agree: Whether only streams that meet Assumption 1 count as trials.
        on: Whether to compare the `"set"` or the `"point"`.
        trials: How many streams to try.
        seed: For the streams.
        time_limit: The seconds after which the search gives what it has.

    Raises:
        TaskError: If an argument is wrong, a learner has a fault, or no stream is a trial.
    """
    with naming("falsify"), inputs.quietly():
        for name, value in dict(first=first, second=second, family=family, data=data).items():
            if not callable(value) and (name != "data" or value is not None):
                kind = "the learner's class" if isinstance(value, Learner) else "a function"
                raise TaskError(f"{name} must be {kind}; got {value!r}.")
        if not isinstance(agree, bool | np.bool_):
            raise TaskError(f"agree must be True or False; got {agree!r}.")
        conjecture = Conjecture(first, second, family, arguments.choice(on, "on", ("set", "point")))
        search = _Search(conjecture, data, bool(agree), arguments.generator(seed))
        trials, time_limit = arguments.count(trials, "trials"), arguments.time_limit(time_limit)
        with suppress(TimeLimitError), limited(time_limit):
            search.run(trials)
    return search.result


class _Misfit(TaskError):
    """A learner is for another size of w."""


class _Trial(NamedTuple):
    w: cp.Variable
    tasks: list[Task]
    check: Check


class _Search:
    """A search, whose `result` is at all times what it knows so far."""

    def __init__(
        self, conjecture: Conjecture, data: Sampler | None, agree: bool, rng: np.random.Generator
    ) -> None:
        self._conjecture, self._agree, self._rng = conjecture, agree, rng
        self._sampler, self._is_default = data or default_sampler(conjecture.family), data is None
        self._seen: list[Array] = []
        self.result = Falsification(conjecture)

    def run(self, trials: int) -> None:
        misses, reason = 0, "no two tasks agreed"
        while self.result.trials < trials and misses < _PATIENCE:
            time_left()
            try:
                stream = self._draw(self.result.trials + misses)
                trial = self._trial(stream) if len(stream.data) > 1 else None
            except _Misfit as error:
                trial, reason = None, str(error)
            if trial is None or trial.check.status == "n/a":
                misses, reason = misses + 1, trial.check.reason if trial else reason
                continue
            misses, is_open = 0, trial.check.status == "undecided"
            counts = self.result.trials + 1, self.result.undecided + is_open
            self.result = replace(self.result, trials=counts[0], undecided=counts[1])
            if self._keeps(stream, trial):
                self._refuse_randomness(stream)
                shrunk(stream, self._seen, self._still_fails)
                return
        if not self.result.trials:
            raise TaskError(f"none of {misses} streams could be tried. In the last, {reason}")

    def _draw(self, trial: int) -> Stream:
        sizes, rng = sizes_at(trial), self._rng
        unknowns, count = rng.integers(
            [1, 2], [sizes.unknowns, sizes.tasks], endpoint=True
        ).tolist()
        stream, admits = Stream(unknowns, ()), None
        for _ in range(count * _REDRAWS):
            data = drawn(self._sampler, rng, int(rng.integers(sizes.rows)) + 1, stream.unknowns)
            seen = self._seen if len(self._seen) == len(data) else data
            self._seen = [np.union1d(*pair) for pair in zip(seen, data, strict=True)]
            longer = stream.with_task(len(stream.data), data)
            longer = longer if stream.data else self._shaped(longer)
            admits = admits or self._gate(longer)
            stream = longer if admits(data) else stream
            if len(stream.data) == count:
                break
        return stream

    def _shaped(self, stream: Stream) -> Stream:
        """The stream with the first shape of w that the family takes: a vector or a matrix, with
        as many rows as were asked for or as the first array has columns."""
        first, last, errors = stream.data[0][0], stream.data[0][-1], []
        for rows, is_matrix in itertools.product(
            (stream.unknowns, *first.shape[1:2]), (False, True)
        ):
            if is_matrix and last.ndim != 2:
                continue
            shaped = stream._replace(unknowns=rows, is_matrix=is_matrix)
            try:
                self._tasks(shaped.data, shaped.variable())
                return shaped
            except TaskError as error:
                errors.append(error)
        advice = (
            " Give falsify a function data(rng, m, n) that draws what the family takes."
            if self._is_default
            else " For a matrix w, the last array must have a column for each of its columns."
        )
        raise TaskError(f"{errors[0]}{advice}") from errors[0]

    def _learner(self, name: str, w: cp.Variable) -> Any:
        try:
            return getattr(self._conjecture, name)(w)
        except (IndexError, ValueError) as error:
            raise _Misfit(f"{name} refused a w of shape {w.shape}: {error}") from error

    def _refuse_randomness(self, stream: Stream) -> None:
        """Refuse a learner whose runs differ from each other, since that is no counterexample."""
        for name in ("first", "second") * _REPEATS:
            w = stream.variable()
            one, other = self._learner(name, w), self._learner(name, w)
            tasks = inputs.declared(self._tasks(stream.data, w), one)
            if Pair(one, other, self._conjecture.on).check(tasks).status == "fails":
                raise TaskError(f"{name} differs from itself on the same tasks. Give it a seed.")

    def _tasks(self, data: Sequence[Data], w: cp.Variable) -> list[Any]:
        try:
            return [self._conjecture.family(w, *map(np.copy, own)) for own in data]
        except (TypeError, ValueError, IndexError) as error:
            raise TaskError(f"the family refused its data: {error}") from error

    def _gate(self, stream: Stream) -> Callable[[Data], bool]:
        """A test of one task after another. With `agree`, it admits those that have a common
        minimizer, over the first learner's domain, with the ones that it has admitted."""
        if not self._agree:
            return lambda data: True
        w = stream.variable()
        first = inputs.fresh(self._learner("first", w), "first(w)", [])
        learner = IdealLearner(w, domain=first.domain, on_conflict="raise")

        def admits(data: Data) -> bool:
            (task,) = inputs.declared(self._tasks([data], w), learner)
            try:
                learner.learn(task)
            except ICLError:
                time_left()
                return False
            return True

        return admits

    def _trial(self, stream: Stream) -> _Trial:
        w = stream.variable()
        learners = self._learner("first", w), self._learner("second", w)
        pair = Pair(*learners, self._conjecture.on)
        tasks = inputs.declared(self._tasks(stream.data, w), learners[0])
        check = pair.check(tasks)
        for name, error in pair.errors.items():  # a fault in a learner refutes no conjecture
            if isinstance(error, TaskError) or not isinstance(error, ICLError):
                data = [[array.tolist() for array in own] for own in stream.data]
                fault = f"{name} raised {type(error).__name__} on the data {data}: {error}"
                raise TaskError(fault) from error
        return _Trial(w, tasks, check)

    def _still_fails(self, stream: Stream) -> bool:
        time_left()
        try:
            is_admitted = all(map(self._gate(stream), stream.data))
            return is_admitted and self._keeps(stream, self._trial(stream))
        except TaskError:  # the move has made the data invalid
            return False

    def _keeps(self, stream: Stream, trial: _Trial) -> bool:
        """Make a trial the result, if it is a counterexample."""
        if trial.check.status == "fails":
            self.result = replace(self.result, data=list(stream.data), **trial._asdict())
        return trial.check.status == "fails"
