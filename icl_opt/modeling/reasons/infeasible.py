"""Naming the constraints that cannot be met together: an irreducible infeasible subsystem."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import cvxpy as cp
import numpy as np

from icl_opt.errors import (
    InexactWarning,
    InfeasibleError,
    SolverError,
    TimeLimitError,
    certificate_rows,
    explain,
    naming,
    warn,
)
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import LOSS
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.lowering.freeze import freeze
from icl_opt.modeling.lowering.lower import lower
from icl_opt.modeling.lowering.trees import variables_in
from icl_opt.modeling.reasons import farkas, wording
from icl_opt.modeling.reasons.declared import ELEMENTWISE, Declared, paired
from icl_opt.modeling.reasons.shrinking import shrunk
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import domain_set
from icl_opt.modeling.space import Space
from icl_opt.program import Program

# Each entry takes a solve to confirm. With more than this, that waits until they are asked for.
_AT_ONCE = 40
# The same where the constraints have no plain Farkas certificate, so that a solve is slow.
_FEW = 8


class _Subsystems:
    """Parts of some constraints. A part is an array of pairs: a constraint, and an entry of it.

    The variables' attributes hold in every part.

    Attributes:
        is_hard: Whether the whole has no plain Farkas certificate, so that parts are slow to test.
    """

    def __init__(self, declared: Sequence[Declared], solver: str | None) -> None:
        self.declared, self.solver = [each for each in declared if each.count], solver
        pairs = ([k, e] for k, each in enumerate(self.declared) for e in range(each.count))
        self.whole = np.array(list(pairs), dtype=int).reshape(-1, 2)
        self.has_doubts = self.is_hard = False

    def _by_constraint(self, part: Array) -> Iterator[tuple[Declared, Array]]:
        numbers, starts = np.unique(part[:, 0], return_index=True)
        for number, entries in zip(numbers, np.split(part[:, 1], starts[1:]), strict=False):
            yield self.declared[number], entries

    def _program(self, part: Array) -> tuple[Program, int]:
        """A part with the attributes after it, and its own number of constraints."""
        rules = [rule for each, own in self._by_constraint(part) for rule in each.part(own)]
        variables = variables_in(rules)
        program = lower(cp.Constant(0.0), [*rules, *attribute_constraints(variables)], variables)[0]
        if program is None:
            raise SolverError("a constraint has no rule")
        return program, len(rules)

    def is_empty(self, part: Array) -> bool:
        try:
            return bool(len(part)) and farkas.is_empty(*self._program(part), self.solver)
        except TimeLimitError:
            raise
        except SolverError:
            self.has_doubts = True
            return False

    def suspects(self, origins: Array | None) -> Array | None:
        """An infeasible part; `None` if not even the whole is known to be infeasible.

        `origins` are those of the rows of a Farkas certificate, whose entries are tried first.
        """
        if origins is not None and self.is_empty(part := self._owners(origins)):
            return part
        try:
            origins = farkas.support(self._program(self.whole)[0], self.solver)
            if self.is_empty(part := self._owners(origins)):
                return part
        except SolverError:
            self.is_hard = True
        return self.whole if self.is_empty(self.whole) else None

    def _owners(self, origins: Array) -> Array:
        """The entries that the rows of the last step came from."""
        _, places, rows = origins[origins[:, 0] == origins[:, 0].max(initial=0)].T
        found = [np.zeros((0, 2), dtype=int)]
        for number in np.unique(np.maximum(places, LOSS - 1 - places)):
            if 0 <= number < len(self.declared):
                each, own = self.declared[number], np.unique(rows[places == number])
                # A cone counts whole, and so does a constraint whose atoms alone are to blame.
                is_plain = each.kind in ELEMENTWISE and len(own) and own[-1] < each.count
                own = own if is_plain else np.arange(each.count)
                found.append(np.column_stack([np.full(len(own), number), own]))
        return np.vstack(found)

    def least(self, part: Array) -> Array:
        """An infeasible part, without the entries that it does not need."""
        self.has_doubts = False
        with suppress(SolverError):
            if farkas.is_circuit(self._program(part)[0], len(part)):
                return part
        part = shrunk(part, self.is_empty)
        if self.has_doubts:
            warn("some of the constraints that cannot be met may not be needed.", InexactWarning)
        return part

    def masks(self, part: Array) -> list[tuple[Declared, Array]]:
        return [
            (each, each.spread(np.isin(np.arange(each.count), own)))
            for each, own in self._by_constraint(part)
        ]

    def pairs(self, part: Array, is_least: bool) -> list[tuple[cp.Constraint, Array]]:
        masks = self.masks(part if is_least else self.least(part))
        return [(each.given, mask) for each, mask in masks]

    def describe(self, part: Array) -> str:
        masks = self.masks(part)
        words = [
            each.name + ("" if mask.all() else f" at {wording.entries(mask)}")
            for each, mask in masks
        ]
        variables = variables_in([each.frozen for each, _ in masks])
        bounded = [v.name() for v in variables if attribute_constraints([v])]
        given = f", given the attributes of {wording.listed(bounded)}" if bounded else ""
        return wording.listed(words, joint="; ") + given


@contextmanager
def naming_constraints(
    declared: Sequence[Declared], solver: str | None, otherwise: str = ""
) -> Iterator[None]:
    """Add to an `InfeasibleError` the constraints that cannot be met together.

    Args:
        otherwise: What to add to its message if these constraints do have a point.
    """
    try:
        yield
    except InfeasibleError as error:
        if error.min_slack is None:
            with suppress(TimeLimitError):
                _explain(error, _Subsystems(declared, solver), otherwise)
        raise


def checked_domain(
    space: Space,
    rules: list[cp.Constraint],
    solver: str | None,
    precision: float | None = None,
    first: int = 0,
) -> tuple[ConvexSet, list[cp.Constraint], list[Declared]]:
    """The set of a domain, its constraints as they are now, and those beside the user's, which are
    numbered from `first`."""
    with naming("the domain"):
        frozen = freeze(cp.Constant(0.0), rules, precision).constraints if rules else []
        declared = paired(rules, frozen, "domain", first)
        with naming_constraints(declared, solver):
            return domain_set(space, rules, solver, True, precision), frozen, declared


def _explain(error: InfeasibleError, parts: _Subsystems, otherwise: str) -> None:
    part = parts.suspects(certificate_rows(error)) if len(parts.whole) else None
    if part is None:
        explain(error, "" if parts.has_doubts else otherwise)
        return
    is_least = len(part) <= (_FEW if parts.is_hard else _AT_ONCE)
    part = parts.least(part) if is_least else part
    lead = "This cannot be met" if len(part) == 1 else "These cannot be met together"
    explain(error, f"{lead}: {parts.describe(part)}.", partial(parts.pairs, part, is_least))
