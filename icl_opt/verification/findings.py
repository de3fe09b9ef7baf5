"""From what the routes of a check measure to its verdict."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from icl_opt.errors import ICLError
from icl_opt.verification.report import Check


class RouteClosed(Exception):
    """A route cannot be taken on these tasks. The message says why, in a few words."""


class Finding(NamedTuple):
    """One measurement, and what it means if the gap is beyond the tolerance."""

    gap: float
    tolerance: float
    fault: str


class Route(NamedTuple):
    """One way to test a claim.

    Attributes:
        findings: Its measurements, step by step.
        needed: Whether the claim is undecided if a solver fails on this route.
    """

    name: str
    findings: Callable[[], Iterable[Finding]]
    needed: bool = True


def shared(name: str, findings: Callable[[], Iterable[Finding]]) -> Route:
    """A route that several claims rest on, and that is taken only once."""

    @functools.cache
    def outcome() -> tuple[list[Finding], Exception | None]:
        found = []
        try:
            for finding in findings():
                found.append(finding)
                if not finding.gap <= finding.tolerance:
                    break
        except (RouteClosed, ICLError) as error:
            return found, error
        return found, None

    def replay() -> Iterator[Finding]:
        found, error = outcome()
        yield from found
        if error is not None:
            raise error

    return Route(name, replay)


def judge(routes: Sequence[Route]) -> Check:
    """Take the routes in turn, and stop at the first fault."""
    taken: list[str] = []
    notes: list[str] = []
    doubts: list[str] = []
    measured: list[Finding] = []
    for route in routes:
        before = len(measured)
        try:
            for finding in route.findings():
                if not finding.gap <= finding.tolerance:
                    return Check("fails", float(finding.gap), finding.tolerance, finding.fault)
                measured.append(finding)
        except RouteClosed as closed:
            notes.append(
                f"{'only in part' if measured[before:] else 'not'} by {route.name}: {closed}"
            )
        except ICLError as error:  # the input was accepted, so this is a solver's trouble
            (doubts if route.needed else notes).append(f"not by {route.name}: {error}")
        else:
            taken += [route.name] if measured[before:] else []
    if doubts or not measured:
        return undecided("; ".join(doubts + notes))
    gap, tolerance, _ = max(measured, key=lambda finding: finding.gap / finding.tolerance)
    reason = "; ".join([f"by {', '.join(taken)}", *notes] if taken else notes)
    return Check("holds", max(float(gap), 0.0), float(tolerance), reason)


def undecided(reason: str) -> Check:
    return Check("undecided", None, None, reason)


def not_applicable(reason: str) -> Check:
    return Check("n/a", None, None, reason)
