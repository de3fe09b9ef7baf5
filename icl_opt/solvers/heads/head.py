"""A program whose terms are smooth and treat all columns of the unknowns alike."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from icl_opt.atoms import Kink, LogSumExp, Power
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.program import Block, Program, Term

# More bounds than this are no few.
_BOUNDS = 200
# Up to this many rows of unknowns, their Gram matrix is cheap to factor.
_FEATURES = 5000
# With fewer unknowns than this, a smooth program's whole Hessian is as cheap.
_UNKNOWNS = 1000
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
    is_singular = atom.restricted or (isinstance(atom, Power) and atom.p != 2)
    has_shape = atom.width == 1 or (atom == LogSumExp(columns) and columns > 1)
    return has_shape and not is_singular and term.rows.columns == columns


class Part:
    """One term of a block whose first row is the function number `first`."""

    def __init__(self, term: Term, first: int) -> None:
        self.atom, self.rows, self._own, self._first = term.atom, term.rows, term.weights, first
        self._gram: tuple[Array, Array] | None = None

    def pull(self, y: Array) -> Array:
        """The weight of each group, for the multipliers of the cost and the bounds."""
        return self._own.T @ y[self._first : self._first + self._own.shape[0]]

    @cached_property
    def users(self) -> list[tuple[int, Array]]:
        """The functions that it enters, each with its weights."""
        rows = enumerate(mx.dense(self._own), self._first)
        return [(place, weights) for place, weights in rows if weights.any()]

    @cached_property
    def single(self) -> tuple[Matrix, Array]:
        """The rows in single precision, each column in its own unit; and those units."""
        units = mx.nonzero(mx.column_norms(self.rows.main))
        return mx.scale_columns(self.rows.main, 1 / units).astype(np.float32), units

    def gram(self, weights: Array) -> Array:
        """XᵀDX. It is kept, since the weights of a square change only by a factor."""
        shares = weights / (total := weights.sum() or 1.0)
        if self._gram is None or not np.allclose(self._gram[0], shares, rtol=1e-12, atol=0):
            root = mx.scale_rows(np.sqrt(shares), self.rows.main)
            self._gram = shares, mx.dense(root.T @ root)
        return total * self._gram[1]


class Head:
    """The cost, as function 0, and the functions that must be at most 0."""

    def __init__(self, program: Program) -> None:
        self.program, self.columns = program, program.terms[0].rows.columns
        self.count = 1 + sum(len(block.rows) for block in program.constraints)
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

    def at(self, x: Array) -> Point:
        return Point(self, x, [part.rows.at(x) for part in self.parts])


class Point:
    """A head at x, where its terms have the arguments `zs`."""

    def __init__(self, head: Head, x: Array, zs: list[Array]) -> None:
        self.head, self.x, self.zs = head, x, zs

    @cached_property
    def values(self) -> Array:
        values = self.head.linear @ self.x + self.head.constants
        for part, z in zip(self.head.parts, self.zs, strict=True):
            own = part.atom.value(z)
            for place, weights in part.users:
                values[place] += weights @ own
        return values

    @cached_property
    def slopes(self) -> list[Array]:
        return [part.atom.gradient(z) for part, z in zip(self.head.parts, self.zs, strict=True)]

    def _weighted(self) -> Iterator[tuple[int, int, Array]]:
        for index, (part, slopes) in enumerate(zip(self.head.parts, self.slopes, strict=True)):
            for place, weights in part.users:
                yield index, place, slopes * weights.repeat(part.atom.width)

    @cached_property
    def gradients(self) -> Array:
        """That of each function, as a row."""
        gradients = self.head.linear.copy()
        for index, place, slopes in self._weighted():
            gradients[place] += self.head.parts[index].rows.adjoint(slopes)
        return gradients

    def rates(self, dx: Array, dzs: list[Array]) -> Array:
        """The slope of each function along dx, which changes the arguments by `dzs`."""
        rates = self.head.linear @ dx
        for index, place, slopes in self._weighted():
            rates[place] += slopes @ dzs[index]
        return rates

    def moved(self, dx: Array, dzs: list[Array], length: float) -> Point:
        zs = [z + length * dz for z, dz in zip(self.zs, dzs, strict=True)]
        return Point(self.head, self.x + length * dx, zs)
