"""A point inside a set, from a point that is inside all its constraints but one smooth bound.

That bound is minimized as a cost over the others. Where its least value is negative, the points a
little way from the minimizer towards the first point are inside everything (Rockafellar, "Convex
Analysis", Theorem 6.1). A margin on all the constraints would be lost in a thin set, such as the
points within a small slack of an optimum.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates.solution import Anchor
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program
from icl_opt.solvers.one_minimizer import give_up, solve
from icl_opt.tolerances import SURELY_NONZERO

_HALVINGS = 100


def by_last_bound(
    program: Program,
    anchor: Anchor,
    solver: str | None,
    is_enough: Callable[[Array], bool],
    opened: Callable[[Array], Array],
) -> Array | None:
    """The first point on this way that `is_enough`, or else the best; `None` if there is no way.

    Args:
        opened: Gives a point near another that is well inside the linear constraints.
    """
    if (found := _missed(program, anchor)) is None:
        return None
    (rest, bound), points = found, []

    def enough(x: Array) -> bool:
        if not bound.at(x)[0] < 0:
            return False
        points.append(_towards([bound], x, anchor.x))
        return is_enough(points[-1])

    costly = program.with_blocks([*rest, Block(Kink.linear(), bound.rows, bound.terms)])
    with suppress(SolverError, InfeasibleError):
        solution = solve(
            costly, solver, anchor.x, enough=enough, diagnose=give_up, for_face=False, feasible=True
        )
        if solution is None or enough(solution.point):
            return points[-1]
        if bound.at(solution.point)[0] < 0:  # the anchor may be barely inside some rows
            curved = [block for block in program.constraints if block.is_curved]
            return _towards(curved, points[-1], opened(solution.point))
    return None


def _towards(blocks: list[Block], start: Array, end: Array) -> Array:
    """A point as far towards `end` as leaves half of the room that these constraints have."""

    def room(x: Array) -> Array:
        return np.concatenate([block.atom.margin(block.at(x)) for block in blocks])

    least = room(start) / 2
    points = (start + 0.5**halvings * (end - start) for halvings in range(1, _HALVINGS))
    return next((point for point in points if np.all(room(point) > least)), start)


def _missed(program: Program, anchor: Anchor) -> tuple[list[Block], Block] | None:
    """The other constraints and the bound, if the anchor is inside all but one that is finite."""
    rest, missed = [], []
    for block in program.constraints:
        if not block.is_equality:
            margins, noise = anchor.room(block)
            is_inside = margins > SURELY_NONZERO * noise
            missed += [block.take(np.flatnonzero(~is_inside))] * (not is_inside.all())
            block = block.take(np.flatnonzero(is_inside))
        rest.append(block)
    if len(missed) != 1 or len((bound := missed[0]).rows) != 1 or not bound.terms:
        return None
    return (rest, bound) if np.isfinite(bound.at(anchor.x)).all() else None
