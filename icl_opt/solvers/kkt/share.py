"""Sharing out rounding among more optimality conditions than there are unknowns.

At a degenerate solution, a basis leaves all its error in the rows that are not part of it, and
setting an entry to its true 0 leaves an error in small rows. The check measures each row by its
own terms. A weighted least-squares step spreads the error in that measure, and is solved by its
augmented system (Björck, "Numerical Methods for Least Squares Problems", section 2.5).
"""

from __future__ import annotations

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.symmetric import pivoted_inverse
from icl_opt.tolerances import EPS

# A value that the step leaves this small a share of was rounding.
_VANISHED = 1e-3


def shared(matrix: Matrix, residuals: Array, terms: Array, values: Array) -> Array:
    """The `values`, changed to make `residuals + matrix @ change` least beside their `terms`.

    Zeros stay, and the other values change by as small a share as they can.
    """
    rows, columns = np.flatnonzero(terms), np.flatnonzero(values)
    loads = mx.sparse(matrix)[rows][:, columns]
    loads = mx.scale_rows(1 / terms[rows], mx.scale_columns(loads, values[columns]))
    misses, shares = residuals[rows] / terms[rows], np.zeros(len(columns))
    # A value that enters one row only, as the multiplier of a bound does, takes that row alone.
    entries = loads.tocoo()
    lone = (np.bincount(entries.col)[entries.col] == 1) & (np.abs(entries.data) > _VANISHED)
    own, first = np.unique(entries.row[lone], return_index=True)
    takers, others = entries.col[lone][first], np.delete(np.arange(len(rows)), own)
    rest = np.flatnonzero(mx.column_norms(loads[others]))
    shares[rest] = _least_squares(loads[others][:, rest], -misses[others])
    shares[takers] = -(misses + loads @ shares)[own] / entries.data[lone][first]
    result = values.copy()
    result[columns] += values[columns] * np.where(np.abs(1 + shares) > _VANISHED, shares, -1.0)
    return result


def _least_squares(matrix: Matrix, targets: Array) -> Array:
    if not matrix.nnz:
        return np.zeros(matrix.shape[1])
    # The two diagonals multiply to the damping, which is as weak as a factorization allows.
    height, width = matrix.shape
    parts = mx.bordering(np.full(height, EPS**0.5), matrix.T, np.full(width, -(EPS**0.5)))
    system = mx.from_entries(parts, (height + width,) * 2).T
    solve, sides = pivoted_inverse(system), np.append(targets, np.zeros(width))
    rough = solve(sides)
    return (rough + solve(sides - system @ rough))[height:]
