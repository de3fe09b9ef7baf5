"""The part of a convex set inside a box, as the corners of a polygon or a polyhedron."""

from __future__ import annotations

import cvxpy as cp
import numpy as np
from scipy.spatial import ConvexHull

from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.space import values_kept
from icl_opt.solvers.engines import backend

# Shares of the box: a set thinner than the first is drawn flat, and an outline is done when it
# is within the second of the set. Both are about a pixel or less.
_THIN = 3e-4
_CLOSE = {2: 5e-4, 3: 3e-3}
_MOST_PROBES = 600


class _Extremes:
    """The furthest point of the set in a direction, with the box as the unit cube."""

    def __init__(self, solutions: ConvexSet, low: Array, high: Array) -> None:
        self.x, self.direction = cp.Variable(len(low)), cp.Parameter(len(low))
        placed = solutions.space.vector() == low + cp.multiply(high - low, self.x)
        rules = [*solutions.constraints(), placed, self.x >= 0, self.x <= 1]
        self.problem = cp.Problem(cp.Maximize(self.direction @ self.x), rules)

    def __call__(self, direction: Array) -> Array:
        self.direction.value = direction
        status = backend.solve(self.problem, cp.CLARABEL, accuracy=1e-8)
        if status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            raise InfeasibleError("the set does not meet the box.")
        if status not in backend.SOLVED:
            raise SolverError(f"the outline of a set was not found: the solver said {status}.")
        return np.array(self.x.value)


def outline(solutions: ConvexSet, low: Array, high: Array) -> tuple[int, Array]:
    """The dimension of the set's part in the box, and its corners; −1 and none if it is empty.

    A polygon's corners are in order. A polyhedron comes as triangles, of shape (k, 3, 3).
    """
    if solutions.dim == 0:
        point = solutions.vector[None, :]
        return (0, point) if np.all((low <= point) & (point <= high)) else (-1, point[:0])
    with values_kept(solutions.space.variables):
        extreme = _Extremes(solutions, low, high)
        try:
            points, basis = _span(extreme, len(low))
        except InfeasibleError:
            return -1, np.zeros((0, len(low)))
        if len(basis) > 1:
            points = _corners(extreme, points, basis)
    return len(basis), low + (high - low) * points


def _span(extreme: _Extremes, size: int) -> tuple[Array, Array]:
    """Points that span the set, and orthonormal rows along it."""
    points: list[Array] = []
    basis, unseen = np.zeros((0, size)), np.eye(size)
    while len(unseen):
        widths = [(extreme(d), extreme(-d), d) for d in unseen]
        top, bottom, direction = max(widths, key=lambda w: (w[0] - w[1]) @ w[2])
        if (top - bottom) @ direction <= _THIN:
            return np.array(points or [top]), basis
        points += [top, bottom]
        rows = np.linalg.svd(np.vstack([basis, top - bottom]))[2]
        basis, unseen = rows[: len(basis) + 1], rows[len(basis) + 1 :]
    return np.array(points), basis


def _corners(extreme: _Extremes, points: Array, basis: Array) -> Array:
    """Push each facet of the points' hull outwards, until none moves."""
    tried: set[tuple[float, ...]] = set()
    while True:
        hull, found = ConvexHull(points @ basis.T), []
        for equation in hull.equations:
            key = tuple(equation.round(5))
            if key not in tried and len(tried) < _MOST_PROBES:
                tried.add(key)
                direction = equation[:-1] @ basis
                point = extreme(direction)
                found += [point] if point @ direction + equation[-1] > _CLOSE[len(basis)] else []
        if not found:
            return points[hull.vertices if len(basis) == 2 else hull.simplices]
        points = np.vstack([points, *found])
