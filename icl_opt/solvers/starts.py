"""First guesses from outside solvers."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from icl_opt.atoms import Kink
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.program import Program
from icl_opt.solvers import backend
from icl_opt.solvers.state import Guess

# An outlier's size does not matter, only its sign, and beyond this it would drown the other rows.
_OUTLIER = 1e9


def by_simplex(program: Program) -> Guess | None:
    """Solve the dual linear program, which has one unknown for each row and no others."""
    blocks = program.blocks
    kinks = [block.atom for block in blocks if isinstance(block.atom, Kink)]
    low, high = np.concatenate([k.low for k in kinks]), np.concatenate([k.high for k in kinks])
    shift = np.concatenate([np.zeros(1) if b.is_sum else b.rows.shift for b in blocks])
    matrix = mx.stack([block.rows.main for block in blocks])
    units = power_of_two(mx.row_maxima(abs(matrix)))
    vertex = backend.simplex(
        -np.clip(shift / units, -_OUTLIER, _OUTLIER),
        mx.scale_rows(1 / units, matrix).T,
        low * units,
        high * units,
    )
    if vertex is None:
        return None
    ends = np.cumsum([len(block.rows) for block in blocks])[:-1]
    ys = np.split(np.clip(vertex.x / units, low, high), ends)
    return Guess(vertex.multipliers, ys, np.split(vertex.basic, ends))


def by_cvxpy(program: Program, solver: str, accuracy: float, pull: float = 0.0) -> Guess | None:
    """Solve the program with `pull` times ‖x‖² added to its cost."""
    x = cp.Variable(program.width)
    parts = [block.atom.declare(block.expression(x)) for block in program.blocks]
    cost = sum(part.cost for part in parts)
    problem = cp.Problem(
        cp.Minimize(cost + pull * cp.sum_squares(x) if pull else cost),
        [constraint for part in parts for constraint in part.constraints],
    )
    if backend.solve(problem, solver, accuracy) not in backend.SOLVED or x.value is None:
        return None
    ys = [np.asarray(part.multipliers(), dtype=float) for part in parts]
    return Guess(x.value, ys) if all(np.isfinite(v).all() for v in (x.value, *ys)) else None
