"""All minimizers of a convex program, as an object to ask questions of."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.display import Table, plain
from icl_opt.errors import InexactWarning, SolverError, TaskError, naming, warn
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.modeling import arguments
from icl_opt.modeling.loose import Loose
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.freeze import check_convex, freeze
from icl_opt.modeling.lowering.lower import lower_affine
from icl_opt.modeling.space import Point, Space
from icl_opt.solvers import queries
from icl_opt.solvers.chart import Chart
from icl_opt.solvers.program import Program, plain_sum
from icl_opt.solvers.region import Region, intersect, shadow
from icl_opt.tolerances import CANCELLED, CONTAINS, LOOSE_CONTAINS, SUBLEVEL

_SUBJECT = "the solution set"


class SolutionSet:
    """A convex set of minimizers. It never changes.

    Sets come from a learner's `solutions`, from `argmin` and `lexicographic`, and from `load`.
    """

    def __init__(
        self,
        space: Space,
        body: Region | Loose,
        *,
        values: Sequence[float] = (),
        solver: str | None = None,
        reasons: Sequence[str] = (),
        vector: Array | None = None,
    ) -> None:
        self._space, self._body, self._values, self._solver = space, body, tuple(values), solver
        doubts = body.doubts if isinstance(body, Region) else ()
        self._reasons = tuple(dict.fromkeys([*reasons, *doubts]))
        self._known = vector

    @property
    def variables(self) -> list[cp.Variable]:
        """The variables, in the order that points use."""
        return list(self._space.variables)

    @property
    def values(self) -> list[float]:
        """The optimal value of each objective; for a learner, of its last step."""
        return list(self._values)

    @property
    def exact(self) -> bool:
        """Whether the set is held exactly, and rests on no decision too close to call."""
        return isinstance(self._body, Region) and not self._reasons

    @property
    def reasons(self) -> list[str]:
        """Why the set is not exact; empty if it is."""
        return list(self._reasons)

    @property
    def dim(self) -> int | None:
        """The dimension: 0 for a unique solution, and `None` if the set is not exact."""
        return self._body.flat.dim if isinstance(self._body, Region) and self.exact else None

    @property
    def point(self) -> Point:
        """The least-norm point; some point of the set if it is not exact."""
        return self._space.point(self._vector)

    @property
    def nbytes(self) -> int:
        """The memory that the set holds."""
        body, own = self._body, 8 * self._space.size
        if isinstance(body, Region):
            return body.nbytes + (0 if body.is_affine else own)
        nodes = trees.walk([*body.constraints, *(level.expression for level in body.levels)])
        data = [node.value for node in nodes if isinstance(node, cp.Constant)]
        held = sum(mx.nbytes(mx.sparse(v) if hasattr(v, "nnz") else np.asarray(v)) for v in data)
        return own + held + (0 if body.region is None else body.region.nbytes)

    def contains(self, point: Point, *, tol: float | None = None) -> bool:
        """Whether the point is within distance `tol` of the set.

        By default `tol` is 1e-8 of the points' size, and 1e-4 for a set that is not exact.
        """
        with naming(_SUBJECT):
            vector = self._space.flatten(point)
            return self._contains(vector, None if tol is None else arguments.number(tol, "tol"))

    def project(self, point: Point) -> Point:
        """The nearest point of the set."""
        with naming(_SUBJECT):
            return self._space.point(self._project(self._space.flatten(point)))

    def bounds(self, expr: cp.Expression) -> tuple[Any, Any]:
        """The least and greatest value of each entry of an affine expression over the set.

        They are infinite where it is unbounded, and plain numbers for a scalar.
        """
        with naming(_SUBJECT):
            if not isinstance(expr, cp.Expression):
                raise TaskError(
                    f"bounds takes an affine CVXPY expression; got {type(expr).__name__}."
                )
            frozen = freeze(expr)
            if frozen.constraints or not frozen.expression.is_affine():
                raise TaskError(
                    f"bounds takes an affine expression, and this is not: {trees.show(expr)}."
                )
            check_convex(frozen)
            for variable in frozen.variables:
                if variable.id not in self._space.offsets:
                    raise TaskError(f"the variable {variable.name()} is not one of the set's.")
            low, high = self._bounds(lower_affine(frozen.expression, self._space.variables))
        if not expr.shape:
            return float(low[0]), float(high[0])
        return low.reshape(expr.shape), high.reshape(expr.shape)

    def constraints(self) -> list[cp.Constraint]:
        """The set as CVXPY constraints. They may bring in variables of their own."""
        with naming(_SUBJECT):
            return self._loose.detached().all_constraints()

    def sample(self, k: int, *, seed: Any = None) -> list[Point]:
        """k points spread over the set, and near `point` where it is unbounded. Not uniform."""
        with naming(_SUBJECT):
            k, random = arguments.count(k, "k", low=0), arguments.generator(seed)
            radius = self._radius(random)
            moves = (radius * random.uniform(0.2, 1) * self._direction(random) for _ in range(k))
            points = [self._project(self._vector + move) for move in moves]
            if not self._is_affine:  # projections lie on the boundary, so draw them inwards
                middle = np.mean([self._vector, *points], axis=0)
                middle = middle + self._inward(middle, radius) / 2
                points = [middle + random.uniform() ** 0.25 * (p - middle) for p in points]
            return [self._space.point(point) for point in points]

    def gap(self, other: SolutionSet, *, seed: Any = None) -> float:
        """The largest distance between the two sets' projections of random points."""
        with naming(_SUBJECT):
            other, random = self._aligned(other), arguments.generator(seed)
            radius = max(self._radius(random), other._radius(random))
            moves = [radius * random.normal(size=self._space.size) for _ in range(4)]
            points = [self._vector + sign * move for move in moves for sign in (1, -1)]
            points.append(other._vector)
            return max(float(np.linalg.norm(self._project(p) - other._project(p))) for p in points)

    def __and__(self, other: SolutionSet) -> SolutionSet:
        """The intersection; `InfeasibleError` if it is empty."""
        if not isinstance(other, SolutionSet):
            return NotImplemented
        with naming("the intersection"):
            result = self._intersect(self._aligned(other))
        if self.exact and other.exact and not result.exact:
            warn(f"the intersection is not exact: {'; '.join(result._reasons)}.", InexactWarning)
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the set to one file, for `icl.load`. An old file stays whole on failure."""
        from icl_opt.modeling.storage import save_set  # it builds sets, so it imports this module

        save_set(self, path)

    def to_dict(self) -> dict[str, Any]:
        """A summary as plain JSON."""
        return plain(self._summary() | {"point": self.point})

    def _summary(self) -> dict[str, Any]:
        names = [f"{variable.name()} {variable.shape}" for variable in self._space.variables]
        facts = {"dim": self.dim, "exact": self.exact, "values": self.values}
        return {"variables": names, **facts, "reasons": self.reasons, "nbytes": self.nbytes}

    def _repr_html_(self) -> str:
        return Table(["SolutionSet", ""], list(self._summary().items())).html()

    def __deepcopy__(self, memo: dict[int, Any]) -> SolutionSet:
        return self

    def __repr__(self) -> str:
        names = ", ".join(variable.name() for variable in self._space.variables)
        kind = f"dim={self.dim}" if self.exact else "not exact"
        return f"SolutionSet({names}: {self._space.size} unknowns, {kind})"

    @property
    def _region(self) -> Region | None:
        return self._body if isinstance(self._body, Region) else None

    @property
    def _is_affine(self) -> bool:
        return isinstance(self._body, Region) and self._body.is_affine

    @property
    def _is_point(self) -> bool:
        return isinstance(self._body, Region) and not self._body.flat.dim

    @property
    def _loose(self) -> Loose:
        return self._body if isinstance(self._body, Loose) else Loose(self._space, self._body)

    @property
    def _vector(self) -> Array:
        if self._known is None:
            region, zero = self._region, np.zeros(self._space.size)
            vector = region.flat.point if region and region.is_affine else self._project(zero)
            self._known = vector if region is None else queries.tidied(region, vector)
        return self._known

    @cached_property
    def _chart(self) -> Chart:
        assert isinstance(self._body, Region)
        return queries.seen_chart(self._body)

    def _like(
        self,
        body: Region | Loose,
        values: Sequence[float] = (),
        reasons: Sequence[str] = (),
        vector: Array | None = None,
    ) -> SolutionSet:
        """A set that was cut out of this one, and so is no more exact."""
        reasons = [*self._reasons, *reasons]
        return SolutionSet(
            self._space, body, values=values, solver=self._solver, reasons=reasons, vector=vector
        )

    def _project(self, vector: Array) -> Array:
        region = self._region
        if region is None:
            return self._loose.nearest(vector, self._solver)
        point = region.flat.project(vector)
        if queries.satisfies(region.program, point):
            return point
        try:
            return queries.nearest(region, self._chart, point, self._solver)
        except SolverError:
            result = self._loose.nearest(vector, self._solver)
            warn("a projection could not be polished, and has a solver's accuracy.", InexactWarning)
            return result

    def _contains(self, vector: Array, tol: float | None = None) -> bool:
        if tol is None:
            own = float(np.linalg.norm(self._vector))
            floor = CANCELLED if self.exact else LOOSE_CONTAINS  # below it, the point stands for 0
            size = max(float(np.linalg.norm(vector)), own if own > floor else 1.0)
            tol = (CONTAINS if self.exact else LOOSE_CONTAINS) * size
        if np.linalg.norm(self._vector - vector) <= tol:
            return True
        return bool(np.linalg.norm(self._project(vector) - vector) <= tol)

    def _bounds(self, rows: Rows) -> tuple[Array, Array]:
        region, judge = self._region, Judge()
        moving = (
            np.ones(len(rows), dtype=bool)
            if region is None
            else queries.varies(region, rows, judge)
        )
        if judge.close:
            warn(
                "some entries vary so little over the set that it may be rounding.", InexactWarning
            )
        low = rows.at(self._vector)
        high = low.copy()
        if self._is_affine:
            low[moving], high[moving] = -math.inf, math.inf
            return low, high
        for entry in np.flatnonzero(moving):
            row = mx.dense(rows.matrix[[entry]])[0]
            low[entry] = rows.shift[entry] + self._least(row)
            high[entry] = rows.shift[entry] - self._least(-row)
        return low, high

    def _least(self, row: Array, *, rough: bool = False) -> float:
        """The infimum of `row @ w`."""
        if self._region is not None:
            cost = Program(len(row), 0, (plain_sum(len(row), linear=row),))
            try:
                return queries.least_value(self._region, cost, self._solver)
            except SolverError:
                pass
        value = self._loose.infimum(row @ self._space.vector(), (), self._solver)
        if self.exact and math.isfinite(value) and not rough:
            warn("a bound could not be polished, and has a solver's accuracy.", InexactWarning)
        return value

    def _direction(self, random: np.random.Generator) -> Array:
        """A random unit vector along the set's affine hull."""
        direction = random.normal(size=self._space.size)
        if self._region is not None:
            flat = self._region.flat
            direction = flat.basis.free_part(direction.reshape(flat.origin.shape).T).T.ravel()
        return direction / (np.linalg.norm(direction) or 1.0)

    def _inward(self, start: Array, radius: float) -> Array:
        """A move of at most `radius` from a point of the set into its relative interior."""
        region = self._region
        inner = None if region is None else queries.inner_point(region, self._chart, self._solver)
        move = np.zeros_like(start) if inner is None else inner - start
        return move * min(1.0, radius / (float(np.linalg.norm(move)) or 1.0))

    def _radius(self, random: np.random.Generator) -> float:
        """A length that reaches across the set, or as far as `point` is if the set is unbounded."""
        near = max(1.0, mx.largest(self._vector))
        if self._is_affine:
            return near
        direction = self._direction(random)
        try:
            ends = [(d, self._least(d, rough=True)) for d in (direction, -direction)]
        except SolverError:  # too thin a set for a solver, which needs no long reach
            return near
        reaches = [abs(least - d @ self._vector) for d, least in ends]
        finite = 2 * sum(filter(math.isfinite, reaches))
        return finite if math.isfinite(sum(reaches)) else max(near, finite)

    def _aligned(self, other: SolutionSet) -> SolutionSet:
        """The other set over this one's variables: the same ones, or others of the same shapes."""
        if not isinstance(other, SolutionSet):
            raise TaskError(f"expected another SolutionSet; got {type(other).__name__}.")
        mine, theirs = self._space, other._space
        if list(mine.offsets) == list(theirs.offsets):
            return other
        if set(mine.offsets) == set(theirs.offsets):
            return other._onto(mine)
        if mine.shapes != theirs.shapes:
            raise TaskError(
                f"the sets' variables have different shapes: {mine.shapes} and {theirs.shapes}."
            )
        body = other._body
        if isinstance(body, Loose):
            pairs = zip(theirs.variables, mine.variables, strict=True)
            body = body.renamed(mine, {old.id: new for old, new in pairs})
        return SolutionSet(
            mine, body, solver=other._solver, reasons=other._reasons, vector=other._known
        )

    def _onto(self, space: Space) -> SolutionSet:
        """The projection onto some of the variables, in their given order."""
        kept, vector = self._space.columns(space.variables), None
        body: Region | Loose
        if isinstance(self._body, Region):
            body = shadow(self._body, kept, self._solver)
        else:
            rules = replace(self._body, levels=()).all_constraints()
            body, vector = Loose(space, None, tuple(rules), self._body.levels), self._vector[kept]
        return SolutionSet(
            space,
            body,
            values=self._values,
            solver=self._solver,
            reasons=self._reasons,
            vector=vector,
        )

    def _intersect(self, other: SolutionSet) -> SolutionSet:
        reasons = list(other._reasons)
        if self._region is not None and other._region is not None:
            try:
                return self._like(
                    intersect(self._region, other._region, None, self._solver), (), reasons
                )
            except SolverError as error:
                reasons.append(str(error))
        mine, theirs = self._loose, other._loose.detached()
        rules = replace(theirs, levels=()).all_constraints()
        bounds = [level.constraint(SUBLEVEL) for level in theirs.levels]
        point = mine.solve(cp.norm(self._space.vector()), [*rules, *bounds], self._solver).point
        body = replace(mine, levels=mine.levels + theirs.levels)
        return self._like(
            replace(body, constraints=(*body.constraints, *rules)), (), reasons, point
        )
