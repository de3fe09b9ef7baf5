"""The convex, decreasing functions of a positive argument: −log, −roots and inverse powers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Smooth, entrywise
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Transform


@dataclass(frozen=True)
class Decreasing(Smooth):
    """z**p for p < 0, −log z for p = 0, and −z**p for 0 < p < 1."""

    p: float
    tails: ClassVar[tuple[float, float]] = (-np.inf, 0.0)
    fades: ClassVar[bool] = True
    restricted: ClassVar[bool] = True

    @property
    def degree(self) -> float:
        return self.p

    @property
    def bottomless(self) -> bool:
        return self.p >= 0

    def value(self, z: Array) -> Array:
        z = np.maximum(z, 0)
        return -np.log(z) if self.p == 0 else -np.sign(self.p) * z**self.p

    def gradient(self, z: Array) -> Array:
        return -(abs(self.p) or 1.0) * np.maximum(z, 0) ** (self.p - 1)

    def curvature(self, z: Array, weights: Array) -> Transform:
        return entrywise((self.p - 1) * self.gradient(z) / z, weights)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        if self.p == 0:
            return -cp.log(z / unit) - math.log(unit)
        return -math.copysign(unit**self.p, self.p) * cp.power(z / unit, self.p, approx=False)
