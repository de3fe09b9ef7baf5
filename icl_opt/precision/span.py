"""The directions that earlier rows have fixed, and which directions of new rows are only error."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.errors import warn_of_data
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.balance import column_scales
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.judge import Judge, beyond_precision, is_zero
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.reduction import solve_upper
from icl_opt.geometry.rows import Rows
from icl_opt.precision.errors import Precision
from icl_opt.program import Constraints
from icl_opt.solvers.regions.region import DenseRegion, Region
from icl_opt.tolerances import DATA_NONZERO, EPS, SURELY_ZERO

# A row or a column with no error counts as known this many times better than the others.
_FIRM = 1e5
# Sparse rows are made dense up to this many entries.
ENTRIES = 25_000_000
# No more than a tenth of a row is put down to the error of earlier rows.
_INHERITED = 0.1 / DATA_NONZERO
_SAMPLES = 4


class Correction(NamedTuple):
    """A linear map that makes some columns exact combinations of others, along free directions.

    This is an interpolative decomposition (Cheng, Gimbutas, Martinsson and Rokhlin, SIAM Journal on
    Scientific Computing 26, 2005). Unlike a truncated SVD, it leaves exact columns and zeros alone.

    Attributes:
        level: The largest singular value that it takes away, in units of the data's error.
    """

    basis: Basis
    seen: Array | bool
    basic: Array
    dependent: Array
    table: Array
    level: float

    def change(self, rows: Array) -> Array:
        free, change = self.basis.free_part(rows * self.seen), np.zeros(rows.shape)
        basic, own = free[:, self.basic], free[:, self.dependent]
        # A row that is met already stays as it is, and so do its zeros.
        terms = np.abs(basic) @ np.abs(self.table) + np.abs(own)
        missed = basic @ self.table - own
        is_met = np.all(np.abs(missed) <= EPS * (terms + np.abs(own).max(axis=0)), axis=1)
        change[:, self.dependent] = missed * ~is_met[:, None]
        return change


@dataclass(frozen=True)
class KnownSpan:
    """The affine hull of a set, with the errors of the data that fixed it.

    Attributes:
        slopes: Those of a `Precision`, for each row of the affine set's matrix.
        values: That of a `Precision`.
    """

    affine: AffineSet
    slopes: Array
    values: float = 0.0

    @staticmethod
    def whole(size: int, columns: int = 1) -> KnownSpan:
        return KnownSpan(AffineSet.whole(size, columns), np.zeros(size // columns))

    @staticmethod
    def of(region: Region, precision: Precision | None) -> KnownSpan:
        """That of a region. The whole space stands for one too large to hold as a basis."""
        if isinstance(region, DenseRegion):
            affine = region.affine
        else:
            size, rows = region.program.size, Constraints.of(region.program).equations
            affine = AffineSet.whole(size)
            if len(rows) * region.program.width <= ENTRIES / SURELY_ZERO:
                rows = rows.expanded()
                rows = rows.take(np.flatnonzero(mx.row_counts(rows.main[:, size:]) == 0))
                rows, steps = rows.with_matrices(lambda m: m[:, :size]), rows.origins()[:, 0]
                # The weights must not depend on the units in which each row was declared.
                lengths = mx.row_norms(
                    mx.scale_columns(rows.sizes, column_scales(rows.significant))
                )
                rows = rows.scaled(1 / mx.nonzero(lengths))
                # Later rows were made to agree with earlier ones, and so cannot sharpen them.
                for step in np.unique(steps):
                    affine = _fitted(affine, rows.take(np.flatnonzero(steps == step)))
        slopes, values, _ = precision or Precision(np.zeros(affine.size), 0.0)
        return KnownSpan(affine, mx.group_maxima(slopes, affine.columns), values)

    @property
    def is_precise(self) -> bool:
        """Whether its directions are known as well as doubles give them."""
        return self.affine.is_whole or not self.slopes.any()

    def over(self, size: int, columns: int) -> KnownSpan:
        """The span with free unknowns added up to `size`, for rows that share so many columns."""
        affine = self.affine
        if affine.is_whole or (affine.columns != columns and affine.size**2 > ENTRIES):
            return KnownSpan.whole(size, columns)
        slopes = self.slopes.repeat(affine.columns // columns)
        affine = affine.with_columns(columns)
        if not (added := size - affine.size):
            return KnownSpan(affine, slopes, self.values)
        origin, fixed, probes, drift = (
            np.pad(part, ((0, added), (0, 0)))
            for part in (affine.origin, affine.basis.fixed().T, affine.probes, affine.drift)
        )
        units, slopes = (np.pad(part, (0, added)) for part in (affine.units, slopes))
        wider = AffineSet(origin, Basis(size, None, fixed.T), units, probes, drift)
        return KnownSpan(wider, slopes, self.values)

    def extended(self, rows: Array, errors: Array) -> KnownSpan:
        """The span with the directions of some rows fixed too."""
        weights = _row_weights(rows, errors)[:, None]
        rows, errors, zeros = weights * rows, weights * errors, np.zeros(self.affine.columns)
        shares = mx.column_norms(errors) / mx.nonzero(mx.column_norms(rows)) / len(rows) ** 0.5
        rows = mx.shortened(rows)
        affine = self.affine.fit(rows, np.tile(zeros, (len(rows), 1)), Judge())[0]
        return KnownSpan(affine, np.maximum(self.slopes, shares), self.values)

    def noise(self, rows: Rows) -> Array:
        """The error that the values of rows inherit from the data that fixed the span."""
        if self.affine.is_whole or not self.values:
            return np.zeros(len(rows))
        span = self.over(
            rows.main.shape[1] * rows.columns, math.gcd(rows.columns, self.affine.columns)
        )
        main = mx.repeated(rows.main, rows.columns // span.affine.columns)
        affine, sizes = span.affine, abs(main)
        # The basis's error reaches a row through the unknowns that the row holds, and no others.
        shares = mx.scale_columns(sizes, 1 / mx.nonzero(affine.units))
        shares = mx.scale_rows(1 / mx.nonzero(mx.row_maxima(shares)), shares)
        reach = np.sqrt(mx.squares(shares) @ (affine.units[:, None] * affine.origin) ** 2)
        drift = mx.rms((main @ affine.drift).reshape(main.shape[0], affine.columns, -1)) / EPS
        rounding = sizes @ np.abs(affine.origin) + affine.amplification(main)[:, None] * reach
        return self.values * (drift + rounding).ravel()

    def free_part(self, rows: Array) -> Array:
        """The part of each row along the free directions, or 0 if that is a double's rounding."""
        free = self.affine.basis.free_part(rows)
        return free * ~is_zero(mx.row_norms(free), EPS * mx.row_norms(rows))[:, None]

    def sees(self, rows: Array, errors: Array) -> Array:
        """Which rows change along the free directions by more than their errors and the span's."""
        basis, (height, width) = self.affine.basis, rows.shape
        inherited = np.outer(mx.rms(self._amplified(rows)), self.slopes * self.affine.units)
        signs = np.sign(mx.gaussian(_SAMPLES * height, width, 3)).reshape(_SAMPLES, height, width)
        samples = basis.free_part((signs * np.hypot(errors, inherited)).reshape(-1, width))
        noise = mx.rms(np.moveaxis(samples.reshape(signs.shape), 0, -1))
        noise += EPS * mx.row_norms(rows)[:, None]
        return beyond_precision(mx.rms(mx.ratios(basis.free_part(rows), noise)))[0]

    def correction(
        self, rows: Array, errors: Array, seen: Array | bool = True
    ) -> Correction | None:
        """What leaves no free direction that the rows see only by their error, if there is one.

        Args:
            seen: The columns to look at.
        """
        weights = _row_weights(rows := rows * seen, errors)[:, None]
        free, units, short, levels = self._spectrum(weights * rows, weights * errors)
        is_real, is_close = beyond_precision(levels)
        rank = int(np.max(np.flatnonzero(is_real) + 1, initial=0))
        if is_close.any() or not is_real[:rank].all():
            warn_of_rank(levels, rank)
        if rank == len(levels):
            return None
        basic = la.qr(short, mode="r", pivoting=True, check_finite=False)[1][:rank]
        rest = np.delete(np.arange(rows.shape[1]), basic)
        is_firm = np.all(errors[:, rest] == 0, axis=1) & self.is_precise
        table = _combinations(free[:, basic], free[:, rest], is_firm)
        terms = mx.column_norms(np.abs(free[:, basic]) @ np.abs(table) + np.abs(free[:, rest]))
        if not self.affine.is_whole:  # the projection has left rounding in every column
            terms += np.linalg.norm(weights * rows) / units[rest] / len(units) ** 0.5
            amplified = np.linalg.norm(self.affine.amplification(weights * rows))
            terms += amplified * self.affine.units[rest] / units[rest]
        is_off = mx.column_norms(free[:, basic] @ table - free[:, rest]) > EPS * terms
        if not is_off.any():
            return None
        table = table[:, is_off] / units[basic, None] * units[rest[is_off]]
        return Correction(self.affine.basis, seen, basic, rest[is_off], table, levels[rank:].max())

    def independent(self, rows: Array, errors: Array) -> Array:
        """Well-conditioned rows, as many as the free directions that all of them see."""
        weights = _row_weights(rows, errors)[:, None]
        free, _, _, levels = self._spectrum(weights * rows, weights * errors)
        order = la.qr(free.T, mode="r", pivoting=True, check_finite=False)[1]
        return np.sort(order[: np.count_nonzero(beyond_precision(levels)[0])])

    def rounding(self, rows: Array) -> Array | None:
        """The magnitudes that a projection onto the free directions gives to the rows' entries."""
        if self.affine.is_whole:
            return None
        weights = _row_weights(rows, rows)[:, None]
        units = mx.nonzero(self.affine.basis.spread(mx.column_norms(weights * rows)))
        return np.outer(mx.rms(rows / units), units)

    def _amplified(self, rows: Array) -> Array:
        """Samples of how much each row amplifies the span's error. That estimate is of first order,
        and would let a weakly fixed direction excuse any slope, so it stops at `_INHERITED`."""
        affine = self.affine
        units = affine.units_with(mx.column_norms(rows))
        samples = rows @ affine.probes
        errors = mx.rms(samples) * np.linalg.norm(self.slopes * affine.units / units)
        most = _INHERITED * mx.row_norms(rows / units)
        return samples * np.minimum(most / mx.nonzero(errors) + (errors == 0), 1.0)[:, None]

    def _spectrum(self, rows: Array, errors: Array) -> tuple[Array, Array, Array, Array]:
        """The rows' free part with its columns in units of their errors; those units; a short
        factor of that part; and its singular values, each as a multiple of its own error.

        Independent errors of size e in m rows and n columns have a norm of about e(√m + √n).
        """
        basis, (height, width) = self.affine.basis, rows.shape
        lengths, own = mx.column_norms(rows), mx.column_norms(errors)
        amplified = self._amplified(rows)
        total = float(np.linalg.norm(mx.rms(amplified)))
        inherited = total * self.slopes * self.affine.units
        least = mx.largest(np.hypot(own, inherited) / mx.nonzero(lengths) * (lengths > 0)) / _FIRM
        own = np.maximum(own, min(max(least, SURELY_ZERO * EPS), 1 / _FIRM**2) * lengths)
        units = mx.nonzero(basis.spread(np.hypot(own, inherited)))
        free = short = basis.free_part(rows) / units
        if height > width:
            short, amplified = np.hsplit(mx.triangle(free, amplified)[:width], [width])
        left, values, _ = mx.svd(mx.triangle(short.T).T if width > 2 * height else short)
        used = max(int(np.count_nonzero(lengths + inherited)), 1)
        dim = min(basis.dim, used)
        noise = np.hypot(
            np.linalg.norm(own / units) * (1 + math.sqrt(dim / height)),
            np.linalg.norm(inherited / units)
            * math.sqrt(dim)
            * mx.rms(left.T @ amplified)
            / (total or 1.0),
        )
        return free, units, short, mx.ratios(values, noise / math.sqrt(used))[:dim]


def _fitted(affine: AffineSet, rows: Rows) -> AffineSet:
    """The part of an affine set where equations hold."""
    noise = float(np.linalg.norm(rows.noise))
    sizes = mx.column_norms(rows.sizes)
    return affine.fit(mx.dense(rows.main), -rows.shift[:, None], Judge(), sizes, noise)[0]


def _row_weights(rows: Matrix, errors: Matrix) -> Array:
    """Factors that give the rows like sizes, whatever the units of the columns. A row that is
    small beside its error, as the last rows of a factor are, keeps its error as small as others."""
    units = 1 / mx.nonzero(mx.column_norms(rows))
    lengths, own = (mx.row_norms(mx.scale_columns(part, units)) for part in (rows, errors))
    share = np.linalg.norm(own) / (np.linalg.norm(lengths) or 1.0)
    return 1 / mx.nonzero(np.maximum(lengths, own / (share or 1.0)))


def _combinations(basic: Array, rest: Array, is_firm: Array) -> Array:
    """The combinations of the `basic` columns that fit the `rest` best, and firm rows exactly."""
    table = np.zeros((basic.shape[1], rest.shape[1]))
    if basic.size:
        weights = np.where(is_firm, _FIRM, 1.0)[:, None]
        q, triangle, order = mx.graded_qr(weights * basic)
        for _ in range(2):
            table[order] += solve_upper(triangle, q.T @ (weights * (rest - basic @ table)))
    return table


def warn_of_rank(levels: Array, rank: int) -> None:
    """Warn of the singular value that is the closest call."""
    closest = levels[np.argmin(np.abs(np.log(mx.nonzero(levels) / DATA_NONZERO)))]
    is_kept = closest > DATA_NONZERO
    other = "give a larger precision=" if is_kept else "give precision=0"
    warn_of_data(
        f"the columns of the data are nearly dependent: a singular value is {closest:.0f} times "
        f"the error that their precision gives. It was read as {'real' if is_kept else 'rounding'}"
        f", so the number of new directions is {rank}. For the other reading, {other}."
    )
