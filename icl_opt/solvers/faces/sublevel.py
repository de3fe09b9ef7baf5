"""Where no face can be read: the points whose cost is within a solver's accuracy of the least."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates import check
from icl_opt.certificates.records import Approximation, ScaledGuess
from icl_opt.certificates.verdict import lower_bound
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.solvers.faces.feasibility import feasible_point
from icl_opt.solvers.faces.norm_bounds import norm_bounds


class Unchecked(SolverError):
    """No answer passed the check even at a solver's accuracy."""


def feasible_near(
    program: Program, guesses: Iterable[Array], inside: Array, solver: str | None
) -> Iterator[Array]:
    """For each guess, the nearest feasible point on the way from it to one `inside` the set."""
    linear = program.with_blocks(block for block in program.constraints if not block.is_curved)
    norms = norm_bounds(program)
    for guess in guesses:
        with suppress(SolverError, InfeasibleError):
            end = (
                guess
                if check.infeasibility(linear, guess) <= check.ROUNDING
                else feasible_point(linear, guess, solver).x
            )
            end = end if norms is None else norms.raised(end)
            points = (end + share * (inside - end) for share in (0.0, *np.logspace(-12, 0, 25)))
            found = next(
                (x for x in points if check.infeasibility(program, x) <= check.ROUNDING), None
            )
            if found is not None:
                yield found


def near_optimum(
    program: Program, guesses: list[ScaledGuess], inside: Array, solver: str | None
) -> Approximation:
    """The best feasible point that the guesses lead to, with the best bound that they give.

    A bound that a feasible point contradicts came from units in which the solver saw nothing.
    """
    best, least = None, np.inf
    costs = [
        np.nan_to_num(program.cost(guess.point), nan=np.inf, posinf=np.inf) for guess in guesses
    ]
    for place in np.argsort(costs):
        if costs[place] < least:
            for x in feasible_near(program, [guesses[place].point], inside, solver):
                best, least = (x, cost) if (cost := program.cost(x)) < least else (best, least)
    bounds = np.array([lower_bound(program, guess) for guess in guesses])
    bounds[bounds > least] = -np.inf
    if best is None or bounds.max() == -np.inf:
        raise Unchecked(
            "no solver's answer passed the check. Bound the variables, or install another solver "
            "and name it in solver=."
        )
    place = bounds.argmax()
    return Approximation(best, max(least, costs[place]) - bounds[place], guesses[place])


def sublevel_set(program: Program, x: Array, slack: float) -> tuple[Program, Array]:
    """The constraints and `cost ≤ cost(x) + slack`; and x, with a coordinate for each kink."""
    kinks = [(b.atom, b.rows) for b in program.costs if isinstance(b.atom, Kink) and not b.is_sum]
    norms = np.concatenate([np.zeros(0), *(atom.value(rows.at(x)) for atom, rows in kinks)])
    wide = program.placed(np.arange(len(x)), program.size, program.extra + len(norms)).expanded()
    own, start, blocks = mx.identity(wide.width), len(x), list(wide.constraints)
    for block in wide.costs:
        rows, atom = block.rows, block.atom
        assert isinstance(atom, Kink)
        if block.is_sum:
            main = mx.dense(rows.main) + (np.arange(wide.width) >= len(x))
            shift = rows.shift - program.cost(x) - slack
            blocks.append(
                Block(
                    Kink.nonpositive(1), Rows.declared(main, shift, origin=rows.origin), block.terms
                )
            )
            continue
        top, start = own[start : start + len(rows)], start + len(rows)
        for slopes in (atom.low, atom.high):
            main = mx.cheapest(mx.add(mx.scale_rows(slopes, rows.main), -top))
            blocks.append(
                Block.inequalities(Rows.declared(main, slopes * rows.shift, origin=rows.origin))
            )
    return replace(wide.with_blocks(blocks), constrained=False, root=None), np.append(x, norms)
