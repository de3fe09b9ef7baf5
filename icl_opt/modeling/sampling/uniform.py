"""Uniform random points of a set."""

from __future__ import annotations

import math

import numpy as np

from icl_opt.errors import InexactWarning, warn
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sampling.chart import Chart, chart
from icl_opt.modeling.sampling.hit_and_run import Body, Chains, work
from icl_opt.modeling.sampling.nearby import direction_in, spread
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.tolerances import CONTAINS

# This is about a minute's work, and about the largest matrix whose null space takes less.
_WORK, _WIDTH = 2e10, 3000
# An outer polytope gets this many cuts, and some more for each point, before it is given up.
_CUTS, _CUTS_PER_POINT = 200, 5


def sample(held: ConvexSet, count: int, random: np.random.Generator) -> list[Array]:
    """Uniform points of a bounded, exact set; and of any other, points near its own."""
    if not count or held.is_point:
        return [held.vector] * count
    if not (isinstance(held, ExactSet) and held.exact and _is_bounded(held, random)):
        return spread(held, count, random)
    program, points = held.body.program, None
    if program.width <= _WIDTH and work(held.body.dim, program.height) <= _WORK:
        own = chart(held.body, held.solver)
        if own.body is None:
            points = _by_rejection(held, own, count, random)
        elif (chains := Chains(own.body, count, random)).is_mixed:
            points = list(own.center + chains.draw(count) @ own.axes.T)
    if points is None:
        warn(
            f"the set, of dimension {held.dim}, is too large or too thin for uniform samples. "
            "These are only spread over it.",
            InexactWarning,
        )
    return spread(held, count, random) if points is None else points


def _is_bounded(held: ConvexSet, random: np.random.Generator) -> bool:
    """A ray of the set would almost surely have a part along a random direction."""
    direction = direction_in(held, random)
    return not held.is_affine and all(
        math.isfinite(held.least(sign * direction, rough=True)) for sign in (1, -1)
    )


def _by_rejection(
    held: ConvexSet, own: Chart, count: int, random: np.random.Generator
) -> list[Array] | None:
    """Uniform points of a polytope around the set, where they lie in the set. One that does not
    gives a cut, through its projection, for the next polytope."""
    inverse = np.linalg.pinv(own.axes)
    normals = [*inverse, *-inverse]
    room = [-held.least(-normal) - normal @ own.center for normal in normals]
    points: list[Array] = []
    while len(points) < count:
        if len(normals) > _CUTS + _CUTS_PER_POINT * count:
            return None
        chains = Chains(Body(np.array(normals) @ own.axes, np.array(room)), 0, random)
        batch = min(max(count - len(points), 10), 10 + 2 * len(points))
        for point in own.center + chains.draw(batch) @ own.axes.T:
            nearest = held.project(point)
            if np.linalg.norm(point - nearest) <= CONTAINS * np.linalg.norm(point - own.center):
                points.append(nearest)
            else:
                normals.append(point - nearest)
                room.append((point - nearest) @ (nearest - own.center))
    return points[:count]
