"""Constraints with a known feasible set, in hidden coordinates."""

from typing import NamedTuple

import numpy as np

from tests.hard_streams import rows
from tests.hard_streams.stream import MARGIN, Block

# Whole vectors of whole length, which is given first.
PYTHAGOREAN = ((5, 3, 4), (3, 1, 2, 2), (7, 2, 3, 6), (2, 1, 1, 1, 1), (4, 2, 2, 2, 1, 1, 1, 1))


class Cone(NamedTuple):
    """A cone of the domain, and a linear loss that exposes a strictly complementary face of it."""

    constraint: Block
    loss: Block
    group: np.ndarray
    low: np.ndarray  # the face's box
    high: np.ndarray


def pythagorean(rng, longest=7):
    fitting = [v for v in PYTHAGOREAN if len(v) - 1 <= longest]
    length, *vector = fitting[rng.integers(len(fitting))]
    return length / 2, np.array(vector) * rows.signs(rng, len(vector)) / 2


def ball(box):
    radius, center = pythagorean(box.rng)
    if (group := box.reserve(len(center))) is None:
        return None
    box.inward[group], zero = center, np.zeros(len(center))
    A = np.vstack([zero, np.eye(len(center))])
    kind = str(box.rng.choice(["ball", "squared_ball"]))
    constraint = box.block(kind, group, A, np.r_[radius, -center])
    return Cone(constraint, box.block("linear", group, center), group, zero, zero)


def ray(box):
    length, vector = pythagorean(box.rng)
    if (group := box.reserve(len(vector) + 1)) is None:
        return None
    A, zero = np.eye(len(group)), np.zeros(len(vector))
    A[:, 0] = np.r_[length, vector]
    box.inward[group[1:]] = -vector / 2
    loss = box.block("linear", group[1:], -vector)
    constraint = box.block("soc", group, A, A[:, 0])
    return Cone(constraint, loss, group, np.r_[-1, zero], np.r_[np.inf, zero])


def apex(box):
    if (group := box.reserve(int(box.rng.integers(2, 7)))) is None:
        return None
    box.inward[group[0]], zero = 1, np.zeros(len(group))
    loss = box.block("linear", group, np.r_[3, box.rng.integers(-1, 2, len(group) - 1)])
    return Cone(box.block("soc", group, np.eye(len(group))), loss, group, zero, zero)


def semidefinite(box):
    """Q (D + U) Q' is semidefinite, where U holds the coordinates and D is a 0/1 diagonal."""
    side = int(box.rng.integers(2, 5))
    rank, (i, j) = int(box.rng.integers(side)), np.triu_indices(side)
    if (group := box.reserve(len(i))) is None:
        return None
    Q = rows.invertible(box.rng, side, dense=True)
    A = np.einsum("ak,bk->abk", Q[:, i], Q[:, j])
    A = (A + A.transpose(1, 0, 2) * (i != j)).reshape(side**2, -1)
    constraint = box.block("psd", group, A, (Q[:, :rank] @ Q[:, :rank].T).ravel())
    box.inward[group] = trace = 1.0 * ((i == j) & (j >= rank))
    high = np.where(j < rank, np.inf, 0)
    return Cone(constraint, box.block("linear", group, trace), group, -high, high)


CONES = {"ball": ball, "ray": ray, "apex": apex, "semidefinite": semidefinite}


def bounds(box, group):
    low, high = box.ends(len(group))
    sides = box.rng.integers(3, size=len(group))
    low, high = np.where(sides == 1, -np.inf, low), np.where(sides == 2, np.inf, high)
    box.narrow(group, low, high)
    A, c = np.vstack([-np.eye(len(group)), np.eye(len(group))]), np.r_[low, -high]
    return box.block("nonpos", group, A[np.isfinite(c)], c[np.isfinite(c)])


def equations(box, group, implicit, sigma=None):
    """Fix a group, by equations or by inequalities that sum to 0 <= 0."""
    A = rows.invertible(box.rng, len(group), box.dense)
    A = rows.nearly_dependent(box.rng, A, sigma) if sigma else A
    box.fix(group)
    if implicit:
        return box.block("nonpos", group, np.vstack([A, -A.sum(0)]))
    if box.degenerate:
        A = np.vstack([A, rows.loose(box.rng, 2, len(A), dense=False) @ A])
    return box.block("zero", group, A)


def cuts(box, group, kind="nonpos"):
    """Rows that couple the coordinates, and are slack at the anchor."""
    count = int(box.rng.integers(1, len(group) + 2))
    A = rows.loose(box.rng, count, len(group), box.dense)
    return box.block(kind, group, A, -box.rng.choice([MARGIN, 1, 2], count))


def implied(box, group):
    """Rows that are tight at the anchor, and follow from the bounds that are."""
    outward = np.where(box.high[group] == 0, 1.0, -1.0 * (box.low[group] == 0))
    A = np.abs(rows.loose(box.rng, len(group) // 2 + 1, len(group), box.dense)) * outward
    return box.block("nonpos", group, A)


def repeated(box, block):
    again = box.rng.integers(len(block.c), size=len(block.c) // 3 + 1)
    return Block(block.kind, block.A[again], block.c[again])


def switched(box, switch, group, big):
    """Rows u <= big * s, for a switch s that is either held at 0 or free between 0 and 1."""
    A = np.c_[np.eye(len(group)), np.full(len(group), -big)]
    link = box.block("nonpos", np.r_[group, switch], A)
    if box.rng.random() < 0.4:
        box.narrow(switch, 0, 1)
        box.anchor[switch], box.inward[switch] = 1, -0.5
        return [link, box.block("nonpos", switch, [[-1], [1]], [0, -1])]
    box.fix(switch)
    box.narrow(group, high=0)
    return [link, box.block("zero", switch, [[1]])]


def contradiction(box, group):
    """Constraints that miss each other by the margin or more."""
    A, gap = rows.invertible(box.rng, len(group), box.dense), box.rng.choice([MARGIN, 1])
    way = box.rng.integers(3)
    if way == 2:
        inside = box.block("ball", group, np.vstack([0 * A[0], A]), np.r_[1, np.zeros(len(A))])
        return [inside, box.block("nonpos", group, A[0], 1 + gap)]
    kind = ("nonpos", "zero")[way]
    return [box.block(kind, group, A), box.block(kind, group, -A.sum(0), gap * len(A))]
