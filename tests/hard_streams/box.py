"""The set that is being planted: a box in hidden coordinates, which always holds the anchor."""

import numpy as np

from tests.hard_streams.stream import Block


class Box:
    def __init__(self, rng, size, dense, degenerate):
        self.rng, self.size, self.dense, self.degenerate = rng, size, dense, degenerate
        self.low, self.high = np.full(size, -np.inf), np.full(size, np.inf)
        self.reserved = np.zeros(size, dtype=bool)  # for a cone, a switch or a way of escape
        self.anchor = np.zeros(size)
        self.inward = np.zeros(size)  # from the anchor into the cones
        self.cuts = []

    @property
    def fixed(self):
        return self.low == self.high

    def pick(self, allowed, share):
        """At least one of the allowed coordinates, and at most that share of them."""
        pool = np.flatnonzero(allowed)
        return self.rng.permutation(pool)[: self.rng.integers(1, int(share * len(pool)) + 2)]

    def reserve(self, count):
        """Set coordinates aside, or return None if that would leave no others."""
        pool = np.flatnonzero(~self.reserved)
        if len(pool) <= count:
            return None
        taken = self.rng.permutation(pool)[:count]
        self.reserved[taken] = True
        return taken

    def narrow(self, group, low=-np.inf, high=np.inf):
        self.low[group] = np.maximum(self.low[group], low)
        self.high[group] = np.minimum(self.high[group], high)

    def fix(self, group):
        self.narrow(group, 0, 0)

    def room(self, count):
        """Distances from the anchor to a bound, many of them 0."""
        return self.rng.choice([0, 0, 0.5, 1, 2], count)

    def ends(self, count):
        """Intervals around 0. Only a degenerate stream has some of no length."""
        below, above = self.room(count), self.room(count)
        return -below, above + (below + above == 0) * (not self.degenerate)

    def block(self, kind, group, rows, c=0.0, weight=1.0):
        """A block whose rows are given on a group of coordinates."""
        rows = np.atleast_2d(rows)
        A = np.zeros((len(rows), self.size))
        A[:, group] = rows
        return Block(kind, A, np.zeros(len(rows)) + c, weight)

    def member(self, domain):
        """A point of the set, as near to a corner of the box as the cuts and cones allow."""
        ends = np.where(self.rng.random(self.size) < 0.5, self.low, self.high)
        step = np.where(self.reserved, self.inward, 0.875 * np.clip(ends, -4, 4))
        for _ in range(30):
            if all(block.excess(self.anchor + step) <= 1e-13 for block in domain + self.cuts):
                return self.anchor + step
            step /= 2
        raise AssertionError("the planted set has no room around its anchor")
