"""The names of data frames, which must agree wherever positions are what counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from icl_opt.errors import TaskError
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.space import Space

# The name of the column that goes with an entry of the unknowns, by an axis and that entry's place.
Labels: TypeAlias = Mapping[tuple[int, int], str]


def columns_of(value: Any) -> tuple[str, ...] | None:
    """The names of a data frame's columns."""
    return tuple(map(str, value.columns)) if hasattr(value, "columns") else None


def check_indices(data: Mapping[str, Any]) -> None:
    """Refuse pandas objects that have the same rows in different orders. Either pairing may be
    meant, by label or by position, as it is after one of them has had its index reset."""
    indexed = [(k, v.index) for k, v in data.items() if hasattr(getattr(v, "index", 0), "equals")]
    for name, index in indexed[1:]:
        first, own = indexed[0]
        if len(index) == len(own) and not index.equals(own) and set(index) == set(own):
            raise TaskError(
                f"the index of {name} has the labels of that of {first} in another order. To match "
                f"the rows by label, pass {name}.loc[{first}.index]; by position, pass "
                f"{name}.to_numpy()."
            )


def in_order(frame: Any, wanted: tuple[str, ...] | None, name: str) -> Any:
    """A data frame with its columns in the order of those that a task was declared with."""
    own = columns_of(frame)
    if own is None or wanted is None or own == wanted:
        return frame
    if sorted(own) == sorted(set(wanted)):
        return frame[[frame.columns[own.index(column)] for column in wanted]]
    _check_order(own, wanted, f"the task's {name}")
    return frame


def labels_of(w: Any, columns: Sequence[tuple[str, ...] | None], space: Space) -> Labels:
    """Those of a family's call. Features go with the rows of w, and outputs with its columns."""
    frames = [own for own in columns if own is not None]
    labels: dict[tuple[int, int], str] = {}
    for part in (w if isinstance(w, list | tuple) else [w]) if frames else ():
        if not (isinstance(part, cp.Expression) and part.ndim and part.is_affine()):
            continue
        if not all(map(space.holds, trees.variables_in([part]))):
            continue
        numbers = space.values(np.arange(float(space.size)))
        places = trees.as_array(trees.evaluate(part, numbers)).reshape(part.shape[0], -1)
        for axis, entries in enumerate((places[:, 0], places[0])):
            fitting = [own for own in frames if len(own) == len(entries) > 1]
            if fitting and np.array_equal(entries, np.rint(entries)):
                frames.remove(fitting[0])
                keys = [(axis, int(place)) for place in entries]
                labels.update(zip(keys, fitting[0], strict=True))
    return labels


def agreed(known: Labels, new: Labels) -> Labels:
    """The labels of earlier tasks and of one more; `TaskError` if it has their columns in another
    order. Names that no earlier task has say nothing."""
    for axis in (0, 1) if new else ():
        keys = [key for key in new if key[0] == axis and key in known]
        _check_order([new[key] for key in keys], [known[key] for key in keys], "an earlier one")
    return {**new, **known} if new else known


def checked_names(
    known: tuple[str, ...] | None, new: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """The names to go on with; `TaskError` if the new ones are the known ones in another order."""
    _check_order(new or (), known or (), "an earlier one")
    return known or new


def _check_order(own: Sequence[str], wanted: Sequence[str], other: str) -> None:
    mine, theirs = set(own), set(wanted)
    for column, expected in zip(own, wanted, strict=False):
        if column != expected and (column in theirs or expected in mine):
            raise TaskError(
                f"its data frame has the column {column!r} where {other} has {expected!r}. Select "
                "the columns in one order, as in X[first.columns]; or, to match them by position, "
                "pass X.to_numpy()."
            )
