"""Dense KKT systems, by the null-space method with variable reduction.

See Nocedal and Wright, "Numerical Optimization", section 16.2. Where equations outnumber their
rank, what they cannot all meet is shared out in proportion to their noise, so that a row of small
numbers does not bear the rounding of a large one.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.reduction import Reduction, solve_upper
from icl_opt.solvers.kkt.system import Hessian, Right, Step
from icl_opt.tolerances import DEPENDENT, EPS, NULL_SLOPE, OPTIMALITY, SURELY_ZERO

# A step within this many of its own noises is too short to be worth shortening.
_SHORT = 1e4
# The widest ratio of weights in a least-squares solve.
_WEIGHTS = 1e10


class DenseSystem:
    def __init__(self, hessian: Hessian, rows: Array, sizes: Array, floor: float) -> None:
        self._hessian = hessian
        self._weights = mx.row_weights(rows, sizes)[:, None]
        self._rows = self._weights * rows
        scales = mx.column_norms(self._weights * sizes)
        lengths = hessian.lengths()
        # An unknown that a cost holds near 1 is of no use to rows that it moves by rounding.
        scales = np.maximum(scales, lengths > 0)
        self._held = held = Reduction(self._rows, scales, floor=floor, stiffness=lengths)
        table, error = held.tableau
        self._lengths = mx.nonzero(lengths[held.free] + lengths[held.basic] @ np.abs(table))
        noise = 1 + lengths[held.basic] @ error / EPS / self._lengths
        self._factor(noise, floor / self._lengths)

    def _factor(self, noise: Array, floor: Array) -> None:
        """Split the free unknowns into those that the Hessian bends, and a basis of flat moves."""
        held, hessian, count = self._held, self._hessian, len(self._lengths)
        self._bent, self._triangle = np.zeros(0, dtype=int), np.zeros((0, 0))
        flat = np.eye(count)
        if count and hessian.height:
            root = mx.dense(hessian.root)
            root = (
                root @ held.null(np.diag(1 / self._lengths)) if held.rank else root / self._lengths
            )
            # Cholesky keeps a weak coupling between two unknowns to full relative accuracy.
            least = max(DEPENDENT * EPS * noise.max(), floor.max() ** 2, EPS**0.5)
            packed, order, rank, _ = la.lapack.dpstrf(root.T @ root, tol=least)
            if rank == count and packed.diagonal().min() ** 2 > least:  # it takes any first pivot
                self._bent, self._triangle, flat = order - 1, np.triu(packed), flat[:, :0]
            else:
                scales = np.maximum(noise, floor / (DEPENDENT * EPS))
                bent = Reduction(root / scales, np.ones(count))
                self._bent, self._triangle = bent.basic, bent.triangle * scales[bent.basic]
                flat = bent.null(np.eye(len(bent.free))) / scales[:, None]
        self._flat = held.null(flat / self._lengths[:, None])
        self._flat /= mx.nonzero(np.abs(self._flat).max(axis=0, initial=0.0))

    def solve(self, right: Right) -> Step:
        held, flat, hessian = self._held, self._flat, self._hessian
        dx = np.zeros(right.g.shape)
        dx[held.basic], farkas = self._meet(
            self._weights * right.r, self._weights[:, 0] * right.r_noise
        )
        g, descent = right.g.copy(), None
        if flat.size and g[:, 0].any():
            unexplained, descent = self._unexplained(g[:, 0], right.g_noise)
            g[:, 0] -= unexplained
        if len(self._bent):
            first = g[:, 0] if flat.size else right.cost
            # What the null space sees of Aᵀy is its own error, and so that of the step.
            pull = np.column_stack([first, g[:, 1:] + (g[:, 0] - first)[:, None]])
            pull += hessian.times(dx)
            pull = (pull[held.free] - held.tableau[0].T @ pull[held.basic]) / self._lengths[:, None]
            half = solve_upper(self._triangle, pull[self._bent], transposed=True)
            move = mx.scattered(-solve_upper(self._triangle, half), self._bent, len(pull))
            dx += held.null(move / self._lengths[:, None])
        if flat.size and mx.largest(dx[:, 0]) > _SHORT * mx.largest(dx[:, 1:]):
            dx -= self._level @ (self._level.T @ dx)  # the shortest step meets the fewest kinks
        balance = (g + hessian.times(dx))[held.basic]
        dy = -self._weights * self._bear(balance, right.unloaded)
        null = flat @ mx.gaussian(flat.shape[1], 1)[:, 0]
        return Step(dx, dy, null, descent, farkas)

    @cached_property
    def _level(self) -> Array:
        """An orthonormal basis of the flat moves."""
        return la.qr(self._flat, mode="economic", check_finite=False)[0]

    def _bear(self, balance: Array, unloaded: Array | None) -> Array:
        """The least multipliers that give the basic unknowns these gradients."""
        held, y = self._held, np.zeros((len(self._rows), balance.shape[1]))
        if held.rank < len(y) and unloaded is not None and unloaded.any():
            rows = self._rows[~unloaded][:, held.basic]
            first = Reduction(rows, held.scales[held.basic])
            y[~unloaded] = first.q @ solve_upper(
                first.triangle, balance[first.basic], transposed=True
            )
            balance = balance - rows.T @ y[~unloaded]
        return y + held.q @ solve_upper(held.triangle, balance, transposed=True)

    def _meet(self, r: Array, noise: Array) -> tuple[Array, Array | None]:
        """The basic unknowns that best meet the rows, and a Farkas ray if they do not."""
        held = self._held
        reached = held.q.T @ r
        dx = solve_upper(held.triangle, reached)
        if held.rank == len(r):
            return dx, None
        missed = r[:, 0] - held.q @ reached[:, 0]
        noise = noise + EPS * (np.abs(self._rows[:, held.basic]) @ np.abs(dx[:, 0]))
        if np.all(np.abs(missed) <= noise):
            return dx, None
        if held.rank:
            weights = 1 / np.maximum(noise, noise.max() / _WEIGHTS or 1.0)[:, None]
            q, triangle, order = mx.graded_qr(weights * self._rows[:, held.basic])
            fair = np.empty_like(dx)
            fair[order] = solve_upper(triangle, q.T @ (weights * r))
            left = r[:, 0] - self._rows[:, held.basic] @ fair[:, 0]
            own = DEPENDENT * EPS * mx.largest(r[:, 0])  # the rounding of this solve
            if np.all(np.abs(left) <= OPTIMALITY / 2 * noise + own):
                return fair, None
            dx[:, 0] = fair[:, 0]
        else:
            left = missed
        ray = -mx.chopped(left, noise)
        for _ in range(2):
            ray = ray - held.q @ (held.q.T @ ray)
        ray = mx.chopped(ray, np.array(DEPENDENT * EPS * mx.largest(ray)))
        return dx, self._weights[:, 0] * ray if ray.any() else None

    def _unexplained(self, g: Array, noise: Array) -> tuple[Array | float, Array | None]:
        """The part of g along the flat moves if that is rounding; otherwise a descent ray."""
        slopes, limits = self._flat.T @ g, np.abs(self._flat).T @ noise
        real = np.abs(slopes) > SURELY_ZERO * limits + NULL_SLOPE * mx.largest(g)
        if real.any():
            return 0.0, -self._flat @ (slopes * real)
        noise = np.maximum(noise, noise.max() / _WEIGHTS)
        q, triangle, order = mx.graded_qr(noise[:, None] * self._flat)
        return noise * (q @ solve_upper(triangle, slopes[order], transposed=True)), None
