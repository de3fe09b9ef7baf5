"""Square roots of the matrices of quadratic forms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge, beyond_precision
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.precision.span import warn_of_rank
from icl_opt.tolerances import (
    DATA_NONZERO,
    DATA_SURELY_NONZERO,
    EPS,
    INDEFINITE,
    NONZERO,
    SURELY_NONZERO,
    SURELY_ZERO,
)


class Root(NamedTuple):
    """Rows F with FᵀF = P, their relative error in roundings, and any close call on the rank."""

    rows: Matrix
    relative_error: float
    doubts: tuple[str, ...]


def square_root(matrix: Matrix, error: float = 0.0) -> Root | None:
    """The root of a matrix's symmetric part; `None` if that is not positive semidefinite within
    the relative `error` of its entries."""
    diagonal = matrix.diagonal()
    rounding = (EPS * len(diagonal) + error) * mx.largest(diagonal)
    if diagonal.min() < -rounding:
        return None
    used = np.flatnonzero(diagonal > 0)
    units = np.sqrt(diagonal[used])
    place = sp.csr_array((units, used, np.arange(len(used) + 1)), (len(used), len(diagonal)))
    if mx.row_counts(matrix).sum() == np.count_nonzero(diagonal):
        return Root(mx.cheapest(place), 1.0, ())
    matrix = (matrix + matrix.T) / 2
    unused = matrix[np.delete(np.arange(len(diagonal)), used)]
    if mx.largest(mx.row_norms(unused)) > rounding:
        return None
    if not len(used):
        return Root(mx.cheapest(place), 1.0, ())
    unit = mx.scale_rows(1 / units, mx.scale_columns(matrix[used][:, used], 1 / units))
    unit, judge = mx.cheapest(unit), Judge()
    noise = 2 * error * mx.largest(mx.row_norms(unit))  # the norm of independent errors
    if (found := _by_cholesky(unit, noise) or _by_eigenvalues(unit, noise, judge)) is None:
        return None
    return Root(mx.cheapest(mx.sparse(found[0]) @ place), found[1], judge.verdict())


def _factored(matrix: Matrix) -> tuple[Matrix, Array, Callable[[Array], Array]]:
    """The Cholesky factor, permuted to stay sparse; each unknown's pivot; and the inverse."""
    if mx.is_dense(matrix):
        root = la.cholesky(matrix, check_finite=False)
        return root, root.diagonal() ** 2, partial(la.cho_solve, (root, False), check_finite=False)
    lu = splu(sp.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    pivots = lu.U.diagonal()
    if pivots.min() <= 0 or not np.array_equal(lu.perm_r, lu.perm_c):
        raise la.LinAlgError("the matrix is not definite")
    return mx.scale_rows(np.sqrt(pivots), lu.L.T)[:, lu.perm_c], pivots[lu.perm_c], lu.solve


def _by_cholesky(matrix: Matrix, noise: float) -> tuple[Matrix, float] | None:
    """The root of a matrix with a unit diagonal and its relative error, if the rank is plain.

    A sparse matrix may be singular: the factor of a shifted one shows which columns are dependent.
    The others must be definite by inverse iteration, and leave only rounding of those.
    """
    size = matrix.shape[0]
    largest, kept = mx.largest(abs(matrix) @ np.ones(size)), np.ones(size, dtype=bool)
    try:
        if not mx.is_dense(matrix):
            shift = mx.diagonal(np.full(size, NONZERO * EPS))
            kept = _factored(matrix + shift)[1] > EPS**0.5
        root, _, solve = _factored(matrix[kept][:, kept])
    except (la.LinAlgError, RuntimeError):
        return None
    probe = solve(solve(mx.gaussian(root.shape[0], 2)))
    least = float(np.linalg.norm(probe) / np.linalg.norm(solve(probe)))
    if not least > SURELY_ZERO * SURELY_NONZERO * EPS * largest + DATA_SURELY_NONZERO * noise:
        return None
    if kept.all():
        return root, 1.0
    table = solve(mx.dense(matrix[kept][:, ~kept]))
    rest, lengths = root @ table, np.hypot(1, mx.column_norms(table))
    left = mx.dense(matrix[~kept][:, ~kept]) - rest.T @ rest
    # Pivots that were chosen for sparsity can magnify rounding, and the root would then be off.
    allowed = SURELY_ZERO * EPS * largest * np.minimum(np.outer(lengths, lengths), size)
    if mx.largest(table) ** 2 > size or np.any(np.abs(left) > allowed):
        return None
    rest = mx.chopped(rest, SURELY_ZERO * EPS * (abs(root) @ np.abs(table)))
    order = np.argsort(np.append(np.flatnonzero(kept), np.flatnonzero(~kept)))
    return mx.beside(root, mx.sparse(rest))[:, order], float(np.sqrt(largest / least))


def _by_eigenvalues(matrix: Matrix, noise: float, judge: Judge) -> tuple[Matrix, float] | None:
    """The root and its relative error. Each block that stands alone is decomposed alone."""
    labels = mx.components(matrix)[0]
    order, error = np.argsort(labels, kind="stable"), 1.0
    parts = []
    for block in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        values, vectors = np.linalg.eigh(mx.dense(matrix[block][:, block]))
        if values[0] < -INDEFINITE * values[-1] - DATA_NONZERO * noise:
            return None
        if noise:
            kept, is_close = beyond_precision(values / noise)
            if is_close.any():
                warn_of_rank(values / noise, int(kept.sum()))
        else:
            rounding = max(EPS * values[-1], -values[0])
            kept = judge.positive(values, rounding, "an eigenvalue of quad_form")
        parts.append((np.sqrt(values[kept]) * vectors[:, kept]).T)
        if not kept.all():
            # Rounding in P turns a weak row of F by the square of what rounding in F itself would.
            error = max(error, float(np.sqrt(values[-1] / values[kept].min())))
    if len(parts) == 1:
        return parts[0], error
    return mx.sparse(sp.block_diag(list(map(sp.coo_array, parts))))[:, np.argsort(order)], error
