"""Collecting the atoms and constraints of a declaration, and writing them as a `Program`.

Each nonlinear atom stands in its parent as new columns. At the end an atom that enters the cost or
an inequality becomes a term of it. One that enters another atom is lifted: its columns stay, as
extra coordinates that bound it from above, which the rules of DCP make equivalent.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import (
    SQUARE,
    Huber,
    Kink,
    LogSumExp,
    Nonsmooth,
    Norm,
    Power,
    SecondOrder,
    Smooth,
)
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.congruence import triangle
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import LOSS, Rows, numbered, stack_rows
from icl_opt.modeling.lowering.affine import Affine, assemble, interleave
from icl_opt.program import Block, Program, Term

# More uses of one atom than this are stacked, to keep loops short. Fewer stay apart, so that each
# is scaled on its own and its data are not copied.
_APART = 24

# A bound on more entries than this keeps its rows shared between the columns of the unknowns.
_SHARED = 20_000


class Slopes(NamedTuple):
    """The entrywise atom max(low·z, high·z)."""

    low: float
    high: float


@dataclass(frozen=True)
class Use:
    """An atom applied to an argument. Its values are the created columns from `offset` on.

    Attributes:
        roundings: The error of an argument that is a `Rows.factor`; 0 for declared data.
    """

    atom: Smooth | Slopes
    argument: Affine
    offset: int
    count: int
    origin: int
    roundings: float = 0.0

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.count)


class Builder:
    """What the rules write to.

    Attributes:
        size: The number of unknowns.
        columns: The number of columns that a matrix of unknowns may share its rows over.
        pads: Whether a smooth atom of some of those columns is padded to all of them.
        differentiable: Whether the objective is known to be so.
        may_add: Whether an affine operation may bring extra coordinates.
        has_added: Whether one has.
        part: The place in an origin of the rows that atoms bring at present; see `LOSS`.
    """

    def __init__(self, size: int, columns: int, pads: bool = False) -> None:
        self.size, self.columns, self.pads, self.created = size, columns, pads, 0
        self.uses: dict[int, Use] = {}
        self.inequalities: list[tuple[Affine, int]] = []
        self.equalities: list[tuple[Affine, int]] = []
        self.cones: list[tuple[Nonsmooth, tuple[Affine, int]]] = []
        self.part, self.may_add, self.has_added = LOSS, True, False
        self.constrained, self.differentiable = False, True
        self.doubts: list[str] = []
        self._extra = np.zeros(0, dtype=int)

    def fresh(self, shape: tuple[int, ...]) -> Affine:
        """New extra coordinates."""
        result = Affine.columns(shape, True, self.created)
        self.created += result.size
        return result

    def symmetric(self, order: int) -> Affine:
        """New extra coordinates, as a symmetric matrix."""
        count = math.comb(order + 1, 2)
        return self.fresh((count,)).gather(triangle(count).places)

    def apply(self, atom: Smooth | Slopes, argument: Affine, roundings: float = 0.0) -> Affine:
        """The atom's values: entrywise, or one for each run of its width."""
        if self.pads and (values := self._apply_padded(atom, argument, roundings)) is not None:
            return values
        return self._apply(atom, argument, roundings)

    def _apply_padded(
        self, atom: Smooth | Slopes, argument: Affine, roundings: float
    ) -> Affine | None:
        if isinstance(atom, Slopes) or not atom.is_regular:
            return None
        if (found := argument.padded(self.columns)) is None:
            return None
        whole, places = found
        if atom.width == 1:
            return self._apply(atom, whole, roundings).gather(places)
        groups = places.reshape(-1, atom.width)
        is_by_rows = np.array_equal(groups // self.columns, np.indices(groups.shape)[0])
        if not (isinstance(atom, LogSumExp) and is_by_rows):
            return None
        absent = np.delete(np.arange(self.columns), groups[0])
        return self._apply(LogSumExp(self.columns, tuple(absent.tolist())), whole, roundings)

    def _apply(self, atom: Smooth | Slopes, argument: Affine, roundings: float) -> Affine:
        width = 1 if isinstance(atom, Slopes) else atom.width
        shape = argument.shape if width == 1 else (argument.size // width,)
        if self._adds_up_atoms(argument):  # by the rules of DCP, the atom increases with it
            top = self.fresh(argument.shape)
            self.at_most_zero(argument.minus(top))
            argument = top
        self.uses[self.created] = Use(
            atom, argument, self.created, math.prod(shape), self.part, roundings
        )
        return self.fresh(shape)

    def bound(self, values: Affine) -> Affine:
        """`values` if they hold no atom, and else extra coordinates above them."""
        touched = self._touched([values])
        if not any(
            ((use.span.start <= touched) & (touched < use.span.stop)).any()
            for use in self.uses.values()
        ):
            return values
        result = self.fresh(values.shape)
        self.at_most_zero(values.minus(result))
        return result

    def _adds_up_atoms(self, values: Affine) -> bool:
        """Whether convex `values` have fewer entries than the smooth atoms that they hold, and so
        take fewer extra coordinates to lift."""
        if not any(piece.created for piece in values.pieces):
            return False
        smooth = [use for use in self.uses.values() if not isinstance(use.atom, Slopes)]
        if not smooth:
            return False
        weights = self._created([values])[:, _columns(smooth)]
        return bool(np.count_nonzero(mx.column_norms(weights)) > values.size and weights.min() >= 0)

    def origin(self, values: Affine) -> tuple[Use, float] | None:
        """The use that `values` are one multiple of, in order, and that multiple."""
        if len(values.pieces) != 1 or values.shift.any():
            return None
        piece = values.pieces[0]
        if piece.created and piece.is_plain and piece.offset in self.uses:
            return self.uses[piece.offset], float(piece.scale)
        return None

    def at_most_zero(self, values: Affine, declared: int | None = None) -> None:
        """Require `values ≤ 0`. `declared` numbers the constraint whose own rows they are."""
        self.inequalities.append((values, self.part if declared is None else declared))

    def zero(self, values: Affine, declared: int | None = None) -> None:
        self.equalities.append((values, self.part if declared is None else declared))

    def nonnegative(self, values: Affine) -> None:
        """Require an atom's argument to be in its domain."""
        self.constrained = True
        self.at_most_zero(values.times(-1.0))

    def in_cone(self, cone: Nonsmooth, values: Affine, declared: int | None = None) -> None:
        self.differentiable = False
        self.cones.append((cone, (values, self.part if declared is None else declared)))

    def finish(self, objective: Affine) -> Program:
        objective, root = self._unwrap(objective)
        if (program := self._lone_term(objective, root)) is not None:
            return program
        cost, known = self._created([objective]), self.created
        direct = self._lift(mx.dense(cost)[0] != 0)
        cost = cost if known == self.created else self._created([objective])
        keep = np.ones(self.created, dtype=bool)
        for use in self.uses.values():
            keep[use.span] = False
        self._extra = np.flatnonzero(keep)

        smooth = [use for use in direct if not isinstance(use.atom, Slopes)]
        total = self._function(Kink.linear(), [(objective, LOSS)], cost, smooth)
        if any(piece.terms is not None for piece in objective.pieces):  # such as −yᵀX
            sizes = objective._replace(pieces=tuple(p.magnitude() for p in objective.pieces))
            total = replace(total, rows=replace(total.rows, magnitude=self._stacked([sizes]).main))
        blocks = [total]
        for uses in _batches([use for use in direct if isinstance(use.atom, Slopes)]):
            weights = mx.dense(cost[:, _columns(uses)])[0]
            low, high = uses[0].atom  # type: ignore[misc]
            block = Block(Kink(low * weights, high * weights), self._rows(uses).expanded())
            blocks.append(block.take(np.flatnonzero(weights)))
        blocks += self._inequality_blocks(smooth)
        if self.equalities:
            rows = self._plain(self.equalities)
            blocks.append(Block(Kink.zero(len(rows)), rows))
        grouped: dict[object, list[tuple[Nonsmooth, tuple[Affine, int]]]] = defaultdict(list)
        for place, (cone, values) in enumerate(self.cones):
            grouped[cone if isinstance(cone, SecondOrder) else place].append((cone, values))
        for cones in grouped.values():
            blocks.append(Block(cones[0][0], self._plain([values for _, values in cones])))
        program = Program(
            self.size, len(self._extra), (), self.constrained, root, tuple(self.doubts)
        )
        return program.with_blocks(blocks).trimmed()[0]

    def _lone_term(
        self, objective: Affine, root: tuple[float, float, float] | None
    ) -> Program | None:
        """The short way for one smooth atom of the unknowns, which long streams consist of."""
        if len(self.uses) != 1 or len(objective.pieces) != 1 or self.inequalities or self.cones:
            return None
        (use,), (piece,) = self.uses.values(), objective.pieces
        if self.equalities or not piece.created or not isinstance(use.atom, Power | Huber):
            return None
        weights = mx.dense(piece.matrix())
        is_whole = weights.shape[1] == use.count == self.created and piece.sources is None
        if not (is_whole and weights.all()):
            return None
        term = Term(use.atom, self._rows([use]), weights)
        block = Block(
            Kink.linear(), Rows.declared(np.zeros((1, self.size)), objective.shift), (term,)
        )
        return Program(self.size, 0, (block,), False, root, tuple(self.doubts))

    def _unwrap(self, objective: Affine) -> tuple[Affine, tuple[float, float, float] | None]:
        """A lone norm has the minimizers of its p-th power, which is smooth."""
        found = self.origin(objective._replace(shift=np.zeros(1)))
        if found is None or not isinstance(found[0].atom, Norm) or found[1] <= 0:
            return objective, None
        p, self.differentiable = found[0].atom.p, False
        powers = self.apply(Power(p), found[0].argument).total()
        return powers, (p, found[1], float(objective.shift[0]))

    def _touched(self, parts: Sequence[Affine]) -> Array:
        """The created columns that enter `parts`."""
        if not any(piece.created for part in parts for piece in part.pieces):
            return np.zeros(0, dtype=int)
        return np.flatnonzero(mx.column_norms(self._created(parts)))

    def _created(self, parts: Sequence[Affine]) -> Matrix:
        return assemble(parts, True, self.created)

    def _lift(self, costed: Array) -> list[Use]:
        """Give extra coordinates to the uses that need them, and return those that remain."""
        bounded, nested = np.zeros((2, self.created), dtype=bool)
        bounded[self._touched([values for values, _ in self.inequalities])] = True
        nested[self._touched([v for v, _ in [*self.equalities, *(c[1] for c in self.cones)]])] = (
            True
        )
        direct = []
        for use in reversed(list(self.uses.values())):
            atom, span = use.atom, use.span
            if not (costed[span].any() or bounded[span].any() or nested[span].any()):
                continue
            nested[self._touched([use.argument])] = True
            self.differentiable &= not isinstance(atom, Slopes | Norm)
            conic = isinstance(atom, Norm) and atom.p == 2
            if not (
                conic or nested[span].any() or (isinstance(atom, Slopes) and bounded[span].any())
            ):
                direct.append(use)
                continue
            del self.uses[use.offset]
            self.part = use.origin
            top, argument = Affine.columns((use.count,), True, use.offset), use.argument
            if isinstance(atom, Slopes):
                for slope in atom:
                    self.at_most_zero(argument.reshaped(top.shape).times(slope).minus(top))
            elif conic:
                groups = interleave(top, argument.reshaped((use.count, atom.width)))
                self.in_cone(SecondOrder(atom.width + 1), groups)
            else:
                offset = self.created
                self.at_most_zero(
                    self.apply(atom, argument, use.roundings).reshaped(top.shape).minus(top)
                )
                direct.append(self.uses[offset])
        return direct[::-1]

    def _plain(self, parts: Sequence[tuple[Affine, int]], created: Matrix | None = None) -> Rows:
        """The rows of `parts`, each of which comes with its place in an origin."""
        rows = self._stacked([values for values, _ in parts], created)
        origins = [numbered(place, np.arange(values.size)) for values, place in parts]
        return replace(rows, origin=np.concatenate(origins))

    def _stacked(self, parts: Sequence[Affine], created: Matrix | None = None) -> Rows:
        main = assemble(parts, False, self.size)
        if len(self._extra):
            created = self._created(parts) if created is None else created
            main = mx.beside(main, created[:, self._extra])
        return Rows.declared(main, np.concatenate([part.shift for part in parts]))

    def _rows(self, uses: Sequence[Use]) -> Rows:
        rows = self.rows([use.argument for use in uses])
        if roundings := max(use.roundings for use in uses):
            rows = Rows.factor(rows.main, rows.shift, rows.columns, roundings)
        if len(uses) == 1 and uses[0].origin == LOSS and rows.columns == self.columns:
            return rows
        samples = [np.indices(use.argument.shape or (1,))[0].ravel() for use in uses]
        origins = [numbered(use.origin, rows) for use, rows in zip(uses, samples, strict=True)]
        return replace(rows, origin=np.concatenate(origins))

    def rows(self, parts: Sequence[Affine]) -> Rows:
        """`parts`, one below the other, with their rows shared between columns if they can be."""
        if (
            self.columns > 1
            and not len(self._extra)
            and not any(p.created for part in parts for p in part.pieces)
        ):
            main = assemble(parts, False, self.size, self.columns)
            if main is not None and main.shape[0] * self.columns == sum(p.size for p in parts):
                return Rows.declared(
                    main, np.concatenate([part.shift for part in parts]), self.columns
                )
        return self._stacked(parts)

    def _function(
        self, atom: Kink, parts: Sequence[tuple[Affine, int]], created: Matrix, uses: Sequence[Use]
    ) -> Block:
        rows, terms = self._plain(parts, created), []
        entered = mx.column_norms(created) > 0
        for batch in _batches([use for use in uses if entered[use.span].any()]):
            smooth, columns = batch[0].atom, _columns(batch)
            weights = mx.cheapest(created[:, columns])
            assert isinstance(smooth, Smooth)
            term = Term(smooth, self._rows(batch), weights)
            is_kept = self.pads and term.rows.columns > 1
            terms.append(term if is_kept else term.take(np.flatnonzero(entered[columns])))
        return Block(atom, rows, tuple(terms))

    def _inequality_blocks(self, uses: Sequence[Use]) -> list[Block]:
        if not self.inequalities:
            return []
        parts = [values for values, _ in self.inequalities]
        count = sum(values.size for values in parts)
        block = self._function(
            Kink.nonpositive(count), self.inequalities, self._created(parts), uses
        )
        if all(rows.main.size * rows.columns <= _SHARED for rows in block.all_rows()):
            block = _squares_stacked(block.with_rows(Rows.expanded))
        curved = np.zeros(count, dtype=bool)
        for term in block.terms:
            curved |= term.weights @ np.ones(term.weights.shape[1]) > 0
        return [block.take(np.flatnonzero(kind)) for kind in (~curved, curved) if kind.any()]


def _squares_stacked(block: Block) -> Block:
    """The block with its small sums of squares in one term, each scaled to rows of length 1."""
    small = [
        t
        for t in block.terms
        if t.atom == SQUARE and 0 < t.rows.main.size <= mx.SMALL and t.rows.norms.any()
    ]
    if len(small) < 2:
        return block
    sizes = [mx.largest(term.rows.norms) for term in small]
    rows = [t.rows.scaled(np.full(len(t.rows), 1 / s)) for t, s in zip(small, sizes, strict=True)]
    weights = mx.stack([(t.weights * s**2).T for t, s in zip(small, sizes, strict=True)]).T
    others = [term for term in block.terms if not any(term is one for one in small)]
    return replace(block, terms=(Term(SQUARE, stack_rows(rows), mx.cheapest(weights)), *others))


def _batches(uses: Sequence[Use]) -> list[list[Use]]:
    alike: dict[object, list[Use]] = defaultdict(list)
    for use in uses:
        is_single = isinstance(use.atom, Smooth) and use.atom.is_single
        alike[use.offset if is_single else use.atom].append(use)
    return [
        batch
        for group in alike.values()
        for batch in ([group] if len(group) > _APART else [[use] for use in group])
    ]


def _columns(uses: Sequence[Use]) -> Array:
    return np.concatenate([np.arange(use.offset, use.offset + use.count) for use in uses])
