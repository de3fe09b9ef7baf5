"""Leaving out the rows of a face that others imply. The checker tests each such claim."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.certificates.face import conditions
from icl_opt.certificates.records import FaceCertificate, ProofStep
from icl_opt.certificates.row_sets import dimension
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace, null_space
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.reduction import Reduction
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.stages import stage


class Interior(NamedTuple):
    """Constraints with all implicit equalities marked, a point inside the others, and the proof."""

    program: Program
    anchor: Anchor
    steps: tuple[ProofStep, ...]

    def after(self, *earlier: ProofStep) -> Interior:
        return self._replace(steps=(*earlier, *self.steps))


def face_of(solution: Solution, judge: Judge) -> tuple[Program, Anchor]:
    """`conditions`, with a few of the many dense rows of a loss in place of them all."""
    face, anchor = conditions(solution, judge)
    if face.width > solution.program.width or solution.constant:
        return face, anchor
    declared = {id(block.rows) for block in solution.program.blocks}

    def thinned(block: Block) -> Block:
        rows = block.rows
        is_tall = len(rows) > 2 * len(solution.basis) and (
            mx.is_dense(rows.main) or rows.columns > 1
        )
        if is_tall and block.is_equality and id(rows) not in declared:
            return Block.equations(spanning(rows, solution.basis))
        return block

    return face.with_blocks(map(thinned, face.blocks)), anchor


def spanning(rows: Rows, basis: Array) -> Rows:
    """Of many dense rows, a well-conditioned few that span the same, given independent columns."""
    count = rows.columns
    basis = basis[::count] // count
    if rows.main.shape[0] <= len(basis):
        return rows
    sizes = mx.dense(rows.sizes[:, basis])
    units = mx.nonzero(mx.column_norms(sizes))
    lengths = mx.nonzero(mx.row_norms(sizes / units))
    # The longer rows are favored, since a short one may have come about by cancellation.
    matrix = (mx.dense(rows.main[:, basis]) / units).T * (1 / lengths + 1 / lengths.max())
    # As many rows as unknowns are kept, so that the rank is not decided here.
    reduction = Reduction(matrix, np.ones(len(lengths)))
    return rows.take_shared(
        np.sort(np.concatenate([reduction.basic, reduction.free])[: len(basis)])
    )


def described(interior: Interior, judge: Judge) -> FaceCertificate:
    """The certificate for the set, with few dependent equations left."""
    (program, anchor, steps), parts = interior, Constraints.of(interior.program)
    with stage("rank", program.width, len(parts.equations)):
        hull, dim = null_space(parts.equations, judge), dimension(parts.equations, program, judge)
    # A few rows too many do no harm, and share the rounding.
    if np.count_nonzero((rows := parts.equations).norms) > 2 * hull.rank:
        kept, sharp = hull.independent, np.flatnonzero(rows.noise + np.zeros(len(rows)) == 0)
        if 0 < len(sharp) < len(rows):  # computed rows imply declared ones only to their noise
            kept = np.union1d(kept, sharp[NullSpace(rows.take(sharp), Judge()).independent])
        parts = parts._replace(equations=rows.take(kept))
    return FaceCertificate(steps, parts.program(program), anchor, dim, judge)
