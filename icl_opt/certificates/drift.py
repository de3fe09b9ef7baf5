"""Whether rounding can move a set of minimizers.

Rows that are independent by δ fix a direction along which the loss curves by only δ², so rounding
in its gradient moves the minimizer by ε/δ² (Golub and Wilkinson, Numerische Mathematik 9, 1966).
The rows' values hardly change, so the errors must be compared with the set's own directions.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.certificates.face import conditions
from icl_opt.certificates.solution import Solution
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge, is_displaced, is_zero
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, group_rows
from icl_opt.program import Constraints, Program
from icl_opt.tolerances import EPS, NONZERO


def can_drift(solution: Solution, face: Program, level: float) -> bool:
    """Whether an error of the point, or a direction in which the loss is flat to rounding, leads
    off the equations of its face. `level` is that of the `Judge` who read the face."""
    width = len(solution.x)
    if solution.program.is_linear:
        return False
    (errors, null), x = solution.drift or (solution.errors, solution.null), np.abs(solution.x)
    is_harmless = not is_displaced(errors, x.min(where=x > 0, initial=1.0)).any()
    sizes = np.ones(width) if is_harmless else _sizes(solution)
    moves = np.column_stack([errors, null / (mx.largest(null / sizes) or 1.0)])
    moves = moves[:, is_displaced(moves, sizes[:, None]).any(axis=0)]
    if not moves.size:
        return False
    if solution.constant:  # what the inequalities hold constant is none the worse for a flat loss
        face = conditions(replace(solution, constant=()), Judge(level))[0]
    rows = Constraints.of(face).equations.expanded()
    moves = solution.scaling.columns[:, None] * moves
    # The coordinates of curved faces have orthogonal columns.
    own = rows.main[:, width:]
    along = own.T @ (rows.main[:, :width] @ moves) / mx.nonzero(mx.column_norms(own))[:, None] ** 2
    moves = np.vstack([moves, -along])
    if is_zero(rows.linear(moves), EPS * rows.terms(moves)).all():
        return False
    across = (moves - NullSpace(rows, Judge(level)).matching(moves))[:width]
    return bool(is_displaced(mx.rms(across), sizes * solution.scaling.columns).any())


def _sizes(solution: Solution) -> Array:
    """For each unknown, the largest of those that loaded rows link it with. If all are near 0, it
    is the size that those rows' constants suggest, or else their unit."""
    links, reaches, width = [], [], len(solution.x)

    def add(rows: Rows, count: int, is_loaded: Array, least: float = 0.0) -> None:
        groups = np.flatnonzero(is_loaded)
        total = group_rows(np.ones((len(groups), count)), groups, len(rows))
        shift = np.abs(rows.shift) * (np.abs(rows.shift) > NONZERO * rows.noise)
        reach = np.minimum(total @ shift / mx.nonzero(total @ rows.norms), 1.0)
        reach = np.maximum(reach, least / (mx.largest(rows.norms) or np.inf))
        if rows.columns == 1:
            links.append(total @ mx.sparse(rows.absolute))
            reaches.append(reach)
            return
        # Shared rows link each column of the unknowns in itself, or a softmax links them all.
        kinds = rows.columns // count
        owners = np.arange(width) % rows.columns // count
        entries = rows.adjoint_terms(1.0 * is_loaded.repeat(count)), owners, np.arange(width)
        links.append(mx.from_entries([entries], (kinds, width)))
        reaches.append(mx.scattered(reach, groups, len(is_loaded)).reshape(-1, kinds).max(axis=0))

    for index, (block, y) in enumerate(zip(solution.scaled.blocks, solution.ys, strict=True)):
        if not block.is_sum:
            count = block.atom.width
            is_loaded = (mx.group_maxima(np.abs(y), count) > 0) | block.is_equality
            add(solution.state.jacobian(index), count, is_loaded)
        for term in block.terms:
            # An argument with no unit has size 1. A factor's constants err by eps times its misfit.
            misfit = mx.largest(term.rows.shift[term.rows.norms == 0])
            least = 1.0 if term.atom.degree is None else misfit
            add(term.rows, term.atom.width, term.pull(y) > 0, least)
    of_row, of_column = mx.components(mx.sparse_stack(links))
    largest, suggested = np.zeros((2, len(of_row) + width))
    np.maximum.at(largest, of_column, np.abs(solution.x))
    np.maximum.at(suggested, of_row, np.concatenate(reaches))
    suggested[is_zero(suggested, EPS)] = 1.0
    return np.maximum(largest, suggested)[of_column]
