"""From one minimizer and its multipliers to the conditions that all minimizers meet.

Given any optimal multipliers, the minimizers are the feasible points at which each atom has them
as a subgradient (Rockafellar, "Convex Analysis", theorem 28.1). For a piecewise linear atom that
takes no arithmetic: the rows stay as declared, and some are marked as equations.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.atoms import LogSumExp
from icl_opt.atoms.base import FaceSpan, Kept
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.state import jacobian
from icl_opt.certificates.substitution import (
    agreed_unknowns,
    at_values,
    substituted,
)
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import NEARLY_FLAT, Judge, is_zero
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, group_rows, members
from icl_opt.program import Block, Program, Term
from icl_opt.tolerances import EPS, FACE_ERROR, SURELY_ZERO


class _Conditions:
    """Constraints over a solution's scaled x, and over the coordinates that curved faces add."""

    def __init__(self, solution: Solution, judge: Judge) -> None:
        self.solution, self.judge = solution, judge
        self.blocks: list[Block] = []
        self.x, self.errors = solution.x, solution.errors

    def fix(self, rows: Rows) -> None:
        """Hold the rows at their values."""
        x = self.solution.x
        # A linear solve leaves the rounding of the largest entry in one that should be 0.
        values = np.abs(rows.at(x))
        stray = values * is_zero(values, EPS * rows.norms * mx.largest(x))
        self.blocks.append(
            Block.equations(rows.through(x, np.maximum(self.solution.noise(rows), stray)))
        )

    def keep(self, rows: Rows, kept: tuple[Kept, ...]) -> None:
        for atom, transform, offset in kept:
            new = rows.mapped(transform)
            noise = new.noise + EPS * np.abs(offset)  # the sum below may cancel
            self.blocks.append(Block(atom, replace(new, shift=new.shift + offset, noise=noise)))

    def confine(self, rows: Rows, span: FaceSpan, width: int, error: Array) -> None:
        """Keep groups of rows in a span whose entries are known to the relative `error`."""
        solution, start, count = self.solution, len(self.x), span.basis.shape[1]
        if count and mx.largest(error) > FACE_ERROR:
            raise SolverError("rounding hides the direction of a curved face")
        rows = rows.expanded().take(span.entries)
        noise = mx.by_group(rows.rounding(solution.x), width)
        groups = group_rows(
            np.ones((len(rows) // width, width)), np.arange(len(rows) // width), len(rows)
        )
        reach = groups.T @ mx.sparse(groups @ mx.sparse(abs(span.basis)) > 0)
        magnitude = mx.scale_rows(np.clip(error / EPS, SURELY_ZERO, FACE_ERROR / EPS), reach)
        basis = mx.chopped(span.basis, EPS * magnitude)
        inverse = mx.scale_rows(1 / mx.nonzero(mx.column_norms(basis)) ** 2, basis.T)
        self.x = np.append(self.x, inverse @ rows.at(solution.x))
        self.errors = np.vstack([self.errors, inverse @ rows.linear(solution.errors)])
        rows = rows.widened(start)
        sizes = mx.beside(rows.sizes, magnitude) if count else rows.magnitude
        main = mx.beside(rows.main, -basis)
        self.blocks.append(Block.equations(replace(rows, main=main, magnitude=sizes, noise=noise)))
        if span.cone is not None and count:
            own = mx.cheapest(mx.identity(len(self.x))[start:])
            origin = rows.origins()[mx.row_argmax(abs(basis).T)]
            self.keep(Rows.declared(own, origin=origin), (span.cone,))


def conditions(solution: Solution, judge: Judge) -> tuple[Program, Anchor]:
    """The constraints that make up the set of minimizers, and a point that meets them.

    Both are in the program's own units. A curved face adds extra coordinates at the end.
    """
    return judge.once(solution.memo, conditions, lambda own: _conditions(solution, own))


def _conditions(solution: Solution, judge: Judge) -> tuple[Program, Anchor]:
    if solution.is_ill_conditioned:
        judge.doubt(NEARLY_FLAT)
    program = solution.program
    if program.terms and all(term.rows.columns > 1 for term in program.terms):
        return _of_matrix(solution, judge), solution.anchor
    return _of_each_atom(solution, judge)


def _of_each_atom(solution: Solution, judge: Judge) -> tuple[Program, Anchor]:
    program, found, kept = solution.program, _Conditions(solution, judge), []
    penalty = _penalty_on_all(solution)
    if penalty is not None:
        found.fix(penalty)
        kept = [block for block in program.blocks if block.is_equality]
    for index, block in enumerate(solution.scaled.blocks if penalty is None else ()):
        if block.is_equality:
            kept.append(program.blocks[index])
            continue
        y, noise = solution.guide(index), solution.y_noise[index]
        face = block.atom.face(y, noise, judge)
        if face.untouched is not None:
            kept.append(program.blocks[index].take(face.untouched))
        if block.terms and not block.is_sum:
            assert isinstance(face.fixed, Pick)
            y = face.fixed.adjoint(face.fixed(y))
            found.blocks += _tangents(solution, index, face.fixed, judge)
        elif face.span is not None and len(face.span.entries):
            error = solution.tilts(index)[face.span.entries]
            found.confine(block.rows, face.span, block.atom.width, error)
        elif not block.atom.curved and not block.is_sum:
            found.blocks.append(Block.equations(block.rows.mapped(face.fixed)))
            found.keep(block.rows, face.kept)
        for term, z, _ in solution.state.terms(index):
            _add_term(found, term, z, term.pull(y) > 0)
    for rows in solution.constant:
        found.fix(rows)
    width = len(found.x)
    columns = np.append(solution.scaling.columns, np.ones(width - program.width))
    blocks = [b.with_rows(lambda r: r.widened(width)) for b in kept if len(b.rows)]
    blocks += [
        b.with_rows(lambda r: r.widened(width).in_units(1 / columns))
        for b in found.blocks
        if len(b.rows)
    ]
    anchor = Anchor(columns * found.x, columns[:, None] * found.errors)
    return Program(program.size, width - program.size, tuple(blocks)), anchor


def _penalty_on_all(solution: Solution) -> Rows | None:
    """The rows of a strictly convex penalty on every unknown, which leaves no more to say."""
    for term in (term for block in solution.scaled.costs for term in block.terms):
        main = term.rows.main
        square = main.shape[0] == main.shape[1] and term.atom.strict and not term.is_padded
        if square and main.diagonal().all() and mx.row_counts(main).sum() == main.shape[0]:
            return term.rows
    return None


def _add_term(found: _Conditions, term: Term, z: Array, active: Array) -> None:
    """Add the face of a term's `active` groups."""
    if not active.any():
        return
    solution, atom = found.solution, term.atom
    index = members(np.flatnonzero(active), atom.width)
    rows, z = term.rows.take(index), z[index]
    if isinstance(atom, LogSumExp) and rows.columns > 1:
        rows = rows.take_shared(NullSpace(rows.of_one_column, found.judge).independent)
        z = rows.at(solution.x)
    face = atom.face(z, solution.noise(rows), found.judge)
    if face.span is not None:
        # An error along the ray does no harm.
        across = mx.rms(face.fixed(rows.linear(solution.errors))) + rows.rounding(solution.x)
        error = mx.largest(mx.ratios(across, mx.by_group(np.abs(z), atom.width)))
        found.confine(rows, face.span, atom.width, np.full(len(face.span.entries), error))
        return
    whole = isinstance(face.fixed, Pick) and len(face.fixed) == len(rows)
    found.fix(rows if whole else rows.mapped(face.fixed))
    found.keep(rows, face.kept)


def _tangents(solution: Solution, index: int, active: Pick, judge: Judge) -> list[Block]:
    """The equations that keep active curved constraints active, where their terms are linear."""
    if not len(active):
        return []
    block, state = solution.scaled.blocks[index], solution.state
    slopes = []
    for term, z, slope in state.terms(index):  # the slope of what is fixed anyway says nothing
        if term.atom.width == 1:
            face = term.atom.face(z, solution.noise(term.rows), Judge(judge.level))
            for _, side, offset in face.kept:  # an argument may miss its linear piece by rounding
                z = z - side.adjoint(np.maximum(side(z) + offset, 0))
            slope = term.atom.gradient(z)
            slope = slope - face.fixed.adjoint(face.fixed(slope))
        slopes.append(slope)
    rows = jacobian(block, slopes).mapped(active)
    rows = replace(rows, main=mx.chopped(rows.main, SURELY_ZERO * EPS * rows.sizes))
    noise = solution.noise(rows) + active(state.z_noise[index])
    return [Block.equations(rows.through(solution.x, noise).take(np.flatnonzero(rows.norms)))]


def _of_matrix(solution: Solution, judge: Judge) -> Program:
    """The conditions for smooth losses on `X @ W`, with no product of X and an identity matrix
    where a penalty or the rank of X fixes whole rows of W."""
    is_known, anchor, program = agreed_unknowns(solution), solution.anchor, solution.program
    face = Program(program.size, program.extra).with_blocks([at_values(is_known, anchor)])
    if is_known.all():
        return face
    if is_known.any():
        solution = replace(solution, posed=substituted(program, is_known, anchor))
    return _of_each_atom(solution, judge)[0].beside(face)
