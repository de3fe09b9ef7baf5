"""Telling whether a constraint is one that is known, by a hash of its numbers.

The hash is linear in the bits of the entries, modulo 2**64, so it is the same for dense, sparse and
shared rows, and for rows over more unknowns. It takes no floating-point arithmetic.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from zlib import crc32

import numpy as np

from icl_opt.atoms import Kink, Nonsmooth, Smooth
from icl_opt.certificates import check
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import null_space
from icl_opt.geometry.judge import Judge, is_positive
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.tolerances import EPS, SURELY_NONZERO


class Rejected(SolverError):
    """A certificate does not show what it claims."""


def require(holds: object, flaw: str) -> None:
    if not holds:
        raise Rejected(flaw)


def _bits(values: Matrix) -> Matrix:
    """Each number as an integer whose low bits depend on its high ones, and 0 for 0."""
    if not mx.is_dense(values):
        (values := mx.sparse(values)).sum_duplicates()
        return mx.with_entries(values, _bits(values.data))
    return _mixed(np.add(values, 0.0, dtype=float).view(np.uint64))


def _mixed(bits: Array) -> Array:
    """The finalizer of Steele, Lea and Flood's SplitMix (OOPSLA 2014), with one round. In place."""
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(29)
    return bits


@lru_cache(maxsize=16)
def _keys(count: int) -> Array:
    return _mixed(_mixed(np.arange(1, count + 1, dtype=np.uint64))) | np.uint64(1)


def _of_rows(rows: Rows) -> Array:
    if "hash" not in rows.memo:
        keys = _keys(rows.main.shape[1] * rows.columns).reshape(-1, rows.columns)
        rows.memo["hash"] = _mixed(np.ravel(_bits(rows.main) @ keys) + _bits(rows.shift))
    return rows.memo["hash"]


def _of_groups(entries: Array, atom: Smooth | Nonsmooth) -> Array:
    if isinstance(atom, Kink) and atom.is_constraint:
        return entries + np.uint64(atom.is_equality)
    if isinstance(atom, Kink):
        return _mixed(_mixed(entries + _bits(atom.low)) + _bits(atom.high))
    kind = np.uint64(crc32(repr(atom).encode()))
    return _mixed(entries.reshape(-1, atom.width) @ _keys(atom.width) + kind)


def fingerprints(block: Block) -> Array:
    """One number for each group of a block."""
    entries = _of_rows(block.rows)
    for term in block.terms:
        entries = entries + _bits(term.weights) @ _of_groups(_of_rows(term.rows), term.atom)
    return _of_groups(entries, block.atom)


def not_among(blocks: Iterable[Block], others: Iterable[Block]) -> list[Block]:
    """The groups of some constraints that the others do not have."""
    others = list(others)
    own = {(id(other.rows), other.is_equality) for other in others if not other.is_curved}
    blocks = [b for b in blocks if b.is_curved or (id(b.rows), b.is_equality) not in own]
    blocks = [block for block in blocks if all(block is not other for other in others)]
    if not blocks:
        return []
    known = np.concatenate([np.zeros(0, np.uint64), *map(fingerprints, others)])
    parts = [b.take(np.flatnonzero(~np.isin(fingerprints(b), known, kind="sort"))) for b in blocks]
    return [part for part in parts if len(part.rows)]


def require_implied(blocks: Iterable[Block], known: Program, x: Array, judge: Judge) -> None:
    """Each constraint must be a known one, or an equation that holds at x and is in the span of the
    known equations, which hold there too."""
    new = not_among(blocks, known.blocks)
    require(all(block.is_equality for block in new), "an inequality has no proof")
    if new:
        require(all(b.rows.main.shape[1] * b.rows.columns == known.width for b in new), _FALSE)
        hull = null_space(Constraints.of(known).equations, Judge(judge.level))
        require(not any(block.groups_with(hull.moves, lenient()).any() for block in new), _FALSE)
        both = known.with_blocks([*new, *known.equalities.blocks])
        require(not is_positive(check.infeasibility(both, x), EPS), _FALSE)


def lenient() -> Judge:
    """The judge of a route's claim that something is 0. The route has noted its own close calls."""
    return Judge(SURELY_NONZERO)


_FALSE = "an equation has no proof"
