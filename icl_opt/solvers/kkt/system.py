"""What every solver of a KKT system takes and gives.

The system is H dx + Aᵀ dy = −g and A dx = r. Either half may be singular, and either may have no
solution: then the step solves what it can, and a ray shows what is left.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.congruence import Congruence
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Mix, Pick, Rows, Transform

# An outer product of two vectors with more entries than this is kept apart from sparse rows.
_LONG = 32


class Right(NamedTuple):
    """Right-hand sides as columns: the true one, and then random errors.

    Attributes:
        cost: The first g without the part Aᵀy, whose rounding can swamp a small gradient.
        g_noise: The noise in each entry of the first g, but for what H could undo.
        r_noise: The noise in each entry of the first r.
        unloaded: The rows whose multipliers should change only where no others can do the same.
    """

    g: Array
    r: Array
    cost: Array
    g_noise: Array
    r_noise: Array
    unloaded: Array | None = None


class Step(NamedTuple):
    """A solution for each right-hand side.

    Attributes:
        null: A random vector with H·null = 0 and A·null = 0.
        descent: One such vector along which the first g falls beyond its noise, if there is one.
        farkas: A y with Aᵀy = 0 and yᵀr < 0 beyond the noise, if there is one.
    """

    dx: Array
    dy: Array
    null: Array
    descent: Array | None = None
    farkas: Array | None = None


class System(Protocol):
    def solve(self, right: Right) -> Step: ...


@dataclass(frozen=True)
class Hessian:
    """The sum of (CA)ᵀ(CA) over pairs of a map C and rows A, on the entries `kept` of x."""

    parts: Sequence[tuple[Transform, Rows]]
    width: int
    kept: Array | None = None

    @property
    def height(self) -> int:
        return sum(len(root) for root, _ in self.parts)

    @property
    def is_operator(self) -> bool:
        """Whether it is far cheaper to apply than to write down."""
        return any(isinstance(root, Congruence) for root, _ in self.parts)

    def times(self, x: Array) -> Array:
        if self.kept is not None:
            x = Pick(self.width, self.kept).adjoint(x)
        total = np.zeros(x.shape)
        for root, rows in self.parts:
            total += rows.adjoint(root.adjoint(root(rows.linear(x))))
        return total if self.kept is None else total[self.kept]

    @cached_property
    def root(self) -> Matrix:
        """J with JᵀJ the Hessian."""
        return mx.stack([root(rows) for root, rows in self._on_kept])

    @cached_property
    def _on_kept(self) -> list[tuple[Transform, Matrix]]:
        """The parts, of which there is at least one, with their rows over the kept entries."""
        parts = [(root, rows.matrix) for root, rows in self.parts]
        parts = parts or [(Pick(0), np.zeros((0, self.width)))]
        return parts if self.kept is None else [(root, rows[:, self.kept]) for root, rows in parts]

    @cached_property
    def lifted(self) -> tuple[Matrix, Matrix]:
        """A sparse J and links L over (x, s), for which J(x, s) is `root @ x` where L(x, s) = 0.

        A wide norm or cone adds an outer product to its rows, which would fill them. One more
        unknown stands for that product's value (Domahidi, Chu and Boyd, "ECOS", 2013).
        """
        directs, lefts, rights = zip(*(_apart(*part) for part in self._on_kept), strict=True)
        root, links = mx.sparse_stack(directs), mx.sparse_stack(rights)
        if not links.shape[0]:
            return root, links
        return (
            sp.hstack([root, -sp.block_diag(list(map(sp.coo_array, lefts)))], format="csr"),
            sp.hstack([links, -mx.identity(links.shape[0])], format="csr"),
        )

    def lengths(self) -> Array:
        """The length of each column of J, before any cancellation."""
        squares = np.zeros(self.width)
        for root, rows in self.parts:
            if isinstance(root, Congruence):
                weights = root.gram_diagonal()
            else:
                weights = root.spread_adjoint(root.spread(np.ones(len(rows))))
            squares += mx.squares(rows.sizes).T @ weights
        return np.sqrt(squares if self.kept is None else squares[self.kept])

    def matrix(self) -> Array:
        mx.require_room(self.width, self.width)
        return np.asarray(sum(mx.dense((j := root(rows)).T @ j) for root, rows in self._on_kept))


def _apart(root: Transform, rows: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """D, L and R with `root(rows) = D − L @ R`, where only the large products are left out of D."""
    nothing = np.zeros((len(root), 0)), np.zeros((0, rows.shape[1]))
    if not isinstance(root, Mix) or root.left is None or root.right is None:
        return root(rows), *nothing
    is_long = mx.row_counts(root.left.T) > _LONG
    if not is_long.any():
        return root(rows), *nothing
    right = mx.sparse(root.right @ rows)
    is_long &= mx.row_counts(right) > _LONG
    rest = Mix(root.direct, root.left[:, ~is_long], root.right[~is_long])
    return rest(mx.sparse(rows)), root.left[:, is_long], right[is_long]
