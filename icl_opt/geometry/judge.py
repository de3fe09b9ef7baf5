"""Deciding whether a computed quantity is zero, and noticing when that is a close call."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import NONZERO, SURELY_NONZERO, SURELY_ZERO

NEARLY_FLAT = "rounding hides where the minimizer lies: the loss is nearly flat there"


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

    def doubt(self, reason: str) -> None:
        if reason not in self.doubts:
            self.doubts.append(reason)

    def verdict(self) -> tuple[str, ...]:
        """Every reason not to call the result exact, with the close calls among them."""
        return (*self.doubts, *(f"{what} is too close to zero to call" for what in self.close))
