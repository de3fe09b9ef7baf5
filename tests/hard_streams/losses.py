"""Losses that the anchor minimizes over the domain, each with a known set of minimizers.

Over any set that holds the anchor, the minimizers of a sum of such losses are an intersection.
Each function returns the blocks of one loss, and narrows the box to its minimizers.
"""

import numpy as np

from tests.hard_streams import domains, rows
from tests.hard_streams.stream import TAU

# Pairs of a residual and the loss's slope there. Rows of the first list have a kink with that slope
# strictly inside it, or curvature, so a basis of them pins its coordinates. The second list is for
# further rows, and its first pair for the row that balances all the others.
SLOPES = {
    "squares": ([(0, 0), (0.5, 1), (-0.25, -0.5)], [(1, 2), (-1, -2), (0, 0)]),
    "huber": ([(0, 0), (0.5, 1), (-0.25, -0.5)], [(2, 2), (-3, -2), (0.5, 1)]),
    "absolute": ([(0, 0), (0, 0.5), (0, -0.5)], [(1, 1), (-2, -1), (0.5, 1)]),
    "quantile": ([(0, 0), (0, -0.25), (0, -0.5)], [(1, TAU), (-1, TAU - 1)]),
    "hinge": ([(0, 0.5), (0, 0.25), (0, 0.75)], [(1, 1), (-1, 0), (-0.5, 0)]),
    "norm_inf": ([(1, 1), (-1, -1)], [(1, 1), (0.5, 0), (-0.25, 0)]),
    "logistic": ([(0, 0), (0, 0.25), (0, -0.25)], [(0, 0.25), (0, -0.25), (0, 0)]),
    "poisson": ([(0, 0), (0, 0.5), (0, -1)], [(0, -1), (0, 0.5), (0, -2)]),
}
# Rows that sit on the very edge of a kink.
TIES = {"absolute": (0, 1), "quantile": (0, TAU), "hinge": (0, 0), "norm_inf": (1, 0)}
CAN_BE_NEAR = ("squares", "huber", "absolute", "quantile", "hinge", "norm_inf")
CAN_BE_FLAT = ("absolute", "quantile", "hinge", "huber", "squared_hinge", "norm_inf")


def pinned(box, kind, group, A, push):
    """A loss with the subgradient `push` at the anchor, whose minimizers all have A u = 0."""
    pinning, further = SLOPES[kind]
    others = [*further, TIES[kind]] if box.degenerate and kind in TIES else further
    mix = rows.loose(box.rng, int(box.rng.integers(len(A) + 2)), len(A), dense=False)
    pairs = [box.rng.choice(pinning, len(A)), box.rng.choice(others, len(mix)), further[:1]]
    c, slopes = np.vstack(pairs).T
    A = np.vstack([A, mix @ A])
    A = np.vstack([A, (push - slopes[:-1] @ A) / slopes[-1]])
    if kind in ("logistic", "poisson"):
        atom, targets = ("logistic", 0.5 - slopes) if kind == "logistic" else ("exp", 1 - slopes)
        return [box.block(atom, group, A), box.block("linear", group, -targets[:, None] * A)]
    return [box.block(kind, group, A, c)]


def point(box, kind, group, push):
    box.fix(group)
    return pinned(box, kind, group, rows.invertible(box.rng, len(group), box.dense), push)


def nearly_dependent(box, kind, group, earlier, sigma):
    """Fix a group by rows within sigma of each other, or of rows that were fixed earlier."""
    A, moved = rows.invertible(box.rng, len(group), box.dense), min(3, len(group), len(earlier))
    if moved:
        A = np.c_[A, np.zeros((len(A), moved))]
        A[:moved] *= sigma
        A[:moved, len(group) :] = np.eye(moved)
    else:
        A = rows.nearly_dependent(box.rng, A, sigma)
    box.fix(group)
    group = np.r_[group, earlier[:moved]]
    if kind in ("squares", "huber"):  # A residual would amplify rounding by 1 / sigma**2.
        return [box.block(kind, group, A)]
    return pinned(box, kind, group, A, 0)


def flat(box, kind, group):
    """A loss that is flat on an interval of each coordinate."""
    (low, high), eye = box.ends(len(group)), np.eye(len(group))
    if kind == "norm_inf":
        middle = box.rng.choice([-1, 0, 0.5, 1], len(group))
        box.narrow(group, middle - 1, middle + 1)
        box.fix(group[:1])
        return [box.block(kind, group, np.vstack([eye, eye[[0, 0]]]), np.r_[-middle, 1, -1])]
    if kind in ("hinge", "squared_hinge"):
        box.narrow(group, low, high)
        terms = [box.block(kind, group, np.vstack([-eye, eye]), np.r_[low, -high])]
        if box.rng.random() < 0.5:
            terms.append(domains.cuts(box, group, kind))
            box.cuts.append(box.block("nonpos", slice(None), terms[-1].A, terms[-1].c))
        return terms
    box.narrow(group, low, high)
    reach, steeper = (kind == "huber") * 1.0, 3 if kind == "quantile" else 1
    c = np.r_[steeper * (reach - low), -high - reach]
    return [box.block(kind, group, np.vstack([steeper * eye, eye]), c)]


def linear(box, group, push):
    box.fix(group[push != 0])
    return [box.block("linear", group, push, box.rng.integers(-2, 3))]


def lasso(box, group):
    """Squares and an l1 norm. Pairs of equal columns share a sum, and other columns are unused."""
    pairs = int(box.rng.integers(len(group) // 2 + 1))
    sums, shares, unused = np.split(np.eye(len(group)), [pairs, 2 * pairs])
    low, high = box.ends(pairs)
    box.narrow(group[pairs : 2 * pairs], low, high)
    box.fix(np.r_[group[:pairs], group[2 * pairs :]])
    residuals = np.r_[np.full(pairs, -0.5), box.rng.choice([-0.25, 0, 0.25], len(unused))]
    coefficients = np.vstack([shares, sums - shares, unused])
    return [
        box.block("squares", group, np.vstack([sums, unused]), residuals),
        box.block("absolute", group, coefficients, np.r_[-low, high, np.zeros(len(unused))]),
    ]


def norm(box, group):
    """A Euclidean norm, least at its apex or, with a linear term, all along a ray."""
    if len(group) < 2 or box.rng.random() < 0.4:
        box.fix(group)
        return [box.block("norm", group, rows.invertible(box.rng, len(group), box.dense))]
    length, vector = domains.pythagorean(box.rng, len(group))
    group, A = group[: len(vector)], np.eye(len(vector))
    A[:, 0] = vector
    box.narrow(group[:1], low=-1)
    box.fix(group[1:])
    tilt = box.block("linear", group, -vector @ A, -vector @ vector)
    return [box.block("norm", group, A, vector, length), tilt]


def pull(box, index, target):
    """A loss that wants one coordinate at `target`, which the box keeps on the other side of 0."""
    kind = str(box.rng.choice(["squares", "absolute", "hinge", "huber", "linear"]))
    box.fix([index])
    return box.block(kind, [index], -np.sign(target), abs(target))


def escape(box, index, refusal):
    """A loss that falls for ever as one coordinate grows."""
    ways = {
        "unbounded": [("linear", -1, 0), ("linear", -1, 0), ("minus_log", 1, 2)],
        "unattained": [("exp", -1, 0), ("logistic", -1, 0), ("inverse", 1, 2)],
    }
    kind, slope, c = ways[refusal][box.rng.integers(3)]
    return box.block(kind, index, slope, c)
