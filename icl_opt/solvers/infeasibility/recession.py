"""Candidates for a recession direction, and what is left of a program far along one.

Far along a direction a convex program is its recession function (Rockafellar, "Convex Analysis",
sections 8 and 27). A relative interior point of that function's minimizers is a direction that
does all that any can: it lowers the cost without bound, or lets an exponential tail fade, or
leaves a constraint behind. What is left of the program there has the same infimum.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Homogeneous, Kink, LogDet, LogSumExp, RiskSets
from icl_opt.certificates import check
from icl_opt.certificates.domains import folded
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import jacobian
from icl_opt.errors import InfeasibleError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, Transform
from icl_opt.program import Block, Constraints, Program, Term
from icl_opt.solvers.engines.definite import semidefinite
from icl_opt.solvers.faces.interior import relative_interior
from icl_opt.solvers.faces.tidy import face_of
from icl_opt.solvers.one_minimizer import refined_from, solve
from icl_opt.tolerances import CONFLICT, EPS, SURELY_NONZERO

# Once descent has converged, a row that runs off is further out than this: exp(−12) is 6e-6.
_SATURATED = 12.0
# An entry of log_sum_exp that is this far below another adds exactly nothing.
GONE = 1e3


def directions(
    program: Program,
    guess: Array | None,
    units: Array,
    solver: str | None,
    is_last: bool,
    on_cones: bool,
) -> Iterator[tuple[Array, bool]]:
    """Candidates: where a descent ran to, and then the best for the tails that it is on.

    Each comes with whether its slope is known to be more than rounding.
    """
    x = np.zeros(program.width) if guess is None else guess
    if x.any():
        yield x, False
    stages = (True, False) if is_last and any(t.atom.fades for t in program.terms) else (True,)
    programs = (_recession_program(program, x, units, holds_still) for holds_still in stages)
    for cone in (cone for whole in programs for cone in _cones(whole, solver, on_cones)):
        # The origin is a minimizer, unless the cost has a negative slope.
        solution = refined_from(cone, np.zeros(cone.width), 0) if cone.is_linear else None
        solution = solution or solve(cone, solver, for_face=False)
        # Nearly dependent rows can turn the rounding in a direction into a slope.
        if solution.cost < -SURELY_NONZERO * solution.cost_noise:
            yield solution.point[: program.width], True
        if not program.is_linear:
            judge = Judge()
            face, inner, _ = relative_interior(*face_of(solution, judge), solver, judge)
            if cone.is_linear and (level := _level(solution, face, inner.x)):
                yield level.point[: program.width], False
            yield inner.x[: program.width], False


def _level(solution: Solution, face: Program, x: Array) -> Solution | None:
    """A direction of the face near x whose cost is 0 to its own rounding. The face's equations
    imply that only to theirs, times their multipliers."""
    pairs = zip(solution.program.blocks, solution.multipliers, strict=True)
    ys = [y * (not block.atom.is_constraint) for block, y in pairs]
    slopes, terms = check.lagrangian_gradient(solution.program, x, ys)
    cost = Block.equations(Rows(slopes[None], np.zeros(1), 1, 0.0, terms[None]))
    with suppress(InfeasibleError):
        return refined_from(face.with_blocks([*face.equalities.blocks, cost]), x, 0)
    return None


def _cones(cone: Program, solver: str | None, on_cones: bool) -> Iterator[Program]:
    """A recession program; before it, the linear one whose directions move no curved cone."""
    flat = [Block.equations(b.rows) if b.atom.curved else replace(b, terms=()) for b in cone.blocks]
    yield cone.with_blocks([*flat, *(Block.equations(term.rows) for term in cone.terms)])
    if cone.is_curved and on_cones:  # without an interior, a direction would have half its digits
        face, anchor, _ = relative_interior(cone, np.zeros(cone.width), solver, Judge())
        face, equations = face.beside(cone.with_blocks(cone.costs)), Constraints.of(face).equations
        yield face.with_blocks(
            folded(b, equations, anchor, Judge()) if b.is_sum else b for b in face.blocks
        )


def _recession_program(program: Program, x: Array, units: Array, holds_still: bool) -> Program:
    """The slopes of the program far out, for directions in a box.

    A cost with two straight tails is a kink there. Any other term stays on the tail that x is on.
    With `holds_still`, an exponential term that has not begun to fade at x is held still.
    """
    blocks = []
    for block in program.blocks:
        slopes, kept = [], []
        for term in block.terms:
            z, atom = term.rows.at(x), term.atom
            if isinstance(atom, Homogeneous | LogDet):
                slopes.append(np.zeros(len(z)))
                if isinstance(atom, LogDet):
                    blocks.append(semidefinite(replace(term, rows=term.rows.homogeneous)))
                else:
                    kept.append(replace(term, rows=term.rows.homogeneous))
                continue
            tail, rows = atom.asymptote(z), term.rows.homogeneous
            if block.is_sum and np.isfinite(atom.tails).all() and not (holds_still and atom.fades):
                blocks.append(Block(Kink(*np.outer(atom.tails, term.pull(np.ones(1)))), rows))
                slopes.append(np.zeros(len(z)))
                continue
            outward = rows.mapped(tail.outward)
            still = np.full(len(outward), holds_still and atom.fades and atom.degree is None)
            still &= tail.outward(z) < _SATURATED
            moving = Pick(len(outward), np.flatnonzero(~still), -np.ones(np.count_nonzero(~still)))
            blocks += [
                Block.equations(rows.mapped(tail.fixed)),
                Block.equations(outward.take(np.flatnonzero(still))),
                Block.inequalities(outward.mapped(moving)),
            ]
            slopes.append(tail.slope)
        blocks.append(Block(block.atom, with_lines(block, slopes).homogeneous, tuple(kept)))
    box = [
        Rows.declared(mx.cheapest(mx.diagonal(sign / units)), -np.ones(len(units)))
        for sign in (1, -1)
    ]
    return program.with_blocks([*blocks, *map(Block.inequalities, box)])


def with_lines(block: Block, slopes: list[Array]) -> Rows:
    """A block's argument, with lines of these slopes through 0 in place of its terms' atoms."""
    rows = jacobian(block, slopes)
    if not block.terms:
        return rows
    lines = (
        term.chain(own) @ term.rows.shift for term, own in zip(block.terms, slopes, strict=True)
    )
    main = mx.chopped(rows.main, check.ROUNDING * rows.sizes)
    return replace(rows, main=main, shift=rows.shift + sum(lines), noise=block.rows.noise)


def at_infinity(
    program: Program, found: check.Recession
) -> tuple[Program | None, list[Array], list[tuple[Block, Transform]]]:
    """What is left of the program far along a direction, or `None` if that is all of it.

    With it come the rows of each block that lost a positive term; and for the last blocks, which
    are what is left of cones, each cone and the map of its rows.
    """
    blocks, faded, changed = [], [], False
    extra: list[Block] = []
    cones: list[tuple[Block, Transform]] = []
    for block, slope, fading in zip(program.blocks, found.slopes, found.fading, strict=True):
        lost, gone = np.zeros((2, len(slope)), dtype=bool)
        rows, terms = block.rows, []
        for term, (moves, outward) in zip(block.terms, fading, strict=True):
            if outward.any():
                changed = True
                left, slopes, groups = _faded(term, moves, outward)
                rows = with_lines(Block(block.atom, rows, (term,)), [slopes])
                (gone if term.atom.bottomless else lost)[groups] = True
            terms += [part for part in (left if outward.any() else [term]) if len(part.rows)]
        block = Block(block.atom, rows, tuple(terms))
        if block.atom.curved and slope.any():
            face = block.atom.face(
                -slope, np.full(len(slope), CONFLICT * EPS * mx.largest(slope)), Judge()
            )
            extra += [
                Block(k.atom, rows.turned(k.transform, block.atom.width))
                for k in face.kept
                if len(k.transform)
            ]
            cones += [(block, k.transform) for k in face.kept if len(k.transform)]
            kept = np.zeros(0, dtype=int) if face.untouched is None else face.untouched
            block, lost, changed = (
                block.take(kept),
                np.zeros(len(kept) * block.atom.width, dtype=bool),
                True,
            )
        elif block.atom.is_constraint and not block.is_equality and np.any(gone | (slope < 0)):
            kept = np.flatnonzero(~gone & (slope >= 0))
            block, lost, changed = block.take(kept), lost[kept], True
        if len(block.rows):
            blocks.append(block)
            faded.append(lost)
    return program.with_blocks([*blocks, *extra]) if changed else None, faded, cones


def _faded(term: Term, dz: Array, outward: Array) -> tuple[list[Term], Array, Array]:
    """A term without what fades, the slopes that take its place, and the block's rows it was in."""
    atom, rows = term.atom, term.rows.expanded()
    tail, slopes = atom.asymptote(dz), np.zeros(len(rows))
    groups = tail.outward.spread_adjoint(outward).reshape(-1, atom.width).any(axis=1)
    left = [term.take(np.flatnonzero(~groups))]
    if isinstance(atom, RiskSets):
        for entries, shares in atom.strata(dz, outward):
            if len(entries) == 1:
                slopes[entries] = shares
            else:
                left.append(Term(RiskSets(tuple(shares)), rows.take(entries), term.weights))
    elif isinstance(atom, LogSumExp):
        top = np.repeat(np.flatnonzero(tail.slope), atom.width)
        rows = rows.mapped(Pick(len(rows), np.where(outward > 0, top, np.arange(len(rows)))))
        left = [Term(atom, replace(rows, shift=rows.shift - GONE * (outward > 0)), term.weights)]
    elif not atom.bottomless:
        slopes = tail.slope * groups
    return left, slopes, np.flatnonzero(term.weights @ (1.0 * groups))
