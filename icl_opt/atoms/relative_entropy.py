"""Relative entropy of two arguments that both vary, whose epigraph is the exponential cone."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.special import rel_entr

from icl_opt.atoms.base import along_line
from icl_opt.atoms.homogeneous import OnOrthant
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Transform
from icl_opt.tolerances import SURELY_NONZERO


@dataclass(frozen=True)
class RelativeEntropy(OnOrthant):
    """x·log(x/y) for each pair (x, y)."""

    width: int = 2

    def value(self, z: Array) -> Array:
        z = np.maximum(z, 0)
        return rel_entr(z[::2], z[1::2])

    def gradient(self, z: Array) -> Array:
        x, y = z[::2], z[1::2]
        return np.column_stack([np.log(x) - np.log(y) + 1, -x / y]).ravel()

    def curvature(self, z: Array, weights: Array) -> Transform:
        x, y, zero = z[::2], z[1::2], np.zeros(len(weights))
        scale = np.column_stack([np.sqrt(weights / x), zero])
        return along_line(scale, z.reshape(-1, 2), np.column_stack([zero, 1 / y]))

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        return unit * cp.rel_entr(z[::2] / unit, z[1::2] / unit)

    def zeros_with(self, zeros: Array) -> Array:
        return np.column_stack([zeros[::2] | zeros[1::2], zeros[1::2]]).ravel()

    def is_singular_slope(self, y: Array, noise: Array) -> bool:
        # The subgradients at 0 are the pairs (a, b) with b ≤ −exp(a − 1). Equality allows a ray.
        worst = y + SURELY_NONZERO * noise
        return bool(np.all(worst[1::2] + np.exp(worst[::2] - 1) < 0))
