"""The fallback: a set of minimizers as a sublevel set, held to a solver's tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np

from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.constraint_system import ConstraintSystem
from icl_opt.modeling.space import Space
from icl_opt.tolerances import SUBLEVEL


class SublevelSet(ConvexSet):
    """A set of which only its CVXPY constraints are known, so that a solver answers for it."""

    body: ConstraintSystem

    exact = is_affine = is_point = False
    doubts: tuple[str, ...] = ()
    dim = None

    @property
    def body_nbytes(self) -> int:
        return self.body.nbytes

    @property
    def system(self) -> ConstraintSystem:
        return self.body

    def constraints(self) -> list[cp.Constraint]:
        return self.body.detached().all_constraints()

    def project(self, vector: Array) -> Array:
        return self.body.nearest(vector, self.solver)

    def along(self, direction: Array) -> Array:
        return direction

    def inner_point(self) -> None:
        return None

    def intersect(self, other: ConvexSet) -> SublevelSet:
        return sublevel_intersection(self, other)

    def onto(self, space: Space) -> SublevelSet:
        rules = replace(self.body, levels=()).all_constraints()
        return SublevelSet(
            space,
            ConstraintSystem(space, None, tuple(rules), self.body.levels),
            values=self.values,
            solver=self.solver,
            reasons=self.reasons,
            vector=self.vector[self.space.columns(space.variables)],
        )

    def renamed(self, space: Space) -> SublevelSet:
        pairs = zip(self.space.variables, space.variables, strict=True)
        body = self.body.renamed(space, {old.id: new for old, new in pairs})
        return SublevelSet(space, body, solver=self.solver, reasons=self.reasons, vector=self.known)

    def _least_norm_point(self) -> Array:
        return self.project(np.zeros(self.space.size))

    def _varying(self, rows: Rows) -> Array:
        return np.ones(len(rows), dtype=bool)


def sublevel_intersection(
    first: ConvexSet, second: ConvexSet, reasons: Sequence[str] = ()
) -> SublevelSet:
    """The intersection of any two sets, as the constraints of both."""
    mine, theirs = first.system, second.system.detached()
    rules = replace(theirs, levels=()).all_constraints()
    bounds = [level.constraint(SUBLEVEL) for level in theirs.levels]
    point = mine.solve(cp.norm(first.space.vector()), [*rules, *bounds], first.solver).point
    both = replace(
        mine, constraints=(*mine.constraints, *rules), levels=mine.levels + theirs.levels
    )
    return SublevelSet.cut_from(first, both, (), [*second.reasons, *reasons], point)
