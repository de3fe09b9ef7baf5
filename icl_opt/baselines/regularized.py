"""A quadratic penalty on the move away from the last point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.baselines.base import Baseline
from icl_opt.baselines.smooth_loss import SmoothLoss, stacked, widened
from icl_opt.errors import naming
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.matrices import Array, group_maxima
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.growth import Growth
from icl_opt.learners.memory import squares_loss
from icl_opt.learners.records import Outcome, Record
from icl_opt.learners.state import LearnerState
from icl_opt.learners.step_program import StepProgram
from icl_opt.modeling import arguments
from icl_opt.modeling.notation.math import Level, equal, fill, symbol, words
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.solution_set import public_set
from icl_opt.modeling.space import Point, Variables
from icl_opt.modeling.task import Task
from icl_opt.solvers.regions.region import DenseRegion
from icl_opt.solvers.regions.squares import Squares


class Curvature(NamedTuple):
    """H as a factor, since forming it would square its condition number."""

    factor: Array


class Regularized(Baseline):
    """Minimize L_t(w) + strength · (w − w_{t−1})ᵀH(w − w_{t−1}).

    Args:
        w: A CVXPY variable, or a list of them.
        strength: The penalty's weight, at least 0.
        metric: `"identity"` for H = I, so that the first step is a ridge fit. `"hessian"` for the
            sum of the earlier tasks' Hessians, each at the point of its own step, as in elastic
            weight consolidation; the first step then has no penalty, and a loss that is not
            smooth raises `NotApplicableError`.
        domain: Convex constraints on `w`.
        start: The point before the first step; by default 0.
        exact: If false, each step is a checked point and multipliers at a solver's accuracy and
            speed. Its set then says that it is not exact, with no warning.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.
    """

    def __init__(
        self,
        w: Variables,
        strength: float,
        *,
        metric: str = "identity",
        domain: Sequence[cp.Constraint] = (),
        start: Point | None = None,
        exact: bool = True,
        solver: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        super().__init__(
            w, domain=domain, start=start, exact=exact, solver=solver, time_limit=time_limit
        )
        with naming(type(self).__name__):
            self.strength = arguments.number(strength, "strength")
            self.metric = arguments.choice(metric, "metric", ("identity", "hessian"))
        self._replace_state(carried=Curvature(np.zeros((0, self._space.size))))

    def compile(self, task: Task) -> cp.Problem:
        """The penalized task, over the domain."""
        return cp.Problem(cp.Minimize(self._objective(task)), [*task.constraints, *self.domain])

    @property
    def _factor(self) -> Array:
        return self._learner_state.carried.factor

    def _settings(self) -> dict[str, Any]:
        return {"strength": self.strength, "metric": self.metric}

    def _grown(self, growth: Growth, state: LearnerState) -> LearnerState:
        factor, size = self._factor, self._space.size
        factor = (
            mx.dense(widened(factor, size)) if growth.size % (size // factor.shape[1]) else factor
        )
        width = growth.size // (size // factor.shape[1])
        if self.metric == "identity" and self.strength and self._history:
            # The last step's penalty would have held the new variables where they are.
            held, point = state.current, DenseRegion(AffineSet.near(state.vector), doubts=())
            held = ExactSet.cut_from(held, point, held.values, (), state.vector)
            state = replace(state, solutions=public_set(held, state.declared))
        factor = np.pad(factor, ((0, 0), (0, width - factor.shape[1])))
        return replace(state, carried=Curvature(factor))

    def _smooth(self, task: Task) -> SmoothLoss:
        return SmoothLoss.of(task, self._domain, "metric='hessian'", "Use metric='identity'.")

    def _objective(self, task: Task) -> cp.Expression:
        return sum((self.strength * move for move in self._moves(task) if self.strength), task.loss)

    def _moves(self, task: Task) -> list[cp.Expression]:
        """The terms of the squared distance from the last point."""
        if self.metric == "identity":
            last = self._space.values(self._vector)
            moves = [cp.sum_squares(v - last[v.id]) for v in self._space.variables]
        else:
            self._smooth(task)
            targets = self._factor @ self._vector.reshape(self._factor.shape[1], -1)
            squares = Squares(self._factor, targets, 0.0, 1.0, self._factor_errors())
            moves = [squares_loss(squares, self._space)] if len(targets) else []
        return moves

    def _factor_errors(self) -> Array | None:
        """The factor's columns are known as well as those of the data so far."""
        if (precision := self._solutions.precision) is None:
            return None
        height, width = self._factor.shape
        slopes = group_maxima(precision.slopes, self._space.size // width)
        return np.append(np.minimum(slopes * height**0.5, precision.values), 0.0)

    def _solve_directly(self, task: Task) -> Outcome:
        objective = self._objective(task)
        own = self._alone(task)[1] if objective is task.loss else None
        program = StepProgram(self._domain, objective, task.constraints)
        return self._outcome(task, own or self._minimized(program), program)

    def _state_directly(self, statement: Statement, task: Task) -> Formulation:
        if not (moves := self._moves(task)):
            return statement.finished(cp.Minimize(task.loss))
        distance = sum(moves[1:], moves[0])
        metric = symbol("H" if self.metric == "hessian" else "2")
        parts, latex = (statement.point, statement.last, metric), r"\lVert {} - {} \rVert_{{}}^2"
        statement.printer.know(distance, fill("||{} - {}||_{}^2", latex, *parts, level=Level.POWER))
        if self.metric == "hessian":
            statement.define(equal(metric, words("the sum of the earlier tasks' Hessians")))
        strength = statement.parameter("lambda", None, self.strength)
        return statement.finished(cp.Minimize(task.loss + strength * distance))

    def _remember(self, task: Task, outcome: Outcome) -> Record | None:
        if self.metric == "hessian":
            factor = self._smooth(task).hessian_factor(self._vector)
            self._replace_state(
                carried=Curvature(stacked([self._factor, factor], self._space.size))
            )
        return super()._remember(task, outcome)
