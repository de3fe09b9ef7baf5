"""From Newton's answer for a head to all its minimizers, or to a checked refusal."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from icl_opt import check
from icl_opt.atoms import LogSumExp
from icl_opt.errors import InfeasibleError, SolverError, empty_set
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.solvers.constraints import Constraints
from icl_opt.solvers.faces import conditions
from icl_opt.solvers.heads.head import Head, suits
from icl_opt.solvers.heads.newton import Answer, System, solved
from icl_opt.solvers.heads.tails import least_at_infinity, refuse_tails
from icl_opt.solvers.interior import relative_interior
from icl_opt.solvers.operations import region_from
from icl_opt.solvers.region import Optimum, Region
from icl_opt.solvers.scaling import Scaling
from icl_opt.solvers.settled import held, lone_columns, substituted
from icl_opt.solvers.solution import Anchor, Solution, SoundSolution
from icl_opt.stages import stage
from icl_opt.tolerances import CURVED_ZERO, EPS, NONZERO, POINT_ERROR, SURELY_NONZERO

# The residual of the solve for a random error. A direction's share of that is far larger.
_SAMPLE = 1e-4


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
        solution = _with_errors(answer) if answer.residual <= check.ROUNDING else None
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


def _with_errors(answer: Answer) -> Solution | None:
    """The solution, with what rounding does to it; `None` if some direction is nearly flat."""
    point, y, _, residual, blocks, _ = answer
    head, x = point.head, point.x
    program, active = head.program, (y > 0) & (np.arange(head.count) > 0)
    system, sizes = System(point, y, active, 0.0, False, blocks), np.zeros(head.count)
    for block, own in zip(program.blocks, head.split(sizes), strict=True):
        own += check.argument_terms(block, x)
    # The error of a gradient is that of the terms' slopes, and so lies in the span of their rows.
    noise = np.zeros(len(x))
    for seed, (part, z) in enumerate(point.zs.items()):
        slopes = point.slopes[part]
        spread = (
            EPS * np.abs(slopes)
            + part.atom.gradient_spread(z, NONZERO * part.rows.rounding(x)) / NONZERO
        )
        random = (spread + EPS * np.abs(slopes).mean()) * np.random.default_rng(seed).normal(
            size=len(z)
        )
        if isinstance(part.atom, LogSumExp):
            random -= random.reshape(-1, head.columns).mean(axis=1).repeat(head.columns)
        noise += part.rows.adjoint(part.pull(y).repeat(part.atom.width) * random)
    error, dy, is_done = system.step(
        noise, EPS * sizes * mx.gaussian(head.count, 1)[:, 0], 0 * y, _SAMPLE
    )
    y_noise = np.zeros(head.count)
    y_noise[active] = np.abs(dy) + EPS * y[active]
    if not is_done or np.any(POINT_ERROR * y[active] <= y_noise[active]):
        return None
    for part, z in point.zs.items():
        size = 1.0 if part.atom.degree is None else mx.largest(z) + mx.largest(part.rows.shift)
        if part.pull(y).any() and mx.largest(part.rows.linear(error)) > POINT_ERROR * size:
            return None
    # One sample can be near 0 by chance, so each entry gets that of its row of the unknowns too.
    spread = mx.rms(error.reshape(-1, head.columns)).repeat(head.columns) + EPS * np.abs(x)
    errors = np.column_stack([error, spread[:, None] * mx.gaussian(len(x), 2, 1)])
    units = power_of_two(sizes)
    scaling = Scaling(np.ones(len(x)), tuple(head.split(units)), float(units[0]))
    ys, noises = (head.split(v * units / units[0]) for v in (y, y_noise))
    every = np.arange(len(x))
    found = (x, ys, noises, errors, 0 * x, residual)
    return SoundSolution(
        program, scaling, scaling.apply(program), every, *found, known_noise=EPS * float(y @ sizes)
    )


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
    rows = Rows(mx.cheapest(matrix), np.zeros(matrix.shape[0]))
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
