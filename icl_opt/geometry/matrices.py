"""Operations that treat dense and sparse matrices alike."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from icl_opt.deadline import time_left
from icl_opt.errors import TaskError
from icl_opt.tolerances import MAX_DENSE_BYTES

Array: TypeAlias = np.ndarray[Any, Any]
Matrix: TypeAlias = Any  # a 2-D ndarray or a SciPy CSR array

# Below this many entries, sparse bookkeeping costs more than the zeros that it saves.
SMALL = 50_000


def require_room(rows: int, columns: int) -> None:
    """Refuse a dense array past the stated limit, before it is allocated."""
    size = 8 * rows * columns
    if size > MAX_DENSE_BYTES:
        raise TaskError(
            f"this needs a dense {rows} x {columns} basis of {size / 2**30:.1f} GiB, past the "
            f"limit of {MAX_DENSE_BYTES / 2**30:g} GiB. Use fewer unknowns or fewer rows."
        )


@cache
def _pool() -> Array:
    pool = np.random.default_rng(0).normal(size=2**16)
    pool.flags.writeable = False
    return pool


def gaussian(rows: int, columns: int, seed: int = 0) -> Array:
    """Random numbers to stand for rounding errors. Few are read from a pool, which is faster."""
    count, start = rows * columns, seed * 7919 % 2**15
    if count > 2**15:
        return np.random.default_rng(seed).normal(size=(rows, columns))
    return _pool()[start : start + count].reshape(rows, columns)


def is_dense(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def dense(matrix: Matrix) -> Array:
    if is_dense(matrix):
        return matrix
    require_room(*matrix.shape)
    return matrix.toarray()


def sparse(matrix: Matrix) -> Matrix:
    return matrix if isinstance(matrix, sp.csr_array) else sp.csr_array(matrix)


def with_entries(matrix: Matrix, entries: Array) -> Matrix:
    """A sparse matrix with other stored entries. SciPy's constructor would check it all again."""
    result = copy.copy(matrix)
    # SciPy sorts a matrix's indices in place, so no two may share them.
    result.data = entries
    result.indices = matrix.indices.copy()
    result.indptr = matrix.indptr.copy()
    return result


def transposed(matrix: Matrix) -> Matrix:
    """A transpose that shares the entries, and so can be kept: nothing will sort them later."""
    if not is_dense(matrix):
        matrix.sum_duplicates()
    return matrix.T


def entry_rows(matrix: Matrix) -> Array:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def from_entries(parts: Sequence[tuple[Array, Array, Array]], shape: tuple[int, int]) -> Matrix:
    """The sum of the parts, each of which has entries, their rows and their columns."""
    entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    kind = np.int32 if max(shape) < 2**31 else np.int64
    return sp.coo_array((entries, (rows.astype(kind), columns.astype(kind))), shape=shape).tocsr()


def bordering(corner: Array, side: Matrix, other: Array) -> list[tuple[Array, Array, Array]]:
    """The parts of the symmetric matrix [[diag(corner), sideᵀ], [side, diag(other)]]."""
    side, middle = sparse(side), np.append(corner, other)
    rows, places = len(corner) + entry_rows(side), np.flatnonzero(middle)
    halves = [(side.data, rows, side.indices), (side.data, side.indices, rows)]
    return [*halves, (middle[places], places, places)]


def cheapest(matrix: Matrix) -> Matrix:
    """A sparse matrix as a dense one, if it is small or mostly full."""
    if is_dense(matrix):
        return matrix
    entries = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if entries <= max(SMALL, 3 * matrix.nnz) else sparse(matrix)


def zeros(rows: int, columns: int) -> Matrix:
    return np.zeros((rows, columns)) if rows * columns <= SMALL else sp.csr_array((rows, columns))


def diagonal(entries: Array) -> Matrix:
    return sp.diags_array(entries, format="csr", dtype=float)


def identity(size: int) -> Matrix:
    return diagonal(np.ones(size))


def nbytes(matrix: Matrix) -> int:
    if is_dense(matrix):
        return matrix.nbytes
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes


def scale_rows(factors: Array, matrix: Matrix) -> Matrix:
    if is_dense(matrix):
        return factors[:, None] * matrix if matrix.ndim == 2 else factors * matrix
    matrix = sparse(matrix)
    return with_entries(matrix, matrix.data * np.repeat(factors, np.diff(matrix.indptr)))


def scale_columns(matrix: Matrix, factors: Array) -> Matrix:
    if is_dense(matrix):
        return matrix * factors
    matrix = sparse(matrix)
    return with_entries(matrix, matrix.data * factors[matrix.indices])


def _entrywise(function: np.ufunc, matrix: Matrix) -> Matrix:
    if is_dense(matrix):
        return function(matrix)
    matrix = matrix if matrix.format == "csc" else sparse(matrix)
    matrix.sum_duplicates()
    return with_entries(matrix, function(matrix.data))


def squares(matrix: Matrix) -> Matrix:
    return _entrywise(np.square, matrix)


def absolute(matrix: Matrix) -> Matrix:
    return _entrywise(np.abs, matrix)


def row_norms(matrix: Matrix) -> Array:
    if is_dense(matrix):
        return np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return np.sqrt(squares(matrix) @ np.ones(matrix.shape[1]))


def column_norms(matrix: Matrix) -> Array:
    return row_norms(matrix.T)


def row_counts(matrix: Matrix) -> Array:
    """The number of nonzeros in each row."""
    if is_dense(matrix):
        return np.count_nonzero(matrix, axis=1)
    (matrix := sparse(matrix)).sum_duplicates()
    return np.diff(np.append(0, np.cumsum(matrix.data != 0))[matrix.indptr])


def row_maxima(matrix: Matrix) -> Array:
    """The largest entry of each row of a nonnegative matrix."""
    if is_dense(matrix):
        return matrix.max(axis=1, initial=0.0)
    matrix, result = sparse(matrix), np.zeros(matrix.shape[0])
    filled = np.flatnonzero(np.diff(matrix.indptr))
    if len(filled):
        result[filled] = np.maximum.reduceat(matrix.data, matrix.indptr[filled])
    return result


def column_maxima(matrix: Matrix) -> Array:
    """The largest entry of each column of a nonnegative matrix."""
    return row_maxima(matrix.T)


def row_argmax(matrix: Matrix) -> Array:
    """Where each row of a nonnegative matrix has its largest entry. SciPy's loops in Python."""
    if is_dense(matrix):
        return matrix.argmax(axis=1)
    matrix, result = sparse(matrix), np.zeros(matrix.shape[0], dtype=int)
    rows = entry_rows(matrix)
    places = np.flatnonzero(matrix.data == row_maxima(matrix)[rows])[::-1]
    result[rows[places]] = matrix.indices[places]
    return result


def row_weights(matrix: Matrix, sizes: Matrix) -> Array:
    """Factors that make the rows equally well known, given the magnitudes of their entries.

    What a whole column has of error is left to that column.
    """
    lengths = column_norms(matrix)
    shares = np.where(lengths > 0, lengths / nonzero(column_norms(sizes)), 0.0)
    return 1 / nonzero(np.sqrt(squares(sizes) @ shares**2))


def group_maxima(values: Array, width: int) -> Array:
    """The largest of each group of `width` entries."""
    return np.asarray(values.reshape(-1, width).max(axis=1))


def by_group(values: Array, width: int) -> Array:
    """Each entry replaced by the largest of its group of `width`."""
    return values if width == 1 else group_maxima(values, width).repeat(width)


def ratios(values: Array, noise: Array) -> Array:
    """|values| / noise, where 0/0 is 0 and what is not a number is infinite."""
    with np.errstate(all="ignore"):
        result = np.abs(values) / noise
    undefined = np.isnan(result)
    if not undefined.any():
        return result
    return np.where(undefined, np.where(values == 0, 0.0, np.inf), result)


def spread_columns(matrix: Matrix, places: Array, width: int) -> Matrix:
    """The matrix with its columns at `places` among `width`."""
    shape = (matrix.shape[0], width)
    if is_dense(matrix) and shape[0] * width <= max(SMALL, 3 * matrix.size):
        result = np.zeros(shape)
        result[:, places] = matrix
        return result
    old = sparse(matrix)
    return sp.csr_array((old.data.copy(), places[old.indices], old.indptr.copy()), shape=shape)


def scattered(values: Array, places: Array, height: int) -> Array:
    """The entries or rows of an array at `places` among so many, with zeros in the others."""
    require_room(height, values[:1].size)
    result = np.zeros((height, *values.shape[1:]))
    result[places] = values
    return result


def without_zeros(matrix: Matrix) -> Matrix:
    """The matrix with no zeros stored, if it is sparse."""
    if is_dense(matrix):
        return matrix
    (matrix := sparse(matrix)).sum_duplicates()
    return _only(matrix, matrix.data != 0)


def _only(matrix: Matrix, is_kept: Array) -> Matrix:
    """A sparse matrix with some of its stored entries."""
    result = with_entries(matrix, np.where(is_kept, matrix.data, 0))
    result.eliminate_zeros()
    return result


def chopped(matrix: Matrix, floor: Matrix) -> Matrix:
    """`matrix` with zeros where an entry is no larger than that of `floor`."""
    if is_dense(matrix):
        return np.where(np.abs(matrix) > dense(floor), matrix, 0.0)
    (matrix := sparse(matrix)).sum_duplicates()
    if not matrix.nnz:
        return matrix
    if not is_dense(floor):
        (floor := sparse(floor)).sum_duplicates()
    return _only(matrix, np.abs(matrix.data) > np.ravel(floor[entry_rows(matrix), matrix.indices]))


def rms(samples: Array) -> Array:
    """The root mean square over the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", samples, samples) / samples.shape[-1])


def largest(values: Array) -> float:
    """The largest magnitude; 0 for no values."""
    return float(np.maximum.reduce(np.abs(values), None, initial=0.0))


def nonzero(values: Array) -> Array:
    """`values` with ones in place of zeros, to divide by."""
    return np.where(values > 0, values, 1.0)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if all(map(is_dense, matrices)):
        return np.vstack(matrices)
    entries = sum(m.shape[0] * m.shape[1] for m in matrices)
    if entries <= max(SMALL, 3 * sum(m.size for m in matrices)):
        return np.vstack([dense(m) for m in matrices])
    return sparse_stack(matrices)


def sparse_stack(matrices: Sequence[Matrix]) -> Matrix:
    return sp.vstack([sparse(m) for m in matrices], format="csr")


def beside(left: Matrix, right: Matrix) -> Matrix:
    rows, columns = left.shape[0], left.shape[1] + right.shape[1]
    if rows * columns <= max(SMALL, 3 * (left.size + right.size)):
        return np.hstack([dense(left), dense(right)])
    return sp.hstack([sparse(left), sparse(right)], format="csr")


def add(first: Matrix, second: Matrix) -> Matrix:
    total = first + second
    return np.asarray(total) if is_dense(first) or is_dense(second) else sparse(total)


def components(matrix: Matrix) -> tuple[Array, Array]:
    """Labels for the rows and for the columns, equal where a chain of entries links them."""
    pattern = sp.csr_array(matrix != 0)
    graph = sp.block_array([[None, pattern], [pattern.T, None]])
    labels = connected_components(graph, directed=False)[1]
    return labels[: pattern.shape[0]], labels[pattern.shape[0] :]


def repeated(matrix: Matrix, columns: int) -> Matrix:
    """The Kronecker product of `matrix` with the identity of order `columns`."""
    if columns == 1:
        return matrix
    require_room(matrix.size, columns)
    return cheapest(sp.kron(sparse(matrix), sp.eye_array(columns), format="csr"))


def svd(matrix: Array, *, full: bool = False) -> tuple[Array, Array, Array]:
    try:
        return np.linalg.svd(matrix, full_matrices=full)
    except np.linalg.LinAlgError:  # divide and conquer fails on rare matrices; QR iteration doesn't
        if not np.isfinite(matrix).all():
            raise
        return la.svd(matrix, full_matrices=full, lapack_driver="gesvd")


def triangle(matrix: Matrix, targets: Array | None = None) -> Array:
    """The triangular factor of `matrix` with `targets` beside it, a few rows at a time."""
    rows, columns = matrix.shape
    width = columns + (0 if targets is None else targets.shape[1])
    require_room(min(rows, width), width)
    chunk = max(4 * width, 2**18 // max(width, 1))
    factor = np.zeros((0, width))
    for start in range(0, rows if width else 0, chunk):
        if start:
            time_left()
        part, held = dense(matrix[start : start + chunk]), len(factor)
        work = np.empty((held + len(part), width), order="F")
        work[:held], work[held:, :columns] = factor, part
        if targets is not None:
            work[held:, columns:] = targets[start : start + chunk]
        packed = la.lapack.dgeqrt(min(32, *work.shape), work, overwrite_a=True)[0]
        factor = np.triu(packed[:width])
    return factor


def shortened(matrix: Matrix) -> Array:
    """A dense matrix with the same Gram matrix and no more rows than columns."""
    return triangle(matrix) if matrix.shape[0] > matrix.shape[1] else dense(matrix)


def graded_qr(matrix: Array) -> tuple[Array, Array, Array]:
    """QR with sorted rows and pivoting, which keeps small rows accurate beside large ones.

    Returns `q`, `r` and `pivots`, with `matrix[:, pivots] = q @ r`.
    """
    order = np.argsort(-row_norms(matrix), kind="stable")
    sorted_q, r, pivots = la.qr(
        matrix[order], mode="economic", pivoting=True, overwrite_a=True, check_finite=False
    )
    q = np.empty_like(sorted_q)
    q[order] = sorted_q
    return q, r, pivots


def complement(rows: Array, units: Array | None = None, frame: Array | None = None) -> Array:
    """Orthonormal rows that complete the orthonormal `rows` to a basis, times `frame` if given.

    The result is orthogonal to rounding even to vectors whose entries have the sizes `units`.
    """
    rank, size = rows.shape
    require_room(size - rank, size)
    if rank in (0, size):
        return np.eye(size - rank, size) if frame is None else frame[: size - rank].copy()
    if units is not None:  # give the rows back the grading of the data that they came from
        rows = rows * nonzero(row_norms(rows * units))[:, None]
    order = np.argsort(-column_norms(rows), kind="stable")
    (packed, tau), _, _ = la.qr(rows.T[order], mode="raw", pivoting=True, check_finite=False)
    tail = np.eye(size, size - rank, k=-rank, order="F")
    tail = la.lapack.dormqr("L", "N", packed, tau, tail, 64 * (size + 65), overwrite_c=True)[0]
    result = np.take(tail.T, np.argsort(order), axis=1)
    return result if frame is None else result @ frame


def are_equal(first: Matrix, second: Matrix) -> bool:
    """Whether two arrays have the same shape and entries, and are both dense or both sparse."""
    is_alike = first.shape == second.shape and sp.issparse(first) == sp.issparse(second)
    return is_alike and (first is second or not (first != second).sum())
