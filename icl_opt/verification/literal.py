"""The paper's programs as they are written, solved by plain CVXPY."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.errors import SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.verification.findings import RouteClosed
from icl_opt.verification.margins import (
    CONE_ENTRIES,
    EXACT_VALUE,
    EXTRAPOLATION,
    FAR,
    LOOSE_VALUE,
    MAX_LITERAL_ENTRIES,
    SLACKS,
    SOLVER_DISTANCE,
    STALLED,
)
from icl_opt.verification.probed_set import ProbedSet
from icl_opt.verification.scaled_task import is_feasible, solved


class Literal:
    """A probed set's tasks in whitened coordinates, with the center at 0 and the radius as 1.

    A program is told by its `weights`, one for each task: it minimizes the weighted sum of the
    losses, subject to L_i(w) ≤ c_i for the tasks of weight 0.

    Raises:
        RouteClosed: If the programs are too large.
    """

    def __init__(self, probed: ProbedSet) -> None:
        scaled_tasks, axes = [probed.domain, *probed.tasks], probed.whitening.axes
        matrices = [p.matrix for g in scaled_tasks for side in g.data.parts or () for p in side]
        cones = CONE_ENTRIES * sum(scaled.data.cones for scaled in scaled_tasks)
        if axes is None or _entries(matrices, axes) + cones > MAX_LITERAL_ENTRIES:
            raise RouteClosed("too large")
        self._probed = probed
        self._axes = probed.radius * axes if axes.shape[1] else sp.csr_array((axes.shape[0], 1))
        self._step = cp.Variable(self._axes.shape[1])
        forms = [
            scaled.for_solver(probed.center, self._axes, self._step) for scaled in scaled_tasks
        ]
        self._rules = [rule for each in forms for rule in each.constraints]
        self._losses = [each.loss for each in forms[1:]]

    def minimum(self) -> tuple[Array, float]:
        """A minimizer of the sum of the losses, and that sum, each loss in its own unit."""
        total = cp.sum(cp.hstack(self._losses))
        # A convex loss that can fall at all can fall nearby, and without this anchor a slope of
        # rounding size along a line of minimizers would make the program unbounded.
        anchor = SLACKS[1] * cp.sum_squares(self._step)
        value = solved(cp.Problem(cp.Minimize(total + anchor), self._rules))
        return self._point(), value - float(anchor.value)

    def target(self) -> Array:
        """A random point far from the center."""
        direction = self._probed.random.normal(size=self._step.size)
        return FAR * direction / np.linalg.norm(direction)

    def shortfall(self, weights: Sequence[float], target: Array) -> tuple[float, float]:
        """How far the probed set is from the program's solution that is nearest to `target`.

        Returns:
            The distance, and how well it is known.

        Raises:
            SolverError: If the solver's answers do not tell.
        """
        probed, distances = self._probed, []
        for slack in SLACKS:
            with suppress(SolverError):
                problem = self._program(weights, target, slack)
                solved(problem, LOOSE_VALUE / 10)
                feasible, point = is_feasible(problem, EXACT_VALUE), self._point()
                nearest = probed.solutions.project(point)
                distance = probed.whitening.length(point - nearest) / probed.radius
                if distance <= SOLVER_DISTANCE:
                    return distance, SOLVER_DISTANCE
                if feasible:  # only then is the distance evidence against the set
                    distances.append(distance)
                    ends = nearest, point
        if len(distances) < 2:
            raise SolverError("no solver's answer to the literal program was usable")
        if distances[-1] > STALLED * distances[-2] and not probed.bends(*ends):
            return distances[-1], SOLVER_DISTANCE
        known = max(SOLVER_DISTANCE, EXTRAPOLATION * distances[-1])
        if len(distances) == len(SLACKS) and (limit := _limit(*distances)) <= known:
            return limit, known
        raise SolverError("a loss is too flat for a solver to find where its minimizers end")

    def _program(self, weights: Sequence[float], target: Array, slack: float) -> cp.Problem:
        pull = cp.sum_squares(self._step - target) / (2 * FAR)
        rules, terms = list(self._rules), []
        for weight, loss, task in zip(weights, self._losses, self._probed.tasks, strict=True):
            if weight:
                terms.append(weight * loss)
            else:  # c_i is the loss at the center, which another route compares with CVXPY's
                rules.append(loss <= task.level / task.unit + slack)
        objective = cp.sum(cp.hstack(terms)) + math.sqrt(slack) * pull if terms else pull
        return cp.Problem(cp.Minimize(objective), rules)

    def _point(self) -> Array:
        return self._probed.center + self._axes @ self._step.value


def _entries(matrices: Sequence[sp.csr_array], axes: sp.csr_array) -> int:
    """The nonzeros of the products with `axes`, whose rows in one group have one pattern."""
    widths = np.diff(axes.indptr)
    return sum(int((matrix != 0).multiply(widths).max(axis=1).sum()) for matrix in matrices)


def _limit(first: float, second: float, third: float) -> float:
    """The size of the limit of distances that fall as a power of the slack, by Aitken's rule."""
    if not first - second > second - third > 0:
        return math.inf
    return abs(third - (second - third) ** 2 / (first - 2 * second + third))
