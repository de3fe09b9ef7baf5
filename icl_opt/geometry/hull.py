"""The null space of equations that are held as rows: its dimension, and what is constant on it.

Rows with one unknown and unknowns with one row are peeled off first, which takes no arithmetic
and so no decision. Only the core that is left is factored.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import column_scales
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.reduction import Reduction, solve_upper
from icl_opt.geometry.rows import Pick, Rows
from icl_opt.geometry.sparse_basis import SparseBasis
from icl_opt.tolerances import EPS, SURELY_NONZERO, SURELY_ZERO

_SAMPLES = 4
# Up to this many entries, all equations compete for a place among the independent ones. A larger
# set keeps those that were peeled off.
_SMALL = 10**6
# Sparse equations that have more rows and columns than this are factored as sparse ones.
_LARGE = 200
# So many rounds of peeling cost about as much as a sparse factorization.
_LINKS = 30
# The most by which the noise of an equation counts against it.
_NOISIEST = 1e5


def _singletons(
    pattern: Matrix, sure: Matrix, rows: Array, columns: Array, least: int = 1
) -> tuple[Array, Array]:
    """Take out the rows with one entry among `columns`, and those columns, until `_LINKS` rounds
    have found fewer than `least`.

    `pattern` has the entries that may not be 0, and `sure` those that are not. `rows` and
    `columns` are masks of what is still there, and are changed in place.
    """
    taken_rows, taken_columns = [np.zeros(0, dtype=int)], [np.zeros(0, dtype=int)]
    numbers, lean = np.arange(len(columns), dtype=float), 0
    while True:
        time_left()
        left = 1.0 * columns
        single = np.flatnonzero(rows & (pattern @ left == 1) & (sure @ left == 1))
        lean += len(single) < least
        if not len(single) or lean > _LINKS:
            return np.concatenate(taken_rows), np.concatenate(taken_columns)
        found, first = np.unique((pattern @ (numbers * columns))[single], return_index=True)
        taken_rows.append(single[first])
        taken_columns.append(found.astype(int))
        rows[taken_rows[-1]] = columns[taken_columns[-1]] = False


def _factored(main: Array, sizes: Array, scales: Array, judge: Judge) -> tuple[Reduction, Array]:
    """The reduction of rows whose entries have these magnitudes, and the columns' divisors in it.

    The error of an inexact entry can be charged to its column or to its row, and that in the units
    `scales` or in the declared ones. Each overstates the error of some other entries, so a pivot is
    real if one of them shows it.
    """
    found, tried = [], list[Array]()
    by_rows = (1 / mx.nonzero(mx.row_norms(each)) for each in (sizes, sizes / scales))
    for weights in (each[:, None] for each in (mx.row_weights(main, sizes), *by_rows)):
        if any(np.ptp(np.log(weights / old)) <= np.log(SURELY_ZERO) for old in tried):
            continue
        tried.append(weights)
        lengths, trial = mx.nonzero(mx.column_norms(weights * sizes)), Judge(judge.level)
        reduction = Reduction(weights * main / lengths, np.ones(len(lengths)), trial)
        found.append((reduction, lengths, trial.close))
        if reduction.rank == min(main.shape) and not trial.close:
            break
    best, lengths, _ = max(found, key=lambda each: each[0].rank)
    close = {what for reduction, _, calls in found if reduction.rank == best.rank for what in calls}
    judge.close += close - set(judge.close)
    return best, lengths


class _DenseCore:
    """Equations in scaled unknowns, by QR with pivoting."""

    def __init__(self, main: Matrix, sizes: Matrix, scales: Array, judge: Judge) -> None:
        self._reduction, self.lengths = _factored(mx.dense(main), mx.dense(sizes), scales, judge)
        self.rank = self._reduction.rank

    @property
    def independent(self) -> Array:
        q = self._reduction.q
        return Reduction(q.T, np.ones(len(q))).basic if self.rank < len(q) else np.arange(len(q))

    def samples(self, random: Array) -> tuple[Array, Array]:
        reduction, lengths = self._reduction, self.lengths[:, None]
        directions, errors = reduction.null(random[reduction.free]), np.zeros(random.shape)
        noise = mx.gaussian(self.rank, random.shape[1], 1) * mx.column_norms(directions)
        noise = EPS * noise / math.sqrt(max(self.rank, 1))
        errors[reduction.basic] = solve_upper(reduction.triangle, noise)
        return directions / lengths, errors / lengths


class _SparseCore:
    """The same by sparse LU, where that leaves no doubt.

    Raises:
        LinAlgError: If rounding could make the basis singular, or a row outside it may be new.
    """

    lengths = 1.0

    def __init__(self, main: Matrix, sizes: Matrix) -> None:
        self._basis, self._sizes = SparseBasis(main), sizes
        self.rank, self.independent = self._basis.rank, self._basis.rows
        # Rounding changes a solution by as much as itself if the matrix is singular.
        values = mx.gaussian(main.shape[0], _SAMPLES) * mx.row_norms(sizes)[:, None]
        moves = self._basis.meet(values)
        error = mx.rms(self._basis.errors(moves, sizes, values))
        directions, errors = self.samples(mx.gaussian(main.shape[1], _SAMPLES))
        noise = mx.rms(sizes @ np.abs(errors)) + EPS * mx.rms(sizes @ np.abs(directions))
        is_regular = np.all(SURELY_ZERO * SURELY_NONZERO * error <= mx.rms(moves))
        if not (is_regular and np.all(mx.rms(main @ directions) <= SURELY_ZERO * noise)):
            raise np.linalg.LinAlgError("sparse elimination leaves the rank in doubt")

    def samples(self, random: Array) -> tuple[Array, Array]:
        directions = self._basis.null(random)
        return directions, self._basis.errors(directions, self._sizes)


class NullSpace:
    """The directions that change none of `equations`.

    Args:
        others: Rows that will be asked about. They share in the choice of units.
    """

    def __init__(self, equations: Rows, judge: Judge, others: Matrix | None = None) -> None:
        equations = equations.expanded()
        height, width = equations.main.shape
        # A computed 0 is as uncertain as any entry, and a triangular factor may be singular.
        clear = equations.significant
        pattern, sure = (equations.sizes != 0).astype(float), (clear != 0).astype(float)
        self._equations, self._clear = equations, clear
        self._factors: _DenseCore | _SparseCore
        if not mx.is_dense(pattern) and min(height, width) > _LARGE:
            # A long chain would be peeled one link at a time, and LU is faster at that.
            main, sizes, scales = self._peel(pattern, sure, others, 1 + width // _LARGE)
            with suppress(np.linalg.LinAlgError):
                is_large = main.shape[0] * main.shape[1] > _LARGE**2 / 8
                self._factors = (
                    _SparseCore(main, sizes) if is_large else _DenseCore(main, sizes, scales, judge)
                )
                return
        self._factors = _DenseCore(*self._peel(pattern, sure, others, 1), judge)

    def _peel(
        self, pattern: Matrix, sure: Matrix, others: Matrix | None, least: int
    ) -> tuple[Matrix, Matrix, Array]:
        """The core in scaled unknowns, its magnitudes, and the scales."""
        rows, columns = (np.ones(count, dtype=bool) for count in pattern.shape)
        bounds, _ = _singletons(pattern, sure, rows, columns, least)
        self._moving = np.flatnonzero(columns)
        self._solved, self._defining = _singletons(pattern.T, sure.T, columns, rows, least)
        rows &= pattern @ (1.0 * columns) > 0
        self._core = np.flatnonzero(columns & (pattern.T @ (1.0 * rows) > 0))
        self._core_rows = np.flatnonzero(rows)
        self._peeled = np.concatenate([bounds, self._defining])

        self._scales = np.ones(len(columns))
        if len(self._core) or others is not None:
            known = self._clear if others is None else mx.stack([self._clear, abs(others)])
            self._scales[self._moving] = column_scales(known[:, self._moving])
        main, sizes = (
            mx.scale_columns(matrix[self._core_rows][:, self._core], self._scales[self._core])
            for matrix in (self._equations.main, self._equations.sizes)
        )
        return main, sizes, self._scales[self._core]

    @property
    def rank(self) -> int:
        """That of the equations."""
        return len(self._peeled) + self._factors.rank

    @property
    def independent(self) -> Array:
        """As many of the equations as their rank, which imply the others as sharply as any do."""
        equations = self._equations
        if self.rank == len(equations):
            return np.arange(self.rank)
        if len(equations) * len(self._scales) <= _SMALL and isinstance(self._factors, _DenseCore):
            used, scales = mx.column_norms(equations.sizes) > 0, column_scales(self._clear)
            main, sizes = (
                mx.dense(m)[:, used] * scales[used] for m in (equations.main, equations.sizes)
            )
            lengths = mx.nonzero(mx.row_norms(sizes))
            reaches = np.abs(equations.shift / lengths)[equations.shift != 0]
            rounding = EPS * lengths * (np.median(reaches) if len(reaches) else 1.0)
            noise = equations.noise + EPS * np.abs(equations.shift)
            error = np.minimum(1 + noise / rounding, _NOISIEST)
            found = Reduction((main / (lengths * error)[:, None]).T, 1 / error)
            if found.rank == self.rank:
                return np.sort(found.basic)
        return np.sort(np.concatenate([self._peeled, self._core_rows[self._factors.independent]]))

    def samples(self, random: Array | None = None) -> tuple[Array, Array]:
        """Random directions as columns, and a random error of the size that each may have."""
        if random is None:
            return self._own_samples
        directions, errors = np.zeros((2, *random.shape))
        directions[self._moving] = (self._scales[:, None] * random)[self._moving]
        core = self._scales[self._core, None] * self._factors.samples(random[self._core])
        directions[self._core], errors[self._core] = core
        if len(self._solved):
            rows = self._equations.mapped(Pick(len(self._equations), self._defining))
            solve = splu(sp.csc_array(rows.main[:, self._solved]), "NATURAL", 0.0).solve
            directions[self._solved] = 0.0
            directions[self._solved] = -solve(rows.linear(directions))
            noise = EPS * rows.terms(directions) * mx.gaussian(len(rows), random.shape[1], 2)
            errors[self._solved] = solve(noise - rows.linear(errors))
        return directions, errors

    @cached_property
    def _own_samples(self) -> tuple[Array, Array]:
        return self.samples(mx.gaussian(len(self._scales), _SAMPLES))

    def matching(self, moves: Array) -> Array:
        """The directions that agree with the columns of `moves` in the entries that are free."""
        weights = moves / self._scales[:, None]
        weights[self._core] *= np.reshape(self._factors.lengths, (-1, 1))
        return self.samples(weights)[0]

    @property
    def unfixed(self) -> Array:
        """The entries that may change along some direction."""
        directions, errors = self.samples()
        return np.flatnonzero(mx.rms(directions) > SURELY_ZERO * mx.rms(errors))

    def moves(self, rows: Rows, judge: Judge) -> Array:
        """Which of `rows` change along some direction (Freivalds's test)."""
        directions, errors = self.samples()
        sizes = np.abs(directions) + np.abs(errors)
        noise = mx.rms(rows.linear(errors)) + EPS * mx.rms(rows.terms(sizes))
        return judge.positive(mx.rms(rows.linear(directions)), noise, "a row's slope")


def null_space(equations: Rows, judge: Judge) -> NullSpace:
    """`NullSpace`, which is factored only once for the same rows."""
    return judge.once(equations.memo, NullSpace, lambda own: NullSpace(replace(equations), own))


def varying_rows(rows: Rows, equations: Rows, judge: Judge) -> Array:
    """Which rows change while the equations hold."""
    return NullSpace(equations, judge, rows.expanded().sizes).moves(rows, judge)
