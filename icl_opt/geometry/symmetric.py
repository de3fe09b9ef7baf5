"""Sparse symmetric matrices: forming them from a root, and factoring them, with little fill."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from icl_opt.geometry.matrices import Array, Matrix, chopped, row_maxima, sparse
from icl_opt.tolerances import BALANCED, DEPENDENT, EPS


def sparse_gram(root: Matrix) -> Matrix | None:
    """`root.T @ root` without what cancels, if that is about as sparse as the root.

    It is for a Cholesky factor, whose fill it takes out again.
    """
    root = sparse(root)
    if np.sum(np.diff(root.indptr) ** 2.0) > 1e3 * root.nnz:
        return None
    if np.diff(root.indptr).max(initial=0) ** 2 > 4 * root.nnz:
        return None
    gram = chopped(sparse(root.T @ root), DEPENDENT * EPS * (abs(root).T @ abs(root)))
    return gram if gram.nnz <= 2 * root.nnz else None


def symmetric_inverse(matrix: Matrix) -> Callable[[Array], Array]:
    """The inverse of a sparse, symmetric and indefinite matrix, by LU with threshold pivoting.

    A symmetric minimum-degree order has far less fill. But it takes long to find beside a dense
    row, and is upset by pivots off the diagonal, which entries between weak diagonal ones force.
    """
    matrix = sp.csc_array(matrix)
    weak = np.abs(matrix.diagonal()) < BALANCED * row_maxima(abs(matrix))
    is_dense_row = np.diff(matrix.indptr).max(initial=0) > 10 * np.sqrt(matrix.shape[0])
    if is_dense_row or matrix[weak][:, weak].nnz > weak.sum():
        return pivoted_inverse(matrix)
    return splu(matrix, "MMD_AT_PLUS_A", 0.1, options={"SymmetricMode": True}).solve


def pivoted_inverse(matrix: Matrix) -> Callable[[Array], Array]:
    """The same in an order that limits the fill whatever the pivots."""
    # SuperLU would lump the first columns into one block, and pass a dense row on to all of them.
    return splu(matrix, "COLAMD", 0.1, relax=1).solve
