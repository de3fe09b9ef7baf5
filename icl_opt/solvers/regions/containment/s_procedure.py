"""Whether one second-order cone constraint implies another, on an affine set.

With q(t, x) = t² − ‖x‖², it does if q(other) − λ·q(own) is nonnegative for some λ ≥ 0, and the
other's t is too. For two ellipsoids that is also necessary (Pólik and Terlaky, "A survey of the
S-lemma", SIAM Review 49, 2007).
"""

from __future__ import annotations

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.regions.containment.extent import slope_noise
from icl_opt.solvers.regions.containment.hulls import SAMPLES, Hull
from icl_opt.tolerances import EPS, INCLUDED, NONZERO


def suspects(span: Hull, own: Rows, other: Rows) -> list[Array] | None:
    """`None` if there is such a λ. Else points of the span that may meet `own` and not `other`."""
    anchor, parts, error = span.anchor, [], 0.0
    moves = span.directions(min(len(own) + len(other), len(anchor.x)) + SAMPLES)
    for rows in (own, other):
        slopes, values = rows.linear(moves.x), rows.at(anchor.x)
        size = mx.largest(slopes)
        parts.append(np.column_stack([slopes, values]) / size)
        error = max(error, mx.largest(slope_noise(rows, moves)) / size)
        error = max(error, mx.largest(anchor.noise(rows)) / (mx.largest(values) or np.inf))
    if NONZERO * error > INCLUDED**0.5:
        return []
    both = np.vstack(parts)
    unit = mx.largest(both[:, -1]) or 1.0
    both[:, -1] /= unit
    left, values, right = mx.svd(both)
    rank = np.count_nonzero(values > NONZERO * error)
    vectors = _worst(left[:, :rank], len(own), INCLUDED + NONZERO * error)
    if vectors is None:
        return None
    weights = [vector / values[:rank] @ right[:rank] for vector in vectors]
    return [anchor.x + moves.x @ (w[:-1] * unit / w[-1]) for w in weights if abs(w[-1]) > EPS]


def _worst(span: Array, count: int, allowed: float) -> list[Array] | None:
    """The same for the arguments `span @ v`, of which `count` entries are the first cone's.

    The bisection is on log √λ, in coordinates in which the two sides together are orthonormal.
    """
    is_own = np.arange(len(span)) < count
    signs = np.where(is_own, 1.0, -1.0)
    signs[[0, count]] *= -1
    own_form = -span[:count].T @ (signs[:count, None] * span[:count])
    low, high, ends = 0.5 * np.log(EPS), -0.5 * np.log(EPS), {}
    while high - low > INCLUDED / 10:
        middle = (low + high) / 2
        basis, factor = np.linalg.qr(np.where(is_own, np.exp(middle), 1.0)[:, None] * span)
        least, vectors = np.linalg.eigh(basis.T @ (signs[:, None] * basis))
        if least[0] >= -allowed:
            return None
        vector = np.linalg.solve(factor, vectors[:, 0])
        is_inside = bool(vector @ own_form @ vector > 0)
        ends[is_inside] = vector
        low, high = (low, middle) if is_inside else (middle, high)
    if len(ends) == 1:
        return list(ends.values())
    # Where the least eigenvalue is double, the worst point on the first cone is a mixture.
    inside, outside = ends[True], ends[False]
    pairs = (outside, outside), (2 * inside, outside), (inside, inside)
    roots = np.roots([first @ own_form @ second for first, second in pairs]).real
    return [inside, *(inside + root * outside for root in roots)]
