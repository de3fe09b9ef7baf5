"""Powers above 1, the square among them."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Face, Kept, Smooth, entrywise
from icl_opt.atoms.kink import Kink
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, largest
from icl_opt.geometry.rows import Pick, Transform
from icl_opt.tolerances import EPS, OPTIMALITY


@dataclass(frozen=True)
class Power(Smooth):
    """|z|**p for p > 1; if `one_sided`, max(z, 0)**p."""

    p: float
    one_sided: bool = False

    @property
    def degree(self) -> float:
        return self.p

    @property
    def strict(self) -> bool:
        return not self.one_sided

    @property
    def is_square(self) -> bool:
        return self.p == 2 and not self.one_sided

    def _size(self, z: Array) -> Array:
        return np.maximum(z, 0) if self.one_sided else np.abs(z)

    def value(self, z: Array) -> Array:
        return z * z if self.is_square else self._size(z) ** self.p

    def gradient(self, z: Array) -> Array:
        return 2 * z if self.is_square else self.p * np.sign(z) * self._size(z) ** (self.p - 1)

    def gradient_spread(self, z: Array, error: Array) -> Array:
        return 2 * error if self.is_square else super().gradient_spread(z, error)

    def curvature(self, z: Array, weights: Array) -> Transform:
        if self.is_square:
            return entrywise(np.full(len(z), 2.0), weights)
        size = np.maximum(np.abs(z), EPS * (largest(z) or 1.0))
        second = self.p * (self.p - 1) * size ** (self.p - 2)
        return entrywise(second * (z >= 0) if self.one_sided else second, weights)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        scaled = cp.pos(z / unit) if self.one_sided else z / unit
        if self.p == 2:
            return unit**2 * cp.square(scaled)
        size = scaled if self.one_sided else cp.abs(scaled)
        return unit**self.p * cp.power(size, self.p, approx=False)

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        if not self.one_sided:
            return Face(Pick(len(z)))
        curved = judge.positive(z, noise, "a residual")
        flat = np.flatnonzero(~curved)
        kept = Kept(Kink.nonpositive(len(flat)), Pick(len(z), flat))
        return Face(Pick(len(z), np.flatnonzero(curved)), (kept,))

    @property
    def tails(self) -> tuple[float, float]:
        return 0.0 if self.one_sided else -np.inf, np.inf

    def singular(self, z: Array, near: Array) -> Array | None:
        return None if self.p == 2 else self._size(z) <= near

    def singular_constraint(self, count: int) -> Kink:
        return Kink.nonpositive(count) if self.one_sided else Kink.zero(count)

    def is_singular_slope(self, y: Array, noise: Array) -> bool:
        return bool(np.all(np.abs(y) <= OPTIMALITY * noise))


SQUARE = Power(2.0)
