"""The null space of equations that are held as rows: its dimension, and what is constant on it.

Rows with one unknown and unknowns with one row are peeled off first, which takes no arithmetic
and so no decision. Only the core that is left is factored.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import column_scales
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.reduction import Reduction, solve_upper
from icl_opt.geometry.rows import Pick, Rows
from icl_opt.tolerances import EPS, SURELY_NONZERO, SURELY_ZERO

_SAMPLES = 4
# Up to this many entries, all equations compete for a place among the independent ones. A larger
# set keeps those that were peeled off.
_SMALL = 10**6
# The most by which the noise of an equation counts against it.
_BLUR = 1e5


def _singletons(pattern: Matrix, sure: Matrix, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Take out, until none is left, the rows with one entry among `columns`, and those columns.

    `pattern` has the entries that may not be 0, and `sure` those that are not. `rows` and
    `columns` are masks of what is still there, and are changed in place.
    """
    taken_rows, taken_columns = [np.zeros(0, dtype=int)], [np.zeros(0, dtype=int)]
    numbers = np.arange(len(columns), dtype=float)
    while True:
        left = 1.0 * columns
        single = np.flatnonzero(rows & (pattern @ left == 1) & (sure @ left == 1))
        if not len(single):
            return np.concatenate(taken_rows), np.concatenate(taken_columns)
        found, first = np.unique((pattern @ (numbers * columns))[single], return_index=True)
        taken_rows.append(single[first])
        taken_columns.append(found.astype(int))
        rows[taken_rows[-1]] = columns[taken_columns[-1]] = False


def _factored(main: Array, sizes: Array, judge: Judge) -> tuple[Reduction, Array]:
    """The reduction of rows whose entries have these magnitudes, and the columns' divisors in it.

    The error of a blurred entry can be charged to its column or to its row. Either overstates the
    error of the other entries there, so a pivot is real if one of the two shows it.
    """
    by_columns, by_rows = mx.row_weights(main, sizes), 1 / mx.nonzero(mx.row_norms(sizes))
    ratios = by_columns / by_rows
    differ = ratios.max(initial=0.0) > SURELY_ZERO * ratios.min(initial=np.inf)
    found = []
    for weights in (by_columns[:, None], by_rows[:, None])[: 1 + differ]:
        lengths, trial = mx.nonzero(mx.column_norms(weights * sizes)), Judge(judge.level)
        reduction = Reduction(weights * main / lengths, np.ones(len(lengths)), trial)
        found.append((reduction, lengths, trial.close))
        if reduction.rank == min(main.shape) and not trial.close:
            break
    best, lengths, _ = max(found, key=lambda each: each[0].rank)
    close = {what for reduction, _, calls in found if reduction.rank == best.rank for what in calls}
    judge.close += close - set(judge.close)
    return best, lengths


class NullSpace:
    """The directions that change none of `equations`.

    Args:
        others: Rows that will be asked about. They share in the choice of units.

    Attributes:
        rank: That of the equations.
    """

    def __init__(self, equations: Rows, judge: Judge, others: Matrix | None = None) -> None:
        equations = equations.expanded()
        height, width = equations.main.shape
        # A computed 0 is as uncertain as any entry, and a triangular factor may be singular.
        clear = equations.main
        if equations.magnitude is not None:
            clear = mx.chopped(clear, SURELY_NONZERO * EPS * equations.magnitude)
        pattern, sure = (equations.sizes != 0).astype(float), (clear != 0).astype(float)
        rows, columns = np.ones(height, dtype=bool), np.ones(width, dtype=bool)
        bounds, _ = _singletons(pattern, sure, rows, columns)
        self._moving = np.flatnonzero(columns)
        self._solved, self._defining = _singletons(pattern.T, sure.T, columns, rows)
        rows &= pattern @ (1.0 * columns) > 0
        self._core = np.flatnonzero(columns & (pattern.T @ (1.0 * rows) > 0))
        self._core_rows = np.flatnonzero(rows)
        self._peeled = np.concatenate([bounds, self._defining])

        self._scales = np.ones(width)
        if len(self._core) or others is not None:
            known = abs(clear if others is None else mx.stack([clear, others]))
            self._scales[self._moving] = column_scales(known[:, self._moving])
        self._equations, self._clear = equations, clear
        main, sizes = (
            mx.dense(matrix[self._core_rows][:, self._core]) * self._scales[self._core]
            for matrix in (equations.main, equations.sizes)
        )
        self._reduction, lengths = _factored(main, sizes, judge)
        self._lengths = lengths / self._scales[self._core]
        self.rank = len(self._peeled) + self._reduction.rank

    @property
    def independent(self) -> Array:
        """As many of the equations as their rank, which imply the others as sharply as any do."""
        equations, q, kept = self._equations, self._reduction.q, self._core_rows
        if self.rank == len(equations):
            return np.arange(self.rank)
        if len(equations) * len(self._scales) <= _SMALL:
            scales = column_scales(abs(self._clear))
            main, sizes = (mx.dense(m) * scales for m in (equations.main, equations.sizes))
            lengths = mx.nonzero(mx.row_norms(sizes))
            rounding = EPS * lengths * (np.median(np.abs(equations.shift) / lengths) or 1.0)
            blur = np.minimum(1 + equations.noise / rounding, _BLUR)
            found = Reduction((main / (lengths * blur)[:, None]).T, 1 / blur)
            if found.rank == self.rank:
                return np.sort(found.basic)
        if q.shape[1] < len(q):
            kept = kept[Reduction(q.T, np.ones(len(q))).basic]
        return np.sort(np.concatenate([self._peeled, kept]))

    def samples(self, random: Array | None = None) -> tuple[Array, Array]:
        """Random directions as columns, and a random error of the size that each may have."""
        width, reduction = len(self._scales), self._reduction
        random = mx.gaussian(width, _SAMPLES) if random is None else random
        directions, errors = np.zeros((2, *random.shape))
        directions[self._moving] = (self._scales[:, None] * random)[self._moving]
        core = reduction.null(random[self._core[reduction.free]])
        directions[self._core] = core / self._lengths[:, None]
        noise = mx.gaussian(reduction.rank, random.shape[1], 1) * mx.column_norms(core)
        noise = solve_upper(reduction.triangle, EPS * noise / math.sqrt(max(reduction.rank, 1)))
        errors[self._core[reduction.basic]] = noise / self._lengths[reduction.basic, None]
        if len(self._solved):
            rows = self._equations.mapped(Pick(len(self._equations), self._defining))
            solve = splu(sp.csc_array(rows.main[:, self._solved]), "NATURAL", 0.0).solve
            directions[self._solved] = 0.0
            directions[self._solved] = -solve(rows.linear(directions))
            noise = EPS * rows.terms(directions) * mx.gaussian(len(rows), random.shape[1], 2)
            errors[self._solved] = solve(noise - rows.linear(errors))
        return directions, errors

    def moves(self, rows: Rows, judge: Judge) -> Array:
        """Which of `rows` change along some direction."""
        directions, errors = self.samples()
        noise = mx.rms(rows.linear(errors)) + EPS * mx.rms(rows.terms(directions))
        return judge.positive(mx.rms(rows.linear(directions)), noise, "a row's slope")
