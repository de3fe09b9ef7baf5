"""Facial reduction of linear constraints, by one linear program over the directions from a point
(Freund, Roundy and Todd, MIT Sloan working paper 1674-85)."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates.linear import Cancellation
from icl_opt.certificates.solution import Anchor
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import column_scales, power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge, is_displaced, is_positive
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows, stack_rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.faces.feasibility import feasible_point
from icl_opt.solvers.one_minimizer import solve
from icl_opt.tolerances import CLEAR, EPS, NONZERO, SURELY_NONZERO, SURELY_ZERO


def _without_constants(parts: Constraints, anchor: Anchor, judge: Judge) -> Constraints:
    """Leave out the constraints that the equations settle."""
    asked = [parts.inequalities, *(rows for block in parts.curved for rows in block.all_rows())]
    if not sum(map(len, asked)):
        return parts
    hull = NullSpace(parts.equations, judge, mx.stack([rows.expanded().sizes for rows in asked]))
    curved = []
    for block in parts.curved:
        moves, (margins, noise) = block.groups_with(hull.moves, judge), anchor.room(block)
        curved.append(block.take(np.flatnonzero(moves | (margins < -NONZERO * noise))))
    rows, equations = parts.inequalities, parts.equations
    moves = hull.moves(rows, judge)
    # A tight one is an equation, and may be better conditioned than those that imply it.
    slack, noise = -rows.at(anchor.x), anchor.noise(rows)
    # The equations may be newer than the anchor's errors, and so weak that they explain a slack.
    if np.any(~moves & (slack > SURELY_ZERO * noise) & ~is_displaced(slack, rows.terms(anchor.x))):
        with suppress(InfeasibleError, SolverError):
            known = Program(len(anchor.x)).with_blocks([Block.equations(equations)])
            noise = np.maximum(noise, feasible_point(known, anchor.x, None).noise(rows))
    is_tight = ~moves & (slack <= SURELY_ZERO * noise)
    if is_tight.any():
        equations = stack_rows([equations, rows.take(np.flatnonzero(is_tight))])
    # One that is nearly so stays, since another point may meet the equations and not it.
    stays = moves | (~is_tight & (slack <= SURELY_NONZERO * noise))
    return Constraints(
        equations, rows.take(np.flatnonzero(stays)), [b for b in curved if len(b.rows)]
    )


def reduce_linear(
    parts: Constraints, anchor: Anchor, solver: str | None, judge: Judge
) -> tuple[Constraints, Anchor, tuple[Cancellation, ...]]:
    """Mark the linear implicit equalities, and step inside the other linear constraints."""
    parts = _without_constants(parts, anchor, judge)
    rows = parts.inequalities
    slack = -rows.at(anchor.x)
    # A row that is nearly tight by accident does no harm. The weighted slack of those that no
    # direction opens is the same at every point of the set, and so can be trusted.
    tight = np.flatnonzero(~is_positive(slack, anchor.noise(rows)))
    if not len(tight):
        return parts, anchor, ()
    every = stack_rows([rows, parts.equations]).expanded().sizes
    columns, few = column_scales(every), parts.independent(judge).equations
    while True:
        direction, step = _opening(few, rows.take(tight), anchor.x, columns, solver)
        if not len(step.tight) or not step.has_width(judge):
            break
        shares = step.y * slack[tight]
        if not len(tight := tight[shares < shares.max() / 2]):
            return parts, anchor, ()
    stuck = tight[step.tight]
    if len(stuck) < len(tight):
        anchor = _moved_inside(rows, tight, np.setdiff1d(tight, stuck), anchor, direction, every)
    if not len(stuck):
        return parts, anchor, ()
    equations = stack_rows([parts.equations, rows.take(stuck)])
    left = rows.take(np.setdiff1d(np.arange(len(rows)), stuck))
    return (
        _without_constants(Constraints(equations, left, parts.curved), anchor, judge),
        anchor,
        (step,),
    )


def _moved_inside(
    rows: Rows, tight: Array, opened: Array, anchor: Anchor, direction: Anchor, pattern: Matrix
) -> Anchor:
    """A step along a direction that makes some tight rows slack, and keeps the others so."""
    rates, slack = rows.linear(direction.x), -rows.at(anchor.x)
    closing = np.setdiff1d(np.flatnonzero(rates > 0), tight)
    room = np.maximum(rows.rounding(anchor.x) / (NONZERO * EPS), CLEAR * anchor.noise(rows))
    # Parts that share no unknown have units of their own, and so steps of their own.
    of_row, of_column = mx.components(pattern)
    wanted, longest = np.zeros(sum(pattern.shape)), np.full(sum(pattern.shape), np.inf)
    np.maximum.at(wanted, of_row[opened], room[opened] / -rates[opened])
    np.minimum.at(longest, of_row[closing], slack[closing] / rates[closing])
    lengths = np.minimum(mx.nonzero(wanted), longest / np.e)[of_column]
    errors = np.hstack([anchor.errors, lengths[:, None] * direction.errors])
    return Anchor(anchor.x + lengths * direction.x, errors)


def _opening(
    equations: Rows, tight: Rows, x: Array, columns: Array, solver: str | None
) -> tuple[Anchor, Cancellation]:
    """A direction that opens all the rows that any does, of those that are tight at x; and
    multipliers that cancel the others.

    It minimizes Σ max(aᵢ·d + 1, 0) over the feasible directions d, in the units `columns`.
    """
    rows, count = tight.expanded().homogeneous, len(tight)
    units = power_of_two(mx.row_maxima(mx.scale_columns(rows.sizes, columns)))
    rows = rows.scaled(1 / units)
    hinge = Block(Kink(np.zeros(count), np.ones(count)), replace(rows, shift=np.ones(count)))
    blocks = [hinge, Block.inequalities(rows), Block.equations(equations.expanded().homogeneous)]
    solution = solve(Program(len(columns)).with_blocks(blocks), solver)
    ys = [*solution.multipliers, np.zeros(0)]
    stuck = np.flatnonzero(rows.linear(solution.point) > -0.5)
    return solution.anchor, Cancellation(tight, (ys[0] + ys[1]) / units, equations, ys[2], stuck, x)
