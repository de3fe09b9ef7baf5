"""Sparse KKT systems, by LU of a slightly regularized matrix, and iterative refinement.

With K the system's matrix and Δ = ±δ on its diagonal, (K + Δ)⁻¹Δ keeps the null vectors of K and
shrinks all else by about δ. That splits a right-hand side into what can be solved and a ray.
"""

from __future__ import annotations

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import equilibrated, power_of_two
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.symmetric import sparse_gram, symmetric_inverse
from icl_opt.solvers.kkt.system import Hessian, Right, Step
from icl_opt.tolerances import DEPENDENT, EPS, NULL_SLOPE, REGULARIZATION, SURELY_ZERO

# Beside Δ, this gain leaves only curvatures at the rounding unseen. More would perturb the rows.
_FINE = 2.0**8


class SparseSystem:
    def __init__(self, hessian: Hessian, rows: Matrix) -> None:
        (root, links), self._shape, rows = hessian.lifted, rows.shape, mx.sparse(rows)
        if links.shape[0]:
            rows = mx.spread_columns(rows, np.arange(rows.shape[1]), root.shape[1])
            rows = mx.sparse_stack([rows, links])
        self._height, self._width = rows.shape
        # Ruiz's equilibration, in which the Hessian's rows have no factor of their own.
        across, down = map(power_of_two, equilibrated(mx.absolute(rows), 4, mx.column_norms(root)))
        rows = mx.scale_rows(across, mx.scale_columns(rows, down))
        root = mx.scale_columns(root, down)
        self._factor(rows, root, (down, across), 1.0)
        # A direction that passes for flat and yet has curvature asks for the finer factors.
        if mx.largest(root @ self._null) > NULL_SLOPE * mx.largest(self._null):
            self._factor(rows, root, (down, across), _FINE)

    def _factor(self, rows: Matrix, root: Matrix, scales: tuple[Array, Array], gain: float) -> None:
        """Factor the system with its Hessian weighed by `gain` squared beside Δ.

        The root then stands beside a small diagonal, and its condition number is not squared
        (Björck, "Numerical Methods for Least Squares Problems", section 2.5). That makes more fill.
        """
        gram = sparse_gram(root) if gain == 1 else None
        root = root if gram is None else root[:0]
        count = root.shape[0]
        self._scales = np.concatenate([scales[0] * gain, scales[1] / gain, np.ones(count)])[:, None]
        signs = np.repeat([1.0, -1.0, 0.0], [self._width, self._height, count])
        self._shift = REGULARIZATION * signs[:, None]
        ends = np.repeat([0.0, -1 / gain**2], [self._height, count])
        parts = mx.bordering(np.zeros(self._width), mx.sparse_stack([rows, root]), ends)
        parts += [] if gram is None else [(gram.data, mx.entry_rows(gram), gram.indices)]
        self._matrix = mx.from_entries(parts, (len(signs), len(signs)))
        self._solve = symmetric_inverse(self._matrix + mx.diagonal(self._shift[:, 0]))
        random = np.pad(mx.gaussian(self._shape[1], 1), ((0, len(signs) - self._shape[1]), (0, 0)))
        null = self._null_part(random, 3)[: self._width, 0]
        self._null = null * (mx.largest(null) > EPS**0.5)

    def _null_part(self, v: Array, passes: int) -> Array:
        for _ in range(passes):
            v = self._solve(self._shift * v)
        return v

    def solve(self, right: Right) -> Step:
        height, width = self._shape
        held = slice(self._width, self._width + height)
        b = np.zeros((len(self._scales), right.g.shape[1]))
        b[:width], b[held] = -right.g, right.r
        b *= self._scales
        left = self._null_part(b, 3)
        step = np.zeros(b.shape)
        for _ in range(2):
            step += self._solve(b - left - self._matrix @ step)
        step = self._scales * (step - self._null_part(step, 2))

        def ray(part: slice, noise: Array) -> Array | None:
            scales, values = self._scales[part, 0], left[part, 0]
            values = mx.chopped(values, np.array(DEPENDENT * EPS * mx.largest(values)))
            real = values @ b[part, 0] > SURELY_ZERO * (np.abs(values) @ (scales * noise))
            return (
                scales * values
                if real and mx.largest(values) > EPS**0.5 * mx.largest(b[:, 0])
                else None
            )

        farkas = ray(held, right.r_noise)
        return Step(
            step[:width],
            step[held],
            self._scales[:width, 0] * self._null[:width],
            ray(slice(0, width), right.g_noise),
            None if farkas is None else -farkas,
        )
