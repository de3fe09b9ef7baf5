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
from icl_opt.solvers.engines.heads.head import Part, Point
from icl_opt.tolerances import EPS


class _Product(NamedTuple):
    """One term: size·(XU)ᵀ·bends·(XU), with each row of XU·W less its mean by `odds`."""

    rows: Matrix
    units: Array
    bends: Array
    odds: Array | None
    size: float

    @staticmethod
    def of(part: Part, bends: Array, is_shared: bool, is_single: bool) -> _Product:
        is_single &= part.atom != SQUARE
        rows, units = (
            part.single if is_single else (part.rows.main, np.ones(part.rows.main.shape[1]))
        )
        size, least = mx.largest(bends) or 1.0, np.array(EPS * is_single)
        # Subnormal numbers would slow the products down.
        bends = mx.chopped(bends / size, least).astype(rows.dtype)
        totals = mx.nonzero(bends.sum(axis=1, keepdims=True)).astype(rows.dtype)
        odds = bends / totals if is_shared else None
        return _Product(rows, units[:, None], bends, odds, size)

    def times(self, move: Array) -> Array:
        move = self.units * move
        length = mx.largest(move) or 1.0
        least = np.array(EPS * (self.rows.dtype == np.float32))
        change = self.rows @ mx.chopped(move / length, least).astype(self.rows.dtype)
        if self.odds is not None:
            change -= np.einsum("ij,ij->i", self.odds, change)[:, None]
        change *= self.bends
        return self.size * length * self.units * (self.rows.T @ change)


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
                firm += y[part.users[0][0]] * part.quadratic[0]
                continue
            if not (weights := part.pull(y)).any():
                continue
            if is_shared := isinstance(part.atom, LogSumExp):
                odds = point.slopes[part].reshape(-1, columns)
                bends = weights[:, None] * (odds + damping / columns)
                diagonal = bends * (1 - odds) + damping * weights[:, None] / columns
            else:
                root = part.atom.curvature(point.zs[part], weights)
                assert isinstance(root, Pick) and root.scale is not None
                bends = root.scale**2 + damping * weights * (part.atom != SQUARE)
                diagonal = bends = bends.reshape(-1, columns)
            found.append((part, bends, is_shared))
            diagonals.append((part, diagonal))
        firm = np.asarray(firm)
        self.blocks = Blocks(firm, diagonals, blocks) if isinstance(blocks, bool) else blocks
        self._firm, self.products = mx.cheapest(mx.sparse(firm)) if found else firm, 0
        self.is_iterative = columns > 1 and bool(found)
        self._parts = [_Product.of(*each, self.blocks.is_single and columns > 1) for each in found]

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
