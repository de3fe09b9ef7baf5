"""The log-sum-exp of nested sets, which is the curved part of Cox's partial likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import cvxpy as cp
import numpy as np
from scipy.special import expit

from icl_opt.atoms.base import Asymptote, Face, Smooth
from icl_opt.atoms.log_sum_exp import LogSumExp
from icl_opt.geometry.innovations import Innovations, running_sums
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Pick, Transform, group_rows


@dataclass(frozen=True)
class RiskSets(Smooth):
    """Σ shares[k]·log Σ exp(z[:k + 1]) for one vector z. The last share is positive.

    Its Hessian is a sum of variances, and each variance is one of squared innovations, by the law
    of total variance. So it has a root that is applied in linear time.
    """

    shares: tuple[float, ...]
    fades: ClassVar[bool] = True
    is_single: ClassVar[bool] = True

    @cached_property
    def width(self) -> int:  # type: ignore[override]
        return len(self.shares)

    @cached_property
    def _shares(self) -> Array:
        return np.array(self.shares)

    def value(self, z: Array) -> Array:
        return np.array([self._shares @ np.logaddexp.accumulate(z)])

    def _parts(self, z: Array) -> tuple[Array, Array, Array]:
        """The share that each sum leaves to those before its last entry, and to that entry; and
        the weight of each sum in the whole."""
        gaps = z - np.append(-np.inf, np.logaddexp.accumulate(z - z.max())[:-1] + z.max())
        kept, taken = expit(-gaps), expit(gaps)
        return kept, taken, running_sums(kept, self._shares, backward=True)

    def gradient(self, z: Array) -> Array:
        _, taken, totals = self._parts(z)
        return taken * totals

    def curvature(self, z: Array, weights: Array) -> Transform:
        kept, taken, totals = self._parts(z)
        return Innovations(np.sqrt(weights * kept * taken * totals), kept, taken)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        ends = np.flatnonzero(self._shares)
        return cp.hstack([self._shares[ends] @ _running_log_sum_exp(z, ends + 1)])

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        return LogSumExp(self.width).face(z, noise, judge)

    def _argmax(self, z: Array) -> Array:
        """For each entry, the largest one of the first set that holds it."""
        every, ends = np.arange(len(z)), np.flatnonzero(self._shares)
        is_record = z > np.append(-np.inf, np.maximum.accumulate(z)[:-1])
        return np.maximum.accumulate(every * is_record)[ends[np.searchsorted(ends, every)]]

    def asymptote(self, z: Array) -> Asymptote:
        every, argmax = np.arange(len(z)), self._argmax(z)
        earlier = np.append(argmax[0], argmax)[np.searchsorted(argmax, argmax)]
        lower, ones = np.where(argmax == every, earlier, every), np.ones((len(z), 1))
        outward = Mix(group_rows(ones, argmax, len(z)) - group_rows(ones, lower, len(z)))
        return Asymptote(
            Pick(len(z), every[:0]), outward, np.bincount(argmax, self._shares, len(z))
        )

    def strata(self, z: Array, outward: Array) -> list[tuple[Array, Array]]:
        """The entries and the shares of each part that is left far along the direction z, where
        the asymptote has the slopes `outward`."""
        argmax = self._argmax(z)
        is_argmax = argmax == np.arange(len(z))
        labels = np.cumsum(is_argmax & (outward > 0))[argmax]
        stays, parts = is_argmax | (outward == 0), []
        for own in np.split(np.arange(len(z)), np.flatnonzero(np.diff(labels)) + 1):
            entries = own[stays[own]]
            places = np.maximum(np.searchsorted(entries, own, side="right") - 1, 0)
            parts.append((entries, np.bincount(places, self._shares[own], len(entries))))
        return parts


def _running_log_sum_exp(z: cp.Expression, lengths: Array) -> cp.Expression:
    """log Σ exp(z[:k]) for each k in `lengths`.

    Each is put together from the blocks that the binary digits of k stand for (Fenwick, Software:
    Practice and Experience 24, 1994), and each block from two of half its length.
    """
    levels = [z]
    while (count := levels[-1].size // 2) > 0:
        pairs = cp.reshape(levels[-1][: 2 * count], (count, 2), order="C")
        levels.append(cp.log_sum_exp(pairs, axis=1))
    starts = np.cumsum([0, *(level.size for level in levels[:-1])])
    shifted = lengths[:, None] >> np.arange(len(levels))
    places, is_used = starts + shifted - 1, shifted % 2 == 1
    # The rows are filled up with shares of their longest block.
    longest = np.where(is_used, places, 0).max(axis=1, keepdims=True)
    is_share = ~is_used | (places == longest)
    shares = is_share * np.log(is_share.sum(axis=1, keepdims=True))
    return cp.log_sum_exp(cp.hstack(levels)[np.where(is_used, places, longest)] - shares, axis=1)
