"""A variant's `choose` and `remember`: finding them, and checking what they return."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.learners.records import Record, describe_record, provenance_of
from icl_opt.modeling import arguments
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import declaration_of
from icl_opt.tolerances import INEXACT_CONTAINS


def users_method(learner: Any, name: str) -> Callable[[Any], Any] | None:
    """The method of this name, if a class of the user's defines it."""
    owner = next(cls for cls in type(learner).__mro__ if name in vars(cls))
    return None if owner.__module__.partition(".")[0] == "icl_opt" else getattr(learner, name)


def checked_choice(point: Any, solutions: ConvexSet) -> Array:
    """The point that `choose` gave. One that misses the set by a solver's error is put on it."""
    try:
        vector = solutions.space.flatten(point)
    except TaskError as error:
        raise TaskError(f"choose must return a point: {error}") from None
    if not solutions.exact and solutions.contains(vector):
        return vector
    nearest = solutions.project(vector)
    distance = float(np.linalg.norm(nearest - vector))
    if distance > INEXACT_CONTAINS * (np.linalg.norm(nearest) or 1.0):
        raise TaskError(
            f"choose returned a point {distance:.3g} away from the step's minimizers. Return one "
            "of them, such as solutions.project(point)."
        )
    return nearest


def checked_records(kept: Any, space: Space) -> list[Record]:
    """The records that `remember` gave."""
    records = arguments.listed(kept, "what remember returns", "records")
    for record in records:
        if not isinstance(record, Record):
            raise TaskError(
                f"remember must return records; got {type(record).__name__}. For another task, "
                "use record.replace(task=...)."
            )
        if provenance_of(record).domain.space.offsets != space.offsets:
            raise TaskError(f"remember returned {describe_record(record)} of another learner.")
        declaration_of(record.task).check(space)
    return records
