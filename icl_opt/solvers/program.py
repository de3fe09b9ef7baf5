"""A convex program as arrays: a sum of blocks, each an atom of a convex vector function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from icl_opt.atoms import Kink, Nonsmooth, Smooth
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows, members


@dataclass(frozen=True)
class Term:
    """`weights @ atom(rows)`, with one row of nonnegative weights for each row of its block."""

    atom: Smooth
    rows: Rows
    weights: Matrix

    def take(self, groups: Array) -> Term:
        if len(groups) == self.weights.shape[1]:
            return self
        rows = self.rows.take(members(groups, self.atom.width))
        return Term(self.atom, rows, self.weights[:, groups])

    def pull(self, y: Array) -> Array:
        """The weight of each group, when the block's rows have the multipliers `y`."""
        return self.weights.T @ y

    def chain(self, slopes: Array) -> Matrix:
        """The derivative of the block's rows by the arguments, given the atom's `slopes`."""
        groups = np.arange(len(slopes)) // self.atom.width
        return mx.scale_columns(
            self.weights[:, groups] if self.atom.width > 1 else self.weights, slopes
        )


@dataclass(frozen=True)
class Block:
    """`atom(rows + terms)`. Only a plain sum and an inequality may have terms.

    Attributes:
        labels: For each row, the number of the constraint whose multiplier is wanted, or −1.
        inherited: Whether it comes unchanged from the set that is being minimized over.
    """

    atom: Nonsmooth
    rows: Rows
    terms: tuple[Term, ...] = ()
    labels: Array | None = None
    inherited: bool = False

    @property
    def is_sum(self) -> bool:
        return isinstance(self.atom, Kink) and self.atom.is_linear

    @property
    def is_equality(self) -> bool:
        return isinstance(self.atom, Kink) and self.atom.is_equality

    @property
    def is_curved(self) -> bool:
        return self.atom.curved or (self.atom.is_constraint and bool(self.terms))

    def all_rows(self) -> Iterator[Rows]:
        yield self.rows
        yield from (term.rows for term in self.terms)

    def take(self, groups: Array) -> Block:
        index = members(groups, self.atom.width)
        if len(index) == len(self.rows):
            return self
        terms = [replace(term, weights=term.weights[index]) for term in self.terms]
        terms = [term.take(np.flatnonzero(term.pull(np.ones(len(index))))) for term in terms]
        return Block(
            self.atom.take(groups),
            self.rows.take(index),
            tuple(term for term in terms if len(term.rows)),
            None if self.labels is None else self.labels[index],
            self.inherited,
        )

    def with_rows(self, change: Callable[[Rows], Rows]) -> Block:
        terms = tuple(replace(term, rows=change(term.rows)) for term in self.terms)
        return replace(self, rows=change(self.rows), terms=terms)

    def at(self, w: Array, u: Array | None = None) -> Array:
        """The argument of the atom."""
        z = self.rows.at(w, u)
        with np.errstate(all="ignore"):
            for term in self.terms:
                z = z + term.weights @ term.atom.value(term.rows.at(w, u))
        return z

    def expression(self, w: cp.Expression, u: cp.Expression | None = None) -> cp.Expression:
        """The argument of the atom, in CVXPY."""

        def affine(rows: Rows) -> cp.Expression:
            z = cp.Constant(rows.matrix) @ w + rows.shift
            return z if rows.extra is None else z + cp.Constant(rows.extra) @ u

        z = affine(self.rows)
        for term in self.terms:
            unit = float(np.median(np.hypot(term.rows.norms, term.rows.shift))) or 1.0
            z = z + cp.Constant(term.weights) @ term.atom.expression(affine(term.rows), unit)
        return z


@dataclass(frozen=True)
class Program:
    """Minimize the sum of `blocks` over `size` unknowns w and `extra` coordinates u.

    Attributes:
        confined: Whether its constraints may lack an interior. Those that only bound an extra
            coordinate from below always have one.
        root: For a lone norm, which is minimized through its p-th power s: the numbers
            (p, weight, constant) that make its value weight·s**(1/p) + constant.
        doubts: Close calls that were made in writing it down.
    """

    size: int
    extra: int = 0
    blocks: tuple[Block, ...] = ()
    confined: bool = False
    root: tuple[float, float, float] | None = None
    doubts: tuple[str, ...] = ()

    @property
    def costs(self) -> tuple[Block, ...]:
        return tuple(block for block in self.blocks if not block.atom.is_constraint)

    @property
    def constraints(self) -> tuple[Block, ...]:
        return tuple(block for block in self.blocks if block.atom.is_constraint)

    @property
    def nbytes(self) -> int:
        weights = sum(mx.nbytes(term.weights) for block in self.blocks for term in block.terms)
        return weights + sum(rows.nbytes for rows in self.all_rows())

    def all_rows(self) -> Iterator[Rows]:
        for block in self.blocks:
            yield from block.all_rows()

    def with_blocks(self, blocks: tuple[Block, ...] | list[Block]) -> Program:
        kept = tuple([block for block in blocks if len(block.rows)])
        return Program(self.size, self.extra, kept, self.confined, self.root, self.doubts)

    def with_rows(self, change: Callable[[Rows], Rows], **sizes: int) -> Program:
        blocks = tuple(block.with_rows(change) for block in self.blocks)
        size, extra = sizes.get("size", self.size), sizes.get("extra", self.extra)
        return replace(self, size=size, extra=extra, blocks=blocks)

    def joined(self, other: Program) -> Program:
        """This program's blocks and then the other's, each with its own extra coordinates."""
        total = self.extra + other.extra
        first = self.with_rows(lambda rows: rows.placed(0, total)).blocks
        second = other.with_rows(lambda rows: rows.placed(self.extra, total)).blocks
        return Program(self.size, total, first + second, other.confined, other.root)

    def trimmed(self) -> Program:
        """The program without the extra coordinates that nothing uses."""
        if not self.extra:
            return self
        used = np.zeros(self.extra, dtype=bool)
        for rows in self.all_rows():
            if rows.extra is not None:
                used[rows.extra.indices[rows.extra.data != 0]] = True
        if used.all():
            return self

        def trim(rows: Rows) -> Rows:
            if rows.extra is None:
                return rows
            return replace(rows, extra=rows.extra[:, np.flatnonzero(used)] if used.any() else None)

        return self.with_rows(trim, extra=int(used.sum()))

    def cost(self, w: Array, u: Array | None = None) -> float:
        """The sum that is minimized; see `value`."""
        kinks = [(b.atom, b.at(w, u)) for b in self.costs if isinstance(b.atom, Kink)]
        return float(sum(atom.value(z).sum() for atom, z in kinks))

    def value(self, cost: float) -> float:
        """The declared objective where the minimized sum is `cost`."""
        if self.root is None:
            return cost
        p, weight, constant = self.root
        return weight * max(cost, 0.0) ** (1 / p) + constant

    def value_slope(self, cost: float) -> float:
        """The derivative of `value`, which converts multipliers."""
        if self.root is None:
            return 1.0
        p, weight, _ = self.root
        return weight / p * cost ** (1 / p - 1) if cost > 0 else 0.0


def plain_sum(size: int, *terms: Term, linear: Array | None = None) -> Block:
    """The cost that adds up `terms` and `linear @ w`."""
    main = np.zeros((1, size)) if linear is None else linear[None, :]
    return Block(Kink.linear(), Rows(main, np.zeros(1)), terms)
