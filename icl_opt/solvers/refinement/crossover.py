"""A new active set near a degenerate solution, chosen by the simplex method.

There, more rows are nearly tight than can be held at once, and changing one at a time is slow.
Near the point a quadratic program is a linear one. That is solved for the move, with its rows, and
a cost without squares, magnified by what is left of their conditions (Gleixner, Steffy and Wolter,
"Iterative refinement for linear programming", INFORMS Journal on Computing 28, 2016).
"""

from __future__ import annotations

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates.state import Guess, State
from icl_opt.certificates.units import Scaling
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program, plain_sum
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.kkt import Hessian
from icl_opt.solvers.reductions.scaling import RANGE
from icl_opt.tolerances import SOLVER, SURELY_NONZERO, SURELY_ZERO


def crossover(state: State, ys: list[Array], sides: list[Array], falls: bool) -> Guess | None:
    """A point, multipliers and independent held rows for a scaled quadratic program.

    Args:
        sides: The side of its kink that each row should be on, or 0 if it is held.
        falls: Whether the cost still falls along a line, so that the move may be a long one.
    """
    program = state.program
    zs = [mx.chopped(z, SURELY_ZERO * e) for z, e in zip(state.z, state.z_noise, strict=True)]
    miss = max(mx.largest(z[side * z <= 0]) for z, side in zip(zs, sides, strict=True))
    unit, reach = float(power_of_two(np.array(miss))), SURELY_NONZERO * miss
    unit, reach = (1.0, np.inf) if falls else (unit, reach)
    near = [(np.abs(z) <= reach) & (not b.is_sum) for b, z in zip(program.blocks, zs, strict=True)]
    places = [(index, np.flatnonzero(mask)) for index, mask in enumerate(near) if mask.any()]
    parts = [program.blocks[index].take(rows) for index, rows in places]
    blocks = [
        Block(part.atom, Rows.declared(mx.sparse(part.rows.main), zs[index][rows] / unit))
        for part, (index, rows) in zip(parts, places, strict=True)
    ]
    # The slopes of the squares are known only as well as the point, and may give way that much.
    hessian, gradient = Hessian(state.curvatures(ys), len(state.x)), state.gradient(ys)
    give = 2 * mx.chopped(gradient * (hessian.lengths() > 0), np.array(SOLVER))
    if give.any():
        slopes, own = np.abs(give[give != 0]), mx.identity(len(give))[give != 0]
        blocks.append(Block(Kink(-slopes, slopes), Rows.declared(own, 0 * slopes)))
    if falls and hessian.parts:  # a trust region, since a long move must not change the squares
        root, radius = mx.sparse(hessian.root), max(miss, mx.largest(gradient))
        ones = np.ones(2 * root.shape[0])
        blocks.append(
            Block(Kink(0 * ones, ones), Rows.declared(mx.stack([root, -root]), -radius * ones))
        )
    cost = state.gradient([y * ~mask for y, mask in zip(ys, near, strict=True)])
    linear = Program(len(cost), 0, (*blocks, plain_sum(len(cost), linear=cost)))
    slope = 1.0 if hessian.parts else float(power_of_two(np.abs(gradient).max()))
    scaling = Scaling.none(linear, max(slope, 1 / RANGE))
    if (found := Simplex(scaling.apply(linear)).optimum()) is None or found.held is None:
        return None
    ys, held = [y.copy() for y in ys], [np.zeros(len(y), dtype=bool) for y in ys]
    multipliers = scaling.multipliers(found.ys)
    for (index, rows), y, marks in zip(places, multipliers, found.held, strict=False):
        ys[index][rows], held[index][rows] = y, marks
    move = unit * found.x
    return Guess(mx.chopped(state.x + move, SOLVER * np.abs(move)), ys, held)
