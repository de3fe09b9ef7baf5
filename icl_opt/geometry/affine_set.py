"""Affine sets that know their own rounding error."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from icl_opt.geometry.basis import Basis
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import (
    Array,
    Matrix,
    cheapest,
    column_norms,
    dense,
    gaussian,
    identity,
    largest,
    nonzero,
    rms,
    row_norms,
    scattered,
    svd,
)
from icl_opt.geometry.rank import Extension, extend
from icl_opt.geometry.rows import Rows
from icl_opt.tolerances import CONTAINS, EPS

PROBES = 8
DRIFTS = 4

# A remainder this large beside its rows is plain to see. If even that is within the basis's error,
# a new direction could be too.
_PLAIN = 1e-5
_WORN = "earlier tasks fix their directions too weakly to tell if this one brings a new direction"


@dataclass(frozen=True)
class AffineSet:
    """An affine set: its least-norm point and its free directions.

    The unknowns are read as a matrix with `columns` columns that share one basis, which is what
    least squares on `X @ W` needs. A set without that structure has one column.

    Attributes:
        origin: The least-norm point, as that matrix.
        basis: The fixed and the free directions of one column.
        units: The largest share that each unknown has had in any rows so far.
        probes: The solutions of all rows so far for random targets. New rows times `probes`
            tell how much those rows amplify the rounding in `basis`.
        drift: Random samples of the error in `origin`, `DRIFTS` for each column.
    """

    origin: Array
    basis: Basis
    units: Array
    probes: Array
    drift: Array

    @staticmethod
    def whole(size: int, columns: int = 1) -> AffineSet:
        return AffineSet.through(np.zeros((size // columns, columns)), Basis(size // columns))

    @staticmethod
    def through(origin: Array, basis: Basis) -> AffineSet:
        """The affine set with this least-norm point and this basis, both taken as free of error."""
        height, columns = origin.shape
        probes, drift = np.zeros((height, PROBES)), np.zeros((height, columns * DRIFTS))
        return AffineSet(origin, basis, np.zeros(height), probes, drift)

    @staticmethod
    def from_svd(origin: Array, basis: Basis, probes: Array, drift: Array) -> AffineSet:
        """A set from an SVD, whose error is the same in every entry, however small its column."""
        return AffineSet(origin, basis, np.ones(len(origin)), probes, drift)

    @staticmethod
    def near(point: Array, precision: float = 0.0) -> AffineSet:
        """One point, which may miss a constraint by rounding, or by the data's `precision`."""
        affine = AffineSet.through(point[:, None], Basis(len(point), np.zeros((0, len(point)))))
        errors = np.random.default_rng(0).normal(size=affine.drift.shape)
        return replace(affine, drift=np.asarray((10 * EPS + precision) * largest(point) * errors))

    @property
    def point(self) -> Array:
        return self.origin.ravel()

    @property
    def columns(self) -> int:
        return self.origin.shape[1]

    @property
    def size(self) -> int:
        return self.origin.size

    @property
    def dim(self) -> int:
        return self.basis.dim * self.columns

    @property
    def is_whole(self) -> bool:
        return self.dim == self.size

    @property
    def nbytes(self) -> int:
        vectors = (self.origin, self.units, self.probes, self.drift)
        return self.basis.nbytes + sum(vector.nbytes for vector in vectors)

    @property
    def condition(self) -> float | None:
        """About the rows' longest column times the Frobenius norm of their pseudoinverse."""
        estimate = float(np.linalg.norm(self.probes)) / math.sqrt(PROBES)
        return max(estimate, 1.0) if estimate else None

    def shares(self, columns: int) -> bool:
        """Whether the affine set can be read with `columns` columns."""
        return columns in (1, self.columns) or self.is_whole

    def with_columns(self, columns: int) -> AffineSet:
        """The same set, read with a number of columns that it `shares`."""
        if columns == self.columns:
            return self
        if self.is_whole:
            return AffineSet.whole(self.size, columns)
        height, count = self.origin.shape
        # Each column's basis errs on its own, so each gets its own mixture of the probes.
        mixtures = np.linalg.qr(np.random.default_rng(0).normal(size=(count, PROBES, PROBES)))[0]
        probes = np.einsum("ip,kpq->ikq", self.probes, mixtures).reshape(height * count, PROBES)
        return AffineSet(
            self.origin.reshape(-1, 1),
            self.basis.repeated(count),
            np.repeat(self.units, count),
            probes,
            self.drift.reshape(-1, DRIFTS),
        )

    def widened(self, size: int) -> AffineSet:
        """The same set in a space with more unknowns at its end, which are free."""
        own = self.with_columns(1) if size % self.columns else self
        places, height = np.arange(own.basis.size), size // own.columns
        origin, *errors = (
            scattered(part, places, height)
            for part in (own.origin, own.units, own.probes, own.drift)
        )
        return AffineSet(origin, own.basis.widened(height), *errors)

    def project(self, point: Array) -> Array:
        offset = point.reshape(self.origin.shape) - self.origin
        return (self.origin + self.basis.free_part(offset.T).T).ravel()

    @cached_property
    def spread(self) -> float:
        """How many times the largest of the units is the least that is not 0."""
        return 1 / float(self.units.min(where=self.units > 0, initial=1.0))

    @property
    def _growth(self) -> float:
        """Rounding errors grow a little with the decades that the units span."""
        return 1 + math.log10(self.spread) / 2

    def units_with(self, lengths: Array) -> Array:
        """The units to divide by, for more rows whose columns have these lengths."""
        return nonzero(np.maximum(self.units, lengths / (largest(lengths) or 1.0)))

    def amplification(self, rows: Matrix) -> Array:
        """For each row, how much it amplifies the rounding in the basis."""
        return self._growth * rms(rows @ self.probes)

    def noise(self, rows: Matrix) -> Array:
        """The noise in `rows @ origin`."""
        if self.is_whole:
            return np.zeros((rows.shape[0], self.columns))
        inherited = rms((rows @ self.drift).reshape(rows.shape[0], self.columns, DRIFTS))
        reach = column_norms(self.units[:, None] * self.origin)
        rounding = abs(rows) @ np.abs(self.origin) + np.outer(self.amplification(rows), reach)
        return inherited + EPS * rounding

    def moves(self, rows: Matrix, judge: Judge) -> Array:
        """Which `rows` are not constant on the affine set."""
        if self.is_whole or not self.dim:
            return (row_norms(rows) > 0) & (self.dim > 0)
        rows = dense(rows)
        # Entries differ in their units; an absent entry still picks up the basis's rounding.
        columns = column_norms(rows / nonzero(row_norms(rows))[:, None])
        own = np.outer(row_norms(rows / nonzero(columns)), self.basis.spread(columns))
        scale = np.hypot(own, np.outer(self.amplification(rows), self.units))
        sizes = row_norms(self.basis.free_part(rows) / nonzero(scale))
        # One row's estimate of its noise is rougher than that of many rows together.
        moves = judge.positive(sizes, 10 * EPS * math.sqrt(self.basis.size), "a row's slope")
        if np.any(~moves & (sizes * self.amplification(rows) > CONTAINS * row_norms(own))):
            judge.doubt(_WORN)
        return moves

    def split(self, rows: Array, column_sizes: Array, judge: Judge) -> Extension:
        """The free directions seen by `rows`, whose column j is known to EPS * column_sizes[j]."""
        amplified, top = self._growth * (rows @ self.probes), self._growth * largest(column_sizes)
        total = np.linalg.norm(amplified) / math.sqrt(PROBES)

        scale = np.sqrt(column_sizes**2 + (total * self.units) ** 2)

        def share(combinations: Array) -> Array:
            # A weak combination of the rows inherits little, and so can be told from rounding.
            inherited = (3 * rms(combinations @ amplified) + top) / max(total, top, 1e-300)
            return np.clip(inherited, largest(column_sizes / nonzero(scale)), 1.0)

        extension = extend(self.basis, rows, scale, judge, share)
        if extension.dropped * total > _PLAIN * top:
            judge.doubt(_WORN)
        return extension

    def fit(
        self,
        rows: Array,
        targets: Array,
        judge: Judge,
        column_sizes: Array | None = None,
        noise: Array | float = 0.0,
    ) -> tuple[AffineSet, Extension]:
        """All minimizers of ‖rows @ W − targets‖ over the affine set, and the directions they fix.

        `column_sizes` is the size of each column before any cancellation, by default its norm, and
        `noise` the error that each column of `targets` brings with it.
        """
        column_sizes = column_norms(rows) if column_sizes is None else column_sizes
        extension = self.split(rows, column_sizes, judge)
        if not extension.rank:
            return self, extension
        origin = self.origin + extension.step(extension.reach(targets - rows @ self.origin))
        residual = targets - rows @ origin
        if extension.rough:
            origin = origin + extension.step(extension.reach(residual))

        sizes = column_norms(column_sizes[:, None] * origin) + column_norms(targets)
        if extension.left is not None:
            sizes = sizes + column_norms(residual) / min(extension.weakest, 1.0)
        noise = ((noise + EPS * sizes) / math.sqrt(extension.rank)).repeat(DRIFTS)
        top = largest(column_sizes)
        units = np.maximum(self.units, column_sizes / top)
        random = gaussian(extension.rank, PROBES + len(noise), self.dim)
        probes = extension.step(top * random[:, :PROBES] - extension.reach(rows @ self.probes))
        drift = extension.step(noise * random[:, PROBES:] - extension.reach(rows @ self.drift))
        affine = AffineSet(
            origin,
            self.basis.extended(extension.inner, units),
            units,
            np.add(probes, self.probes, out=probes),
            np.add(drift, self.drift, out=drift),
        )
        return affine, extension

    def equations(self) -> Rows:
        """Rows that fix this affine set, scaled so that all are equally well known.

        The weakest directions get rows of their own, or their error would loosen all the others.
        Half of the probes find them (Halko, Martinsson and Tropp, SIAM Review 53, 2011), which
        leaves the other half to measure the rest.
        """
        rows, magnitude = identity(self.basis.size), None
        if self.dim:
            fixed = self.basis.fixed(self.units)
            units = self.units if self.units.any() else column_norms(fixed)
            rows = svd(graded(fixed, units))[2] * units
            rows = np.linalg.qr(rows @ self.probes[:, : PROBES // 2], "complete")[0].T @ rows
            rows /= np.maximum(self.amplification(rows), 1.0)[:, None]
            magnitude = np.broadcast_to(units, rows.shape)
        shift, noise = -(rows @ self.origin).ravel(), self.noise(rows).ravel()
        return Rows(cheapest(rows), shift, self.columns, noise, magnitude)


def graded(rows: Array, units: Array) -> Array:
    """`rows` with each column in its own unit, and then each row of length 1."""
    scaled = rows / nonzero(units)
    return scaled / nonzero(row_norms(scaled))[:, None]
