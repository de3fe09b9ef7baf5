"""The p-norms between 1 and infinity."""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Face, FaceSpan, Kept, along_line
from icl_opt.atoms.homogeneous import Homogeneous
from icl_opt.atoms.kink import Kink
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, nonzero, row_norms
from icl_opt.geometry.rows import Mix, Transform, group_rows
from icl_opt.tolerances import EPS, SURELY_NONZERO


@dataclass(frozen=True)
class Norm(Homogeneous):
    """The p-norm of each group. It is smooth away from 0, and keeps its minimizers on a ray."""

    p: float
    width: int

    def value(self, z: Array) -> Array:
        groups = z.reshape(-1, self.width)
        top = nonzero(np.abs(groups).max(axis=1))
        return top * np.linalg.norm(groups / top[:, None], self.p, axis=1)

    def _direction(self, z: Array) -> Array:
        return z.reshape(-1, self.width) / nonzero(self.value(z))[:, None]

    def gradient(self, z: Array) -> Array:
        direction = self._direction(z).ravel()
        return np.sign(direction) * np.abs(direction) ** (self.p - 1)

    def curvature(self, z: Array, weights: Array) -> Transform:
        direction = self._direction(z)
        factor = weights * (self.p - 1) / nonzero(self.value(z))
        second = factor[:, None] * np.maximum(np.abs(direction), EPS) ** (self.p - 2)
        return along_line(np.sqrt(second), direction, self.gradient(z).reshape(second.shape))

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        groups = [z[start : start + self.width] / unit for start in range(0, z.size, self.width)]
        return unit * cp.hstack([cp.pnorm(group, self.p, approx=False) for group in groups])

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        groups = z.reshape(-1, self.width)
        lengths = row_norms(groups)
        if np.any(lengths <= SURELY_NONZERO * row_norms(noise.reshape(groups.shape))):
            judge.doubt("a p-norm's argument is too close to zero to tell its direction")
        ray = groups / nonzero(lengths)[:, None]
        behind = Mix(group_rows(-ray, np.arange(len(ray)), len(z)))
        kept = Kept(Kink.nonpositive(len(ray)), behind)
        span = FaceSpan.of_rays(ray, np.arange(len(ray)), np.arange(len(ray)), kept.atom)
        return Face(along_line(np.ones_like(ray), ray, ray), (kept,), None, span)

    def is_singular_slope(self, y: Array, noise: Array) -> bool:
        dual = Norm(self.p / (self.p - 1), self.width)
        return bool(np.all(dual.value(y) + SURELY_NONZERO * dual.value(noise) < 1))
