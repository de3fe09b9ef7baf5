"""Bounds on a convex, falling curve between its known points: chords above, and tangents below.

This is the sandwich method (Burkard, Hamacher and Rote, Naval Research Logistics 38, 1991).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from icl_opt.certificates.state import Guess
from icl_opt.geometry.matrices import Array
from icl_opt.solvers.engines.simplex import Basis
from icl_opt.tolerances import CANCELLED, NONZERO


class Start(NamedTuple):
    """What a neighbour starts from: the solver's own answer, and a linear program's basis."""

    guess: Guess
    basis: Basis | None


class Knot(NamedTuple):
    """A solved slack.

    Attributes:
        multipliers: `None` where there are none.
        reasons: Why it is not exact.
    """

    slack: float
    value: float
    vector: Array
    multipliers: Array | None = None
    start: Start | None = None
    reasons: tuple[str, ...] = ()


class Gap(NamedTuple):
    """How far the curve can lie below the chord of two neighbours, and the slack to solve next."""

    size: float
    slack: float


def _chord(left: Knot, right: Knot) -> float:
    return (right.value - left.value) / (right.slack - left.slack)


def _rounding(left: Knot, right: Knot) -> float:
    terms = abs(left.value) + abs(right.value) + abs(_chord(left, right)) * right.slack
    return NONZERO * CANCELLED * terms


def gaps(knots: Sequence[Knot]) -> list[Gap]:
    """One for each pair of neighbours. Where a tangent is missing, the next chord serves."""
    pairs, result = list(itertools.pairwise(knots)), []
    chords = [-math.inf, *itertools.starmap(_chord, pairs), 0.0]
    for place, (left, right) in enumerate(pairs):
        before, chord, after = chords[place : place + 3]
        before = before if left.multipliers is None else -left.multipliers.sum()
        after = after if right.multipliers is None else -right.multipliers.sum()
        width, steeper, flatter = right.slack - left.slack, chord - before, after - chord
        if min(steeper, flatter) * width <= _rounding(left, right):
            result.append(Gap(0.0, left.slack))
        elif steeper == math.inf:  # such a curve starts as a square root does
            result.append(Gap(flatter * width, left.slack + width / 4))
        else:
            share = flatter / (steeper + flatter)  # of the width, where the two lines meet
            result.append(Gap(steeper * share * width, left.slack + share * width))
    return result


def corners(knots: Sequence[Knot]) -> list[Knot]:
    """The knots of a piecewise linear curve, without those that lie on a straight piece."""
    result = [knots[0]]
    for knot, following in itertools.pairwise(knots[1:]):
        last = result[-1]
        chord = last.value + _chord(last, following) * (knot.slack - last.slack)
        if chord - knot.value > _rounding(last, following):
            result.append(knot)
        elif last.multipliers is None:  # those of a piece hold at its ends too
            result[-1] = last._replace(multipliers=knot.multipliers)
    return [*result, *knots[1:][-1:]]


def first_multipliers(knots: Sequence[Knot]) -> Array | None:
    """Those of the first knot: its own, or its neighbour's if their tangent passes through it."""
    first, *rest = knots
    if first.multipliers is not None or not rest or rest[0].multipliers is None:
        return first.multipliers
    rise = rest[0].multipliers.sum() * (rest[0].slack - first.slack)
    is_straight = np.abs(rest[0].value + rise - first.value) <= _rounding(first, rest[0])
    return rest[0].multipliers if is_straight else None
