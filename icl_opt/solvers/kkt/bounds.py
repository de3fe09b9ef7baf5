"""Rows with one unknown fix it exactly, and leave a smaller KKT system."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Pick
from icl_opt.solvers.kkt.basic import BasicSystem
from icl_opt.solvers.kkt.conjugate import ConjugateSystem
from icl_opt.solvers.kkt.dense import DenseSystem
from icl_opt.solvers.kkt.sparse import SparseSystem
from icl_opt.solvers.kkt.system import Hessian, Right, Step, System
from icl_opt.tolerances import DEPENDENT, EPS

# Up to this many unknowns a dense factorization is cheap, and it shows the rank more sharply.
DENSE_WIDTH = 500
# With no Hessian, sparse rows have cheaper factors from this many on.
_BASIC = 200


def factor(hessian: Hessian, rows: Matrix, sizes: Matrix, exact: Array, floor: float) -> System:
    """The system of a Hessian and of `rows`, whose entries are known to EPS times `sizes`.

    Args:
        exact: The rows that are known well enough to fix an unknown on their own word.
        floor: Singular values up to this are taken for 0.
    """
    pattern = rows != 0
    alone = pattern @ np.ones(hessian.width) == 1
    single = np.flatnonzero(exact & alone)
    if not len(single):
        return _general(hessian, rows, sizes, floor)
    places = (pattern @ np.arange(hessian.width, dtype=float))[single].astype(int)
    fixed, first = np.unique(places, return_index=True)
    return _Bounded(hessian, rows, sizes, floor, single[first], fixed)


def suits_dense(width: int, entries: int) -> bool:
    """Whether to factor a system with so many unknowns and stored entries as a dense one."""
    return entries > width**2 / (8 if width > DENSE_WIDTH else 16) or width <= DENSE_WIDTH / 2


def _general(hessian: Hessian, rows: Matrix, sizes: Matrix, floor: float) -> System:
    width = rows.shape[1]
    # Small parts of a wide system are stored with their zeros.
    parts = [rows, *(own.main for _, own in hessian.parts)]
    entries = sum(mx.row_counts(m).sum() if width > DENSE_WIDTH else m.size for m in parts)
    # Without a Hessian, LU of the whole system would pivot on the rows, and fill in.
    is_large = min(rows.shape) > _BASIC or not suits_dense(width, entries)
    if not hessian.parts and is_large and entries < rows.shape[0] * width / 8:
        with suppress(np.linalg.LinAlgError):
            return BasicSystem(rows)
    if hessian.is_operator and width > DENSE_WIDTH / 2:
        with suppress(np.linalg.LinAlgError):
            return ConjugateSystem(hessian, rows)
    if suits_dense(width, entries) or hessian.is_operator:
        return DenseSystem(hessian, mx.dense(rows), mx.dense(sizes), floor)
    return SparseSystem(hessian, rows)


class _Bounded:
    def __init__(
        self,
        hessian: Hessian,
        rows: Matrix,
        sizes: Matrix,
        floor: float,
        bounds: Array,
        fixed: Array,
    ) -> None:
        self._hessian, self._bounds, self._fixed = hessian, bounds, fixed
        self._others = np.delete(np.arange(rows.shape[0]), bounds)
        self._free = np.delete(np.arange(hessian.width), fixed)
        self._entries = (rows @ np.ones(hessian.width))[bounds, None]
        self._rows = rows[self._others]
        self._inner = _general(
            replace(hessian, kept=self._free),
            self._rows[:, self._free],
            sizes[self._others][:, self._free],
            floor,
        )

    def _completed(self, y: Array, balance: Array | float) -> Array:
        """Multipliers for all rows: the bounds bear what the others leave of the gradient."""
        result = np.empty((len(y) + len(self._bounds), y.shape[1]))
        result[self._others] = y
        result[self._bounds] = -(balance + self._rows.T @ y)[self._fixed] / self._entries
        return result

    def solve(self, right: Right) -> Step:
        free, others = self._free, self._others
        dx = mx.scattered(right.r[self._bounds] / self._entries, self._fixed, len(right.g))
        bent = self._hessian.times(dx)
        step = self._inner.solve(
            Right(
                (right.g + bent)[free],
                right.r[others] - self._rows @ dx,
                (right.cost + bent[:, 0])[free],
                right.g_noise[free],
                right.r_noise[others],
                None if right.unloaded is None else right.unloaded[others],
            )
        )
        dx[free] = step.dx
        farkas = None
        if step.farkas is not None:
            farkas = self._completed(step.farkas[:, None], 0.0)[:, 0]
            terms = (abs(self._rows).T @ np.abs(step.farkas))[self._fixed] / np.abs(
                self._entries[:, 0]
            )
            farkas[self._bounds] = mx.chopped(farkas[self._bounds], DEPENDENT * EPS * terms)
        balance = right.g + self._hessian.times(dx)
        dy = self._completed(step.dy, balance)
        # A row in fixed unknowns alone could have borne the errors as well as their bounds.
        idle = np.flatnonzero(mx.row_norms(self._rows[:, free]) == 0)
        per_noise = 1 / np.maximum(mx.rms(balance[:, 1:]), np.finfo(float).tiny ** 0.5)
        shares = mx.row_maxima(mx.scale_columns(abs(self._rows[idle]), per_noise))
        dy[others[idle], 1:] = np.where(shares > 0, 1 / mx.nonzero(shares), 0.0)[:, None]
        widened = Pick(len(dx), free).adjoint
        descent = None if step.descent is None else widened(step.descent)
        return Step(dx, dy, widened(step.null), descent, farkas)
