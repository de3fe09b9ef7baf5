"""Costs that are sums of squares, as one matrix and its targets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rank import Extension
from icl_opt.geometry.rows import Rows
from icl_opt.program import Program, Term
from icl_opt.tolerances import EPS

# Terms further apart in size need their rank decided apart from their weights.
_SPREAD = 1e7
# Up to this many entries, a factorization of all the rows costs next to nothing.
_FEW = 5000


@dataclass(frozen=True)
class Squares:
    """The cost ‖rows @ W − targets‖² + constant.

    Attributes:
        roundings: The error of `rows` if they are a `Rows.factor`; 0 if they are as declared.
        precision: The relative error of the data in each column of `rows`, and then in `targets`.
    """

    rows: Array
    targets: Array
    constant: float
    roundings: float
    precision: Array | None = None

    @property
    def columns(self) -> int:
        return self.targets.shape[1]

    @property
    def relative_error(self) -> float:
        """That of each column, in roundings."""
        return max(self.roundings, 1.0)

    def cost(self, point: Array) -> float:
        residual = (self.rows @ point.reshape(-1, self.columns) - self.targets).ravel()
        return float(residual @ residual) + self.constant

    def on(self, affine: AffineSet) -> tuple[Squares, AffineSet]:
        """These squares and the affine set, read with the same number of columns."""
        if affine.shares(self.columns):
            return self, affine.with_columns(self.columns)
        rows = mx.dense(mx.repeated(self.rows, self.columns))
        return replace(self, rows=rows, targets=self.targets.reshape(-1, 1)), affine.with_columns(1)

    def minimize(self, affine: AffineSet, judge: Judge) -> tuple[AffineSet, Extension]:
        squares, affine = self.on(affine)
        column_sizes = self.relative_error * mx.column_norms(squares.rows)
        return affine.fit(squares.rows, squares.targets, judge, column_sizes)

    def noise(self, affine: AffineSet) -> Array:
        """The noise in the fitted values at the affine set's point, in the shape of the targets."""
        squares, affine = self.on(affine)
        noise = affine.noise(squares.rows) + EPS * np.abs(squares.targets)
        return noise.reshape(self.targets.shape)

    def equations(self, minimizers: AffineSet) -> Rows:
        """The equations that hold the fitted values at those of `minimizers`."""
        shift = -(self.rows @ minimizers.point.reshape(-1, self.columns)).ravel()
        rows = Rows.factor(self.rows, shift, self.columns, self.relative_error)
        return replace(rows, noise=self.noise(minimizers).ravel())


def as_squares(costs: Program, *, short: bool = True) -> Squares | None:
    """The costs of a program as one sum of squares, if that is what they are.

    Without `short`, few rows stay as they are: refining against them gains a digit.
    """
    blocks = costs.costs
    terms = [term for block in blocks for term in block.terms]
    if costs.extra or not terms or any(term.atom != SQUARE for term in terms):
        return None
    if not all(block.is_sum and not block.rows.norms.any() for block in blocks):
        return None
    columns, most_entries = terms[0].rows.columns, 0 if short else _FEW
    if columns > 1 and not all(_shares(term, columns) for term in terms):
        columns = 1
    parts = [_weighted(term, columns, most_entries) for term in terms]
    if len(parts) > 1:
        sizes = [float(mx.row_norms(rows).max()) for rows, _ in parts]
        if max(sizes) > _SPREAD * min(filter(None, sizes), default=np.inf):
            return None
        parts = [parts[index] for index in np.argsort(sizes)[::-1]]
    rows, targets = _short(
        mx.stack([p[0] for p in parts]), mx.stack([p[1] for p in parts]), most_entries
    )
    constant = sum(float(block.rows.shift[0]) for block in blocks)
    is_factor = targets.size < sum(len(term.rows) for term in terms)
    roundings = max(float(is_factor), *(_roundings(term.rows) for term in terms))
    return Squares(rows, targets, constant, roundings)


def _roundings(rows: Rows) -> float:
    if rows.magnitude is None:
        return 0.0
    return mx.largest(mx.column_norms(rows.magnitude) / mx.nonzero(mx.column_norms(rows.main)))


def _shares(term: Term, columns: int) -> bool:
    if term.rows.columns != columns:
        return False
    weights = mx.dense(term.weights).reshape(-1, columns)
    return bool((weights == weights[:, :1]).all())


def _weighted(term: Term, columns: int, most_entries: int) -> tuple[Matrix, Array]:
    rows = term.rows if columns > 1 else term.rows.expanded()
    roots = np.sqrt(mx.dense(term.weights)[0, ::columns])
    main, targets = rows.main, -rows.shift.reshape(-1, columns)
    if roots.min() < roots.max():
        return _short(mx.scale_rows(roots, main), roots[:, None] * targets, most_entries)
    main, targets = _short(main, targets, most_entries)
    return (main, targets) if roots[0] == 1 else (roots[0] * main, roots[0] * targets)


def _short(rows: Matrix, targets: Array, most_entries: int) -> tuple[Array, Array]:
    """A triangular factor in place of many rows, with the residual in one last row."""
    height = rows.shape[1]
    if rows.shape[0] <= height + 1 or rows.shape[0] * height <= most_entries:
        return mx.dense(rows), targets
    factor = mx.triangle(rows, targets)
    residual = mx.column_norms(factor[height:, height:])
    return factor[: height + 1, :height], np.vstack([factor[:height, height:], residual])
