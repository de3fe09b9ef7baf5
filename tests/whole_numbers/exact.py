"""Affine sets and least squares in exact fractions, by Gaussian elimination."""

from fractions import Fraction
from functools import cached_property

import numpy as np


def echelon(matrix):
    """The reduced row echelon form, as its nonzero rows by the columns of their leading ones."""
    kept = {}
    for row in matrix.tolist():
        for j, other in kept.items():
            row = eliminated(row, other, j)
        lead = next((j for j, entry in enumerate(row) if entry), None)
        if lead is not None:
            row = [Fraction(entry, row[lead]) if entry else 0 for entry in row]
            kept = {j: eliminated(other, row, lead) for j, other in kept.items()} | {lead: row}
    return kept


def eliminated(row, other, j):
    if not row[j]:
        return row
    return [a - row[j] * b if b else a for a, b in zip(row, other, strict=True)]


def kernel(matrix):
    """Rows that span the vectors which the matrix takes to 0."""
    kept, basis = echelon(matrix), np.eye(matrix.shape[1], dtype=object)
    for j, row in kept.items():
        basis[:, j] = [-entry for entry in row]
    return np.delete(basis, list(kept), axis=0)


class Flat:
    """The matrices W with A @ W == B, given as the rows [A, B]. W has `size` rows."""

    def __init__(self, equations, size):
        kept = echelon(equations)
        self.size, self.empty = size, any(j >= size for j in kept)
        rows = [kept[j] for j in sorted(kept)]
        self.equations = np.array(rows, dtype=object).reshape(-1, equations.shape[1])
        self.outputs = equations.shape[1] - size

    @classmethod
    def whole(cls, size, outputs):
        return cls(np.zeros((0, size + outputs), dtype=int), size)

    @cached_property
    def free(self):
        """Rows that span the directions in which a column of W can move."""
        return kernel(self.equations[:, : self.size])

    @property
    def dim(self):
        return len(self.free) * self.outputs

    @cached_property
    def point(self):
        """The point of least norm."""
        return self.nearest(np.zeros((self.size, self.outputs), dtype=int))

    def cut(self, equations):
        return Flat(np.vstack([self.equations, equations]), self.size)

    def nearest(self, point):
        """The projection, which differs from the point by nothing along the free directions."""
        return self.cut(np.hstack([self.free, self.free @ point])).equations[:, self.size :]

    def minimizers(self, normal):
        """Where a loss with these normal equations has no slope along the free directions."""
        return self.cut(self.free @ normal)

    def contains(self, point):
        return (self.equations[:, : self.size] @ point == self.equations[:, self.size :]).all()

    def issubset(self, other):
        return len(self.cut(other.equations).equations) == len(self.equations)

    def bounds(self, rows):
        """The least and the greatest value of each entry of rows @ W, rounded to floats."""
        loose = (rows @ self.free.T != 0).any(axis=1, keepdims=True)
        values = (rows @ self.point).astype(float)
        return np.where(loose, -np.inf, values), np.where(loose, np.inf, values)


def normal_equations(X, Y):
    return (X.T @ np.hstack([X, Y])).astype(object)
