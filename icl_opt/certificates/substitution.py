"""Taking the unknowns that are known out of a program's rows, whose columns then stay shared."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.linalg as la

from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.tolerances import CURVED_ZERO, EPS, SURELY_NONZERO


def lone_columns(rows: Rows) -> Array:
    """Which unknowns are alone in a row of `main`. A computed 0 is no 0."""
    alone = rows.significant[np.flatnonzero(mx.row_counts(rows.sizes) == 1)]
    return (mx.row_counts(alone.T) > 0).repeat(rows.columns)


def substituted(program: Program, is_known: Array, at: Anchor) -> Program:
    """The blocks with the values of some unknowns in their constants, and without the terms that
    this leaves constant. All columns of a row of the unknowns are known, or none."""
    known = Anchor(at.x * is_known, at.errors * is_known[:, None])

    def narrowed(rows: Rows) -> Rows:
        shift, noise = rows.at(known.x), known.noise(rows)
        kept = np.flatnonzero(~is_known[:: rows.columns])
        rows = rows.with_matrices(
            lambda m: mx.spread_columns(mx.sparse(m[:, kept]), kept, m.shape[1])
        )
        return replace(rows, shift=shift, noise=noise)

    blocks = []
    for block in program.blocks:
        rows, terms = narrowed(block.rows), []
        for term in block.terms:
            own = narrowed(term.rows)
            if own.norms.any():
                terms.append(replace(term, rows=own))
                continue
            values, chain = term.atom.value(own.shift), term.chain(term.atom.gradient(own.shift))
            noise = rows.noise + term.weights @ (EPS * np.abs(values)) + abs(chain) @ own.noise
            rows = replace(rows, shift=rows.shift + term.weights @ values, noise=noise)
        blocks.append(Block(block.atom, rows, tuple(terms)))
    return program.with_blocks(blocks)


def at_values(is_known: Array, at: Anchor) -> Block:
    """The equations that hold the known unknowns at their values."""
    rows = Rows.declared(mx.identity(len(at.x))[is_known])
    return Block.equations(rows.through(at.x, mx.rms(at.errors[is_known])))


def agreed_unknowns(solution: Solution) -> Array:
    """The unknowns on which all minimizers plainly agree: those alone in a row of a strictly
    convex term that counts, or all if such rows have full rank by far."""
    columns, parts = solution.program.terms[0].rows.columns, []
    is_alone = np.zeros((len(solution.x) // columns, columns), dtype=bool)
    for block, y in zip(solution.program.blocks, solution.ys, strict=True):
        for term in (term for term in block.terms if term.atom.strict):
            counts = (term.pull(y) > 0).reshape(-1, columns)
            parts.append(term.rows.main[counts.all(axis=1)])
            is_used = counts.any(axis=1) & (mx.row_counts(term.rows.sizes) == 1)
            is_alone |= term.rows.significant[np.flatnonzero(is_used)].T @ counts[is_used] > 0
    is_known = np.asarray(is_alone.all(axis=1))
    return (is_known | _have_full_rank(parts, ~is_known)).repeat(columns)


def _have_full_rank(parts: list[Matrix], is_left: Array) -> bool:
    """Whether some columns of these matrices, stacked, are independent by far."""
    if not (any(part.shape[0] for part in parts) and is_left.any()):
        return False
    rows = mx.stack([part[:, np.flatnonzero(is_left)] for part in parts])
    rows = mx.scale_columns(rows, 1 / mx.nonzero(mx.column_norms(rows)))
    rank = la.lapack.dpstrf(mx.dense(rows.T @ rows), tol=CURVED_ZERO**2 * SURELY_NONZERO)[2]
    return bool(rank == is_left.sum())
