"""Ridge regression by Cholesky's method, where the penalty makes that accurate."""

from __future__ import annotations

import numpy as np
import scipy.linalg as la

from icl_opt.estimators.batch import Batch, LinearModel
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import EPS, POINT_ERROR

# With fewer features than this, an orthogonal factorization is as quick.
_FEATURES = 200


def ridge(model: LinearModel, batch: Batch) -> Array | None:
    """The minimizer for a factored batch; `None` if the normal equations would lose digits.

    Where the penalty is small, one correction against the rows gives the accuracy of QR (Björck,
    "Stability analysis of the method of seminormal equations", Linear Algebra and its Applications
    88, 1987).
    """
    rows, size = batch.rows, batch.rows.shape[1]
    if not (model.is_squared and model.alpha and mx.is_dense(rows) and size >= _FEATURES):
        return None
    mx.require_room(size, size)
    penalty = np.where(np.arange(size) < size - model.intercept, model.alpha * batch.tasks, 0.0)
    gram = (rows.T @ rows).T
    gram[np.diag_indices(size)] += penalty
    # The Gram matrix errs by the rounding of its trace, and the penalty bounds its inverse.
    if (error := EPS * gram.trace() / penalty[0]) > POINT_ERROR:
        return None
    factor = la.cho_factor(gram, overwrite_a=True, check_finite=False)

    def solve(slopes: Array) -> Array:
        return la.cho_solve(factor, slopes, check_finite=False)

    targets = batch.targets[:, list(model.columns)]
    point = solve(rows.T @ targets)
    if error <= POINT_ERROR**2:  # as small as a correction may leave it
        return point
    return point + solve(rows.T @ (targets - rows @ point) - penalty[:, None] * point)
