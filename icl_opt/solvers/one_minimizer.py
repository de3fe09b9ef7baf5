"""Finding one checked minimizer: a flat list of attempts, each scaled, solved, refined, checked."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess
from icl_opt.errors import InfeasibleError, SolverError, empty_set
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick
from icl_opt.program import Program
from icl_opt.solvers.engines import backend, newton
from icl_opt.solvers.engines.least_distance import BOLD, CAREFUL, proximal_guess
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.plan import Attempt, attempts, is_large_and_sparse
from icl_opt.solvers.reductions import presolve
from icl_opt.solvers.reductions.scaling import Scaling, adds_up, scale, uniform
from icl_opt.solvers.refinement.active_set import Contradiction, Floor
from icl_opt.solvers.refinement.apexes import refine_with_apexes
from icl_opt.solvers.refinement.edges import on_edges
from icl_opt.solvers.refinement.singular import pinnings
from icl_opt.stages import stage
from icl_opt.tolerances import FEASIBILITY, SOLVER, SUBLEVEL

logger = logging.getLogger(__name__)

# An interior-point method ends in the middle of a face, which may be very far away. A proximal
# term this faint keeps it near, and the refinement takes it out again.
_PULL = 1e-10
# Newton's method on the optimality conditions needs a guess that meets them this well.
_CLOSE = 1e-4


class Unrefined(SolverError):
    """No attempt gave an answer that passed the check to rounding.

    Attributes:
        guesses: The points that passed it at a solver's accuracy, each after the share of the cost
            that this accuracy stands for.
    """

    def __init__(self, message: str = "no solver's answer could be refined to rounding") -> None:
        super().__init__(message)
        self.guesses: list[tuple[float, Array]] = []


@dataclass
class _Presolved:
    """A program after scaling and presolve."""

    program: Program
    scaling: Scaling
    basis: Array | None = None

    @cached_property
    def scaled(self) -> Program:
        return self.scaling.apply(self.program)

    @cached_property
    def kept(self) -> Pick:
        basis = presolve.independent_columns(self.scaled) if self.basis is None else self.basis
        return Pick(self.program.width, basis)

    @cached_property
    def small(self) -> Program:
        assert self.kept.index is not None
        return presolve.with_columns(self.scaled, self.kept.index)

    def sized(self, point: Array | None) -> _Presolved:
        """The same; or, if a point shows that a chain of equations needs it, with larger units."""
        program = self.program
        if point is None or program.is_linear or not is_large_and_sparse(program):
            return self
        if not adds_up(program, self.scaling, point):
            return self
        return _Presolved(program, scale(program, point=point))

    def point(self, guess: Guess) -> Array:
        """A guess for the small program, as a point of the whole one in its own units."""
        return self.scaling.columns * self.kept.adjoint(guess.x)

    def passable(self, guess: Guess) -> Iterator[tuple[float, Array]]:
        """The guess as `Unrefined` lists it, if it passes the check at a solver's accuracy."""
        if (distance := check.distance(self.small, guess.x, guess.ys)) <= FEASIBILITY:
            yield max(distance, SUBLEVEL) * self.scaling.cost, self.point(guess)

    def placed(self, point: Array) -> Array:
        """A point of the small program at which all rows have the same values as at `point`."""
        x = point / self.scaling.columns
        if len(self.kept) == len(x) or np.array_equal(self.kept.adjoint(self.kept(x)), x):
            return self.kept(x)
        return presolve.equivalent(self.scaled, self.small, x)


def solve(
    program: Program,
    solver: str | None,
    start: Array | None = None,
    *,
    enough: Callable[[Array], bool] | None = None,
    diagnose: Callable[[Array | None, bool], None] | None = None,
    improve: Callable[[Solution, Scaling], Solution | None] | None = None,
    for_face: bool = True,
    feasible: bool = False,
    floor: Floor | None = None,
) -> Solution | None:
    """A checked minimizer; one that is ill conditioned only if no attempt finds a better one.

    Args:
        start: A point that meets the constraints, or nearly does.
        enough: Says of a point that the caller needs no better one. The result is then `None`.
        diagnose: May raise the error that explains a failure. It gets the latest guess in the
            program's units, after the first solver has failed and again after the last.
        improve: Gives a better solution in place of one that passed, or `None` to pass over it.
            It also gets the scaling around the origin that the data alone give.
        for_face: If false, only a point or a value is wanted, and any checked minimizer will do.
        feasible: Whether the constraints are known to have a point. They are if `start` passes the
            check. That outweighs a certificate.
        floor: Gives the `floor` of the check at a point.

    Raises:
        InfeasibleError: With a checked certificate.
        Unrefined: If no attempt passes the check.
    """
    program = uniform(program)
    with stage("scaling", program.width, program.height):
        plain = _Presolved(program, scale(program))
        first = plain.sized(start)
    center, latest, doubtful, diagnosed = start, None, None, False
    failure = Unrefined()
    with np.errstate(all="ignore"):
        inside, initial = _is_feasible(program, start), first
        for attempt in attempts(first.small, solver, start is not None, inside):
            began, presolved = time.perf_counter(), first
            if attempt.form == "spare" and latest is not None:
                break
            # A guess that was pulled towards the origin understates the sizes.
            if attempt.form == "sized" and (first is initial or enough is not None):
                continue
            if attempt.form in ("declared", "spare"):
                # Beside a solver's absolute tolerance, any point would minimize a tiny cost.
                scaling = Scaling.none(program, min(first.scaling.cost, 1.0))
                presolved = _Presolved(program, scaling, np.arange(program.width))
            elif attempt.form in ("centered", "reduced"):
                known = [x for x in (center, start) if x is not None] or [np.zeros(program.width)]
                units = first.scaling.columns
                center = units * presolve.best_center(first.scaled, [x / units for x in known])
                basis = first.kept.index if attempt.form == "reduced" else np.arange(program.width)
                presolved = _Presolved(program, scale(program, center), basis)
            point = start if attempt.is_local else center
            shifted = attempt.is_local or attempt.form in ("centered", "reduced")
            origin = (
                presolved.placed(point)
                if shifted and point is not None
                else np.zeros(len(presolved.kept))
            )
            is_cut_short = False
            for guess, is_close in _guesses(presolved.small, attempt, origin, enough is not None):
                if start is not None and any(term.atom.restricted for term in program.terms):
                    guess = _within_domains(presolved.small, guess, presolved.placed(start))
                x = presolved.point(guess)
                if enough is not None and enough(x):
                    return None
                if not attempt.is_local and np.isfinite(x).all():
                    latest = x
                if attempt.form == "scaled" and latest is x and attempt.method != "newton":
                    first = first.sized(x)
                    # In units that are far off a solver stops early, and no refinement arrives.
                    if first is not presolved:
                        is_cut_short = check.distance(presolved.small, guess.x, guess.ys) > _CLOSE
                if is_cut_short:
                    break
                if not is_close:
                    continue
                try:
                    with stage("refinement", len(guess.x), program.height):
                        found = _finished(presolved, guess, attempt.pivots, floor)
                except InfeasibleError:
                    if not (feasible or inside):
                        raise
                    found = guess
                solution = found if isinstance(found, Solution) else None
                if solution is not None and improve is not None:
                    solution = improve(solution, plain.scaling)
                    if solution is None:
                        break
                center = center if attempt.is_local else x
                if solution is not None and not (for_face and solution.is_ill_conditioned):
                    _log(attempt, presolved, "checked", began)
                    return solution
                if isinstance(found, Guess):
                    failure.guesses += presolved.passable(guess)
                    failure.guesses += presolved.passable(found) if found.x is not guess.x else []
                elif solution is not None:
                    diagnosed &= doubtful is not None
                    doubtful = doubtful or solution
                    latest = solution.point
                    if attempt.method == "newton":  # its later rounds would end at the same point
                        break
            _log(attempt, presolved, "failed", began)
            if diagnose is not None and not (diagnosed or attempt.is_local or is_cut_short):
                diagnosed = True
                diagnose(latest, False)
        if diagnose is not None:
            diagnose(latest if doubtful is None else doubtful.point, True)
    if doubtful is None:
        raise failure
    return doubtful


def give_up(guess: Array | None, is_last: bool) -> None:
    """The `diagnose` of a search that is worth only one solver's try."""
    raise SolverError("the first solver gave no answer")


def refined_from(
    program: Program,
    guess: Guess,
    pivots: int,
    scaling: Scaling | None = None,
    floor: Floor | None = None,
) -> Solution | None:
    """The checked minimizer that refinement alone finds from a guess in the program's units."""
    program = uniform(program)
    scaling = scaling or _Presolved(program, scale(program)).sized(guess.x).scaling
    ys = [y * unit / scaling.cost for y, unit in zip(guess.ys, scaling.rows, strict=True)]
    presolved = _Presolved(program, scaling, np.arange(program.width))
    with np.errstate(all="ignore"):
        found = _finished(
            presolved, Guess(guess.x / scaling.columns, ys, guess.held), pivots, floor
        )
    return found if isinstance(found, Solution) else None


def _is_feasible(program: Program, point: Array | None) -> bool:
    return point is not None and check.infeasibility(program, point) <= check.ROUNDING


def _within_domains(program: Program, guess: Guess, inner: Array) -> Guess:
    """The guess, moved towards an inner point until every argument that must be positive is."""
    share = 0.0
    for term in program.terms:
        if term.atom.restricted:
            z, room = term.rows.at(guess.x), term.rows.at(inner)
            outside = (z <= 0) & (room > 0)
            share = np.max(SOLVER - 2 * z / mx.nonzero(room - z), where=outside, initial=share)
    return guess._replace(x=guess.x + min(share, 1.0) * (inner - guess.x))


def _log(attempt: Attempt, presolved: _Presolved, outcome: str, began: float) -> None:
    size, seconds = len(presolved.kept), time.perf_counter() - began
    logger.debug("%s, %s, %d unknowns: %s in %.3f s", *attempt[:2], size, outcome, seconds)


def _guesses(
    program: Program, attempt: Attempt, origin: Array, is_pulled: bool
) -> Iterator[tuple[Guess, bool]]:
    """An attempt's guesses, and whether each is close enough to be worth refining."""
    if attempt.method == "start":
        yield Guess.at(program, origin), True
        return
    if attempt.is_local:
        with suppress(np.linalg.LinAlgError):
            if (
                found := proximal_guess(
                    program, origin, CAREFUL if attempt.method == "proximal" else BOLD
                )
            ) is not None:
                yield found, True
        return
    if attempt.form in ("declared", "spare"):
        model = presolve.Model(program, program, origin)
    elif attempt.form == "reduced":
        model = presolve.Model.reduced(program, origin)
    else:
        model = presolve.Model.centered(program, origin)
    inner = model.program
    if not inner.width or not inner.blocks:
        yield model.restore(Guess.at(inner)), True
    elif attempt.method == "newton":
        guess = newton.compromise(inner)
        rounds = newton.multiplier_rounds(
            inner, guess, 1e3 if guess.x.any() and not inner.has_determinant else 10.0
        )
        for guess, distance in itertools.islice(rounds, 11):
            yield model.restore(guess), distance < _CLOSE and mx.largest(guess.x) < newton.FAR
            if distance < 1e-11:
                break
    else:
        if attempt.method == "simplex":
            found = Simplex(inner).optimum()
        else:
            is_pulled = (is_pulled and attempt.form == "scaled") or inner is not program
            pull = _PULL * (attempt.method == "CLARABEL" and is_pulled)
            found = backend.by_cvxpy(inner, attempt.method, attempt.accuracy, pull)
        if found is not None:
            guess = model.restore(found)
            yield guess, True
            yield from ((other, True) for other in on_edges(program, guess, attempt.pivots))


def _finished(
    presolved: _Presolved, guess: Guess, pivots: int, floor: Floor | None = None
) -> Solution | Guess:
    """Refine a guess for the small program, and check the result on the program as declared. If
    that fails, the result is a guess again."""
    kept, basis, rough = presolved.kept, presolved.kept.index, guess
    assert basis is not None
    units = presolved.scaling.columns

    def scaled_floor(x: Array) -> Array | float:
        if floor is None:
            return 0.0
        return kept(floor(units * kept.adjoint(x)) * units) / presolved.scaling.cost

    for pinned in pinnings(
        presolved.program, presolved.scaling, guess._replace(x=kept.adjoint(guess.x))
    ):
        program, scaling = pinned.program, pinned.scaling
        own = _Presolved(program, scaling, basis) if pinned.pins else presolved
        found = refine_with_apexes(
            own.small, pinned.guess._replace(x=guess.x), pivots, scaled_floor
        )
        if isinstance(found, Guess):
            rough = guess if pinned.pins else found
            continue
        x = kept.adjoint(found.x)
        point, multipliers = scaling.columns * x, scaling.multipliers(found.ys)
        if isinstance(found, Contradiction):
            bounds = [
                y for b, y in zip(program.blocks, multipliers, strict=True) if b.atom.is_constraint
            ]
            rules = program.with_blocks(program.constraints)
            if not pinned.pins and check.proves_empty(rules, point, bounds):
                raise empty_set()
            continue
        residual = check.optimality(program, point, multipliers, floor(point) if floor else 0.0)
        errors, null = kept.adjoint(found.errors), kept.adjoint(found.null)
        solution = Solution(
            program, scaling, own.scaled, basis, x, found.ys, found.y_noise, errors, null, residual
        )
        if residual <= check.ROUNDING and pinned.holds(solution):
            return solution
        if residual > check.ROUNDING and len(kept) < program.width:
            # The columns left out follow the others only as well as those are conditioned.
            whole = _Presolved(presolved.program, presolved.scaling, np.arange(program.width))
            again = _finished(whole, Guess(x, found.ys[: len(guess.ys)]), pivots, floor)
            return again if isinstance(again, Solution) else guess
    return rough
