"""Sizes of rows and columns that do not depend on the units that the user chose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.program import Block, Program

_ROUNDS = 12


def by_group(values: Array, width: int) -> Array:
    """Each entry replaced by the largest of its group."""
    return values if width == 1 else np.repeat(values.reshape(-1, width).max(axis=1), width)


def share(block: Block, rows: Rows) -> int:
    """How many of `rows` in a row share one unit: a constraint's group, or all of a data set."""
    return block.atom.width if rows is block.rows and block.atom.is_constraint else len(rows)


@dataclass(frozen=True)
class Units:
    """The typical coefficient of each unknown, and the typical value of each extra coordinate."""

    main: Array
    extra: Array

    @staticmethod
    def of(program: Program, hint: Array) -> Units:
        """Balance the rows and columns of `program`; `hint` is one more row."""
        main = _balance(program, hint)
        links = [
            (by_group(_lengths(rows, main), share(block, rows)), rows)
            for block in program.blocks
            for rows in block.all_rows()
            if program.extra
        ]
        return Units(main, extra_sizes(program.extra, links, [1] * len(links)))

    def sizes(self, rows: Rows, width: int) -> Array:
        """The length of each row, alike for each `width` of them, and never 0."""
        lengths = _lengths(rows, self.main)
        if rows.extra is not None:
            lengths = np.hypot(lengths, mx.row_norms(mx.scale_columns(rows.extra, self.extra)))
        return mx.nonzero(by_group(lengths, width))

    def per_row(self, columns: int) -> Array:
        """The units of the rows of the unknowns, read as a matrix with `columns` columns."""
        return self.main.reshape(-1, columns).max(axis=1)


def _lengths(rows: Rows, units: Array) -> Array:
    units = units.reshape(-1, rows.columns).max(axis=1)
    return np.repeat(np.sqrt(mx.squares(rows.main) @ units**-2.0), rows.columns)


def _balance(program: Program, hint: Array) -> Array:
    lines: list[Matrix] = [hint[None, :] ** 2]
    for block in program.blocks:
        for rows in block.all_rows():
            if rows is block.rows and block.is_sum:
                continue  # a linear cost may be nothing but cancellation
            squares = mx.squares(rows.main)
            mixing = mx.row_counts(rows.main) > 1  # a bound says nothing about units
            if share(block, rows) == 1 and rows.columns == 1:
                lines.append(squares[np.flatnonzero(mixing)])
            else:
                lines.append(np.repeat(squares.T @ mixing.astype(float), rows.columns)[None, :])
    table = mx.stack(lines)
    present = (table != 0).astype(float)
    across, down = present @ np.ones(program.size), present.T @ np.ones(table.shape[0])
    squared = np.ones(program.size)
    for _ in range(_ROUNDS if np.count_nonzero(across) > 1 else 1):
        weights = across / mx.nonzero(table @ (1 / squared))
        squared = mx.nonzero(table.T @ weights / mx.nonzero(down))
    return np.sqrt(squared)


def extra_sizes(count: int, links: Sequence[tuple[Array, Rows]], widths: Sequence[int]) -> Array:
    """Typical values of `count` extra coordinates, from the sizes of the rows that they enter.

    `links` pairs rows with the size of the rest of each; `widths` says how many share a size.
    """
    values = np.zeros(count)
    linked = [
        (s, rows, w) for (s, rows), w in zip(links, widths, strict=True) if rows.extra is not None
    ]
    for use_shifts in (False, False, False, True, True):
        if values.all():
            break
        logs, counts = np.zeros(count), np.zeros(count)
        for sizes, rows, width in linked:
            assert rows.extra is not None
            known = np.maximum(sizes, mx.row_norms(mx.scale_columns(rows.extra, values)))
            known = by_group(np.maximum(known, np.abs(rows.shift) * use_shifts), width)
            entries = rows.extra.tocoo()
            usable = (known[entries.row] > 0) & (entries.data != 0)
            ratios = known[entries.row[usable]] / np.abs(entries.data[usable])
            logs += np.bincount(entries.col[usable], np.log(ratios), count)
            counts += np.bincount(entries.col[usable], minlength=count)
        fresh = (values == 0) & (counts > 0)
        values[fresh] = np.exp(logs[fresh] / counts[fresh])
    return mx.nonzero(values)
