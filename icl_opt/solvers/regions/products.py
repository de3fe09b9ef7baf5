"""Regions in a space that has more unknowns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.geometry.rows import Rows
from icl_opt.solvers.regions.origins import with_step
from icl_opt.solvers.regions.region import DenseRegion, PlacedRegion, Region, RowRegion

# Up to this many unknowns, columns that can no longer share their basis get one over them all.
_UNSHARED = 3000


def widened(region: Region, old: int, size: int) -> Region:
    """A region of `old` unknowns in a space with more at its end, which are free."""
    if isinstance(region, DenseRegion):
        if region.affine.is_whole:
            return replace(region, affine=region.affine.whole(size))
        if size <= _UNSHARED or not size % region.affine.columns:
            return replace(region, affine=region.affine.widened(size))
    placed = PlacedRegion.of(region, np.arange(old), size)
    if isinstance(region, RowRegion):
        return replace(
            region, constraints=placed.program, point=placed.inside, dimension=placed.dim
        )
    return placed


def product(first: Region, second: Region, step: int) -> Region:
    """The pairs of a point of each region, as if the second had been met at this step."""

    def later(rows: Rows) -> Rows:
        origin = rows.origins().copy()
        origin[:, 0] += origin[:, 0] >= step
        return replace(rows, origin=origin)

    old, new = first.program.size, second.program.size
    left = PlacedRegion.of(first, np.arange(old), old + new)
    right = PlacedRegion.of(second, old + np.arange(new), old + new)
    return RowRegion(
        left.program.with_rows(later).joined(with_step(right.program, step)),
        np.concatenate(
            [first.inside[:old], second.inside[:new], first.inside[old:], second.inside[new:]]
        ),
        first.dim + second.dim,
        doubts=(*first.doubts, *second.doubts),
        steps=first.steps + 1,
        residual=max(first.residual, second.residual),
    )
