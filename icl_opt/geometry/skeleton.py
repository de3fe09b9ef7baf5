"""Rows and columns that span a dense matrix, where its rank is plain to see.

Cholesky's method with pivoting, on the smaller Gram matrix, stops at the rank (Higham, "Accuracy
and Stability of Numerical Algorithms", section 10.3). It cannot see what is below the root of the
rounding, so the remainder is measured on the matrix itself.
"""

from __future__ import annotations

import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import DEPENDENT, EPS, PLAIN


def skeleton(matrix: Array) -> tuple[Array, Array] | None:
    """As many rows and columns as the rank, in order; `None` if some column is neither plainly
    independent of the others nor their combination to rounding. The columns' units must be alike.
    """
    matrix = matrix / mx.nonzero(mx.row_norms(matrix))[:, None]
    matrix /= mx.nonzero(mx.column_norms(matrix))
    is_wide = len(matrix) < matrix.shape[1]
    tall = matrix.T if is_wide else matrix
    gram = (tall.T @ tall).T
    tolerance = PLAIN * gram.diagonal().max()
    packed, order, rank, _ = la.lapack.dpstrf(gram, tol=tolerance, overwrite_a=True)
    if not rank:
        return None
    chosen = order[:rank] - 1
    span = tall[:, chosen]
    if rank < len(gram):
        axes, rest = la.blas.dtrsm(1.0, packed[:rank, :rank], span, side=1), tall
        for _ in range(3):  # the axes are orthogonal only to the square of the condition number
            rest = rest - axes @ (axes.T @ rest)
            if is_rounding := mx.row_norms(rest if is_wide else rest.T).max() <= DEPENDENT * EPS:
                break
        if not is_rounding:
            return None
    others = la.lapack.dgeqp3(span.T, lwork=34 * (len(span) + 1), overwrite_a=True)[1][:rank] - 1
    chosen.sort()
    others.sort()
    return (chosen, others) if is_wide else (others, chosen)
