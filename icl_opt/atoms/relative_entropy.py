"""Relative entropy of two arguments that both vary."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy.special import rel_entr

from icl_opt.atoms.base import Face, Smooth, Span, along_line
from icl_opt.atoms.kink import Kink
from icl_opt.errors import SolverError
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, row_norms
from icl_opt.geometry.rows import Transform
from icl_opt.tolerances import POINT_ERROR, SURELY_NONZERO


@dataclass(frozen=True)
class RelativeEntropy(Smooth):
    """x·log(x/y) for each pair (x, y). Its minimizers keep the pair on its ray."""

    width: int = 2
    restricted: ClassVar[bool] = True

    @property
    def degree(self) -> float:
        return 1.0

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

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        pairs = z.reshape(-1, 2)
        lengths = row_norms(pairs)
        if np.any(POINT_ERROR * lengths <= noise.reshape(-1, 2).max(axis=1)):
            raise SolverError("both arguments of a divergence are too near 0 to tell their ratio")
        ray = pairs / lengths[:, None]
        span = Span.of_rays(ray, np.arange(len(ray)), np.arange(len(ray)), None)
        return Face(along_line(np.ones_like(ray), ray, ray), span=span)

    def singular(self, z: Array, near: Array) -> Array:
        return (np.abs(z) - near).reshape(-1, 2).max(axis=1) <= 0

    def pin(self, count: int) -> Kink:
        return Kink.zero(count)

    def pin_holds(self, y: Array, noise: Array) -> bool:
        # The subgradients at 0 are the pairs (a, b) with b ≤ −exp(a − 1). Equality allows a ray.
        worst = y + SURELY_NONZERO * noise
        return bool(np.all(worst[1::2] + np.exp(worst[::2] - 1) < 0))
