"""Guesses for quadratic programs, by nonnegative least squares.

This is least distance programming (Lawson and Hanson, "Solving Least Squares Problems", chapter
23). It works with orthogonal factors, and so is blind to unknowns that weigh far less than others.
"""

from __future__ import annotations

import numpy as np
import scipy.linalg as la

from icl_opt.certificates import check
from icl_opt.certificates.state import Guess, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.reduction import solve_upper
from icl_opt.geometry.rows import Rows
from icl_opt.program import Constraints, Program
from icl_opt.solvers.kkt import Hessian
from icl_opt.tolerances import BALANCED, CANCELLED, SOLVER

# The weight of the proximal term, beside the largest curvature.
_PROXIMAL = 1e-4


def _plain(shares: Array) -> Array:
    """Which shares of a length are not rounding. One in between would cost too many digits."""
    if np.any((shares > CANCELLED) & (shares < BALANCED)):
        raise la.LinAlgError("the constraints are nearly dependent")
    return shares > CANCELLED


def _nonnegative_fit(matrix: Array, targets: Array) -> tuple[Array, float]:
    from scipy.optimize import nnls  # it takes longer to import than this whole package

    try:
        return nnls(matrix, targets)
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
    z = np.zeros(len(equations))
    z[kept] = -solve_upper(triangle, q[:, :rank].T @ (move + second.T @ y)) / lengths[kept]
    x = mx.chopped(target + move / weights, np.array(check.ROUNDING * mx.largest(move / weights)))
    misses = np.append(equations.at(x), np.where(y > 0, 1, bounds.at(x) > 0) * bounds.at(x))
    if not mx.largest(misses) <= SOLVER * mx.largest(move / weights):
        raise la.LinAlgError("rounding has spoiled the nearest point")
    ys, held = [], []
    for block in program.blocks:
        source = z if block.is_equality else y
        own, rest = np.split(source, [len(block.rows)])
        z, y = (rest, y) if block.is_equality else (z, rest)
        ys.append(own)
        held.append(own > 0)
    return Guess(x, ys, held)


def proximal_guess(program: Program, start: Array) -> Guess | None:
    """The proximal point of a scaled quadratic program, whose active set is nearly the optimal one.

    In the coordinates of its Hessian's root, that point is the nearest to the free minimizer.

    Raises:
        LinAlgError: As `least_distance` does.
    """
    state, (_, ys, _) = State(program, start), Guess.at(program, start)
    matrix = Hessian(state.curvatures(ys), len(start)).matrix()
    matrix = matrix + _PROXIMAL * mx.largest(matrix) * np.eye(len(start))
    inverse = la.lapack.dtrtri(la.cholesky(matrix, check_finite=False))[0]
    rules = program.rules
    rules = rules.with_rows(lambda rows: Rows.declared(rows.main @ inverse, rows.at(start)))
    found = least_distance(rules, -state.gradient(ys) @ inverse, np.ones(len(start)))
    if found is None or found.held is None:
        return None
    held = [np.zeros(len(y), dtype=bool) for y in ys]
    places = [place for place, block in enumerate(program.blocks) if block.atom.is_constraint]
    for place, y, mask in zip(places, found.ys, found.held, strict=True):
        ys[place], held[place] = y, mask
    return Guess(start + inverse @ found.x, ys, held)
