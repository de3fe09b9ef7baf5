"""A program without the directions and the slopes that are only the error of its data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from icl_opt.certificates.state import jacobian
from icl_opt.errors import warn_of_data
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.geometry.symmetric import symmetric_inverse
from icl_opt.precision.errors import Data
from icl_opt.precision.groups import Groups, Part, alike, grouped, ignores_shifts
from icl_opt.precision.span import ENTRIES, Correction, KnownSpan
from icl_opt.program import Block, Program
from icl_opt.tolerances import DATA_SURELY_NONZERO, EPS, NONZERO

# Sparse rows with more entries than this, their zeros counted, get a sparse test first.
_LARGE = 1_000_000


def at_precision(data: Data, span: KnownSpan) -> tuple[Data, float]:
    """The data as they are read on a span; and the largest singular value that was taken for
    error, in units of the error that their precision gives.

    The equations are decided first, since no other row can stand in for one of them. A bound or a
    penalty would hide that the rough rows depend on each other. So those are read by themselves,
    and again along the directions that the sure rows leave.
    """
    are_precise = data.errors is None or not any(e.norms.any() for e in data.errors.all_rows())
    if not span.affine.dim or (are_precise and span.is_precise):
        return data, 0.0
    data, columns = alike(data, span)
    reader = _Reader(data, span.over(data.program.width, columns))
    reader.span = reader.read(reader.groups.exact, reader.span)
    span = reader.span = reader.read(reader.groups.equations, reader.span)
    if not span.is_precise:
        reader.level_kinks()
    reader.read_last(span)
    if _may_leave_directions(sure := reader.groups.sure, span):
        narrow = reader.read(sure, span)
        if 0 < narrow.affine.dim < span.affine.dim:
            reader.read_last(narrow)
    return reader.data, reader.level


@dataclass
class _Reader:
    """Data that are corrected group by group.

    Attributes:
        span: What the equations leave.
        level: The largest that any correction has had.
    """

    data: Data
    span: KnownSpan
    level: float = 0.0

    @property
    def groups(self) -> Groups:
        return grouped(self.data, self.span)

    def read(self, parts: list[Part], span: KnownSpan) -> KnownSpan:
        """Correct some rows on a span, and give the part of it that they leave."""
        found = self._corrected(parts, span)
        return span if found is None else span.extended(*found[:2])

    def read_last(self, span: KnownSpan) -> None:
        """Correct the rough rows on a span, and with them the linear parts of sums."""
        found = self._corrected(self.groups.rough, span)
        if any(_linear_rows(b, span.affine.columns) is not None for b in self.data.program.blocks):
            span, corrections = (span.extended(*found[:2]), found[2]) if found else (span, [])
            self.data = self.data.with_mains(_levelled(self.data, span, corrections))

    def level_kinks(self) -> None:
        """Make each inequality and kink constant that is so within its error. It counts by itself,
        however many others there are."""
        blocks = self.data.program.blocks
        own = {id(b.rows) for b in blocks if not (b.is_sum or b.is_equality or b.is_curved)}
        columns = self.span.affine.columns
        pairs = [(r, e) for r, e in self.data.pairs() if id(r) in own and r.columns == columns]
        if mains := _constant(pairs, self.span):
            self.data, self.level = self.data.with_mains(mains), max(self.level, 1.0)

    def _corrected(
        self, parts: list[Part], span: KnownSpan
    ) -> tuple[Array, Array, list[Correction]] | None:
        """The rows as they are read, their errors and the corrections; `None` for no decision."""
        if not (parts and span.affine.dim):
            return None
        rows, errors = map(mx.stack, zip(*(part.matrices() for part in parts), strict=True))
        if not _needs_decision(rows, errors, span):
            return None
        rows, errors = mx.dense(rows), mx.dense(errors)
        change, corrections = _change(rows, errors, span)
        self.level = max([self.level, *(each.level for each in corrections)])
        self.data = self.data.with_mains(_changed(parts, change, span))
        return rows + change, errors * max(self.level, 1.0), corrections


def _may_leave_directions(sure: list[Part], span: KnownSpan) -> bool:
    """Whether sure rows are few enough to factor, and do not plainly fix every unknown."""
    if not (sure and span.affine.dim):
        return False
    rows = mx.stack([part.matrices()[0] for part in sure])
    is_full = mx.column_norms(rows[mx.row_counts(rows) == 1]).all()
    return not is_full and rows.shape[0] * rows.shape[1] <= ENTRIES / 10


def _needs_decision(rows: Matrix, errors: Matrix, span: KnownSpan) -> bool:
    """Whether to take rows as a dense matrix. Large sparse ones are, if they seem dependent."""
    entries = rows.shape[0] * rows.shape[1]
    if mx.is_dense(rows) or entries <= (_LARGE if span.is_precise else ENTRIES):
        return True
    if not (mx.row_counts(errors).any() and _seem_dependent(rows, errors)):
        return False
    if entries > ENTRIES:
        warn_of_data(
            f"a sparse {rows.shape[0]} x {rows.shape[1]} matrix is singular within its precision, "
            "and too large to reduce. Its entries were read as doubles, as with precision=0. If it "
            "has a low rank, compute it in float64."
        )
    return entries <= ENTRIES


def _seem_dependent(rows: Matrix, errors: Matrix) -> bool:
    """Whether inverse iteration on the smaller Gram matrix finds a singular value near the error.
    Rows whose Gram matrix would not be sparse pass for independent."""
    share = float(np.linalg.norm(mx.row_norms(errors)) / np.linalg.norm(mx.row_norms(rows)))
    rows = mx.sparse(rows[:, np.flatnonzero(mx.column_norms(rows))])
    rows = rows if rows.shape[0] >= rows.shape[1] else mx.sparse(rows.T)
    if min(np.sum(mx.row_counts(rows) ** 2.0), rows.shape[1] ** 2) > ENTRIES:
        return False
    rows = mx.scale_rows(1 / mx.nonzero(mx.row_norms(rows)), rows)
    rows = mx.scale_columns(rows, 1 / mx.nonzero(mx.column_norms(rows)))
    shift = mx.diagonal(np.full(rows.shape[1], max(share**2, NONZERO * EPS)))
    solve = symmetric_inverse(rows.T @ rows + shift)
    weakest = solve(solve(mx.gaussian(rows.shape[1], 1)))
    least = np.linalg.norm(rows @ weakest) / np.linalg.norm(weakest)
    return bool(least <= 2 * DATA_SURELY_NONZERO * share)


def _change(rows: Array, errors: Array, span: KnownSpan) -> tuple[Array, list[Correction]]:
    """The change of the rows, and the corrections that make it. The first leaves out the columns
    of slack variables, which give any rows full rank."""
    change, found = np.zeros(rows.shape), []
    counts = np.count_nonzero(rows, axis=0)
    is_slack = ~errors.any(axis=0) & (counts > 0) & (2 * counts <= len(rows))
    passes: list[Array | bool] = [~is_slack] if is_slack.any() and errors.any() else []
    for seen in (*passes, True) if errors.any() or not span.is_precise else ():
        if (correction := span.correction(rows + change, errors, seen)) is not None:
            change += correction.change(rows + change)
            found.append(correction)
    return change, found


def _changed(parts: list[Part], change: Array, span: KnownSpan) -> dict[int, Rows]:
    ends = np.cumsum([len(part.places) for part in parts])[:-1]
    pairs = zip(parts, np.split(change, ends), strict=True)
    return {id(p.rows): _plus(p.rows, p.places, own, span) for p, own in pairs if own.any()}


def _plus(rows: Rows, index: Array, change: Array, span: KnownSpan) -> Rows:
    """The rows with a change, which was computed on a span, added to some rows of `main`."""
    places = mx.identity(rows.main.shape[0])[:, index]

    def added(matrix: Matrix, more: Array) -> Matrix:
        return mx.cheapest(
            mx.add(matrix, places @ (more if mx.is_dense(matrix) else mx.sparse(more)))
        )

    rounding = span.rounding(mx.dense(rows.main[index]))
    if rows.magnitude is None and rounding is None:
        return replace(rows, main=added(rows.main, change))
    sizes = added(rows.sizes, np.abs(change) + (0 if rounding is None else rounding))
    return replace(rows, main=added(rows.main, change), magnitude=sizes)


def _linear_rows(block: Block, columns: int) -> Rows | None:
    """The slope of a sum or a bound along the directions that no term's centered rows see."""
    if not (block.is_sum or block.terms) or len(block.rows) * block.rows.main.shape[1] > _LARGE:
        return None
    rows = block.rows
    if terms := tuple(filter(ignores_shifts, block.terms)) if columns == 1 else ():
        slopes = [np.full(len(term.rows), 1 / term.atom.width) for term in terms]
        rows = jacobian(replace(block, terms=terms), slopes)
    return rows if rows.columns == 1 and rows.norms.any() else None


def _levelled(data: Data, span: KnownSpan, corrections: list[Correction]) -> dict[int, Rows]:
    """The linear parts without those slopes along the span that are only error.

    Such a part is mostly a sum of the terms' rows, as −yᵀX is, and may cancel their slopes exactly.
    So it is corrected as they were.
    """
    mains, columns = {}, span.affine.columns
    errors = {id(rows): own for rows, own in data.pairs()}

    def by_column(matrix: Matrix) -> Array:
        table = mx.dense(matrix).reshape(matrix.shape[0], -1, columns)
        return table.transpose(0, 2, 1).reshape(-1, table.shape[1])

    for block in data.program.blocks if span.affine.dim else ():
        if (rows := _linear_rows(block, columns)) is None:
            continue
        slopes, own = by_column(rows.main), by_column(errors[id(block.rows)].main)
        change, is_idle = np.zeros(slopes.shape), ~span.sees(slopes, own)[:, None]
        for correction in corrections:
            change += correction.change(slopes + change) * is_idle
        change -= span.free_part(slopes + change) * is_idle
        flat = change.reshape(len(rows), columns, -1).transpose(0, 2, 1).reshape(len(rows), -1)
        if flat.any():
            mains[id(block.rows)] = _plus(
                block.rows, np.arange(len(rows)), flat, KnownSpan.whole(1)
            )
    return mains


def new_equations(data: Data, span: KnownSpan) -> Program:
    """Of a program's one block of equations, those that fix new directions of the span."""
    data, columns = alike(data, span)
    ((rows, errors),), span = data.pairs(), span.over(data.program.width, columns)
    if span.affine.is_whole or rows.main.shape[0] * rows.main.shape[1] > ENTRIES:
        return data.program
    kept = span.independent(mx.dense(rows.main), mx.dense(errors.main))
    return data.program.with_blocks([Block.equations(rows.take_shared(kept))])


def levelled(data: Data, span: KnownSpan) -> Program:
    """Constraints in which each row that is constant on the span within its error is exactly so."""
    data = Data(data.program.expanded(), data.errors and data.errors.expanded())
    return data.with_mains(_constant(data.pairs(), span.over(data.program.width, 1))).program


def _constant(pairs: Iterable[tuple[Rows, Rows]], span: KnownSpan) -> dict[int, Rows]:
    """Rows, each given with its errors, without the slopes on a span that are only error."""
    mains = {}
    for rows, errors in pairs if span.affine.dim else ():
        if rows.main.shape[0] * rows.main.shape[1] <= ENTRIES / 10:
            main = mx.dense(rows.main)
            idle = span.free_part(main) * ~span.sees(main, mx.dense(errors.main))[:, None]
            if idle.any():
                mains[id(rows)] = _plus(rows, np.arange(len(main)), -idle, span)
    return mains


def varying(rows: Rows, span: KnownSpan) -> Array:
    """Which rows change on a span by more than its own error."""
    span = span.over(span.affine.size, rows.columns if rows.columns == span.affine.columns else 1)
    main = mx.repeated(rows.main, rows.columns // span.affine.columns)
    if span.is_precise or main.shape[0] * main.shape[1] > ENTRIES / 10:
        return np.ones(len(rows), dtype=bool)
    main = mx.dense(main)
    # The rows that are asked about are mostly the data, and then no more precise.
    errors = np.abs(main) * span.slopes * (span.affine.basis.size - span.affine.basis.dim) ** 0.5
    errors = np.maximum(errors, np.abs(main) * (span.slopes > 0) * span.values)
    return span.sees(main, errors).repeat(span.affine.columns)
