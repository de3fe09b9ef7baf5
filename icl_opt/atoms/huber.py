"""Huber's loss."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Face, Kept, Smooth, entrywise
from icl_opt.atoms.kink import Kink
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Transform


@dataclass(frozen=True)
class Huber(Smooth):
    """z² up to `threshold` and its tangent beyond; if `one_sided`, 0 for negative z."""

    threshold: float
    one_sided: bool = False

    @property
    def degree(self) -> float:
        return 2.0

    @property
    def strict(self) -> bool:
        return False

    @property
    def _low(self) -> float:
        return 0.0 if self.one_sided else -self.threshold

    def _inner(self, z: Array) -> Array:
        return np.minimum(np.maximum(z, self._low), self.threshold)

    def value(self, z: Array) -> Array:
        inner = self._inner(z)
        return inner * (2 * z - inner)

    def gradient(self, z: Array) -> Array:
        return 2 * self._inner(z)

    def curvature(self, z: Array, weights: Array) -> Transform:
        return entrywise(2.0 * (self._inner(z) == z), weights)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        # A solver must see both inliers, of the threshold's size, and outliers, of the unit's.
        unit = min(unit, (unit * self.threshold) ** 0.5)
        scaled = cp.pos(z / unit) if self.one_sided else z / unit
        return unit**2 * cp.huber(scaled, self.threshold / unit)

    def steepness(self, size: Array) -> Array:
        return np.minimum(size, self.threshold)

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        what = "a residual's distance from Huber's threshold"
        below = judge.positive(self.threshold - z, noise, what)
        above = judge.positive(z - self._low, noise, what)
        if not (above | below).all():
            judge.doubt("Huber's threshold is so small that rounding hides it")
        sided = np.flatnonzero(above != below)
        side = Pick(len(z), sided, np.where(above[sided], -1.0, 1.0))
        offset = np.where(above[sided], self.threshold, -self._low)
        kept = Kept(Kink.nonpositive(len(sided)), side, offset)
        return Face(Pick(len(z), np.flatnonzero(above == below)), (kept,))

    @property
    def tails(self) -> tuple[float, float]:
        return 2 * self._low, 2 * self.threshold
