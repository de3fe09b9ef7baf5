"""First guesses from outside solvers."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from icl_opt.atoms import Kink
from icl_opt.geometry import matrices as mx
from icl_opt.solvers import backend
from icl_opt.solvers.model import Model
from icl_opt.solvers.newton import Guess
from icl_opt.tolerances import SOLVER


def is_linear(model: Model) -> bool:
    return all(isinstance(block.atom, Kink) and not block.terms for block in model.blocks)


def by_simplex(model: Model) -> Guess | None:
    """Solve the dual linear program, which has one unknown for each kink and no others."""
    kinks = [block.atom for block in model.blocks if isinstance(block.atom, Kink)]
    low, high = np.concatenate([k.low for k in kinks]), np.concatenate([k.high for k in kinks])
    shift = np.concatenate([np.zeros(1) if b.is_sum else b.rows.shift for b in model.blocks])
    # An outlier's size does not matter, only its sign, and it would drown the other rows.
    result = backend.simplex(
        -np.clip(shift, -1e9, 1e9),
        A_eq=mx.stack([block.rows.main for block in model.blocks]).T,
        b_eq=np.zeros(model.size),
        bounds=np.column_stack([low, high]),
    )
    if result.status != 0:
        return None
    ends = np.cumsum([len(block.rows) for block in model.blocks])
    return Guess(result.eqlin.marginals, np.split(result.x, ends[:-1]))


def by_cvxpy(model: Model, solver: str) -> Guess | None:
    x = cp.Variable(model.size)
    parts = [block.atom.declare(block.expression(x)) for block in model.blocks]
    problem = cp.Problem(
        cp.Minimize(sum(part.cost for part in parts)),
        [constraint for part in parts for constraint in part.constraints],
    )
    # A solver that is asked for too much may give up with nothing to show.
    for accuracy in (SOLVER, 1e-7):
        status = backend.solve(problem, solver, accuracy)
        if status in backend.SOLVED and x.value is not None:
            ys = [np.asarray(part.multipliers(), dtype=float) for part in parts]
            if all(np.isfinite(values).all() for values in (x.value, *ys)):
                return Guess(x.value, ys)
        if status in (cp.UNBOUNDED, cp.INFEASIBLE):
            break
    return None
