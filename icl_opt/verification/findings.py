"""From what the routes of a check measure to its verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from icl_opt.deadline import time_left
from icl_opt.errors import ICLError, SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.space import Space
from icl_opt.verification.report import Check


class RouteClosed(Exception):
    """A route cannot be taken on these tasks, or only in part. The message says why."""


class Disagreement(SolverError):
    """An independent route found a fault that evaluating the losses does not confirm."""


class Finding(NamedTuple):
    """One measurement; and if the gap is beyond the tolerance, what that means and where."""

    gap: float
    tolerance: float
    fault: str
    witness: Array | None = None


class Role(IntEnum):
    """What a route is to its claims. The routes are taken in this order.

    Attributes:
        DECISIVE: If it holds in full, the claim holds, whatever solvers fail on other routes.
        OPTIONAL: A solver's failure on it is only noted.
        NEEDED: A solver's failure on it leaves the claim undecided, unless that is decided.
        ESSENTIAL: The same, even then.
    """

    DECISIVE = 0
    OPTIONAL = 1
    NEEDED = 2
    ESSENTIAL = 3


@dataclass(eq=False)
class Route:
    """One way to test some claims, which is taken once.

    Attributes:
        findings: Its measurements, step by step.
        check: Its own verdict, once it has been taken.
    """

    name: str
    findings: Callable[[], Iterable[Finding]]
    role: Role = Role.NEEDED
    check: Check | None = None
    is_partial: bool = False

    @property
    def decides(self) -> bool:
        """Whether it is decisive, and has held in full."""
        holds = self.check is not None and self.check.status == "holds"
        return holds and self.role is Role.DECISIVE and not self.is_partial

    def take(self, space: Space) -> Check:
        """Measure up to the first fault."""
        self.check = self._measured(space)
        return self.check

    def _measured(self, space: Space) -> Check:
        measured, reason = [], "in full"
        try:
            for gap, tolerance, fault, witness in self.findings():
                if not gap <= tolerance:
                    point = None if witness is None else space.point(witness)
                    return Check("fails", float(gap), float(tolerance), fault, point)
                measured.append((max(gap, 0.0), tolerance))
                time_left()
        except RouteClosed as closed:
            self.is_partial, reason = True, str(closed)
        except (ICLError, np.linalg.LinAlgError) as error:  # no fault of the input
            self.role = Role.ESSENTIAL if isinstance(error, Disagreement) else self.role
            return undecided(str(error))
        if not measured:
            return not_applicable(reason if self.is_partial else "")
        gap, tolerance = np.max(measured, axis=0).tolist()
        return Check("holds", gap, tolerance, reason)


def judge(routes: Sequence[Route]) -> Check:
    """The verdict of a claim's routes. Those that were not taken count as undecided."""
    failed = next((r.check for r in routes if r.check and r.check.status == "fails"), None)
    skipped = undecided("time_limit ran out")
    checks = {route.name: route.check or skipped for route in routes}
    if failed:
        return replace(failed, routes=checks)
    held = [route for route in routes if checks[route.name].status == "holds"]
    taken = ", ".join(route.name for route in held if not route.is_partial)
    notes = [
        f"{'only in part' if route in held else 'not'} by {route.name}: {reason}"
        for route in routes
        if (route.is_partial or route not in held) and (reason := checks[route.name].reason)
    ]
    least = Role.ESSENTIAL if any(route.decides for route in routes) else Role.NEEDED
    if not held or any(r.role >= least and checks[r.name].status == "undecided" for r in routes):
        return replace(undecided("; ".join(notes)), routes=checks)
    finest = min((checks[route.name] for route in held), key=lambda check: check.tolerance or 0.0)
    reason = "; ".join([f"by {taken}", *notes] if taken else notes)
    return replace(finest, reason=reason, routes=checks)


def undecided(reason: str) -> Check:
    return Check("undecided", None, None, reason)


def not_applicable(reason: str) -> Check:
    return Check("n/a", None, None, reason)
