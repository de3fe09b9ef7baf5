"""A set over more variables: its product with a set over the new ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import Body, ExactSet, set_with
from icl_opt.modeling.space import Space
from icl_opt.precision.errors import coarser
from icl_opt.solvers.regions import products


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
            return products.widened(held.body, self._old, self.space.size)
        if isinstance(held, ExactSet) and isinstance(other, ExactSet):
            return products.product(held.body, other.body, self._step)
        system = held.system
        within = system.within and ExactSet(
            self.space, products.widened(system.within.body, self._old, self.space.size)
        )
        rules = (*system.constraints, *other.constraints())
        return replace(system, space=self.space, within=within, constraints=rules)
