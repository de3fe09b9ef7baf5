"""Negative entropy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy.special import entr

from icl_opt.atoms.base import Smooth, entrywise
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Transform


@dataclass(frozen=True)
class Entropy(Smooth):
    """z·log z."""

    restricted: ClassVar[bool] = True

    @property
    def degree(self) -> float:
        return 1.0

    def value(self, z: Array) -> Array:
        return -entr(np.maximum(z, 0))

    def gradient(self, z: Array) -> Array:
        return np.log(z) + 1

    def curvature(self, z: Array, weights: Array) -> Transform:
        return entrywise(1 / z, weights)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        return -unit * cp.entr(z / unit) + math.log(unit) * z
