"""Affine functions of the unknowns, and linear maps between their values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix


@dataclass(frozen=True)
class Rows:
    """The values `main @ w + extra @ u + shift`, for unknowns w and extra coordinates u.

    Attributes:
        main: With `columns` above 1, it acts on each column of w, read as a matrix by rows.
        extra: Sparse, or `None` where no extra coordinate enters.
        noise: The error in `shift` beyond its own rounding.
        grain: The relative error of each row, in roundings.
    """

    main: Matrix
    shift: Array
    extra: Matrix | None = None
    columns: int = 1
    noise: Array | float = 0.0
    grain: Array | float = 1.0

    def __len__(self) -> int:
        return len(self.shift)

    @property
    def nbytes(self) -> int:
        extra = 0 if self.extra is None else mx.nbytes(self.extra)
        vectors = (self.shift, self.noise, self.grain)
        return mx.nbytes(self.main) + extra + sum(np.asarray(v).nbytes for v in vectors)

    @cached_property
    def norms(self) -> Array:
        """The length of each row of the main part."""
        return np.repeat(mx.row_norms(self.main), self.columns)

    @cached_property
    def matrix(self) -> Matrix:
        """The main part as one matrix over all of w."""
        return mx.repeated(self.main, self.columns)

    def linear(self, w: Array) -> Array:
        """The main part times a vector, or times each column of a matrix."""
        if self.columns == 1:
            return self.main @ w
        product = self.main @ w.reshape(self.main.shape[1], -1)
        return product.reshape(len(self), *w.shape[1:])

    def adjoint(self, y: Array) -> Array:
        if self.columns == 1:
            return self.main.T @ y
        product = self.main.T @ y.reshape(self.main.shape[0], -1)
        return product.reshape(-1, *y.shape[1:])

    def at(self, w: Array, u: Array | None = None) -> Array:
        values = self.linear(w) + self.shift
        return values if self.extra is None else values + self.extra @ u

    def expanded(self) -> Rows:
        return self if self.columns == 1 else replace(self, main=self.matrix, columns=1)

    def mapped(self, transform: Transform) -> Rows:
        """The rows of `transform` applied to these values."""
        if isinstance(transform, Pick) and transform.index is None and transform.scale is None:
            return self
        noise = self.noise if np.ndim(self.noise) == 0 else transform.spread(np.asarray(self.noise))
        grain = self.grain
        if isinstance(grain, np.ndarray):
            grain = transform.select(grain) if isinstance(transform, Pick) else mx.largest(grain)
        extra = None if self.extra is None else mx.sparse(transform(self.extra))
        return Rows(transform(self.matrix), transform(self.shift), extra, 1, noise, grain)

    def take(self, index: Array) -> Rows:
        """The rows at the increasing positions `index`."""
        return self if len(index) == len(self) else self.mapped(Pick(len(self), index))

    def scaled(self, factors: Array) -> Rows:
        rows = self.mapped(Pick(len(self), None, factors))
        return replace(rows, noise=self.noise * np.abs(factors))

    def placed(self, offset: int, total: int) -> Rows:
        """The rows with their extra coordinates at `offset`, among `total`."""
        if self.extra is None:
            return self
        parts = (self.extra.data, self.extra.indices + offset, self.extra.indptr)
        return replace(self, extra=sp.csr_array(parts, shape=(len(self), total)))


def stack_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if len({part.columns for part in parts}) > 1:
        parts = [part.expanded() for part in parts]
    extra = None
    widths = [part.extra.shape[1] for part in parts if part.extra is not None]
    if widths:
        blocks = [sp.csr_array((len(p), widths[0])) if p.extra is None else p.extra for p in parts]
        extra = sp.vstack(blocks, format="csr")
    return Rows(
        mx.stack([part.main for part in parts]),
        np.concatenate([part.shift for part in parts]),
        extra,
        parts[0].columns,
        np.concatenate([np.broadcast_to(part.noise, len(part)) for part in parts]),
        np.concatenate([np.broadcast_to(part.grain, len(part)) for part in parts]),
    )


@dataclass(frozen=True)
class Pick:
    """The map that takes the entries `index` (all, if `None`) of `size`, times `scale`."""

    size: int
    index: Array | None = None
    scale: Array | None = None

    def __len__(self) -> int:
        return self.size if self.index is None else len(self.index)

    def select(self, values: Matrix) -> Matrix:
        return values if self.index is None else values[self.index]

    def __call__(self, values: Matrix) -> Matrix:
        picked = self.select(values)
        return picked if self.scale is None else mx.scale_rows(self.scale, picked)

    def adjoint(self, values: Array) -> Array:
        values = values if self.scale is None else mx.scale_rows(self.scale, values)
        if self.index is None:
            return values
        result = np.zeros((self.size, *values.shape[1:]))
        result[self.index] = values
        return result

    def spread(self, noise: Array) -> Array:
        """The noise of the results, given that of the entries."""
        return np.abs(self(noise))


@dataclass(frozen=True)
class Mix:
    """The map `direct − left @ right`, kept in that form because the product may be dense."""

    direct: Matrix
    left: Matrix | None = None
    right: Matrix | None = None

    def __len__(self) -> int:
        return self.direct.shape[0]

    def __call__(self, values: Matrix) -> Matrix:
        result = self.direct @ values
        if self.left is not None:
            result = mx.add(result, -(self.left @ (self.right @ values)))
        return mx.cheapest(result)

    def adjoint(self, values: Array) -> Array:
        result = self.direct.T @ values
        if self.left is not None and self.right is not None:
            result = result - self.right.T @ (self.left.T @ values)
        return result

    def spread(self, noise: Array) -> Array:
        """The noise of the results, given that of the entries."""
        result = abs(self.direct) @ noise
        if self.left is not None and self.right is not None:
            result = result + abs(self.left) @ (abs(self.right) @ noise)
        return result


Transform = Pick | Mix


def group_rows(weights: Array, groups: Array, size: int) -> Matrix:
    """One row for each of `groups`, with its row of `weights` at that group's entries."""
    count, width = weights.shape
    indices = members(groups, width)
    pointers = np.arange(0, count * width + 1, width)
    return sp.csr_array((weights.ravel(), indices, pointers), shape=(count, size))


def members(groups: Array, width: int) -> Array:
    """The positions of the entries of `groups`, each of which is `width` entries in a row."""
    return groups if width == 1 else (groups[:, None] * width + np.arange(width)).ravel()


def off_line(scale: Array, along: Array, dual: Array, groups: Array, size: int) -> Mix:
    """For each of `groups`, z ↦ scale · (z − along · (dual · z)): zero on the line `along`."""
    count, width = scale.shape
    direct = group_rows(scale.reshape(-1, 1), members(groups, width), size)
    left = group_rows(scale * along, np.arange(count), count * width).T
    return Mix(direct, mx.sparse(left), group_rows(dual, groups, size))
