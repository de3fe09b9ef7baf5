"""Sparse KKT systems with no Hessian, from the LU factors of a basis, as in the simplex method."""

from __future__ import annotations

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.sparse_basis import SparseBasis
from icl_opt.solvers.kkt.system import Right, Step
from icl_opt.tolerances import DEPENDENT, EPS, SURELY_ZERO


class BasicSystem:
    def __init__(self, rows: Matrix) -> None:
        self.basis = SparseBasis(rows)

    def solve(self, right: Right) -> Step:
        basis, matrix, r, r_noise = self.basis, self.basis.matrix, right.r, right.r_noise
        dx, dy = basis.meet(r), -basis.bear(right.g)
        missed = _beyond(r - matrix @ dx, r_noise, abs(matrix) @ np.abs(dx[:, 0]))
        slopes = _beyond(right.g + matrix.T @ dy, right.g_noise, abs(matrix).T @ np.abs(dy[:, 0]))
        missed[basis.rows], slopes[basis.basic] = 0.0, 0.0
        rays = basis.null(np.hstack([mx.gaussian(len(slopes), 1), -slopes]))
        farkas = (basis.bear(matrix.T @ missed) - missed)[:, 0] if missed.any() else None
        # Rows of equal numbers round alike, so their errors add up in full and not at random.
        if farkas is not None and -farkas @ r[:, 0] <= SURELY_ZERO * (np.abs(farkas) @ r_noise):
            farkas = None
        return Step(
            dx,
            dy,
            rays[:, 0],
            _cleaned(rays[:, 1]) if slopes.any() else None,
            None if farkas is None else _cleaned(farkas),
        )


def _beyond(left: Array, noise: Array, terms: Array) -> Array:
    """The first column of what is `left`, where it is more than rounding, as the others show it."""
    noise = noise + mx.rms(left[:, 1:]) + EPS * (terms + mx.largest(terms))
    return mx.chopped(left[:, :1], SURELY_ZERO * noise[:, None])


def _cleaned(ray: Array) -> Array:
    return mx.chopped(ray, np.array(DEPENDENT * EPS * mx.largest(ray)))
