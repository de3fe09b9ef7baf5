"""An approximate inverse of a Hessian that is an operator."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.congruence import Congruence, triangle
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick
from icl_opt.solvers.kkt.system import Hessian


def preconditioner(hessian: Hessian, damping: float = 0.0) -> Callable[[Array], Array]:
    """The exact inverse of each determinant's Hessian, on the entries of its matrix that nothing
    else holds stiffly; and the inverse of the diagonal on all that is left.

    That is exact for a lone determinant whose rows are orthogonal, as those of a variable are.
    """
    plain = Hessian([p for p in hessian.parts if not isinstance(p[0], Congruence)], hessian.width)
    others, parts = mx.sparse(plain.root), []
    for root, rows in hessian.parts:
        if isinstance(root, Congruence) and root.factor.any():
            matrix = mx.sparse(rows.matrix)
            back = mx.sparse(mx.scale_rows(1 / mx.nonzero(mx.row_norms(matrix)) ** 2, matrix).T)
            own = root.gram_diagonal()
            stiff = mx.column_norms(others @ back) ** 2 + damping * mx.column_norms(back) ** 2
            share = own / (own + stiff)
            scale = share / triangle(len(root)).counts
            parts.append((matrix, back, root.inverse(), scale, (1 - share) / (own + stiff)))
    diagonal = Hessian(hessian.parts, hessian.width).lengths() ** 2 + damping
    inverse, kept = (diagonal > 0) / mx.nonzero(diagonal), Pick(hessian.width, hessian.kept)

    def apply(slopes: Array) -> Array:
        slopes = rest = kept.adjoint(slopes)
        total = np.zeros(slopes.shape)
        for matrix, back, root, scale, jacobi in parts:
            entries = back.T @ slopes
            moves = mx.scale_rows(scale, root.adjoint(root(mx.scale_rows(scale, entries))))
            total += back @ (moves + mx.scale_rows(jacobi, entries))
            rest = rest - matrix.T @ entries
        rest = mx.scale_rows(inverse, rest)
        return kept(total + rest - sum(back @ (matrix @ rest) for matrix, back, *_ in parts))

    return apply
