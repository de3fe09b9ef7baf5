"""A point inside curved constraints, by minimizing a margin s by which they are all loosened.

The least s is negative if there is an interior, and positive if the set is empty. At 0, the set is
the face of the program that finds it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.records import Margin
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.verdict import UNPROVED
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge, is_positive
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program
from icl_opt.solvers.engines.newton import compromise
from icl_opt.solvers.faces.feasibility import feasible_point, refuse_if_empty, with_margin
from icl_opt.solvers.faces.recenter import recentered
from icl_opt.solvers.one_minimizer import Search
from icl_opt.solvers.reductions.scaling import is_far, scale
from icl_opt.tolerances import CANCELLED, CLEAR, FAR_OUT


def is_inside(blocks: Iterable[Block], anchor: Anchor) -> bool:
    rooms = (anchor.room(block) for block in blocks if not block.is_equality)
    return all(is_positive(margins, noise).all() for margins, noise in rooms)


def widest(
    program: Program,
    anchor: Anchor,
    solver: str | None,
    judge: Judge,
    feasible: bool,
    again: int = 2,
) -> Anchor | Margin:
    """A point inside the constraints, or the proof that they have none.

    The anchor meets the linear ones. The search may start `again` so many times.
    """
    # Quadratic bounds usually leave room where their sum is least, which takes one linear solve.
    middle = compromise(program).x
    if middle.any() and (inner := _inner(program, anchor, middle, solver)):
        return inner
    # A margin that reaches its floor shows an interior only if its unit is beyond the noise.
    noises = (anchor.room(block)[1].repeat(block.atom.width) for block in program.blocks)
    units = scale(program).columns
    center = mx.chopped(anchor.x, CANCELLED * units * mx.largest(anchor.x / units))
    loosened = with_margin(program, center, [CLEAR * np.nan_to_num(n, posinf=0) for n in noises])
    found = _search(program, loosened, anchor, solver)
    if isinstance(found, Anchor):
        return found
    if not feasible:
        refuse_if_empty(program, found)
    # From far outside a curved constraint, its unit is so large that its whole width is lost.
    end = Anchor(*(part[:-1] for part in found.anchor))
    before, after = (np.concatenate(scale(program, at.x).rows) for at in (anchor, end))
    if again and np.any(after < before / FAR_OUT):
        return widest(program, end, solver, judge, feasible, again - 1)
    margin, noise = Margin(found).least
    if judge.positive(-margin, noise, "the width of the set")[0]:
        return end
    if judge.positive(margin, noise, "the width of the set")[0]:
        raise SolverError(UNPROVED)
    plain = found.program.with_rows(lambda rows: replace(rows, magnitude=None))
    if is_positive(-margin[0], check.cost_noise(plain, found.point, found.multipliers)):
        judge.doubt("the width of the set is within the error of a curved face")
    return Margin(found)


@np.errstate(all="ignore")
def _search(
    program: Program, loosened: Program, anchor: Anchor, solver: str | None
) -> Anchor | Solution:
    """The first guess that leads to a point inside; or else the least margin."""
    search, doubtful = Search(loosened, solver, np.append(anchor.x, 0.0), stays_near=True), None
    for attempt in search.attempts():
        for candidate in search.candidates(attempt):
            if inner := _inner(program, anchor, candidate.point[:-1], solver):
                return inner
            if (refined := search.refined(candidate)) is None:
                continue
            solution = recentered(refined, search.plain.scaling, solver)
            if solution is not None and not solution.is_ill_conditioned:
                return _inner(program, anchor, solution.point[:-1], solver) or solution
            doubtful = doubtful or solution
            if solution is None or attempt.method == "newton":
                break
    if doubtful is None:
        raise search.failure
    return _inner(program, anchor, doubtful.point[:-1], solver) or doubtful


def _inner(program: Program, anchor: Anchor, x: Array, solver: str | None) -> Anchor | None:
    """A point near x that meets the equations to rounding, if both are inside all else."""

    def is_open(point: Array) -> bool:
        return is_inside(program.blocks, Anchor(point, 0 * anchor.errors))

    if not (np.isfinite(x).all() and is_open(x)):
        return None
    if is_far(program, x, FAR_OUT):  # a small part of the way there may do as well
        ways = [anchor.x + share * (x - anchor.x) for share in np.logspace(-18, 0, 7)]
        first = next((k for k, point in enumerate(ways) if is_open(point)), len(ways))
        x = ways[min(first + 1, len(ways) - 1)]
    inner = feasible_point(program.equalities, x, solver)
    return inner if is_inside(program.blocks, inner) else None
