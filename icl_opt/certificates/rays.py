"""Showing that cones stay where they are, though their multipliers leave a vague ray open.

At an apex, a multiplier on the edge of the polar cone can slide along it by √ε and pass the check,
which turns its ray by as much. So that ray is widened to a thin polyhedral cone that is sure to
hold the true one. Just off an apex, rounding hides the ray's direction, and the cone is left out.
What remains holds all minimizers. An argument that cannot move even there is the same at them all.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SecondOrder
from icl_opt.certificates import check
from icl_opt.certificates.face import conditions
from icl_opt.certificates.linear import Cancellation
from icl_opt.certificates.solution import Solution
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace, varying_rows
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Rows, group_rows, members, stack_rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.tolerances import (
    BALANCED,
    CLEAR,
    CURVED_ZERO,
    FACE_ERROR,
    NONZERO,
    SURELY_NONZERO,
    SURELY_ZERO,
)

# For each block of cones, one flag for each of them.
_Marks = dict[int, Array]


class RayProof(NamedTuple):
    """The steps of facial reduction on `Moves`, for the `doubtful_cones` at this `tilt`."""

    tilt: float
    steps: tuple[Cancellation, ...]


class Moves:
    """The moves from a solution that the thin cones and the other conditions allow.

    Attributes:
        program: Their constraints, over the unknowns that the face's equations leave free.
    """

    def __init__(self, solution: Solution, tilt: float, judge: Judge) -> None:
        self._solution, self._tilt, self._judge = solution, tilt, judge
        self._cones = loose, vague, _ = doubtful_cones(solution, tilt)
        others = _guided(solution, {k: loose[k] | vague[k] for k in loose}, 0.0)
        face, anchor = conditions(others, judge)
        (equations, inequalities, _), blocks = Constraints.of(face), solution.program.blocks
        # A row that is taken for tight forbids moves, so a vague point must not make it one.
        slack, rounding = -inequalities.at(anchor.x), inequalities.rounding(anchor.x)
        is_tight = slack <= SURELY_ZERO * np.minimum(anchor.noise(inequalities), NONZERO * rounding)
        thin = [_thin(blocks[k], solution.ys[k], np.flatnonzero(own)) for k, own in loose.items()]
        self._width, self._free = face.width, NullSpace(equations, judge).unfixed
        fixed = self._rows([equations])
        tight = self._rows([inequalities.take(np.flatnonzero(is_tight)), *thin])
        fixed, tight = (rows.take(np.flatnonzero(rows.norms)) for rows in (fixed, tight))
        self.program = Program(len(self._free)).with_blocks(
            [Block.equations(fixed), Block.inequalities(tight)]
        )

    def _rows(self, parts: list[Rows]) -> Rows:
        rows = stack_rows([part.widened(self._width) for part in parts]).expanded()
        return rows.with_matrices(lambda matrix: mx.cheapest(matrix[:, self._free])).homogeneous

    def concluded(self, steps: tuple[Cancellation, ...]) -> Solution:
        """The solution, with the loose and the short cones marked whose tails no move changes. A
        cone's head follows its tail."""
        (loose, _, short), solution, judge = self._cones, self._solution, self._judge
        still, blocks = {k: loose[k] | short[k] for k in loose}, solution.program.blocks
        if len(self._free):
            moves = self.program
            for step in steps:
                moves = step.applied(moves, judge)
            tails = [_tails(blocks[k], marks) for k, marks in still.items()]
            is_moved = varying_rows(self._rows(tails), Constraints.of(moves).equations, judge)
            parts = np.split(is_moved, np.cumsum([len(rows) for rows in tails])[:-1])
            for (index, marks), part in zip(still.items(), parts, strict=True):
                marks[marks] = ~part.reshape(-1, blocks[index].atom.width - 1).any(axis=1)
        solution = _guided(solution, {k: still[k] & loose[k] for k in still}, 1.0)
        solution = _held(solution, {k: still[k] & short[k] for k in still})
        return replace(solution, rays=(*solution.rays, RayProof(self._tilt, steps)))


def with_proved_guides(solution: Solution, judge: Judge) -> Solution:
    """The solution with just the `guides` and the `constant` rows that its `rays` prove."""
    if not (solution.rays or solution.guides or solution.constant):
        return solution
    proofs, solution = solution.rays, replace(solution, rays=(), guides=None, constant=())
    for tilt, steps in proofs:
        solution = Moves(solution, min(tilt, FACE_ERROR), judge).concluded(steps)
    return solution


class Doubtful(NamedTuple):
    """Cones whose multipliers are plainly not 0, and whose faces are not plain to read.

    Attributes:
        loose: At their apexes, with multipliers that are not plainly inside.
        vague: Off their apexes, with rays that are not known well.
        short: Those, and any others whose distance from the apex would be a close call.
    """

    loose: _Marks
    vague: _Marks
    short: _Marks

    @property
    def counts(self) -> list[int]:
        return [sum(map(np.count_nonzero, marks.values())) for marks in self]


def doubtful_cones(solution: Solution, tilt: float) -> Doubtful:
    """Those of a solution, if a ray may be turned by `tilt` and still count as known."""
    cones = Doubtful({}, {}, {})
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
        is_vague = (noise > tilt * size) | (z <= NONZERO * z_noise)
        cones.loose[index] = is_sure & ~is_off & is_on_edge
        cones.vague[index] = is_sure & is_off & is_vague
        cones.short[index] = is_sure & is_off & (is_vague | (z <= CLEAR * z_noise))
    return cones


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
    for index, groups in marks.items():
        atom = solution.scaled.blocks[index].atom
        entries = members(np.flatnonzero(groups), atom.width)
        guides[index][entries] = -size * atom.inward(len(entries))
    return replace(solution, guides=guides)


def _held(solution: Solution, marks: _Marks) -> Solution:
    """The solution whose face holds these cones' arguments at their values."""
    blocks = solution.scaled.blocks
    rows = (blocks[k].take(np.flatnonzero(own)).rows for k, own in marks.items() if own.any())
    return replace(_guided(solution, marks, 0.0), constant=(*solution.constant, *rows))
