"""The errors of a minimizer when no idle constraint holds it in place, for `can_drift` to judge."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.atoms import SQUARE, Kink
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import is_displaced
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows
from icl_opt.program import Block
from icl_opt.solvers.reductions.presolve import with_columns
from icl_opt.solvers.refinement.errors import error_step
from icl_opt.tolerances import NONZERO


def with_drift(solution: Solution, level: float) -> Solution:
    """The solution with its `drift`, where its own errors may not show all of that."""
    if solution.program.is_linear:
        return solution
    # A tight row that bears nothing may only have stopped a point that was sliding.
    idle, hidden = _idle(solution, level), _hidden_terms(solution)
    is_stopped = any(np.any(marks & _is_tight(solution, k)) for k, marks in enumerate(idle))
    is_rough = is_displaced(solution.errors, mx.largest(solution.x) or 1.0).any()
    if is_stopped or hidden.any() or is_rough:
        return replace(solution, drift=_afresh(solution, idle, hidden))
    return solution


def _hidden_terms(solution: Solution) -> Array:
    """The terms of the gradient that a triangular factor hides. It keeps the misfit of its squares
    in rows of zeros, which it knows only to the rounding of each column."""
    total = np.zeros(len(solution.x))
    for index, y in enumerate(solution.ys):
        for term, _, slopes in solution.state.terms(index):
            if term.atom == SQUARE and not (rows := term.rows).norms.all():
                loads = (slopes * term.pull(y))[rows.norms == 0]
                total += mx.column_norms(rows.main) * np.linalg.norm(loads)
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
    if (found := error_step(program, Guess(kept(solution.x), [*ys, np.ones(1)]))) is None:
        return None
    move = found[0]
    return kept.adjoint(move.errors), kept.adjoint(move.null)
