"""The logistic function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy.special import expit

from icl_opt.atoms.base import Smooth, entrywise
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Transform


@dataclass(frozen=True)
class Logistic(Smooth):
    """log(1 + exp(z))."""

    tails: ClassVar[tuple[float, float]] = (0.0, 1.0)
    fades: ClassVar[bool] = True

    def value(self, z: Array) -> Array:
        return np.logaddexp(0.0, z)

    def gradient(self, z: Array) -> Array:
        return expit(z)

    def curvature(self, z: Array, weights: Array) -> Transform:
        return entrywise(expit(z) * expit(-z), weights)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        return cp.logistic(z)
