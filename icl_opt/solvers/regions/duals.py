"""The multipliers of a program's declared constraints."""

from __future__ import annotations

import numpy as np

from icl_opt.certificates.solution import Solution
from icl_opt.geometry.rows import LOSS
from icl_opt.solvers.regions.origins import keys_of
from icl_opt.solvers.regions.region import Duals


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
