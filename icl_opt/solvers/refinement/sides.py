"""The active set: which side of its kink each row is on, and how far a step keeps it there."""

from __future__ import annotations

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates.state import Guess, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import SURELY_ZERO


class ActiveSet:
    """The multipliers of all blocks in one vector, and the side of its kink that each row is on.

    Attributes:
        sides: −1 or 1 for a row whose multiplier is at its low or high end, and otherwise 0.
    """

    def __init__(self, state: State, guess: Guess) -> None:
        blocks = state.program.blocks
        self.ends = np.cumsum([len(block.rows) for block in blocks])[:-1]
        ranges = [b.atom if isinstance(b.atom, Kink) else Kink.zero(len(b.rows)) for b in blocks]
        self.low = np.concatenate([kink.low for kink in ranges])
        self.high = np.concatenate([kink.high for kink in ranges])
        counts = [len(block.rows) for block in blocks]
        self.kinked = np.repeat([not (b.atom.curved or b.is_sum) for b in blocks], counts)
        y, z = np.clip(np.concatenate(guess.ys), self.low, self.high), np.concatenate(state.z)
        if guess.held is None:
            u = y + np.minimum(1.0, self.high - self.low) * z
            held = (self.low < u) & (u < self.high)
            upper = u >= self.high
        else:
            held = np.concatenate(guess.held) | ((self.low < y) & (y < self.high))
            upper = y == self.high
        self.sides = np.where(held | np.isinf(self.low), 0, np.where(upper, 1, -1)) * self.kinked
        self.y = self.at_ends(y)

    def split(self, values: Array) -> list[Array]:
        return np.split(values, self.ends)

    @property
    def held(self) -> Array:
        return self.kinked & (self.sides == 0)

    def at_ends(self, y: Array) -> Array:
        y = np.clip(y, self.low, self.high)
        return np.where(self.sides > 0, self.high, np.where(self.sides < 0, self.low, y))

    def rounded(self, y: Array, noise: Array) -> Array:
        """The multipliers, with those that are within `noise` of an end or of 0 put there."""
        y = np.where(np.abs(y) <= noise, 0.0, y)
        near = np.where(y - self.low <= self.high - y, self.low, self.high)
        return self.at_ends(np.where(np.abs(y - near) <= noise, near, y))

    def idle(self, z: Array, noise: Array) -> Array:
        """The held rows that would be optimal as they are, on one side of their kink."""
        ends = np.where(z > 0, self.high, self.low)
        return self.held & (np.abs(z) > SURELY_ZERO * noise) & (self.y == ends)

    def dual_steps(self, dy: Array) -> Array:
        """How far along `dy` each multiplier reaches an end of its range."""
        room = np.where(dy > 0, self.high - self.y, self.y - self.low)
        return np.where(self.held & (dy != 0), room / mx.nonzero(np.abs(dy)), np.inf)

    def primal_steps(self, z: Array, dz: Array) -> Array:
        """How far along `dz` each row that is not held reaches its kink."""
        closing = -self.sides * dz
        return np.where(closing > 0, np.maximum(self.sides * z, 0) / mx.nonzero(closing), np.inf)

    def switch(self, rows: Array, dy: Array) -> None:
        """Hold those of `rows` that were not held, and release the others the way `dy` goes."""
        self.sides = np.where(rows, np.where(self.sides, 0, np.sign(dy)), self.sides).astype(int)
        self.y = self.at_ends(self.y)
