"""The lower driver: one checked minimizer, from a flat list of attempts.

Each attempt of `plan.py` scales and presolves the program, gets a guess from an engine, and refines
it. The result counts only if it passes the check on the program as declared.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Homogeneous
from icl_opt.certificates import check
from icl_opt.certificates.records import Emptiness, ScaledGuess
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess
from icl_opt.certificates.units import Scaling
from icl_opt.certificates.verdict import cost_range, lower_bound, refuse_if_proved
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.engines import backend, newton
from icl_opt.solvers.engines.effort import afford, set_price
from icl_opt.solvers.engines.least_distance import nonnegative_guess
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.plan import Attempt, attempts
from icl_opt.solvers.reductions import presolve
from icl_opt.solvers.reductions.presolve import Presolved
from icl_opt.solvers.reductions.scaling import scale, variation
from icl_opt.solvers.refinement.active_set import Contradiction
from icl_opt.solvers.refinement.apexes import refine_with_apexes
from icl_opt.solvers.refinement.edges import edge_guesses
from icl_opt.solvers.refinement.singular import markings
from icl_opt.stages import stage
from icl_opt.tolerances import GOOD_ENOUGH

logger = logging.getLogger(__name__)

# An interior-point method ends in the middle of a face, which may be very far away. A proximal
# term this weak keeps it near, and the refinement takes it out again.
_PULL = 1e-10
# Newton's method on the optimality conditions needs a guess that meets them this well.
_CLOSE = 1e-4


class Unrefined(SolverError):
    """No attempt gave an answer that passed the check to rounding.

    Attributes:
        guesses: What the attempts came to.
    """

    def __init__(self, message: str = "no solver's answer could be refined to rounding") -> None:
        super().__init__(message)
        self.guesses: list[ScaledGuess] = []


class Candidate(NamedTuple):
    """An engine's guess for a presolved program, and whether it is close enough to refine."""

    attempt: Attempt
    presolved: Presolved
    guess: Guess
    is_close: bool

    @property
    def point(self) -> Array:
        return self.presolved.point(self.guess)


class Search:
    """The attempts at a program, and what they have shown so far.

    Args:
        start: A point that meets the constraints, or nearly does.
        feasible: Whether the constraints are known to have a point. They are if `start` passes the
            check. That outweighs a certificate.
        stays_near: Whether a guess near the origin is worth more than a sharp one.
        is_priced: Whether an inexact answer would do. Its first guess then sets the price of an
            exact one, and every solver is tried until there is such an answer.

    Attributes:
        lowest: Of the points at which solvers ended, the one of least cost.
        is_telling: Whether the last attempt's failure suggests that there is no minimizer.
        failure: The error to raise if no attempt succeeds.
    """

    def __init__(
        self,
        program: Program,
        solver: str | None,
        start: Array | None = None,
        *,
        feasible: bool = False,
        stays_near: bool = False,
        is_priced: bool = False,
    ) -> None:
        self.program, self._solver, self._start = program.expanded(), solver, start
        with stage("scaling", program.width, program.height):
            self.plain = Presolved(self.program, scale(self.program))
            self._first = self._initial = self.plain.sized(start)
        self._is_feasible = feasible or (
            start is not None and check.infeasibility(program, start) <= check.ROUNDING
        )
        self._stays_near = stays_near
        self._center = start
        self.lowest: Array | None = None
        self.is_telling, self.failure = False, Unrefined()
        self._is_priced = is_priced

    def attempts(self) -> Iterator[Attempt]:
        for attempt in attempts(self._first.small, self._solver, self._start is not None):
            if not afford(0):
                return
            if attempt.form == "backup" and self._has_answer():
                continue
            # A guess that was pulled towards the origin understates the sizes.
            if attempt.form != "sized" or not (self._first is self._initial or self._stays_near):
                yield attempt

    def solutions(self, attempt: Attempt) -> Iterator[Solution]:
        """An attempt's guesses that can be refined to pass the check."""
        began, outcome = time.perf_counter(), "failed"
        try:
            for solution in filter(None, map(self.refined, self.candidates(attempt))):
                outcome = "checked"
                yield solution
                if attempt.method == "newton":  # its later rounds would end at the same point
                    return
        finally:
            facts = self.program.width, outcome, time.perf_counter() - began
            logger.debug("%s, %s, %d unknowns: %s in %.3f s", *attempt[:2], *facts)

    def candidates(self, attempt: Attempt) -> Iterator[Candidate]:
        presolved, origin = self._presolved(attempt)
        small, self.is_telling = presolved.small, not attempt.is_local
        for guess, is_close in _guesses(small, attempt, origin, self._stays_near):
            if not attempt.is_local and np.isfinite(x := presolved.point(guess)).all():
                if self.lowest is None or not self.program.cost(x) > self.program.cost(self.lowest):
                    self.lowest = x
                if attempt.form == "scaled" and attempt.method != "newton":
                    self._first = self._first.sized(x)
                    # In units that are far off a solver stops early, and no refinement arrives.
                    is_resized = self._first is not presolved
                    if is_resized and check.distance(small, guess.x, guess.ys) > _CLOSE:
                        self.is_telling = is_close = False
            if self._is_priced and is_close and not attempt.is_local:
                set_price(self._has_answer)
            yield Candidate(attempt, presolved, guess, is_close)

    def _has_answer(self) -> bool:
        """Whether a guess would do as an inexact answer; without `is_priced`, whether there is one.

        At a cone's apex gradients cannot tell, and the caller turns to the conic form.
        """
        program = self.program
        if not self._is_priced or any(isinstance(t.atom, Homogeneous) for t in program.terms):
            return self.lowest is not None
        for guess in self.failure.guesses:
            gap = program.cost(x := guess.point) - lower_bound(program, guess)
            if gap < math.inf and all(
                gap <= GOOD_ENOUGH * size(program, x) for size in (cost_range, variation)
            ):
                return True
        return False

    def _presolved(self, attempt: Attempt) -> tuple[Presolved, Array]:
        """The program in the attempt's form, and the point of it to start from."""
        program, presolved, every = self.program, self._first, np.arange(self.program.width)
        point = self._start if attempt.is_local else None
        if attempt.form in ("declared", "backup"):
            # Beside a solver's absolute tolerance, any point would minimize a tiny cost.
            cost = min(presolved.scaling.cost, 1.0)
            presolved = Presolved(program, Scaling.none(program, cost), every)
        elif attempt.form in ("centered", "reduced"):
            units = presolved.scaling.columns
            known = [x / units for x in (self._center, self._start) if x is not None]
            self._center = units * presolve.best_center(presolved.scaled, known or [0 * units])
            basis = presolved.kept.index if attempt.form == "reduced" else every
            presolved = Presolved(program, scale(program, self._center), basis)
            point = self._center if point is None else point
        origin = np.zeros(len(presolved.kept)) if point is None else presolved.placed(point)
        return presolved, origin

    def refined(self, candidate: Candidate) -> Solution | None:
        """The candidate refined to rounding, if that passes the check.

        Raises:
            InfeasibleError: With a checked certificate.
        """
        attempt, presolved, guess, is_close = candidate
        if not is_close:
            return None
        self.failure.guesses.append(presolved.widened(guess))
        try:
            with stage("refinement", len(guess.x), self.program.height):
                found = _finished(presolved, guess, attempt.pivots)
        except InfeasibleError:
            if not self._is_feasible:
                raise
            found = guess
        self._center = self._center if attempt.is_local else candidate.point
        if isinstance(found, Solution):
            if self._is_priced and not (found.singular or attempt.is_local):
                self.failure.guesses.append(ScaledGuess(found.scaling, found.x, found.ys))
                set_price(self._has_answer)
            return found
        if found.x is not guess.x:
            self.failure.guesses.append(presolved.widened(found))
        return None


@np.errstate(all="ignore")
def solve(
    program: Program,
    solver: str | None,
    start: Array | None = None,
    *,
    for_face: bool = True,
    feasible: bool = False,
    persists: bool = True,
) -> Solution:
    """A checked minimizer; one that is ill conditioned only if no attempt finds a better one.

    Args:
        for_face: If false, only a point or a value is wanted, and any checked minimizer will do.
        persists: Whether it is worth more than one solver's try.

    Raises:
        InfeasibleError: With a checked certificate.
        Unrefined: If no attempt passes the check.
    """
    search, doubtful = Search(program, solver, start, feasible=feasible), None
    for attempt in search.attempts():
        for solution in search.solutions(attempt):
            if not (for_face and solution.is_ill_conditioned):
                return solution
            doubtful = doubtful or solution
        if search.is_telling and not persists:
            break
    if doubtful is None:
        raise search.failure
    return doubtful


@np.errstate(all="ignore")
def refined_from(
    program: Program, guess: Guess | Array, pivots: int, scaling: Scaling | None = None
) -> Solution | None:
    """The checked minimizer that refinement alone finds from a guess or a point, in the program's
    units."""
    program = program.expanded()
    guess = guess if isinstance(guess, Guess) else Guess.at(program, guess)
    scaling = scaling or Presolved(program, scale(program)).sized(guess.x).scaling
    ys = [y * unit / scaling.cost for y, unit in zip(guess.ys, scaling.rows, strict=True)]
    presolved = Presolved(program, scaling, np.arange(program.width))
    found = _finished(presolved, Guess(guess.x / scaling.columns, ys, guess.held), pivots)
    return found if isinstance(found, Solution) else None


def _guesses(
    program: Program, attempt: Attempt, origin: Array, is_pulled: bool
) -> Iterator[tuple[Guess, bool]]:
    """An attempt's guesses, and whether each is close enough to be worth refining."""
    if attempt.method == "start":
        yield Guess.at(program, origin), True
        return
    if attempt.method == "nonnegative":
        with suppress(np.linalg.LinAlgError):
            yield nonnegative_guess(program), True
        return
    if attempt.form in ("declared", "backup"):
        model = presolve.Model(program, program, origin)
    elif attempt.form == "reduced":
        model = presolve.Model.reduced(program, origin)
    else:
        model = presolve.Model.centered(program, origin)
    inner = model.program
    if not inner.width or not inner.blocks:
        yield model.restore(Guess.at(inner)), True
    elif attempt.method == "newton":
        for guess, distance in newton.multiplier_rounds(inner):
            yield model.restore(guess), distance < _CLOSE and mx.largest(guess.x) < newton.FAR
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
            yield from ((other, True) for other in edge_guesses(program, guess, attempt.pivots))


def _finished(presolved: Presolved, guess: Guess, pivots: int) -> Solution | Guess:
    """Refine a guess for the small program, and check the result on the program as declared. If
    that fails, the result is a guess again."""
    posed, kept, basis, rough = presolved.program, presolved.kept, presolved.kept.index, guess
    assert basis is not None
    widened = guess._replace(x=kept.adjoint(guess.x))
    for singular, program, scaling, start in markings(posed, presolved.scaling, widened):
        small = (Presolved(program, scaling, basis) if singular else presolved).small
        found = refine_with_apexes(small, start._replace(x=guess.x), pivots)
        if isinstance(found, Guess):
            rough = guess if singular else found
            continue
        x = kept.adjoint(found.x)
        if isinstance(found, Contradiction):
            pairs = zip(program.blocks, scaling.multipliers(found.ys), strict=True)
            ys = [y for block, y in pairs if block.atom.is_constraint]
            if not singular:
                refuse_if_proved(posed, Emptiness(posed.rules, scaling.columns * x, ys))
            continue
        errors, null = kept.adjoint(found.errors), kept.adjoint(found.null)
        solution = Solution(
            posed, scaling, x, found.ys, found.y_noise, errors, null, basis, singular
        )
        if solution.is_optimal:
            return solution
        if solution.residual > check.ROUNDING and len(kept) < posed.width:
            # The columns left out follow the others only as well as those are conditioned.
            whole = Presolved(posed, presolved.scaling, np.arange(posed.width))
            again = _finished(whole, Guess(x, found.ys[: len(guess.ys)]), pivots)
            return again if isinstance(again, Solution) else guess
    return rough
