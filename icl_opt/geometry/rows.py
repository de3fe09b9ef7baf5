"""Affine functions of the unknowns, and linear maps between their values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.congruence import Congruence
from icl_opt.geometry.innovations import Innovations
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.summation import for_products
from icl_opt.tolerances import EPS, SURELY_NONZERO, SURELY_ZERO

# In an origin, the place of a row of the loss. Constraint k's own rows have k, and the rows that
# an atom inside it brings have LOSS − 1 − k.
LOSS = -1


@dataclass(frozen=True)
class Rows:
    """The values `main @ x + shift`, with what is known of their errors and where they came from.

    The errors have no default, so that a computed array cannot pass for data. Take `declared` for
    data, `factor` for the result of QR, an SVD or Cholesky's method, or else state the errors.

    Attributes:
        columns: If above 1, `main` acts on each column of x, read as a matrix by rows.
        noise: The absolute error of `shift`, beyond its own rounding.
        magnitude: For a computed `main`, the terms that each entry was summed from, so that it is
            known to EPS times this. `None` for data as they were declared.
        origin: For each row, its step, its constraint (see `LOSS`), and its entry or sample.
    """

    main: Matrix
    shift: Array
    columns: int
    noise: Array | float
    magnitude: Matrix | None
    origin: Array | None = None

    @staticmethod
    def declared(
        main: Matrix, shift: Array | None = None, columns: int = 1, origin: Array | None = None
    ) -> Rows:
        """Rows whose entries are each known to one rounding, so that their zeros are exact."""
        shift = np.zeros(main.shape[0] * columns) if shift is None else shift
        return Rows(main, shift, columns, 0.0, None, origin)

    @staticmethod
    def none(width: int) -> Rows:
        return Rows.declared(np.zeros((0, width)))

    @staticmethod
    def factor(main: Matrix, shift: Array, columns: int = 1, roundings: float = 1.0) -> Rows:
        """Rows whose columns are each known to so many roundings of their norms.

        That is the backward error of Householder's QR (Higham, "Accuracy and Stability of Numerical
        Algorithms", theorem 19.4). The zeros of a dense factor are therefore not exact. Those of a
        sparse one follow from its pattern.
        """
        sizes, noise = mx.column_norms(main) / math.sqrt(main.shape[0]), np.zeros(len(shift))
        if mx.is_dense(main):
            noise += np.tile(EPS * mx.column_norms(shift.reshape(-1, columns)), len(main))
        else:
            sizes = mx.scale_columns(main != 0, sizes)
        return Rows(main, shift, columns, noise, roundings * (mx.absolute(main) + sizes))

    @staticmethod
    def normwise(main: Array, shift: Array, columns: int, sizes: Array) -> Rows:
        """Rows whose entries are all known to one rounding of the row's size, as an SVD knows
        them, however small their columns."""
        return Rows(main, shift, columns, 0.0, np.broadcast_to(sizes[:, None], main.shape))

    def __len__(self) -> int:
        return len(self.shift)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def nbytes(self) -> int:
        parts = (self.main, self.shift, self.magnitude, self.origin)
        held = sum(mx.nbytes(part) for part in parts if part is not None)
        return held + np.asarray(self.noise).nbytes

    @cached_property
    def norms(self) -> Array:
        """The length of each row."""
        return mx.row_norms(self.main).repeat(self.columns)

    @cached_property
    def matrix(self) -> Matrix:
        """`main` as one matrix over all of x."""
        return mx.repeated(self.main, self.columns)

    @cached_property
    def absolute(self) -> Matrix:
        return mx.absolute(self.main)

    @cached_property
    def significant(self) -> Matrix:
        """`absolute`, with 0 for the computed entries that may be only rounding."""
        if self.magnitude is None:
            return self.absolute
        return mx.chopped(self.absolute, SURELY_NONZERO * EPS * self.magnitude)

    @cached_property
    def _transposed(self) -> Matrix:
        return for_products(mx.transposed(self.main))

    @cached_property
    def _forward(self) -> Matrix:
        return for_products(self.main)

    @cached_property
    def _transposed_sizes(self) -> Matrix:
        return mx.transposed(self.sizes)

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """Room for the results of costly functions of these rows."""
        return {}

    @property
    def sizes(self) -> Matrix:
        """The magnitude of each entry of `main`."""
        return self.absolute if self.magnitude is None else self.magnitude

    @property
    def bare(self) -> Rows:
        """The rows as if they had been declared, with no error of their own."""
        if self.magnitude is None and not np.count_nonzero(self.noise):
            return self
        return replace(self, magnitude=None, noise=0.0)

    def _times(self, matrix: Matrix, x: Array) -> Array:
        if self.columns == 1:
            # `@` leaves BLAS for a single row, and is then several times slower than `dot`.
            return matrix.dot(x) if matrix.shape[1] == 1 else matrix @ x
        wide = x.reshape(matrix.shape[1], self.columns * math.prod(x.shape[1:]))
        return (matrix @ wide).reshape(matrix.shape[0] * self.columns, *x.shape[1:])

    def linear(self, x: Array) -> Array:
        """The rows without their shift, times a vector or each column of a matrix."""
        return self._times(self.main if mx.is_dense(self.main) else self._forward, x)

    def adjoint(self, y: Array) -> Array:
        return self._times(self._transposed, y)

    def at(self, x: Array) -> Array:
        return self.linear(x) + self.shift

    def terms(self, x: Array) -> Array:
        """The terms that each entry of `linear(x)` is summed from."""
        return self._times(self.sizes, np.abs(x))

    def rounding(self, x: Array) -> Array:
        """The noise in the values at x: EPS times the terms that each is summed from."""
        return EPS * (self.terms(x) + np.abs(self.shift)) + self.noise

    def adjoint_terms(self, y: Array) -> Array:
        """The terms that each entry of `adjoint(y)` is summed from."""
        return self._times(self._transposed_sizes, np.abs(y))

    def with_matrices(self, change: Callable[[Matrix], Matrix]) -> Rows:
        """The rows after one exact change of both `main` and its magnitude."""
        magnitude = None if self.magnitude is None else change(self.magnitude)
        return Rows(change(self.main), self.shift, self.columns, self.noise, magnitude, self.origin)

    def expanded(self, columns: int = 1) -> Rows:
        """The same rows, shared between fewer columns: a divisor of their own."""
        if self.columns <= columns:
            return self
        count = self.columns // columns
        return replace(self.with_matrices(lambda m: mx.repeated(m, count)), columns=columns)

    def shared(self, columns: int) -> Rows:
        """The inverse of `expanded`, for declared rows that act alike on so many columns."""
        height, width = self.main.shape
        if self.columns > 1 or self.magnitude is not None or height % columns or width % columns:
            return self
        main = self.main[::columns][:, ::columns]
        if mx.row_counts(mx.add(mx.repeated(main, columns), -self.main)).any():
            return self
        return replace(self, main=main, columns=columns)

    def mapped(self, transform: Transform) -> Rows:
        """The rows of `transform` applied to these values."""
        if isinstance(transform, Pick) and transform.index is None and transform.scale is None:
            return self
        rows = self.expanded()
        noise = np.broadcast_to(rows.noise, len(rows))
        main, shift = transform(rows.main), transform(rows.shift)
        if isinstance(transform, Pick):
            magnitude = None if rows.magnitude is None else mx.absolute(transform(rows.magnitude))
            origin = None if rows.origin is None else transform.select(rows.origin)
            return Rows(main, shift, 1, transform.spread(noise), magnitude, origin)
        noise = transform.spread(noise + EPS * np.abs(rows.shift))
        origin = None if rows.origin is None else rows.origin[transform.leading]
        return Rows(main, shift, 1, noise, mx.cheapest(transform.spread(rows.sizes)), origin)

    def turned(self, transform: Transform, width: int, error: float = 1.0) -> Rows:
        """`mapped`, for a computed rotation of each group that is known to `error` roundings."""
        rows = self.mapped(transform)
        if not isinstance(transform, Mix) or not len(rows):
            return rows
        count, owners = len(self) // width, transform.leading // width
        is_turned: Array = np.ones(count, dtype=bool)
        if transform.right is not None:  # a group with no outer product is left as it is
            is_turned = mx.by_group(mx.column_norms(transform.right), width)[::width] > 0
        groups = group_rows(
            is_turned.repeat(width).reshape(count, width), np.arange(count), len(self)
        )
        magnitude = error * (groups @ mx.squares(self.expanded().sizes))[owners] ** 0.5
        if not is_turned[owners].all():
            magnitude = mx.add(magnitude, mx.scale_rows(1.0 * ~is_turned[owners], rows.sizes))
        magnitude = mx.cheapest(magnitude)
        main = mx.chopped(rows.main, SURELY_ZERO * EPS * magnitude)
        shifts = mx.row_norms(self.shift.reshape(-1, width))[owners]
        return replace(
            rows, main=main, magnitude=magnitude, noise=rows.noise + EPS * error * shifts
        )

    def take(self, index: Array) -> Rows:
        """The rows at the increasing positions `index`."""
        return self if len(index) == len(self) else self.mapped(Pick(len(self), index))

    def take_shared(self, index: Array) -> Rows:
        """The rows that come from these rows of `main`, still shared between the columns."""
        entries, few = members(index, self.columns), self.with_matrices(lambda m: m[index])
        noise = np.broadcast_to(self.noise, len(self))[entries]
        return replace(few, shift=self.shift[entries], noise=noise, origin=self.origins()[entries])

    def scaled(self, factors: Array) -> Rows:
        """The rows times positive factors. Columns that share their rows share the factors."""
        shared, shift, noise = factors[:: self.columns], self.shift * factors, self.noise * factors
        magnitude = None if self.magnitude is None else mx.scale_rows(shared, self.magnitude)
        return Rows(
            mx.scale_rows(shared, self.main), shift, self.columns, noise, magnitude, self.origin
        )

    @property
    def homogeneous(self) -> Rows:
        """The rows without their shift, as they act on directions."""
        return replace(self, shift=np.zeros(len(self)), noise=0.0)

    @property
    def of_one_column(self) -> Rows:
        """The rows of `main`, as they act on the directions of one column of the unknowns."""
        return Rows(self.main, np.zeros(self.main.shape[0]), 1, 0.0, self.magnitude)

    def negated(self) -> Rows:
        return replace(self, main=-self.main, shift=-self.shift)

    def widened(self, width: int) -> Rows:
        """The same rows over an x with more entries at its end."""
        if self.main.shape[1] * self.columns == width:
            return self
        return self.expanded().with_matrices(
            lambda m: mx.spread_columns(m, np.arange(m.shape[1]), width)
        )

    def in_units(self, units: Array) -> Rows:
        """The same rows over x′, where x = units · x′."""
        return self.with_matrices(lambda m: mx.scale_columns(m, units[:: self.columns]))

    def through(self, x: Array, noise: Array) -> Rows:
        """The parallel rows that are 0 at x, where their values are known to `noise`."""
        return replace(self, shift=-self.linear(x), noise=noise)

    def origins(self) -> Array:
        """`origin`, which for rows that have none counts the samples of the loss."""
        if self.origin is not None:
            return self.origin
        return numbered(LOSS, np.arange(len(self)) // self.columns)


def numbered(constraint: int, entries: Array) -> Array:
    """The origins of these entries of a constraint."""
    origin = np.zeros((len(entries), 3), dtype=np.int32)
    origin[:, 1], origin[:, 2] = constraint, entries
    return origin


def stack_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if len({part.columns for part in parts}) > 1:
        parts = [part.expanded() for part in parts]
    computed = any(part.magnitude is not None for part in parts)
    return Rows(
        mx.stack([part.main for part in parts]),
        np.concatenate([part.shift for part in parts]),
        parts[0].columns,
        np.concatenate([np.broadcast_to(part.noise, len(part)) for part in parts]),
        mx.stack([part.sizes for part in parts]) if computed else None,
        np.concatenate([part.origins() for part in parts]),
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
        return values if self.index is None else mx.scattered(values, self.index, self.size)

    def scaled(self, factors: Array) -> Pick:
        """The map that gives each result times its factor."""
        return replace(self, scale=factors if self.scale is None else factors * self.scale)

    def spread(self, noise: Array) -> Array:
        """The noise of the results, given that of the entries."""
        return np.abs(self(noise))

    def spread_adjoint(self, noise: Array) -> Array:
        return np.abs(self.adjoint(noise))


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

    def take(self, index: Array) -> Mix:
        """The map that gives these results alone."""
        if len(index) == len(self):
            return self
        return Mix(self.direct[index], None if self.left is None else self.left[index], self.right)

    def scaled(self, factors: Array) -> Mix:
        """The map that gives each result times its factor."""
        left = None if self.left is None else mx.scale_rows(factors, self.left)
        return Mix(mx.scale_rows(factors, self.direct), left, self.right)

    @cached_property
    def leading(self) -> Array:
        """For each result, the entry that counts most in it."""
        return mx.row_argmax(self._absolute.direct)

    @cached_property
    def _absolute(self) -> Mix:
        direct = mx.absolute(self.direct)
        if self.left is None or self.right is None:
            return Mix(direct)
        return Mix(direct, -mx.absolute(self.left), mx.absolute(self.right))

    def spread(self, noise: Matrix) -> Matrix:
        """The noise of the results, given that of the entries."""
        return self._absolute(noise)

    def spread_adjoint(self, noise: Array) -> Array:
        return self._absolute.adjoint(noise)


Transform = Pick | Mix | Congruence | Innovations


def group_rows(weights: Array, groups: Array, size: int) -> Matrix:
    """One row for each of `groups`, with its row of `weights` at that group's entries."""
    count, width = weights.shape
    indices = members(groups, width)
    pointers = np.arange(0, count * width + 1, width)
    return sp.csr_array((weights.ravel(), indices, pointers), shape=(count, size))


def members(groups: Array, width: int) -> Array:
    """The positions of the entries of `groups`, each of which is `width` entries in a row."""
    return groups if width == 1 else (groups[:, None] * width + np.arange(width)).ravel()
