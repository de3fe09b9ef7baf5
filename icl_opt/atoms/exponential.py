"""The exponential function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Smooth, entrywise
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Transform


@dataclass(frozen=True)
class Exponential(Smooth):
    """exp(z)."""

    tails: ClassVar[tuple[float, float]] = (0.0, np.inf)
    fades: ClassVar[bool] = True

    def value(self, z: Array) -> Array:
        return np.exp(z)

    def gradient(self, z: Array) -> Array:
        return np.exp(z)

    def curvature(self, z: Array, weights: Array) -> Transform:
        return entrywise(np.exp(z), weights)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        return cp.exp(z)
