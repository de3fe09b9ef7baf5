"""The points at which a task's gradient is 0, found with none of the face rules."""

from __future__ import annotations

import cvxpy as cp
import numpy as np
import scipy.linalg as la

from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.rows import members
from icl_opt.learners.conditions import common_minimizers, minimizer
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.containment import inclusion
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.program import Constraints, Program
from icl_opt.solvers.one_minimizer import Unrefined
from icl_opt.solvers.regions import bases
from icl_opt.solvers.regions.operations import restrict
from icl_opt.tolerances import CONTAINS


def stationary_points(whole: ConvexSet, task: Task) -> ExactSet:
    """All solutions of ∇L(w) = 0 in the whole space.

    Dense normal equations are solved by a factorization of their rows. Otherwise Newton's method
    finds one solution, and the others are the points where each atom has the same derivative.
    """
    data = declaration_of(task).data(whole.space, explicit=True)
    assert data is not None and isinstance(whole, ExactSet)
    reading, nothing = whole.reading(data), Program(whole.space.size)
    if (fit := bases.least_squares(whole.body, reading.program, whole.body)) is not None:
        region = fit.optimum.region
    else:
        try:
            root = minimizer(nothing, reading.program)
        except Unrefined:
            raise SolverError(
                "Newton's method did not solve the gradient equations. Use form='exact'."
            ) from None
        conditions = common_minimizers(nothing, [root], root.point[: nothing.size])
        region = restrict(whole.body, conditions.program, whole.solver)
    return ExactSet.cut_from(whole, region, precision=reading.precision(region.inside))


def gradient_equations(whole: ConvexSet, task: Task) -> list[cp.Constraint]:
    """∇L(w) = 0. Of normal equations that depend on each other, enough to imply the rest: an
    interior-point solver can fail on them all."""
    parts = task.gradient(whole.space.variables)
    region = stationary_points(whole, task).body if all(p.is_affine() for p in parts) else None
    if region is None or not 0 < region.dim < whole.space.size:
        return [part == 0 for part in parts if part.variables()]
    rows = Constraints.of(region.program).equations
    count = (whole.space.size - region.dim) // rows.columns
    order = la.qr(mx.dense(rows.main), mode="r", pivoting=True)[1]
    entries = cp.hstack([cp.vec(part, order="C") for part in parts])
    return [entries[members(np.sort(order[:count]), rows.columns)] == 0]


def unconfirmed(own: ConvexSet, certified: ConvexSet) -> list[str]:
    """A reason why a set is not exact, if it differs from one whose certificate has passed."""
    if not (own.exact and certified.exact):
        return []
    tol = CONTAINS * certified.size_beside(own.vector)
    pairs = (own, certified), (certified, own)
    if all(inclusion(*pair, tol, climbs=0).point is None for pair in pairs):
        return []
    return ["the gradient equations and form='exact' give different sets"]
