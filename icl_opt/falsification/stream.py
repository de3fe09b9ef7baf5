"""A stream as plain arrays, and the streams that are one move simpler."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.falsification.draws import Data
from icl_opt.geometry.matrices import Array


class Stream(NamedTuple):
    """The data of each task.

    Attributes:
        is_matrix: Whether w has a column for each one of a task's last array.
    """

    unknowns: int
    data: tuple[Data, ...]
    is_matrix: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.unknowns, self.data[0][-1].shape[1]) if self.is_matrix else (self.unknowns,)

    @property
    def key(self) -> Any:
        return self.unknowns, *(tuple((a.shape, a.tobytes()) for a in own) for own in self.data)

    def variable(self) -> cp.Variable:
        return cp.Variable(self.shape, name="w")

    def with_task(self, place: int, *data: Data) -> Stream:
        return self._replace(data=(*self.data[:place], *data, *self.data[place + 1 :]))


def shrunk(stream: Stream, seen: Sequence[Array], fails: Callable[[Stream], bool]) -> None:
    """Call `fails` on ever simpler streams, and go on from each one for which it is true.

    That ends at a stream that no one move simplifies, as in delta debugging (Zeller and
    Hildebrandt, IEEE Transactions on Software Engineering 28, 2002).

    Args:
        seen: For each array of a task, the values that its entries were drawn with. An entry is
            given no other, so that it stays in the range that the user meant.
    """
    tried = {stream.key}

    def is_better(candidate: Stream) -> bool:
        is_new = candidate.key not in tried
        tried.add(candidate.key)
        return is_new and fails(candidate)

    while True:
        moves = _fewer_tasks(stream), _fewer_rows(stream), _fewer_unknowns(stream)
        simpler = next(filter(is_better, itertools.chain(*moves, _plainer(stream, seen))), None)
        if simpler is None:
            return
        stream = simpler


def _fewer_tasks(stream: Stream) -> Iterator[Stream]:
    if len(stream.data) > 1:
        yield from map(stream.with_task, reversed(range(len(stream.data))))


def _fewer_rows(stream: Stream) -> Iterator[Stream]:
    """One row alone, and then all but one: a tie may need an even or an odd count."""
    for place, data in enumerate(stream.data):
        rows = np.arange(len(data[0]))
        others = [np.delete(rows, row) for row in rows]
        for kept in (*rows[:, None], *others) if len(rows) > 1 else ():
            yield stream.with_task(
                place, tuple(a[kept] if len(a) == len(rows) else a for a in data)
            )


def _fewer_unknowns(stream: Stream) -> Iterator[Stream]:
    count = stream.unknowns

    def without(column: int, data: Data) -> Data:
        features = len(data) - stream.is_matrix
        cut = (np.delete(a, column, 1) if a.shape[1:] == (count,) else a for a in data[:features])
        return *cut, *data[features:]

    for column in range(count) if count > 1 else ():
        data = tuple(without(column, own) for own in stream.data)
        yield stream._replace(unknowns=count - 1, data=data)


def _plainer(stream: Stream, seen: Sequence[Array]) -> Iterator[Stream]:
    """One entry changed to one of the three plainest values, if that is plainer than its own."""
    plainest = [sorted(values.tolist(), key=_complexity)[:3] for values in seen]
    for place, data in enumerate(stream.data):
        for which, (array, values) in enumerate(zip(data, plainest, strict=False)):
            for entry, value in itertools.product(np.ndindex(array.shape), values):
                if _complexity(value) < _complexity(array[entry]):
                    changed = array.copy()
                    changed[entry] = value
                    yield stream.with_task(place, (*data[:which], changed, *data[which + 1 :]))


def _complexity(value: float) -> tuple[bool, float, bool]:
    return value != round(value), abs(value), value < 0
