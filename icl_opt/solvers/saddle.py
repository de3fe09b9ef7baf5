"""The linear system of one polishing step, which may be singular in both of its halves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix


class Move(NamedTuple):
    """A least-norm solution for each right-hand side.

    Attributes:
        wander: A random direction that the system leaves free, or zeros.
        unexplained: The length of the first gradient's part along the free directions.
    """

    dx: Array
    dy: Array
    wander: Array
    unexplained: float


class Cuts(NamedTuple):
    """Singular values are 0 below `relative` times the largest, and below `absolute`."""

    relative: float
    absolute: float


def solve_saddle(root: Matrix, rows: Matrix, g: Array, r: Array, core: int, cuts: Cuts) -> Move:
    """Solve JᵀJ dx + Eᵀ dy = −g and E dx = r, for J = `root` and E = `rows`.

    Unknowns after the first `core` are sparse ones, worth eliminating one by one.
    """
    if len(g) > 150 and rows.shape[0]:
        for start in (0, core):
            pivot_rows, pivots = singletons(mx.sparse(rows)[:, start:])
            if len(pivots) > 10:
                return _eliminate(root, rows, g, r, core, cuts, pivot_rows, pivots + start)
    used = np.flatnonzero(mx.column_norms(root) + mx.column_norms(rows) > 0)
    if len(used) == len(g):
        return _dense(mx.shortened(root), mx.dense(rows), g, r, cuts)
    move = _dense(mx.shortened(root[:, used]), mx.dense(rows[:, used]), g[used], r, cuts)
    dx, wander = np.zeros_like(g), np.random.default_rng(0).normal(size=len(g))
    dx[used], wander[used] = move.dx, move.wander
    rest = np.linalg.norm(np.delete(g[:, 0], used))
    return Move(dx, move.dy, wander, float(np.hypot(move.unexplained, rest)))


def singletons(matrix: Matrix, floor: Array | float = 1e-3) -> tuple[Array, Array]:
    """Rows with one entry, above `floor`, and their columns: the largest for each column."""
    matrix = matrix.copy()
    matrix.eliminate_zeros()
    rows = np.flatnonzero(np.diff(matrix.indptr) == 1)
    columns, sizes = matrix.indices[matrix.indptr[rows]], np.abs(matrix.data[matrix.indptr[rows]])
    sound = np.flatnonzero(sizes > np.broadcast_to(floor, matrix.shape[1])[columns])
    order = sound[np.argsort(-sizes[sound], kind="stable")]
    columns, first = np.unique(columns[order], return_index=True)
    return rows[order[first]], columns


def _eliminate(
    root: Matrix,
    rows: Matrix,
    g: Array,
    r: Array,
    core: int,
    cuts: Cuts,
    pivot_rows: Array,
    pivots: Array,
) -> Move:
    rows, root = mx.sparse(rows), mx.cheapest(root)
    others, rest = (
        np.delete(np.arange(rows.shape[0]), pivot_rows),
        np.delete(np.arange(len(g)), pivots),
    )
    entries = rows[pivot_rows][:, pivots].diagonal()
    follow = mx.cheapest(mx.scale_rows(-1 / entries, rows[pivot_rows][:, rest]))
    offset = r[pivot_rows] / entries[:, None]

    def substituted(matrix: Matrix) -> Matrix:
        return mx.cheapest(mx.add(matrix[:, rest], matrix[:, pivots] @ follow))

    rows = rows[others]
    shifted = g + root.T @ (root[:, pivots] @ offset)
    move = solve_saddle(
        substituted(root),
        substituted(rows),
        shifted[rest] + follow.T @ shifted[pivots],
        r[others] - rows[:, pivots] @ offset,
        int(np.searchsorted(rest, core)),
        cuts,
    )
    dx, dy, wander = np.empty_like(g), np.empty_like(r), np.empty(len(g))
    dx[rest], dx[pivots] = move.dx, offset + follow @ move.dx
    wander[rest], wander[pivots] = move.wander, follow @ move.wander
    balance = g + root.T @ (root @ dx) + rows.T @ move.dy
    dy[others], dy[pivot_rows] = move.dy, -balance[pivots] / entries[:, None]
    return Move(dx, dy, wander, move.unexplained)


def _dense(root: Array, rows: Array, g: Array, r: Array, cuts: Cuts) -> Move:
    size = len(g)
    mx.require_room(size, size)
    left, values, right = mx.svd(rows, full=len(rows) < size)
    top = max(mx.largest(values), 1.0)
    rank = int((values > max(cuts.relative * top, cuts.absolute)).sum())
    left, values, held, free = left[:, :rank], values[:rank, None], right[:rank], right[rank:]
    dx = held.T @ (left.T @ r / values)

    # An error in the free directions lets a little of every stiff direction through.
    leak = min(cuts.relative * top / values.min(initial=1.0), 1e-8)
    _, bends, axes = mx.svd(root @ free.T, full=len(root) < len(free))
    curved = int((bends > max(leak * mx.largest(mx.row_norms(root)), cuts.absolute)).sum())
    axes = axes @ free
    pull = axes @ (g + root.T @ (root @ dx))
    dx = dx - axes[:curved].T @ (pull[:curved] / bends[:curved, None] ** 2)
    dy = -left @ (held @ (g + root.T @ (root @ dx)) / values)
    return Move(dx, dy, _mixture(axes[curved:]), float(np.linalg.norm(pull[curved:, 0])))


def solve_gram(hessian: Array, g: Array) -> Move | None:
    """Solve H dx = −g from H itself, if each eigenvalue can be trusted or dropped."""
    none = np.zeros((0, g.shape[1]))
    factor, failed = la.lapack.dpotrf(hessian.T)
    if not failed and la.lapack.dpocon(factor, np.abs(hessian).sum(axis=0).max())[0] > 1e-11:
        return Move(-la.lapack.dpotrs(factor, g)[0], none, np.zeros(len(g)), 0.0)
    values, vectors = np.linalg.eigh(hessian)
    flat = values < 1e-11 * values[-1]
    if np.any(values[flat] > 1e-14 * values[-1]):
        return None
    pull = vectors.T @ g
    dx = -vectors[:, ~flat] @ (pull[~flat] / values[~flat, None])
    return Move(dx, none, _mixture(vectors[:, flat].T), float(np.linalg.norm(pull[flat, 0])))


def _mixture(rows: Array) -> Array:
    return mx.gaussian(1, len(rows))[0] @ rows
