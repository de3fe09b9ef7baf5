"""The multipliers of a program's declared constraints."""

from __future__ import annotations

import numpy as np

from icl_opt.certificates.solution import Solution
from icl_opt.errors import InfeasibleError, SolverError, TimeLimitError
from icl_opt.geometry.rows import LOSS
from icl_opt.program import Program
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.regions.operations import start_in
from icl_opt.solvers.regions.origins import keys_of, with_step
from icl_opt.solvers.regions.region import Duals, Optimum, Region
from icl_opt.tolerances import CONFLICT, EPS, SURELY_ZERO


def duals_of(solution: Solution, step: int) -> Duals:
    """Those of the rows that a step declared. A row that the solution lacks has 0."""
    program, keys, values = solution.program, [np.zeros(0, dtype=int)], [np.zeros(0)]
    for block, y in zip(program.blocks, solution.multipliers, strict=True):
        if block.atom.is_constraint:
            own = keys_of(block.rows, step)
            keys.append(own[own >> 32 > LOSS])
            values.append(y[block.rows.origins()[:, 0] == step][own >> 32 > LOSS])
    order = np.argsort(np.concatenate(keys), kind="stable")
    slope = program.value_slope(solution.cost) if len(order) else 1.0
    return Duals(np.concatenate(keys)[order], slope * np.concatenate(values)[order])


def solved_for_duals(
    region: Region, program: Program, known: Optimum, solver: str | None
) -> Duals | None:
    """The multipliers of the constraints as they stand, where facial reduction changed them.

    Without an interior there may be none. Huge ones then pass the check at a point that is off by
    the root of the rounding, which its value gives away.
    """
    joined = region.program.joined(with_step(program, region.steps + 1).unshared())
    start = start_in(region, joined)
    start[: joined.size] = known.region.inside[: joined.size]
    try:
        solution = solve(
            joined, solver, start, for_face=False, feasible=True, persists=joined.is_linear
        )
    except TimeLimitError:
        raise
    except (SolverError, InfeasibleError, np.linalg.LinAlgError):
        return None
    if any(block.is_curved for block in joined.blocks):
        allowed = SURELY_ZERO * known.resolution + CONFLICT * EPS * solution.scaling.cost
        gap = abs(joined.value(solution.cost) - known.value)
        if max(gap, solution.resolution / CONFLICT**2) > allowed:
            return None
    return duals_of(solution, region.steps + 1)
