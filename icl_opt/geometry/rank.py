"""Which directions of new rows are really new, and which are rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg as la

from icl_opt.geometry.basis import Basis
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, graded_qr, largest, nonzero, svd, triangle
from icl_opt.tolerances import EPS, SURELY_NONZERO


@dataclass(frozen=True)
class Extension:
    """The free directions that some rows see.

    Attributes:
        inner: Orthonormal rows that span them, in the coordinates of the basis's frame.
        directions: The same rows in the space's own coordinates.
        left: Orthonormal columns that span the values which the rows can reach; `None` for all.
        coefficients: Maps values, in the coordinates of `left`, to weights of `directions`.
        weakest: The least singular value kept, with the columns scaled.
        dropped: The largest one that was taken for rounding.
        rough: Whether a step is worth a second one on its residual.
    """

    inner: Array
    directions: Array
    left: Array | None
    coefficients: Callable[[Array], Array]
    weakest: float
    dropped: float = 0.0
    rough: bool = True

    @staticmethod
    def none(basis: Basis, height: int, dropped: float = 0.0) -> Extension:
        """That of so many rows which see no free direction."""
        inner, directions = np.zeros((0, basis.width)), np.zeros((0, basis.size))
        return Extension(inner, directions, np.zeros((height, 0)), np.asarray, math.inf, dropped)

    @property
    def rank(self) -> int:
        return len(self.inner)

    def reach(self, values: Array) -> Array:
        """The part of `values` that the rows can reach, in the coordinates of `left`."""
        return values if self.left is None else self.left.T @ values

    def step(self, reached: Array) -> Array:
        """The least free move that changes the rows' values by `reached`, column by column."""
        # `@` leaves BLAS for a single direction, and is then several times slower than `dot`.
        return np.dot(self.directions.T, self.coefficients(reached))


def extend(
    basis: Basis,
    rows: Array,
    scale: Array,
    judge: Judge,
    share: Callable[[Array], Array] | None = None,
) -> Extension:
    """Split the dense `rows`, whose column j is known to within EPS * scale[j], at `basis`.

    `share` gives, for combinations of the rows, how much of that error each really has.
    """
    noise = EPS * math.sqrt(basis.size)
    remainder, weights = basis.deflate(basis.inside(rows))
    if 0 < len(rows) <= min(basis.dim, basis.size - 1):
        extension = _independent(basis, remainder, weights, largest(scale), noise)
        if extension is not None:
            return extension
    remainder = basis.outside(basis.deflate(remainder)[0])
    scaled = remainder / nonzero(basis.spread(scale))
    if np.linalg.norm(scaled) <= noise:
        left, values = np.zeros((len(rows), 0)), np.zeros(0)
    else:
        wide = scaled.shape[1] > 2 * len(scaled)
        left, values, _ = svd(triangle(scaled.T).T if wide else scaled)
    left, values = left[:, : basis.dim], values[: basis.dim]
    kept = judge.positive(
        values, noise * (1.0 if share is None else share(left.T)), "a singular value"
    )
    left, dropped = left[:, kept], largest(values[~kept])
    if not kept.any():
        return Extension.none(basis, len(rows), dropped)

    q, r, pivots = graded_qr(basis.free_part(left.T @ remainder).T)
    inner = directions = q.T
    if basis.dim < basis.size:
        # An ill-conditioned factor leaks into the fixed directions; take the leak out again.
        inner = basis.deflate(basis.inside(directions))[0]
        lower = np.linalg.cholesky(inner @ inner.T)
        inner = la.solve_triangular(lower, inner, lower=True, check_finite=False)
        directions = basis.outside(inner)

    def coefficients(reached: Array) -> Array:
        return la.solve_triangular(r, reached[pivots], trans="T", check_finite=False)

    return Extension(inner, directions, left, coefficients, float(values[kept][-1]), dropped)


def _independent(
    basis: Basis, remainder: Array, weights: Array, scale: float, noise: float
) -> Extension | None:
    """The shortcut for rows that are plainly independent: it needs only their Gram matrix."""
    squares, vectors = np.linalg.eigh(remainder @ remainder.T)
    if squares[0] <= max(1e-8 * squares[-1], (100 * SURELY_NONZERO * noise * scale) ** 2):
        return None
    transform = vectors.T / np.sqrt(squares)[:, None]
    inner = np.dot(transform, remainder)
    # One pass is enough if the rows are near orthogonal, and it removed less than it left.
    uneven = bool(squares[-1] > 16 * squares[0])
    if uneven or (weights.size and _stretches(transform @ weights)):
        inner = basis.deflate(inner)[0]
        # The symmetric root turns no row, which would mix large entries into small ones. The test
        # above leaves the rows so near to orthonormal that three terms of its series are exact.
        identity = np.eye(len(inner))
        excess = inner @ inner.T - identity
        correction = identity + excess @ (3 / 8 * excess - identity / 2)
        inner, transform = correction @ inner, correction @ transform
    weakest = math.sqrt(squares[0]) / scale
    return Extension(inner, basis.outside(inner), None, transform.__matmul__, weakest, rough=uneven)


def _stretches(rows: Array) -> bool:
    """Whether a singular value is 1 or more."""
    return bool(la.lapack.dpotrf(np.eye(len(rows)) - rows @ rows.T)[1])
