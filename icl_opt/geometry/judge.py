"""The one place that decides what is zero.

Every quantity is compared with its own error, or *noise*, so no decision depends on units. A
`Judge` makes the decisions that shape a set, such as a rank, and notes the close calls. The
functions serve where one side of a decision is safe.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import (
    CONFLICT,
    DATA_NONZERO,
    DATA_SURELY_NONZERO,
    DATA_SURELY_ZERO,
    NONZERO,
    POINT_ERROR,
    SURELY_NONZERO,
    SURELY_ZERO,
)

T = TypeVar("T")
NEARLY_FLAT = "rounding hides where the minimizer lies: the loss is nearly flat there"


def is_zero(values: Array | float, noise: Array | float) -> Array:
    """Which values are surely rounding."""
    return np.less_equal(np.abs(values), SURELY_ZERO * noise)


def is_positive(values: Array | float, noise: Array | float) -> Array:
    """Which values are surely more than rounding."""
    return np.greater(values, SURELY_NONZERO * noise)


def contradicts(gaps: Array | float, noise: Array | float) -> Array:
    """Which gaps between two values show a conflict, or an empty set."""
    return np.greater(gaps, CONFLICT * noise)


def beyond_precision(levels: Array) -> tuple[Array, Array]:
    """Which values, in units of the data's own error, count as nonzero; and the close calls."""
    return levels > DATA_NONZERO, (levels > DATA_SURELY_ZERO) & (levels <= DATA_SURELY_NONZERO)


def is_displaced(errors: Array | float, sizes: Array | float) -> Array:
    """Which errors are too large, beside the size of a point, for it to be called exact."""
    return np.greater(np.abs(errors), POINT_ERROR * sizes)


@dataclass
class Judge:
    """Makes the zero-or-not decisions of one step, and keeps note of the shaky ones.

    Attributes:
        level: How many times its noise a quantity must be, to count as nonzero.
        close: The decisions that another reasonable level would have made otherwise.
        doubts: Reasons why the result is not exact at any level.
    """

    level: float = NONZERO
    close: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def positive(
        self, values: Array, noise: Array | float, what: str, suspect: float = 0.0
    ) -> Array:
        """Which `values` are positive beyond their `noise`. Those up to `suspect` may not be."""
        sure = np.maximum(SURELY_NONZERO * noise, suspect)
        if ((values > SURELY_ZERO * noise) & (values <= sure)).any() and what not in self.close:
            self.close.append(what)
        return values > (sure if self.level >= SURELY_NONZERO else self.level * noise)

    def copy(self) -> Judge:
        """One for a trial, whose notes may be thrown away."""
        return Judge(self.level, [*self.close], [*self.doubts])

    def doubt(self, reason: str) -> None:
        if reason not in self.doubts:
            self.doubts.append(reason)

    def once(self, memo: dict[Any, Any], key: Any, work: Callable[[Judge], T]) -> T:
        """The result of some work that is done only once at each level, with what it noted."""
        if (key, self.level) not in memo:
            memo[key, self.level] = work(own := Judge(self.level)), own
        result, own = memo[key, self.level]
        self.close += [what for what in own.close if what not in self.close]
        self.doubts += [reason for reason in own.doubts if reason not in self.doubts]
        return result

    def verdict(self) -> tuple[str, ...]:
        """Every reason not to call the result exact, with the close calls among them."""
        return (*self.doubts, *(f"{what} is too close to zero to call" for what in self.close))
