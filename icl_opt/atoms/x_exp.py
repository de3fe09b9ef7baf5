"""The argument times its exponential."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Smooth, entrywise
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Transform


@dataclass(frozen=True)
class XExp(Smooth):
    """z·exp(z) for z ≥ 0. Newton's method may step below, so it goes on there as z + z²."""

    def value(self, z: Array) -> Array:
        return np.where(z > 0, z * np.exp(z), z + z**2)

    def gradient(self, z: Array) -> Array:
        return np.where(z > 0, (1 + z) * np.exp(z), 1 + 2 * z)

    def curvature(self, z: Array, weights: Array) -> Transform:
        return entrywise(np.where(z > 0, (2 + z) * np.exp(z), 2.0), weights)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        return cp.xexp(cp.pos(z))
