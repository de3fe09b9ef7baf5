"""An approximate inverse of a head's Hessian: the inverse of one block for each column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg as la

from icl_opt.atoms import SQUARE, LogSumExp
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.solvers.engines.heads.head import Part
from icl_opt.tolerances import DEPENDENT, EPS

# A scaled Gram matrix with no pivot below this is far from singular.
_REGULAR = 3e-4
# The most entries in the blocks of all columns.
_ENTRIES = 50_000_000
# A row with so many times its column's mean curvature enters that column's block as it is.
_HEAVY = 1.5


class Blocks:
    """The inverse of R + XᵀDₖX for each column k, where Dₖ has the rows' curvatures in it.

    For squares alone, or for one column, that is exact. Dependent unknowns are left out. Squares
    that weigh the columns unevenly enter R by their mean, and a diagonal scaling makes up for that.

    Args:
        firm: R, the Gram matrix of the squares.
        bends: Each other term, with the curvature of each of its entries.
        is_apart: Whether each column gets a block of its own, and not the mean of them all.

    Attributes:
        rank: How many rows of the unknowns are kept.
    """

    def __init__(self, firm: Array, bends: Sequence[tuple[Part, Array]], is_apart: bool) -> None:
        uneven = [(part, own) for part, own in bends if part.atom == SQUARE]
        bends = [(part, own) for part, own in bends if part.atom != SQUARE]
        firm, rest = firm + _mean_gram(uneven, firm), _mean_gram(bends, firm)
        mean = mx.nonzero((firm + rest).diagonal())[:, None]
        excess = sum(
            mx.squares(part.rows.main).T @ (own - own.mean(axis=1, keepdims=True))
            for part, own in uneven
        )
        self._scales = np.sqrt(mean / np.maximum(mean + excess, EPS * mean))
        # A common shift of the columns is then felt by the squares alone.
        is_centered = bool(bends) and all(isinstance(part.atom, LogSumExp) for part, _ in bends)
        self._mean, self._shifts = _Factor(firm + rest), _Factor(firm) if is_centered else None
        self.rank, columns = len(self._mean.kept), bends[0][1].shape[1] if bends else 1
        may_part = 1 < columns <= _ENTRIES / firm.size
        self.is_apart = is_apart or not may_part
        self._blocks = list(_column_blocks(firm, rest, bends)) if is_apart and may_part else []

    def __call__(self, slopes: Array) -> Array:
        slopes = self._scales * slopes
        if self._shifts is None:
            return self._scales * self._solved(slopes)
        mean = slopes.mean(axis=1, keepdims=True)
        moves = self._solved(slopes - mean)
        return self._scales * (moves - moves.mean(axis=1, keepdims=True) + self._shifts.times(mean))

    def _solved(self, slopes: Array) -> Array:
        if not self._blocks:
            return self._mean.times(slopes)
        return np.hstack([block.times(slopes[:, [k]]) for k, block in enumerate(self._blocks)])


def _column_blocks(
    firm: Array, rest: Array, bends: Sequence[tuple[Part, Array]]
) -> Iterator[_Factor]:
    """The light rows are many and alike, so a share of their mean block `rest` stands for them."""
    rows = mx.stack([part.rows.main for part, _ in bends])
    columns = np.hstack([own.T for _, own in bends])
    total = columns.sum() / len(columns)
    for own in columns:
        is_heavy = own > _HEAVY * own.mean()
        root = mx.dense(rows[np.flatnonzero(is_heavy)]) * np.sqrt(own[is_heavy, None])
        yield _Factor(firm + max(own[~is_heavy].sum() / total, _REGULAR) * rest + root.T @ root)


def _mean_gram(bends: Sequence[tuple[Part, Array]], like: Array) -> Array:
    return sum((part.gram(own.mean(axis=1)) for part, own in bends), np.zeros(like.shape))


class _Factor:
    """The inverse of a Gram matrix on its independent columns, by Cholesky's method."""

    def __init__(self, gram: Array) -> None:
        units = mx.nonzero(np.sqrt(gram.diagonal()))
        gram, order, rank = gram / np.outer(units, units), np.arange(len(gram)) + 1, len(gram)
        packed, failed = la.lapack.dpotrf(gram.T)
        if failed or packed.diagonal().min() ** 2 < _REGULAR:
            packed, order, rank, _ = la.lapack.dpstrf(gram.T, tol=DEPENDENT * len(gram) * EPS)
        self.kept, self._root = order[:rank] - 1, packed[:rank, :rank]
        self._root = la.lapack.dtrtri(self._root)[0] if rank else self._root
        self.units = units[self.kept]

    def times(self, slopes: Array) -> Array:
        moves, units = np.zeros(slopes.shape), self.units[:, None]
        if len(units):
            half = la.blas.dtrmm(1.0, self._root, (slopes[self.kept] / units).T, side=1)
            moves[self.kept] = la.blas.dtrmm(1.0, self._root, half, side=1, trans_a=1).T / units
        return moves
