"""Guesses for quadratic programs, by nonnegative least squares.

This is least distance programming (Lawson and Hanson, "Solving Least Squares Problems", chapter
23). It works with orthogonal factors, and so is blind to unknowns that weigh far less than others.
"""

from __future__ import annotations

import numpy as np
import scipy.linalg as la

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.reduction import solve_upper
from icl_opt.geometry.rows import stack_rows
from icl_opt.program import Constraints, Program
from icl_opt.tolerances import BALANCED, CANCELLED, SOLVER


def _plain(shares: Array) -> Array:
    """Which shares of a length are not rounding. One in between would cost too many digits."""
    if np.any((shares > CANCELLED) & (shares < BALANCED)):
        raise la.LinAlgError("the constraints are nearly dependent")
    return shares > CANCELLED


def _nonnegative_fit(matrix: Array, targets: Array) -> tuple[Array, float]:
    from scipy.optimize import nnls  # it takes longer to import than this whole package

    try:
        return nnls(matrix, targets, maxiter=30 * matrix.shape[1])
    except (RuntimeError, ValueError) as error:
        raise la.LinAlgError(str(error)) from None


def least_distance(program: Program, target: Array, weights: Array) -> Guess | None:
    """Minimize half of ‖weights · (x − target)‖² under scaled linear constraints; `None` if they
    seem to have no point.

    Raises:
        LinAlgError: If they are ill conditioned, or the answer misses them.
    """
    equations, bounds, _ = Constraints.of(program)
    first, second = (mx.dense(rows.main) / weights for rows in (equations, bounds))
    lengths = mx.nonzero(mx.row_norms(first))
    q, triangle, order = la.qr(first.T / lengths, pivoting=True, check_finite=False)
    rank = int(np.sum(_plain(np.abs(triangle.diagonal()))))
    triangle, kept, free = triangle[:rank, :rank], order[:rank], q[:, rank:]
    move = q[:, :rank] @ solve_upper(
        triangle, -(equations.at(target) / lengths)[kept], transposed=True
    )
    y, normals, room = np.zeros(len(bounds)), second @ free, -bounds.at(target) - second @ move
    moving = np.flatnonzero(_plain(mx.row_norms(normals) / mx.nonzero(mx.row_norms(second))))
    if len(moving) and (unit := -np.min(room[moving] / mx.row_norms(normals[moving]))) > 0:
        columns = np.column_stack([normals[moving], room[moving] / unit])
        sizes, goal = mx.row_norms(columns), -np.eye(1, columns.shape[1], free.shape[1])[0]
        shares, residual = _nonnegative_fit(columns.T / sizes, goal)
        if not _plain(np.array(residual)):  # it is the unit over the distance
            return None
        y[moving] = shares / sizes * unit / residual**2
        move = move - free @ (normals.T @ y)
    z = -solve_upper(triangle, q[:, :rank].T @ (move + second.T @ y)) / lengths[kept]
    x = mx.chopped(target + move / weights, np.array(check.ROUNDING * mx.largest(move / weights)))
    misses = np.append(equations.at(x), np.where(y > 0, 1, bounds.at(x) > 0) * bounds.at(x))
    if not mx.largest(misses) <= SOLVER * mx.largest(move / weights):
        raise la.LinAlgError("rounding has spoiled the nearest point")
    return _guess(program, x, mx.scattered(z, kept, len(equations)), y, y > 0)


def _guess(program: Program, x: Array, z: Array, y: Array, is_held: Array) -> Guess:
    """A guess from the multipliers z of all equations and y of all inequalities."""
    on_equations = program.by_block(z, lambda block: block.is_equality)
    on_bounds, held = (program.by_block(v, lambda block: block.is_inequality) for v in (y, is_held))
    parts = zip(Guess.at(program).ys, on_equations, on_bounds, strict=True)
    return Guess(x, [first + second + third for first, second, third in parts], held)


def is_nonnegative_fit(program: Program) -> bool:
    """Whether it is a sum of squares, with nothing but at most one bound on each unknown."""
    if program.is_curved or not (program.terms and program.constraints):
        return False
    is_sum = all(block.is_sum and not block.rows.norms.any() for block in program.costs)
    if (
        not is_sum
        or any(term.atom != SQUARE for term in program.terms)
        or program.equalities.blocks
    ):
        return False
    bounds = Constraints.of(program).inequalities.matrix
    return all(mx.row_counts(matrix).max() == 1 for matrix in (bounds, bounds.T))


def nonnegative_guess(program: Program) -> Guess:
    """The minimizer of such a program. It keeps its digits where a solver, which squares the
    condition number, does not.

    Raises:
        LinAlgError: If the method does not end.
    """
    bounds = Constraints.of(program).inequalities
    # Each unknown is its bound plus a nonnegative move, or else the difference of two such moves.
    inward = -mx.dense(bounds.main).T / mx.nonzero(bounds.norms) ** 2
    free = np.eye(program.width)[:, ~inward.any(axis=1)]
    corner, axes = inward @ bounds.shift, np.hstack([inward, free, -free])
    rows = stack_rows([t.rows.scaled(np.sqrt(t.pull(np.ones(1)))) for t in program.terms])
    moves = _nonnegative_fit(rows.main @ axes, -rows.at(corner))[0]
    x, is_held = corner + axes @ moves, moves[: len(bounds)] == 0
    y = np.maximum(2 * rows.adjoint(rows.at(x)) @ inward, 0) * is_held
    return _guess(program, x, np.zeros(0), y, is_held)
