"""Variable reduction: dense equations, solved for some basic unknowns in terms of the others.

QR with column pivoting chooses the basis (Businger and Golub, Numerische Mathematik 7, 1965).
Unlike an orthonormal null space, this keeps each unknown apart, so that one of 1e-30 is not lost
beside one of 1.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import DEPENDENT, EPS, SURELY_NONZERO, SURELY_ZERO

# A basic unknown gives way to one that moves it this much more cheaply.
_GAIN = 1e4
# The most decades by which stiffness may bias the choice of a pivot.
_BIAS = 5


def solve_upper(triangle: Array, values: Array, *, transposed: bool = False) -> Array:
    if not values.size:
        return values
    return la.lapack.dtrtrs(triangle, values, trans=int(transposed))[0]


class Reduction:
    """`matrix[:, basic] = q @ triangle`, and the other columns as combinations of those.

    Args:
        matrix: With rows of comparable length.
        scales: Each column is known to EPS times its scale.
        judge: Decides the rank. Without one, what is below `DEPENDENT` is dropped in silence.
        floor: A pivot up to this size is dropped too.
        stiffness: What it costs to move each unknown. Supple ones are preferred as basic, since a
            stiff one would swamp their curvature.
    """

    def __init__(
        self,
        matrix: Array,
        scales: Array,
        judge: Judge | None = None,
        floor: float = 0.0,
        stiffness: Array | None = None,
    ) -> None:
        self.matrix, self.scales = matrix, scales
        height, width = matrix.shape
        self._packed, order, self._tau = matrix, np.arange(width), np.zeros(0)
        bias = np.ones(width)
        if stiffness is not None and stiffness.any():
            stiffness = np.maximum(stiffness, stiffness[stiffness > 0].min())
            decades = np.log10(stiffness / stiffness.min())
            # A stronger bias could put a supple column's rounding before a stiff one's pivot.
            bias = power_of_two(10 ** (-decades * min(1.0, _BIAS / (decades.max() or 1.0))))
        is_graded = bool(bias.min(initial=1.0) < 1 / _GAIN)
        # A basic column would pass its error on to all the others.
        bias *= (
            power_of_two(np.minimum(mx.column_norms(matrix) / mx.nonzero(scales), 1.0))
            if judge is None
            else 1.0
        )
        if matrix.size:
            self._packed, order, self._tau = la.lapack.dgeqp3(
                matrix * bias, lwork=34 * (width + 1)
            )[:3]
            order = order - 1
        pivots = np.abs(self._packed.diagonal()) / bias[order[: min(height, width)]]
        noise = EPS * scales[order[: len(pivots)]]
        if judge is None:
            sound = pivots > np.maximum(DEPENDENT * noise, floor)
        else:
            sound = judge.positive(pivots, np.sqrt(min(height, width)) * noise, "a singular value")
        self.rank = rank = len(sound) if sound.all() else int(np.argmin(sound))
        self.basic, self.free = order[:rank], order[rank:]
        upper = np.triu(self._packed[:rank]) / bias[order]
        self.triangle, self._rest = np.asfortranarray(upper[:, :rank]), upper[:, rank:]
        if stiffness is not None and self._rest.size and is_graded:
            self._exchange(stiffness)

    @cached_property
    def q(self) -> Array:
        if not self.rank:
            return np.zeros((len(self.matrix), 0))
        packed, tau = self._packed[:, : self.rank], self._tau[: self.rank]
        return la.lapack.dorgqr(packed, tau, lwork=32 * self.rank)[0]

    @cached_property
    def tableau(self) -> tuple[Array, Array]:
        """T with `matrix[:, free] = matrix[:, basic] @ T`, and the error of its nonzero entries."""
        if not self._rest.size:
            return self._rest, self._rest
        table = solve_upper(self.triangle, self._rest)
        reach = mx.row_norms(la.lapack.dtrtri(self.triangle)[0])
        spread = np.hypot(
            self.scales[self.free], mx.column_norms(self.scales[self.basic, None] * table)
        )
        error = EPS * np.outer(reach, spread)
        real = np.abs(table) > SURELY_ZERO * error
        # An entry of an ill-conditioned tableau can be lost in its error, and yet be needed.
        real |= np.abs(table) * self.scales[self.basic, None] > SURELY_ZERO * EPS * spread
        return table * real, error * real

    def null(self, weights: Array) -> Array:
        """The null vectors whose free entries are the columns of `weights`."""
        result = np.empty((self.matrix.shape[1], weights.shape[1]))
        result[self.free], result[self.basic] = weights, -self.tableau[0] @ weights
        return result

    def _exchange(self, stiffness: Array) -> None:
        """Swap stiff basic unknowns for supple ones, by Gauss-Jordan pivots."""
        (table, error), basic, free = self.tableau, self.basic.copy(), self.free.copy()
        for _ in range(2 * self.rank):
            sound = np.abs(table) > SURELY_NONZERO * error
            gains = sound * np.abs(table) * np.outer(stiffness[basic], 1 / stiffness[free])
            i, j = np.unravel_index(gains.argmax(), gains.shape)
            if gains[i, j] < _GAIN:
                break
            pivot, row, column = table[i, j], table[i] / table[i, j], table[:, j].copy()
            row_error, column_error = (
                (error[i] + np.abs(row) * error[i, j]) / abs(pivot),
                error[:, j],
            )
            table = table - np.outer(column, row)
            error = np.maximum(error, np.outer(np.abs(column), row_error))
            error = np.maximum(error, np.outer(column_error, np.abs(row)))
            table[i], table[:, j], table[i, j] = row, -column / pivot, 1 / pivot
            error[i], error[:, j] = row_error, column_error / abs(pivot)
            table[np.abs(table) <= SURELY_ZERO * error] = 0.0
            basic[i], free[j] = free[j], basic[i]
        if not np.array_equal(basic, self.basic):
            self.basic, self.free = basic, free
            self.q, triangle = la.qr(self.matrix[:, basic], mode="economic", check_finite=False)
            self.triangle = np.asfortranarray(triangle)
            self._rest = self.q.T @ self.matrix[:, free]
            del self.tableau
