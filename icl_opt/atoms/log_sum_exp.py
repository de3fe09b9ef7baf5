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
    """log Σ exp(z) over each group. Its minimizers agree up to a shift of the whole group.

    Attributes:
        absent: The places in a group that are left out of the sum. They pad a softmax over some
            columns of a matrix, so that its rows stay shared between all of them.
    """

    width: int
    absent: tuple[int, ...] = ()
    fades: ClassVar[bool] = True

    def value(self, z: Array) -> Array:
        return logsumexp(self._groups(z), axis=1)

    def gradient(self, z: Array) -> Array:
        return softmax(self._groups(z), axis=1).ravel()

    def curvature(self, z: Array, weights: Array) -> Transform:
        shares = self.gradient(z).reshape(-1, self.width)
        return along_line(np.sqrt(shares * weights[:, None]), np.ones_like(shares), shares)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        groups = cp.reshape(z, (z.size // self.width, self.width), order="C")
        return cp.log_sum_exp(groups[:, self.is_present] if self.absent else groups, axis=1)

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        """Each entry keeps its gap to the largest. Its gap to the mean would be a dense row."""
        top = self._largest(z)
        ones = np.ones_like(top)
        return Face(along_line(ones, ones, top).take(np.flatnonzero((top == 0) & self.is_present)))

    def asymptote(self, z: Array) -> Asymptote:
        top = self._largest(z)
        ones = np.ones_like(top)
        outward = along_line(-ones * self.is_present, ones, top)
        return Asymptote(Pick(len(z), np.arange(0)), outward, top.ravel())

    @property
    def is_present(self) -> Array:
        return ~np.isin(np.arange(self.width), self.absent)

    def _groups(self, z: Array) -> Array:
        groups = z.reshape(-1, self.width)
        return np.where(self.is_present, groups, -np.inf) if self.absent else groups

    def _largest(self, z: Array) -> Array:
        """For each group, a row with 1 at its largest entry."""
        return 1.0 * (np.arange(self.width) == self._groups(z).argmax(axis=1)[:, None])
