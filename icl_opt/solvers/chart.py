"""Restricting a program to the free directions that it sees."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from icl_opt.atoms import Kink, LogSumExp
from icl_opt.errors import InfeasibleError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.flat import Flat
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.program import Block, Program, Term
from icl_opt.solvers.units import Units, by_group, share
from icl_opt.tolerances import EPS, NONZERO


@dataclass(frozen=True)
class Chart:
    """Coordinates a for the points `center + axes @ a` of a flat.

    Attributes:
        axes: Scaled so that the program's rows are well conditioned. With a flat of several
            columns they act on each column.
        directions: Orthonormal rows with the same span.
        rows: As few rows as see the same directions as the program's, and are as well known.
        bulk: The size of each column of those, before any cancellation.
        length: The size that a is expected to have, or `None` to guess it from the data.
    """

    flat: Flat
    center: Array
    axes: Matrix
    directions: Matrix
    units: Units
    rows: Matrix
    bulk: Array
    length: float | None = None

    @property
    def rank(self) -> int:
        return self.axes.shape[1] * self.flat.columns

    def point(self, a: Array) -> Array:
        return self.center + (self.axes @ a.reshape(-1, self.flat.columns)).ravel()


def agree(program: Program, flat: Flat) -> tuple[Program, Flat]:
    """The program and the flat read with one number of columns: several if both allow it."""
    terms = [term for block in program.blocks for term in block.terms]
    columns = terms[0].rows.columns if terms else 1
    if (
        columns > 1
        and flat.shares(columns)
        and not program.extra
        and all(block.is_sum for block in program.blocks)
        and all(term.rows.columns == columns for term in terms)
        and all(term.atom.width == 1 or term.atom == LogSumExp(columns) for term in terms)
    ):
        return program, flat.with_columns(columns)
    return program.with_rows(Rows.expanded), flat.with_columns(1)


def by_column(rows: Rows, columns: int) -> Matrix:
    """The main part of `rows` as rows that act on one column of the unknowns."""
    return rows.main if rows.columns == columns else mx.dense(rows.main).reshape(-1, columns).T


def shift_noise(rows: Rows, flat: Flat, point: Array) -> Array:
    """The noise in the values of `rows` at a point of the flat."""
    noise = rows.noise + EPS * np.abs(rows.shift)
    if point.any():
        magnitude = replace(rows, main=abs(rows.main)).linear(np.abs(point))
        noise = noise + EPS * rows.grain * magnitude
    if rows.columns == flat.columns:
        noise = noise + flat.blur(rows.main).ravel()
    return noise


def prune(program: Program, flat: Flat, judge: Judge) -> Program:
    """The program without what is constant on the flat. A broken constraint is an error."""
    if flat.columns > 1:
        return program

    point, rest = flat.point, np.zeros(program.extra)

    def stilled(rows: Rows) -> Rows:
        """The rows with no slope where they are constant, so that rounding cannot pass for one."""
        moves = flat.moves(rows.main, rows.grain, judge)
        if not rows.norms[~moves].any():
            return rows
        shift = np.where(moves, rows.shift, rows.shift + rows.linear(point))
        noise = np.where(moves, rows.noise, shift_noise(rows, flat, point))
        return replace(rows, main=mx.scale_rows(moves * 1.0, rows.main), shift=shift, noise=noise)

    def moving(rows: Rows, width: int) -> Array:
        lengths = rows.norms if rows.extra is None else rows.norms + mx.row_norms(rows.extra)
        return lengths.reshape(-1, width).max(axis=1) > 0

    blocks, constant = [], 0.0
    for block in program.blocks:
        block = block.with_rows(stilled)
        block = _fold(block, [moving(t.rows, t.atom.width) for t in block.terms], flat, rest)
        alive = moving(block.rows, block.atom.width)
        for term in block.terms:
            alive |= term.weights @ np.ones(term.weights.shape[1]) > 0
        still = block.take(np.flatnonzero(~alive)) if not alive.all() else None
        if still is not None and block.atom.is_constraint:
            _check(still, point, rest, flat, judge)
        elif still is not None:
            constant += Program(program.size, 0, (still,)).cost(point, rest)
        blocks.append(block.take(np.flatnonzero(alive)))
    if constant:
        blocks.append(Block(Kink.linear(), Rows(np.zeros((1, flat.size)), np.array([constant]))))
    return program.with_blocks(blocks)


def _fold(block: Block, moving: list[Array], flat: Flat, rest: Array) -> Block:
    """The block with the constant groups of its terms added to its shift."""
    terms: list[Term] = []
    shift, noise = block.rows.shift, block.rows.noise
    for term, moves in zip(block.terms, moving, strict=True):
        if not moves.all():
            still = term.take(np.flatnonzero(~moves))
            z, blur = still.rows.at(flat.point, rest), shift_noise(still.rows, flat, flat.point)
            if term.atom.restricted:  # on the edge of the domain, rounding is not room
                z = np.where(z <= NONZERO * blur, 0.0, z)
            with np.errstate(all="ignore"):
                values = still.atom.value(z)
                spread = np.nan_to_num(np.abs(still.atom.value(z + blur) - values), posinf=0.0)
            if np.isinf(values).any():
                raise InfeasibleError("the loss or a constraint is infinite on the whole set.")
            shift = shift + still.weights @ values
            noise = noise + still.weights @ (spread + EPS * np.abs(values))
        if moves.any():
            terms.append(term.take(np.flatnonzero(moves)))
    if shift is block.rows.shift:
        return block
    return replace(block, rows=replace(block.rows, shift=shift, noise=noise), terms=tuple(terms))


def _check(block: Block, point: Array, rest: Array, flat: Flat, judge: Judge) -> None:
    width = block.atom.width
    # The noise of one value is estimated from few samples, so allow it more room.
    noise = 10 * by_group(shift_noise(block.rows, flat, point), width)[::width]
    if judge.positive(-block.atom.margin(block.at(point, rest)), noise, "a violation").any():
        raise InfeasibleError("no point meets all the constraints.")


def make_chart(program: Program, flat: Flat, judge: Judge) -> Chart:
    """The chart of the free directions that change any row of `program`."""
    columns, height = flat.columns, flat.basis.size
    units = Units.of(program, np.repeat(flat.units, columns))
    parts, bulk, bounded = [np.zeros((0, height))], np.zeros(height), np.zeros(height, dtype=bool)
    for block in program.blocks:
        for rows in block.all_rows():
            main = by_column(rows, columns)
            if not rows.norms.any():
                continue
            sizes, grain = (
                units.sizes(rows, share(block, rows)),
                np.broadcast_to(rows.grain, len(rows)),
            )
            main = mx.scale_rows(np.resize(1 / sizes[:: rows.columns], main.shape[0]), main)
            bulk = np.hypot(bulk, mx.column_norms(main))
            parts.append(mx.scale_rows(np.resize(1 / grain[:: rows.columns], main.shape[0]), main))
            if flat.is_whole:
                bounded |= abs(main).T @ (mx.row_counts(main) == 1).astype(float) > 0
    if flat.is_whole and np.all(bounded | (bulk == 0)):
        # Every unknown has a row of its own, so nothing is gained by mixing them.
        directions = mx.diagonal(np.ones(height))[np.flatnonzero(bounded)]
        axes = mx.sparse(mx.scale_columns(directions, 1 / units.per_row(columns)).T)
        own = mx.scale_columns(directions, units.per_row(columns))
        return Chart(flat, flat.point, axes, directions, units, own, mx.column_norms(own))
    parts = [mx.shortened(part) if part.shape[0] > 4 * height else part for part in parts]
    stacked = mx.shortened(mx.stack(parts))
    extension = flat.split(stacked, bulk, judge)
    axes = extension.step(np.eye(extension.rank))
    return Chart(
        flat, flat.point, axes, extension.directions, units, extension.reach(stacked), bulk
    )
