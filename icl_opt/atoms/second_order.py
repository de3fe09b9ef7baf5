"""The second-order cone."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Declared, Face, FaceSpan, Kept, Nonsmooth, off_line
from icl_opt.atoms.kink import Kink
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, group_maxima, nonzero, row_norms
from icl_opt.geometry.rows import Mix, Transform, group_rows
from icl_opt.tolerances import CURVED_ZERO


@dataclass(frozen=True)
class SecondOrder(Nonsmooth):
    """The constraint ‖x‖ ≤ t on each group (t, x) of `width` entries."""

    width: int

    def spectrum(self, u: Array) -> tuple[Array, Array, Array]:
        """Each group as low·(1, −d)/2 + high·(1, d)/2, for a unit vector d."""
        groups = u.reshape(-1, self.width)
        radius = row_norms(groups[:, 1:])
        direction = groups[:, 1:] / nonzero(radius)[:, None]
        direction[radius == 0, 0] = 1.0
        return groups[:, 0] - radius, groups[:, 0] + radius, direction

    def project(self, u: Array) -> Array:
        low, high, direction = self.spectrum(u)
        inside = (high <= 0)[:, None]
        edge = np.minimum(low, 0)[:, None] / 2 * _with_head(1.0, -direction)
        return np.where(inside, u.reshape(edge.shape), edge).ravel()

    def linearize(self, u: Array) -> tuple[Transform, Array]:
        low, high, direction = self.spectrum(u)
        groups = np.flatnonzero(low < 0)
        low, high, direction = low[groups], high[groups], direction[groups]
        edge = high > 0
        # On the boundary the first row of a group becomes the normal, and the others the tangents.
        tangent = _with_head(0.0, direction) * edge[:, None]
        scale = np.ones_like(tangent)
        scale[edge, 0] = 1 / math.sqrt(2)
        along = tangent.copy()
        along[edge, 0] = 1.0
        weights = np.ones_like(tangent)
        weights[edge, 1:] = (low[edge] / (low[edge] - high[edge]))[:, None]
        return off_line(scale, along, tangent, groups, len(u)), weights.ravel()

    def face(self, y: Array, noise: Array, judge: Judge) -> Face:
        low, high, direction = self.spectrum(-y)
        noise = group_maxima(noise, self.width)
        apex = judge.positive(low, noise, "a cone's multiplier", CURVED_ZERO)
        active = judge.positive(high, noise, "a cone's multiplier", CURVED_ZERO)
        groups, rays = np.flatnonzero(active), np.flatnonzero(active & ~apex)
        along = _with_head(1.0, -direction[groups]) * ~apex[groups, None] / math.sqrt(2)
        fixed = off_line(np.ones_like(along), along, along, groups, len(y))
        behind = Mix(group_rows(_with_head(-1.0, direction[rays]), rays, len(y)))
        kept = Kept(Kink.nonpositive(len(rays)), behind)
        span = FaceSpan.of_rays(_with_head(1.0, -direction[rays]), rays, groups, kept.atom)
        return Face(fixed, (kept,), np.flatnonzero(~active), span)

    def declare(self, z: cp.Expression) -> Declared:
        groups = cp.reshape(z, (z.size // self.width, self.width), order="C")
        cone = cp.SOC(groups[:, 0], groups[:, 1:], axis=1)

        def multipliers() -> Array:
            head, tail = cone.dual_value
            return -_with_head(np.ravel(head), np.reshape(tail, (-1, self.width - 1))).ravel()

        return Declared(0.0, [cone], multipliers)

    def margin(self, z: Array) -> Array:
        return self.spectrum(z)[0]

    def inward(self, count: int) -> Array:
        return (np.arange(count) % self.width == 0).astype(float)


def _with_head(head: Array | float, tail: Array) -> Array:
    return np.column_stack([np.broadcast_to(head, len(tail)), tail])
