"""Whether rounding can move a set of minimizers.

Rows that are independent by δ fix a direction along which the loss curves by only δ², so rounding
in its gradient moves the minimizer by ε/δ² (Golub and Wilkinson, Numerische Mathematik 9, 1966).
The rows' values hardly change, so the errors must be compared with the set's own directions.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick
from icl_opt.program import plain_sum
from icl_opt.solvers.at_rest import step_at_rest
from icl_opt.solvers.constraints import Constraints
from icl_opt.solvers.faces import conditions
from icl_opt.solvers.presolve import with_columns
from icl_opt.solvers.solution import Solution
from icl_opt.solvers.state import Guess
from icl_opt.tolerances import EPS, NONZERO, POINT_ERROR, SURELY_ZERO


def is_adrift(solution: Solution, level: float) -> bool:
    """Whether an error of the point, or a direction in which the loss is flat to rounding, leads
    off the equations of its face. `level` is that of the `Judge` who reads the face."""
    if solution.program.is_linear:
        return False
    size, errors, null = max(mx.largest(solution.x), 1.0), solution.errors, solution.null
    # A tight row that bears nothing may only have stopped a point that was sliding.
    idle = _idle(solution, level)
    is_stopped = any(np.any(marks & _is_tight(solution, k)) for k, marks in enumerate(idle))
    if is_stopped or mx.largest(errors) > POINT_ERROR * size:
        errors, null = _afresh(solution, idle) or (errors, null)
    moves = np.column_stack([errors / size, null / (mx.largest(null) or 1.0)])
    moves = moves[:, np.abs(moves).max(axis=0, initial=0.0) > POINT_ERROR]
    if not moves.size:
        return False
    # What the inequalities hold constant is none the worse for a flat loss.
    face, width = conditions(replace(solution, constant=()), Judge(level))[0], len(moves)
    rows = Constraints.of(face).equations.expanded()
    moves = solution.scaling.columns[:, None] * moves
    # The coordinates of curved faces have orthogonal columns.
    own = rows.main[:, width:]
    along = own.T @ (rows.main[:, :width] @ moves) / mx.nonzero(mx.column_norms(own))[:, None] ** 2
    moves = np.vstack([moves, -along])
    if np.all(np.abs(rows.linear(moves)) <= SURELY_ZERO * EPS * rows.terms(moves)):
        return False
    across = (moves - NullSpace(rows, Judge(level)).matching(moves))[:width]
    return mx.largest(mx.rms(across) / solution.scaling.columns) > POINT_ERROR


def _idle(solution: Solution, level: float) -> list[Array]:
    """For each block, the groups that do nothing to hold the point: their multipliers count as 0,
    or for a kink as at an end of their range."""
    found = []
    for block, y, noise in zip(solution.scaled.blocks, solution.ys, solution.y_noise, strict=True):
        atom, width = block.atom, block.atom.width
        load = np.minimum(y - atom.low, atom.high - y) if isinstance(atom, Kink) else np.abs(y)
        is_idle = mx.by_group(load, width) <= level * mx.by_group(noise, width)
        found.append(is_idle[::width] & (not block.is_sum))
    return found


def _is_tight(solution: Solution, index: int) -> Array:
    atom, z = solution.scaled.blocks[index].atom, solution.state.z[index]
    slack = np.abs(z) if isinstance(atom, Kink) else atom.margin(z)
    return slack <= NONZERO * solution.state.z_noise[index][:: atom.width]


def _afresh(solution: Solution, idle: list[Array]) -> tuple[Array, Array] | None:
    """The errors and a flat direction, if the idle groups only push, and hold nothing.

    The terms count as declared. The allowance for a computed root is one for its weakest direction
    already, which would amplify it a second time.
    """
    blocks, ys, pushes = [], [], []
    for block, y, is_idle in zip(solution.scaled.blocks, solution.ys, idle, strict=True):
        atom, marks = block.atom, is_idle.repeat(block.atom.width)
        if isinstance(atom, Kink):
            firm = np.where(marks, np.where(y - atom.low <= atom.high - y, atom.low, atom.high), y)
            pushes.append(y - firm)
        else:
            block, firm = block.take(np.flatnonzero(~is_idle)), y[~marks]
            pushes.append(y * marks)
        if len(firm):
            terms = tuple(replace(term, rows=term.rows.bare) for term in block.terms)
            blocks.append(replace(block, terms=terms))
            ys.append(firm)
    push = plain_sum(len(solution.x), linear=solution.state.gradient(pushes))
    program = with_columns(solution.scaled.with_blocks([*blocks, push]), solution.basis)
    kept = Pick(len(solution.x), solution.basis)
    if (found := step_at_rest(program, Guess(kept(solution.x), [*ys, np.ones(1)]))) is None:
        return None
    move = found[0]
    return kept.adjoint(np.column_stack([move.errors, move.dx])), kept.adjoint(move.null)
