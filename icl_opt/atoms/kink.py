"""Two lines that meet at 0: absolute values, hinges, inequalities, equalities, plain sums."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Asymptote, Declared, Face, Kept, Nonsmooth, tail_asymptote
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Transform


@dataclass(frozen=True, eq=False)
class Kink(Nonsmooth):
    """The sum of max(low·z, high·z). An infinite slope forbids that side.

    All entries of one atom are of one kind: costs, inequalities z ≤ 0, or equalities.
    """

    low: Array
    high: Array
    curved: ClassVar[bool] = False

    @staticmethod
    @cache
    def linear() -> Kink:
        """The atom of a plain sum, which all programs share."""
        one = np.ones(1)
        one.flags.writeable = False
        return Kink(one, one)

    @staticmethod
    def nonpositive(count: int) -> Kink:
        return Kink(np.zeros(count), np.full(count, np.inf))

    @staticmethod
    def zero(count: int) -> Kink:
        return Kink(np.full(count, -np.inf), np.full(count, np.inf))

    @staticmethod
    def joined(atoms: Iterable[Nonsmooth]) -> Kink:
        """The kinks among the atoms as one, which may mix their kinds."""
        kinks = [atom for atom in atoms if isinstance(atom, Kink)]
        return Kink(np.concatenate([k.low for k in kinks]), np.concatenate([k.high for k in kinks]))

    @cached_property
    def is_constraint(self) -> bool:
        return bool(np.isinf(self.high).all())

    @cached_property
    def is_equality(self) -> bool:
        return bool(np.isinf(self.low).all())

    @cached_property
    def is_linear(self) -> bool:
        return bool((self.low == self.high).all())

    def value(self, z: Array) -> Array:
        return np.where(z > 0, self.high, self.low) * z

    def take(self, groups: Array) -> Kink:
        return Kink(self.low[groups], self.high[groups])

    def scaled(self, factors: Array) -> Kink:
        return Kink(self.low * factors, self.high * factors)

    def project(self, u: Array) -> Array:
        return np.minimum(np.maximum(u, self.low), self.high)

    def linearize(self, u: Array) -> tuple[Transform, Array]:
        index = np.flatnonzero((self.low < u) & (u < self.high))
        return Pick(len(u), index), np.ones(len(index))

    def face(self, y: Array, noise: Array, judge: Judge) -> Face:
        if self.is_linear:
            return Face(Pick(len(y), np.arange(0)))
        above = judge.positive(y - self.low, noise, "a multiplier")
        below = judge.positive(self.high - y, noise, "a multiplier")
        fixed = Pick(len(y), np.flatnonzero(above == below))
        if self.is_constraint:
            return Face(fixed, untouched=np.flatnonzero(~above))
        if not np.all(above | below):
            judge.doubt("a term is so small beside the others that rounding hides it")
        sided = np.flatnonzero(above != below)
        side = Pick(len(y), sided, np.where(above[sided], -1.0, 1.0))
        return Face(fixed, (Kept(Kink.nonpositive(len(sided)), side),))

    def declare(self, z: cp.Expression) -> Declared:
        if self.is_linear:
            return Declared(self.high @ z, [], lambda: self.high)
        if self.is_constraint:
            bound = z == 0 if self.is_equality else z <= 0
            return Declared(0.0, [bound], lambda: np.ravel(bound.dual_value))
        excess = cp.Variable(z.size, nonneg=True)
        bound = z <= excess
        cost = self.low @ z + (self.high - self.low) @ excess
        return Declared(cost, [bound], lambda: self.low + np.ravel(bound.dual_value))

    def margin(self, z: Array) -> Array:
        return -np.abs(z) if self.is_equality else -z

    def inward(self, count: int) -> Array:
        return -np.ones(count)

    def asymptote(self, z: Array) -> Asymptote:
        return tail_asymptote(z, self.low, self.high)
