"""Taking the unknowns that are known out of a program's rows, whose columns then stay shared."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.certificates.solution import Anchor
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.tolerances import EPS


def lone_columns(rows: Rows) -> Array:
    """Which unknowns are alone in some row."""
    alone = rows.main[np.flatnonzero(mx.row_counts(rows.main) == 1)]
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
            values, width = term.atom.value(own.shift), term.atom.width
            passed = (
                (np.abs(term.atom.gradient(own.shift)) * own.noise).reshape(-1, width).sum(axis=1)
            )
            noise = rows.noise + term.weights @ (EPS * np.abs(values) + passed)
            rows = replace(rows, shift=rows.shift + term.weights @ values, noise=noise)
        blocks.append(Block(block.atom, rows, tuple(terms)))
    return program.with_blocks(blocks)


def held(is_known: Array, at: Anchor) -> Block:
    """The equations that hold the known unknowns at their values."""
    rows = Rows.declared(mx.diagonal(np.ones(len(at.x)))[is_known])
    return Block.equations(rows.through(at.x, mx.rms(at.errors[is_known])))
