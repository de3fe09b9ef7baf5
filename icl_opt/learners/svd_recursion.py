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
        probes: The solutions of all rows so far for random targets, as in an `AffineSet`.
        reach: For each column, the size of its targets beside the rows. Their rounding reaches the
            point, even a point of 0.
    """

    point: Array
    null: Array
    error: float
    probes: Array
    reach: Array | float = 0.0

    @staticmethod
    def start(size: int, columns: int) -> Recursion:
        require_room(height := size // columns, height)
        return Recursion.at(np.zeros((height, columns)), np.eye(height), EPS)

    @staticmethod
    def at(point: Array, null: Array, error: float) -> Recursion:
        """The set with the same error in every direction that is fixed."""
        random = gaussian(len(point), PROBES + DRIFTS)
        return Recursion(point, null, error, error / EPS * (random - null @ (null.T @ random)))

    def affine_set(self) -> AffineSet:
        drift = np.kron(EPS * (column_norms(self.point) + self.reach), self.probes[:, PROBES:])
        basis = Basis(len(self.point), self.null.T)
        return AffineSet.from_svd(self.point, basis, self.probes[:, :PROBES], drift)

    def step(self, X: Array, Y: Array) -> tuple[Recursion, Extension]:
        """Minimize ‖X(ŵ + Na) − y‖² over a, and keep the null space of XN. With that comes the
        pseudoinverse of XN."""
        point, null, probes, reach = self.point, self.null, self.probes, self.reach
        if Y.shape[1] != point.shape[1]:  # the columns no longer share one null space
            X, Y = np.kron(X, np.eye(Y.shape[1])), Y.reshape(-1, 1)
            require_room(point.size, point.size)
            probes, reach = probes.repeat(point.shape[1], axis=0), float(np.max(reach))
            null, point = np.kron(null, np.eye(point.shape[1])), point.reshape(-1, 1)
        left, values, right = np.linalg.svd(X @ null)
        size = float(np.linalg.norm(X))
        rank = int((values > 10 * (self.error + EPS * np.sqrt(len(point))) * size).sum())
        if not rank:
            same = Recursion(point, null, self.error, probes, reach)
            return same, Extension.none(Basis(len(point)), len(X))
        kept, directions = values[:rank, None], right[:rank] @ null.T
        inverse = Extension(
            right[:rank], directions, left[:, :rank], lambda v: v / kept, kept[-1, 0] / size
        )
        point = point + inverse.step(inverse.reach(Y - X @ point))
        error = self.error + EPS * size / values[rank - 1]
        random = size * gaussian(rank, probes.shape[1], null.shape[1])
        probes = probes + inverse.step(random - inverse.reach(X @ probes))
        reach = np.maximum(reach, column_norms(Y) / size)
        return Recursion(point, null @ right[rank:].T, error, probes, reach), inverse
