"""What an atom must tell the solvers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Mix, Pick, Transform, group_rows, members


class Kept(NamedTuple):
    """The constraint `atom` on `transform(z) + offset`."""

    atom: Nonsmooth
    transform: Transform
    offset: Array | float = 0.0


class FaceSpan(NamedTuple):
    """The `entries` of z are `basis @ s`, for new coordinates s that are cut by `cone`.

    The basis is computed, and has orthogonal columns. This way of writing a curved face leaves the
    data in z as they are.
    """

    entries: Array
    basis: Matrix
    cone: Kept | None = None

    @staticmethod
    def of_rays(rays: Array, groups: Array, fixed: Array, sign: Nonsmooth | None) -> FaceSpan:
        """Of the sorted groups `fixed`, `groups` lie along the rows of `rays`; the rest are 0.

        `sign` is the constraint on −s, if there is one.
        """
        count, width = rays.shape
        basis = group_rows(rays, np.searchsorted(fixed, groups), len(fixed) * width).T
        ahead = None if sign is None else Kept(sign, Pick(count, None, -np.ones(count)))
        return FaceSpan(members(fixed, width), basis, ahead)


@dataclass(frozen=True)
class Face:
    """The arguments z at which an atom has the same subgradient as at one minimizer.

    Attributes:
        fixed: Its values stay as they are at that minimizer.
        kept: New constraints on z.
        untouched: The groups of a constraint that stay as they were declared.
        span: For a curved face, what `fixed` and `kept` say, in the form that a set keeps.
    """

    fixed: Transform
    kept: tuple[Kept, ...] = ()
    untouched: Array | None = None
    span: FaceSpan | None = None


class Asymptote(NamedTuple):
    """The directions d along which an atom levels off to the gradient `slope`.

    They are those with `fixed(d) = 0` and `outward(d) ≥ 0`.
    """

    fixed: Transform
    outward: Transform
    slope: Array


def tail_asymptote(z: Array, left: Array | float, right: Array | float) -> Asymptote:
    """The asymptote of an entrywise function with these slopes far to the left and the right."""
    left, right = np.broadcast_to(left, z.shape), np.broadcast_to(right, z.shape)
    rightward = np.isfinite(right) & ((z > 0) | np.isinf(left))
    leftward = np.isfinite(left) & ~rightward
    moving = np.flatnonzero((rightward | leftward) & (left < right))
    return Asymptote(
        Pick(len(z), np.flatnonzero(~(rightward | leftward))),
        Pick(len(z), moving, np.where(rightward[moving], 1.0, -1.0)),
        np.where(rightward, right, np.where(leftward, left, 0.0)),
    )


class Smooth(ABC):
    """A differentiable convex function, applied to each run of `width` entries of a vector z.

    The defaults describe an entrywise, strictly convex function that grows faster than a line.

    Attributes:
        degree: p if f(sz) is s**p times an atom of the same kind; `None` if z has no unit.
        tails: The slopes far to the left and the right; infinite where steep or undefined.
        fades: Whether it nears an asymptote that it never reaches.
        bottomless: Whether it falls without bound along a tail of slope 0.
        restricted: Whether it is defined for positive arguments only.
        is_single: Whether a term has just one group.
        strict: Whether its minimizers agree on the whole argument.
    """

    width: int = 1
    fades: ClassVar[bool] = False
    restricted: ClassVar[bool] = False
    is_single: ClassVar[bool] = False

    @property
    def degree(self) -> float | None:
        return None

    @property
    def tails(self) -> tuple[float, float]:
        return -np.inf, np.inf

    @property
    def bottomless(self) -> bool:
        return False

    @property
    def strict(self) -> bool:
        return self.width == 1

    @property
    def is_regular(self) -> bool:
        """Whether Newton's method suits it everywhere: it has no edge and no singular point."""
        zeros = np.zeros(self.width)
        return not self.restricted and self.singular(zeros, zeros) is None

    @abstractmethod
    def value(self, z: Array) -> Array:
        """One value for each group."""

    @abstractmethod
    def gradient(self, z: Array) -> Array:
        """One derivative for each entry; not finite outside the domain."""

    @abstractmethod
    def curvature(self, z: Array, weights: Array) -> Transform:
        """A map C for which CᵀC is the Hessian of the sum of the values times `weights`."""

    @abstractmethod
    def expression(self, z: cp.Expression, unit: float) -> cp.Expression:
        """The values in CVXPY, written to suit a solver where z is about `unit` in size."""

    def steepness(self, size: Array) -> Array:
        """The rough size of the gradient at arguments of this `size`."""
        return np.ones_like(size) if self.degree is None else size ** (self.degree - 1)

    def gradient_spread(self, z: Array, error: Array) -> Array:
        """How far the gradient can move when each entry of z moves by its `error`."""
        if self.width == 1 and not self.restricted:
            return np.abs(self.gradient(z + error) - self.gradient(z - error)) / 2
        root = self.curvature(z, np.ones(len(z) // self.width))
        return root.spread_adjoint(root.spread(error))

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        return Face(Pick(len(z)))

    def asymptote(self, z: Array) -> Asymptote:
        return tail_asymptote(z, *self.tails)

    def zeros_with(self, zeros: Array) -> Array:
        """The entries of a `restricted` atom that are 0 wherever it is finite and these are."""
        return zeros

    def singular(self, z: Array, near: Array) -> Array | None:
        """The groups within `near` of a point where Newton's method is slow or undefined."""
        return None

    def singular_constraint(self, count: int) -> Nonsmooth:
        """The constraint that holds `count` entries at the singular point."""
        raise NotImplementedError

    def is_singular_slope(self, y: Array, noise: Array) -> bool:
        """Whether only the singular point has the subgradients `y`."""
        raise NotImplementedError


def entrywise(second: Array, weights: Array) -> Pick:
    """The curvature of an entrywise atom with these second derivatives."""
    return Pick(len(second), None, np.sqrt(second * weights))


def along_line(scale: Array, along: Array, dual: Array) -> Mix:
    """A map that is zero on one line for each group: a row of each of the three arrays."""
    return off_line(scale, along, dual, np.arange(len(scale)), scale.size)


class Declared(NamedTuple):
    """An atom in CVXPY, and how to read its multipliers after a solve."""

    cost: cp.Expression | float
    constraints: list[cp.Constraint]
    multipliers: Callable[[], Array]


class Nonsmooth(ABC):
    """The function h(z) = max of y·z over a closed convex set C of multipliers y.

    That covers kinks, where C is a box, and the constraint that z lie in a cone, where C is the
    polar cone. A pair is optimal exactly when y = project(y + z).
    """

    width: int = 1
    curved: ClassVar[bool] = True

    @property
    def is_constraint(self) -> bool:
        return True

    @abstractmethod
    def project(self, u: Array) -> Array:
        """The nearest multipliers."""

    @abstractmethod
    def linearize(self, u: Array) -> tuple[Transform, Array]:
        """Q and q > 0 for which Qᵀ diag(q) Q is the derivative of `project`."""

    @abstractmethod
    def face(self, y: Array, noise: Array, judge: Judge) -> Face:
        """The arguments that have `y` as a subgradient."""

    @abstractmethod
    def declare(self, z: cp.Expression) -> Declared:
        """The atom in CVXPY."""

    @abstractmethod
    def margin(self, z: Array) -> Array:
        """How far inside the constraint each group lies; negative outside."""

    @abstractmethod
    def inward(self, count: int) -> Array:
        """For `count` entries, a direction that adds 1 to every margin."""

    def take(self, groups: Array) -> Nonsmooth:
        return self

    def units(self, count: int) -> tuple[Array, Array]:
        """For each of `count` entries, two numbered units. Dividing every entry by the geometric
        mean of its two leaves the atom what it is."""
        groups = np.arange(count) // self.width
        return groups, groups

    def asymptote(self, z: Array) -> Asymptote:
        return tail_asymptote(z, -np.inf, np.inf)


def off_line(scale: Array, along: Array, dual: Array, groups: Array, size: int) -> Mix:
    """For each of `groups`, z ↦ scale · (z − along · (dual · z)): zero on the line `along`."""
    count, width = scale.shape
    direct = group_rows(scale.reshape(-1, 1), members(groups, width), size)
    left = group_rows(scale * along, np.arange(count), count * width).T
    return Mix(direct, mx.sparse(left), group_rows(dual, groups, size))
