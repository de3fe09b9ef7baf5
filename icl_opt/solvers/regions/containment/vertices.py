"""The vertices of a small polytope. It lies in a convex set if they do."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Constraints
from icl_opt.solvers.regions.containment.extent import Extent, slope_noise
from icl_opt.tolerances import CONTAINS, NONZERO

_DIMENSIONS = 10
_VERTICES = 5000


def vertices(extent: Extent) -> Array | None:
    """One in each row; `None` if the region is curved or unbounded, or may have too many.

    They are the facets of the polar polytope, which Qhull finds.
    """
    program, center = extent.program, extent.region.inside
    if not extent.region.dim:
        return center[None, : program.size]
    if not program.is_linear or extent.region.dim > _DIMENSIONS:
        return None
    rows = Constraints.of(program).inequalities
    rows = rows.take(np.flatnonzero(extent.varies(rows)))
    room, moves = -rows.at(center), extent.hull.directions(2 * _DIMENSIONS)
    if not len(rows) or np.any(room * CONTAINS <= rows.rounding(center)):
        return None
    left, values, right = mx.svd(rows.linear(moves.x) / room[:, None])
    dim = int(np.count_nonzero(values > NONZERO * mx.largest(slope_noise(rows, moves) / room)))
    # The rows must see every direction that moves the unknowns, or the region holds a line.
    unseen = moves.x - moves.x @ right[:dim].T @ right[:dim]
    noise = CONTAINS * mx.rms(moves.x) + NONZERO * mx.rms(moves.errors)
    if np.any((mx.rms(unseen) > noise)[: program.size]) or not 0 < dim <= _DIMENSIONS:
        return None
    # McMullen's upper bound, up to a factor of 2.
    if len(rows) <= dim or math.comb(len(rows) - (dim + 1) // 2, dim // 2) > _VERTICES:
        return None
    polar = left[:, :dim]
    try:
        facets = (
            np.array([[1.0, -polar.max()], [-1.0, polar.min()]])
            if dim == 1
            else np.unique(ConvexHull(polar).equations, axis=0)
        )
    except QhullError:
        return None
    if facets[:, -1].max() > -CONTAINS:
        return None
    corners = facets[:, :-1] / -facets[:, -1:] / values[:dim] @ right[:dim] @ moves.x.T
    return (center + corners)[:, : program.size]
