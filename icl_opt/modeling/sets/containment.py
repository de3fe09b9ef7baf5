"""Whether one set lies in another: decided where both are held as rows, and else by probes."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from icl_opt.deadline import time_left
from icl_opt.errors import InexactWarning, SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sampling import nearby
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet, region_of
from icl_opt.precision.errors import Data
from icl_opt.precision.ranks import levelled
from icl_opt.solvers.regions.containment.inclusion import Inclusion
from icl_opt.solvers.regions.region import Region, RowRegion
from icl_opt.tolerances import CONTAINS, INCLUDED, INEXACT_CONTAINS

# How many climbs are made, of how many moves, each by how many times the inner set's radius.
CLIMBS, _MOVES, _REACH = 6, 8, 30.0


class Verdict(NamedTuple):
    """What is known of one set lying in another.

    Attributes:
        gap: The largest share by which a point of the one was found outside the other.
        point: A point whose gap is beyond the tolerance, or `None`.
        is_decided: False if it only rests on probes that there is no such point.
    """

    gap: float
    tolerance: float
    point: Array | None = None
    is_decided: bool = True


def inclusion(
    inner: ConvexSet, outer: ConvexSet, tol: float | None = None, climbs: int = CLIMBS
) -> Verdict:
    """Look for a point of `inner` outside `outer`; with `tol`, for one further off than that."""
    first, second = region_of(inner), region_of(outer)
    if first is second and first is not None:
        return Verdict(0.0, INCLUDED)
    hints: list[Array] = []
    gap, found = 0.0, None
    if error := max(inner.error, outer.error):
        tol = max(tol or 0.0, error * outer.size_beside(inner.vector))
        if isinstance(inner, ExactSet) and second is not None:
            second = _as_seen_from(inner, second, outer)
    if first is not None and second is not None:
        try:
            # A set of more dimensions is outside, however thin it is beside its distance from 0.
            is_larger = inner.exact and outer.exact and first.dim > second.dim
            distance = 0.0 if tol is None and is_larger else tol
            found = Inclusion(first, inner.vector, second, inner.solver, distance)
            for excess in found:
                if excess.gap <= INCLUDED:
                    gap = max(gap, excess.gap)
                elif tol is None or not outer.contains(excess.point, tol):
                    return Verdict(excess.gap, INCLUDED, excess.point)
                else:  # where constraints meet, a point is further from the set than from any one
                    hints.append(excess.point)
        except (SolverError, np.linalg.LinAlgError):
            found = None
    if found is not None and found.is_decided and (inner.is_affine or not hints):
        return Verdict(gap, INCLUDED)
    # A probe serves if it lies in its set, whether or not it is the nearest point.
    with warnings.catch_warnings(action="ignore", category=InexactWarning):
        if found is not None and (corners := found.vertices()) is not None:
            return _tested(inner, outer, corners, tol, found)
        hints = [inner.vector, *(found.hints if found else ())]
        points = itertools.chain(map(inner.project, hints), _climbs(inner, outer, climbs))
        verdict = _tested(inner, outer, points, tol, found)
    return verdict._replace(
        is_decided=bool(found and found.is_decided) or verdict.point is not None
    )


def _as_seen_from(inner: ExactSet, region: Region, outer: ConvexSet) -> Region:
    """The outer region, parallel to the inner one wherever it is so within their data's error."""
    data = Data.of_set(region.program, outer.precision, region.inside)
    return RowRegion(levelled(data, inner.span), region.inside, region.dim)


def _tested(
    inner: ConvexSet,
    outer: ConvexSet,
    points: Iterable[Array],
    tol: float | None,
    rows: Inclusion | None,
) -> Verdict:
    """The verdict of some points of `inner`: by the rows of `outer`, or else by their distances."""
    worst = Verdict(0.0, INCLUDED)
    for point in points:
        time_left()
        gap, share = rows.gap_at(point) if rows and tol is None else None, INCLUDED
        if gap is None:
            share = CONTAINS if inner.exact and outer.exact else INEXACT_CONTAINS
            allowed = share * outer.size_beside(point) if tol is None else tol
            distance = float(np.linalg.norm(outer.project(point) - point))
            gap = share * distance / allowed if allowed else math.inf if distance else 0.0
            if gap > share and outer.contains(point, allowed):
                gap = share
        if gap > share:
            return Verdict(gap, share, point)
        worst = Verdict(max(gap, worst.gap), share)
    return worst


def _climbs(inner: ConvexSet, outer: ConvexSet, count: int) -> Iterator[Array]:
    """Points of `inner`, each the furthest along the normal of `outer` beyond the one before.

    That is the conditional gradient method, which finds a local maximum of the gauge of `outer`.
    """
    random = np.random.default_rng(0)
    reach = _REACH * nearby.radius_of(inner, random)
    center = outer.inner_point()
    center = outer.vector if center is None else center
    for climb in range(count):
        if not climb % 2:
            start = reach * nearby.direction_in(inner, random)
        point, move = inner.vector, (-1) ** climb * start
        for _ in range(_MOVES):
            last, point = point, inner.project(point + move)
            yield point
            normal = _normal(outer, center, point)
            if normal is None or np.linalg.norm(point - last) <= CONTAINS * reach:
                break
            move = reach * normal


def _normal(held: ConvexSet, center: Array, point: Array) -> Array | None:
    """The set's unit normal near to where the ray from its center through the point leaves it."""
    for factor in (1.02, 1.5, _REACH):
        beyond = center + factor * (point - center)
        normal = beyond - held.project(beyond)
        if (length := np.linalg.norm(normal)) > INEXACT_CONTAINS * np.linalg.norm(beyond - center):
            return normal / length
    return None
