"""The kernel for sums of squares over an affine set: one factorization, and no solver."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.flat import Flat
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rank import Extension
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.equations import Equations
from icl_opt.solvers.program import Program, Term
from icl_opt.tolerances import EPS

# Terms further apart in size need their rank decided apart from their weights.
_SPREAD = 1e7


@dataclass(frozen=True)
class Squares:
    """The cost ‖rows @ W − targets‖² + constant, with at most one row more than unknowns.

    Attributes:
        grain: The relative error of `rows`, in roundings.
    """

    rows: Array
    targets: Array
    constant: float
    grain: float = 1.0

    @property
    def columns(self) -> int:
        return self.targets.shape[1]

    def cost(self, point: Array) -> float:
        residual = (self.rows @ point.reshape(-1, self.columns) - self.targets).ravel()
        return float(residual @ residual) + self.constant

    def on(self, flat: Flat) -> tuple[Squares, Flat]:
        """These squares and the flat, read with the same number of columns."""
        if flat.shares(self.columns):
            return self, flat.with_columns(self.columns)
        rows = mx.dense(mx.repeated(self.rows, self.columns))
        return replace(self, rows=rows, targets=self.targets.reshape(-1, 1)), flat.with_columns(1)

    def minimize(self, flat: Flat, judge: Judge) -> tuple[Flat, Extension]:
        squares, flat = self.on(flat)
        bulk = self.grain * mx.column_norms(squares.rows)
        return flat.fit(squares.rows, squares.targets, judge, bulk)

    def blur(self, flat: Flat) -> Array:
        """The noise in the fitted values at the flat's point, in the shape of the targets."""
        squares, flat = self.on(flat)
        noise = flat.blur(squares.rows) + EPS * np.abs(squares.targets)
        return noise.reshape(self.targets.shape)

    def equations(self, minimizers: Flat) -> Equations:
        """The equations that hold the fitted values at those of `minimizers`."""
        shift = -(self.rows @ minimizers.point.reshape(-1, self.columns)).ravel()
        noise = self.blur(minimizers).ravel()
        return Equations.of(Rows(self.rows, shift, None, self.columns, noise, self.grain))


def as_squares(costs: Program) -> Squares | None:
    """The costs of a program as one sum of squares, if that is what they are."""
    blocks = costs.costs
    terms = [term for block in blocks for term in block.terms]
    if not terms or any(term.atom != SQUARE for term in terms):
        return None
    if not all(block.is_sum and not block.rows.norms.any() for block in blocks):
        return None
    if any(rows.extra is not None for block in blocks for rows in block.all_rows()):
        return None
    columns = terms[0].rows.columns
    if columns > 1 and not all(_shares(term, columns) for term in terms):
        columns = 1
    parts = [_weighted(term, columns) for term in terms]
    if len(parts) > 1:
        sizes = [float(mx.row_norms(rows).max()) for rows, _ in parts]
        if max(sizes) > _SPREAD * min(filter(None, sizes), default=np.inf):
            return None
        parts = [parts[index] for index in np.argsort(sizes)[::-1]]
    rows, targets = _short(mx.stack([p[0] for p in parts]), mx.stack([p[1] for p in parts]))
    constant = sum(float(block.rows.shift[0]) for block in blocks)
    return Squares(rows, targets, constant, max(float(np.max(t.rows.grain)) for t in terms))


def _shares(term: Term, columns: int) -> bool:
    if term.rows.columns != columns:
        return False
    weights = mx.dense(term.weights).reshape(-1, columns)
    return bool((weights == weights[:, :1]).all())


def _weighted(term: Term, columns: int) -> tuple[Matrix, Array]:
    rows = term.rows if columns > 1 else term.rows.expanded()
    roots = np.sqrt(mx.dense(term.weights)[0, ::columns])
    main, targets = rows.main, -rows.shift.reshape(-1, columns)
    if roots.min() < roots.max():
        return _short(mx.scale_rows(roots, main), roots[:, None] * targets)
    main, targets = _short(main, targets)
    return (main, targets) if roots[0] == 1 else (roots[0] * main, roots[0] * targets)


def _short(rows: Matrix, targets: Array) -> tuple[Array, Array]:
    """A triangular factor in place of many rows, with the residual in one last row."""
    height = rows.shape[1]
    if rows.shape[0] <= height + 1:
        return mx.dense(rows), targets
    factor = mx.triangle(rows, targets)
    residual = mx.column_norms(factor[height:, height:])
    return factor[: height + 1, :height], np.vstack([factor[:height, height:], residual])
