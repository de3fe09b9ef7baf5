"""Finding one checked minimizer: a flat list of attempts, each scaled, solved, refined, checked."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from icl_opt import check
from icl_opt.atoms import SQUARE, Semidefinite
from icl_opt.errors import InfeasibleError, SolverError, empty_set
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick
from icl_opt.program import Program
from icl_opt.solvers import backend, newton, presolve
from icl_opt.solvers.apexes import refine_with_apexes
from icl_opt.solvers.edges import on_edges
from icl_opt.solvers.least_distance import BOLD, CAREFUL, proximal_guess
from icl_opt.solvers.pins import pinnings
from icl_opt.solvers.refine import Contradiction, Floor
from icl_opt.solvers.scaling import Scaling, adds_up, scale, uniform
from icl_opt.solvers.simplex import Simplex
from icl_opt.solvers.solution import Solution
from icl_opt.solvers.state import Guess
from icl_opt.stages import stage
from icl_opt.tolerances import FEASIBILITY, SOLVER, SUBLEVEL

logger = logging.getLogger(__name__)

# Beyond this many unknowns, a dense Hessian for every change of the active set is too slow.
_NEWTON = 1500
# Up to this many, a dense basis of the equations' null space takes seconds.
_NULL_SPACE = 3000
# From this many unknowns on, sparsity is worth more than a start.
_MANY = 200
# Each of the hundreds of steps of the method of multipliers goes through all terms, one by one.
_TERMS = 50
# An interior-point method ends in the middle of a face, which may be very far away. A proximal
# term this faint keeps it near, and the refinement takes it out again.
_PULL = 1e-10
# Newton's method on the optimality conditions needs a guess that meets them this well.
_CLOSE = 1e-4


class Attempt(NamedTuple):
    """One way to a guess.

    Attributes:
        method: "start" for the point given, "proximal" for a step from it, "least distance"
            for a step all the way, "simplex", "newton", or the name of a CVXPY solver.
        form: "scaled" around the origin; "sized", which is that again if its guess has changed
            the scaling; "centered" on the best point so far, and scaled for the
            moves from there; "reduced" as well, to the null space of the equations; "declared",
            in the units given; or "spare", which is that too, if no solver has given a point yet.
        pivots: How often the refinement may change the active set.
    """

    method: str
    form: Literal["scaled", "sized", "centered", "reduced", "declared", "spare"]
    pivots: int = 25
    accuracy: float = SOLVER

    @property
    def is_local(self) -> bool:
        """Whether its guess stays near the start, and so says nothing of where a solver ends."""
        return self.method in ("start", "proximal", "least distance")


class Unrefined(SolverError):
    """No attempt gave an answer that passed the check to rounding.

    Attributes:
        guesses: The points that passed it at a solver's accuracy, each after the share of the cost
            that this accuracy stands for.
    """

    def __init__(self, message: str = "no solver's answer could be refined to rounding") -> None:
        super().__init__(message)
        self.guesses: list[tuple[float, Array]] = []


def attempts(
    program: Program, solver: str | None, started: bool, inside: bool = False
) -> list[Attempt]:
    """The attempts for a program, from the cheapest that fits onward.

    Args:
        started: Whether there is a point to start from.
        inside: Whether that meets the constraints.
    """
    width, conic, is_large = program.width, backend.candidates(solver), is_large_and_sparse(program)
    restricted = any(term.atom.restricted for term in program.terms)
    is_cheap = width <= _NEWTON or program.is_smooth or program.has_determinant
    own = ["newton"] if is_cheap and not restricted else []
    if solver is not None:
        methods = [solver, *own]
    elif program.is_linear:
        methods = ["simplex", conic[0]]
    else:
        methods = [conic[0], *own * (not is_large)]
        methods = [*own, conic[0]] if _suits_newton(program) else methods
    quadratic = not program.is_curved and all(
        block.is_sum and all(term.atom == SQUARE for term in block.terms) for block in program.costs
    )
    direct = quadratic and all(block.is_equality for block in program.constraints)
    direct |= not width
    near = quadratic and started and not (program.costs and program.is_linear)
    many = 3 * min(width, presolve.DENSE) + 25
    plain = [Attempt(conic[0], "declared", accuracy=SUBLEVEL)]
    is_graded = near and inside and _is_graded(program)
    is_strict = near and not (direct or is_graded) and bool(program.terms)
    is_small = is_strict and width <= _MANY
    return [
        *[Attempt("proximal", "scaled", 6)] * is_small,
        *[Attempt("start", "scaled", many if is_graded else 6)]
        * (direct or (near and not is_large)),
        Attempt(methods[0], "scaled"),
        *[Attempt(methods[0], "sized")] * is_large,
        *plain * is_large,
        # Its held rows are independent, however many are tight.
        *[Attempt("least distance", "scaled")] * (is_strict and _MANY < width <= _NULL_SPACE),
        *(Attempt(method, "reduced") for method in methods if width <= presolve.DENSE),
        *(
            Attempt(method, "centered", many)
            for method in methods
            if not has_large_matrices(program)
        ),
        *([Attempt("start", "centered", many)] if near else []),
        *plain * (not is_large),
        *(Attempt(name, "spare", accuracy=SUBLEVEL) for name in conic[1:]),
    ]


def has_large_matrices(program: Program) -> bool:
    """Whether it is semidefinite, and one step of a refinement costs as much as a whole solve."""
    is_semidefinite = any(isinstance(block.atom, Semidefinite) for block in program.blocks)
    return is_semidefinite and program.width > presolve.DENSE


def is_large_and_sparse(program: Program) -> bool:
    """Whether a solver's whole run costs no more than a few changes of the active set."""
    if program.width <= _MANY or program.has_determinant:
        return False
    entries = sum(mx.row_counts(rows.main).sum() for rows in program.all_rows())
    return bool(entries < program.width**2 / 8)


def _is_graded(program: Program) -> bool:
    """Whether some squares weigh so little beside others that no solver would see them."""
    parts = [term.pull(np.ones(1)) * term.rows.norms**2 for b in program.costs for term in b.terms]
    weights = np.concatenate([np.zeros(0), *parts])
    return bool(weights.min(where=weights > 0, initial=np.inf) < SOLVER**0.5 * mx.largest(weights))


def _suits_newton(program: Program) -> bool:
    """Whether Newton's method beats a cone solver: many smooth or dense rows, and few kinks."""
    if program.is_smooth or program.has_determinant:
        return True
    if len(program.terms) > _TERMS:
        return False
    entries = sum(int(mx.row_counts(block.rows.main).sum()) for block in program.blocks)
    dense = 150 < program.width <= _NEWTON and entries > 0.8 * program.width**2
    if not program.terms or program.width > 400:
        return bool(program.terms) and dense
    kinks = sum(len(block.rows) for block in program.blocks)
    return kinks <= 40 or dense or any(term.atom != SQUARE for term in program.terms)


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
            It also gets the scaling around the origin.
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
        first = _Presolved(program, scale(program)).sized(start)
    center, latest, doubtful, diagnosed = start, None, None, False
    failure = Unrefined()
    with np.errstate(all="ignore"):
        inside, unsized = _is_feasible(program, start), first
        for attempt in attempts(first.small, solver, start is not None, inside):
            began, presolved = time.perf_counter(), first
            if attempt.form == "spare" and latest is not None:
                break
            if attempt.form == "sized" and first is unsized:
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
                x = presolved.scaling.columns * presolved.kept.adjoint(guess.x)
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
                        solution = _finished(presolved, guess, attempt.pivots, floor)
                except InfeasibleError:
                    if not (feasible or inside):
                        raise
                    solution = None
                if solution is not None and improve is not None:
                    solution = improve(solution, first.scaling)
                    if solution is None:
                        break
                center = center if attempt.is_local else x
                if solution is not None and not (for_face and solution.is_ill_conditioned):
                    _log(attempt, presolved, "checked", began)
                    return solution
                if solution is None:
                    distance = check.distance(presolved.small, guess.x, guess.ys)
                    if distance <= FEASIBILITY:
                        failure.guesses.append(
                            (max(distance, SUBLEVEL) * presolved.scaling.cost, x)
                        )
                else:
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
        return _finished(presolved, Guess(guess.x / scaling.columns, ys, guess.held), pivots, floor)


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
            is_pulled = (is_pulled and attempt.form in ("scaled", "sized")) or inner is not program
            pull = _PULL * (attempt.method == "CLARABEL" and is_pulled)
            found = backend.by_cvxpy(inner, attempt.method, attempt.accuracy, pull)
        if found is not None:
            guess = model.restore(found)
            yield guess, True
            yield from ((other, True) for other in on_edges(program, guess, attempt.pivots))


def _finished(
    presolved: _Presolved, guess: Guess, pivots: int, floor: Floor | None = None
) -> Solution | None:
    """Refine a guess for the small program, and check the result on the program as declared."""
    kept, basis = presolved.kept, presolved.kept.index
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
        if found is None:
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
            return _finished(whole, Guess(x, found.ys[: len(guess.ys)]), pivots, floor)
    return None
