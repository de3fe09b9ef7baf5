"""An earlier task's minimizers, whose constraints a compiled step knows again.

Read as new data, those constraints would have lost what is known of their rounding, and two tasks
that agree could seem to contradict each other. So the step meets the sets themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cvxpy as cp

from icl_opt.modeling.lowering.trees import variables_in
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.solving import Minimum, meet
from icl_opt.modeling.task import Task


class Source(NamedTuple):
    """What one call of `constraints` stood for, and how many constraints it gave."""

    domain: ConvexSet
    own: Minimum
    task: Task
    length: int


_SOURCES: WeakKeyDictionary[cp.Constraint, Source] = WeakKeyDictionary()


class OwnMinimizers(SolutionSet):
    """A task's minimizers over a learner's domain."""

    def __init__(self, domain: ConvexSet, own: Minimum, task: Task) -> None:
        self._set, self._domain, self._own, self._task = own.solutions, domain, own, task

    def constraints(self) -> list[cp.Constraint]:
        rules = super().constraints()
        _SOURCES.update(
            dict.fromkeys(rules, Source(self._domain, self._own, self._task, len(rules)))
        )
        return rules


def protected_sets(rules: Sequence[cp.Constraint]) -> list[tuple[Source, list[cp.Constraint]]]:
    """Each set whose `constraints()` are all in `rules`, with those."""
    found: dict[int, tuple[Source, list[cp.Constraint]]] = {}
    for rule in {id(rule): rule for rule in rules}.values():
        if (source := _SOURCES.get(rule)) is not None:
            found.setdefault(id(source), (source, []))[1].append(rule)
    return [(source, own) for source, own in found.values() if len(own) == source.length]


def protected(
    domain: ConvexSet, loss: cp.Expression, rules: Sequence[cp.Constraint]
) -> tuple[ConvexSet, list[cp.Constraint]]:
    """The domain cut to each of the `protected_sets`; and the other constraints."""
    within, rest = domain, list(rules)
    for source, own in protected_sets(rules):
        others = [rule for rule in rest if _SOURCES.get(rule) is not source]
        extra = {variable.id for variable in variables_in(own)} - set(domain.space.offsets)
        is_used = extra and any(v.id in extra for v in variables_in([loss, *others]))
        if source.domain is domain and not is_used and not any(rule.label for rule in own):
            is_first = within is domain
            within = source.own.solutions if is_first else meet(within, domain, source.own)
            rest = others
    return within, rest
