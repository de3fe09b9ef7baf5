"""Newton's system for a head.

Each bound adds one row to it. Those few are eliminated exactly, in the space of their multipliers,
so conjugate gradients converge as fast as they would with none (Gould, Hribar and Nocedal, SIAM
Journal on Scientific Computing 23, 2001).
"""

from __future__ import annotations

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.solvers.engines.heads.blocks import Blocks
from icl_opt.solvers.engines.heads.curvature import Curvature
from icl_opt.solvers.engines.heads.head import Point
from icl_opt.solvers.kkt.conjugate import conjugate_gradients
from icl_opt.tolerances import EPS, NONZERO

# An exact inverse of the Hessian leaves less than this share of a residual.
_LOOSE = 1e-3


class BoundedSystem:
    """Newton's system at a point, with the bounds `active` as springs of this `softness`.

    With `is_margin`, the soft ones are held level, and their multipliers keep their sum.
    """

    def __init__(
        self,
        point: Point,
        y: Array,
        active: Array,
        damping: float,
        is_margin: bool,
        blocks: Blocks | bool = False,
    ) -> None:
        self.hessian, self.active = Curvature(point, y, damping, blocks), np.flatnonzero(active)
        level = 1.0 * point.head.is_soft[None, self.active]
        self._is_direct = isinstance(blocks, bool) and not self.hessian.is_iterative
        self._frame = la.null_space(level) if is_margin else np.eye(level.size)
        self.rows = self._frame.T @ point.gradients[self.active]
        self._moves = self.hessian.inverse(self.rows.T) if len(self.rows) else self.rows.T
        self.coupling = self.rows @ self._moves

    def step(
        self, gradient: Array, misses: Array, softness: Array, share: float
    ) -> tuple[Array, Array, bool]:
        """The step that removes a gradient and the active bounds' `misses`; the change of their
        multipliers; and whether the residual fell to this share."""
        frame, rows, moves, hessian = self._frame, self.rows, self._moves, self.hessian
        soft = frame.T @ (softness[self.active, None] * frame)
        units = mx.nonzero(np.sqrt(np.abs(self.coupling + soft).diagonal()))[:, None]
        dual = np.linalg.pinv(
            (self.coupling + soft) / (units * units.T), NONZERO * EPS, hermitian=True
        )
        dual, size = dual / (units * units.T), len(gradient)

        # The unknowns are the step and the stretch of each spring, held together by the rows.
        def times(v: Array) -> Array:
            return np.vstack([hessian.times(v[:size]), soft @ v[size:]])

        def borne(r: Array) -> Array:
            return dual @ (moves.T @ r[:size] - r[size:])

        def reduced(r: Array) -> Array:
            dy = borne(r)
            return r - np.vstack([rows.T @ dy, -soft @ dy])

        def inverse(r: Array) -> Array:
            stretch = np.linalg.solve(soft, r[size:]) if soft.any() else 0 * r[size:]
            return np.vstack([hessian.inverse(r[:size]), stretch])

        first = dual @ (frame.T @ misses[self.active])
        v = np.append(-moves @ first, first)[:, None]
        slopes = np.append(gradient, 0 * first)[:, None]
        start = reduced(slopes + times(v)) if first.any() else reduced(slopes)
        if self._is_direct and share >= _LOOSE:
            rest, is_done = inverse(start), True
        else:
            rest, is_done = conjugate_gradients(
                lambda v: reduced(times(v)), inverse, start, share, 400
            )
        v = v - rest
        dy = -borne(slopes + times(v))[:, 0] if len(rows) else first
        return v[:size, 0], frame @ dy, is_done
