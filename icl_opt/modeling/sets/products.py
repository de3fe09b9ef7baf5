"""A set over more variables: its product with a set over the new ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.geometry.rows import Rows
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import Body, ExactSet, set_with
from icl_opt.modeling.space import Space
from icl_opt.precision.errors import coarser
from icl_opt.solvers.regions.origins import with_step
from icl_opt.solvers.regions.region import DenseRegion, PlacedRegion, Region, RowRegion

# Up to this many unknowns, columns that can no longer share their basis get one over them all.
_UNSHARED = 3000


class Product:
    """Pairs sets with the set `other` over new variables. Sets that shared a body still do.

    Args:
        domain: The set that all the others were cut from. The new constraints join its own.
    """

    def __init__(self, domain: ConvexSet, other: ConvexSet) -> None:
        self.space = Space([*domain.space.variables, *other.space.variables])
        self._old, self._other = domain.space.size, other
        self._step = 1 + (domain.body.steps if isinstance(domain, ExactSet) else 0)
        self._done: dict[int, tuple[object, object]] = {}

    def __call__(self, held: ConvexSet) -> ConvexSet:
        if id(held) not in self._done:
            self._done[id(held)] = held, self._set(held)
        result = self._done[id(held)][1]
        assert isinstance(result, ConvexSet)
        return result

    def _set(self, held: ConvexSet) -> ConvexSet:
        other, more = self._other, self._other.space.size
        if id(held.body) not in self._done:
            self._done[id(held.body)] = held.body, self._body(held)
        precisions = (
            own and own._replace(slopes=np.pad(own.slopes, ends))
            for own, ends in ((held.precision, (0, more)), (other.precision, (self._old, 0)))
        )
        return set_with(
            self.space,
            self._done[id(held.body)][1],  # type: ignore[arg-type]
            values=held.values,
            solver=held.solver,
            reasons=[*held.reasons, *other.reasons],
            vector=None if held.known is None else np.append(held.known, other.vector),
            precision=coarser(*precisions),
        )

    def _body(self, held: ConvexSet) -> Body:
        other = self._other
        if isinstance(held, ExactSet) and other.is_whole_space:
            return _widened(held.body, self._old, self.space.size)
        if isinstance(held, ExactSet) and isinstance(other, ExactSet):
            return _product(held.body, other.body, self._step)
        system = held.system
        within = system.within and ExactSet(
            self.space, _widened(system.within.body, self._old, self.space.size)
        )
        rules = (*system.constraints, *other.constraints())
        return replace(system, space=self.space, within=within, constraints=rules)


def _widened(region: Region, old: int, size: int) -> Region:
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


def _product(first: Region, second: Region, step: int) -> Region:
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
