"""Leaving out the rows of a face that others imply. The checker tests each such claim."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.certificates.face import conditions
from icl_opt.certificates.identity import fingerprints
from icl_opt.certificates.linear import Implication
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
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.reductions.scaling import scale
from icl_opt.stages import stage

# From this many steps on, a stream's set is cleared of redundant inequalities.
_LONG = 16
# Inequalities are worth sorting out from this many for each unknown on.
_MANY = 4
_SAMPLE = 16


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
    matrix = (mx.dense(rows.main[:, basis]) / units / lengths[:, None]).T
    # As many rows as unknowns are kept, so that the rank is not decided here.
    reduction = Reduction(matrix, np.ones(len(lengths)))
    return rows.take_shared(
        np.sort(np.concatenate([reduction.basic, reduction.free])[: len(basis)])
    )


def described(interior: Interior, step: int, judge: Judge) -> FaceCertificate:
    """The certificate for the set of a stream's `step`, with few dependent equations left."""
    (program, anchor, steps), parts = interior, Constraints.of(interior.program)
    with stage("rank", program.width, len(parts.equations)):
        hull, dim = null_space(parts.equations, judge), dimension(parts.equations, program, judge)
    # A few rows too many do no harm, and share the rounding.
    if np.count_nonzero(parts.equations.norms) > 2 * hull.rank:
        parts = parts._replace(equations=parts.equations.take(hull.independent))
    implied = None
    # Whenever a stream has doubled, so that it costs no more than the steps between.
    if step >= _LONG and step.bit_count() == 1 and program.is_linear:
        parts, implied = _without_redundant(parts, program, hull, anchor.x)
    return FaceCertificate(steps, parts.program(program), anchor, dim, judge, implied)


def _without_redundant(
    parts: Constraints, like: Program, hull: NullSpace, x: Array
) -> tuple[Constraints, Implication | None]:
    """A polyhedron without its repeated inequalities, and those that are slack on all of it.

    That takes a linear program for each, and so is done only if a sample shows many.
    """
    if len(parts.inequalities) <= _MANY * like.width:
        return parts, None
    firsts = np.unique(fingerprints(Block.inequalities(parts.inequalities)), return_index=True)[1]
    rows = parts.inequalities.expanded().take(np.sort(firsts))
    parts = parts._replace(inequalities=rows)
    scaling = scale(program := parts.program(like).expanded())
    simplex = Simplex(scaling.apply(program), warm=True)

    def implication(index: Array) -> Implication:
        weights = np.zeros((len(index), len(rows)))
        for row, cost in zip(weights, -mx.dense(rows.main[index]) * scaling.columns, strict=True):
            if (vertex := simplex.optimum(cost / mx.largest(cost))) is not None:
                row[:] = vertex.ys[-1] * mx.largest(cost) / scaling.rows[-1]
        return Implication(rows.take(index), rows, mx.sparse(weights))

    with stage("redundant rows", like.width, len(rows)):
        if (
            implication(np.arange(0, len(rows), 1 + len(rows) // _SAMPLE)).holds(hull, x).mean()
            <= 1 / 3
        ):
            return parts, None
        weights = (every := implication(np.arange(len(rows)))).weights
        is_gone = every.holds(hull, x)
    is_gone &= weights.T @ (1.0 * is_gone) == 0
    gone, kept = np.flatnonzero(is_gone), np.flatnonzero(~is_gone)
    found = Implication(rows.take(gone), rows.take(kept), weights[gone][:, kept])
    return parts._replace(inequalities=found.premises), found
