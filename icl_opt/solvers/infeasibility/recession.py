"""Proving that a program has no minimizer, by a recession direction.

Far along a direction a convex program is its recession function (Rockafellar, "Convex Analysis",
sections 8 and 27). A relative interior point of that function's minimizers is a direction that
does all that any can: it lowers the cost without bound, or lets an exponential tail fade, or
leaves a constraint behind. What is left of the program there has the same infimum.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Homogeneous, LogDet, LogSumExp, RiskSets, Semidefinite
from icl_opt.certificates import check
from icl_opt.certificates.face import conditions
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.state import jacobian
from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError, empty_set, no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, Transform
from icl_opt.program import Block, Constraints, Program, Term
from icl_opt.solvers.engines.definite import semidefinite
from icl_opt.solvers.faces.feasibility import feasible_point, with_margin
from icl_opt.solvers.faces.interior import folded, relative_interior
from icl_opt.solvers.faces.rays import settled
from icl_opt.solvers.faces.recenter import recentered
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.reductions.scaling import Scaling, is_far, scale, uniform
from icl_opt.tolerances import CONFLICT, EPS, FAR_OUT, NONZERO, SURELY_NONZERO, SURELY_ZERO

# Once descent has converged, a row that runs off is further out than this: exp(−12) is 6e-6.
_SATURATED = 12.0
# An entry of log_sum_exp that is this far below another adds exactly nothing.
_GONE = 1e3


class _UnknownInfimum(SolverError):
    """A direction proves that there is no minimizer, so no attempt may offer one."""


def solve_or_refute(
    program: Program,
    solver: str | None,
    start: Array | None,
    *,
    feasible: bool,
    for_face: bool = True,
    room: float = math.inf,
) -> Solution:
    """A checked minimizer, or the error that a checked certificate supports.

    Args:
        feasible: Whether the constraints are known to have a point.
        room: See `interior_or_refute`.
    """

    def refuse_empty() -> None:
        nonlocal feasible
        if not feasible:
            feasible_point(Constraints.of(program).linear.program(program), start, solver)
            feasible = True

    def improve(solution: Solution, scaling: Scaling) -> Solution | None:
        solution = settled(solution, solver) if for_face else solution
        better = recentered(program, solver, solution, scaling)
        # Far from the data, rounding would hide that the rows contradict each other.
        if not feasible and is_far(program, (better or solution).point, FAR_OUT**2, scaling):
            with suppress(SolverError):
                refuse_empty()
        if for_face and better is not None and better.x is not solution.x:
            return settled(better, solver)
        return better

    def diagnose(guess: Array | None, is_last: bool) -> None:
        try:
            refuse_empty()
            _refuse_singular(program, guess, solver)
            with suppress(InfeasibleError):  # it would be of a program derived from this one
                _refuse_recession(program, guess, solver, is_last, room)
        except _UnknownInfimum:
            raise
        except SolverError:
            return

    solution = solve(
        program,
        solver,
        start,
        diagnose=diagnose,
        improve=improve,
        for_face=for_face,
        feasible=feasible,
    )
    assert solution is not None
    return solution


def interior_or_refute(
    program: Program, start: Array, solver: str | None, judge: Judge, room: float = math.inf
) -> tuple[Program, Anchor]:
    """`relative_interior`, which also refuses constraints that are met only in the limit.

    That may raise the same question of a face. It is pursued only if the face's equations leave
    fewer than `room` directions, and so comes to an end.
    """
    try:
        return relative_interior(program, start, solver, judge)
    except SolverError:
        rules = program.with_blocks(program.constraints)
        free = rules.width - NullSpace(Constraints.of(rules).equations, Judge()).rank
        if free >= room or not any(block.is_curved for block in rules.blocks):
            raise
        try:
            solve_or_refute(with_margin(rules, start), solver, None, feasible=False, room=free)
        except NoMinimizerError as error:
            if error.infimum >= 0:
                raise empty_set() from None
        raise


def _refuse_singular(program: Program, guess: Array | None, solver: str | None) -> None:
    """Raise `InfeasibleError` if no feasible point has a positive definite argument of log det."""
    cones = [semidefinite(term) for term in program.terms if isinstance(term.atom, LogDet)]
    rules = program.with_blocks([*(b for b in program.constraints if not b.terms), *cones])
    if not cones or (guess is not None and check.is_interior(rules, guess)):
        return
    judge = Judge()
    inner = Anchor(
        *(part[: rules.width] for part in relative_interior(rules, guess, solver, judge)[1])
    )
    if any(np.any(room <= SURELY_ZERO * noise) for room, noise in map(inner.room, cones)):
        if judge.verdict():
            raise SolverError("rounding hides whether a determinant can be positive")
        raise InfeasibleError("the loss or a constraint is infinite on the whole set.")


def _refuse_recession(
    program: Program, guess: Array | None, solver: str | None, is_last: bool, room: float
) -> None:
    """Raise `NoMinimizerError` if a direction proves it, for a program that is feasible."""
    found, units = None, scale(uniform(program)).columns
    # Cones are costly to search, and a solver that stopped near the origin has not run along one.
    # It may have stopped early on an exponential tail, though, which a matrix does not have.
    has_matrices = any(isinstance(block.atom, Semidefinite) for block in program.blocks)
    on_cones = (
        guess is None or mx.largest(guess / units) > FAR_OUT or (is_last and not has_matrices)
    )
    for direction, is_steep in _directions(program, guess, units, solver, is_last, on_cones):
        found = check.recession(program, direction)
        if found is not None and (found.bottomless or (found.descends and is_steep)):
            raise no_minimizer(-math.inf, direction)
        if found is not None and found.falling:
            break
    if found is None or not (found.falling or (program.is_curved and on_cones)):
        return
    rest, faded, cones = _at_infinity(program, direction, found)
    if rest is None:
        return
    try:
        limit = solve_or_refute(
            rest, solver, guess, feasible=True, for_face=not found.falling, room=room
        )
    except NoMinimizerError as error:
        # The direction of what is left may hold only far along the first.
        inner = error.direction is not None and check.recession(program, error.direction)
        if not (inner and (inner.descends or inner.falling)):
            error.direction = direction if found.falling else None
        raise
    except SolverError:
        if not found.falling:
            raise
        raise _UnknownInfimum(
            "there is no minimizer, and no solver found the value that the loss approaches. "
            "Bound the variables."
        ) from None
    unattained = _unattained(program, limit, direction if found.falling else None)
    if found.falling or _leaves_no_room(limit, faded, solver):
        raise unattained
    judge = Judge()
    face, anchor = conditions(limit, judge)
    # A multiplier of what is left of a cone is one of the whole cone, and confines it to a face.
    ys, noises = (limit.scaling.multipliers(v)[len(faded) :] for v in (limit.ys, limit.y_noise))
    for (block, transform), y, noise in zip(cones, ys, noises, strict=False):
        y = transform.adjoint(mx.chopped(y, NONZERO * noise))
        fixed = block.atom.face(y / (mx.largest(y) or 1.0), np.full(len(y), EPS), judge).fixed
        face = face.beside(
            program.with_blocks([Block.equations(block.rows.turned(fixed, block.atom.width))])
        )
    try:
        interior_or_refute(
            face.beside(program.with_blocks(program.constraints)), anchor.x, solver, judge, room
        )
    except InfeasibleError:
        if not judge.verdict():
            raise unattained from None


def _leaves_no_room(limit: Solution, faded: list[Array], solver: str | None) -> bool:
    """Whether a row that lost a positive term is tight at every minimizer of what is left.

    It is if it has a multiplier, or else if it is tight in the middle of those minimizers.
    """
    binding = (y > CONFLICT * noise for y, noise in zip(limit.ys, limit.y_noise, strict=True))
    if any(np.any(a & b) for a, b in zip(faded, binding, strict=False)):
        return True
    pairs = zip(limit.program.blocks, faded, strict=False)
    blocks, judge = [b.take(np.flatnonzero(lost)) for b, lost in pairs if lost.any()], Judge()
    if not blocks:
        return False
    try:
        _, inner = relative_interior(*conditions(limit, judge), solver, judge)
    except SolverError:
        return False
    rooms = map(Anchor(*(part[: len(limit.x)] for part in inner)).room, blocks)
    return not judge.verdict() and any(np.any(gap <= SURELY_ZERO * noise) for gap, noise in rooms)


def _unattained(program: Program, limit: Solution, direction: Array | None) -> NoMinimizerError:
    cost = limit.cost if abs(limit.cost) > CONFLICT * limit.cost_noise else 0.0
    return no_minimizer(program.value(cost), direction)


def _directions(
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
    programs = (_recession_program(program, x, units, settled) for settled in stages)
    for cone in (cone for whole in programs for cone in _cones(whole, solver, on_cones)):
        solution = solve(cone, solver, for_face=False)
        assert solution is not None
        # Nearly dependent rows can turn the rounding in a direction into a slope.
        if solution.cost < -SURELY_NONZERO * solution.cost_noise:
            yield solution.point[: program.width], True
        if not program.is_linear:
            judge = Judge()
            _, inner = relative_interior(*conditions(solution, judge), solver, judge)
            yield inner.x[: program.width], False


def _cones(cone: Program, solver: str | None, on_cones: bool) -> Iterator[Program]:
    """A recession program; before it, the linear one whose directions move no curved cone."""
    flat = [Block.equations(b.rows) if b.atom.curved else replace(b, terms=()) for b in cone.blocks]
    yield cone.with_blocks([*flat, *(Block.equations(term.rows) for term in cone.terms)])
    if cone.is_curved and on_cones:  # without an interior, a direction would have half its digits
        face, anchor = relative_interior(cone, np.zeros(cone.width), solver, Judge())
        face, equations = face.beside(cone.with_blocks(cone.costs)), Constraints.of(face).equations
        yield face.with_blocks(
            folded(b, equations, anchor, Judge()) if b.is_sum else b for b in face.blocks
        )


def _recession_program(program: Program, x: Array, units: Array, settled: bool) -> Program:
    """The slopes of the program far out on the tails that x is on, for directions in a box.

    With `settled`, an exponential term that has not begun to fade at x is held still.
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
            outward = rows.mapped(tail.outward)
            still = np.full(len(outward), settled and atom.fades and atom.degree is None)
            still &= tail.outward(z) < _SATURATED
            moving = Pick(len(outward), np.flatnonzero(~still), -np.ones(np.count_nonzero(~still)))
            blocks += [
                Block.equations(rows.mapped(tail.fixed)),
                Block.equations(outward.take(np.flatnonzero(still))),
                Block.inequalities(outward.mapped(moving)),
            ]
            slopes.append(tail.slope)
        rows = jacobian(block, slopes).homogeneous
        if block.terms:
            rows = replace(rows, main=mx.chopped(rows.main, check.ROUNDING * rows.sizes))
        blocks.append(Block(block.atom, rows, tuple(kept)))
    box = [
        Rows.declared(mx.cheapest(mx.diagonal(sign / units)), -np.ones(len(units)))
        for sign in (1, -1)
    ]
    return program.with_blocks([*blocks, *map(Block.inequalities, box)])


def _at_infinity(
    program: Program, direction: Array, found: check.Recession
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
        for term, outward in zip(block.terms, fading, strict=True):
            if outward.any():
                changed = True
                left, line, groups = _faded(term, direction, outward)
                rows = _plus(rows, line)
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


def _faded(term: Term, direction: Array, outward: Array) -> tuple[list[Term], Rows, Array]:
    """A term without what fades, the line that takes its place, and the block's rows it was in."""
    atom, rows = term.atom, term.rows.expanded()
    dz = rows.linear(direction)
    dz = np.where(
        np.abs(dz) > check.ROUNDING * mx.by_group(rows.terms(direction), atom.width), dz, 0.0
    )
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
        left = [Term(atom, replace(rows, shift=rows.shift - _GONE * (outward > 0)), term.weights)]
    elif not atom.bottomless:
        slopes = tail.slope * groups
    chain = term.chain(slopes)
    line = Rows(chain @ rows.main, chain @ rows.shift, 1, 0.0, abs(chain) @ rows.sizes)
    return left, line, np.flatnonzero(term.weights @ (1.0 * groups))


def _plus(first: Rows, second: Rows) -> Rows:
    magnitude = mx.add(first.sizes, second.sizes)
    main = mx.chopped(mx.add(first.main, second.main), check.ROUNDING * magnitude)
    return replace(first, main=main, shift=first.shift + second.shift, magnitude=magnitude)
