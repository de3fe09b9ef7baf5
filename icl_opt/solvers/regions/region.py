"""A convex set that is held exactly, in either of two forms, over all unknowns or over some."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from icl_opt.certificates.verdict import Verdict
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.hull import NullSpace, varying_rows
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program


@dataclass(frozen=True, kw_only=True)
class Region(ABC):
    """The points w that meet the constraints of `program` for some extra coordinates.

    The constraints that are not equations have an interior, so the equations give the dimension.

    Attributes:
        doubts: Why the set is not to be called exact. Only `checked` takes the default away.
        steps: How many programs have cut it out. The rows of each carry its number.
        residual: The largest relative violation that the check found in any of them.
    """

    doubts: tuple[str, ...] = ("the set has not been checked",)
    steps: int = 0
    residual: float = 0.0

    @property
    @abstractmethod
    def program(self) -> Program: ...

    @property
    @abstractmethod
    def inside(self) -> Array:
        """A point that meets the equations, with its extra coordinates. Searches start there."""

    @property
    @abstractmethod
    def dim(self) -> int: ...

    @property
    @abstractmethod
    def is_affine(self) -> bool: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def along(self, random: Array) -> Array:
        """A direction of the affine hull, made from a random vector."""

    @abstractmethod
    def varies(self, rows: Rows, judge: Judge) -> Array:
        """Which of `rows`, over w, are not constant on the set."""


@dataclass(frozen=True)
class DenseRegion(Region):
    """An affine set as an orthonormal basis, which is the short summary of many dense rows."""

    affine: AffineSet

    @property
    def program(self) -> Program:
        empty = Program(self.affine.size)
        if self.affine.is_whole:
            return empty
        return empty.with_blocks([Block.equations(self.affine.equations())])

    @property
    def inside(self) -> Array:
        return self.affine.point

    @property
    def dim(self) -> int:
        return self.affine.dim

    @property
    def is_affine(self) -> bool:
        return True

    @property
    def nbytes(self) -> int:
        return self.affine.nbytes

    def along(self, random: Array) -> Array:
        return self.affine.basis.free_part(random.reshape(self.affine.origin.shape).T).T.ravel()

    def varies(self, rows: Rows, judge: Judge) -> Array:
        affine = self.affine
        if affine.columns == rows.columns:
            return np.repeat(affine.moves(rows.main, judge), rows.columns)
        parts = [rows.matrix[:, column :: affine.columns] for column in range(affine.columns)]
        return np.any([affine.moves(part, judge) for part in parts], axis=0)


@dataclass(frozen=True)
class RowRegion(Region):
    """A face: the rows as they were declared, with some of them marked as equations."""

    constraints: Program
    point: Array
    dimension: int

    @property
    def program(self) -> Program:
        return self.constraints

    @property
    def inside(self) -> Array:
        return self.point

    @property
    def dim(self) -> int:
        return self.dimension

    @property
    def is_affine(self) -> bool:
        return all(block.is_equality for block in self.constraints.blocks)

    @property
    def nbytes(self) -> int:
        return self.constraints.nbytes + self.point.nbytes

    @cached_property
    def _hull(self) -> NullSpace:
        return NullSpace(Constraints.of(self.constraints).equations, Judge())

    def along(self, random: Array) -> Array:
        padded = np.append(random, mx.gaussian(1, self.constraints.extra) * random[0])
        return self._hull.samples(padded[:, None])[0][: len(random), 0] * (self.dim > 0)

    def varies(self, rows: Rows, judge: Judge) -> Array:
        if not self.dim:
            return np.zeros(len(rows), dtype=bool)
        rows = rows.expanded().widened(self.constraints.width)
        return varying_rows(rows, Constraints.of(self.constraints).equations, judge)


@dataclass(frozen=True)
class Outline(RowRegion):
    """Linear constraints whose implicit equalities have not been sought, between ranked goals.

    A cost over them has multipliers all the same. Their `dim` is only an upper bound.

    Attributes:
        is_met: Whether `point` meets them. If not, they may have no point.
    """

    is_met: bool = True


@dataclass(frozen=True)
class PlacedRegion(Region):
    """A region over the unknowns at `places` among `size`, in that order. The others are free.

    In their own order they are one matrix, so that `inner` can share rows between its columns.
    """

    inner: Region
    places: Array
    size: int

    @staticmethod
    def of(inner: Region, places: Array, size: int) -> PlacedRegion:
        facts = {"doubts": inner.doubts, "steps": inner.steps, "residual": inner.residual}
        if isinstance(inner, PlacedRegion):
            places, inner = places[inner.places], inner.inner
        return PlacedRegion(inner, places, size, **facts)  # type: ignore[arg-type]

    @cached_property
    def program(self) -> Program:
        return self.inner.program.placed_head(self.places, self.size)

    @property
    def inside(self) -> Array:
        return self.among(np.zeros(self.size), self.inner.inside)

    @property
    def dim(self) -> int:
        return self.inner.dim + self.size - len(self.places)

    @property
    def is_affine(self) -> bool:
        return self.inner.is_affine

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes + self.places.nbytes

    def among(self, point: Array, own: Array) -> Array:
        """The point with one of `inner` in its places, and with that one's extra coordinates."""
        result = np.append(point, own[len(self.places) :])
        result[self.places] = own[: len(self.places)]
        return result

    def along(self, random: Array) -> Array:
        return self.among(random, self.inner.along(random[self.places]))

    def varies(self, rows: Rows, judge: Judge) -> Array:
        is_free = self.among(np.ones(self.size), np.zeros(len(self.places)))
        own = rows.expanded().with_matrices(lambda m: m[:, self.places])
        return self.inner.varies(own, judge) | (rows.expanded().significant @ is_free > 0)


def whole_space(size: int) -> DenseRegion:
    return DenseRegion(AffineSet.whole(size), doubts=())


class Duals(NamedTuple):
    """The multipliers of declared rows, under their rising `origins.keys_of`."""

    keys: Array = np.zeros(0, dtype=int)
    values: Array = np.zeros(0)

    def of(self, constraint: int, count: int) -> Array:
        """Those of the `count` rows of one constraint."""
        start, stop = np.searchsorted(self.keys, [constraint << 32, (constraint + 1) << 32])
        result = np.zeros(count)
        result[self.keys[start:stop] - (constraint << 32)] = self.values[start:stop]
        return result


@dataclass(frozen=True)
class Optimum:
    """All minimizers of a program over a region.

    Attributes:
        equations: For a dense region, the rows that cut it out of the one that was searched.
        slater_fails: Whether a curved constraint of the program left no interior.
        resolution: How far from `value` another must be, to differ from it.
        rounding: For a sublevel set, the part of that by which `value` may be too low.
        point: For a set that is not exact, the point of it that was checked.
        duals: The multipliers of all declared rows, if they were found for the rows as declared.
        verdict: What `certify` made of the certificate for the set.
    """

    region: Region
    value: float
    equations: Rows | None = None
    slater_fails: bool = False
    resolution: float = 0.0
    point: Array | None = None
    duals: Duals | None = None
    verdict: Verdict | None = None
    rounding: float = np.inf


def checked(found: Optimum, within: Region, doubts: tuple[str, ...] = ()) -> Optimum:
    """The minimizers, with the doubts of their verdict, of the region that they were cut from, and
    of their program."""
    assert found.verdict is not None
    doubts = tuple(dict.fromkeys((*within.doubts, *doubts, *found.verdict.reasons)))
    residual = max(within.residual, found.verdict.residual)
    region = replace(found.region, doubts=doubts, steps=within.steps + 1, residual=residual)
    return replace(found, region=region, point=found.point if doubts else None)


class Problem(NamedTuple):
    """A program to minimize over a region.

    Attributes:
        is_last: Whether it is the last of some ranked goals. If not, its set may be an `Outline`.
    """

    region: Region
    program: Program
    solver: str | None
    is_last: bool = True
