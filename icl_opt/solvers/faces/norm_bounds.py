"""Cones that stand for the norms in a cost: ‖z‖ ≤ t, where no other constraint holds the bound t.

Raising the bounds leads strictly inside these cones from any point. So they can neither empty a set
nor take away its interior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SecondOrder
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program


class NormBounds(NamedTuple):
    """The cones, and for each of their groups the place of its bound and its coefficient there."""

    cones: list[Block]
    places: Array
    slopes: Array

    def raised(self, x: Array) -> Array:
        """x with each bound that is too low as far inside its cone as it was outside."""
        margins = np.concatenate([block.atom.margin(block.at(x)) for block in self.cones])
        x = x.copy()
        x[self.places] += 2 * np.maximum(-margins, 0) / self.slopes
        return x


def norm_bounds(program: Program) -> NormBounds | None:
    """The bounds, if a program has curved constraints, and all are such cones."""
    cones = [block for block in program.constraints if block.is_curved]
    if not (program.extra and cones and all(isinstance(b.atom, SecondOrder) for b in cones)):
        return None
    counts = sum(mx.row_counts(block.rows.matrix.T) for block in program.constraints)
    is_lone = (np.arange(program.width) >= program.size) & (counts == 1)
    heads = mx.stack([block.rows.matrix[:: block.atom.width] for block in cones])
    heads = mx.scale_columns(heads, 1.0 * is_lone)
    slopes = mx.row_maxima(heads)
    return NormBounds(cones, mx.row_argmax(heads), slopes) if np.all(slopes > 0) else None
