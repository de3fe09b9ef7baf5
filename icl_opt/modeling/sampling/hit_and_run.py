"""Uniform points of a bounded convex body, by coordinate hit-and-run on many chains at once.

The body is rounded by the covariance of the chains' points, again and again until that is near the
identity (Haraldsdóttir and others, "CHRR", Bioinformatics 33, 2017). On a curved body a move
shrinks its interval until it lands inside (Neal, "Slice sampling", Annals of Statistics 31, 2003).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.deadline import time_left
from icl_opt.geometry.matrices import Array

_MOST_CHAINS, _ROUNDS = 500, 60
# The longest interval on a curved body, in standard deviations, and how often it may shrink.
_REACH, _SHRINKS = 10.0, 200
# A body counts as round if no direction's spread changes by more than this in a round.
_ROUND = 1.6


class Body(NamedTuple):
    """The points y with `slopes @ y <= room` that pass a further test. It has 0 inside.

    Attributes:
        holds: Tells which columns of a matrix pass.
    """

    slopes: Array
    room: Array
    holds: Callable[[Array], Array] | None = None


def work(dim: int, rows: int) -> float:
    """About how many entries the rounding of a body goes through."""
    return 8.0 * _sweeps(dim) * dim * _chains(dim, 0) * max(rows, dim)


def _sweeps(dim: int) -> int:
    """After this many moves along each axis, a chain in a round simplex is only loosely
    correlated with where it was."""
    return 4 + dim // 2


def _chains(dim: int, count: int) -> int:
    return max(4 * dim + 40, min(count, _MOST_CHAINS))


class Chains:
    """Chains that have come to rest in the uniform distribution of a body.

    Args:
        count: How many points will be wanted.

    Attributes:
        is_mixed: Whether the rounding came to an end.
    """

    def __init__(self, body: Body, count: int, random: np.random.Generator) -> None:
        dim, self._body, self._random = body.slopes.shape[1], body, random
        self._points, self._axes = np.zeros((dim, _chains(dim, count))), np.eye(dim)
        round_runs = 0
        for _ in range(_ROUNDS):
            cloud = np.hstack([self._sweep() for _ in range(_sweeps(dim))][-_sweeps(dim) // 2 :])
            cloud = la.solve_triangular(self._axes, cloud - cloud.mean(axis=1)[:, None], lower=True)
            factor = np.asarray(np.linalg.qr(cloud.T / cloud.shape[1] ** 0.5, mode="r")).T
            if not factor.diagonal().all():
                break
            self._axes, spreads = self._axes @ factor, la.svdvals(factor)
            round_runs = round_runs + 1 if max(spreads[0], 1 / spreads[-1]) <= _ROUND else 0
            if round_runs == 2:
                break
        self.is_mixed = round_runs == 2

    def draw(self, count: int) -> Array:
        """Points as rows. Neighbours come from different chains."""
        dim, chains = self._points.shape
        batches = [
            [self._sweep() for _ in range(2 * _sweeps(dim))][-1] for _ in range(-(-count // chains))
        ]
        return np.hstack(batches).T[:count]

    def _sweep(self) -> Array:
        """Move each chain once along each axis."""
        time_left()
        (slopes, room, holds), points = self._body, self._points.copy()
        rates, tiny = (slopes @ self._axes).T, np.finfo(float).tiny ** 0.5
        left = np.maximum(room[:, None] - slopes @ points, tiny)
        for axis, rate in zip(self._axes.T, rates, strict=True):
            shares = rate[:, None] / left
            low, high = 1 / shares.min(axis=0, initial=-tiny), 1 / shares.max(axis=0, initial=tiny)
            if holds is None:
                steps = low + (high - low) * self._random.random(len(low))
            else:
                steps = self._shrunk(points, axis, low, high)
            points += np.outer(axis, steps)
            left -= np.multiply(rate[:, None], steps, out=shares)
            np.maximum(left, tiny, out=left)
        self._points = points
        return points

    def _shrunk(self, points: Array, axis: Array, low: Array, high: Array) -> Array:
        assert self._body.holds is not None
        start = -_REACH * self._random.random(len(low))
        low, high = np.maximum(low, start), np.minimum(high, start + _REACH)
        steps, pending = np.zeros(len(low)), np.arange(len(low))
        for _ in range(_SHRINKS):
            trial = low + (high - low) * self._random.random(len(low))
            is_inside = self._body.holds(points[:, pending] + np.outer(axis, trial))
            steps[pending[is_inside]] = trial[is_inside]
            low, high = np.where(trial < 0, trial, low), np.where(trial < 0, high, trial)
            pending, low, high = pending[~is_inside], low[~is_inside], high[~is_inside]
            if not len(pending):
                break
        return steps
