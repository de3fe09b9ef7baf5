"""Giving a learner more variables, on which nothing so far depends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import NotApplicableError, TaskError, naming
from icl_opt.geometry.matrices import Array
from icl_opt.learners.records import Record, describe_record, known_optimum, provenance_of
from icl_opt.learners.state import LearnerState
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering.trees import variables_in
from icl_opt.modeling.reasons.infeasible import checked_domain
from icl_opt.modeling.sets.products import Product
from icl_opt.modeling.solution_set import public_set
from icl_opt.modeling.space import Point, Space, Variables
from icl_opt.modeling.task import Task, declaration_of


class Growth:
    """The way from a learner's state to the one with more variables.

    Attributes:
        rules: The new variables' constraints, as they are now.
        product: It takes a set to the same one over all variables.
    """

    def __init__(
        self, state: LearnerState, variables: Variables, domain: Any, solver: str | None
    ) -> None:
        self._state, self._new = state, Space(variables)
        rules = arguments.constraint_list(domain, "domain")
        self._check(rules)
        self._domain, self.rules, self._declared = checked_domain(
            self._new, rules, solver, first=len(state.declared)
        )
        self.product = Product(state.domain, self._domain)

    @property
    def size(self) -> int:
        """The number of unknowns afterwards."""
        return self.product.space.size

    def _check(self, rules: Sequence[cp.Constraint]) -> None:
        for variable in self._new.variables:
            if variable.id in self._state.space.offsets:
                raise TaskError(f"the variable {variable.name()} is the learner's already.")
            for record in self._state.past:
                if any(variable.id == own.id for own in record.task.local):
                    raise TaskError(
                        f"the variable {variable.name()} is a local one of "
                        f"{describe_record(record)}. Make a new variable."
                    )
        for variable in variables_in(rules):
            if variable.id in self._state.space.offsets:
                raise TaskError(
                    f"domain may mention only the new variables, and {variable.name()} is an "
                    "earlier one. Give such a constraint to the next task."
                )

    def require_free(self, subject: str) -> None:
        """Refuse new variables that are constrained."""
        if not self._domain.is_whole_space:
            raise NotApplicableError(
                f"{subject} needs the whole space as its domain, so the new variables can have no "
                "constraints and no attributes."
            )

    def state(self, start: Point | None) -> LearnerState:
        """The state afterwards, in which the new variables are nearest to their `start`."""
        old, own = self._state, checked_start(start, self._new)
        first = self._domain.vector if own is None else self._domain.project(own)
        declared = [*old.declared, *self._declared]
        is_own = old.point is not None or own is not None
        starts = None
        if old.start is not None or own is not None:
            starts = np.append(_or_zeros(old.start, old.space), _or_zeros(own, self._new))
        return replace(
            old,
            space=self.product.space,
            domain=self.product(old.domain),
            solutions=public_set(self.product(old.current), declared),
            point=np.append(old.vector, first) if is_own else None,
            start=starts,
            past=[self._record(record, first) for record in old.past],
            own=None,
            declared=declared,
        )

    def _record(self, record: Record, first: Array) -> Record:
        space, provenance, point = self.product.space, provenance_of(record), record.point
        if point is not None:
            point = space.point(np.append(self._state.space.flatten(point), first))
        provenance = provenance._replace(domain=self.product(provenance.domain))
        return Record(record.task, known_optimum(record), point, provenance)


def checked_start(start: Point | None, space: Space) -> Array | None:
    with naming("start"):
        return None if start is None else space.flatten(start)


def _or_zeros(vector: Array | None, space: Space) -> Array:
    return np.zeros(space.size) if vector is None else vector


def lacking(space: Space, task: Task) -> list[cp.Variable]:
    """The variables of a task that a space does not have."""
    return [v for v in declaration_of(task).variables if v.id not in space.offsets]
