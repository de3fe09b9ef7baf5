"""A task whose unknowns are a head in another spelling, seen over one matrix variable."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.constraint_system import ConstraintSystem
from icl_opt.modeling.sets.exact import Body, ExactSet, set_with
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, declaration_of, public_task
from icl_opt.solvers.regions.region import PlacedRegion, RowRegion, whole_space


class HeadView(NamedTuple):
    """The `task` over a matrix variable, whose entries lie at `places` in the space `outer`."""

    task: Task
    inner: Space
    outer: Space
    places: Array

    @staticmethod
    def of(task: Task, space: Space) -> HeadView | None:
        if (found := declaration_of(task).head) is None:
            return None
        own, entries = found
        assert own.space is not None
        places = space.columns(declaration_of(task).variables)[entries]
        return HeadView(public_task(own, task.name, task.samples), own.space, space, places)

    @property
    def is_padded(self) -> bool:
        program = declaration_of(self.task).lowered.program
        return program is not None and program.is_padded

    def inward(self, held: ConvexSet) -> ExactSet | None:
        """The set over the matrix, if it says nothing of any other unknown."""
        body = held.body
        if held.is_whole_space:
            body = replace(whole_space(self.inner.size), steps=body.steps)
        elif isinstance(body, PlacedRegion) and mx.are_equal(body.places, self.places):
            if self.is_padded:
                return None
            body = replace(body.inner, residual=body.residual)
        else:
            return None
        precision = held.precision and held.precision._replace(
            slopes=held.precision.slopes[self.places]
        )
        return ExactSet(
            self.inner, body, solver=held.solver, reasons=held.reasons, precision=precision
        )

    def outward(self, held: ConvexSet) -> ConvexSet:
        """A set over the matrix, as one over all unknowns."""
        precision = held.precision and held.precision._replace(
            slopes=self.point(held.precision.slopes)
        )
        return set_with(
            self.outer,
            self._body(held),
            values=held.values,
            solver=held.solver,
            reasons=held.reasons,
            vector=None if held.known is None else self.point(held.known),
            precision=precision,
        )

    def point(self, vector: Array) -> Array:
        return mx.scattered(vector, self.places, self.outer.size)

    def matrix(self) -> cp.Expression:
        """The matrix in the user's variables."""
        return cp.reshape(self.outer.vector()[self.places], self.inner.shapes[0], order="C")

    def _body(self, held: ConvexSet) -> Body:
        body = held.body
        if isinstance(body, ConstraintSystem):
            rules = replace(body, levels=()).all_constraints()
            link = self.inner.variables[0] == self.matrix()
            return replace(body, space=self.outer, within=None, constraints=(*rules, link))
        if isinstance(body, RowRegion):
            body = replace(body, constraints=body.program.unpadded())
        return PlacedRegion.of(body, self.places, self.outer.size)
