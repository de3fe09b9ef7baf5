"""The least values of many linear functions over one polyhedron.

The unknowns that its equations fix are substituted, and the primal simplex method goes from each
optimal vertex to the next (Gudmundsson and Thiele, BMC Bioinformatics 11, 2010).
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.state import Guess
from icl_opt.errors import InfeasibleError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program, plain_sum
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.one_minimizer import refined_from
from icl_opt.solvers.reductions.presolve import with_fixed
from icl_opt.solvers.reductions.scaling import Scaling, scale
from icl_opt.solvers.regions.region import Region, RowRegion
from icl_opt.stages import stage
from icl_opt.tolerances import CANCELLED, CONFLICT, EPS, FAR_OUT, FEASIBILITY, INCLUDED, SURELY_ZERO

# Inequalities are worth sorting out from this many for each unknown on.
_MANY = 4
_SAMPLE = 16


def least_values(region: Region, costs: Matrix) -> Array:
    """The least of each row of `costs @ w`; NaN where no vertex passed the check with its digits,
    and for a region that is no polyhedron."""
    program, values = region.program.with_rows(Rows.expanded), np.full(costs.shape[0], np.nan)
    if not (program.is_linear and len(values)):
        return values
    rows, fixed = Constraints.of(program).equations, region.inside.copy()
    moving = NullSpace(rows, Judge()).unfixed
    # The region's own point may be far along the set, and pass its rounding to the fixed entries.
    fixed[moving], equations = 0.0, program.with_blocks([Block.equations(rows)])
    near = None
    with suppress(InfeasibleError):
        near = refined_from(equations, Guess.at(equations, fixed), 0)
    fixed = region.inside.copy() if near is None else near.point
    small = with_fixed(program, fixed, moving)
    if not small.blocks:
        return values
    scaling, fixed[moving] = scale(small), 0.0
    vertices = _Vertices(scaling.apply(small), region.inside[moving] / scaling.columns)
    costs = mx.spread_columns(costs, np.arange(costs.shape[1]), program.width)
    slopes = mx.scale_columns(costs[:, moving], scaling.columns)
    units = power_of_two(mx.row_maxima(abs(slopes)))
    for index, unit in enumerate(units):
        values[index] = unit * vertices.least(mx.dense(slopes[[index]])[0] / unit)
    return values + costs @ fixed


def without_redundant(region: RowRegion) -> RowRegion:
    """A polyhedron without its repeated inequalities, and those that are slack on all of it.

    That takes a linear program for each, and so is done only if a sample shows many.
    """
    parts = Constraints.of(region.program)
    if not region.program.is_linear or len(parts.inequalities) <= _MANY * region.program.width:
        return region
    rows = parts.inequalities.expanded()
    data = np.column_stack([mx.dense(rows.main), rows.shift])
    rows = rows.take(np.sort(np.unique(data, axis=0, return_index=True)[1]))

    def is_slack(part: Rows) -> Array:
        slack = least_values(region, -part.main) - part.shift
        return slack > FEASIBILITY * (part.rounding(region.inside) / EPS + np.abs(slack))

    with stage("redundant rows", region.program.width, len(rows)):
        if is_slack(rows.take(np.arange(0, len(rows), 1 + len(rows) // _SAMPLE))).mean() > 1 / 3:
            rows = rows.take(np.flatnonzero(~is_slack(rows)))
    return replace(region, constraints=parts._replace(inequalities=rows).program(region.program))


class _Vertices:
    """One scaled polyhedron, and what the vertices so far have shown of it."""

    def __init__(self, constraints: Program, inside: Array) -> None:
        self._constraints, self._simplex = constraints, Simplex(constraints, warm=True)
        self._low, self._high, self._reach = *np.full((2, len(inside)), np.nan), np.abs(inside)
        self._bounds = np.full((2, len(inside)), -np.inf)
        rows = Constraints.of(constraints).inequalities
        rows = rows.take(np.flatnonzero(mx.row_counts(rows.main) == 1))
        own = mx.sparse(rows.main).tocoo()
        sides = (1 * (own.data > 0), own.col)
        np.maximum.at(self._bounds, sides, rows.shift[own.row] / np.abs(own.data))

    def least(self, cost: Array) -> float:
        """NaN if no vertex passes the check with its digits."""
        (used,) = np.nonzero(cost)
        if len(used) == 1:  # a vertex on the unknown's own bound needs no more proof
            side = int(cost[used[0]] < 0)
            reached = (self._low, -self._high)[side][used[0]]
            if reached == self._bounds[side, used[0]]:
                return float(abs(cost[used[0]]) * reached)
        if (guess := self._simplex.optimum(cost)) is None:
            return np.nan
        found = self._passed(cost, guess)
        if found is None and (again := self._simplex.refactored()) is not None:
            found = self._passed(cost, guess := again)
        program = self._program(self._constraints, cost)
        x, ys = found or self._refined(program, guess) or (None, [])
        if x is None:
            return np.nan
        value = float(cost @ x)
        if check.cost_noise(program, x, ys) > FAR_OUT**3 * EPS * max(abs(value), 1.0):
            return np.nan
        self._low, self._high = np.fmin(self._low, x), np.fmax(self._high, x)
        self._reach = np.maximum(self._reach, np.abs(x))
        return value

    @staticmethod
    def _program(constraints: Program, cost: Array) -> Program:
        return constraints.with_blocks([*constraints.blocks, plain_sum(len(cost), linear=cost)])

    def _passed(self, cost: Array, guess: Guess) -> tuple[Array, list[Array]] | None:
        """The vertex and its multipliers, if they pass the check as they are.

        Only the value is wanted. So a row whose terms vanish at this vertex may keep the rounding
        of those that it has elsewhere on the set, as long as that leaves no duality gap.
        """
        x = mx.chopped(guess.x, np.array(SURELY_ZERO * EPS * mx.largest(guess.x)))
        ys = [*(mx.chopped(y, np.array(CANCELLED)) for y in guess.ys), np.ones(1)]
        blocks = self._constraints.blocks
        gap = sum(np.abs(y) @ np.abs(block.at(x)) for block, y in zip(blocks, ys, strict=False))
        program = self._program(self._constraints, cost)
        if gap > max(INCLUDED * abs(cost @ x), CONFLICT * check.cost_noise(program, x, ys)):
            return None
        floors = [
            np.minimum(FAR_OUT**2 * block.rows.terms(self._reach), mx.largest(x))
            for block in blocks
        ]
        is_passed = check.optimality(program, x, ys, row_floors=floors) <= check.ROUNDING
        return (x, ys) if is_passed else None

    @staticmethod
    def _refined(program: Program, guess: Guess) -> tuple[Array, list[Array]] | None:
        assert guess.held is not None
        start = Guess(guess.x, [*guess.ys, np.ones(1)], [*guess.held, np.zeros(1, dtype=bool)])
        with suppress(InfeasibleError):
            if (found := refined_from(program, start, 25, Scaling.none(program))) is not None:
                return found.x, found.ys
        return None
