"""Least squares within the leading singular directions of all rows so far.

The method is the continual truncated SVD of Peng, Elenter, Agterberg, Ribeiro and Vidal
("LoRanPAC", ICLR 2025). Estimators' pickles name `Truncation` by this module, so it cannot move.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import DRIFTS, PROBES, AffineSet
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.judge import NEARLY_FLAT, Judge, beyond_precision, is_displaced
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import CONTAINS, EPS, POINT_ERROR, SURELY_ZERO


class Truncation(NamedTuple):
    """The rows X and targets Y so far, with X ≈ UΣV.

    Attributes:
        axes: V, as orthonormal rows.
        values: The diagonal of Σ, falling.
        targets: UᵀY.
        rest: What the dropped part of X adds to XᵀY. Apart from `targets`, it costs no digits
            while nothing is dropped.
        lost: The sum of the squared singular values that were dropped.
        samples: How many the rows stand for.
        errors: The norm of each column's error, from data that are coarser than doubles.
        misfit: The norm of each column of Y − UUᵀY. Its rounding reaches the fit, even a fit of 0.
    """

    axes: Array
    values: Array
    targets: Array
    rest: Array
    lost: float = 0.0
    samples: int = 0
    errors: Array | float = 0.0
    misfit: Array | float = 0.0

    @staticmethod
    def empty(height: int, columns: int) -> Truncation:
        axes, targets = np.zeros((0, height)), np.zeros((0, columns))
        return Truncation(axes, np.zeros(0), targets, np.zeros((height, columns)))

    @property
    def share(self) -> float:
        """The share of the squared singular values that was dropped."""
        return self.lost and self.lost / (self.lost + float(self.values @ self.values))

    def widened(self, height: int) -> Truncation:
        """The same with more columns of X at its end, which have been 0 so far."""
        more = (0, height - len(self.rest))
        return self._replace(
            axes=np.pad(self.axes, ((0, 0), more)),
            rest=np.pad(self.rest, (more, (0, 0))),
            errors=np.pad(self.errors, more) if np.ndim(self.errors) else self.errors,
        )

    def extended(
        self,
        rows: Array,
        targets: Array,
        rank: int,
        judge: Judge,
        gram: Array | None = None,
        precision: Array | float = 0.0,
    ) -> Truncation:
        """The truncation to `rank` of what is kept, stacked with new rows of this Gram matrix and
        this relative error in each column. A last direction that is only error is dropped too."""
        if not rows.any():
            return self
        errors = self.errors
        if np.any(precision):
            errors = np.hypot(errors, precision * mx.column_norms(rows))
        if np.any(errors):
            trial = self._cut(rows, targets, rank, Judge(), gram)
            spread = math.sqrt(rows.shape[1] / max(self.samples, len(rows)))
            levels = mx.ratios(trial.values, mx.row_norms(trial.axes * errors) * (1 + spread))
            rank = int(np.max(np.flatnonzero(beyond_precision(levels)[0]) + 1, initial=1))
        return self._cut(rows, targets, rank, judge, gram)._replace(errors=errors)

    def _cut(
        self, rows: Array, targets: Array, rank: int, judge: Judge, gram: Array | None
    ) -> Truncation:
        held = len(self.values)
        mx.require_room(held + len(rows), rows.shape[1])
        found = self._by_gram(
            rows, rows @ rows.T if gram is None else gram, min(rank, rows.shape[1])
        )
        left, values, axes, lost = found or self._by_svd(rows, rank, judge)
        targets = np.vstack([self.targets, targets])
        kept, rest = left.T @ targets, self.rest
        apart = targets - left @ kept
        if found is None and len(values) and _can_drift(values, kept, apart):
            judge.doubt(NEARLY_FLAT)
        if lost:
            rest = rest + (apart[:held].T * self.values @ self.axes + apart[held:].T @ rows).T
        misfit = np.hypot(self.misfit, mx.column_norms(apart))
        return Truncation(axes, values, kept, rest, self.lost + lost, self.samples, 0.0, misfit)

    def _by_gram(
        self, rows: Array, own: Array, rank: int
    ) -> tuple[Array, Array, Array, float] | None:
        """Several times faster than an SVD; `None` where the squared condition number shows."""
        held = len(self.values)
        gram = np.zeros((held + len(rows),) * 2, order="F")
        gram[np.diag_indices(held)] = self.values**2
        gram[held:, :held], gram[held:, held:] = rows @ self.axes.T * self.values, own
        squares, left = la.eigh(gram, overwrite_a=True, check_finite=False, driver="evd")
        squares, left = squares[::-1], left[:, : -rank - 1 : -1].copy()
        if CONTAINS * squares[left.shape[1] - 1] <= SURELY_ZERO * EPS * squares[0]:
            return None
        values = np.sqrt(squares[:rank])
        axes = (left[held:] / values).T @ rows
        if held:
            mixes = self.values[:, None] * left[:held] / values
            axes = la.blas.dgemm(1.0, self.axes.T, mixes, 1.0, axes.T, overwrite_c=True).T
        # Without a cut in the rank, the eigenvalues that are left over are rounding.
        lost = np.maximum(squares[rank : rows.shape[1]], 0).sum()
        return left, values, axes, float(lost)

    def _by_svd(self, rows: Array, rank: int, judge: Judge) -> tuple[Array, Array, Array, float]:
        stack = np.vstack([self.values[:, None] * self.axes, rows])
        axes, values, left = (part.T for part in mx.svd(stack.T))  # LAPACK is faster on tall ones
        seen = int(np.sum(values > SURELY_ZERO * EPS * np.sqrt(max(stack.shape)) * values[0]))
        count = min(rank, seen)
        is_weak = count and POINT_ERROR * values[count - 1] < EPS * values[0]
        if count < min(rank, len(values)):  # a column in small units may have passed for rounding
            units = mx.column_norms(stack)
            kept, is_whole = left[:, :count], len(left) == len(values)
            rest = left[:, count:].T @ stack if is_whole else stack - kept @ (kept.T @ stack)
            beyond = mx.column_norms(rest)
            is_weak |= np.any((beyond > CONTAINS * units) & rows.any(axis=0))
        if is_weak:
            judge.doubt(
                "some of the leading directions are lost in the rounding of the largest; take a "
                "lower rank, or give the features like units"
            )
        lost = float(values[count:seen] @ values[count:seen])
        return left[:, :count], values[:count], np.ascontiguousarray(axes[:count]), lost

    def fitted(self) -> Array:
        """The targets of the rows ΣV that give the same XᵀY along the axes."""
        return self.targets + self.axes @ self.rest / self.values[:, None]

    def minimizers(self) -> AffineSet:
        """The points whose part along the axes is the fit of all targets."""
        axes, values = self.axes, self.values[:, None]
        if not len(values):
            return AffineSet.whole(self.rest.size, self.rest.shape[1])
        wanted = self.fitted() / values
        origin = wanted.T @ axes
        origin = (origin + (wanted.T - origin @ axes.T) @ axes).T.copy()
        height = axes.shape[1]
        basis = Basis(height, None, axes) if len(axes) < height else Basis(height, axes[:0].copy())
        random = ((mx.gaussian(len(axes), PROBES + DRIFTS) / values).T @ axes).T
        sizes = values[0] * mx.column_norms(origin) + self.misfit
        drift = np.kron(EPS * sizes, random[:, PROBES:])
        return AffineSet.from_svd(origin, basis, values[0] * random[:, :PROBES], drift)


def _can_drift(values: Array, kept: Array, apart: Array) -> bool:
    """Whether rounding turns so much of the misfit `apart` into the weakest direction that the fit
    moves. A Gram matrix that is good enough to use rules that out."""
    error = EPS * mx.largest(apart) / values[-1] * (values[0] / values[-1])
    size = max(mx.largest(kept / values[:, None]), mx.largest(apart) / values[0])
    return bool(is_displaced(error, size))
