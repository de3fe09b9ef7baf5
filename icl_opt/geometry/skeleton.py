"""Columns that span a dense matrix, where its rank is plain to see.

Cholesky's method with pivoting, on the smaller Gram matrix, stops at the rank (Higham, "Accuracy
and Stability of Numerical Algorithms", section 10.3). It cannot see what is below the root of the
rounding, so the remainder is measured on the matrix itself.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import EPS, PLAIN, SURELY_ZERO


def plain_columns(matrix: Array) -> Array | None:
    """As many columns as the rank, in order; `None` unless every singular value is
    either large or surely rounding. The columns must be of comparable sizes."""
    matrix = matrix / mx.nonzero(mx.row_norms(matrix))[:, None]
    matrix /= mx.nonzero(mx.column_norms(matrix))
    is_wide = len(matrix) < matrix.shape[1]
    tall = matrix.T if is_wide else matrix
    gram = (tall.T @ tall).T
    tolerance = PLAIN * gram.diagonal().max()
    factor, order, rank, _ = la.lapack.dpstrf(gram, tol=tolerance, overwrite_a=True)
    if not rank:
        return None
    chosen = order[:rank] - 1
    span = tall[:, chosen]
    if rank < len(gram):
        axes = la.blas.dtrsm(1.0, factor[:rank, :rank], span, side=1)
        if not _spans(axes, tall, SURELY_ZERO * EPS * math.sqrt(matrix.shape[1])):
            return None
    if is_wide:  # those are rows
        chosen = (
            la.lapack.dgeqp3(span.T, lwork=34 * (len(span) + 1), overwrite_a=True)[1][:rank] - 1
        )
    return np.sort(chosen)


def _spans(axes: Array, matrix: Array, rounding: float) -> bool:
    """Whether the axes leave only rounding of the columns. They are orthogonal just to the square
    of their condition number, so that can take several passes."""
    for _ in range(3):
        matrix = matrix - axes @ (axes.T @ matrix)
        if np.linalg.norm(matrix) <= rounding:
            return True
    return False
