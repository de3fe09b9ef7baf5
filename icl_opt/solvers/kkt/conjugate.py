"""KKT systems whose Hessian is an operator, by preconditioned conjugate gradients.

The held rows are eliminated by a sparse basis, and the iteration runs in their null space (Nocedal
and Wright, "Numerical Optimization", sections 5.1 and 16.3).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.solvers.kkt.basic import BasicSystem
from icl_opt.solvers.kkt.preconditioner import preconditioner
from icl_opt.solvers.kkt.system import Hessian, Right, Step
from icl_opt.tolerances import EPS, SURELY_ZERO

Operator = Callable[[Array], Array]

# A step's residual falls by this much. Newton's method takes away the rest.
_STEP = 1e-8
# The same for the samples of its error, of which only the size counts.
_SAMPLE = 1e-3
_ITERATIONS = 2000


def conjugate_gradients(
    times: Operator,
    inverse: Operator,
    right: Array,
    shares: Array | float,
    limit: int = _ITERATIONS,
) -> tuple[Array, bool]:
    """The solutions for each column of `right`, and whether their residuals fell to these shares.

    A residual is measured through `inverse`, and so in no particular units.
    """
    x, residual = np.zeros(right.shape), right.copy()
    direction = inverse(residual)
    sizes = np.einsum("ij,ij->j", residual, direction)
    goals = sizes * np.square(shares)
    for _ in range(limit):
        if not len(going := np.flatnonzero(sizes > goals)):
            return x, bool(np.isfinite(x).all())
        time_left()
        own = direction[:, going]
        image = times(own)
        bends = np.einsum("ij,ij->j", own, image)
        if not np.all(bends > 0):
            break
        x[:, going] += sizes[going] / bends * own
        residual[:, going] -= sizes[going] / bends * image
        smooth = inverse(residual[:, going])
        new = np.einsum("ij,ij->j", residual[:, going], smooth)
        direction[:, going], sizes[going] = smooth + new / sizes[going] * own, new
    return x, False


class ConjugateSystem:
    """Raises `LinAlgError` if a direction is flat, other than that of an unknown in no row."""

    def __init__(self, hessian: Hessian, rows: Matrix) -> None:
        self._hessian, self._held = hessian, BasicSystem(rows) if rows.shape[0] else None
        self._is_free = np.ones((rows.shape[1], 1), dtype=bool)
        if self._held is not None:
            self._is_free[self._held.basis.basic] = False
        # A random combination of the root's rows has a 0 just where the reduced root's column is 0.
        pulls = self._reduced(hessian.times(self._null(mx.gaussian(rows.shape[1], 2))))
        self._is_flat = self._is_free & ~pulls.any(axis=1, keepdims=True)
        self._is_free &= ~self._is_flat
        self._inverse = preconditioner(hessian)
        # What the Hessian does to a random move gives that move back, unless a part of it is flat.
        move = self._smoothed(hessian.lengths()[:, None] * mx.gaussian(rows.shape[1], 1, 2))
        found = self._solved(self._times(move), _STEP)
        if mx.largest(found - move) > _SAMPLE * mx.largest(move):
            raise np.linalg.LinAlgError("a direction is nearly flat")

    def _null(self, free: Array) -> Array:
        return free if self._held is None else self._held.basis.null(free)

    def _reduced(self, slopes: Array) -> Array:
        if self._held is not None:
            slopes = slopes - self._held.basis.matrix.T @ self._held.basis.bear(slopes)
        return slopes * self._is_free

    def _times(self, free: Array) -> Array:
        return self._reduced(self._hessian.times(self._null(free)))

    def _smoothed(self, slopes: Array) -> Array:
        return self._inverse(slopes * self._is_free) * self._is_free

    def _solved(self, slopes: Array, shares: Array | float) -> Array:
        moves, is_done = conjugate_gradients(self._times, self._smoothed, slopes, shares)
        if not is_done:
            raise np.linalg.LinAlgError("conjugate gradients did not converge")
        return moves

    def solve(self, right: Right) -> Step:
        held, times = self._held, self._hessian.times
        dx = np.zeros(right.g.shape) if held is None else held.basis.meet(right.r)
        shares = np.where(np.arange(right.g.shape[1]), _SAMPLE, _STEP)
        slopes = self._reduced(right.g + times(dx))
        dx -= self._null(conjugate_gradients(self._times, self._smoothed, slopes, shares)[0])
        balance: Array = right.g + times(dx)
        dy, farkas = right.r, None
        if held is not None:
            step = held.solve(right._replace(g=balance))
            dy, farkas = step.dy, step.farkas
            balance = balance + held.basis.matrix.T @ dy
        noise = SURELY_ZERO * (right.g_noise + mx.rms(balance[:, 1:]) + EPS * np.abs(right.g[:, 0]))
        falls = -mx.chopped(balance[:, :1], noise[:, None]) * self._is_flat
        rays = self._null(np.hstack([mx.gaussian(len(dx), 1) * self._is_flat, falls]))
        null, descent = rays[:, 0], rays[:, 1]
        return Step(dx, dy, null, descent if descent.any() else None, farkas)
