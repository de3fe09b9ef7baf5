"""Square roots of the matrices of quadratic forms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Matrix
from icl_opt.tolerances import EPS, INDEFINITE


class Root(NamedTuple):
    """Rows F with FᵀF = P, their relative error in roundings, and any close call on the rank."""

    rows: Matrix
    relative_error: float
    doubts: tuple[str, ...]


def square_root(matrix: Matrix) -> Root | None:
    """The root of a matrix's symmetric part; `None` if that is not positive semidefinite."""
    diagonal = matrix.diagonal()
    if diagonal.min() < -EPS * len(diagonal) * mx.largest(diagonal):
        return None
    used = np.flatnonzero(diagonal > 0)
    units = np.sqrt(diagonal[used])
    place = mx.diagonal(np.sqrt(np.maximum(diagonal, 0)))[used]
    if mx.row_counts(matrix).sum() == np.count_nonzero(diagonal):
        return Root(mx.cheapest(place), 1.0, ())
    matrix = (matrix + matrix.T) / 2
    unused = matrix[np.delete(np.arange(len(diagonal)), used)]
    if mx.largest(mx.row_norms(unused)) > EPS * len(diagonal) * mx.largest(diagonal):
        return None
    if not len(used):
        return Root(mx.cheapest(place), 1.0, ())
    values, vectors = np.linalg.eigh(mx.dense(matrix[used][:, used]) / np.outer(units, units))
    if values[0] < -INDEFINITE * values[-1]:
        return None
    judge = Judge()
    kept = judge.positive(values, max(EPS * values[-1], -values[0]), "an eigenvalue of quad_form")
    rows = (np.sqrt(values[kept]) * vectors[:, kept]).T @ place
    # Rounding in P turns a weak row of F by the square of what rounding in F itself would.
    relative_error = (
        1.0 if kept.all() else float(np.sqrt(values[-1] / values[kept].min(initial=values[-1])))
    )
    return Root(rows, relative_error, judge.verdict())
