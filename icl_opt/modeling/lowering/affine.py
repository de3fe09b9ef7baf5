"""Affine expressions as lazy sums of pieces, so that the user's matrices are not copied."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.tolerances import CANCELLED

# A sum of more pieces than this is merged, if it has only a few entries.
_PIECES, _FEW = 16, 100


class Piece(NamedTuple):
    """The entries `scale * (base @ v)[picks]`, for the `width` columns v from `offset` on.

    Attributes:
        created: Whether the columns are made by the lowering, or are the unknowns themselves.
        base: `None` for the identity. It acts on each of `columns` columns of v, read by rows.
            An identity has several only if v is a head; see `Affine.padded`.
        picks: `None` for all entries in order.
        terms: For a `base` that is one row of sums, the terms that each was summed from.
        sources: For a `base` with one column for each of a few entries of v, those entries. A piece
            of a large variable then costs only what it uses of it.
    """

    created: bool
    offset: int
    width: int
    base: Matrix | None = None
    columns: int = 1
    picks: Array | None = None
    scale: Array | float = 1.0
    terms: Array | None = None
    sources: Array | None = None

    def magnitude(self) -> Piece:
        """The same piece with the size of each entry, before any cancellation, in its place."""
        base = self.terms if self.terms is not None or self.base is None else abs(self.base)
        return self._replace(base=base, scale=np.abs(self.scale))

    @property
    def height(self) -> int:
        return self.width if self.base is None else self.base.shape[0] * self.columns

    @property
    def is_plain(self) -> bool:
        """Whether it is one multiple of its columns, in order."""
        return self.base is None and self.picks is None and not isinstance(self.scale, np.ndarray)

    @property
    def is_narrow(self) -> bool:
        """Whether it only picks a few of its columns."""
        return self.base is None and self.picks is not None and 2 * len(self.picks) < self.width

    def with_base(self, base: Matrix, columns: int = 1) -> Piece:
        """All of another `base` on the same columns."""
        return Piece(self.created, self.offset, self.width, base, columns, sources=self.sources)

    def entries(self) -> tuple[Array, Array]:
        index = np.arange(self.height) if self.picks is None else self.picks
        return index, self.scale if isinstance(self.scale, np.ndarray) else np.full(
            len(index), self.scale
        )

    def matrix(self) -> Matrix:
        """Its matrix over v, or over the `sources`."""
        if self.base is None:
            index, scale = self.entries()
            if len(index) * self.width <= 2000:
                return scale[:, None] * (index[:, None] == np.arange(self.width))
            parts = (scale.copy(), index.copy(), np.arange(len(index) + 1))
            return sp.csr_array(parts, shape=(len(index), self.width))
        return _scaled(mx.repeated(self.base, self.columns), self.picks, self.scale)

    def shared(self, columns: int) -> Matrix | None:
        """The matrix that acts alike on each of `columns` columns, if there is one."""
        if self.width % columns or (self.base is not None and self.columns != columns):
            return None
        rows, scale = None, self.scale
        if self.picks is not None:
            if len(self.picks) % columns:
                return None
            rows = self.picks[::columns] // columns
            if not np.array_equal(
                self.picks.reshape(-1, columns), rows[:, None] * columns + np.arange(columns)
            ):
                return None
        if isinstance(scale, np.ndarray):
            if not (scale.reshape(-1, columns) == scale[::columns, None]).all():
                return None
            scale = scale[::columns]
        return Piece(False, 0, self.width // columns, self.base, 1, rows, scale).matrix()


def _summed(piece: Piece) -> Array:
    row = np.bincount(*piece.entries(), minlength=piece.height)[None, :]
    if piece.base is None:
        return row
    return (piece.base.T @ row.reshape(-1, piece.columns)).reshape(1, -1)


def _scaled(matrix: Matrix, index: Array | None, scale: Array | float) -> Matrix:
    matrix = matrix if index is None else matrix[index]
    if isinstance(scale, np.ndarray):
        return mx.scale_rows(scale, matrix)
    return matrix if scale == 1 else scale * matrix


@lru_cache(maxsize=16)
def _numbers(size: int) -> Array:
    """0, 1, … A loop over the slices of a variable asks for the same ones at every turn."""
    numbers = np.arange(size)
    numbers.flags.writeable = False
    return numbers


class Affine(NamedTuple):
    """The sum of `pieces` and `shift`, with entries numbered by rows."""

    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]
    shift: Array

    @staticmethod
    def constant(value: Array) -> Affine:
        return Affine(value.shape, (), value.ravel())

    @staticmethod
    def columns(shape: tuple[int, ...], created: bool, offset: int) -> Affine:
        size = math.prod(shape)
        return Affine(shape, (Piece(created, offset, size),), np.zeros(size))

    @property
    def size(self) -> int:
        return len(self.shift)

    def positions(self) -> Array:
        return _numbers(self.size).reshape(self.shape)

    def reshaped(self, shape: tuple[int, ...]) -> Affine:
        return self._replace(shape=shape)

    def gather(self, positions: Array) -> Affine:
        """The entries at `positions`, in its shape."""
        index = positions.ravel()
        if len(index) == self.size and np.array_equal(index, np.arange(self.size)):
            return self.reshaped(positions.shape)
        pieces = tuple(
            piece._replace(
                picks=index if piece.picks is None else piece.picks[index],
                scale=piece.scale[index] if isinstance(piece.scale, np.ndarray) else piece.scale,
            )
            for piece in self.pieces
        )
        return Affine(positions.shape, pieces, self.shift[index])

    def broadcast(self, shape: tuple[int, ...]) -> Affine:
        if shape == self.shape:
            return self
        if math.prod(shape) == self.size:
            return self.reshaped(shape)
        return self.gather(np.broadcast_to(self.positions(), shape))

    def times(self, factors: Array | float) -> Affine:
        """The entrywise product with a number, or with one number for each entry."""
        if isinstance(factors, np.ndarray):
            factors = factors.ravel()
            factors = float(factors[0]) if (factors == factors[0]).all() else factors
        pieces = tuple(piece._replace(scale=piece.scale * factors) for piece in self.pieces)
        return Affine(self.shape, pieces, self.shift * factors)

    def plus(self, *others: Affine) -> Affine:
        shapes = {part.shape for part in (self, *others)}
        shape = self.shape if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        parts = [part.broadcast(shape) for part in (self, *others)]
        pieces = tuple(piece for part in parts for piece in part.pieces)
        total = Affine(shape, pieces, sum((part.shift for part in parts[1:]), parts[0].shift))
        # A recurrence would bring one more piece at each step, and go through them all.
        is_long = len(pieces) > _PIECES and total.size <= _FEW
        return total.merged() if is_long and all(p.terms is None for p in pieces) else total

    def merged(self) -> Affine:
        """The same with one piece on the unknowns, and one on the created columns."""
        pieces = []
        for piece in _joined([self]):
            used = np.flatnonzero(mx.row_counts((base := piece.matrix()).T))
            pieces.append(piece._replace(base=mx.cheapest(base[:, used]), sources=used))
        return self._replace(pieces=tuple(pieces))

    def minus(self, other: Affine) -> Affine:
        return self.plus(other.times(-1.0))

    def total(self) -> Affine:
        """The sum of all entries."""
        if self.size == 1:
            return self.reshaped(())
        pieces = []
        for piece in self.pieces:
            if piece.is_narrow:
                index, scale = piece.entries()
                pieces.append(piece.with_base(scale[None])._replace(sources=index))
                continue
            terms = _summed(piece.magnitude())
            row = piece.with_base(_without_cancelled(_summed(piece), terms))
            pieces.append(row if piece.base is None or piece.created else row._replace(terms=terms))
        return Affine((), tuple(pieces), np.array([self.shift.sum()]))

    def group_sums(self, width: int, shape: tuple[int, ...]) -> Affine:
        """The sum of each run of `width` entries."""
        if width == self.size:
            return self.total().reshaped(shape)
        groups = np.arange(self.size).reshape(*shape, width)
        if width * len(self.pieces) <= 64:
            first, *rest = (self.gather(groups[..., place]) for place in range(width))
            return first.plus(*rest)
        parts = (np.ones(self.size), np.arange(self.size), np.arange(0, self.size + 1, width))
        return self.mapped(sp.csr_array(parts), shape)

    def padded(self, columns: int) -> tuple[Affine, Array] | None:
        """For entries that are some columns of a matrix, in rows or transposed: all its `columns`,
        and a table of where these entries lie among them. Its rows can then be shared."""
        if not self.pieces or any(piece.columns != columns for piece in self.pieces):
            return None
        entries = [piece.entries() for piece in self.pieces]
        count = np.count_nonzero(np.bincount(entries[0][0] % columns))
        numbers = np.arange(self.size)
        for table in (
            () if self.size % count else (numbers.reshape(-1, count), numbers.reshape(count, -1).T)
        ):
            own, first = entries[0][0][table[0]] % columns, table[:, :1]
            if len(set(own)) == count and all(
                np.array_equal(index[table], index[first] - own[0] + own)
                and np.all(index[first] % columns == own[0])
                and np.all(scale[table] == scale[first])
                for index, scale in entries
            ):
                break
        else:
            return None
        places = np.empty(self.size, dtype=int)
        places[table] = columns * np.arange(len(table))[:, None] + own
        whole = self.gather(first.repeat(columns, axis=1))
        moves = np.tile(np.arange(columns) - own[0], len(table))
        pieces = tuple(piece._replace(picks=piece.entries()[0] + moves) for piece in whole.pieces)
        shift = mx.scattered(self.shift, places, whole.size)
        return Affine(whole.shape, pieces, shift), places.reshape(self.shape)

    def mapped(self, matrix: Matrix, shape: tuple[int, ...], columns: int = 1) -> Affine:
        """`matrix` times these entries, read as a matrix with `columns` columns."""
        count = next((piece.columns for piece in self.pieces if piece.base is None), 1)
        if count > columns and (found := self.padded(count)) is not None:
            whole, places = found[0], found[1].reshape(-1, columns)
            if np.array_equal(places // count, np.indices(places.shape)[0]):
                result = whole.mapped(matrix, (matrix.shape[0], count), count)
                return result.gather(result.positions()[:, places[0]]).reshaped(shape)
        pieces = []
        for piece in self.pieces:
            if piece.is_plain:
                pieces.append(piece._replace(base=matrix, columns=columns))
                continue
            if piece.is_narrow and columns == 1:
                index, scale = piece.entries()
                base = matrix if np.all(scale == 1) else mx.scale_columns(matrix, scale)
                pieces.append(piece.with_base(base)._replace(sources=index))
                continue
            inner = piece.shared(columns) if columns > 1 else None
            if inner is None:
                left, inner, count = mx.repeated(matrix, columns), piece.matrix(), 1
            else:
                left, count = matrix, columns
            base = left @ inner
            if np.any(mx.row_counts(inner.T) > 1):
                base = _without_cancelled(base, abs(left) @ abs(inner))
            pieces.append(piece.with_base(mx.cheapest(base), count))
        shift = np.zeros(math.prod(shape))
        if self.shift.any():
            shift = np.ravel(matrix @ self.shift.reshape(-1, columns))
        return Affine(shape, tuple(pieces), shift)


def assemble(parts: Sequence[Affine], created: bool, width: int, columns: int = 1) -> Matrix | None:
    """The coefficients of `parts`, one below the other, on the `width` columns of one kind.

    With `columns` above 1: the matrix that acts alike on each column, or `None` if none does.
    """
    blocks, row = [], 0
    for part in parts:
        for piece in (piece for piece in part.pieces if piece.created == created):
            if columns > 1:
                block, sources = piece.shared(columns), None
            elif piece.is_narrow and part.size <= _FEW:
                block, sources = np.diag(piece.entries()[1]), piece.picks
            else:
                block, sources = piece.matrix(), piece.sources
            if block is None or piece.offset % columns or part.size % columns:
                return None
            blocks.append(_Block(row // columns, piece.offset // columns, block, sources))
        row += part.size
    shape = (row // columns, width // columns)
    if len(blocks) == 1 and blocks[0].matrix.shape == shape and blocks[0].sources is None:
        return mx.cheapest(blocks[0].matrix)
    is_dense = math.prod(shape) <= max(mx.SMALL, 3 * sum(block.matrix.size for block in blocks))
    add = _dense_sum if is_dense else _sparse_sum
    if not _may_overlap(blocks):
        return add(blocks, shape)
    sizes = [block._replace(matrix=abs(block.matrix)) for block in blocks]
    return _without_cancelled(add(blocks, shape), add(sizes, shape))


def _without_cancelled(sums: Matrix, terms: Matrix) -> Matrix:
    """What is left of 1 − 30·(1/30) is rounding, and must not pass for a small entry of data."""
    return mx.chopped(sums, CANCELLED * terms)


def _may_overlap(blocks: list[_Block]) -> bool:
    spans = sorted((top, left, left + matrix.shape[1]) for top, left, matrix, _ in blocks)
    pairs = itertools.pairwise(spans)
    has_sources = any(block.sources is not None for block in blocks)
    return has_sources or any(one[0] == next_[0] and next_[1] < one[2] for one, next_ in pairs)


class _Block(NamedTuple):
    """A part of a matrix, whose columns lie from `left` on: in order, or at the `sources`."""

    top: int
    left: int
    matrix: Matrix
    sources: Array | None


def _dense_sum(blocks: list[_Block], shape: tuple[int, int]) -> Array:
    result = np.zeros(shape)
    for top, left, block, sources in blocks:
        rows = result[top : top + block.shape[0], left:]
        if sources is None:
            rows[:, : block.shape[1]] += mx.dense(block)
        else:
            np.add.at(rows.T, sources, mx.dense(block).T)
    return result


def _sparse_sum(blocks: list[_Block], shape: tuple[int, int]) -> Matrix:
    parts = [(np.zeros(0), np.zeros(0, dtype=int), np.zeros(0, dtype=int))]
    for top, left, block, sources in blocks:
        if mx.is_dense(block):
            down, across = block.nonzero()
            values = block[down, across]
        else:
            (down, across), values = (block := block.tocoo()).coords, block.data
        parts.append((values, down + top, left + (across if sources is None else sources[across])))
    result = mx.from_entries(parts, shape)
    result.eliminate_zeros()
    return result


def _joined(parts: Sequence[Affine]) -> list[Piece]:
    """One piece for each kind of column, for the entries of `parts` one below the other."""
    pieces = []
    for created in (False, True):
        ends = [p.offset + p.width for part in parts for p in part.pieces if p.created == created]
        if ends:
            pieces.append(Piece(created, 0, max(ends), assemble(parts, created, max(ends))))
    return pieces


def concatenate(parts: Sequence[Affine]) -> Affine:
    """The entries of `parts` in one vector."""
    shift = np.concatenate([part.shift for part in parts])
    if all(len(part.pieces) == 1 and _is_of_unknowns(part.pieces[0]) for part in parts):
        own = [part.pieces[0] for part in parts]
        picks = np.concatenate([piece.offset + piece.entries()[0] for piece in own])
        scale = np.concatenate([piece.entries()[1] for piece in own])
        width = max(piece.offset + piece.width for piece in own)
        return Affine(shift.shape, (Piece(False, 0, width, None, 1, picks, scale),), shift)
    return Affine(shift.shape, tuple(_joined(parts)), shift)


def _is_of_unknowns(piece: Piece) -> bool:
    """Whether it only picks unknowns. A stack of such pieces is one too, and can share its rows."""
    return piece.base is None and not piece.created


def interleave(*parts: Affine) -> Affine:
    """Groups that join one row of each part. Every part has as many rows as the first."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    count = parts[0].shape[0]
    places = [np.arange(a, b).reshape(count, -1) for a, b in itertools.pairwise(starts)]
    return concatenate(parts).gather(np.hstack(places))
