"""How far a region reaches beyond linear constraints.

An affine region needs linear algebra only. A polyhedron takes one warm linear program for each
constraint that varies on it, and a curved region one cone program.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.certificates.identity import not_among
from icl_opt.certificates.solution import Anchor
from icl_opt.deadline import time_left
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, stack_rows
from icl_opt.program import Block, Program, Term, plain_sum
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.regions.containment.hulls import Hull, OrthogonalHull, RowHull
from icl_opt.solvers.regions.ranges import least_values
from icl_opt.solvers.regions.region import DenseRegion, Region
from icl_opt.tolerances import CONTAINS, EPS, FAR_OUT, INCLUDED, NONZERO


class Excess(NamedTuple):
    """A point of a region, and by what share it misses a constraint. Up to `INCLUDED` is none."""

    gap: float
    point: Array


class Extent:
    """A region, to be held against constraints on its unknowns and its extra coordinates.

    Args:
        near: A point of the region near the origin, where rounding is least.
        others: The constraints that will be asked about, which share in the choice of units.
        distance: How far beyond a constraint a point must be sought. If it is given, only
            rounding is allowed for in a gap.

    Attributes:
        failures: How many constraints no solver could bound.
    """

    def __init__(
        self,
        region: Region,
        near: Array,
        others: Program,
        solver: str | None = None,
        distance: float | None = None,
    ) -> None:
        self.region, self.program, self.failures = region, region.program, 0
        self._solver, self._distance = solver, distance
        units = np.append(_units(others), np.zeros(self.program.extra))
        self.hull: Hull = (
            OrthogonalHull(self.program, region.inside, units)
            if isinstance(region, DenseRegion)
            else RowHull(self.program, region.inside if self.program.extra else near, units, solver)
        )
        self.anchor, self.moves = self.hull.anchor, self.hull.directions()

    def varies(self, rows: Rows) -> Array:
        """Which rows change on the hull."""
        if not self.region.dim and not self.program.extra:
            return np.zeros(len(rows), dtype=bool)
        return mx.rms(rows.linear(self.moves.x)) > NONZERO * slope_noise(rows, self.moves)

    def beyond(self, block: Block) -> Iterator[Excess]:
        """The points that go furthest beyond each row of a linear constraint."""
        rows = block.rows
        values = rows.at(self.anchor.x)
        yield self._excess(rows, self.anchor, np.abs(values) if block.is_equality else values)
        if not len(moving := np.flatnonzero(self.varies(rows))):
            return
        if self.region.is_affine:
            yield self._along_line(rows, moving)
            return
        rows = rows.expanded().take(moving)
        rows = stack_rows([rows, rows.negated()]) if block.is_equality else rows
        new = not_among([Block.inequalities(rows)], self.program.blocks)
        rows, start = new[0].rows if new else rows.take(np.arange(0)), 0
        while start < len(rows):  # most sets that differ do so in many rows
            yield from self._furthest(rows.take(np.arange(start, min(8 * start + 8, len(rows)))))
            start = 8 * start + 8

    def outside(self, block: Block, point: Array | None = None) -> Excess:
        """How far a point of the region, or else the anchor, is outside any kind of constraint."""
        at = self.anchor
        if point is not None:  # its rounding is that of a move from the anchor
            point = np.append(point, at.x[len(point) :])
            at = Anchor(point, at.errors + EPS * (np.abs(point) + np.abs(at.x))[:, None])
        margins, noise = at.room(block)
        terms = check.argument_terms(block, at.x)[:: block.atom.width]
        return self._largest(-margins, self.allowed(terms, noise), at)

    def allowed(self, terms: Array, noise: Array) -> Array:
        """By how much a constraint with these terms and this noise may be missed."""
        return INCLUDED * terms * (self._distance is None) + NONZERO * noise

    def _allowed_at(self, rows: Rows, at: Anchor) -> Array:
        return self.allowed(rows.bare.rounding(at.x) / EPS, at.noise(rows))

    def _excess(self, rows: Rows, at: Anchor, values: Array | None = None) -> Excess:
        values = rows.at(at.x) if values is None else values
        return self._largest(values, self._allowed_at(rows, at), at)

    def _largest(self, values: Array, allowed: Array, at: Anchor) -> Excess:
        gap = INCLUDED * mx.largest(mx.ratios(np.maximum(values, 0), allowed))
        return Excess(gap, at.x[: self.program.size])

    def _plain_miss(self, row: Rows) -> float:
        """A value of the row that would be outside beyond doubt, and no needless way off."""
        size = float(self._allowed_at(row, self.anchor)[0]) / INCLUDED
        size = max(size, float(row.rounding(self.anchor.x)[0]) / EPS)
        size = size or float(mx.rms(row.terms(self.moves.x))[0])
        return max(size, 2 * (self._distance or 0.0) * float(row.norms[0]))

    def _along_line(self, rows: Rows, moving: Array) -> Excess:
        """A point beyond the row that is steepest beside its terms."""
        moves, errors = self.moves
        allowed = self.allowed(rows.bare.terms(moves), slope_noise(rows, self.moves)[:, None])
        shares = mx.ratios(rows.linear(moves), allowed)[moving]
        place, column = np.unravel_index(shares.argmax(), shares.shape)
        row = rows.expanded().take(moving[[place]])
        slope, value = float(row.linear(moves)[0, column]), float(row.at(self.anchor.x)[0])
        # Out to where the move outweighs the anchor in the row's terms, and the row is positive.
        length = self._plain_miss(row) / float(row.terms(moves)[0, column])
        least = 2 * (max(-value, 0.0) + (self._distance or 0.0) * float(row.norms[0]))
        length = np.sign(slope) * max(2 * length, least / abs(slope))
        x = self.anchor.x + length * moves[:, column]
        return self._excess(row, Anchor(x, np.hstack([self.anchor.errors, length * errors])))

    def _furthest(self, rows: Rows) -> Iterator[Excess]:
        values = rows.shift - least_values(self.region, -rows.main)
        is_met = values <= NONZERO * self.anchor.noise(rows)
        yield self._excess(rows, self.anchor, np.where(is_met, values, 0.0))
        for index in np.flatnonzero(~is_met):
            time_left()
            try:
                yield from self._maximizers(rows.take(np.array([index])))
            except (SolverError, InfeasibleError):
                self.failures += 1

    def _maximizers(self, row: Rows) -> Iterator[Excess]:
        width, slopes = self.program.width, mx.dense(row.main)[0]
        cap = replace(row, shift=row.shift - self._plain_miss(row))
        found = self._solved(plain_sum(width, linear=-slopes), cap, self.anchor.x)
        value = float(row.at(found.x)[0])
        is_slight = value < FAR_OUT * CONTAINS * row.norms[0] * np.linalg.norm(found.x)
        if is_slight and value > NONZERO * self.anchor.noise(row)[0]:
            # Far along a face, a point is large beside what it misses by. A near one is not.
            weights = (slopes / row.norms[0]) ** 2 + CONTAINS
            size = Term(SQUARE, Rows.declared(mx.identity(width)), weights[None])
            level = replace(row, shift=row.shift - 0.9 * value).negated()
            with suppress(SolverError, InfeasibleError):
                yield self._excess(row, self._solved(plain_sum(width, size), level, found.x))
        yield self._excess(row, found)

    def _solved(self, cost: Block, bound: Rows, start: Array) -> Anchor:
        program = self.program.with_blocks([*self.program.blocks, Block.inequalities(bound), cost])
        return solve(program, self._solver, start, for_face=False, feasible=True).anchor


def slope_noise(rows: Rows, moves: Anchor) -> Array:
    """The noise in the slopes of rows along random directions."""
    return mx.rms(rows.linear(moves.errors)) + EPS * mx.rms(rows.terms(moves.x))


def _units(program: Program) -> Array:
    """How much each unknown counts in the rows that have several."""
    units = np.zeros(program.width)
    for rows in program.all_rows():
        weights = (mx.row_counts(rows.sizes) > 1) / mx.nonzero(mx.row_norms(rows.sizes))
        found = mx.column_norms(mx.scale_rows(weights, rows.sizes))
        units = np.hypot(units, np.repeat(found, rows.columns))
    return units[: program.size] / (mx.largest(units) or 1.0)
