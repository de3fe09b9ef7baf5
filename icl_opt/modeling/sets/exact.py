"""A set that is held exactly, as a `Region` over arrays."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from icl_opt.certificates.elimination import without_caps
from icl_opt.errors import InexactWarning, SolverError, warn
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.constraint_system import ConstraintSystem
from icl_opt.modeling.sets.sublevel import SublevelSet, sublevel_intersection
from icl_opt.modeling.space import Space
from icl_opt.precision.errors import Data
from icl_opt.precision.ranks import varying
from icl_opt.precision.span import KnownSpan
from icl_opt.precision.steps import Reading
from icl_opt.program import Program, plain_sum
from icl_opt.solvers.regions import queries
from icl_opt.solvers.regions.operations import Meeting, projection, restrict
from icl_opt.solvers.regions.ranges import least_values
from icl_opt.solvers.regions.region import DenseRegion, Region
from icl_opt.tolerances import CONTAINS, EPS, SURELY_ZERO

Body: TypeAlias = Region | ConstraintSystem


class ExactSet(ConvexSet):
    """A region. Where a question about it cannot be answered exactly, a solver answers it."""

    body: Region

    @property
    def exact(self) -> bool:
        return not self.reasons

    @property
    def doubts(self) -> tuple[str, ...]:
        return self.body.doubts

    @property
    def dim(self) -> int | None:
        return self.body.dim if self.exact else None

    @property
    def is_affine(self) -> bool:
        return self.body.is_affine

    @property
    def is_point(self) -> bool:
        return not self.body.dim

    @property
    def body_nbytes(self) -> int:
        return self.body.nbytes

    @property
    def system(self) -> ConstraintSystem:
        return ConstraintSystem(
            self.space, ExactSet(self.space, self.body), residual=self.body.residual
        )

    def constraints(self) -> list[cp.Constraint]:
        return _as_constraints(self.body, self.space.vector())

    def project(self, vector: Array) -> Array:
        point, is_checked, _ = queries.nearest(self.body, vector, self.solver)
        if not is_checked:
            warn("a projection lies in the set, but may not be its nearest point.", InexactWarning)
        return point[: len(vector)]

    def contains(self, vector: Array, tol: float | None = None) -> bool:
        """By default, each constraint must also hold to that share of its own terms. Otherwise one
        large entry would excuse a miss in all the others."""
        if tol is not None or not self.exact or self.error > CONTAINS:
            return super().contains(vector, tol)
        size = self.size_beside(vector)
        sizes = np.abs(vector) + min(size, 1.0) + SURELY_ZERO * EPS * size / CONTAINS
        if np.all(np.abs(self.vector - vector) <= CONTAINS * sizes / np.sqrt(len(vector))):
            return True
        near = self._nearest_within(vector, CONTAINS * size)
        return near is not None and queries.meets(self.body, vector, near, CONTAINS * sizes)

    @cached_property
    def span(self) -> KnownSpan:
        return KnownSpan.of(self.body, self.precision)

    @property
    def error(self) -> float:
        if self.precision is None:
            return 0.0
        condition = self.span.affine.condition or 1.0
        return min(SURELY_ZERO * self.precision.values * condition, self.precision.values**0.25)

    def reading(self, data: Data, region: Region | None = None) -> Reading:
        """Some data over the set, or over a region that has the same hull."""
        return Reading(data, region or self.body, self.precision, self.solver)

    def restricted(self, data: Data) -> ExactSet:
        """The part of the set that meets some declared constraints."""
        reading = self.reading(data)
        region = reading.solved(
            lambda region, rules: restrict(region, rules_of(rules), self.solver)
        )
        return ExactSet.cut_from(self, region, precision=reading.precision(region.inside))

    def met(self, meeting: Meeting, other: ExactSet) -> Region:
        """The intersection with another set, as a `Meeting` of the two describes it."""
        data = Data.of_set(meeting.constraints, other.precision, other.body.inside)
        region = self.reading(data, meeting.region).met(
            lambda region, rules: restrict(region, rules, self.solver, meeting.known)
        )
        return replace(region, residual=max(region.residual, other.body.residual))

    def _is_near(self, vector: Array, tol: float) -> bool:
        return self._nearest_within(vector, tol) is not None

    def _nearest_within(self, vector: Array, tol: float) -> Array | None:
        """The nearest point with its extra coordinates, if it is no further off than `tol`."""
        point, is_checked, gap = queries.nearest(self.body, vector, self.solver)
        if np.linalg.norm(point[: len(vector)] - vector) <= tol:
            return point
        if not (is_checked or gap > tol):
            raise SolverError("no solver could tell how far the point is from the set.")
        return None

    def least(self, row: Array, *, rough: bool = False) -> float:
        cost = Program(len(row), 0, (plain_sum(len(row), linear=row),))
        try:
            value, is_vague = queries.least_value(self.body, cost, self.solver)
        except SolverError:
            # A polyhedron's bound always has an exact certificate, which only rounding can hide.
            # A solver's tolerance hides far more, so its answer could be anywhere.
            if self.exact and self.body.program.is_linear and not rough:
                raise SolverError(
                    "no bound passed the check, since the constraints are too ill conditioned. "
                    "Write them in a better basis, such as orthogonal polynomials."
                ) from None
            return super().least(row, rough=rough)
        if is_vague and self.exact and not rough:
            warn(
                "rounding leaves a bound with few digits. Some constraints may be nearly parallel.",
                InexactWarning,
            )
        return value

    def _least_values(self, costs: Matrix) -> Array:
        values = least_values(self.body, costs)
        rest = np.flatnonzero(np.isnan(values))
        values[rest] = super()._least_values(costs[rest])
        return values

    def along(self, direction: Array) -> Array:
        return self.body.along(direction)

    def inner_point(self) -> Array | None:
        x = queries.center_of(self.body, self.solver)
        return None if x is None else x[: self.body.program.size]

    def intersect(self, other: ConvexSet) -> ConvexSet:
        reasons = []
        if isinstance(other, ExactSet):
            try:
                rules = replace(other.body.program, doubts=other.body.doubts)
                common = self.met(Meeting(self.body, rules), other)
                return ExactSet.cut_from(self, common, (), other.reasons, None, other.precision)
            except SolverError as error:
                reasons.append(str(error))
        return sublevel_intersection(self, other, reasons)

    def onto(self, space: Space) -> ExactSet:
        kept = self.space.columns(space.variables)
        precision = self.precision and self.precision._replace(slopes=self.precision.slopes[kept])
        return ExactSet(
            space,
            projection(self.body, kept),
            values=self.values,
            solver=self.solver,
            reasons=self.reasons,
            precision=precision,
        )

    def renamed(self, space: Space) -> ExactSet:
        return ExactSet(
            space,
            self.body,
            solver=self.solver,
            reasons=self.reasons,
            vector=self.known,
            precision=self.precision,
        )

    def _least_norm_point(self) -> Array:
        return queries.tidied(self.body, self.project(np.zeros(self.space.size)))

    def varies(self, rows: Rows, judge: Judge) -> Array:
        """Which rows change on the set by more than rounding, and than the error of its data."""
        moving = self.body.varies(rows, judge)
        return moving if self.precision is None else moving & varying(rows, self.span)

    def _varying(self, rows: Rows) -> Array:
        judge = Judge()
        moving = self.varies(rows, judge)
        if judge.verdict():
            warn(
                "some entries vary so little over the set that it may be rounding.", InexactWarning
            )
        return moving


def region_of(held: ConvexSet) -> Region | None:
    """The region of a set that is held as one."""
    return held.body if isinstance(held, ExactSet) else None


def set_with(space: Space, body: Body, **facts: Any) -> ConvexSet:
    """The kind of set that holds this body. The `facts` are `ConvexSet`'s keywords."""
    return (ExactSet if isinstance(body, Region) else SublevelSet)(space, body, **facts)


def rules_of(program: Program) -> Program:
    """A program's constraints, without the extra coordinates that say nothing."""
    return without_caps(program.rules).trimmed()[0]


def _as_constraints(region: Region, w: cp.Expression) -> list[cp.Constraint]:
    """The region as constraints on the vector `w`, perhaps with variables of their own."""
    if not region.dim:
        return [w == region.inside[: w.size]]
    if isinstance(region, DenseRegion):
        affine = region.affine
        matrix = cp.reshape(w, affine.origin.shape, order="C")
        if 2 * affine.dim < affine.size:
            free = affine.basis.free(affine.units)
            return [matrix == affine.origin + free.T @ cp.Variable((len(free), affine.columns))]
        fixed = affine.basis.fixed(affine.units)
        return [] if affine.is_whole else [fixed @ matrix == fixed @ affine.origin]
    program = region.program
    x = cp.hstack([w, cp.Variable(program.extra)]) if program.extra else w
    return [c for b in program.blocks for c in b.atom.declare(b.expression(x)).constraints]
