"""What `verify` found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from icl_opt.display import Table, plain
from icl_opt.modeling.space import Point

Status = Literal["holds", "fails", "n/a", "undecided"]

_VERDICTS: dict[Status, str] = {
    "holds": "hold",
    "fails": "fail",
    "n/a": "n/a",
    "undecided": "undecided",
}


@dataclass(frozen=True)
class Check:
    """The verdict on one claim.

    Attributes:
        status: `"holds"` or `"fails"` as the gap is within the tolerance or beyond it; `"n/a"` if
            a hypothesis is unmet; `"undecided"` if a solver gave no usable answer.
        gap: What the finest route measured if the claim holds, and the fault's size if it fails.
            It is infinite for a learner that raised, and `None` if the claim was not decided.
        tolerance: What `gap` was held against.
        reason: The routes that were taken, or what went wrong and at which step.
        witness: If it fails, a point that is in one of the two sets and not in the other.
        routes: Each route's own `Check`, by name. One that these tasks rule out is `"n/a"`.
    """

    status: Status
    gap: float | None
    tolerance: float | None
    reason: str
    witness: Point | None = field(default=None, compare=False)
    routes: Mapping[str, Check] = field(default_factory=dict, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The check as plain JSON, in which an infinite gap is `None`."""
        routes = {name: route.to_dict() for name, route in self.routes.items()}
        return plain(vars(self) | {"routes": routes})


@dataclass(frozen=True, repr=False)
class Report:
    """The checks of `verify`. It prints as a table, and is true if it is `ok`.

    Attributes:
        checks: A `Check` under `"assumption-1"`, under `"proposition-1"` to `"proposition-6"`
            and `"proposition-10"`, and under the name of each of the user's forms.
    """

    checks: Mapping[str, Check]

    @property
    def ok(self) -> bool:
        """Whether every check holds or does not apply."""
        return all(check.status in ("holds", "n/a") for check in self.checks.values())

    def to_dict(self) -> dict[str, Any]:
        """The report as plain JSON."""
        checks = {name: check.to_dict() for name, check in self.checks.items()}
        return plain({"ok": self.ok, "checks": checks})

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        rows = [
            [name, check.status, _figure(check.gap), _figure(check.tolerance), check.reason]
            for name, check in self.checks.items()
        ]
        statuses = [check.status for check in self.checks.values()]
        counts = ", ".join(
            f"{count} {status if count == 1 else plural}"
            for status, plural in _VERDICTS.items()
            if (count := statuses.count(status))
        )
        footer = f"{'ok' if self.ok else 'NOT OK'}: {counts}"
        return Table(["check", "status", "gap", "tolerance", "reason"], rows, footer)


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.1e}" if value else "0"
