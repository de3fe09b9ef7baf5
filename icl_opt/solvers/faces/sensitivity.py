"""Whether rounding can move a set of minimizers.

Rows that are independent by δ fix a direction along which the loss curves by only δ², so rounding
in its gradient moves the minimizer by ε/δ² (Golub and Wilkinson, Numerische Mathematik 9, 1966).
The rows' values hardly change, so the errors must be compared with the set's own directions.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.atoms import SQUARE, Kink
from icl_opt.certificates.face import conditions
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, group_rows
from icl_opt.program import Block, Constraints
from icl_opt.solvers.reductions.presolve import with_columns
from icl_opt.solvers.refinement.errors import step_at_rest
from icl_opt.tolerances import EPS, NONZERO, POINT_ERROR, SURELY_ZERO


def is_adrift(solution: Solution, level: float) -> bool:
    """Whether an error of the point, or a direction in which the loss is flat to rounding, leads
    off the equations of its face. `level` is that of the `Judge` who reads the face."""
    if solution.program.is_linear:
        return False
    errors, null, x = solution.errors, solution.null, np.abs(solution.x)
    harmless = POINT_ERROR * x.min(where=x > 0, initial=1.0)
    # A tight row that bears nothing may only have stopped a point that was sliding.
    idle, hidden = _idle(solution, level), _hidden_terms(solution)
    is_stopped = any(np.any(marks & _is_tight(solution, k)) for k, marks in enumerate(idle))
    if is_stopped or hidden.any() or mx.largest(errors) > POINT_ERROR * (x.max(initial=0.0) or 1.0):
        errors, null = _afresh(solution, idle, hidden) or (errors, null)
    sizes = _sizes(solution) if mx.largest(errors) > harmless else np.ones(len(x))
    moves = np.column_stack([errors, null / (mx.largest(null / sizes) or 1.0)])
    moves = moves[:, np.any(np.abs(moves) > POINT_ERROR * sizes[:, None], axis=0)]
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
    return bool(np.any(mx.rms(across) > POINT_ERROR * sizes * solution.scaling.columns))


def _sizes(solution: Solution) -> Array:
    """For each unknown, the largest of those that loaded rows link it with. If all are near 0, it
    is the size that those rows' constants suggest, or else their unit."""
    links, reaches, width = [], [], len(solution.x)

    def add(rows: Rows, count: int, is_loaded: Array, least: float = 0.0) -> None:
        rows, groups = rows.expanded(), np.flatnonzero(is_loaded)
        total = group_rows(np.ones((len(groups), count)), groups, len(rows))
        shift = np.abs(rows.shift) * (np.abs(rows.shift) > NONZERO * rows.noise)
        reach = np.minimum(total @ shift / mx.nonzero(total @ rows.norms), 1.0)
        links.append(total @ mx.sparse(rows.absolute))
        reaches.append(np.maximum(reach, least / (mx.largest(rows.norms) or np.inf)))

    for index, (block, y) in enumerate(zip(solution.scaled.blocks, solution.ys, strict=True)):
        if not block.is_sum:
            count = block.atom.width
            is_loaded = (mx.group_maxima(np.abs(y), count) > 0) | block.is_equality
            add(solution.state.jacobian(index), count, is_loaded)
        for term in block.terms:
            # An argument with no unit is of size 1. A factor's constants may be dust of its misfit.
            misfit = mx.largest(term.rows.shift[term.rows.norms == 0])
            least = 1.0 if term.atom.degree is None else misfit
            add(term.rows, term.atom.width, term.pull(y) > 0, least)
    of_row, of_column = mx.components(mx.sparse_stack(links))
    tops, suggested = np.zeros((2, len(of_row) + width))
    np.maximum.at(tops, of_column, np.abs(solution.x))
    np.maximum.at(suggested, of_row, np.concatenate(reaches))
    suggested[suggested <= SURELY_ZERO * EPS] = 1.0
    return np.maximum(tops, suggested)[of_column]


def _hidden_terms(solution: Solution) -> Array:
    """The terms of the gradient that a triangular factor hides. It keeps the misfit of its squares
    in rows of zeros, which it knows only to the rounding of each column."""
    total = np.zeros(len(solution.x))
    for index, y in enumerate(solution.ys):
        for term, _, slopes in solution.state.terms(index):
            if term.atom == SQUARE and not (rows := term.rows).norms.all():
                loads = (slopes * term.pull(y) * (rows.norms == 0)).reshape(-1, rows.columns)
                total += np.outer(mx.column_norms(rows.main), mx.column_norms(loads)).ravel()
    return total


def _idle(solution: Solution, level: float) -> list[Array]:
    """For each block, the groups that do nothing to hold the point: their multipliers count as 0,
    or for a kink as at an end of their range."""
    found = []
    for block, y, noise in zip(solution.scaled.blocks, solution.ys, solution.y_noise, strict=True):
        atom, width = block.atom, block.atom.width
        load = np.minimum(y - atom.low, atom.high - y) if isinstance(atom, Kink) else np.abs(y)
        is_idle = mx.group_maxima(load, width) <= level * mx.group_maxima(noise, width)
        found.append(is_idle & (not block.is_sum))
    return found


def _is_tight(solution: Solution, index: int) -> Array:
    atom, z = solution.scaled.blocks[index].atom, solution.state.z[index]
    slack = np.abs(z) if isinstance(atom, Kink) else atom.margin(z)
    return slack <= NONZERO * solution.state.z_noise[index][:: atom.width]


def _afresh(solution: Solution, idle: list[Array], hidden: Array) -> tuple[Array, Array] | None:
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
    slope = solution.state.gradient(pushes)[None, :]
    push = Block(Kink.linear(), Rows(slope, np.zeros(1), 1, 0.0, np.abs(slope) + hidden))
    program = with_columns(solution.scaled.with_blocks([*blocks, push]), solution.basis)
    kept = Pick(len(solution.x), solution.basis)
    if (found := step_at_rest(program, Guess(kept(solution.x), [*ys, np.ones(1)]))) is None:
        return None
    move = found[0]
    return kept.adjoint(move.errors), kept.adjoint(move.null)
