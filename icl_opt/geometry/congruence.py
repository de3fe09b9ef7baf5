"""Symmetric matrices as their upper triangles, and the map Z ↦ F Z Fᵀ between them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix


class Triangle(NamedTuple):
    """The layout of an upper triangle, by rows.

    Attributes:
        entries: The position of each in the whole matrix.
        places: The position in the triangle of each entry of the matrix.
        counts: How many entries of the matrix each stands for.
    """

    entries: Array
    places: Array
    counts: Array

    def packed(self, matrices: Array) -> Array:
        """A matrix as a vector, or a stack of them as columns."""
        return matrices.reshape(*matrices.shape[:-2], self.places.size)[..., self.entries].T

    def unpacked(self, values: Array) -> Array:
        return values.T[..., self.places]


@lru_cache(maxsize=32)
def triangle(width: int) -> Triangle:
    """That of so many entries."""
    order = math.isqrt(2 * width)
    first, second = np.triu_indices(order)
    places = np.zeros((order, order), dtype=int)
    places[first, second] = places[second, first] = np.arange(width)
    return Triangle(first * order + second, places, np.where(first == second, 1.0, 2.0))


@dataclass(frozen=True)
class Congruence:
    """Z ↦ F Z Fᵀ, with each entry of the result weighted so that its length is the Frobenius norm.

    As a matrix it would have n⁴/4 entries, and applying it takes 4n³ operations.
    """

    factor: Array

    def __len__(self) -> int:
        return math.comb(len(self.factor) + 1, 2)

    def __call__(self, values: Matrix) -> Array:
        mx.require_room(4 * len(self), math.prod(values.shape[1:]))
        return self._between(np.sqrt(self._counts), self.factor, mx.dense(values))

    def adjoint(self, values: Array) -> Array:
        values = mx.scale_rows(self._counts**-0.5, values)
        return self._between(self._counts, self.factor.T, values)

    def spread(self, noise: Array) -> Array:
        return Congruence(np.abs(self.factor))(noise)

    def spread_adjoint(self, noise: Array) -> Array:
        return Congruence(np.abs(self.factor)).adjoint(noise)

    @property
    def leading(self) -> Array:
        """For each result, the entry that counts most in it, were the factor diagonal."""
        return np.arange(len(self))

    def gram_diagonal(self) -> Array:
        """The squared length of each column."""
        gram, layout = self.factor.T @ self.factor, triangle(len(self))
        products = np.outer(gram.diagonal(), gram.diagonal()) + gram**2
        return layout.packed(products) * layout.counts**2 / 2

    def inverse(self) -> Congruence:
        """A map C for which CᵀC, between two divisions by the counts, inverts this one's."""
        return Congruence(np.linalg.inv(self.factor).T)

    @property
    def _counts(self) -> Array:
        return triangle(len(self)).counts

    def _between(self, scale: Array, factor: Array, values: Array) -> Array:
        layout = triangle(len(self))
        return mx.scale_rows(scale, layout.packed(factor @ layout.unpacked(values) @ factor.T))
