"""Sorting a program's rows by the part that they take in decisions on its rank."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.atoms import LogSumExp, RiskSets
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.precision.errors import Data
from icl_opt.precision.span import KnownSpan
from icl_opt.program import Term


class Part(NamedTuple):
    """Some of a program's rows, as they take part in one decision.

    Attributes:
        places: Those rows of `rows.main`.
        width: If above 1, the loss ignores a common shift of each group of so many rows.
    """

    rows: Rows
    errors: Rows
    places: Array
    width: int = 1

    def matrices(self) -> tuple[Matrix, Matrix]:
        main, errors = self.rows.main[self.places], self.errors.main[self.places]
        if self.width == 1:
            return main, errors
        groups = mx.dense(main).reshape(-1, self.width, main.shape[1])
        return (groups - groups.mean(axis=1, keepdims=True)).reshape(main.shape), errors


class Groups(NamedTuple):
    """A program's rows, by how they take part.

    Attributes:
        exact: The equations with no error.
        equations: The others.
        rough: The arguments of atoms and the inequalities whose directions have an error.
        sure: Those whose directions have none: exact rows, and rows with one unknown.
    """

    exact: list[Part]
    equations: list[Part]
    rough: list[Part]
    sure: list[Part]


def alike(data: Data, span: KnownSpan) -> tuple[Data, int]:
    """The data with the same columns shared by all rows that are decided, and their number."""
    plain = {id(block.rows) for block in data.program.blocks if block.is_sum or block.terms}
    counts = {
        rows.columns
        for rows, errors in data.pairs()
        if id(rows) not in plain and (errors.norms.any() or not span.is_precise)
    }
    counts |= set() if span.affine.is_whole else {span.affine.columns}
    if len(counts) == 1 and not (data.program.extra and max(counts) > 1):
        return data, counts.pop()
    return Data(data.program.expanded(), data.errors and data.errors.expanded()), 1


def grouped(data: Data, span: KnownSpan) -> Groups:
    """Those of data on a span. If that is not precise, neither is any row with several unknowns."""
    columns, is_precise = span.affine.columns, span.is_precise
    errors = {id(rows): own for rows, own in data.pairs()}
    groups = Groups([], [], [], [])

    def add(group: list[Part], rows: Rows, marks: Array, width: int = 1) -> None:
        if marks.any() and rows.columns == columns:
            group.append(Part(rows, errors[id(rows)], np.flatnonzero(marks), width))

    def has_error(rows: Rows) -> Array:
        return np.asarray(mx.row_norms(errors[id(rows)].main) > 0)

    def sort(rows: Rows, width: int = 1) -> None:
        counts = mx.row_counts(mx.add(rows.absolute, errors[id(rows)].main))
        is_rough = mx.by_group((has_error(rows) | (not is_precise)) & (counts > 1), width)
        add(groups.rough, rows, is_rough, width)
        add(groups.sure, rows, ~is_rough & (mx.row_counts(rows.main) > 0), width)

    for block in data.program.blocks:
        if block.is_equality:
            add(groups.exact, block.rows, ~has_error(block.rows))
            add(groups.equations, block.rows, has_error(block.rows))
        elif not (block.is_sum or block.terms):
            sort(block.rows)
        for term in block.terms:
            sort(term.rows, term.atom.width if ignores_shifts(term) else 1)
    return groups


def ignores_shifts(term: Term) -> bool:
    """Whether a common shift of a group's arguments has a linear effect, and the term's rows do not
    show that by sharing their columns."""
    return isinstance(term.atom, LogSumExp | RiskSets) and term.rows.columns == 1
