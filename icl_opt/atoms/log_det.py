"""The logarithm of a determinant (Boyd and Vandenberghe, "Convex Optimization", appendix A.4)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import cvxpy as cp
import numpy as np
import scipy.linalg as la

from icl_opt.atoms.base import Asymptote, Smooth
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.congruence import Congruence, triangle
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Pick, Transform


@dataclass(frozen=True)
class LogDet(Smooth):
    """−log det Z for one symmetric matrix, given by the `width` entries of its upper triangle.

    It is infinite unless Z is positive definite. Cholesky's factor, unlike eigenvalues, loses no
    digits to the units of the rows.
    """

    width: int
    fades: ClassVar[bool] = True
    is_single: ClassVar[bool] = True

    @property
    def degree(self) -> float:
        return 0.0

    @property
    def bottomless(self) -> bool:
        return True

    @property
    def strict(self) -> bool:
        return True

    def _inverse_root(self, z: Array) -> Array:
        """The lower triangular F with FᵀF = Z⁻¹; NaN outside the domain."""
        lower, failed = la.lapack.dpotrf(triangle(self.width).unpacked(z), lower=True)
        return np.full(lower.shape, np.nan) if failed else la.lapack.dtrtri(lower, lower=True)[0]

    def value(self, z: Array) -> Array:
        value = 2 * np.log(self._inverse_root(z).diagonal()).sum(keepdims=True)
        return np.where(np.isnan(value), np.inf, value)

    def gradient(self, z: Array) -> Array:
        root, layout = self._inverse_root(z), triangle(self.width)
        return -layout.counts * layout.packed(root.T @ root)

    def curvature(self, z: Array, weights: Array) -> Transform:
        return Congruence(self._inverse_root(z) * weights[0] ** 0.25)

    def gradient_spread(self, z: Array, error: Array) -> Array:
        root, layout = self._inverse_root(z), triangle(self.width)
        inverse = np.abs(root.T @ root)
        return layout.counts * layout.packed(inverse @ layout.unpacked(error) @ inverse)

    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        places = triangle(self.width).places
        mx.require_room(places.size * 2, places.size * 2)  # a cone solver factors that much
        matrix = cp.reshape(z[places.ravel()] / unit, places.shape, order="C")
        return cp.hstack([-cp.log_det(matrix) - len(places) * np.log(unit)])

    def steepness(self, size: Array) -> Array:
        return 1 / size

    def asymptote(self, z: Array) -> Asymptote:
        """It falls along every semidefinite direction, whose eigenvalues are `outward`."""
        layout = triangle(self.width)
        vectors = np.linalg.eigh(layout.unpacked(z))[1].T
        outward = layout.packed(vectors[:, :, None] * vectors[:, None, :]).T * layout.counts
        return Asymptote(Pick(len(z), np.arange(0)), Mix(outward), np.zeros(len(z)))
