"""Solving a program, or else showing that it is empty or that its infimum is not attained."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from icl_opt.atoms import LogDet, Semidefinite
from icl_opt.certificates import check
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.units import Scaling
from icl_opt.certificates.verdict import certify
from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError, empty_set, no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.engines.definite import semidefinite
from icl_opt.solvers.engines.effort import counted
from icl_opt.solvers.faces.feasibility import feasible_point, with_margin
from icl_opt.solvers.faces.interior import relative_interior
from icl_opt.solvers.faces.rays import with_ray_proofs
from icl_opt.solvers.faces.recenter import recentered
from icl_opt.solvers.faces.sensitivity import with_drift
from icl_opt.solvers.faces.tidy import Interior, described, face_of
from icl_opt.solvers.infeasibility.recession import at_infinity, directions
from icl_opt.solvers.one_minimizer import Search
from icl_opt.solvers.reductions.scaling import is_far, scale
from icl_opt.tolerances import CONFLICT, CURVED_ZERO, EPS, FAR_OUT, NONZERO, SURELY_ZERO


class _UnknownInfimum(SolverError):
    """A direction proves that there is no minimizer, so no attempt may offer one."""


@np.errstate(all="ignore")
def solve_or_refute(
    program: Program,
    solver: str | None,
    start: Array | None,
    *,
    feasible: bool,
    for_face: bool = True,
    room: float = math.inf,
    is_priced: bool = False,
) -> Solution:
    """`solve`, with a minimizer that is near the data; or the error that a certificate supports.

    A certificate is sought after the first solver has failed, after the first answer that is ill
    conditioned, after one that is far from the data, and after the last attempt.

    Args:
        feasible: Whether the constraints are known to have a point.
        room: See `interior_or_refute`.
        is_priced: See `Search`.
    """
    search = Search(program, solver, start, feasible=feasible, is_priced=is_priced)
    doubtful, is_due = None, True
    refuter = _Refuter(program, solver, start, feasible, room)
    for attempt in search.attempts():
        for solution in search.solutions(attempt):
            if (found := refuter.improved(solution, search.plain.scaling, for_face)) is None:
                break
            if not (for_face and found.is_ill_conditioned):
                return found
            search.lowest, is_due, doubtful = found.point, is_due or not doubtful, doubtful or found
        if is_due and search.is_telling:
            is_due = False
            refuter.refute(search.lowest, is_last=False)
    has_ended = refuter.refute(search.lowest if doubtful is None else doubtful.point, is_last=True)
    if doubtful is not None:
        return doubtful
    if not (has_ended or program.is_curved) and any(term.atom.fades for term in program.terms):
        # Anywhere far along such a tail, a guess would pass for an inexact minimizer.
        raise SolverError("no solver could tell whether there is a minimizer. Bound the variables.")
    raise search.failure


@dataclass
class _Refuter:
    program: Program
    solver: str | None
    start: Array | None
    is_feasible: bool
    room: float

    @counted()
    def improved(self, solution: Solution, scaling: Scaling, for_face: bool) -> Solution | None:
        """A solution from which the face can be read; `None` if rounding hides even its value."""
        solution = with_ray_proofs(solution, self.solver) if for_face else solution
        better = recentered(solution, scaling, self.solver)
        # Far from the data, rounding hides that rows contradict each other, or that the cost falls.
        # The search is that from the origin, which leaves the costly cones out.
        if is_far(self.program, (better or solution).point, FAR_OUT**2, scaling):
            self.refute(np.zeros(self.program.width), is_last=False)
        if not for_face or better is None:
            return better
        better = better if better.x is solution.x else with_ray_proofs(better, self.solver)
        return with_drift(better, NONZERO) if better.is_ill_conditioned else better

    @counted()
    def refute(self, guess: Array | None, is_last: bool) -> bool:
        """Raise the error that a certificate shows, or else tell whether the search for one came
        to its end. An inexact answer could be wrong without it, so it has no price."""
        try:
            if not self.is_feasible:
                linear = Constraints.of(self.program).linear.program(self.program)
                feasible_point(linear, self.start, self.solver)
                self.is_feasible = True
            _refuse_singular(self.program, guess, self.solver)
            with suppress(InfeasibleError):  # it would be of a program derived from this one
                _refuse_recession(self.program, guess, self.solver, is_last, self.room)
        except _UnknownInfimum:
            raise
        except SolverError:
            return False
        return True


def interior_or_refute(
    program: Program, start: Array, solver: str | None, judge: Judge, room: float = math.inf
) -> Interior:
    """`relative_interior`, which also refuses constraints that are met only in the limit.

    That may raise the same question of a face. It is pursued only if the face's equations leave
    fewer than `room` directions, and so comes to an end.
    """
    try:
        return relative_interior(program, start, solver, judge)
    except SolverError:
        rules = program.rules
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
    if _is_never_inside(
        cones, rules, relative_interior(rules, guess, solver, judge := Judge()), judge
    ):
        raise InfeasibleError("the loss or a constraint is infinite on the whole set.")


def _is_never_inside(
    blocks: list[Block], program: Program, interior: Interior, judge: Judge
) -> bool:
    """Whether one of some constraints that hold on a set is tight on all of it. It is, if it is
    tight at a certified point of the set's relative interior."""
    anchor = Anchor(*(part[: program.width] for part in interior.anchor))
    is_tight = any(np.any(room <= SURELY_ZERO * noise) for room, noise in map(anchor.room, blocks))
    return is_tight and not certify(program, described(interior, judge)).reasons


def _refuse_recession(
    program: Program, guess: Array | None, solver: str | None, is_last: bool, room: float
) -> None:
    """Raise `NoMinimizerError` if a direction proves it, for a program that is feasible."""
    found, units = None, scale(program).columns
    # Cones are costly to search, and a solver that stopped near the origin has not run along one.
    # It may have stopped early on an exponential tail, though, which a matrix does not have.
    has_matrices = any(isinstance(block.atom, Semidefinite) for block in program.blocks)
    on_cones = (
        guess is None or mx.largest(guess / units) > FAR_OUT or (is_last and not has_matrices)
    )
    for direction, is_steep in directions(program, guess, units, solver, is_last, on_cones):
        found = check.recession(program, direction)
        if found is not None and (found.bottomless or (found.descends and is_steep)):
            raise no_minimizer(-math.inf, direction)
        if found is not None and found.falling:
            break
    if found is None or not (found.falling or (program.is_curved and on_cones)):
        return
    rest, faded, cones = at_infinity(program, found)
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
    face, anchor = face_of(limit, judge)
    # A direction along a cone may have half its digits, and its tilt then asks for a multiplier.
    for block, y in zip(limit.program.blocks, limit.ys, strict=True) if cones else ():
        judge.positive(np.abs(y) * (not block.is_equality), 0.0, "a multiplier", CURVED_ZERO)
    # A multiplier of what is left of a cone is one of the whole cone, and confines it to a face.
    ys, noises = (limit.scaling.multipliers(v)[len(faded) :] for v in (limit.ys, limit.y_noise))
    for (block, transform), y, noise in zip(cones, ys, noises, strict=False):
        y = transform.adjoint(mx.chopped(y, NONZERO * noise))
        fixed = block.atom.face(y / (mx.largest(y) or 1.0), np.full(len(y), EPS), judge).fixed
        face = face.beside(
            program.with_blocks([Block.equations(block.rows.turned(fixed, block.atom.width))])
        )
    try:
        interior_or_refute(face.beside(program.rules), anchor.x, solver, judge, room)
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
        interior = relative_interior(*face_of(limit, judge), solver, judge).after(limit)
    except SolverError:
        return False
    return _is_never_inside(blocks, limit.posed, interior, judge)


def _unattained(program: Program, limit: Solution, direction: Array | None) -> NoMinimizerError:
    cost = limit.cost if abs(limit.cost) > CONFLICT * limit.cost_noise else 0.0
    return no_minimizer(program.value(cost), direction)
