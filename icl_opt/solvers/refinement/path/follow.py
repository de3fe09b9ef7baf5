"""Following the central path to its end.

Without strict complementarity, a point on the path is off by the root of its duality gap, or by
more. So the gap must fall from a solver's 1e-11 to about 1e-29. Each step follows a Taylor
polynomial in that root (Stoer, Wechs and Mizuno, Mathematics of Operations Research 23, 1998).
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.state import Guess
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.engines.effort import afford
from icl_opt.solvers.refinement.path.fixed import Fixed
from icl_opt.solvers.refinement.path.pairs import least_gaps, product
from icl_opt.solvers.refinement.path.point import Point
from icl_opt.solvers.refinement.path.system import Change, PathSystem
from icl_opt.tolerances import EPS, SURELY_ZERO

_STEPS = 50
# One more degree costs a solve, and saves a share of the factorizations.
_DEGREE = 7
# The coefficients of t, t² and so on in (1 − t)², by which the gap and the residuals fall; and in
# t(1 − t)², by which the pairs are centered.
_ORDERS = ((-2.0, 1.0), (1.0, -2.0), (0.0, 1.0), *[(0.0, 0.0)] * (_DEGREE - 3))
_LENGTHS = (0.99, 0.97, 0.92, 0.85, 0.75, 0.6, 0.45, 0.3, 0.15, 0.05, 0.01)
# No pair's gap may fall below this share of its aim.
_NEIGHBORHOOD = 0.1


def path_ends(program: Program, guess: Guess) -> Iterator[Guess]:
    """Ever closer guesses at the end of a scaled program's path, from a guess that is near it.

    The program must have a second-order cone or an inequality.
    """
    fixed = Fixed(program, guess.x)
    point = Point(fixed.rest, guess._replace(x=fixed.x))
    for change in _last_changes(point):
        yield (end := fixed.balanced(point.limit(change)))
        # Dependent rows share their rounding, which is too much for one whose terms are 0.
        yield end._replace(x=mx.chopped(end.x, np.array(SURELY_ZERO * EPS)))


def _last_changes(point: Point) -> Iterator[Guess]:
    """Move the point along, and give each change that may have ended the path, and the last."""
    waiting = None
    with suppress(RuntimeError, np.linalg.LinAlgError):
        for _ in range(_STEPS):
            if (
                not afford()
                or point.gap < EPS**3
                or (change := _step(point, PathSystem(point))) is None
            ):
                break
            waiting = change
            if SURELY_ZERO * point.gap < check.ROUNDING**2 and not point.is_undecided:
                yield change
                waiting = None
    if waiting is not None:
        yield waiting


def _series(point: Point, system: PathSystem, floors: list[Array]) -> list[Change]:
    """The coefficients of t, t² and so on in the change along the path."""
    series: list[Change] = []
    squares = [product(pairs.s, pairs.s) for pairs in point.pairs]
    for fall, centering in _ORDERS:
        aims = []
        for k, (square, floor) in enumerate(zip(squares, floors, strict=True)):
            aim = (fall - centering) * square
            aim[:, 0] += centering * (point.gap + floor) - fall * floor
            for one, other in zip(series, reversed(series), strict=True):
                aim -= product(one.s[k], other.v[k])
            aims.append(aim)
        series.append(system.solve(aims, -fall))
    return series


def _step(point: Point, system: PathSystem) -> Guess | None:
    """Move as far as the pairs stay near the path. The result is the change, if there is one."""
    floors, exponents = point.floors(), np.arange(1 + _DEGREE)
    series = _series(point, system, floors)
    curves = [
        np.stack([(pairs.s, pairs.v), *((term.s[k], term.v[k]) for term in series)], axis=-1)
        for k, pairs in enumerate(point.pairs)
    ]

    def centrality(t: float) -> float:
        gaps = (least_gaps(*curve @ t**exponents) for curve in curves)
        aims = ((1 - t) ** 2 * point.gap + floor for floor in floors)
        return min((gap / aim).min() for gap, aim in zip(gaps, aims, strict=True))

    least = min(_NEIGHBORHOOD, centrality(0.0) / 2)
    t = next((t for t in _LENGTHS if centrality(t) > least), None)
    if t is None:
        return None
    powers = t**exponents
    dx, dy = powers[1:] @ [term.x for term in series], powers[1:] @ [term.y for term in series]
    pairs = [old.moved(*curve @ powers) for old, curve in zip(point.pairs, curves, strict=True)]
    change = Guess(dx, system.unframed(dy))
    point.move(change, pairs, (1 - t) ** 2)
    return change
