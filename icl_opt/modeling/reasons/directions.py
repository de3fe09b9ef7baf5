"""A sparse basis of the directions of a set.

The sparsest one is NP-hard to find (Coleman and Pothen, SIAM Journal on Algebraic and Discrete
Methods 7, 1986). An echelon form gives directions of minimal support, and a multiple of one is then
taken from another for as long as that leaves fewer entries.
"""

from __future__ import annotations

import numpy as np
import scipy.linalg as la

from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Constraints
from icl_opt.solvers.regions.region import Region
from icl_opt.tolerances import CONTAINS, INCLUDED

# Random directions beyond the dimension, which keep their span well conditioned.
_OVERSAMPLING = 8
# One direction is compared with others that have at most this many entries in all.
_COMPARED = 20_000


def sparse_directions(region: Region, judge: Judge) -> Array:
    """`dim` rows, the sparsest first, each with a largest entry of 1 and a positive first one."""
    program, dim = region.program, region.dim
    size, equations = program.size, Constraints.of(program).equations
    if not dim:
        return np.zeros((0, size))
    mx.require_room(dim + _OVERSAMPLING, size)
    moving = np.flatnonzero(region.varies(Rows.declared(mx.identity(size)), judge))
    basis = np.eye(dim)
    if len(moving) > dim:
        span = _spanning(equations, dim + _OVERSAMPLING)[moving]
        units = mx.nonzero(mx.row_norms(span))
        triangle, order = la.qr((span / units[:, None]).T, mode="r", pivoting=True)
        rest = la.solve_triangular(triangle[:dim, :dim], triangle[:dim, dim:])
        basis = np.hstack([basis, mx.chopped(rest, np.array(INCLUDED))])[:, np.argsort(order)]
        basis = _thinned(basis) * units
    firsts = (basis != 0).argmax(axis=1)
    basis /= (np.sign(basis[np.arange(dim), firsts]) * np.abs(basis).max(axis=1))[:, None]
    result = np.zeros((dim, size))
    result[:, moving] = basis[np.lexsort([firsts, np.count_nonzero(basis, axis=1)])] + 0.0
    if not program.extra and len(equations):
        misses = np.abs(equations.linear(result.T))
        if np.any(misses > CONTAINS * equations.terms(result.T)):
            judge.doubt("rounding blurs the small entries of some directions")
    return result


def _spanning(equations: Rows, count: int) -> Array:
    """Random directions as columns, with each unknown in the unit that the equations give it."""
    main, columns = equations.main, equations.columns
    hull = NullSpace(equations.of_one_column, Judge(), others=main[:0])
    return hull.samples(mx.gaussian(main.shape[1], columns * count))[0].reshape(-1, count)


def _thinned(basis: Array) -> Array:
    pattern = np.asfortranarray(basis != 0)
    counts, is_changed = pattern.sum(axis=1), True
    while is_changed:
        is_changed = False
        for row in np.argsort(-counts, kind="stable"):
            time_left()
            while (better := _thinner(basis, pattern, counts, row)) is not None:
                basis[row], pattern[row], is_changed = better, better != 0, True
                counts[row] = np.count_nonzero(better)
    return basis


def _thinner(basis: Array, pattern: Array, counts: Array, row: int) -> Array | None:
    """The row less the multiple of another that leaves the fewest entries, if those are fewer."""
    own = np.flatnonzero(pattern[row])
    shared = pattern[:, own].sum(axis=1)
    shared[row], brought = 0, counts - shared
    others = np.flatnonzero(shared > brought)
    others = others[np.argsort((brought - shared)[others])[: 1 + _COMPARED // len(own)]]
    if not len(others):
        return None
    ratios = np.sort(basis[np.ix_(others, own)] / basis[row, own], axis=1)
    is_new = (np.diff(ratios, axis=1, prepend=-np.inf) > INCLUDED * np.abs(ratios)) | (ratios == 0)
    places = np.arange(len(own))
    runs = (1 + places - np.maximum.accumulate(places * is_new, axis=1)) * (ratios != 0)
    best, place = np.unravel_index((runs - brought[others, None]).argmax(), runs.shape)
    if runs[best, place] <= brought[others[best]]:
        return None
    better = basis[row] - basis[others[best]] / ratios[best, place]
    better = mx.chopped(better, INCLUDED * np.abs(basis[row]))
    return better / mx.largest(better) if 0 < np.count_nonzero(better) < len(own) else None
