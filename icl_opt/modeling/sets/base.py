"""The interface of a convex set. Points are flat vectors, laid out as its `Space` says."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np

from icl_opt.errors import InexactWarning, TaskError, warn
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.sets.constraint_system import ConstraintSystem
from icl_opt.modeling.space import Space
from icl_opt.precision.errors import Precision, coarser
from icl_opt.tolerances import CANCELLED, CONTAINS, INEXACT_CONTAINS


class ConvexSet(ABC):
    """A nonempty convex set, with what is known of how it came about. It never changes.

    Attributes:
        body: What a subclass holds of the points. Sets that share it have the same points.
        values: The optimal value of each objective.
        solver: A CVXPY solver to try first.
        reasons: Why the set is not exact.
        precision: That of the data that cut it out; `None` for doubles.
        known: `vector`, if it was given or has been worked out.
    """

    def __init__(
        self,
        space: Space,
        body: Any,
        *,
        values: Sequence[float] = (),
        solver: str | None = None,
        reasons: Sequence[str] = (),
        vector: Array | None = None,
        precision: Precision | None = None,
    ) -> None:
        self.space, self.body, self.values, self.solver = space, body, tuple(values), solver
        self.reasons = tuple(dict.fromkeys([*reasons, *self.doubts]))
        self.known, self.precision = vector, precision

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @classmethod
    def cut_from(
        cls,
        outer: ConvexSet,
        body: Any,
        values: Sequence[float] = (),
        reasons: Sequence[str] = (),
        vector: Array | None = None,
        precision: Precision | None = None,
    ) -> Self:
        """A set that was cut out of `outer`, and so is no more exact and no more precise."""
        reasons = [*outer.reasons, *reasons]
        return cls(
            outer.space,
            body,
            values=values,
            solver=outer.solver,
            reasons=reasons,
            vector=vector,
            precision=coarser(outer.precision, precision),
        )

    def restated(
        self, values: Sequence[float], reasons: Sequence[str] = (), vector: Array | None = None
    ) -> Self:
        """The same points with other optimal values, and perhaps more reasons."""
        return self.cut_from(self, self.body, values, reasons, vector)

    @property
    @abstractmethod
    def exact(self) -> bool:
        """Whether the set is held exactly, and rests on no decision too close to call."""

    @property
    @abstractmethod
    def doubts(self) -> tuple[str, ...]:
        """The close calls that shaped the body itself."""

    @property
    @abstractmethod
    def dim(self) -> int | None:
        """The dimension; `None` if the set is not exact."""

    @property
    @abstractmethod
    def is_affine(self) -> bool:
        """Whether the set is held as an affine set."""

    @property
    @abstractmethod
    def is_point(self) -> bool:
        """Whether the set is held as a single point."""

    @property
    def is_whole_space(self) -> bool:
        return self.is_affine and self.dim == self.space.size

    @property
    def vector(self) -> Array:
        """The least-norm point; some point of the set if it is not exact."""
        if self.known is None:
            self.known = self._least_norm_point()
        return self.known

    @property
    @abstractmethod
    def body_nbytes(self) -> int:
        """The memory that the body holds."""

    @property
    def nbytes(self) -> int:
        """The memory of the body and the point. An affine set's point is part of its body."""
        return self.body_nbytes + (0 if self.is_affine else 8 * self.space.size)

    @property
    @abstractmethod
    def system(self) -> ConstraintSystem:
        """The set in the form that a CVXPY solver can minimize over."""

    @abstractmethod
    def constraints(self) -> list[cp.Constraint]:
        """The set as CVXPY constraints. Any variables of their own are new ones."""

    @abstractmethod
    def project(self, vector: Array) -> Array:
        """The nearest point of the set."""

    def contains(self, vector: Array, tol: float | None = None) -> bool:
        """Whether the point is within distance `tol`; by default, a share of the points' size."""
        if tol is None:
            tol = max(CONTAINS if self.exact else INEXACT_CONTAINS, self.error) * self.size_beside(
                vector
            )
        if np.linalg.norm(self.vector - vector) <= tol:
            return True
        return self._is_near(vector, tol)

    @property
    def error(self) -> float:
        """The share of a point's size by which the precision of the data can move the set."""
        return 0.0

    def size_beside(self, vector: Array) -> float:
        """The length that a point's distance from the set is taken as a share of."""
        own = float(np.linalg.norm(self.vector))
        floor = CANCELLED if self.exact else INEXACT_CONTAINS  # a shorter point counts as 0
        return max(float(np.linalg.norm(vector)), own if own > floor else 1.0)

    def _is_near(self, vector: Array, tol: float) -> bool:
        return bool(np.linalg.norm(self.project(vector) - vector) <= tol)

    def bounds(self, rows: Rows) -> tuple[Array, Array]:
        """The least and the greatest value of each row over the set."""
        moving = self._varying(rows)
        low = rows.at(self.vector)
        high = low.copy()
        if self.is_affine:
            low[moving], high[moving] = -math.inf, math.inf
            return low, high
        costs, shift = rows.matrix[np.flatnonzero(moving)], rows.shift[moving]
        least = self._least_values(mx.stack([costs, -costs]))
        low[moving], high[moving] = shift + least[: len(shift)], shift - least[len(shift) :]
        return low, high

    def _least_values(self, costs: Matrix) -> Array:
        return np.array([self.least(mx.dense(costs[[k]])[0]) for k in range(costs.shape[0])])

    def least(self, row: Array, *, rough: bool = False) -> float:
        """The infimum of `row @ w`. With `rough`, a solver's accuracy is enough."""
        value = self.system.infimum(row @ self.space.vector(), (), self.solver)
        if self.exact and not rough:
            cause = "may lie further out" if math.isfinite(value) else "may not be infinite"
            warn(f"a bound could not be refined, and {cause}.", InexactWarning)
        return value

    @abstractmethod
    def along(self, direction: Array) -> Array:
        """The part of a direction that is not known to leave the set's affine hull."""

    @abstractmethod
    def inner_point(self) -> Array | None:
        """A point of the relative interior, if one is found."""

    @abstractmethod
    def intersect(self, other: ConvexSet) -> ConvexSet:
        """The intersection with a set over the same space; `InfeasibleError` if it is empty."""

    @abstractmethod
    def onto(self, space: Space) -> ConvexSet:
        """The projection onto some of the variables, in their given order."""

    @abstractmethod
    def renamed(self, space: Space) -> ConvexSet:
        """The same points, over other variables of the same shapes."""

    def aligned(self, other: ConvexSet) -> ConvexSet:
        """The other set over this one's variables: the same ones, or others of the same shapes."""
        mine, theirs = self.space, other.space
        if list(mine.offsets) == list(theirs.offsets):
            return other
        if set(mine.offsets) == set(theirs.offsets):
            return other.onto(mine)
        if mine.shapes != theirs.shapes:
            raise TaskError(
                f"the sets' variables have different shapes: {mine.shapes} and {theirs.shapes}."
            )
        return other.renamed(mine)

    @abstractmethod
    def _least_norm_point(self) -> Array:
        """Work out `vector`."""

    @abstractmethod
    def _varying(self, rows: Rows) -> Array:
        """Which of the rows are not known to be constant on the set."""
