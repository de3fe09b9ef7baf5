"""Multipliers that are too faint for the optimality conditions to tell from 0.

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
from icl_opt.tolerances import EPS, FEASIBILITY, SURELY_ZERO


def unseen(state: State, masks: list[Array], g_noise: Array) -> list[Array]:
    """For each marked row, the multiplier that is lost in the noise of every column it enters."""
    result = []
    for index, bearing in enumerate(masks):
        if not bearing.any():
            result.append(np.zeros(len(bearing)))
            continue
        loudness = 1 / np.maximum(g_noise, np.finfo(float).tiny ** 0.5)
        heard = mx.row_maxima(mx.scale_columns(state.jacobian(index).sizes, loudness))
        result.append(np.where(bearing & (heard > 0), 1 / mx.nonzero(heard), 0.0))
    return result


def felt(state: State, ys: list[Array], g_noise: Array) -> list[Array]:
    """The rows of each block, but for the curved groups whose multipliers no column can show."""
    blocks = state.program.blocks
    masks = [(y != 0) & block.is_curved for block, y in zip(blocks, ys, strict=True)]
    if not any(mask.any() for mask in masks):
        return [~mask for mask in masks]
    result = []
    for block, y, noise in zip(blocks, ys, unseen(state, masks, g_noise), strict=True):
        ratios = mx.by_group(np.abs(y) / mx.nonzero(noise) * (noise > 0), block.atom.width)
        result.append((ratios == 0) | (ratios > SURELY_ZERO))
    return result


def lost_in_check(state: State, ys: list[Array]) -> list[Array]:
    """How much of each kink's multiplier the check cannot see.

    Faint multipliers may balance one another in columns that nothing else enters. Such a chain is
    known only as well as it is tied to the cost, so each gets the noise of its widest path there.
    """
    program = state.program
    pairs = list(zip(program.blocks, ys, strict=True))
    decides = [(y != 0) & (not (b.atom.curved or b.is_sum or b.is_equality)) for b, y in pairs]
    faint = [_is_faint(block, y) for block, y in pairs]
    is_chained = any((one & other).any() for one, other in zip(decides, faint, strict=True))
    if not is_chained and not (program.terms and any(mask.any() for mask in decides)):
        return [np.zeros(len(y)) for y in ys]
    terms = check.lagrangian_gradient(program, state.x, ys).terms
    noise = unseen(state, decides, EPS * terms)
    if not is_chained:
        return noise
    loud = check.lagrangian_gradient(
        program, state.x, [y * ~mask for y, mask in zip(ys, faint, strict=True)]
    ).terms
    places = [(index, np.flatnonzero(mask)) for index, mask in enumerate(faint) if mask.any()]
    loads = [mx.scale_rows(np.abs(ys[k][at]), state.jacobian(k).sizes[at]) for k, at in places]
    per_term = 1 / mx.nonzero(terms)
    widths = _widest_paths(mx.scale_columns(mx.stack(loads), per_term), loud * per_term)
    ends = np.cumsum([len(at) for _, at in places])[:-1]
    for (k, at), width in zip(places, np.split(widths, ends), strict=True):
        lost = decides[k][at] * np.abs(ys[k][at]) * EPS / np.maximum(width, EPS)
        noise[k][at] = np.maximum(noise[k][at], lost)
    return noise


def _is_faint(block: Block, y: Array) -> Array:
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
