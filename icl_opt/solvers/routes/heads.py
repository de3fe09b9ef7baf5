"""From Newton's answer for a head to all its minimizers, or to a checked refusal."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from icl_opt.atoms import LogSumExp
from icl_opt.certificates import check
from icl_opt.certificates.face import conditions
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.substitution import held, lone_columns, substituted
from icl_opt.errors import InfeasibleError, SolverError, empty_set
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.engines.heads.head import Head, suits
from icl_opt.solvers.engines.heads.newton import solved
from icl_opt.solvers.faces.interior import relative_interior
from icl_opt.solvers.regions.operations import region_from
from icl_opt.solvers.regions.region import Optimum, Region
from icl_opt.solvers.routes.head_errors import with_errors
from icl_opt.solvers.routes.head_tails import least_at_infinity, refuse_tails
from icl_opt.stages import stage
from icl_opt.tolerances import CURVED_ZERO, SURELY_NONZERO


def minimizers(
    region: Region, head: Head, solver: str | None, judge: Judge
) -> tuple[Optimum, Solution] | None:
    """All minimizers of a head over its region; `None` if this way finds no answer that passes
    the check.

    Raises:
        InfeasibleError: With a checked certificate, and its `min_slack`.
        NoMinimizerError: With a checked direction.
    """
    program = head.program

    def refuse_empty() -> None:
        if head.is_soft.any() and suits(bounds := program.with_blocks(program.constraints)):
            margin = least_margin(Head(bounds, head.hard))
            if margin is not None and margin > 0:
                raise InfeasibleError(str(empty_set()), margin)

    with stage("head", program.width, program.height), np.errstate(all="ignore"):
        answer = solved(head, False, refuse_empty, refuse_tails)
        solution = with_errors(answer, judge) if answer.residual <= check.ROUNDING else None
        if solution is None:
            refuse_tails(answer)
            refuse_empty()
            return None
    with suppress(SolverError):
        return _face(region, solution, solver, judge), solution
    return None


def least_margin(head: Head) -> float | None:
    """The least amount by which all soft bounds must rise to admit a point, if it is found."""
    bounds = head.program
    with stage("margin of a head", bounds.width, bounds.height), np.errstate(all="ignore"):
        point, y, _, residual, *_ = least_at_infinity(solved(head, is_margin=True))
    head, bounds = point.head, point.head.program
    if (margin := float(point.values[head.is_soft].max())) < 0 and check.is_interior(
        bounds, point.x
    ):
        return 0.0
    is_proved = residual <= check.ROUNDING and check.proves_empty(bounds, point.x, head.split(y))
    return margin if is_proved else None


def _settled(solution: Solution) -> Array:
    """The unknowns on which all minimizers plainly agree: those alone in a row of a strictly
    convex term that counts, or all if such rows have full rank by far."""
    is_known, parts = np.zeros(len(solution.x), dtype=bool), []
    for block, y in zip(solution.program.blocks, solution.ys, strict=True):
        for term in block.terms:
            counts = (
                (term.pull(y) > 0).reshape(-1, term.rows.columns // term.atom.width).all(axis=1)
            )
            if term.atom.strict and counts.any():
                parts.append(term.rows.main[counts])
                is_known |= lone_columns(replace(term.rows, main=parts[-1]))
    return is_known | _have_full_rank(parts, ~is_known[:: solution.program.terms[0].rows.columns])


def _have_full_rank(parts: list[Matrix], is_left: Array) -> bool:
    """Whether some columns of these matrices, stacked, are independent by far."""
    if not (parts and is_left.any()):
        return False
    rows = mx.stack([part[:, np.flatnonzero(is_left)] for part in parts])
    rows = mx.scale_columns(rows, 1 / mx.nonzero(mx.column_norms(rows)))
    rank = la.lapack.dpstrf(mx.dense(rows.T @ rows), tol=CURVED_ZERO**2 * SURELY_NONZERO)[2]
    return bool(rank == is_left.sum())


def _shifts(program: Program, is_known: Array, anchor: Anchor) -> Block | None:
    """The equations for the other unknowns, if all that is free is to shift whole rows of them.

    That is so if they enter only softmax terms, whose rows have full rank.
    """
    columns = program.terms[0].rows.columns
    is_left = ~is_known[::columns]
    seen = [t for t in program.terms if mx.column_norms(t.rows.main)[is_left].any()]
    if program.constraints or not all(isinstance(t.atom, LogSumExp) for t in seen):
        return None
    if not (
        all(t.pull(np.ones(1)).all() for t in seen)
        and _have_full_rank([t.rows.main for t in seen], is_left)
    ):
        return None
    steps = sp.hstack([-np.ones((columns - 1, 1)), sp.eye_array(columns - 1)])
    matrix = sp.kron(sp.eye_array(len(is_left)).tocsr()[is_left], steps, "csr")
    rows = Rows.declared(mx.cheapest(matrix))
    return Block.equations(rows.through(anchor.x, anchor.noise(rows)))


def _face(region: Region, solution: Solution, solver: str | None, judge: Judge) -> Optimum:
    is_known, anchor, program = _settled(solution), solution.anchor, solution.program
    face = program.with_blocks([held(is_known, anchor)])
    if (shifts := _shifts(program, is_known, anchor)) is not None:
        face = face.with_blocks([*face.blocks, shifts])
    elif not is_known.all():
        rest = substituted(program, is_known, anchor) if is_known.any() else program
        basis = np.flatnonzero(~is_known)
        narrow = replace(solution, program=rest, scaled=solution.scaling.apply(rest), basis=basis)
        face = _without_idle_bounds(narrow, judge).beside(face)
    face, anchor = relative_interior(face, anchor, solver, judge)
    if not solution.is_tied_with(anchor.x[: program.width]):
        raise SolverError("a point inside the face is no minimizer")
    return region_from(region, face, anchor, judge, solution)


def _without_idle_bounds(solution: Solution, judge: Judge) -> Program:
    """The conditions on the minimizers, without the slack bounds if those are constant on them."""
    face = conditions(solution, judge)[0]
    if not any(block.is_curved for block in face.blocks):
        return face
    # They are constant just if, were they active, their conditions would say nothing new.
    ys = [np.where(y > 0, y, 1.0) for y in solution.ys]
    tight = conditions(replace(solution, ys=ys), judge)[0]
    if all(block.is_equality for block in tight.blocks):
        ranks = {NullSpace(Constraints.of(each).equations, judge).rank for each in (face, tight)}
        if len(ranks) == 1:
            return face.with_blocks(block for block in face.blocks if not block.is_curved)
    return face
