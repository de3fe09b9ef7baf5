"""The Hessian of a head's Lagrangian as an operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE, LogSumExp
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Pick
from icl_opt.solvers.engines.heads.blocks import Blocks
from icl_opt.solvers.engines.heads.head import Point


class _Product(NamedTuple):
    """One term: Xᵀ·bends·X, with each row of X·W less its mean by `odds`."""

    rows: Matrix
    bends: Array
    odds: Array | None = None

    def times(self, move: Array) -> Array:
        change = self.rows @ move
        if self.odds is not None:
            change -= np.einsum("ij,ij->i", self.odds, change)[:, None]
        return self.rows.T @ (self.bends * change)


class Curvature:
    """The Hessian at a point, for the weights y of its functions, plus a damping.

    Args:
        damping: A share of the curvature that every row would have at a second derivative of 1.
        blocks: An approximate inverse to go on with; or whether a new one has its columns apart.

    Attributes:
        products: How many have been taken.
        is_iterative: Whether a new inverse would be only approximate too.
    """

    def __init__(
        self, point: Point, y: Array, damping: float, blocks: Blocks | bool = False
    ) -> None:
        columns = self._columns = point.head.columns
        firm, found, diagonals = np.zeros((len(point.x) // columns,) * 2), [], []
        for part in point.head.parts:
            if part.is_square:
                firm += y[part.users[0][0]] * part.hessian
                continue
            if not (weights := part.pull(y)).any():
                continue
            if isinstance(part.atom, LogSumExp):
                odds = point.slopes[part].reshape(-1, columns)
                bends = weights[:, None] * (odds + damping / columns)
                diagonal = bends * (1 - odds) + damping * weights[:, None] / columns
                shares = bends / mx.nonzero(bends.sum(axis=1, keepdims=True))
            else:
                root = part.atom.curvature(point.zs[part], weights)
                assert isinstance(root, Pick) and root.scale is not None
                bends = root.scale**2 + damping * weights * (part.atom != SQUARE)
                diagonal = bends = bends.reshape(-1, columns)
                shares = None
            found.append(_Product(part.rows.main, bends, shares))
            diagonals.append((part, diagonal))
        self.blocks = Blocks(firm, diagonals, blocks) if isinstance(blocks, bool) else blocks
        self._firm, self.products = mx.cheapest(mx.sparse(firm)) if found else firm, 0
        self._parts, self.is_iterative = found, columns > 1 and bool(found)

    def times(self, x: Array) -> Array:
        """The product with each column of x."""
        self.products += x.shape[1]
        return self._each(
            lambda move: sum((p.times(move) for p in self._parts), self._firm @ move), x
        )

    def inverse(self, x: Array) -> Array:
        """The approximate inverse times each column of x."""
        return self._each(self.blocks, x)

    def _each(self, function: Callable[[Array], Array], x: Array) -> Array:
        return np.column_stack([function(own.reshape(-1, self._columns)).ravel() for own in x.T])
