"""The test of a set that is held as a basis, by a few random vectors (Freivalds, "Fast
probabilistic algorithms", 1979). It takes products with the declared rows, and no factorization.

The rows must be constant along a random direction of the set, so it is not too large. And a right
inverse must map r random values to a move that changes the rows by as much, well above their error.
Then they fix r directions of the earlier set, so this one is not too small.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.certificates.identity import require
from icl_opt.certificates.records import BasisCertificate, Orthogonality
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.basis import random_rows
from icl_opt.geometry.judge import NEARLY_FLAT, Judge, is_displaced, is_positive, is_zero
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.tolerances import EPS, FAR_OUT


def check_basis(
    program: Program, before: AffineSet, certificate: BasisCertificate, judge: Judge
) -> float:
    """The largest residual; `Rejected` if the certificate does not show its claim."""
    after, extension, _, weights = certificate
    before, parts = before.with_columns(after.columns), _weighted_rows(program, weights)
    values = mx.gaussian(extension.rank, after.columns, 7)
    move = extension.step(values) if extension.rank else 0 * after.origin
    require(
        before.basis.dim - after.basis.dim == extension.rank, "the rank is not that of the rows"
    )
    _require_part_of(before, after, move)
    free = after.basis.samples[0][:, None] * mx.gaussian(1, after.columns, 8)
    slope, slope_noise, change, noise = np.sqrt(
        sum(_squared_changes(rows, own, before, after, free, move) for rows, own in parts)
    )
    require(not is_positive(slope, slope_noise), "a direction of the set leaves its equations")
    length = np.linalg.norm(values)
    is_inverse = not is_positive(abs(change - length), noise) and abs(change - length) <= length / 2
    require(is_inverse, "a fixed direction has no proof")
    require(not extension.rank or not is_zero(change, noise), "a fixed direction is only rounding")

    if program.terms:
        residual = _stationarity(after, program, before)
        if _can_drift(before, after, [rows for rows, _ in parts]):
            judge.doubt(NEARLY_FLAT)
    else:  # the point has the error of the earlier equations too
        known = program.with_rows(lambda r: replace(r, noise=r.noise + after.noise(r.main).ravel()))
        residual = check.infeasibility(known, after.point)
    require(residual <= check.ROUNDING, "the point does not meet the optimality conditions")
    return residual


def _weighted_rows(program: Program, weights: Array | None) -> list[tuple[Rows, Array]]:
    """The rows whose values the set keeps, each with the weight of its square."""
    if weights is not None:
        require(all(block.is_equality for block in program.blocks), _OTHER)
        return [(Constraints.of(program).equations, np.abs(weights))]
    is_sum = all(block.is_sum and not block.rows.norms.any() for block in program.blocks)
    require(is_sum and all(term.atom == SQUARE for term in program.terms), _OTHER)
    return [(term.rows, term.pull(np.ones(1))) for term in program.terms]


def _require_part_of(before: AffineSet, after: AffineSet, move: Array) -> None:
    """The set and the move must be orthogonal to a random fixed direction of the earlier set, and
    the set's point to its own directions."""
    random, free = random_rows(len(move)), after.basis.samples
    fixed, reach = random - before.basis.samples, np.linalg.norm(random)
    sizes = np.linalg.norm(after.origin) + np.linalg.norm(before.origin)
    for left, right, size in (
        (fixed, free.T, reach),
        (fixed, move, np.linalg.norm(move)),
        (fixed, after.origin - before.origin, sizes),
        (free, after.origin, sizes),
    ):
        require(not is_positive(mx.largest(left @ right), EPS * reach * size), _OUTSIDE)


def _squared_changes(
    rows: Rows, weights: Array, before: AffineSet, after: AffineSet, free: Array, move: Array
) -> Array:
    """The weighted squares of what a free direction and a move do to rows, each with its noise."""
    if not len(rows):
        return np.zeros(4)
    rows = rows if rows.columns == after.columns else rows.expanded()
    errors = np.column_stack([np.full(move.size, mx.largest(free)), move.ravel()])
    changes, noise = rows.linear(np.column_stack([free.ravel(), move.ravel()])), rows.terms(errors)
    if not before.is_whole:  # the earlier basis passes its own error on
        reach = mx.column_norms(np.repeat(before.units, after.columns)[:, None] * errors)
        noise += np.outer(before.amplification(rows.main).repeat(rows.columns), reach)
    return (weights @ np.column_stack([changes, EPS * noise]) ** 2)[[0, 2, 1, 3]]


def _can_drift(before: AffineSet, after: AffineSet, parts: list[Rows]) -> bool:
    """Whether rounding can move the point far, beside both its size and that of the targets. A
    point that is 0 has no size, and may keep about the error that the earlier set had."""
    error, size, earlier = (
        mx.largest(after.units[:, None] * part)
        for part in (after.drift, after.origin, before.drift)
    )
    if not is_displaced(error, size) or (is_zero(size, error) and error <= FAR_OUT * earlier):
        return False
    slope = max(mx.largest(mx.column_norms(rows.main)) for rows in parts)
    targets = max(float(np.linalg.norm(np.abs(rows.shift) + rows.noise / EPS)) for rows in parts)
    return bool(is_displaced(error * slope, targets))


def check_projection(affine: AffineSet, certificate: Orthogonality) -> float:
    """The point must lie in the set, and the way to its target be orthogonal to the set."""
    point, target = (part.reshape(affine.origin.shape) for part in certificate)
    random, free = random_rows(len(point)), affine.basis.samples
    misses = np.vstack([(random - free) @ (point - affine.origin), free @ (target - point)])
    size = np.linalg.norm(random) * (np.linalg.norm(point) + np.linalg.norm(target))
    require(not is_positive(mx.largest(misses), EPS * size), "the point is not the nearest")
    return float(mx.largest(misses) / (size or 1.0))


def constant_row(affine: AffineSet, row: Array) -> Rows:
    """The equation that an affine set makes of the part of a row that it fixes."""
    part = row.reshape(affine.origin.shape).T - affine.basis.free_part(
        row.reshape(affine.origin.shape).T
    )
    sizes = np.outer(affine.amplification(part), affine.units) + np.abs(part)
    sizes = np.array([affine.basis.spread(size) for size in sizes])
    noise = np.trace(affine.noise(part))
    main = part.T.reshape(1, -1)
    return Rows(main, -(main @ affine.point), 1, noise, sizes.T.reshape(1, -1))


def _stationarity(affine: AffineSet, program: Program, before: AffineSet) -> float:
    """The check's verdict on the set's point, as a minimizer over the set that was `before`."""
    ones = [np.ones(1)]
    residual = check.optimality(program, affine.point, ones)
    if residual <= check.ROUNDING or before.is_whole:
        return residual
    gradient = check.lagrangian_gradient(program, affine.point, ones).values
    before = before.with_columns(affine.columns)
    held = Block.equations(constant_row(before, gradient))
    return check.optimality(
        program.with_blocks([*program.blocks, held]), affine.point, [*ones, -ones[0]]
    )


_OTHER = "the program is neither squares nor equations"
_OUTSIDE = "the set does not lie in the earlier one"
