"""Steps on an affine set that is held as a basis: one factorization, and no solver."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.certificates.affine_sets import constant_row
from icl_opt.certificates.records import BasisCertificate, Emptiness
from icl_opt.certificates.verdict import certify
from icl_opt.errors import Miss, SolverError, empty_set
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.judge import Judge, contradicts, is_positive
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rank import Extension
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.solvers.regions.region import DenseRegion, Duals, Optimum, Region, checked
from icl_opt.solvers.regions.squares import as_squares
from icl_opt.tolerances import BALANCED, EPS, FAR_OUT, NONZERO

# From this many entries on, rows that are not sparse are worth a basis whatever their sizes.
_LARGE = 20_000


def suits(affine: AffineSet, rows: Matrix) -> bool:
    """Whether a basis holds these rows as well as the rows themselves would.

    It knows its errors by columns, not by entries. That is the same only if nearly every row
    holds nearly every unknown, at comparable sizes.
    """
    entries = rows.shape[0] * rows.shape[1]
    if (
        affine.basis.nbytes > 8 * _LARGE
        or affine.columns * entries > 100 * _LARGE > 100 * affine.basis.size
    ):
        # Sparse rows join a basis, unless they would make it many times as large.
        return mx.is_dense(rows) or entries <= affine.basis.nbytes
    if not mx.is_dense(rows) or not entries:
        return False
    if entries * affine.columns**2 >= _LARGE:
        return bool(np.count_nonzero(rows) > entries / 20)
    if rows.shape[1] != affine.basis.size:
        return False
    sizes = np.abs(rows)
    maxima = sizes.max(axis=0)
    units = np.maximum(affine.units, maxima / (maxima.max() or 1.0))
    if units.min() <= BALANCED**2:
        return False
    least = BALANCED * (maxima / units).max() * units
    return bool(np.count_nonzero(sizes > least) >= 0.9 * entries)


def _stay_sparse(affine: AffineSet, parts: list[Rows]) -> bool:
    """Whether rows are so sparse and so many that even their triangular factor would be large."""
    if any(mx.is_dense(rows.main) or rows.columns > 1 for rows in parts):
        return False
    entries = min(sum(map(len, parts)), affine.size) * affine.size
    return entries > max(100 * _LARGE, affine.basis.nbytes, 100 * sum(r.main.nnz for r in parts))


def _has_tiny_rows(rows: Matrix) -> bool:
    """Whether a row is in such small units that a basis would take it for rounding."""
    if not 1 < rows.shape[0] <= 2 * rows.shape[1]:
        return False
    squares = mx.squares(rows)
    shares = squares @ (1 / mx.nonzero(squares.sum(axis=0)))
    return bool(shares.min(where=shares > 0, initial=np.inf) < BALANCED**6 * shares.max())


def _loses_digits(before: AffineSet, after: AffineSet, extension: Extension, rows: Array) -> bool:
    """Whether unequal units have cost a basis too many digits in a step.

    It keeps them while the unknowns with the largest columns are fixed first. Where those columns
    depend on one another, some stay free, and their rounding weighs on the small ones. Or that
    rounding is taken for data, and the least-norm point goes much further than the rows ask.
    """
    if after.spread <= FAR_OUT**2 or not extension.rank:
        return False
    before = before.with_columns(after.columns)
    if max(each.basis.leak(after.units) for each in (before, after)) > FAR_OUT**2:
        return True
    move = after.origin - before.origin
    length = np.linalg.norm(mx.column_norms(rows)[:, None] * move)
    return bool(extension.weakest * length > FAR_OUT**2 * np.linalg.norm(rows @ move))


class Fit(NamedTuple):
    """A least-squares step.

    Attributes:
        least: The least value over the domain alone.
        excess: How far the value lies above that, if the two conflict.
    """

    optimum: Optimum
    least: float
    excess: float | None = None


def least_squares(region: Region, program: Program, domain: Region) -> Fit | None:
    """The minimizers over a part of `domain`; `None` if a basis is not the way to hold them."""
    if not (isinstance(region, DenseRegion) and isinstance(domain, DenseRegion)):
        return None
    if len(program.blocks) != 1 or _stay_sparse(region.affine, [t.rows for t in program.terms]):
        return None
    if any(t.atom != SQUARE or _has_tiny_rows(t.rows.main) for t in program.terms):
        return None
    if (squares := as_squares(program, short=False)) is None:
        return None
    squares, affine = squares.on(region.affine)
    large = len(program.terms) > 1 and squares.rows.size * affine.columns**2 >= _LARGE
    if not (large or all(suits(affine, term.rows.main) for term in program.terms)):
        return None
    judge = Judge()
    affine, extension = squares.minimize(affine, judge)
    if _loses_digits(region.affine, affine, extension, squares.rows):
        return None
    verdict = certify(program, BasisCertificate(affine, extension, judge), region.affine)
    if not verdict.holds:
        return None
    cost = least = squares.cost(affine.point)
    excess = None
    # With a new direction for every row, the task is fitted exactly, whatever came before.
    if region is not domain and extension.rank < len(squares.rows):
        own, _ = squares.minimize(domain.affine, Judge())
        targets = squares.rows @ own.point.reshape(-1, squares.columns)
        noise, least = mx.column_norms(squares.noise(own)), squares.cost(own.point)
        try:
            gap = _disagreement(affine, extension, squares.rows, targets, noise, None)
        except SolverError:
            return None
        if gap is not None:
            excess = gap if program.root is None else program.value(cost) - program.value(least)
    equations = squares.equations(affine) if region is domain else None
    value = program.value(cost)
    rounding = check.cost_noise(program, affine.point, [np.ones(1)]) if equations else 0.0
    resolution = program.rise(cost, NONZERO * rounding)
    found = Optimum(
        DenseRegion(affine), value, equations, resolution=resolution, duals=Duals(), verdict=verdict
    )
    return Fit(checked(found, region, program.doubts), program.value(least), excess)


def _disagreement(
    affine: AffineSet,
    extension: Extension,
    rows: Array,
    targets: Array,
    noise: Array,
    judge: Judge | None,
) -> float | None:
    """The squared distance by which the best fit on a set misses targets, if that is a conflict.

    Raises:
        SolverError: If it seems to be one, and the check does not confirm it.
    """
    if extension.left is None:
        return None
    missed = rows @ affine.origin - targets
    noise = noise + mx.column_norms(affine.noise(rows) + EPS * np.abs(targets))
    levels = mx.ratios(mx.column_norms(missed), noise)
    if not contradicts(levels.max(), 1.0):
        return None
    if judge is not None and not is_positive(levels.max(), 1.0):
        # A multiplier that was rightly taken for 0 can still have moved a minimizer this far.
        judge.doubt("some equations disagree by too little to tell from rounding")
        return None
    y = missed * (np.arange(affine.columns) == levels.argmax())
    y -= extension.left @ extension.reach(y)
    own = Block.equations(Rows.declared(rows, -targets.ravel(), affine.columns))
    held = Block.equations(replace(constant_row(affine, (rows.T @ y).ravel()), noise=0.0))
    both = Program(affine.size).with_blocks([own, held])
    if not certify(both, Emptiness(both, affine.point, [y.ravel(), -np.ones(1)])).holds:
        raise SolverError("the equations seem to disagree, and no certificate shows it")
    return float(np.sum(missed**2))


def absorb(affine: AffineSet, rows: Rows, judge: Judge) -> Optimum | None:
    """The part of the set where equations hold; `None` if a basis is not the way to hold them.

    Raises:
        InfeasibleError: With a checked certificate.
    """
    rows = rows if affine.shares(rows.columns) else rows.expanded()
    columns, judge = rows.columns, Judge(judge.level)
    if not len(rows):
        same = BasisCertificate(affine, Extension.none(affine.basis, 0), judge, np.zeros(0))
        return Optimum(
            DenseRegion(affine), np.nan, rows, verdict=certify(Program(affine.size), same, affine)
        )
    affine = affine.with_columns(columns)
    units = affine.units_with(mx.column_norms(rows.sizes))
    lengths = mx.row_norms(mx.scale_columns(rows.sizes, 1 / units))
    scaled = rows.scaled((1 / mx.nonzero(lengths)).repeat(columns))
    if not suits(affine, scaled.main):
        return None
    main, targets = scaled.main, -scaled.shift.reshape(-1, columns)
    noise = mx.column_norms(np.reshape(scaled.noise, (-1, columns)))
    if main.shape[0] > 2 * main.shape[1]:
        factor = mx.triangle(main, targets)
        main, targets = factor[:, :-columns], factor[:, -columns:]
    main, column_sizes = mx.dense(main), mx.column_norms(scaled.sizes)
    result, extension = affine.fit(main, targets, judge, column_sizes, noise)
    # A basis spreads the error of its weakest direction over all its equations, so that a later
    # point would miss the declared ones by as much. Shared columns are too many to hold as rows.
    is_weak = columns == 1 and extension.weakest < BALANCED**2
    if is_weak or _loses_digits(affine, result, extension, main):
        return None
    noise = noise + EPS * mx.column_norms(column_sizes[:, None] * result.origin)
    try:
        if _disagreement(result, extension, main, targets, noise, judge) is not None:
            gap, terms = mx.largest(rows.at(result.point)), mx.largest(rows.rounding(result.point))
            raise empty_set(miss=Miss(gap, EPS * gap / terms))
    except SolverError:
        return None
    program = Program(affine.size, 0, (Block.equations(rows),))
    weights = (1 / mx.nonzero(lengths)).repeat(columns) ** 2
    verdict = certify(program, BasisCertificate(result, extension, judge, weights), affine)
    return Optimum(DenseRegion(result), np.nan, rows, verdict=verdict) if verdict.holds else None
