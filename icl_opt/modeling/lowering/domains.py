"""Holding an atom's arguments to its domain, when it is evaluated at a point.

A value that is outside by a rounding is moved onto the edge, and one further out becomes NaN;
for a matrix it is a `LinAlgError`.
"""

from __future__ import annotations

import numpy as np

from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering.registry import Domain
from icl_opt.tolerances import EPS, FEASIBILITY

_ROUNDING = 1e-12


def restricted(domain: Domain, args: list[Array]) -> list[Array]:
    if domain is Domain.NONNEGATIVE:
        return [nonnegative(arg) for arg in args]
    matrix = _symmetric(args[-1])
    return [*args[:-1], matrix if domain is Domain.SYMMETRIC else _semidefinite(matrix)]


def nonnegative(values: Array) -> Array:
    return np.where(values < -_ROUNDING * _size(values), np.nan, np.maximum(values, 0.0))


def matrix_fraction(x: Array, matrix: Array) -> Array:
    """trace(xᵀP⁻¹x) for P ⪰ 0. With a singular P it is finite if x lies in the range of P."""
    roots = np.sqrt(np.diagonal(matrix))
    roots = np.where(roots > 0, roots, 1.0)  # a unit diagonal keeps units out of the rank
    values, vectors = np.linalg.eigh(matrix / np.outer(roots, roots))
    squares = np.sum((vectors.T @ (x.reshape(len(matrix), -1) / roots[:, None])) ** 2, axis=1)
    null = values <= len(values) * EPS * values.max()
    if squares[null].sum() > _ROUNDING**2 * squares.sum():
        return np.array(np.nan)
    return np.array(np.sum(squares[~null] / values[~null]))


def _size(values: Array) -> float:
    return max(1.0, float(np.abs(values).max(initial=0.0)))


def _symmetric(matrix: Array) -> Array:
    """Symmetry is an equation, which a solver meets only to its tolerance."""
    turned = np.swapaxes(matrix, -1, -2)
    if not np.abs(matrix - turned).max() <= FEASIBILITY * _size(matrix):
        raise np.linalg.LinAlgError("the matrix is not symmetric")
    return (matrix + turned) / 2


def _semidefinite(matrix: Array) -> Array:
    least = float(np.linalg.eigvalsh(matrix).min())
    if least < -_ROUNDING * _size(matrix):
        raise np.linalg.LinAlgError("the matrix is not positive semidefinite")
    return matrix if least >= 0 else matrix - 2 * least * np.eye(matrix.shape[-1])
