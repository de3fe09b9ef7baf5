"""A triangular factor in place of the many rows of a sum of squares, for curved constraints.

The optimality conditions see a term only through its value and its gradient. Where those of the
factor agree with the declared ones to rounding, a check on the factor is a check on the data.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program, Term, plain_sum
from icl_opt.tolerances import BALANCED, EPS

# With fewer entries than this, or fewer rows for each unknown, a factor saves nothing.
_ENTRIES, _TALL = 20_000, 4


class Shortened(NamedTuple):
    """A program, and each term that it has a factor for, with that factor."""

    program: Program
    pairs: list[tuple[Term, Term]]

    def is_faithful(self, point: Array) -> bool:
        """Whether each factor has its term's value and gradient at a point of the unknowns."""
        x = np.append(point, np.zeros(self.program.extra))
        for pair in self.pairs:
            sums = [
                plain_sum(len(x), replace(term, weights=_weights(term)[None, :])) for term in pair
            ]
            values = [check.argument(block, x) for block in sums]
            gradients = [
                check.lagrangian_gradient(Program(len(x), 0, (block,)), x, [np.ones(1)])
                for block in sums
            ]
            for declared, short in (values, gradients):
                gaps = mx.ratios(declared.values - short.values, declared.terms + short.terms)
                if mx.largest(gaps) > check.ROUNDING:
                    return False
        return True


def shortened(program: Program) -> Shortened:
    """The program with a factor for each tall, well-conditioned sum of squares."""
    pairs: list[tuple[Term, Term]] = []

    def short(block: Block) -> Block:
        found = [(term, _factor(term, program.size)) for term in block.terms]
        pairs.extend((term, factor) for term, factor in found if factor is not None)
        return replace(block, terms=tuple(factor or term for term, factor in found))

    if not any(block.is_curved for block in program.blocks):
        return Shortened(program, [])
    return Shortened(replace(program, blocks=tuple(map(short, program.blocks))), pairs)


def _weights(term: Term) -> Array:
    return term.pull(np.ones(term.weights.shape[0]))


def _factor(term: Term, size: int) -> Term | None:
    rows = term.rows
    plain = rows.columns == 1 and rows.magnitude is None and not np.any(rows.noise)
    if term.atom != SQUARE or not plain or not mx.is_dense(rows.main) or rows.main.size < _ENTRIES:
        return None
    used = np.flatnonzero(rows.main.any(axis=0))
    owners = mx.row_counts(term.weights) > 0
    if not 0 < _TALL * len(used) <= len(rows) or used[-1] >= size or owners.sum() != 1:
        return None
    roots = np.sqrt(_weights(term))[:, None]
    factor = mx.triangle(roots * rows.main[:, used], roots * rows.shift[:, None])
    lengths = mx.column_norms(factor)
    # A factor knows its errors by columns, and would lose a direction that only small rows see.
    if not lengths[:-1].all() or np.linalg.cond(factor[:-1, :-1] / lengths[:-1]) > 1 / BALANCED:
        return None
    main, magnitude = np.zeros((2, len(factor), rows.main.shape[1]))
    main[:, used], magnitude[:-1, used] = factor[:, :-1], lengths[:-1]
    origin = rows.origins()[: len(factor)]
    short = Rows(main, factor[:, -1], 1, EPS * lengths[-1], magnitude, origin)
    return Term(SQUARE, short, np.outer(owners, np.ones(len(factor))))
