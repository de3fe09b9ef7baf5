"""The weighted geometric mean, whose hypograph is a power cone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import along_line
from icl_opt.atoms.homogeneous import OnOrthant
from icl_opt.geometry.matrices import Array, nonzero
from icl_opt.geometry.rows import Transform
from icl_opt.tolerances import SURELY_NONZERO


@dataclass(frozen=True)
class GeometricMean(OnOrthant):
    """−Π zᵢ**shares[i] for each group. The shares are positive, and add up to 1."""

    shares: tuple[float, ...]

    @cached_property
    def width(self) -> int:  # type: ignore[override]
        return len(self.shares)

    def _groups(self, z: Array) -> Array:
        return np.maximum(z, 0).reshape(-1, self.width)

    def value(self, z: Array) -> Array:
        # The shares add up to 1 only to rounding, which a large logarithm would amplify.
        groups = self._groups(z)
        top = nonzero(groups.max(axis=1))
        return -top * np.prod((groups / top[:, None]) ** self.shares, axis=1)

    def gradient(self, z: Array) -> Array:
        return (self.value(z)[:, None] * self.shares / self._groups(z)).ravel()

    def curvature(self, z: Array, weights: Array) -> Transform:
        groups = self._groups(z)
        scale = np.sqrt(np.outer(-weights * self.value(z), self.shares)) / groups
        return along_line(scale, groups, self.shares / groups)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        groups = cp.reshape(z, (self.width, z.size // self.width), order="F")
        return -cp.geo_mean(groups, self.shares, approx=False, axis=0)

    def is_singular_slope(self, y: Array, noise: Array) -> bool:
        # The subgradients at 0 are minus the dual cone's section. Its boundary allows a ray.
        worst = self._groups(-y - SURELY_NONZERO * noise) / self.shares
        return bool(np.all(self.value(worst) < -1))
