"""The length of a Newton step."""

from __future__ import annotations

import math
from collections.abc import Callable


def step_length(slope_at: Callable[[float], float], first: float) -> float:
    """A length at which a convex function's slope, `first` at 0, has nearly vanished.

    That is the curvature condition of Wolfe (SIAM Review 11, 1969). Values are never compared:
    beside a large optimal loss their differences are rounding.
    """
    low, low_slope, high, high_slope, length = 0.0, first, math.inf, math.inf, 1.0
    for attempt in range(60 if first < 0 else 0):
        slope = slope if math.isfinite(slope := slope_at(length)) else math.inf
        if 0.2 * first <= slope <= -0.05 * first:
            return length
        if slope < 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        if high == math.inf:
            if length > 500:
                break
            length *= 2 if attempt < 2 else 8
        elif high - low <= 1e-9 * high:
            break
        elif attempt % 2 == 0 and high_slope < -1e3 * low_slope:
            length = low + (high - low) * low_slope / (low_slope - high_slope)
        else:
            length = high / 8 if low < high / 64 else (low + high) / 2
    return low
