"""Where no face can be read: the points whose cost is within a solver's accuracy of the least."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Kink, SecondOrder
from icl_opt.certificates import check
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.solvers.faces.feasibility import feasible_point
from icl_opt.solvers.faces.tops import tops_of
from icl_opt.solvers.reductions.scaling import scale
from icl_opt.tolerances import FEASIBILITY


class Unchecked(SolverError):
    """No answer passed the check even at a solver's accuracy."""


def feasible_near(
    program: Program, guesses: Iterable[Array], inside: Array, solver: str | None
) -> Iterator[Array]:
    """For each guess, the nearest feasible point on the way from it to one `inside` the set."""
    linear = program.with_blocks(block for block in program.constraints if not block.is_curved)
    tops = tops_of(program)
    for guess in guesses:
        with suppress(SolverError, InfeasibleError):
            end = (
                guess
                if check.infeasibility(linear, guess) <= check.ROUNDING
                else feasible_point(linear, guess, solver).x
            )
            end = end if tops is None else tops.raised(end)
            points = (end + share * (inside - end) for share in (0.0, *np.logspace(-12, 0, 25)))
            found = next(
                (x for x in points if check.infeasibility(program, x) <= check.ROUNDING), None
            )
            if found is not None:
                yield found


def near_optimum(
    program: Program, guesses: list[tuple[float, Array]], inside: Array, solver: str | None
) -> tuple[Array, float]:
    """A feasible point, and how far its cost may lie above the least.

    Args:
        guesses: Points that passed the check at a solver's accuracy, each after the share of the
            cost that this accuracy stands for.
    """
    for accuracy, guess in sorted(guesses, key=lambda pair: pair[0]):
        for x in feasible_near(program, [guess], inside, solver):
            gap = accuracy + max(program.cost(x) - program.cost(guess), 0.0)
            if gap <= accuracy / FEASIBILITY**0.5:
                return x, gap
    raise Unchecked(
        "no solver's answer passed the check. Bound the variables, or install another solver and "
        "name it in solver=."
    )


def variation(program: Program, x: Array) -> float:
    """About how much the cost varies near a solver's point.

    The scaling around x goes by typical values of the rows, and a solver leaves dust in all that
    should be 0. The mean value of the rows in kinks and norms is not misled by that.
    """
    scaling = scale(program)
    pairs = zip(program.blocks, scaling.rows, strict=True)
    values = [
        np.abs(block.rows.at(x)) / unit
        for block, unit in pairs
        if isinstance(block.atom, SecondOrder) or not (block.is_sum or block.atom.is_constraint)
    ]
    mean = float(np.concatenate(values).mean()) if values else 0.0
    return max(scale(program, x).cost, scaling.cost * mean)


def sublevel_set(program: Program, x: Array, slack: float) -> tuple[Program, Array]:
    """The constraints and `cost ≤ cost(x) + slack`; and x, with a coordinate for each kink."""
    kinks = [(b.atom, b.rows) for b in program.costs if isinstance(b.atom, Kink) and not b.is_sum]
    tops = np.concatenate([np.zeros(0), *(atom.value(rows.at(x)) for atom, rows in kinks)])
    wide = program.placed(np.arange(len(x)), program.size, program.extra + len(tops))
    wide = wide.with_rows(Rows.expanded)
    own, start, blocks = mx.diagonal(np.ones(wide.width)), len(x), list(wide.constraints)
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
    return replace(wide.with_blocks(blocks), constrained=False, root=None), np.append(x, tops)
