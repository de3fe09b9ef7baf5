"""The logarithm of a sum of exponentials."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp, softmax

from icl_opt.atoms.base import Asymptote, Face, Smooth, along_line
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Transform


@dataclass(frozen=True)
class LogSumExp(Smooth):
    """log Σ exp(z) over each group. Its minimizers agree up to a shift of the whole group."""

    width: int
    fades: ClassVar[bool] = True

    def value(self, z: Array) -> Array:
        return logsumexp(z.reshape(-1, self.width), axis=1)

    def gradient(self, z: Array) -> Array:
        return softmax(z.reshape(-1, self.width), axis=1).ravel()

    def curvature(self, z: Array, weights: Array) -> Transform:
        shares = self.gradient(z).reshape(-1, self.width)
        return along_line(np.sqrt(shares * weights[:, None]), np.ones_like(shares), shares)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        return cp.log_sum_exp(cp.reshape(z, (z.size // self.width, self.width), order="C"), axis=1)

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        """Each entry keeps its gap to the largest. Its gap to the mean would be a dense row."""
        top = self._largest(z)
        ones = np.ones_like(top)
        return Face(along_line(ones, ones, top).take(np.flatnonzero(top == 0)))

    def asymptote(self, z: Array) -> Asymptote:
        top = self._largest(z)
        ones = np.ones_like(top)
        return Asymptote(Pick(len(z), np.arange(0)), along_line(-ones, ones, top), top.ravel())

    def _largest(self, z: Array) -> Array:
        """For each group, a row with 1 at its largest entry."""
        return 1.0 * (np.arange(self.width) == z.reshape(-1, self.width).argmax(axis=1)[:, None])
