"""Multipliers that are too small for the optimality conditions to tell from 0.

Random samples give the error of a multiplier that a linear system determines. Where the active
rows are dependent, some multipliers are free and have no such error, yet may be mere rounding.
"""

from __future__ import annotations

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates import check
from icl_opt.certificates.state import State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block
from icl_opt.tolerances import EPS, FEASIBILITY


def least_visible(state: State, masks: list[Array], g_noise: Array) -> list[Array]:
    """For each marked row, the multiplier that is lost in the noise of every column it enters."""
    result = []
    for index, bearing in enumerate(masks):
        if not bearing.any():
            result.append(np.zeros(len(bearing)))
            continue
        per_noise = 1 / np.maximum(g_noise, np.finfo(float).tiny ** 0.5)
        shares = mx.row_maxima(mx.scale_columns(state.jacobian(index).sizes, per_noise))
        result.append(np.where(bearing & (shares > 0), 1 / mx.nonzero(shares), 0.0))
    return result


def lost_in_check(state: State, ys: list[Array]) -> list[Array]:
    """How much of each kink's multiplier the check cannot see.

    Tiny multipliers may balance one another in columns that nothing else enters. Such a chain is
    known only as well as it is tied to the cost, so each gets the noise of its widest path there.
    """
    program = state.program
    pairs = list(zip(program.blocks, ys, strict=True))
    decides = [(y != 0) & (not (b.atom.curved or b.is_sum or b.is_equality)) for b, y in pairs]
    tiny = [_is_tiny(block, y) for block, y in pairs]
    is_chained = any((one & other).any() for one, other in zip(decides, tiny, strict=True))
    if not is_chained and not (program.terms and any(mask.any() for mask in decides)):
        return [np.zeros(len(y)) for y in ys]
    terms = check.lagrangian_gradient(program, state.x, ys).terms
    noise = least_visible(state, decides, EPS * terms)
    if not is_chained:
        return noise
    large = check.lagrangian_gradient(
        program, state.x, [y * ~mask for y, mask in zip(ys, tiny, strict=True)]
    ).terms
    places = [(index, np.flatnonzero(mask)) for index, mask in enumerate(tiny) if mask.any()]
    loads = [mx.scale_rows(np.abs(ys[k][at]), state.jacobian(k).sizes[at]) for k, at in places]
    per_term = 1 / mx.nonzero(terms)
    widths = _widest_paths(mx.scale_columns(mx.stack(loads), per_term), large * per_term)
    ends = np.cumsum([len(at) for _, at in places])[:-1]
    for (k, at), width in zip(places, np.split(widths, ends), strict=True):
        lost = decides[k][at] * np.abs(ys[k][at]) * EPS / np.maximum(width, EPS)
        noise[k][at] = np.maximum(noise[k][at], lost)
    return noise


def _is_tiny(block: Block, y: Array) -> Array:
    """Which multipliers are not 0, but nearer to it than a solver can tell."""
    if block.is_sum:
        return np.zeros(1, dtype=bool)
    unit = np.minimum(block.atom.high - block.atom.low, 1) if isinstance(block.atom, Kink) else 1
    return (y != 0) & (np.abs(y) < FEASIBILITY * unit)


def _widest_paths(shares: mx.Matrix, sources: Array) -> Array:
    """For each row, the most that the least share can be on a way there from some column.

    A way starts with a column's entry of `sources`, and goes through the entries of `shares`. This
    is the maximum capacity path of Pollack, Operations Research 8, 1960.
    """
    edges = mx.sparse(shares).tocoo()
    rows, columns = np.zeros(shares.shape[0]), sources.copy()
    while True:
        before = rows.copy()
        np.maximum.at(rows, edges.row, np.minimum(edges.data, columns[edges.col]))
        if np.array_equal(rows, before):
            return rows
        np.maximum.at(columns, edges.col, np.minimum(edges.data, rows[edges.row]))
