"""Finding one checked minimizer: which kernel to try, and what to try when it fails."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.solvers import backend
from icl_opt.solvers.chart import Chart
from icl_opt.solvers.escape import refuse_escape
from icl_opt.solvers.model import Model, make_model
from icl_opt.solvers.newton import FAR, Guess, Stop, compromise, multiplier_rounds, origin, residual
from icl_opt.solvers.pins import polish_with_pins
from icl_opt.solvers.polish import Solution
from icl_opt.solvers.starts import by_cvxpy, by_simplex, is_linear

logger = logging.getLogger(__name__)

# Beyond this many unknowns, a dense Hessian for every change of the active set is too slow.
_DENSE = 1500


class Unpolished(SolverError):
    """No guess could be polished. `guess` is the best of them, if any."""

    def __init__(self, model: Model, guess: Guess | None) -> None:
        super().__init__("no solver's answer could be polished to meet the optimality conditions")
        self.model, self.guess = model, guess


def locate(model: Model, solver: str | None) -> Solution:
    """A checked minimizer of the model, or of the same program at a better scale or center."""
    loose: Solution | None = None
    try:
        loose = search(model, solver)
        assert loose is not None
        if not loose.is_loose():
            return loose
        x: Array | None = loose.x
    except Unpolished as error:
        failure, x = error, None if error.guess is None else error.guess.x
    for chart in _other_charts(model, x, rescale=loose is None):
        logger.debug("solving again at length %s", chart.length)
        with suppress(Unpolished):
            solution = search(make_model(model.program, chart), solver)
            assert solution is not None
            if not solution.is_loose():
                return solution
            loose = loose or solution
    if loose is None:
        raise failure
    return loose


def _other_charts(model: Model, x: Array | None, rescale: bool) -> Iterator[Chart]:
    """Charts that may suit the program better, given a rough solution x, if there is one."""
    chart = model.chart
    extent = 0.0 if x is None else mx.largest(x[: chart.rank])
    if chart.rank and rescale and not 0.1 < extent < 10:
        length = model.scales[0] * extent if 1e-13 < extent < 1e9 else model.coarse
        yield replace(
            chart, length=length * (1 if length != model.scales[0] else max(model.finest, 1e-3))
        )
    if x is not None and 0.1 < extent < 10 and any(block.atom.curved for block in model.blocks):
        # A small curved set far from the origin looks like a point from there.
        yield replace(chart, center=model.point(x)[0], length=None)


def search(model: Model, solver: str | None, enough: Stop | None = None) -> Solution | None:
    """A checked minimizer, or `NoMinimizerError`.

    A caller that needs less gives `enough`. It gets `None` as soon as some guess is, and must
    itself tell whether the minimum is attained.
    """
    best, least, loose, examined = None, math.inf, None, enough is not None
    fades = any(term.atom.fades for term in model.terms)
    with np.errstate(all="ignore"):
        for guess, distance in _guesses(model, solver, enough):
            if enough is not None and enough(guess):
                return None
            far = not mx.largest(guess.x) < FAR
            if distance > 1e-2 and not far:
                continue
            solution = None if far else polish_with_pins(model, guess)
            if solution is not None and _is_lost(solution):
                raise SolverError("the optimum lies far out on a cone, and may not be attained")
            if solution is not None and not solution.is_loose():
                return solution
            error = math.inf if far else residual(model, guess)
            if error < least:
                best, least = guess, error
            converged = error < 1e-8
            # Wait for the multipliers to settle, so that the infimum is known well.
            if not examined and (far or distance < 1e-9) and (fades or not converged):
                refuse_escape(model, guess, converged)
                examined = converged
            # Descent can slide to the end of a curved face; a conic solver ends in its middle.
            again = loose is None and model.is_smooth and model.is_curved
            loose = loose or solution
            if loose is not None and distance < 1e-9 and not again:
                return loose
        if not examined:
            refuse_escape(model, best or origin(model), least < 1e-8)
    if loose is None:
        raise Unpolished(model, best)
    return loose


def _is_lost(solution: Solution) -> bool:
    """Whether a cone is active so far from the data that rounding could pass for optimality.

    A hyperbola is within 1/x² of its asymptote, so that happens long before x reaches 1/EPS.
    """
    model = solution.model
    active = (b.atom.curved and y.any() for b, y in zip(model.blocks, solution.ys, strict=True))
    reach = mx.largest(solution.x) / model.longest
    return reach > 1e4 and any(active) and (reach > 3e6 or solution.is_loose())


def _guesses(
    model: Model, solver: str | None, enough: Stop | None
) -> Iterator[tuple[Guess, float]]:
    """Guesses with their distances from optimal, from the cheapest kernel that fits onward."""
    if not model.size:
        yield origin(model), 0.0
        return
    small = model.size <= _DENSE or model.is_smooth
    own = small and not any(term.atom.restricted for term in model.terms)
    early = own and solver is None and _suits_newton(model)
    if early:
        start = origin(model) if enough else compromise(model)
        rounds = multiplier_rounds(model, start, 1e3 if start.x.any() else 10.0, enough)
        yield from itertools.islice(rounds, 11)
    elif enough is not None and _is_dense(model):  # a first descent often finds an inner point
        yield next(multiplier_rounds(model, origin(model), 1e3, enough))[0], math.inf
    names = backend.candidates(solver)
    if is_linear(model) and solver is None:
        names.insert(0, "simplex")
    for name in names:
        guess = by_simplex(model) if name == "simplex" else by_cvxpy(model, name)
        logger.debug("%s gave %s", name, "no guess" if guess is None else "a guess")
        if guess is not None:
            yield guess, 0.0
            if small:
                yield from multiplier_rounds(model, guess, 1e3)
        elif own and not early:  # if the cost is unbounded, descent shows the way
            early = True
            yield from multiplier_rounds(model, origin(model), 10.0, enough)


def _suits_newton(model: Model) -> bool:
    """Whether Newton's method beats a conic solver: many smooth rows, and few kinks."""
    if model.is_smooth:
        return True
    if not model.terms or model.size > 400:
        return bool(model.terms) and _is_dense(model)
    kinks = sum(len(block.rows) for block in model.blocks)
    return kinks <= 40 or any(term.atom != SQUARE for term in model.terms) or _is_dense(model)


def _is_dense(model: Model) -> bool:
    """Whether the constraints fill a large matrix, on which sparse solvers are slow."""
    matrices = [block.rows.main for block in model.blocks]
    entries = sum(int(mx.row_counts(matrix).sum()) for matrix in matrices)
    return 150 < model.size <= _DENSE and entries > 0.8 * model.size**2
