"""Orthogonal gradient descent, the iteration of Proposition 6."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.baselines.base import Baseline
from icl_opt.baselines.descent import gradient_descent
from icl_opt.baselines.smooth_loss import SmoothLoss, common_width, widened
from icl_opt.errors import NotApplicableError, naming
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.growth import Growth
from icl_opt.learners.hooks import users_method
from icl_opt.learners.records import Outcome
from icl_opt.learners.state import LearnerState
from icl_opt.learners.step_program import StepProgram
from icl_opt.modeling import arguments
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.solving import minimize_over
from icl_opt.modeling.space import Point, Variables
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.solvers.regions.region import DenseRegion


class Directions(NamedTuple):
    """The span of the earlier tasks' rows, and any doubt about its rank."""

    frame: Array | None
    fixed: Array
    units: Array
    probes: Array
    doubt: str | None = None

    @staticmethod
    def of(memory: AffineSet, doubt: str | None = None) -> Directions:
        basis = memory.basis
        return Directions(basis.frame, basis.inner.copy(), memory.units, memory.probes, doubt)


class OGD(Baseline):
    """Iterate w ← w − γ·NNᵀ∇L_t(w), with N the directions that no earlier task's model sees.

    The memory is the span of the earlier tasks' rows: the gradients of their predictions. The
    iteration stops when the projected gradient is rounding. `point` is where it stopped, and
    `solutions` the minimizers that it was heading for. If it stopped short of them, the step is
    not exact, and an `InexactWarning` gives the distance.

    Args:
        w: A CVXPY variable, or a list of them, with no attributes such as `nonneg`.
        threshold: Between 0 and 1. A task's new direction is remembered only if its singular
            value is above this share of the task's largest. By default all are.
        max_iterations: The most gradient steps for one task.
        start: The point before the first step; by default 0.

    Attributes:
        iterations: How many gradient steps the last task took.

    Raises:
        NotApplicableError: If `w` has attributes; from `learn`, if a loss is not differentiable.
    """

    def __init__(
        self,
        w: Variables,
        *,
        threshold: float | None = None,
        max_iterations: int = 100_000,
        start: Point | None = None,
    ) -> None:
        super().__init__(w, start=start)
        with naming(type(self).__name__):
            self.threshold = (
                None if threshold is None else arguments.number(threshold, "threshold", high=1.0)
            )
            self.max_iterations = arguments.count(max_iterations, "max_iterations")
            if not self._domain.is_whole_space:
                raise NotApplicableError(
                    "it needs the whole space as its domain, with no attributes on the variables. "
                    "Use IdealLearner or GEM."
                )
        self.iterations = 0
        self._replace_state(carried=Directions.of(AffineSet.whole(self._space.size)))

    def compile(self, task: Task) -> cp.Problem:
        """The program that the iteration solves: the task, along the directions left free."""
        self._smooth(task)
        return cp.Problem(cp.Minimize(task.loss), self._reachable(self._memory).constraints())

    def _state_directly(self, statement: Statement, task: Task) -> Formulation:
        problem, basis = self.compile(task), self._memory.basis
        if problem.constraints:
            statement.along(problem.constraints, (basis.size, basis.dim))
        return statement.finished(problem.objective)

    def _settings(self) -> dict[str, Any]:
        return {} if self.threshold is None else {"threshold": self.threshold}

    def _grown(self, growth: Growth, state: LearnerState) -> LearnerState:
        growth.require_free("OGD")
        memory = self._memory.widened(growth.size)
        return replace(state, carried=Directions.of(memory, self._directions.doubt))

    def _smooth(self, task: Task) -> SmoothLoss:
        return SmoothLoss.of(task, self._reachable(self._memory), "OGD", "Use IdealLearner or GEM.")

    @property
    def _directions(self) -> Directions:
        return self._learner_state.carried

    @property
    def _memory(self) -> AffineSet:
        """The free directions, as an affine set through 0 that knows their rounding error."""
        seen = self._directions
        height = len(seen.units)
        origin = np.zeros((height, self._space.size // height))
        affine = AffineSet.through(origin, Basis(height, seen.frame, seen.fixed))
        return replace(affine, units=seen.units, probes=seen.probes)

    def _reachable(self, memory: AffineSet) -> ConvexSet:
        point = self._vector
        origin = (point - memory.project(point)).reshape(memory.origin.shape)
        doubts = () if self._directions.doubt is None else (self._directions.doubt,)
        return ExactSet.cut_from(
            self._domain,
            DenseRegion(replace(memory, origin=origin), doubts=doubts),
            precision=self._solutions.precision,
        )

    def _solve_directly(self, task: Task) -> Outcome:
        loss, size, judge = self._smooth(task), self._space.size, Judge()
        memory, rows = self._memory, loss.rows()
        program = StepProgram(self._reachable(memory), task.loss, ())
        found = minimize_over(program.within, task)
        widths = [rows.shape[1]] + ([] if memory.is_whole else [memory.basis.size])
        width = common_width(widths, size)
        memory, rows = memory.with_columns(size // width), mx.dense(widened(rows, width))

        point, self.iterations = self._vector, 0
        if rows.any():
            extended, seen = _extended(memory, rows, judge)
            if len(seen):
                # NNᵀ∇L lies in the span of `seen`. Working there keeps out the rest of N, where
                # the gradient is rounding that a long step would blow up.
                move, self.iterations = gradient_descent(
                    loss.along(point, seen), self.max_iterations
                )
                point = point + (seen.T @ move.reshape(len(seen), -1)).ravel()
            if self.threshold:
                judge = Judge()  # only a close call on what is remembered reaches later steps
                extended = _thinned(memory, rows, self.threshold, judge)
            self._replace_state(carried=Directions.of(extended, self._directions.doubt))
        if judge.close:
            self._replace_state(carried=self._directions._replace(doubt=judge.verdict()[0]))
        limit = self._outcome(task, found, program)
        return limit if users_method(self, "choose") else self._arrival(task, limit, point)

    def _arrival(self, task: Task, limit: Outcome, point: Array) -> Outcome:
        """The outcome at the last iterate. `limit` is the outcome of the exact solve."""
        solutions = limit.solutions
        if not solutions.contains(point):
            distance = np.linalg.norm(solutions.project(point) - point)
            reason = (
                f"gradient descent stopped {distance:.3g} from the minimizers, after "
                f"{self.iterations} iterations (rescale the features, or raise max_iterations)"
            )
            solutions = solutions.restated(solutions.values, [reason])
        value = declaration_of(task).value(self._space.values(point))
        return limit._replace(solutions=solutions, value=value, vector=point)


def _extended(memory: AffineSet, rows: Array, judge: Judge) -> tuple[AffineSet, Array]:
    """The memory with these rows in it, and the directions that are new."""
    affine, extension = memory.fit(rows, np.zeros((len(rows), memory.columns)), judge)
    return affine, extension.directions


def _thinned(memory: AffineSet, rows: Array, threshold: float, judge: Judge) -> AffineSet:
    """The memory with only the strong new directions of these rows in it."""
    left, values, _ = mx.svd(memory.basis.free_part(rows))
    strong = left[:, values > threshold * np.linalg.norm(rows, 2)]
    return _extended(memory, strong.T @ rows, judge)[0] if strong.size else memory
