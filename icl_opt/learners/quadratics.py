"""A quadratic loss as a sum of squares, for the learners that work on its matrix."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.regions.squares import Squares, as_squares
from icl_opt.tolerances import CURVED_ZERO, DATA_NONZERO, EPS, NONZERO


def split_linear(program: Program) -> tuple[Squares, Array] | None:
    """A quadratic with no constraints as a sum of squares and the vector of its linear part."""
    if (
        len(program.blocks) != 1
        or not program.blocks[0].is_sum
        or program.root
        or program.doubts
        or program.extra
    ):
        return None
    block = program.blocks[0]
    linear = mx.dense(block.rows.main)
    rest = replace(block, rows=replace(block.rows, main=np.zeros_like(linear), magnitude=None))
    squares = as_squares(program.with_blocks([rest]))
    if not block.terms:
        squares = Squares(np.zeros_like(linear), np.zeros((1, 1)), float(block.rows.shift[0]), 0.0)
    return None if squares is None else (squares, linear[0])


def completed(squares: Squares, linear: Array, error: float = 0.0) -> Squares | None:
    """The squares that equal `squares` plus `linear @ w`; `None` if that is unbounded below by more
    than rounding, and than the relative `error` of the data."""
    if not linear.any():
        return squares
    units = mx.nonzero(mx.column_norms(squares.rows))[:, None]
    basis, wanted = squares.rows.T / units, linear.reshape(-1, squares.columns) / units / 2
    move = np.linalg.lstsq(basis, wanted, rcond=NONZERO * EPS)[0]
    allowed = (NONZERO * EPS + DATA_NONZERO * error) * squares.relative_error
    if np.linalg.norm(basis @ move - wanted) > allowed * np.linalg.norm(move):
        return None
    constant = squares.constant + float(np.sum(move * (2 * squares.targets - move)))
    return replace(squares, targets=squares.targets - move, constant=constant)


def least_of_wide(squares: Squares, gram: Array) -> float | None:
    """The least cost, from the Gram matrix of a few long rows; `None` unless each row is plainly
    independent of those before it, or a combination of them to rounding."""
    rows, targets = squares.rows, squares.targets
    if len(rows) > rows.shape[1] or not rows.any():
        return None
    packed, order, rank, _ = la.lapack.dpstrf(gram, tol=CURVED_ZERO * gram.diagonal().max())
    own, rest, factor = order[:rank] - 1, order[rank:] - 1, (packed[:rank, :rank], False)
    null = np.eye(len(rows))[rest]
    for _ in range(2):  # the second round corrects the rounding of the first
        null[:, own] -= la.cho_solve(factor, (rows @ (null @ rows).T)[own]).T
    if np.any(np.abs(null @ rows) > NONZERO * EPS * mx.column_norms(rows)):
        return None
    return squares.constant + float(np.sum((np.linalg.qr(null.T)[0].T @ targets) ** 2))
