"""An earlier task's minimizers, whose constraints a compiled step knows again.

Read as new data, those constraints would have lost what is known of their rounding, and two tasks
that agree could seem to contradict each other. So the step meets the sets themselves.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cvxpy as cp

from icl_opt.modeling.lowering.trees import variables_in
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.solving import Minimum, meet


class _Source(NamedTuple):
    """What one call of `constraints` stood for, and how many constraints it gave."""

    domain: ConvexSet
    own: Minimum
    length: int


_SOURCES: WeakKeyDictionary[cp.Constraint, _Source] = WeakKeyDictionary()


class OwnMinimizers(SolutionSet):
    """A task's minimizers over a learner's domain."""

    def __init__(self, domain: ConvexSet, own: Minimum) -> None:
        self._set, self._domain, self._own = own.solutions, domain, own

    def constraints(self) -> list[cp.Constraint]:
        rules = super().constraints()
        _SOURCES.update(dict.fromkeys(rules, _Source(self._domain, self._own, len(rules))))
        return rules


def protected(
    domain: ConvexSet, loss: cp.Expression, rules: Sequence[cp.Constraint]
) -> tuple[ConvexSet, list[cp.Constraint]]:
    """The domain cut to each set whose `constraints()` are all in `rules`; and the rest."""
    found = {id(rule): source for rule in rules if (source := _SOURCES.get(rule)) is not None}
    counts = Counter(map(id, found.values()))
    within, rest = domain, list(rules)
    for source in {id(source): source for source in found.values()}.values():
        own = [rule for rule in rest if found.get(id(rule)) is source]
        others = [rule for rule in rest if found.get(id(rule)) is not source]
        extra = {variable.id for variable in variables_in(own)} - set(domain.space.offsets)
        is_used = extra and any(v.id in extra for v in variables_in([loss, *others]))
        if source.domain is domain and counts[id(source)] == source.length and not is_used:
            is_first = within is domain
            within = source.own.solutions if is_first else meet(within, domain, source.own)
            rest = others
    return within, rest
