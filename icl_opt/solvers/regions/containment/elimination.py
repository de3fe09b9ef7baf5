"""Constraints on the unknowns alone, from those that have extra coordinates too."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from icl_opt.certificates.elimination import without_radii
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Rows
from icl_opt.program import Constraints, Program
from icl_opt.tolerances import EPS, NONZERO

# Substitution makes the rows dense, and is done up to this many entries.
_ENTRIES = 10**7
# Each row that Fourier-Motzkin elimination makes will cost a linear program.
_ROWS = 2100


def without_defined_extras(program: Program) -> tuple[Program, Array]:
    """The constraints without the extras that equations or radii give; and the entries left."""
    (program, left), size = without_radii(program).trimmed(), program.size
    if not program.extra or program.height * program.width > _ENTRIES:
        return program, left
    parts = Constraints.of(program.expanded())
    equations = parts.equations.with_matrices(mx.dense)
    chosen = NullSpace(equations.with_matrices(lambda m: m[:, size:]), Judge()).independent
    if not len(chosen):
        return program, left
    pivots = equations.take(chosen)
    block = pivots.main[:, size:] / mx.row_norms(pivots.sizes[:, size:])[:, None]
    block = block / mx.nonzero(mx.column_norms(pivots.sizes[:, size:] != 0) * abs(block).max(0))
    basic = size + scipy.linalg.qr(block, mode="r", pivoting=True)[1][: len(chosen)]
    kept, inverse = np.delete(np.arange(program.width), basic), np.linalg.inv(pivots.main[:, basic])
    slopes, shifts = np.abs(inverse @ pivots.main[:, kept]), np.abs(inverse @ pivots.shift)

    def without(rows: Rows) -> Rows:
        main, sizes = mx.dense(rows.main), mx.dense(rows.sizes)
        weights = main[:, basic] @ inverse
        sizes = sizes + np.abs(weights) @ pivots.sizes
        # What rounding leaves of a slope on an eliminated coordinate is passed on with it.
        magnitude = sizes[:, kept] + sizes[:, basic] @ slopes
        noise = rows.noise + np.abs(weights) @ pivots.rounding(np.zeros(program.width))
        noise = noise + EPS * (np.abs(rows.shift) + sizes[:, basic] @ shifts)
        main = main[:, kept] - weights @ pivots.main[:, kept]
        main[:, size:] = mx.chopped(main[:, size:], NONZERO * EPS * magnitude[:, size:])
        return Rows(main, rows.shift - weights @ pivots.shift, 1, noise, magnitude)

    rest = equations.take(np.delete(np.arange(len(equations)), chosen))
    result = parts._replace(equations=rest).program(program)
    result, used = result.with_rows(without, extra=len(kept) - size).trimmed()
    return result, left[kept[used]]


def projected(program: Program) -> Program | None:
    """The same without any extra coordinate, if only linear inequalities hold them, and few.

    This is Fourier-Motzkin elimination with Chernikov's rule: after k steps, a sum of more than
    k + 1 rows is redundant (Schrijver, "Theory of Linear and Integer Programming", 12.2).
    """
    parts, size = Constraints.of(program.expanded()), program.size
    rows = parts.inequalities
    others = parts._replace(inequalities=rows.take(np.arange(0))).program(program)
    if others.used()[size:].any() or len(rows) > _ROWS:
        return None
    extras, sizes = mx.dense(rows.main[:, size:]), mx.dense(rows.sizes[:, size:])
    weights = np.eye(len(rows))
    for step in range(1, program.extra + 2):
        time_left()
        slopes = mx.chopped(weights @ extras, NONZERO * EPS * (weights @ sizes))
        ups, downs = (slopes > 0).sum(axis=0), (slopes < 0).sum(axis=0)
        if not (ups + downs).any():
            break
        growth = np.where(ups + downs, ups * downs - ups - downs, np.inf)
        if len(weights) + growth.min() > _ROWS:
            return None
        column = slopes[:, growth.argmin()]
        above, below = (
            weights[side] / abs(column[side, None]) for side in (column > 0, column < 0)
        )
        sums = (above[:, None] + below[None]).reshape(-1, len(rows))
        weights = np.vstack([weights[column == 0], sums[mx.row_counts(sums) <= step + 1]])
    rows = rows.mapped(Mix(weights)) if len(weights) else rows.take(np.arange(0))
    return on_unknowns(parts._replace(inequalities=rows).program(program))


def on_unknowns(program: Program) -> Program:
    """Constraints in which no extra coordinate has a part, without those columns."""
    if not program.extra:
        return program
    return program.with_rows(
        lambda rows: rows.expanded().with_matrices(lambda m: m[:, : program.size]), extra=0
    )
