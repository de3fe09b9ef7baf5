"""The errors that imprecise data give to a program, and pass on to a set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Program
from icl_opt.tolerances import EPS


class Precision(NamedTuple):
    """How well the data that cut out a set were known.

    Attributes:
        slopes: For each unknown, the error of a unit combination of their rows, as a share of the
            unknown's column. It is 0 for a column of whole numbers.
        values: The relative error of their values, which takes the place of EPS in the set's noise.
        is_guess: Whether that rests on a few numbers, which may only happen to fit in float32.
    """

    slopes: Array
    values: float
    is_guess: bool = False


def coarser(first: Precision | None, second: Precision | None) -> Precision | None:
    """That of two sets' intersection. `None` stands for doubles."""
    if first is None or second is None:
        return first or second
    slopes, values = np.maximum(first.slopes, second.slopes), max(first.values, second.values)
    return Precision(slopes, values, first.is_guess and second.is_guess)


class Data(NamedTuple):
    """A program, and the same with the error of each entry in its place; `None` for doubles.

    Attributes:
        is_guess: See `Precision`.
    """

    program: Program
    errors: Program | None = None
    is_guess: bool = False

    @staticmethod
    def between(program: Program, twin: Program | None, precision: float) -> Data:
        """The program with the errors that a twin shows, whose data were moved by their precision.

        This is the perturbation method of La Porte and Vignes (Numerische Mathematik 23, 1974). It
        follows errors through sums and products, so that P − I is known as well as P is.
        """
        own, others = list(program.all_rows()), [] if twin is None else list(twin.all_rows())
        if list(map(_layout, own)) != list(map(_layout, others)):  # a rule saw the change
            return Data(program, program.with_rows(lambda rows: _share(rows, precision)))
        errors = {
            id(a): Rows.declared(abs(mx.add(a.main, -b.main)), np.abs(a.shift - b.shift), a.columns)
            for a, b in zip(own, others, strict=True)
        }
        return Data(program, program.with_rows(lambda rows: errors[id(rows)]))

    @staticmethod
    def of_set(program: Program, precision: Precision | None, point: Array) -> Data:
        """The constraints of a set that has this precision and this point."""
        if precision is None:
            return Data(program)
        slopes, x = np.pad(precision.slopes, (0, program.extra)), np.zeros(program.width)
        x[: len(point)] = point[: program.width]

        def errors(rows: Rows) -> Rows:
            shares = mx.group_maxima(slopes, rows.columns) * rows.main.shape[0] ** 0.5
            main = mx.scale_columns(rows.sizes, shares)
            return Rows.declared(main, precision.values / EPS * rows.rounding(x), rows.columns)

        return Data(program, program.with_rows(errors), precision.is_guess)

    def pairs(self) -> Iterator[tuple[Rows, Rows]]:
        """All rows, each with their errors."""
        errors = self.errors or self.program.with_rows(lambda rows: _share(rows, 0.0))
        return zip(self.program.all_rows(), errors.all_rows(), strict=True)

    def with_mains(self, mains: dict[int, Rows]) -> Data:
        """The data with other rows in place of those with these ids."""
        program = self.program.with_rows(lambda rows: mains.get(id(rows), rows))
        return self._replace(program=program) if mains else self

    def precision(self, point: Array) -> Precision | None:
        """What a set that these data cut out, near a point of its unknowns, inherits of them."""
        if self.errors is None:
            return None
        size, width = self.program.size, self.program.width
        x = np.append(point[:size], np.full(width - size, mx.largest(point[:size])))
        slopes, values = np.zeros(size), 0.0
        plain = {id(block.rows) for block in self.program.blocks if block.is_sum or block.terms}
        sums = {id(b.rows) for b in self.program.blocks if b.is_sum}  # their constants cut nothing
        for rows, errors in self.pairs():
            near = x if rows.terms(x).any() else np.ones(width)
            terms = np.linalg.norm(rows.terms(near) + np.abs(rows.shift)) or np.inf
            error = errors.terms(near) + errors.shift * (id(rows) not in sums)
            values = max(values, float(np.linalg.norm(error) / terms))
            if id(rows) not in plain:
                shares = mx.column_norms(errors.main) / mx.nonzero(mx.column_norms(rows.main))
                shares = shares.repeat(rows.columns)[:size] / rows.main.shape[0] ** 0.5
                slopes = np.maximum(slopes, shares)
        return Precision(slopes, values, self.is_guess) if values or slopes.any() else None

    def column_errors(self, columns: int) -> Array:
        """For the rows of the terms, which share so many columns: the relative error of each of
        their columns, and then that of their constants."""
        own, shares = {id(term.rows) for term in self.program.terms}, []
        for rows, errors in (pair for pair in self.pairs() if id(pair[0]) in own):
            ratios = mx.column_norms(errors.main) / mx.nonzero(mx.column_norms(rows.main))
            last = np.linalg.norm(errors.shift) / (np.linalg.norm(rows.shift) or 1.0)
            shares.append(np.append(mx.group_maxima(ratios.repeat(rows.columns), columns), last))
        return np.max([np.zeros(self.program.width // columns + 1), *shares], axis=0)

    @property
    def rules(self) -> Data:
        """The constraints alone."""
        return Data(self.program.rules, self.errors and self.errors.rules, self.is_guess)


def _layout(rows: Rows) -> tuple[tuple[int, int], int]:
    return rows.main.shape, rows.columns


def _share(rows: Rows, share: float) -> Rows:
    main = share * rows.absolute if share else mx.zeros(*rows.main.shape)
    return Rows.declared(main, share * np.abs(rows.shift), rows.columns)
