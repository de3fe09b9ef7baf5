"""Showing that cones stay where they are, though their multipliers leave a vague ray open.

At an apex, a multiplier on the edge of the polar cone can slide along it by √ε and pass the check,
which turns its ray by as much. So that ray is widened to a thin polyhedral cone that is sure to
hold the true one. Just off an apex, rounding blurs the ray, and the cone is left out altogether.
What remains holds all minimizers. An argument that cannot move even there is the same at them all.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SecondOrder
from icl_opt.certificates import check
from icl_opt.certificates.face import conditions
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Rows, group_rows, members, stack_rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.faces.interior import CLEAR, relative_interior
from icl_opt.tolerances import (
    BALANCED,
    CURVED_ZERO,
    FACE_ERROR,
    NONZERO,
    SURELY_NONZERO,
    SURELY_ZERO,
)

# A ray that is known no better than this blurs the rank of the face, so it is first done without.
_SHARP = BALANCED * FACE_ERROR

# For each block of cones, one flag for each of them.
_Marks = dict[int, Array]


class _Doubtful(NamedTuple):
    """Cones whose multipliers are plainly not 0, and whose faces are not plain to read.

    Attributes:
        loose: At their apexes, with multipliers that are not plainly inside.
        blurred: Off their apexes, with rays that are not known well.
        short: Those, and any others whose distance from the apex would be a close call.
    """

    loose: _Marks
    blurred: _Marks
    short: _Marks

    @property
    def counts(self) -> list[int]:
        return [sum(map(np.count_nonzero, marks.values())) for marks in self]


def settled(solution: Solution, solver: str | None) -> Solution:
    """The solution, with those of such cones marked that stay where they are."""
    tried = [0, 0, 0]
    for tilt in (_SHARP, FACE_ERROR):
        cones, judge = _doubtful(solution, tilt), Judge()
        if not any(cones.counts) or cones.counts == tried:
            break
        with suppress(InfeasibleError, SolverError):
            still = _still(solution, cones, solver, judge)
            if not judge.verdict():
                solution = _guided(solution, {k: still[k] & cones.loose[k] for k in still}, 1.0)
                solution = _held(solution, {k: still[k] & cones.short[k] for k in still})
        tried = _doubtful(solution, tilt).counts
    return solution


def _doubtful(solution: Solution, tilt: float) -> _Doubtful:
    """Those of a solution, if a ray may be turned by `tilt` and still count as known."""
    cones = _Doubtful({}, {}, {})
    for index, block in enumerate(solution.scaled.blocks):
        if not isinstance(block.atom, SecondOrder):
            continue
        y, entries = solution.guide(index), check.argument(block, solution.x)
        z, terms, z_noise, size, noise = (
            mx.group_maxima(np.abs(values), block.atom.width)
            for values in (*entries, solution.noise(block.rows), y, solution.y_noise[index])
        )
        is_sure = (BALANCED * size > CURVED_ZERO) & (size > SURELY_ZERO * noise)
        is_off = z > check.ROUNDING * terms
        is_on_edge = block.atom.margin(-y) <= np.maximum(CURVED_ZERO, SURELY_NONZERO * noise)
        is_blurred = (noise > tilt * size) | (z <= NONZERO * z_noise)
        cones.loose[index] = is_sure & ~is_off & is_on_edge
        cones.blurred[index] = is_sure & is_off & is_blurred
        cones.short[index] = is_sure & is_off & (is_blurred | (z <= CLEAR * z_noise))
    return cones


def _still(solution: Solution, cones: _Doubtful, solver: str | None, judge: Judge) -> _Marks:
    """The loose and the short cones whose tails no move from the solution changes, within the thin
    cones and the other conditions. A cone's head follows its tail."""
    (loose, blurred, short), blocks = cones, solution.program.blocks
    vague = {k: loose[k] | short[k] for k in loose}
    others = _guided(solution, {k: loose[k] | blurred[k] for k in loose}, 0.0)
    face, anchor = conditions(others, judge)
    equations, inequalities, _ = Constraints.of(face)
    is_tight = -inequalities.at(anchor.x) <= SURELY_ZERO * anchor.noise(inequalities)
    thin = [_thin(blocks[k], solution.ys[k], np.flatnonzero(marks)) for k, marks in loose.items()]
    tight = [inequalities.take(np.flatnonzero(is_tight)), *(r.widened(face.width) for r in thin)]
    tails = [_tails(blocks[k], marks).widened(face.width) for k, marks in vague.items()]
    free = NullSpace(equations, judge).unfixed

    def for_moves(rows: Rows) -> Rows:
        rows = rows.expanded().with_matrices(lambda matrix: mx.cheapest(matrix[:, free]))
        return replace(rows, shift=np.zeros(len(rows)), noise=0.0)

    def binding(rows: Rows) -> Rows:
        return rows.take(np.flatnonzero(rows.norms))

    moves = Program(len(free)).with_blocks(
        [
            Block.equations(binding(for_moves(equations))),
            Block.inequalities(binding(for_moves(stack_rows(tight)))),
        ]
    )
    if not len(free):
        return vague
    origin = Anchor(np.zeros(len(free)), np.zeros((len(free), 1)))
    fixed = Constraints.of(relative_interior(moves, origin, solver, judge)[0]).equations
    asked = for_moves(stack_rows(tails))
    is_moved = NullSpace(fixed, judge, asked.sizes).moves(asked, judge)
    parts = np.split(is_moved, np.cumsum([len(rows) for rows in tails])[:-1])
    for (index, marks), part in zip(vague.items(), parts, strict=True):
        marks[marks] = ~part.reshape(-1, blocks[index].atom.width - 1).any(axis=1)
    return vague


def _tail_entries(groups: Array, width: int) -> Array:
    return members(groups, width).reshape(-1, width)[:, 1:].ravel()


def _tails(block: Block, marks: Array) -> Rows:
    return block.rows.expanded().take(_tail_entries(np.flatnonzero(marks), block.atom.width))


def _thin(block: Block, y: Array, groups: Array) -> Rows:
    """Rows that are at most 0 in a thin cone around the ray of each group's multiplier."""
    width = block.atom.width
    tails = y.reshape(-1, width)[groups, 1:]
    along = (tails / mx.row_norms(tails)[:, None]).ravel()
    heads = np.repeat(groups * width, width - 1)
    signs = np.repeat([1.0, -1.0], len(heads))[:, None]
    slopes = -signs * np.tile(along, 2)[:, None] - BALANCED
    mixture = group_rows(signs, np.tile(_tail_entries(groups, width), 2), len(y))
    return block.rows.mapped(Mix(mixture + group_rows(slopes, np.tile(heads, 2), len(y))))


def _guided(solution: Solution, marks: _Marks, size: float) -> Solution:
    """The solution whose face is read from multipliers of this size, central in their cones."""
    guides = [solution.guide(index).copy() for index in range(len(solution.ys))]
    noises = [noise.copy() for noise in solution.y_noise]
    for index, groups in marks.items():
        atom = solution.scaled.blocks[index].atom
        entries = members(np.flatnonzero(groups), atom.width)
        guides[index][entries], noises[index][entries] = -size * atom.inward(len(entries)), 0.0
    return replace(solution, guides=guides, y_noise=noises)


def _held(solution: Solution, marks: _Marks) -> Solution:
    """The solution whose face holds these cones' arguments at their values."""
    blocks = solution.scaled.blocks
    rows = (blocks[k].take(np.flatnonzero(own)).rows for k, own in marks.items() if own.any())
    return replace(_guided(solution, marks, 0.0), constant=(*solution.constant, *rows))
