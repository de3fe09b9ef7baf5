"""The linear system of a step along the path: H dx + Bᵀ dy = −g and B dx − D dy = f.

B has the blocks' rows, turned so that D is diagonal. The root of H is among them, with D = 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Transform
from icl_opt.geometry.symmetric import pivoted_inverse
from icl_opt.solvers import kkt
from icl_opt.solvers.refinement.path.pairs import quotient
from icl_opt.solvers.refinement.path.point import DUAL_PULL, PRIMAL_PULL, Point


class Change(NamedTuple):
    """A change of the unknowns, of the multipliers in their frames, and of each scaled pair."""

    x: Array
    y: Array
    s: list[Array]
    v: list[Array]


class PathSystem:
    """The factored system at a point.

    Raises:
        RuntimeError: SuperLU's word for a singular matrix.
    """

    def __init__(self, point: Point) -> None:
        state, self._pairs, self._gradient = point.state, point.pairs, point.gradient
        frames: list[Transform] = [
            Pick(len(block.rows), np.arange(0) if block.is_sum else None)
            for block in state.program.blocks
        ]
        softness = [np.zeros(len(frame)) for frame in frames]
        for index, pairs in zip(point.owners, point.pairs, strict=True):
            frames[index] = pairs.frame()
            softness[index] += pairs.stretch**2
        for index, total in point.sums.items():
            frames[index], slopes = state.program.blocks[index].atom.linearize(total)
            softness[index] = (1 - slopes) / slopes
        self._frames, self._starts = frames, np.cumsum([0, *map(len, softness)])
        self._places = [slice(*self._starts[index : index + 2]) for index in point.owners]
        residuals = zip(frames, point.residuals, strict=True)
        self._residual = np.concatenate([frame(residual) for frame, residual in residuals])

        parts = [(frame, state.jacobian(index)) for index, frame in enumerate(frames) if len(frame)]
        rows, links = kkt.Hessian([*parts, *point.curvatures()], len(state.x)).lifted
        curved = np.ones(rows.shape[0] - self._starts[-1])
        softness = [own + pull for own, pull in zip(softness, point.pulls(), strict=True)]
        diagonal = np.concatenate([*softness, curved, np.full(links.shape[0], DUAL_PULL)])
        # A slack row is scaled down, so that it is no pivot for an unknown.
        weights, width = np.maximum(diagonal, 1) ** -0.5, rows.shape[1]
        rows = mx.scale_rows(weights, mx.sparse_stack([rows, links]))
        entries = mx.bordering(np.full(width, PRIMAL_PULL), rows, -np.minimum(diagonal, 1))
        self._size, self._weights = width + len(diagonal), weights[: self._starts[-1]]
        self._own = slice(width, width + self._starts[-1])
        self._solve = pivoted_inverse(mx.from_entries(entries, (self._size, self._size)).T)

    def solve(self, aims: list[Array], share: float) -> Change:
        """The change that adds `aims` to the pairs' products, and takes a `share` of the residuals
        away, both to first order."""
        sums = [quotient(aim, pairs.s) for aim, pairs in zip(aims, self._pairs, strict=True)]
        f, side, width = -share * self._residual, np.zeros(self._size), len(self._gradient)
        for pairs, place, total in zip(self._pairs, self._places, sums, strict=True):
            f[place] += pairs.sign * pairs.stretched(total)
        side[:width], side[self._own] = -share * self._gradient, self._weights * f
        found = self._solve(side)
        dy = self._weights * found[self._own]
        dv = [-p.sign * p.scaled(dy[at]) for p, at in zip(self._pairs, self._places, strict=True)]
        return Change(found[:width], dy, list(map(np.subtract, sums, dv)), dv)

    def unframed(self, dy: Array) -> list[Array]:
        """A change of the multipliers, for each block as it was declared."""
        parts = np.split(dy, self._starts[1:-1])
        return [frame.adjoint(part) for frame, part in zip(self._frames, parts, strict=True)]
