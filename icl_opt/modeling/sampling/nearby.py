"""Random points of a set, and the distance between two sets that such points show."""

from __future__ import annotations

import math

import numpy as np

from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sets.base import ConvexSet


def spread(held: ConvexSet, count: int, random: np.random.Generator) -> list[Array]:
    """Points spread over the set, and near its own point where it is unbounded."""
    radius = radius_of(held, random)
    moves = (radius * random.uniform(0.2, 1) * direction_in(held, random) for _ in range(count))
    points = [held.project(held.vector + move) for move in moves]
    if held.is_affine:
        return points
    # Projections lie on the boundary, so draw them inwards.
    middle = np.mean([held.vector, *points], axis=0)
    middle = middle + _inward(held, middle, radius) / 2
    return [middle + random.uniform() ** 0.25 * (point - middle) for point in points]


def gap(first: ConvexSet, second: ConvexSet, random: np.random.Generator) -> float:
    """The largest distance between the two sets' projections of random points."""
    radius = max(radius_of(first, random), radius_of(second, random))
    moves = [radius * random.normal(size=first.space.size) for _ in range(4)]
    points = [first.vector + sign * move for move in moves for sign in (1, -1)]
    points.append(second.vector)
    return max(float(np.linalg.norm(first.project(p) - second.project(p))) for p in points)


def direction_in(held: ConvexSet, random: np.random.Generator) -> Array:
    """A random unit vector along the set's affine hull."""
    direction = held.along(random.normal(size=held.space.size))
    return direction / (np.linalg.norm(direction) or 1.0)


def _inward(held: ConvexSet, start: Array, radius: float) -> Array:
    """A move of at most `radius` from a point of the set into its relative interior."""
    inner = held.inner_point()
    move = np.zeros_like(start) if inner is None else inner - start
    return move * min(1.0, radius / (float(np.linalg.norm(move)) or 1.0))


def radius_of(held: ConvexSet, random: np.random.Generator) -> float:
    """A length that reaches across the set, or as far as its point is if it is unbounded."""
    near = max(1.0, mx.largest(held.vector))
    if held.is_affine:
        return near
    direction = direction_in(held, random)
    try:
        ends = [(d, held.least(d, rough=True)) for d in (direction, -direction)]
    except SolverError:  # too thin a set for a solver, which needs no long reach
        return near
    reaches = [abs(least - d @ held.vector) for d, least in ends]
    finite = 2 * sum(filter(math.isfinite, reaches))
    return finite if math.isfinite(sum(reaches)) else max(near, finite)
