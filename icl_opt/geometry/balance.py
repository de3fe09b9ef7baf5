"""Row and column factors that bring a matrix's entries near 1, whatever units it came in.

They minimize the sum of the squared logarithms of the scaled nonzero entries (Curtis and Reid,
"On the automatic scaling of matrices for Gaussian elimination", 1972). A change of units only
shifts the logarithms, so the scaled matrix does not depend on it. The normal equations are solved
by conjugate gradients.

That fit heeds a tiny entry as much as a large one. Along a chain of rows, such as the steps of a
motion, it then errs by the same factor at each link, and can drift by hundreds of powers of two.
There the units given are kept, and only equilibrated (Ruiz, "A scaling algorithm to equilibrate
both rows and columns norms in matrices", 2001).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix

# A sparse product costs as much as this many dense entries for each of its own, and for a few more.
_FULL, _FEW = 8, 1000
# A drift does harm from this many powers of two on, and takes at least so many rows. It takes more
# than this share of the columns half as far.
_DRIFT, _LINKS, _SHARE = 20, 20, 0.1


class Ties(NamedTuple):
    """What else is known of the rows' sizes, all in logarithms to base 2.

    A row's size is the mean of two numbered units, plus an offset.

    Attributes:
        targets: The size that each row should have, such as that of its right-hand side.
        trust: The weight of each target, where an entry of the matrix has 1.
        links: Rows (a, degree, b, constant, weight): degree · unit a + constant should be unit b.
    """

    first: Array
    second: Array
    offsets: Array
    targets: Array
    trust: Array
    links: Array

    @staticmethod
    def none(count: int) -> Ties:
        own, zeros = np.arange(count), np.zeros(count)
        return Ties(own, own, zeros, zeros, zeros, np.zeros((0, 5)))


def power_of_two(values: Array) -> Array:
    """The nearest powers of two, by which scaling is free of error; 1 for 0."""
    return np.exp2(np.rint(np.log2(mx.nonzero(values))))


def column_scales(sizes: Matrix, ties: Ties | None = None) -> Array:
    """The powers of two by which to multiply the columns of a nonnegative matrix."""
    height, width = sizes.shape
    if not height or not width:
        return np.ones(width)
    ties = ties or Ties.none(height)
    logs = _fitted(sizes, ties)
    # A drift moves many columns. A computed zero moves only its own, which then has that size.
    is_wide = np.ptp(logs) > _DRIFT and np.ptp(np.quantile(logs, [_SHARE, 1 - _SHARE])) > _DRIFT / 2
    if is_wide and (steady := _without_drift(sizes, ties, logs)) is not None:
        logs = steady
    return np.exp2(np.clip(np.round(logs), -300, 300))


def _without_drift(sizes: Matrix, ties: Ties, fitted: Array) -> Array | None:
    """The equilibrated logarithms, if the `fitted` ones have drifted: they span more than the rows'
    sizes do, and far more than those others, and still leave many short rows uneven."""
    counts = mx.row_counts(sizes)
    links = np.count_nonzero(counts > 1)
    if links < _LINKS or 4 * counts.sum() > math.prod(sizes.shape):
        return None
    maxima, span = mx.row_maxima(sizes), np.ptp(fitted)
    known = np.log2(maxima[maxima > 0]), ties.targets[ties.trust > 0]
    if any(np.ptp(part) >= span for part in known if len(part)):
        return None
    sums = mx.without_zeros(mx.sparse(sizes[counts > 1]))
    logs = np.log2(equilibrated(sums, 10)[1])
    if np.ptp(logs) > min(span - _DRIFT, span / 2) or _imbalance(sums, fitted) < links / 4:
        return None
    return logs + _fitted(mx.row_maxima(mx.scale_columns(sizes, np.exp2(logs)))[:, None], ties)


def equilibrated(sizes: Matrix, passes: int, stiffness: Array | float = 0.0) -> tuple[Array, Array]:
    """Ruiz's factors for the rows and the columns, which bring their largest entries near 1.

    Args:
        stiffness: The root of one more entry in each column, which takes its factor twice.
    """
    across, down = np.ones(sizes.shape[0]), np.ones(sizes.shape[1])
    for _ in range(passes):
        scaled = mx.scale_rows(across, mx.scale_columns(sizes, down))
        across /= np.sqrt(mx.nonzero(mx.row_maxima(scaled)))
        down /= np.sqrt(mx.nonzero(np.maximum(mx.column_maxima(scaled), (stiffness * down) ** 2)))
    return across, down


def _imbalance(sums: Matrix, logs: Array) -> float:
    """By how many powers of two, in all, the rows' largest terms exceed their second largest."""
    terms = np.log2(sums.data) + logs[sums.indices]
    terms, ends = terms[np.lexsort((terms, mx.entry_rows(sums)))], sums.indptr[1:]
    return float(np.sum(terms[ends - 1] - terms[ends - 2]))


def _fitted(sizes: Matrix, ties: Ties) -> Array:
    """The logarithms of Curtis and Reid's factors for the columns."""
    (height, width), (first, second, offsets, targets, trust, links) = sizes.shape, ties
    if mx.is_dense(sizes) and sizes.size > _FULL * (np.count_nonzero(sizes) + _FEW):
        sizes = mx.sparse(sizes)
    if mx.is_dense(sizes):
        pattern = np.sign(sizes)
        logs = np.log2(sizes if pattern.all() else sizes + (1 - pattern))
    else:
        sizes = mx.sparse(sizes)
        pattern = mx.with_entries(sizes, 1.0 * (sizes.data > 0))
        logs = mx.with_entries(sizes, np.log2(mx.nonzero(sizes.data)))
    turned = pattern.T
    across, down = pattern @ np.ones(width), turned @ np.ones(height)
    a, b = links[:, 0].astype(int), links[:, 2].astype(int)
    degree, constant, weight = links[:, 1], links[:, 3], links[:, 4]
    count = 1 + max(first.max(), a.max(initial=0), b.max(initial=0))

    def gathered(rows: Array, linked: Array, signs: float = -1.0) -> Array:
        own = (np.bincount(first, rows, count) + np.bincount(second, rows, count)) / 2
        if not len(a):
            return own
        return own + np.bincount(a, degree * linked, count) + signs * np.bincount(b, linked, count)

    def normal(v: Array) -> Array:
        columns, units = v[:width], v[width:]
        rows = (units[first] + units[second]) / 2
        pull = (across + trust) * rows - pattern @ columns
        linked = weight * (degree * units[a] - units[b])
        return np.concatenate([down * columns - turned @ rows, gathered(pull, linked)])

    pull = logs @ np.ones(width) - across * offsets + trust * (targets - offsets)
    right = np.concatenate(
        [turned @ offsets - logs.T @ np.ones(height), gathered(pull, -weight * constant)]
    )
    diagonal = mx.nonzero(np.concatenate([down, gathered(across + trust, 2 * weight, 1.0)]))
    product: Callable[[Array], Array] = normal
    if not mx.is_dense(sizes):  # its many steps are short, so each should be one product
        rows, columns = mx.entry_rows(pattern), pattern.indices
        own, ends = np.arange(width), (width + first, width + second)
        sides = [(-pattern.data / 2, columns, end[rows]) for end in ends]
        sides.append((-degree * weight, width + a, width + b))
        parts = [*sides, *((entries, j, i) for entries, i, j in sides), (down, own, own)]
        parts += [((across + trust) / 4, i, j) for i in ends for j in ends]
        parts += [(degree**2 * weight, width + a, width + a), (weight, width + b, width + b)]
        product = mx.from_entries(parts, (len(right), len(right))).dot
    system, jacobi = (
        LinearOperator((len(right),) * 2, each, dtype=float)
        for each in (product, lambda v: v / diagonal)
    )
    limits = {"rtol": 1e-12, "atol": 1e-5, "maxiter": 1000}
    return cg(system, right, M=jacobi, callback=lambda _: time_left(), **limits)[0][:width]
