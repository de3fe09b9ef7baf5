"""A task's program over a region, in a form that has multipliers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.certificates.domains import on_edges
from icl_opt.certificates.records import Edges, Emptiness, ProofStep
from icl_opt.certificates.verdict import certify
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.faces.norm_bounds import norm_bounds
from icl_opt.solvers.infeasibility.refute import interior_or_refute
from icl_opt.solvers.regions.operations import start_in
from icl_opt.solvers.regions.region import Region


class Prepared(NamedTuple):
    """A program in a form that has multipliers, a point to start from, and the proof of that form.

    Attributes:
        is_feasible: Whether its constraints are known to have a point.
    """

    program: Program
    start: Array
    is_feasible: bool
    steps: tuple[ProofStep, ...] = ()


def prepared(region: Region, joined: Program, solver: str | None, judge: Judge) -> Prepared:
    """A region's program with a task's.

    Linear constraints always have multipliers. Curved ones, and the domains of atoms, need an
    interior, which the cones of norms in the cost are sure to have.
    """
    start = start_in(region, joined)
    if not joined.constrained:
        return Prepared(joined, start, True)
    is_plain = not any(block.is_curved for block in joined.blocks) or norm_bounds(joined)
    if is_plain and not joined.is_restricted:
        return Prepared(joined, start, False)
    inner, anchor, steps = interior_or_refute(joined, start, solver, judge)
    costs = joined.placed(np.arange(joined.width), joined.size, inner.extra)
    whole = costs.with_blocks([*inner.blocks, *costs.costs])
    try:
        smaller = on_edges(whole, True, anchor, judge)
    except InfeasibleError:
        if certify(joined, Emptiness(None, anchor.x, [], (*steps, Edges(True, anchor)))).holds:
            raise
        raise SolverError("the loss seems to be infinite, and no certificate shows it") from None
    if smaller is None:
        return Prepared(whole, anchor.x, True, steps)
    ready = Prepared(smaller, anchor.x, True)
    if len(smaller.constraints) > len(whole.constraints):
        ready = prepared(region, smaller, solver, judge)
    return ready._replace(steps=(*steps, Edges(True, anchor), *ready.steps))
