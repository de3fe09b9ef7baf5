"""How two sets differ: by containment where both are known to rounding, and else by probes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeGuard

from icl_opt.errors import SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.containment import CLIMBS, inclusion
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.verification.probed_set import ProbedSet


class Difference(NamedTuple):
    """One measurement of a set against another.

    Attributes:
        point: If the gap is beyond the tolerance, a point of the one that is not in the other.
        is_in_first: Whether the points that were tried are those of the first set.
        is_decided: False if it rests on probes.
    """

    gap: float
    tolerance: float
    point: Array | None
    is_in_first: bool
    is_decided: bool


def is_sharp(held: ConvexSet) -> TypeGuard[ExactSet]:
    """Whether a set is held as rows, and no rank or sign in it was too close to call."""
    return isinstance(held, ExactSet) and not held.doubts


def differences(
    first: ConvexSet, second: ConvexSet, probed: Callable[[], ProbedSet], thorough: bool = True
) -> Iterator[Difference]:
    """The second set against the first, and then the first, which is `probed`, against it.

    Unless it is `thorough`, what cannot be decided gets few probes.
    """
    for is_in_first, inner, outer in ((False, second, first), (True, first, second)):
        if not (is_sharp(inner) and is_sharp(outer)):
            yield from _by_probes(probed(), inner, outer, is_in_first, thorough)
            continue
        climbs = CLIMBS if thorough else 0
        gap, tolerance, point, is_decided = inclusion(inner, outer, climbs=climbs)
        yield Difference(gap, tolerance, point, is_in_first, is_decided)
        if inner.is_affine and outer.is_affine and inner.body.dim == outer.body.dim:
            return


def _by_probes(
    probed: ProbedSet, inner: ConvexSet, outer: ConvexSet, is_in_first: bool, thorough: bool
) -> Iterator[Difference]:
    for probe in probed.probes[-2:] if thorough else probed.probes[-1:]:
        point = inner.project(probe)
        nearest = outer.project(point)
        if not is_sharp(inner):
            # An inexact set is wider the flatter the loss is, so compare losses as well.
            pairs = (point, nearest), (nearest, point)
            excess = max(probed.excess(one, [other] * len(probed.tasks)) for one, other in pairs)
            yield Difference(
                excess, probed.value_tolerance(inner, outer), point, is_in_first, False
            )
        gap, tolerance = probed.distance(point, nearest), probed.distance_tolerance(inner, outer)
        if gap > tolerance:
            if not is_sharp(inner) and probed.bends(nearest, point):
                continue
            refuse_doubts(inner)
            refuse_doubts(outer)
        yield Difference(gap, tolerance, point, is_in_first, False)


def refuse_doubts(solutions: ConvexSet) -> None:
    """Raise `SolverError` if the set rests on a close call: a difference then proves nothing."""
    if solutions.doubts:
        raise SolverError(f"the sets differ, but {'; '.join(solutions.doubts)}")
