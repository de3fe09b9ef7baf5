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

    def _unshared(self) -> Recursion:
        """The same set, with all unknowns in one column."""
        require_room(self.point.size, self.point.size)
        columns = self.point.shape[1]
        null, probes = np.kron(self.null, np.eye(columns)), self.probes.repeat(columns, axis=0)
        return Recursion(
            self.point.reshape(-1, 1), null, self.error, probes, float(np.max(self.reach))
        )

    def widened(self, size: int) -> Recursion:
        """The same set in a space with more unknowns at its end, which are free."""
        own = self._unshared() if size % self.point.shape[1] else self
        require_room(height := size // own.point.shape[1], height)
        more = ((0, height - len(own.point)), (0, 0))
        null = np.hstack([np.pad(own.null, more), np.eye(height)[:, len(own.point) :]])
        return own._replace(
            point=np.pad(own.point, more), null=null, probes=np.pad(own.probes, more)
        )

    def affine_set(self) -> AffineSet:
        drift = np.kron(EPS * (column_norms(self.point) + self.reach), self.probes[:, PROBES:])
        basis = Basis(len(self.point), self.null.T)
        return AffineSet.from_svd(self.point, basis, self.probes[:, :PROBES], drift)

    def step(self, X: Array, Y: Array) -> tuple[Recursion, Extension]:
        """Minimize ‖X(ŵ + Na) − y‖² over a, and keep the null space of XN. With that comes the
        pseudoinverse of XN."""
        point, null, _, probes, reach = self
        if Y.shape[1] != point.shape[1]:  # the columns no longer share one null space
            point, null, _, probes, reach = self._unshared()
            X, Y = np.kron(X, np.eye(Y.shape[1])), Y.reshape(-1, 1)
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
