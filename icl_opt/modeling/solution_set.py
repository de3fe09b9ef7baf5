"""All minimizers of a convex program, as an object to ask questions of."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cvxpy as cp

from icl_opt.display import Table, plain
from icl_opt.errors import InexactWarning, TaskError, naming, printable, warn
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.freeze import check_convex, freeze
from icl_opt.modeling.lowering.lower import lower_affine
from icl_opt.modeling.reasons.declared import Declared, paired
from icl_opt.modeling.reasons.explanation import Explanation, Inquiry
from icl_opt.modeling.sampling import nearby, uniform
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.containment import inclusion
from icl_opt.modeling.sets.exact import Body, set_with
from icl_opt.modeling.space import Point, Space
from icl_opt.tolerances import INEXACT_CONTAINS

_SUBJECT = "the solution set"


class SolutionSet:
    """A convex set of minimizers. It never changes.

    Sets come from a learner's `solutions`, from `argmin` and `lexicographic`, and from `load`.
    """

    _declared: Sequence[Declared] = ()

    def __init__(
        self,
        space: Space,
        body: Body,
        *,
        values: Sequence[float] = (),
        solver: str | None = None,
        reasons: Sequence[str] = (),
        vector: Array | None = None,
    ) -> None:
        self._set = set_with(
            space, body, values=values, solver=solver, reasons=reasons, vector=vector
        )

    @property
    def variables(self) -> list[cp.Variable]:
        """The variables, in the order that points use."""
        return list(self._set.space.variables)

    @property
    def values(self) -> list[float]:
        """The optimal value of each objective; for a learner, of its last step."""
        return list(self._set.values)

    @property
    def exact(self) -> bool:
        """Whether the set is held exactly, and rests on no decision too close to call."""
        return self._set.exact

    @property
    def reasons(self) -> list[str]:
        """Why the set is not exact; empty if it is."""
        return list(self._set.reasons)

    @property
    def residual(self) -> float:
        """The largest relative violation of the optimality conditions that the check found."""
        return float(self._set.body.residual)

    @property
    def dim(self) -> int | None:
        """The dimension: 0 for a unique solution, and `None` if the set is not exact."""
        return self._set.dim

    @property
    def point(self) -> Point:
        """The least-norm point; some point of the set if it is not exact."""
        return self._set.space.point(self._set.vector)

    @property
    def nbytes(self) -> int:
        """The memory that the set holds."""
        return self._set.nbytes

    def contains(self, point: Point, *, tol: float | None = None) -> bool:
        """Whether the point is within distance `tol` of the set.

        By default `tol` is 1e-8 of the points' size, and each constraint must hold to 1e-8 of its
        own terms. For a set that is not exact, it is 1e-4 of the points' size.
        """
        with naming(_SUBJECT):
            vector = self._set.space.flatten(point)
            return self._set.contains(vector, None if tol is None else arguments.number(tol, "tol"))

    def project(self, point: Point) -> Point:
        """The nearest point of the set."""
        with naming(_SUBJECT):
            return self._set.space.point(self._set.project(self._set.space.flatten(point)))

    def bounds(self, expr: cp.Expression) -> tuple[Any, Any]:
        """The least and greatest value of each entry of an affine expression over the set.

        They are infinite where it is unbounded, and plain numbers for a scalar.
        """
        with naming(_SUBJECT):
            low, high = self._set.bounds(self._rows(expr, "bounds"))
        if not expr.shape:
            return float(low[0]), float(high[0])
        return low.reshape(expr.shape), high.reshape(expr.shape)

    def fixed(self, expr: cp.Expression) -> Any:
        """For each entry of an affine expression, whether it has one value on the whole set."""
        with self._inquiry() as inquiry:
            return _as_answer(inquiry.fixed(self._rows(expr, "fixed")).reshape(expr.shape))

    def tight(self, constraint: cp.Constraint) -> Any:
        """For each entry of a declared constraint, whether it is an equality on the whole set.

        A conic constraint has one entry for each cone, which is tight on the cone's boundary.
        """
        with self._inquiry() as inquiry:
            if not isinstance(constraint, cp.Constraint):
                raise TaskError(f"tight takes a CVXPY constraint; got {type(constraint).__name__}.")
            # A parameter in it may have changed since.
            known = [rule for rule in self._declared if rule.given is constraint]
            own = known or paired([constraint], freeze(cp.Constant(0.0), [constraint]).constraints)
            return _as_answer(inquiry.tight(own[0]))

    def directions(self) -> list[Point]:
        """`dim` points that span the set's directions, each as sparse as was found.

        Raises:
            NotApplicableError: If the set is not exact.
        """
        with self._inquiry() as inquiry:
            return [self._set.space.point(direction) for direction in inquiry.directions()]

    def explain(self) -> Explanation:
        """A table of the fixed entries, the tight constraints and the directions, by name."""
        with self._inquiry() as inquiry:
            return inquiry.explanation(self._declared)

    def constraints(self) -> list[cp.Constraint]:
        """The set as CVXPY constraints. They may bring in variables of their own."""
        with naming(_SUBJECT):
            return self._set.constraints()

    def sample(self, k: int, *, seed: Any = None) -> list[Point]:
        """k random points, which on a bounded set are uniform and nearly independent.

        A set that is unbounded or not exact has no uniform distribution to draw from. Its points
        are then spread over the part near `point`.

        Warns:
            InexactWarning: If the set is bounded, but too large for uniform points.
        """
        with naming(_SUBJECT):
            k, random = arguments.count(k, "k", low=0), arguments.generator(seed)
            points = uniform.sample(self._set, k, random)
            return [self._set.space.point(point) for point in points]

    def gap(self, other: SolutionSet, *, seed: Any = None) -> float:
        """The largest distance between the two sets' projections of random points."""
        with naming(_SUBJECT):
            return nearby.gap(self._set, self._aligned(other), arguments.generator(seed))

    def issubset(self, other: SolutionSet, *, tol: float | None = None) -> bool:
        """Whether every point of the set is in the other: whether `outside` finds none."""
        return self.outside(other, tol=tol) is None

    def outside(self, other: SolutionSet, *, tol: float | None = None) -> Point | None:
        """A point of the set that is not in the other, or `None`.

        Where `None` only rests on probes, an `InexactWarning` says so.

        Args:
            other: A set over the same variables, or over others of the same shapes.
            tol: A distance from the other set within which no point counts. By default a point
                counts if it misses a constraint by 1e-11 of its terms; if a set is not exact, the
                distance is 1e-4 of the points' size.
        """
        with naming(_SUBJECT):
            inner, outer = self._set, self._aligned(other)
            tol = None if tol is None else arguments.number(tol, "tol")
            if tol is None and not (inner.exact and outer.exact):
                tol = INEXACT_CONTAINS * outer.size_beside(inner.vector)
            verdict = inclusion(inner, outer, tol)
        if not verdict.is_decided:
            warn("that one set lies in the other rests on probes, and is no proof.", InexactWarning)
        return None if verdict.point is None else inner.space.point(verdict.point)

    def __and__(self, other: SolutionSet) -> SolutionSet:
        """The intersection; `InfeasibleError` if it is empty."""
        if not isinstance(other, SolutionSet):
            return NotImplemented
        with naming("the intersection"):
            result = self._set.intersect(self._aligned(other))
        if self.exact and other.exact and not result.exact:
            warn(f"the intersection is not exact: {'; '.join(result.reasons)}.", InexactWarning)
        return public_set(result, [*self._declared, *other._declared])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the set to one file, for `icl.load`. An old file stays whole on failure."""
        from icl_opt import storage  # not at the top, since storage imports this class

        storage.save(self, path)

    def to_dict(self) -> dict[str, Any]:
        """A summary as plain JSON."""
        return plain(self._summary() | {"point": self.point})

    def _summary(self) -> dict[str, Any]:
        names = [f"{variable.name()} {variable.shape}" for variable in self._set.space.variables]
        facts = {"dim": self.dim, "exact": self.exact, "values": self.values}
        return {"variables": names, **facts, "reasons": self.reasons, "nbytes": self.nbytes}

    def _repr_html_(self) -> str:
        return Table(["SolutionSet", ""], list(self._summary().items())).html()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_declared"}

    def __deepcopy__(self, memo: dict[int, Any]) -> SolutionSet:
        return self

    def __repr__(self) -> str:
        names = ", ".join(printable(variable.name()) for variable in self._set.space.variables)
        kind = f"dim={self.dim}" if self.exact else "not exact"
        return f"SolutionSet({names}: {self._set.space.size} unknowns, {kind})"

    def _rows(self, expr: Any, method: str) -> Rows:
        if not isinstance(expr, cp.Expression):
            raise TaskError(
                f"{method} takes an affine CVXPY expression; got {type(expr).__name__}."
            )
        frozen = freeze(expr)
        if frozen.constraints or not frozen.expression.is_affine():
            raise TaskError(
                f"{method} takes an affine expression, and this is not: {trees.show(expr)}."
            )
        check_convex(frozen)
        for variable in frozen.variables:
            if not self._set.space.holds(variable):
                raise TaskError(f"the variable {variable.name()} is not one of the set's.")
        return lower_affine(frozen.expression, self._set.space.variables)

    @contextmanager
    def _inquiry(self) -> Iterator[Inquiry]:
        inquiry = Inquiry(self._set)
        with naming(_SUBJECT):
            yield inquiry
        if doubts := inquiry.judge.verdict():
            warn(f"{_SUBJECT}: {'; '.join(doubts)}.", InexactWarning)

    def _aligned(self, other: Any) -> ConvexSet:
        if not isinstance(other, SolutionSet):
            raise TaskError(f"expected another SolutionSet; got {type(other).__name__}.")
        return self._set.aligned(set_of(other))


def _as_answer(mask: Array) -> Any:
    return mask if mask.shape else bool(mask)


def set_of(solutions: SolutionSet) -> ConvexSet:
    """The set behind the public face."""
    return solutions._set  # noqa: SLF001


def public_set(held: ConvexSet, declared: Sequence[Declared] = ()) -> SolutionSet:
    """A set as users get it, with the constraints that `explain` is to show."""
    solutions = SolutionSet.__new__(SolutionSet)
    solutions._set, solutions._declared = held, declared  # noqa: SLF001
    return solutions
