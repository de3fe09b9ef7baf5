"""The least values of many linear functions over one polyhedron.

The unknowns that its equations fix are substituted, and the primal simplex method goes from each
optimal vertex to the next (Gudmundsson and Thiele, BMC Bioinformatics 11, 2010).
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.records import Optimality
from icl_opt.certificates.state import Guess
from icl_opt.certificates.units import Scaling
from icl_opt.certificates.verdict import certify
from icl_opt.errors import InfeasibleError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.program import Block, Constraints, Program, plain_sum
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.one_minimizer import refined_from
from icl_opt.solvers.reductions.presolve import with_fixed
from icl_opt.solvers.reductions.scaling import scale
from icl_opt.solvers.regions.region import Region
from icl_opt.tolerances import CANCELLED, EPS, FAR_OUT, SURELY_ZERO


def least_values(region: Region, costs: Matrix) -> Array:
    """The least of each row of `costs @ w`; NaN where no vertex passed the check with its digits,
    and for a region that is no polyhedron."""
    program, values = region.program.expanded(), np.full(costs.shape[0], np.nan)
    if not (program.is_linear and len(values)):
        return values
    rows, fixed = Constraints.of(program).equations, region.inside.copy()
    moving = NullSpace(rows, Judge()).unfixed
    # The region's own point may be far along the set, and pass its rounding to the fixed entries.
    fixed[moving], equations = 0.0, program.with_blocks([Block.equations(rows)])
    near = None
    with suppress(InfeasibleError):
        near = refined_from(equations, fixed, 0)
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


class _Vertices:
    """One scaled polyhedron, and what the vertices so far have shown of it."""

    def __init__(self, constraints: Program, inside: Array) -> None:
        self._constraints, self._simplex = constraints, Simplex(constraints, warm=True)
        self._reach = np.abs(inside)

    def least(self, cost: Array) -> float:
        """NaN if no vertex passes the check with its digits."""
        if (guess := self._simplex.optimum(cost)) is None:
            return np.nan
        program = self._constraints.with_blocks(
            [*self._constraints.blocks, plain_sum(len(cost), linear=cost)]
        )
        x, ys = self._passed(program, guess) or self._refined(program, guess) or (None, [])
        if x is None:
            return np.nan
        value = float(cost @ x)
        if check.cost_noise(program, x, ys) > FAR_OUT**3 * EPS * max(abs(value), 1.0):
            return np.nan
        self._reach = np.maximum(self._reach, np.abs(x))
        return value

    def _passed(self, program: Program, guess: Guess) -> tuple[Array, list[Array]] | None:
        """The vertex and its multipliers, if they pass the check as they are."""
        x = mx.chopped(guess.x, np.array(SURELY_ZERO * EPS * mx.largest(guess.x)))
        ys = [*(mx.chopped(y, np.array(CANCELLED)) for y in guess.ys), np.ones(1)]
        return (x, ys) if certify(program, Optimality(x, ys, self._reach)).holds else None

    @staticmethod
    def _refined(program: Program, guess: Guess) -> tuple[Array, list[Array]] | None:
        assert guess.held is not None
        start = Guess(guess.x, [*guess.ys, np.ones(1)], [*guess.held, np.zeros(1, dtype=bool)])
        with suppress(InfeasibleError):
            if (found := refined_from(program, start, 25, Scaling.none(program))) is not None:
                return found.x, found.ys
        return None
