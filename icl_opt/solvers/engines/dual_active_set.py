"""A guess at the nearest point of a set, in a metric whose weights may span any range.

This is the dual active-set method of Goldfarb and Idnani (Mathematical Programming 27, 1983):
start at the target, and hold one violated row after another. A curved constraint enters by its
tangent planes (Kelley, Journal of SIAM 8, 1960). The held rows are solved for the unknowns that are
cheapest to move. That keeps the reduced Hessian near the identity, where a solver would see only
the heaviest weights.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.certificates import check
from icl_opt.certificates.state import Guess, State
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.reduction import solve_upper
from icl_opt.geometry.rows import Rows
from icl_opt.program import Constraints, Program
from icl_opt.solvers.engines.least_distance import least_distance
from icl_opt.tolerances import BALANCED, DEPENDENT, EPS, SOLVER, SURELY_ZERO

# Up to this many unknowns the method is faster than a solver, whatever the weights.
SMALL = 200
# A basic unknown gives way to one that moves it this much more cheaply.
_GAIN = 1e3
# So many of the most violated rows are compared by the distance that they ask for.
_CANDIDATES = 16
# Tangent planes are added until a curved constraint holds to this share of its terms.
_CURVED = 1e-10


class _Cut(NamedTuple):
    """`normal @ move + value ≤ 0`, which the multipliers `y` make of a block."""

    normal: Array
    value: float
    block: int
    y: Array


def _sizes(left: Array, right: Array) -> Array:
    """`left @ abs(right)`, at the cost of the columns of `left` that are not 0."""
    seen = np.flatnonzero(np.atleast_2d(left).any(axis=0))
    return left[..., seen] @ np.abs(right[seen])


class _Tableau:
    """The move from the target, as `table @ v + base`.

    Each entry of v is the value of an equation, of a held cut, or of a free entry of the move.

    Attributes:
        places: Those of the equations.
        entries: For each place the entry of the move that is free there, or −1.
    """

    def __init__(self, equations: Rows, weights: Array) -> None:
        width, self.weights = len(weights), weights
        self.table, self.base, self.entries = np.eye(width), np.zeros(width), np.arange(width)
        self.normals, self.values = np.zeros((width, width)), np.zeros(width)
        self.cuts: dict[int, _Cut] = {}
        errors = SURELY_ZERO * EPS * mx.dense(equations.sizes)
        rows = zip(mx.dense(equations.main), equations.shift, errors, strict=True)
        self.places = [
            self._hold(row, value, self._untied(row, error)) for row, value, error in rows
        ]
        self._factor()

    @property
    def free(self) -> Array:
        return np.flatnonzero(self.entries >= 0)

    @property
    def is_cut(self) -> Array:
        return np.isin(np.arange(len(self.entries)), list(self.cuts))

    def reduced(self, normals: Array) -> Array:
        """Rows over the move, as rows over v."""
        rows, sizes = normals @ self.table, _sizes(np.abs(normals), self.table)
        # Held rows that are nearly dependent pass their rounding on many times over.
        inherited = _sizes(_sizes(np.abs(rows), self.normals), self.table)
        return mx.chopped(rows, SOLVER * sizes + DEPENDENT * EPS * inherited * (self.entries >= 0))

    def _untied(self, normal: Array, error: Array) -> Array:
        """`reduced`, for a row whose `error` must not tie a light unknown to a heavy one."""
        row, weights = self.reduced(normal), self.weights[self.entries] * (self.entries >= 0)
        is_clear = np.abs(row) > _sizes(error, self.table)
        is_light = (weights > 0) & (_GAIN * weights < mx.largest(weights[is_clear]))
        return row * (is_clear | ~is_light)

    def _pivot(self, row: Array, value: float, place: int) -> None:
        """Let `row @ v + value` take a place in v."""
        column = self.table[:, place] / row[place]
        changed = np.flatnonzero(column)
        part = self.table[changed]
        self.table[changed] = mx.chopped(
            part - np.outer(column[changed], row), SOLVER * np.abs(part)
        )
        self.table[:, place], self.base = column, self.base - column * value

    def _release(self, entry: int, place: int) -> None:
        self._pivot(self.table[entry].copy(), float(self.base[entry]), place)
        self.table[entry], self.base[entry] = np.arange(len(self.entries)) == place, 0.0
        self.entries[place] = entry

    def _hold(self, normal: Array, value: float, row: Array) -> int:
        free = self.free
        place = int(free[np.argmax(np.abs(row[free]) / self.weights[self.entries[free]])])
        self._pivot(row, float(normal @ self.base + value), place)
        self.entries[place], self.normals[place], self.values[place] = -1, normal, value
        return place

    def drop(self, place: int) -> None:
        self._release(int(np.argmax(np.abs(self.table[:, place]) * self.weights)), place)
        del self.cuts[place]
        self.normals[place], self.values[place] = 0.0, 0.0
        self._factor()

    def _factor(self) -> None:
        """Free the stiffest unknowns, and factor the Hessian in their weighted units."""
        free = self.free
        for _ in range(len(free) + 1):
            self._units = self.weights[self.entries[free]]
            self._axes = self.weights[:, None] * self.table[:, free] / self._units
            if mx.largest(self._axes) <= _GAIN:
                break
            entry, place = np.unravel_index(np.abs(self._axes).argmax(), self._axes.shape)
            self._release(int(entry), int(free[place]))
        self._triangle = la.cholesky(self._axes.T @ self._axes, check_finite=False)

    def _response(self, base: Array, row: Array) -> tuple[Array, Array]:
        """The move that minimizes half the squared distance plus `row @ v`, and the multipliers
        of the held cuts, by their places."""
        free = self.free
        pull = self._axes.T @ (self.weights * base) + row[free] / self._units
        half = solve_upper(self._triangle, pull, transposed=True)
        move = base - self.table[:, free] @ (solve_upper(self._triangle, half) / self._units)
        pull = self.weights**2 * move
        terms = np.abs(pull) @ np.abs(self.table) + np.abs(row)
        return move, -mx.chopped(pull @ self.table + row, SOLVER * terms) * (self.entries < 0)

    def optimum(self) -> tuple[Array, Array]:
        self.base = self.base - self.table @ (self.normals @ self.base + self.values)
        return self._response(self.base, np.zeros(len(self.entries)))

    def polished(self) -> tuple[Array, Array]:
        """`optimum`, after iterative refinement on the held rows as they were given."""
        move, y = self.optimum()
        nothing = np.zeros(len(y))
        for _ in range(3):
            miss = self.normals @ move + self.values
            miss = mx.chopped(
                miss, EPS * (np.abs(self.normals) @ np.abs(move) + np.abs(self.values))
            )
            move = move + self._response(-self.table @ miss, nothing)[0]
            y = y - (self.weights**2 * move + y @ self.normals) @ self.table * (self.entries < 0)
        return move, y

    def meet(self, cut: _Cut, move: Array, y: Array) -> bool:
        """Hold a violated cut, and drop those that it relieves; unless no move can meet it."""
        while True:
            row = self.reduced(cut.normal)
            change, dy = self._response(np.zeros(len(move)), row)
            rate = -float(row[self.free] @ change[self.entries[self.free]])
            full = max(cut.normal @ move + cut.value, 0.0) / rate if rate > 0 else np.inf
            limits = np.where((dy < 0) & self.is_cut, y / mx.nonzero(-dy), np.inf)
            length = float(limits.min(initial=np.inf))
            if full <= length:
                if full < np.inf:
                    self.cuts[self._hold(cut.normal, cut.value, row)] = cut
                    self._factor()
                return full < np.inf
            move, y = move + length * change, np.maximum(y + length * dy, 0.0)
            self.drop(int(limits.argmin()))

    def urgency(self, cuts: list[_Cut], move: Array, noise: Array) -> Array:
        """About how far each cut is from the move; 0 if only the `noise` in the entries of the
        move makes it violated."""
        normals = np.array([cut.normal for cut in cuts])
        rows, excess = self.reduced(normals), normals @ move + [cut.value for cut in cuts]
        excess_noise = np.abs(rows) @ (np.abs(self.normals) @ noise)
        reach = mx.row_maxima(np.abs(rows[:, self.free]) / self._units)
        return np.where(excess > excess_noise, mx.ratios(excess, reach), 0.0)


class _Separator:
    """Finds the cuts that a move violates."""

    def __init__(self, program: Program, target: Array) -> None:
        self.program, self.target = program, target
        self.open = [np.ones(len(block.rows), dtype=bool) for block in program.blocks]
        self.is_stale = False

    def cuts(self, move: Array, curved: bool, held: Iterable[_Cut]) -> list[_Cut]:
        x, found = self.target + move, list[_Cut]()
        for index, block in enumerate(self.program.blocks):
            if block.is_equality or block.is_curved != curved:
                continue
            (z, terms), width = check.argument(block, x), block.atom.width
            if not np.isfinite(z).all():
                raise la.LinAlgError("a constraint is not finite on the way")
            least = check.ROUNDING / 10 * terms + curved * _CURVED * np.abs(z).max()
            excess = (-block.atom.margin(z) - least[::width]) * self.open[index][::width]
            for cut in held:
                if cut.block == index:
                    excess[cut.y != 0] = 0.0
            worst = np.argsort(-excess)[: min(_CANDIDATES, np.count_nonzero(excess > 0))]
            if not len(worst):
                continue
            ys = block.atom.project(z) * (np.arange(len(z)) // width == worst[:, None])
            ys /= mx.nonzero(mx.row_norms(ys))[:, None]
            if curved:
                normals = State(self.program.with_blocks([block]), x).jacobian(0).adjoint(ys.T).T
            else:
                normals = mx.dense(block.rows.main[worst])
            values = ys @ z - normals @ move if block.terms else ys @ block.rows.at(self.target)
            found += map(_Cut, normals, values, [index] * len(ys), ys)
        return found

    def close(self, cuts: list[_Cut]) -> None:
        """Pass over the rows of cuts that only rounding can have made violated."""
        self.is_stale &= not all(map(np.all, self.open))
        for cut in cuts:
            width = self.program.blocks[cut.block].atom.width
            self.open[cut.block] &= mx.by_group(np.abs(cut.y), width) == 0

    def reopen(self) -> bool:
        """Look at all rows again, if the move has changed since one was passed over."""
        again = self.is_stale and not all(map(np.all, self.open))
        self.open, self.is_stale = [np.ones_like(marks) for marks in self.open], False
        return again


def nearest_guess(program: Program, target: Array, weights: Array) -> Guess:
    """Minimize ‖weights · (x − target)‖ under scaled constraints that have a point.

    Raises:
        LinAlgError: If rounding has spoiled the tableau.
    """
    is_plain = program.is_linear and weights.min() > BALANCED * weights.max()
    with suppress(la.LinAlgError):
        if is_plain and (found := least_distance(program, target, weights)) is not None:
            return found
    equations = Constraints.of(program).equations
    kept = NullSpace(equations, Judge()).independent
    tableau = _Tableau(replace(equations, shift=equations.at(target)).take(kept), weights)
    separator = _Separator(program, target)
    for _ in range(4 * program.width + (400 if program.is_curved else 20)):
        time_left()
        move, y = tableau.optimum()
        y = y * tableau.is_cut
        if y.min(initial=0.0) < 0:  # it was lost in the rounding of a heavier one
            tableau.drop(int(y.argmin()))
            continue
        cuts = separator.cuts(move, False, tableau.cuts.values()) or separator.cuts(move, True, ())
        if not cuts and separator.reopen():
            continue
        if not cuts:
            break
        urgency = tableau.urgency(cuts, move, EPS * (np.abs(move) + np.abs(target)))
        best = cuts[int(urgency.argmax())]
        if urgency.any() and tableau.meet(best, move, y):
            separator.is_stale = True
        else:
            separator.close([best] if urgency.any() else cuts)
    move, y = tableau.polished()
    held = [np.zeros(len(block.rows), dtype=bool) for block in program.blocks]
    on_equations = mx.scattered(y[tableau.places], kept, len(equations))
    ys = program.by_block(on_equations, lambda block: block.is_equality)
    for place, cut in tableau.cuts.items():
        ys[cut.block] += max(y[place], 0.0) * cut.y
        held[cut.block] |= cut.y != 0
    return Guess(target + move, ys, held)
