"""A program's values, derivatives and rounding errors at one point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from icl_opt.certificates import check
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows, Transform
from icl_opt.program import Block, Program, Term
from icl_opt.tolerances import EPS

_EDGE = EPS**4


class Guess(NamedTuple):
    """An approximate point and multipliers, one array for each block.

    Attributes:
        held: For each block, the rows that a simplex basis holds at 0.
    """

    x: Array
    ys: list[Array]
    held: list[Array] | None = None

    @staticmethod
    def at(program: Program, x: Array | None = None) -> Guess:
        """A point, by default the origin, with the least multipliers."""
        x = np.zeros(program.width) if x is None else x
        return Guess(x, [block.atom.project(np.zeros(len(block.rows))) for block in program.blocks])


def _argument(block: Block, term: Term, x: Array) -> Array:
    """A term's argument; in a constraint, kept off the edge of its domain.

    A slack constraint may hold a term there, whose infinite slope times the multiplier 0 is 0.
    """
    z = term.rows.at(x)
    return np.where(z > 0, z, _EDGE) if term.atom.restricted and not block.is_sum else z


class State:
    """The program at x. Lists run over the blocks, and within a block over its terms."""

    def __init__(self, program: Program, x: Array) -> None:
        self.program, self.x = program, x
        self.arguments = [[_argument(b, term, x) for term in b.terms] for b in program.blocks]
        self.slopes = [
            [term.atom.gradient(z) for term, z in zip(block.terms, arguments, strict=True)]
            for block, arguments in zip(program.blocks, self.arguments, strict=True)
        ]
        self.z = []
        for index, block in enumerate(program.blocks):
            z = np.zeros(1) if block.is_sum else block.rows.at(x)  # a sum's value decides nothing
            for term, argument, _ in self.terms(index) if not block.is_sum else ():
                is_off_edge = argument > _EDGE if term.atom.restricted else True
                z = z + term.weights @ term.atom.value(argument * is_off_edge)
            self.z.append(z)

    def terms(self, index: int) -> Iterator[tuple[Term, Array, Array]]:
        """The terms of a block, each with its arguments and its atom's gradient."""
        terms = self.program.blocks[index].terms
        return zip(terms, self.arguments[index], self.slopes[index], strict=True)

    @cached_property
    def z_noise(self) -> list[Array]:
        return [
            np.zeros(1) if block.is_sum else EPS * check.argument_terms(block, self.x)
            for block in self.program.blocks
        ]

    def gradient(self, ys: Sequence[Array]) -> Array:
        """The gradient of the Lagrangian; not finite outside the domain."""
        total = np.zeros(len(self.x))
        for index, (block, y) in enumerate(zip(self.program.blocks, ys, strict=True)):
            total += block.rows.adjoint(y)
            for term, _, slopes in self.terms(index):
                total += term.rows.adjoint(slopes * term.pull(y).repeat(term.atom.width))
        return total

    def gradient_rounding(self, ys: Sequence[Array]) -> Array:
        """The noise in each entry of `gradient`, for exact arguments."""
        total = np.zeros(len(self.x))
        for index, (block, y) in enumerate(zip(self.program.blocks, ys, strict=True)):
            total += block.rows.adjoint_terms(mx.by_group(np.abs(y), block.atom.width))
            for term, _, slopes in self.terms(index):
                total += term.rows.adjoint_terms(slopes * term.pull(y).repeat(term.atom.width))
        return EPS * total

    def jacobian(self, index: int) -> Rows:
        return jacobian(self.program.blocks[index], self.slopes[index])

    def curvatures(self, ys: Sequence[Array]) -> list[tuple[Transform, Rows]]:
        """Maps C and rows A, with the Hessian of the Lagrangian the sum of (CA)ᵀ(CA)."""
        return [
            (term.atom.curvature(argument, term.pull(y)), term.rows)
            for index, y in enumerate(ys)
            if y.any()
            for term, argument, _ in self.terms(index)
        ]


def jacobian(block: Block, slopes: Sequence[Array]) -> Rows:
    """The derivative of a block's argument, where its terms' atoms have these gradients."""
    if not block.terms:
        return block.rows.expanded()

    def times(chain: Matrix, matrix: Matrix, columns: int) -> Matrix:
        if columns == 1:
            return chain @ matrix
        parts = matrix.T @ mx.dense(chain).T.reshape(matrix.shape[0], -1)
        return parts.reshape(-1, chain.shape[0]).T

    main, magnitude = block.rows.main, block.rows.sizes
    for term, slope in zip(block.terms, slopes, strict=True):
        chain, rows = term.chain(slope), term.rows
        main = mx.add(main, times(chain, rows.main, rows.columns))
        magnitude = mx.add(magnitude, times(abs(chain), rows.sizes, rows.columns))
    return Rows(main, block.rows.shift, 1, 0.0, magnitude, block.rows.origin)
