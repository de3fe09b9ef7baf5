"""Proposition 5, literally. It shares no linear algebra with the exact form, which it checks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.geometry.affine_set import DRIFTS, PROBES, AffineSet
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.matrices import Array, column_norms, gaussian, require_room
from icl_opt.geometry.rank import Extension
from icl_opt.tolerances import EPS


class Recursion(NamedTuple):
    """The set `point + null @ a`, for each column of `point`.

    Attributes:
        null: N_t, orthonormal columns.
        error: A bound on the rounding in `null`, which the next rank decision must allow for.
    """

    point: Array
    null: Array
    error: float = EPS

    @staticmethod
    def start(size: int, columns: int) -> Recursion:
        require_room(size // columns, size // columns)
        return Recursion(np.zeros((size // columns, columns)), np.eye(size // columns))

    def affine_set(self) -> AffineSet:
        """The set, with the same error in every direction that is fixed."""
        height, null = len(self.point), self.null
        random = gaussian(height, PROBES + DRIFTS)
        random = self.error * (random - null @ (null.T @ random))
        drift = np.kron(column_norms(self.point), random[:, PROBES:])
        return AffineSet.from_svd(
            self.point, Basis(height, null.T), random[:, :PROBES] / EPS, drift
        )

    def step(self, X: Array, Y: Array) -> tuple[Recursion, Extension]:
        """Minimize ‖X(ŵ + Na) − y‖² over a, and keep the null space of XN. With that comes the
        pseudoinverse of XN."""
        point, null = self.point, self.null
        if Y.shape[1] != point.shape[1]:  # the columns no longer share one null space
            X, Y = np.kron(X, np.eye(Y.shape[1])), Y.reshape(-1, 1)
            require_room(point.size, point.size)
            null, point = np.kron(null, np.eye(point.shape[1])), point.reshape(-1, 1)
        left, values, right = np.linalg.svd(X @ null)
        size = float(np.linalg.norm(X))
        rank = int((values > 10 * (self.error + EPS * np.sqrt(len(point))) * size).sum())
        if not rank:
            return Recursion(point, null, self.error), Extension.none(Basis(len(point)), len(X))
        kept, directions = values[:rank, None], right[:rank] @ null.T
        inverse = Extension(
            right[:rank], directions, left[:, :rank], lambda v: v / kept, kept[-1, 0] / size
        )
        point = point + inverse.step(inverse.reach(Y - X @ point))
        error = self.error + EPS * size / values[rank - 1]
        return Recursion(point, null @ right[rank:].T, error), inverse
