"""Sparse products whose rounding does not grow with the length of a row.

SciPy adds a row's terms one after another. Thousands of like terms then err by hundreds of
roundings, and dependent equations would seem to disagree. Here short runs are added first, and
their sums in pairs (Higham, "Accuracy and Stability of Numerical Algorithms", section 4.2).
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry.matrices import Array, Matrix, is_dense, sparse

# Rows are cut into runs of `_RUN` terms once one of them has `_LONG`.
_RUN = 32
_LONG = 8 * _RUN


class Runs:
    """A sparse matrix to multiply by, with its rows cut into short runs."""

    def __init__(self, matrix: Matrix) -> None:
        self.shape = matrix.shape
        counts = np.maximum(-(-np.diff(matrix.indptr) // _RUN), 1)
        self._firsts = np.cumsum(counts) - counts
        within = np.arange(counts.sum()) - self._firsts.repeat(counts)
        starts = np.append(matrix.indptr[:-1].repeat(counts) + _RUN * within, matrix.nnz)
        parts = matrix.data, matrix.indices, starts.astype(matrix.indices.dtype)
        self._runs = sp.csr_array(parts, shape=(len(within), matrix.shape[1]))

    def __matmul__(self, x: Array) -> Array:
        return np.add.reduceat(self._runs @ x, self._firsts)


def for_products(matrix: Matrix) -> Matrix:
    """The matrix, or its `Runs` if it is sparse and has a long row."""
    if is_dense(matrix) or matrix.nnz < _LONG or matrix.shape[1] < _LONG:
        return matrix
    counts = np.diff(matrix.indptr) if matrix.format == "csr" else np.bincount(matrix.indices)
    if counts.max() < _LONG:
        return matrix
    matrix.sum_duplicates()  # nothing will then sort the entries that the runs share
    return Runs(sparse(matrix))
