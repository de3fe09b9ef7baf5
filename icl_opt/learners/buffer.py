"""A fixed number of samples for all tasks together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from icl_opt.errors import TaskError, naming
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.learners.memory import weighted_rows
from icl_opt.learners.records import Record, describe_record, provenance_of
from icl_opt.modeling import arguments
from icl_opt.modeling.data import as_rows
from icl_opt.modeling.task import Task, declaration_of

SELECTIONS = ("uniform", "balanced")


@dataclass(frozen=True)
class Buffer:
    """As `memory=`: at most `total` samples over all tasks, which share them evenly.

    When a task arrives, the earlier ones give some up. One that has fewer than its share leaves the
    rest to the others. With more tasks than `total`, the oldest are forgotten. A buffer holds no
    samples itself, so several learners may be given the same one.

    Args:
        total: The number of samples.
        select: Which of its samples a task keeps: `"uniform"` for random ones; `"balanced"` for
            random ones in equal numbers from each class of its `y`, or of its last array; or a
            function `(record, k)` that gives the indices of k of the samples of `record.task`.
    """

    total: int
    select: str | Callable[[Record, int], Any] = field(default="uniform", kw_only=True)

    def __post_init__(self) -> None:
        with naming("Buffer"):
            object.__setattr__(self, "total", arguments.count(self.total, "total"))
            if not callable(self.select):
                arguments.choice(self.select, "select, unless it is a function,", SELECTIONS)


def shared(buffer: Buffer, records: Sequence[Record], random: np.random.Generator) -> list[Record]:
    """The records, each with its share of the buffer."""
    sizes, kept = np.array([len(weighted_rows(record.task)) for record in records]), []
    if isinstance(buffer.select, str) and buffer.select == "balanced":
        _classes(records[-1].task)  # a task is refused at its own step, and not when it must shrink
    for record, count in zip(records, shares(sizes, buffer.total).tolist(), strict=True):
        if 0 < count != record.task.samples:
            with naming(f"the memory of {describe_record(record)}"):
                task = record.task.subset(np.sort(_rows(buffer, record, count, random)))
            record = Record(task, None, record.point, provenance_of(record)._replace(draws=None))
        kept += [record] if count else []
    return kept


def shares(sizes: Array, total: int) -> Array:
    """Counts up to `sizes` that are as even as can be, and add up to at most `total`. Where they
    cannot be equal, the last get one more."""
    counts = np.zeros(len(sizes), dtype=int)
    while (room := total - counts.sum()) and len(wanting := np.flatnonzero(counts < sizes)):
        wanting = wanting[-room:]
        counts[wanting] = np.minimum(counts[wanting] + room // len(wanting), sizes[wanting])
    return counts


def _rows(buffer: Buffer, record: Record, count: int, random: np.random.Generator) -> Array:
    if callable(buffer.select):
        rows = as_rows(buffer.select(record, count), record.task.samples or 0)
        if not len(rows) == len(set(rows)) == count:
            raise TaskError(
                f"select must give {count} different rows; got {len(rows)}, of which "
                f"{len(set(rows))} differ."
            )
        return rows
    order = random.permutation(weighted_rows(record.task))
    if buffer.select == "uniform":
        return order[:count]
    classes = _classes(record.task)[order]
    kinds = random.permutation(np.unique(classes))
    counts = shares(np.bincount(classes)[kinds], count)
    return np.concatenate([order[classes == k][:n] for k, n in zip(kinds, counts, strict=True)])


def _classes(task: Task) -> Array:
    """A number for each sample's class. A row of shares counts as its largest."""
    labels = mx.dense(declaration_of(task).named_data.get("y", task.data[-1]))
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] > 1 and labels.min() >= 0 and np.allclose(labels.sum(axis=1), 1):
        labels = labels.argmax(axis=1)[:, None]
    if np.any(labels != np.rint(labels)):
        raise TaskError(
            "select='balanced' needs classes, and the targets are not whole numbers. Use "
            "select='uniform', or a function."
        )
    return np.unique(labels, axis=0, return_inverse=True)[1].ravel()
