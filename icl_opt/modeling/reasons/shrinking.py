"""The least part of a list that still shows a fault."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from icl_opt.deadline import time_left
from icl_opt.geometry.matrices import Array


def shrunk(items: Array, is_faulty: Callable[[Array], bool], patience: float = math.inf) -> Array:
    """Faulty `items` without those that are not needed, by deleting ever smaller runs of them.

    This is the deletion filter of Chinneck and Dravnieks (ORSA Journal on Computing 3, 1991), in
    groups. If more items never cure the fault, none of the result can be left out.

    Args:
        patience: After so many deletions in a row have failed, it gives what it has.
    """
    size, failures = len(items), 0
    while size > 1:
        size, start = math.ceil(min(size, len(items)) / 2), 0
        while start < len(items) and failures < patience:
            time_left()
            rest = np.delete(items, slice(start, start + size), axis=0)
            if len(rest) and is_faulty(rest):
                items, failures = rest, 0
            else:
                start, failures = start + size, failures + 1
    return items
