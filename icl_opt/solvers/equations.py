"""Linear equations on the unknowns and the extra coordinates, and how a set takes them in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from icl_opt.errors import InfeasibleError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.flat import Flat
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rank import extend
from icl_opt.geometry.rows import Rows, Transform, stack_rows
from icl_opt.solvers.program import Program
from icl_opt.solvers.saddle import singletons
from icl_opt.tolerances import CANCELLED, CONFLICT, EPS, SURELY_NONZERO


@dataclass(frozen=True)
class Equations:
    """`rows = 0`, where the column of each unknown is known to EPS times its bulk."""

    rows: Rows
    bulk: Array
    extra_bulk: Array | float = 0.0

    @staticmethod
    def of(rows: Rows, transform: Transform | None = None, source: Rows | None = None) -> Equations:
        """`transform(rows) = 0` for rows of one size. `source` has their size before cancelling."""
        source = rows if source is None else source
        extra = 0.0 if source.extra is None else mx.column_norms(source.extra)
        bulk = np.repeat(mx.column_norms(source.main), source.columns)
        rows = rows if transform is None else rows.mapped(transform)
        # Rows that are less well known count for less, so that one threshold serves all.
        weighted = scaled(rows, np.broadcast_to(1 / np.asarray(rows.grain), len(rows)))
        return Equations(replace(weighted, grain=1.0), bulk, extra)

    @staticmethod
    def of_flat(flat: Flat) -> Equations:
        rows, units = flat.equations()
        shift, noise = -(rows @ flat.origin).ravel(), flat.blur(rows).ravel()
        return Equations(
            Rows(rows, shift, None, flat.columns, noise), np.repeat(units, flat.columns)
        )


def scaled(rows: Rows, factors: Array) -> Rows:
    """`rows` times `factors`. Columns that share their rows must share the factors too."""
    if rows.columns == 1:
        return rows.scaled(factors)
    main = mx.scale_rows(factors[:: rows.columns], rows.main)
    return replace(rows, main=main, shift=rows.shift * factors, noise=rows.noise * factors)


def combine(parts: Sequence[Equations]) -> Equations:
    bulk = np.sqrt(sum(part.bulk**2 for part in parts))
    extra = np.sqrt(sum(part.extra_bulk**2 for part in parts))
    return Equations(stack_rows([part.rows for part in parts]), bulk, extra)


def absorb(flat: Flat, equations: Equations, judge: Judge) -> tuple[Flat, Equations]:
    """The part of the flat where equations on w hold, and as few of them as say the same."""
    rows = equations.rows
    if not flat.shares(rows.columns):
        rows = rows.expanded()
    columns = rows.columns
    flat = flat.with_columns(columns)
    main, targets = rows.main, -rows.shift.reshape(-1, columns)
    noise = mx.column_norms(np.broadcast_to(rows.noise, len(rows)).reshape(-1, columns))
    if main.shape[0] > 2 * main.shape[1]:
        factor = mx.triangle(main, targets)
        main, targets = factor[:, :-columns], factor[:, -columns:]
    main, bulk = mx.dense(main), equations.bulk.reshape(-1, columns).max(axis=1)
    result, extension = flat.fit(main, targets, judge, bulk, noise)
    blur = mx.column_norms(result.blur(main))
    if extension.left is not None:
        rounding = EPS * (mx.column_norms(targets) + mx.column_norms(bulk[:, None] * result.origin))
        residual = mx.column_norms(main @ result.origin - targets)
        if np.any(residual > SURELY_NONZERO * (noise + blur + rounding)):
            raise InfeasibleError("no point meets all the equations.")
        # A multiplier that was rightly taken for 0 can still have moved a minimizer this far.
        if np.any(residual > CONFLICT * (noise + blur + rounding)):
            judge.doubt("some equations disagree by too little to tell from rounding")
    main = extension.reach(main)
    spread = np.tile(blur / math.sqrt(max(len(main), 1)), len(main))
    fewer = Rows(main, -(main @ result.origin).ravel(), None, columns, spread)
    return result, Equations(fewer, equations.bulk)


def eliminate(program: Program, equations: Equations, judge: Judge) -> tuple[Program, Equations]:
    """Solve the equations for as many extra coordinates as they settle.

    Returns the program in the coordinates that are left, and the equations that remain on w.
    """
    while equations.rows.extra is not None and equations.rows.extra.count_nonzero():
        bulk = np.broadcast_to(equations.extra_bulk, program.extra)
        pivot_rows, pivots = singletons(equations.rows.extra, 1e-3 * bulk)
        if len(pivots):
            change, equations = _by_pivots(equations, bulk, pivot_rows, pivots)
        else:
            change, equations = _by_factoring(equations, bulk, judge)
        assert change.extra is not None
        extra = change.extra.shape[1]
        program = program.with_rows(lambda rows, c=change: substitute(rows, c), extra=extra)  # type: ignore[misc]
    return program, replace(equations, rows=replace(equations.rows, extra=None))


def _scatter(places: Array, count: int) -> Matrix:
    """The map that puts a short vector at `places` of one with `count` entries."""
    entries = (np.ones(len(places)), (places, np.arange(len(places))))
    return sp.csr_array(entries, shape=(count, len(places)))


def _by_pivots(
    equations: Equations, bulk: Array, pivot_rows: Array, pivots: Array
) -> tuple[Rows, Equations]:
    rows, count = equations.rows.expanded(), len(bulk)
    assert rows.extra is not None
    entries = rows.extra[pivot_rows][:, pivots].diagonal()
    solve = _scatter(pivots, count) @ mx.diagonal(-1 / entries) @ _scatter(pivot_rows, len(rows)).T
    rest = np.delete(np.arange(count), pivots)
    noise = abs(solve) @ (rows.noise + EPS * np.abs(rows.shift))
    change = Rows(
        mx.cheapest(solve @ rows.main), solve @ rows.shift, _scatter(rest, count), 1, noise
    )
    others = rows.take(np.delete(np.arange(len(rows)), pivot_rows))
    assert others.extra is not None
    grown = np.hypot(equations.bulk, mx.column_norms(abs(others.extra) @ abs(change.main)))
    return change, Equations(substitute(others, change), grown, bulk[rest])


def _by_factoring(equations: Equations, bulk: Array, judge: Judge) -> tuple[Rows, Equations]:
    rows, count = equations.rows.expanded(), len(bulk)
    assert rows.extra is not None
    touched = np.flatnonzero(mx.column_norms(rows.extra))
    rest, units = np.delete(np.arange(count), touched), mx.nonzero(bulk[touched])
    block = mx.dense(rows.extra[:, touched]) / units
    extension = extend(Basis(len(touched)), block, np.ones(len(touched)), judge)
    known = np.column_stack([mx.dense(rows.main), rows.shift])
    reached = extension.reach(known)
    solved, growth = -extension.step(reached), 1 + 1 / extension.weakest
    bulk = np.hypot(equations.bulk, mx.column_norms(solved[:, :-1]))
    noise = float(np.linalg.norm(rows.noise + EPS * np.abs(rows.shift)))
    noise += EPS * float(np.linalg.norm(solved[:, -1]))
    floor = CANCELLED * np.append(equations.bulk, np.linalg.norm(rows.shift))
    solved = np.where(np.abs(solved) > floor, solved, 0.0) / units[:, None]
    free = mx.complement(extension.directions).T
    free = np.where(np.abs(free) > CANCELLED, free, 0.0) / units[:, None]
    place = _scatter(touched, count)
    extra = sp.hstack([_scatter(rest, count), place @ mx.sparse(free)], format="csr")
    change = Rows(
        place @ solved[:, :-1],
        place @ solved[:, -1],
        extra,
        1,
        place @ (noise * growth / units),
        growth,
    )
    left = (
        np.zeros((0, known.shape[1]))
        if extension.left is None
        else known - extension.left @ reached
    )
    remaining = Rows(left[:, :-1], left[:, -1], noise=noise / math.sqrt(max(len(left), 1)))
    return change, Equations(remaining, bulk)


def substitute(rows: Rows, change: Rows) -> Rows:
    """`rows` with their extra coordinates replaced by the values of `change`."""
    if rows.extra is None:
        return rows
    assert change.extra is not None
    weights, size = rows.extra, abs(rows.extra)
    magnitude = mx.add(abs(rows.matrix), size @ abs(change.main))
    main = chopped(mx.add(rows.matrix, weights @ change.main), magnitude)
    extra = mx.sparse(chopped(weights @ change.extra, size @ abs(change.extra)))
    rounding = EPS * (np.abs(rows.shift) + size @ np.abs(change.shift))
    noise = rows.noise + rounding + size @ np.broadcast_to(change.noise, len(change))
    lengths = mx.row_norms(main)
    cancelled = np.where(lengths > 0, mx.row_norms(magnitude) / mx.nonzero(lengths), 1.0)
    grain = np.maximum(rows.grain, np.where(size @ change.norms > 0, cancelled * change.grain, 1.0))
    shift = rows.shift + weights @ change.shift
    return Rows(mx.cheapest(main), shift, extra if extra.shape[1] else None, 1, noise, grain)


def chopped(matrix: Matrix, magnitude: Matrix) -> Matrix:
    """`matrix` with zeros where an entry is only what cancellation left of its `magnitude`."""
    if mx.is_dense(matrix):
        return np.where(np.abs(matrix) > CANCELLED * mx.dense(magnitude), matrix, 0.0)
    return mx.sparse(matrix.multiply(abs(matrix) - CANCELLED * mx.sparse(magnitude) > 0))
