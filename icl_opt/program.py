"""A convex program as arrays: a sum of blocks, each an atom of a convex vector function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.atoms import Homogeneous, Kink, LogDet, LogSumExp, Nonsmooth, Semidefinite, Smooth
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import null_space
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows, members, stack_rows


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

    @property
    def is_padded(self) -> bool:
        """Whether it has rows that count for nothing, so that the others stay shared."""
        is_partial = isinstance(self.atom, LogSumExp) and bool(self.atom.absent)
        return is_partial or (self.rows.columns > 1 and not mx.column_norms(self.weights).all())

    def unpadded(self) -> Term:
        term = self.take(np.flatnonzero(mx.column_norms(self.weights)))
        if not (isinstance(term.atom, LogSumExp) and term.atom.absent):
            return term
        index = np.flatnonzero(np.tile(term.atom.is_present, term.weights.shape[1]))
        return Term(LogSumExp(int(term.atom.is_present.sum())), term.rows.take(index), term.weights)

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
    """`atom(rows + terms)`. Only a plain sum and an inequality may have terms."""

    atom: Nonsmooth
    rows: Rows
    terms: tuple[Term, ...] = ()

    @staticmethod
    def equations(rows: Rows) -> Block:
        return Block(Kink.zero(len(rows)), rows)

    @staticmethod
    def inequalities(rows: Rows) -> Block:
        """`rows ≤ 0`."""
        return Block(Kink.nonpositive(len(rows)), rows)

    @staticmethod
    def semidefinite(rows: Rows) -> Block:
        """The rows are a semidefinite matrix. One of order 1 is an inequality."""
        if len(rows) > 1:
            return Block(Semidefinite(len(rows)), rows)
        return Block.inequalities(rows.negated())

    @property
    def is_sum(self) -> bool:
        return isinstance(self.atom, Kink) and self.atom.is_linear

    @property
    def is_equality(self) -> bool:
        return isinstance(self.atom, Kink) and self.atom.is_equality

    @property
    def is_inequality(self) -> bool:
        """Whether it is `rows + terms ≤ 0`, entry by entry."""
        return self.atom.is_constraint and not (self.atom.curved or self.is_equality)

    @property
    def is_curved(self) -> bool:
        return self.atom.curved or (self.atom.is_constraint and bool(self.terms))

    @property
    def has_rays(self) -> bool:
        """Whether a face of it can be a ray or a cone whose direction must be computed."""
        return self.is_curved or any(isinstance(t.atom, Homogeneous) for t in self.terms)

    def all_rows(self) -> Iterator[Rows]:
        yield self.rows
        yield from (term.rows for term in self.terms)

    def groups_with(self, test: Callable[..., Array], *arguments: object) -> Array:
        """Which groups have a row, of their own or of a term, that the test marks."""
        marks = test(self.rows, *arguments).astype(bool)
        for term in self.terms:
            own = mx.group_maxima(1.0 * test(term.rows, *arguments), term.atom.width)
            marks |= term.weights @ own > 0
        return mx.group_maxima(marks, self.atom.width)

    def take(self, groups: Array) -> Block:
        index = members(groups, self.atom.width)
        if len(index) == len(self.rows):
            return self
        terms = [replace(term, weights=term.weights[index]) for term in self.terms]
        terms = [term.take(np.flatnonzero(term.pull(np.ones(len(index))))) for term in terms]
        kept = tuple(term for term in terms if len(term.rows))
        return Block(self.atom.take(groups), self.rows.take(index), kept)

    def with_rows(self, change: Callable[[Rows], Rows]) -> Block:
        terms = tuple(Term(term.atom, change(term.rows), term.weights) for term in self.terms)
        return Block(self.atom, change(self.rows), terms)

    def at(self, x: Array) -> Array:
        """The argument of the atom."""
        z = self.rows.at(x)
        with np.errstate(all="ignore"):
            for term in self.terms:
                z = z + term.weights @ term.atom.value(term.rows.at(x))
        return z

    def expression(self, x: cp.Expression) -> cp.Expression:
        """The argument of the atom, in CVXPY."""

        def affine(rows: Rows) -> cp.Expression:
            return cp.Constant(rows.matrix) @ x + rows.shift

        z = affine(self.rows)
        for term in self.terms:
            unit = float(np.median(np.hypot(term.rows.norms, term.rows.shift))) or 1.0
            z = z + cp.Constant(term.weights) @ term.atom.expression(affine(term.rows), unit)
        return z


@dataclass(frozen=True)
class Program:
    """Minimize the sum of `blocks` over x: `size` unknowns w, and then `extra` coordinates u.

    Attributes:
        constrained: Whether it has constraints beyond those that bound an extra coordinate from
            below. Only then can it be infeasible, or fail Slater's condition.
        root: For a lone norm, which is minimized through its p-th power s: the numbers
            (p, weight, constant) that make its value weight·s**(1/p) + constant.
        doubts: Close calls that were made in writing it down.
        metric: For a cost that is a squared distance, one row with the weight of each entry of x.
    """

    size: int
    extra: int = 0
    blocks: tuple[Block, ...] = ()
    constrained: bool = False
    root: tuple[float, float, float] | None = None
    doubts: tuple[str, ...] = ()
    metric: Rows | None = None

    @property
    def width(self) -> int:
        """The number of entries of x."""
        return self.size + self.extra

    @property
    def height(self) -> int:
        """The number of rows, those of the terms included."""
        return sum(map(len, self.all_rows()))

    @property
    def costs(self) -> tuple[Block, ...]:
        return tuple(block for block in self.blocks if not block.atom.is_constraint)

    @property
    def constraints(self) -> tuple[Block, ...]:
        return tuple(block for block in self.blocks if block.atom.is_constraint)

    @property
    def rules(self) -> Program:
        """The constraints alone."""
        return self.with_blocks(self.constraints)

    @property
    def equalities(self) -> Program:
        """The equations alone."""
        return self.with_blocks(block for block in self.blocks if block.is_equality)

    @property
    def terms(self) -> list[Term]:
        return [term for block in self.blocks for term in block.terms]

    @property
    def is_smooth(self) -> bool:
        """Whether it has no kink and no constraint."""
        return all(block.is_sum for block in self.blocks)

    @property
    def is_linear(self) -> bool:
        return all(isinstance(block.atom, Kink) and not block.terms for block in self.blocks)

    @property
    def is_curved(self) -> bool:
        return any(block.has_rays for block in self.blocks)

    @property
    def is_restricted(self) -> bool:
        """Whether some term is defined for positive arguments only."""
        return any(term.atom.restricted for term in self.terms)

    @property
    def has_determinant(self) -> bool:
        return any(isinstance(term.atom, LogDet) for term in self.terms)

    @property
    def is_padded(self) -> bool:
        return any(term.is_padded for term in self.terms)

    @property
    def nbytes(self) -> int:
        weights = sum(mx.nbytes(term.weights) for term in self.terms)
        return weights + sum(rows.nbytes for rows in self.all_rows())

    def all_rows(self) -> Iterator[Rows]:
        for block in self.blocks:
            yield from block.all_rows()

    def by_block(self, values: Array, owns: Callable[[Block], bool]) -> list[Array]:
        """One value for each row of the blocks that `owns` picks, split up; 0 for the others."""
        ends = np.cumsum([len(block.rows) * owns(block) for block in self.blocks])
        return [
            part if owns(block) else np.zeros(len(block.rows), values.dtype)
            for block, part in zip(self.blocks, np.split(values, ends), strict=False)
        ]

    def with_blocks(self, blocks: Iterable[Block]) -> Program:
        kept = tuple([block for block in blocks if len(block.rows)])
        facts = self.constrained, self.root, self.doubts
        return Program(self.size, self.extra, kept, *facts, self.metric)

    def with_rows(self, change: Callable[[Rows], Rows], **sizes: int) -> Program:
        blocks = tuple(block.with_rows(change) for block in self.blocks)
        size, extra = sizes.get("size", self.size), sizes.get("extra", self.extra)
        metric = None if self.metric is None else change(self.metric)
        return Program(size, extra, blocks, self.constrained, self.root, self.doubts, metric)

    def expanded(self) -> Program:
        """The program with no rows that are shared between columns."""
        is_shared = any(rows.columns > 1 for rows in self.all_rows())
        return self.with_rows(Rows.expanded) if is_shared else self

    def unpadded(self) -> Program:
        """The program with no padded term. Only the route for heads takes those."""
        return self.with_blocks(
            replace(block, terms=tuple(map(Term.unpadded, block.terms))) for block in self.blocks
        )

    def unshared(self) -> Program:
        """The program with no constraint whose columns share their rows."""
        if all(
            rows.columns == 1
            for block in self.constraints
            if block.terms
            for rows in block.all_rows()
        ):
            return self
        return self.with_blocks(
            b.with_rows(Rows.expanded) if b.is_curved else b for b in self.blocks
        )

    def placed(self, places: Array, size: int, extra: int) -> Program:
        """The program with the entries of its x at `places` among those of a larger one."""
        width = size + extra

        def move(rows: Rows) -> Rows:
            count = rows.columns
            starts = places[::count] // count
            if width % count or not np.array_equal(members(starts, count), places):
                rows, count, starts = rows.expanded(), 1, places
            return rows.with_matrices(lambda m: mx.spread_columns(m, starts, width // count))

        if width == self.width and np.array_equal(places, np.arange(width)):
            return replace(self, size=size, extra=extra)
        return self.with_rows(move, size=size, extra=extra)

    def placed_head(self, places: Array, size: int) -> Program:
        """`placed`, for a head whose columns lie apart, as those of a stack do. Its rows stay
        shared between the runs of columns that lie together, unless a term needs whole rows."""
        count = max((rows.columns for rows in self.all_rows()), default=1)
        starts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
        run = int(np.gcd.reduce([count, size, *starts, *places[starts]]))
        run = run if all(term.atom.width == 1 for term in self.terms) else 1
        own = self.with_rows(lambda rows: rows.expanded(run))
        return own.placed(np.append(places, size + np.arange(self.extra)), size, self.extra)

    def joined(self, other: Program) -> Program:
        """This program's blocks and then the other's, each with its own extra coordinates."""
        total, own = self.extra + other.extra, np.arange(other.width)
        own[self.size :] += self.extra
        first = self.placed(np.arange(self.width), self.size, total)
        second = other.placed(own, self.size, total)
        return replace(second, blocks=first.blocks + second.blocks)

    def beside(self, other: Program) -> Program:
        """This program's blocks and then those of another, whose x is the start of this one's."""
        placed = other.placed(np.arange(other.width), self.size, self.extra)
        return replace(self, blocks=self.blocks + placed.blocks)

    def used(self) -> Array:
        """Which entries of x some row holds."""
        used = np.zeros(self.width, dtype=bool)
        for rows in self.all_rows():
            used |= np.repeat(mx.column_norms(rows.main) > 0, rows.columns)
        return used

    def trimmed(self) -> tuple[Program, Array]:
        """The program without the extra coordinates that nothing uses, and the entries kept."""
        if self.extra:
            kept = np.flatnonzero(self.used() | (np.arange(self.width) < self.size))
            if len(kept) < self.width:
                return self.with_rows(
                    lambda rows: rows.expanded().with_matrices(lambda m: m[:, kept]),
                    extra=len(kept) - self.size,
                ), kept
        return self, np.arange(self.width)

    def cost(self, x: Array) -> float:
        """The sum that is minimized; see `value`."""
        kinks = [(b.atom, b.at(x)) for b in self.costs if isinstance(b.atom, Kink)]
        return float(sum(atom.value(z).sum() for atom, z in kinks))

    def value(self, cost: float) -> float:
        """The declared objective where the minimized sum is `cost`."""
        if self.root is None:
            return cost
        p, weight, constant = self.root
        return weight * max(cost, 0.0) ** (1 / p) + constant

    def rise(self, cost: float, change: float) -> float:
        """How much the declared objective grows when the minimized sum grows by `change`."""
        return self.value(cost + change) - self.value(cost)

    def value_slope(self, cost: float) -> float:
        """The derivative of `value`, which converts multipliers."""
        if self.root is None:
            return 1.0
        p, weight, _ = self.root
        return weight / p * cost ** (1 / p - 1) if cost > 0 else 0.0


class Constraints(NamedTuple):
    """The linear equations and inequalities, each as one stack of rows, and the curved blocks."""

    equations: Rows
    inequalities: Rows
    curved: list[Block]

    @staticmethod
    def of(program: Program) -> Constraints:
        def stacked(blocks: list[Block]) -> Rows:
            parts = [block.rows for block in blocks]
            return stack_rows(parts or [Rows.none(program.width)])

        linear = [block for block in program.constraints if not block.is_curved]
        return Constraints(
            stacked([block for block in linear if block.is_equality]),
            stacked([block for block in linear if not block.is_equality]),
            [block for block in program.constraints if block.is_curved],
        )

    @property
    def linear(self) -> Constraints:
        return self._replace(curved=[])

    def independent(self, judge: Judge) -> Constraints:
        """The same constraints without the equations that others imply.

        Rounding can make dependent equations look independent. Their multipliers are then huge,
        and a row that they leave free seems stuck.
        """
        kept = null_space(self.equations, judge).independent
        return self._replace(equations=self.equations.take(kept))

    def program(self, like: Program) -> Program:
        blocks = Block.equations(self.equations), Block.inequalities(self.inequalities)
        return Program(like.size, like.extra).with_blocks([*blocks, *self.curved])


def plain_sum(size: int, *terms: Term, linear: Array | None = None) -> Block:
    """The cost that adds up `terms` and `linear @ w`."""
    main = np.zeros((1, size)) if linear is None else linear[None, :]
    return Block(Kink.linear(), Rows.declared(main), terms)
