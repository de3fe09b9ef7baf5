"""Solving a well-scaled CVXPY program that cannot be refined, and checking what comes back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, SolverError, no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.solvers.engines import backend
from icl_opt.tolerances import EPS, FEASIBILITY, SUBLEVEL

# The boxes, in units of the data, in which a doubtful program is solved again.
_RADII = (1e1, 1e2, 1e3, 1e4)
# The slack of the sublevel sets and the solver's accuracy, for one try after another.
_ATTEMPTS = ((SUBLEVEL, 1e-10), (10 * SUBLEVEL, 1e-8), (FEASIBILITY, 1e-7))


class Level(NamedTuple):
    """The constraint `expression ≤ bound`, for an expression that varies by about `unit`."""

    expression: cp.Expression
    bound: float
    unit: float

    def constraint(self, slack: float) -> cp.Constraint:
        slack += 100 * EPS * abs(self.bound) / self.unit
        return (self.expression - self.bound) / self.unit <= slack


class Found(NamedTuple):
    """A least value, the values of the variables there, and the residual that the check found."""

    value: float
    point: list[Array]
    residual: float


@dataclass(frozen=True)
class ScaledProblem:
    """Minimize `objective` subject to `constraints` and `levels`, with all numbers near 1."""

    objective: cp.Expression
    constraints: Sequence[cp.Constraint]
    levels: Sequence[Level]
    variables: Sequence[cp.Variable]
    solver: str | None

    def minimum(self, may_be_empty: bool) -> Found:
        """The least value, and the variables' values there."""
        statuses: list[str] = []
        found = self._solve([], statuses, may_be_empty)
        if found is not None and self._is_near_or_stable(found.value, found.point):
            return found
        if cp.UNBOUNDED in statuses:
            raise no_minimizer(-math.inf)
        if not (may_be_empty and statuses[-1] == cp.INFEASIBLE):
            found = self._in_boxes(statuses, may_be_empty) or found
        if found is not None:
            return found
        if may_be_empty and statuses[-1] == cp.INFEASIBLE:
            raise InfeasibleError("no point meets all the constraints.")
        said = ", ".join(dict.fromkeys(statuses))
        raise SolverError(
            f"no solver's answer passed the check (they said: {said}). Bring the data to a common "
            "scale, or install another solver and name it in solver=."
        )

    def _is_near_or_stable(self, value: float, point: list[Array]) -> bool:
        """Whether an answer is near the data, or is no better in a box ten times its size."""
        reach = max(map(mx.largest, point), default=0.0)
        if not _RADII[-2] <= reach < 1e8:
            return reach < 1e8
        again = self._solve(self._box(10 * reach), [], False)
        return again is not None and abs(again[0] - value) <= 1e-5 * abs(value)

    def _box(self, radius: float) -> list[cp.Constraint]:
        return [side * v / radius <= 1 for v in self.variables for side in (1, -1)]

    def _in_boxes(self, statuses: list[str], may_be_empty: bool) -> Found | None:
        """Solve in ever larger boxes. A solver cannot prove that a cost falls along a curve, but
        it then falls with every box; and a box keeps it from wandering where the cost is flat."""
        answers: list[Found] = []
        for radius in _RADII:
            found = self._solve(self._box(radius), statuses, may_be_empty)
            if found is None and (answers or statuses[-1] != cp.INFEASIBLE):
                break
            if found is not None:
                if answers and answers[-1][0] - found[0] <= FEASIBILITY * (1 + abs(found[0])):
                    return found
                answers.append(found)
        if answers and max(map(mx.largest, answers[-1].point)) < 0.5 * _RADII[len(answers) - 1]:
            return answers[-1]  # the box is slack there, so this is a minimizer without it
        if len(answers) < 3:
            return None
        first, second, third = (answer.value for answer in answers[-3:])
        ratio = (second - third) / (first - second)
        raise no_minimizer(
            -math.inf if ratio > 0.8 else third - (second - third) * ratio / (1 - ratio)
        )

    def _solve(
        self, more: list[cp.Constraint], statuses: list[str], may_be_empty: bool
    ) -> Found | None:
        """Try each solver in turn, with more slack each time, until an answer checks."""
        for name in backend.conic(self.solver):
            for slack, accuracy in _ATTEMPTS:
                levels = [level.constraint(slack) for level in self.levels]
                problem = cp.Problem(
                    cp.Minimize(self.objective), [*self.constraints, *levels, *more]
                )
                for variable in self.variables:  # CVXPY trips over values from an earlier try
                    variable.value = None
                status, residual = _checked_solve(problem, name, accuracy)
                statuses.append(status)
                if statuses[-1] == cp.OPTIMAL:
                    values = [
                        np.zeros(v.shape) if v.value is None else v.value for v in self.variables
                    ]
                    return Found(float(problem.solution.opt_val), values, residual)
            if statuses[-1] == cp.UNBOUNDED or (may_be_empty and statuses[-1] == cp.INFEASIBLE):
                break
        return None


def scalar(expression: cp.Expression, values: dict[int, Array]) -> float:
    return float(trees.as_array(trees.evaluate(expression, values)).max())


def _checked_solve(problem: cp.Problem, solver: str, accuracy: float) -> tuple[str, float]:
    """The solver's status, which is optimal or infeasible only if the check agrees; and the
    residual that the check found."""
    status, answer = backend.solve_conic(problem, solver, accuracy, FEASIBILITY)
    if answer is None or status not in (*backend.SOLVED, cp.INFEASIBLE):
        return status, math.inf
    if status == cp.INFEASIBLE:
        return status if answer.proves_empty() else "inaccurate", math.inf
    residual = answer.residual()
    return cp.OPTIMAL if residual <= FEASIBILITY and _agrees(problem) else "inaccurate", residual


def _agrees(problem: cp.Problem) -> bool:
    """Whether the expressions as declared have the value and the feasibility that a solver gave."""
    if any(variable.value is None for variable in problem.variables()):
        return False
    values = {variable.id: variable.value for variable in problem.variables()}
    value, claimed = scalar(problem.objective.expr, values), float(problem.solution.opt_val)
    if math.isfinite(value) and not abs(value - claimed) <= 100 * FEASIBILITY * (1 + abs(value)):
        return False
    return all(_holds(rule, values) for rule in problem.constraints)


def _holds(constraint: cp.Constraint, values: dict[int, Array]) -> bool:
    """Whether a constraint holds, to a solver's tolerance, at the variables' present values."""
    with np.errstate(all="ignore"):
        try:
            violation = mx.largest(np.asarray(constraint.violation(), dtype=float))
        except (ValueError, NotImplementedError):
            return False
        sizes = [mx.largest(trees.as_array(trees.evaluate(arg, values))) for arg in constraint.args]
    if math.isnan(violation):  # outside an atom's domain, which rounding alone may cause
        domain = [rule for arg in constraint.args for rule in arg.domain]
        return bool(domain) and all(_holds(rule, values) for rule in domain)
    return violation <= FEASIBILITY * max(1.0, *sizes)
