"""A point near the central path, whose residuals are known beyond the rounding of its entries."""

from __future__ import annotations

import numpy as np

from icl_opt.atoms import Kink, SecondOrder
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, Transform
from icl_opt.program import Program
from icl_opt.solvers.refinement.path.pairs import Pairs, pairs_near
from icl_opt.tolerances import (
    DEPENDENT,
    EPS,
    NONZERO,
    OPTIMALITY,
    SOLVER,
    SURELY_NONZERO,
    SURELY_ZERO,
)

# The weights of the proximal terms on the unknowns and on the multipliers, which keep each step's
# system regular (Friedlander and Orban, Mathematical Programming Computation 4, 2012).
# With less, the rounding in each of the two would feed that in the other.
PRIMAL_PULL = NONZERO * EPS
DUAL_PULL = DEPENDENT * EPS
# A step that leaves more than this share of the gap is a short one.
_SLOW = 0.25


class Point:
    """The unknowns, the multipliers, and the pairs of each block.

    Residuals that were computed afresh at each step would bring new rounding, far above the slacks
    at the end. So they are carried along, and computed only to see that they are still true.

    Attributes:
        gap: The product of slack and multiplier that the pairs aim at.
        owners: For each of `pairs`, the number of its block.
        sums: For each semidefinite block, its slack plus its multiplier. It has no pairs, and
            goes by Newton's method alone, for which it must be strictly complementary.
        gradient: That of the Lagrangian.
        residuals: Each block's argument less its slacks.
    """

    def __init__(self, program: Program, guess: Guess) -> None:
        self.state, self.ys, self._start = State(program, guess.x), list(guess.ys), guess
        self.gap = SURELY_ZERO * SOLVER
        self.pairs: list[Pairs] = []
        self.owners: list[int] = []
        for index, (block, y) in enumerate(zip(program.blocks, guess.ys, strict=True)):
            if isinstance(block.atom, Kink | SecondOrder) and not block.is_sum:
                for pairs in pairs_near(block.atom, self.state.z[index], y, self.gap):
                    self.pairs.append(pairs)
                    self.owners.append(index)
                    self.ys[index] = self.ys[index] + (pairs.end - pairs.sign * pairs.dual - y)
        self.sums = self._split()
        self.gradient, self.residuals = self.state.gradient(self.ys), self._residuals()

    def _split(self) -> dict[int, Array]:
        """Make each matrix's multiplier complementary to a slack, with their sum as it was."""
        sums = {}
        for index, block in enumerate(self.state.program.blocks):
            if not isinstance(block.atom, Kink | SecondOrder):
                sums[index] = self.ys[index] + self.state.z[index]
                self.ys[index] = block.atom.project(sums[index])
        return sums

    def _residuals(self) -> list[Array]:
        rests = list(self.state.z)
        for index, pairs in zip(self.owners, self.pairs, strict=True):
            rests[index] = rests[index] - pairs.sign * pairs.slack
        for index, total in self.sums.items():
            rests[index] = rests[index] - (total - self.ys[index])
        return rests

    def _projected(self, ys: list[Array]) -> list[Array]:
        return [b.atom.project(y) for b, y in zip(self.state.program.blocks, ys, strict=True)]

    def pulls(self) -> list[Array | float]:
        """The weights of the proximal terms on each block's multipliers.

        They leave residuals, which must be small beside a row's own terms. Those fade with the gap
        where the minimizer is 0, as in the black parts of an image.
        """
        pulls: list[Array | float] = [DUAL_PULL] * len(self.ys)
        for index in self.owners:
            noise = np.maximum(self.state.z_noise[index], self.gap)
            pulls[index] = np.minimum(DEPENDENT * noise, DUAL_PULL)
        return pulls

    def floors(self) -> list[Array]:
        """The gaps at which the pairs stop, since smaller ones would be lost in rounding."""
        return [
            SURELY_ZERO**2 * EPS * (self.state.z_noise[index] * pairs.dual)[:: pairs.s.shape[1]]
            for index, pairs in zip(self.owners, self.pairs, strict=True)
        ]

    @property
    def is_undecided(self) -> bool:
        """Whether a slack is too close to zero to call, and a further step could still lower it."""
        for index, pairs, floor in zip(self.owners, self.pairs, self.floors(), strict=True):
            slack, noise = (
                v[:: pairs.s.shape[1]] for v in (pairs.slack, self.state.z_noise[index])
            )
            is_close = (OPTIMALITY / 2 * noise < slack) & (slack < SURELY_NONZERO * noise)
            if np.any(is_close & (floor < self.gap)):
                return True
        return False

    def curvatures(self) -> list[tuple[Transform, Rows]]:
        return self.state.curvatures(self._projected(self.ys)) if self.state.program.terms else []

    def move(self, change: Guess, pairs: list[Pairs], share: float) -> None:
        """Make a change that leaves this share of the gap and of the residuals."""
        leaks = [pull * dy for pull, dy in zip(self.pulls(), change.ys, strict=True)]
        state = self.state = State(self.state.program, self.state.x + change.x)
        self.ys = [y + dy for y, dy in zip(self.ys, change.ys, strict=True)]
        self.pairs, self.sums, self.gap = pairs, self._split(), share * self.gap
        carried = [share * r + leak for r, leak in zip(self.residuals, leaks, strict=True)]
        # Residuals below the rounding can hold the steps back, as the multipliers chase them.
        if share > _SLOW:
            carried = list(map(mx.chopped, carried, state.z_noise))
        self.residuals = list(map(_if_true, carried, self._residuals(), state.z_noise))
        afresh, terms = check.lagrangian_gradient(state.program, state.x, self.ys)
        self.gradient = _if_true(
            share * self.gradient - PRIMAL_PULL * change.x, afresh, EPS * terms
        )

    def limit(self, change: Guess) -> Guess:
        """The point and the multipliers, with 0 for what the last `change` shows to vanish."""
        ys = list(map(_without_vanishing, self.ys, change.ys, self._start.ys))
        for index, pairs in zip(self.owners, self.pairs, strict=True):
            ys[index] = np.where(pairs.is_idle.repeat(pairs.s.shape[1]), pairs.end, ys[index])
        return Guess(_without_vanishing(self.state.x, change.x, self._start.x), self._projected(ys))


def _if_true(carried: Array, afresh: Array, noise: Array) -> Array:
    """The values carried along, but for those that the check would see to be off."""
    return np.where(np.abs(carried - afresh) > OPTIMALITY / 2 * noise, afresh, carried)


def _without_vanishing(values: Array, change: Array, start: Array) -> Array:
    rounding = EPS * mx.largest(values - start)
    return mx.chopped(values, np.minimum(SURELY_ZERO * (np.abs(change) + rounding), SOLVER))
