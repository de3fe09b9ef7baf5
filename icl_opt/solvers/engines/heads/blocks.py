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

# Single precision serves while no pivot of the scaled Gram matrix is below this.
_SINGLE = 1e-7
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
        is_single: Whether the Gram matrix is well enough conditioned for single precision.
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
        self.is_single, self._blocks = bool(bends) and self._mean.pivot > _SINGLE, None
        self.rank = len(self._mean.kept)
        columns = bends[0][1].shape[1] if bends else 1
        self.is_apart = is_apart or columns == 1 or columns * firm.size > _ENTRIES
        if is_apart and self.is_single and 1 < columns <= _ENTRIES / firm.size:
            self._blocks = np.stack(list(self._inverses(firm, rest, bends)))

    def _inverses(
        self, firm: Array, rest: Array, bends: Sequence[tuple[Part, Array]]
    ) -> Iterator[Array]:
        """The light rows are many and alike, so a share of the mean block stands for them."""
        kept, units = self._mean.kept, self._mean.units
        firm, rest = (gram[np.ix_(kept, kept)] / np.outer(units, units) for gram in (firm, rest))
        rows = mx.stack([part.rows.main for part, _ in bends])
        columns = np.hstack([own.T for _, own in bends])
        total = columns.sum() / len(columns)
        for own in columns:
            is_heavy = own > _HEAVY * own.mean()
            root = mx.dense(rows[np.flatnonzero(is_heavy)]) * np.sqrt(own[is_heavy, None])
            root = mx.chopped(root.take(kept, axis=1) / units, np.array(EPS)).astype(np.float32)
            block = firm + max(own[~is_heavy].sum() / total, _SINGLE**0.5) * rest + root.T @ root
            block.flat[:: len(block) + 1] *= 1 + _SINGLE
            factor, failed = la.lapack.dpotrf(block.T)
            inverse = la.lapack.dpotri(factor)[0] if not failed else np.diag(1 / block.diagonal())
            inverse = mx.chopped(inverse, np.array(EPS)).astype(np.float32)
            yield inverse + np.triu(inverse, 1).T

    def __call__(self, slopes: Array) -> Array:
        slopes = self._scales * slopes
        if self._shifts is None:
            return self._scales * self._solved(slopes)
        mean = slopes.mean(axis=1, keepdims=True)
        moves = self._solved(slopes - mean)
        return self._scales * (moves - moves.mean(axis=1, keepdims=True) + self._shifts.times(mean))

    def _solved(self, slopes: Array) -> Array:
        if self._blocks is None:
            return self._mean.times(slopes)
        kept, units, moves = self._mean.kept, self._mean.units[:, None], np.zeros(slopes.shape)
        scaled = slopes[kept] / units
        size = mx.largest(scaled) or 1.0
        # What single precision would lose, such as the slope of a dead feature, gets the diagonal.
        large = mx.chopped(scaled / size, np.array(EPS))
        small = np.where(large == 0, scaled, 0.0) * np.einsum("kii->ik", self._blocks)
        moves[kept] = (
            size * (self._blocks @ large.T.astype(np.float32)[..., None])[..., 0].T + small
        ) / units
        return moves


def _mean_gram(bends: Sequence[tuple[Part, Array]], like: Array) -> Array:
    return sum((part.gram(own.mean(axis=1)) for part, own in bends), np.zeros(like.shape))


class _Factor:
    """The inverse of a Gram matrix on its independent columns, by Cholesky's method."""

    def __init__(self, gram: Array) -> None:
        units = mx.nonzero(np.sqrt(gram.diagonal()))
        gram, order, rank = gram / np.outer(units, units), np.arange(len(gram)) + 1, len(gram)
        packed, failed = la.lapack.dpotrf(gram.T)
        if failed or packed.diagonal().min() < _SINGLE**0.25:
            packed, order, rank, _ = la.lapack.dpstrf(gram.T, tol=DEPENDENT * len(gram) * EPS)
        self.kept, self._root = order[:rank] - 1, packed[:rank, :rank]
        self._root = la.lapack.dtrtri(self._root)[0] if rank else self._root
        self.units = units[self.kept]
        self.pivot = packed.diagonal()[:rank].min() ** 2 if rank else 0.0

    def times(self, slopes: Array) -> Array:
        moves, units = np.zeros(slopes.shape), self.units[:, None]
        if len(units):
            half = la.blas.dtrmm(1.0, self._root, (slopes[self.kept] / units).T, side=1)
            moves[self.kept] = la.blas.dtrmm(1.0, self._root, half, side=1, trans_a=1).T / units
        return moves
