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
from icl_opt.tolerances import DEPENDENT, EPS, SURELY_ZERO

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
        if judge is None:  # a basic column would pass its error on to all the others
            bias *= power_of_two(np.minimum(mx.column_norms(matrix) / mx.nonzero(scales), 1.0))
        if matrix.size:
            factored = la.lapack.dgeqp3(matrix * bias, lwork=34 * (width + 1))
            self._packed, order, self._tau = factored[0], factored[1] - 1, factored[2]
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
