"""A program whose terms are smooth and treat all columns of the unknowns alike."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from icl_opt.atoms import SQUARE, Kink, LogSumExp
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program, Term

# More bounds than this are no few.
_BOUNDS = 200
# Up to this many rows of unknowns, their Gram matrix is cheap to factor.
_FEATURES = 5000
# With fewer unknowns than this, a smooth program's whole Hessian is as cheap.
_UNKNOWNS = 200
# With fewer entries of data than this, times the columns, so are the general stages for bounds.
_ENTRIES = 200_000


def suits(program: Program) -> bool:
    """Whether a program is a `Head`, and large enough to gain by it."""
    terms = program.terms
    if program.extra or not terms or not all(map(_is_sum_or_bound, program.blocks)):
        return False
    columns, bounds = terms[0].rows.columns, sum(len(b.rows) for b in program.constraints)
    if not all(_is_plain(term, columns) for term in terms) or bounds > _BOUNDS:
        return False
    features, entries = program.size // columns, sum(term.rows.main.size for term in terms)
    if features > _FEATURES or (columns == 1 and entries < features**2):
        return False
    return (columns > 1 and program.size > _UNKNOWNS) or (
        bounds > 0 and entries * columns > _ENTRIES
    )


def _is_sum_or_bound(block: Block) -> bool:
    return block.is_sum or (block.is_curved and isinstance(block.atom, Kink))


def _is_plain(term: Term, columns: int) -> bool:
    """Whether Newton's method suits a term everywhere, and it has these columns."""
    atom = term.atom
    has_shape = atom.width == 1 or (isinstance(atom, LogSumExp) and atom.width == columns > 1)
    return has_shape and atom.is_regular and term.rows.columns == columns


class Part:
    """One term of a block whose first row is the function number `first`."""

    def __init__(self, term: Term, first: int) -> None:
        self.atom, self.rows, self._own, self._first = term.atom, term.rows, term.weights, first

    def pull(self, y: Array) -> Array:
        """The weight of each group, for the multipliers of the cost and the bounds."""
        return sum((y[place] * own for place, own in self.users), np.zeros(self._own.shape[1]))

    @cached_property
    def users(self) -> list[tuple[int, Array]]:
        """The functions that it enters, each with its weights."""
        rows = enumerate(mx.dense(self._own), self._first)
        return [(place, weights) for place, weights in rows if weights.any()]

    @cached_property
    def is_square(self) -> bool:
        """Whether it is a sum of squares that enters one function, and weighs all columns alike."""
        if self.atom != SQUARE or len(self.users) != 1:
            return False
        weights = self.users[0][1].reshape(-1, self.rows.columns)
        return bool(np.all(weights == weights[:, :1]))

    @cached_property
    def hessian(self) -> Array:
        """For such squares, that on one column."""
        return self.gram(2 * self.users[0][1][:: self.rows.columns])

    def gram(self, weights: Array) -> Array:
        root = mx.scale_rows(np.sqrt(weights), self.rows.main)
        return mx.dense(root.T @ root)


class Head:
    """The cost, as function 0, and the functions that must be at most 0.

    Attributes:
        hard: How many of those, from the first, are the region's. A margin raises only the others.
    """

    def __init__(self, program: Program, hard: int = 0) -> None:
        self.program, self.hard, self.columns = program, hard, program.terms[0].rows.columns
        self.count = 1 + sum(len(block.rows) for block in program.constraints)
        self.is_soft = np.arange(self.count) > hard
        self.linear, self.constants = np.zeros((self.count, program.size)), np.zeros(self.count)
        self.parts: list[Part] = []
        self._places, start = [], 1
        for block in program.blocks:
            first = 0 if block.is_sum else start
            self._places.append(slice(first, first + len(block.rows)))
            self.linear[self._places[-1]] += mx.dense(block.rows.matrix)
            self.constants[self._places[-1]] += block.rows.shift
            self.parts += [Part(term, first) for term in block.terms]
            start += 0 if block.is_sum else len(block.rows)

    def split(self, y: Array) -> list[Array]:
        """One number for each function, as an array for each block."""
        return [y[place] for place in self._places]


class Point:
    """A head at x, with the arguments `zs` of its terms."""

    def __init__(self, head: Head, x: Array) -> None:
        self.head, self.x = head, x
        self.zs = {part: part.rows.at(x) for part in head.parts}
        self.slopes = {part: part.atom.gradient(z) for part, z in self.zs.items()}

    @cached_property
    def values(self) -> Array:
        values = self.head.linear @ self.x + self.head.constants
        for part, z in self.zs.items():
            own = part.atom.value(z)
            for place, weights in part.users:
                values[place] += weights @ own
        return values

    @cached_property
    def gradients(self) -> Array:
        """That of each function, as a row."""
        gradients = self.head.linear.copy()
        for part, slopes in self.slopes.items():
            for place, weights in part.users:
                gradients[place] += part.rows.adjoint(slopes * weights.repeat(part.atom.width))
        return gradients
