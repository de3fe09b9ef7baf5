"""The Ideal Continual Learner, in each of the paper's forms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import (
    ConflictError,
    ConflictWarning,
    InfeasibleError,
    NotApplicableError,
    SolverError,
    TaskError,
    naming,
    warn,
)
from icl_opt.learners.base import Learner
from icl_opt.learners.forms import FORMS, Form, IdealState
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.growth import Growth
from icl_opt.learners.records import Outcome, Record, Step
from icl_opt.learners.state import LearnerState
from icl_opt.learners.summary import Brief, Summary
from icl_opt.modeling import arguments
from icl_opt.modeling.reasons.rounding import miss_of_conflict
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.solving import Minimum, advance, meet
from icl_opt.modeling.space import Point, Variables
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.precision.errors import Precision
from icl_opt.solvers.regions.region import Optimum
from icl_opt.tolerances import NEAR_MISS


class _NeedsTask(Exception):
    """A task's minimizers are not enough, and it must be loaded where the learner is."""


class IdealLearner(Learner):
    """Definition 1: minimize each task over the set of minimizers of all earlier ones.

    Args:
        w: A CVXPY variable, or a list of them.
        domain: Convex constraints on `w`.
        form: `"exact"` (Definition 1), `"value"` (Proposition 2), `"gradient"` (Proposition 3),
            `"multitask"` (Proposition 4), `"intersection"` (Proposition 10) or `"svd"`
            (Proposition 5).
        on_conflict: `"warn"`, `"raise"` or `"ignore"`: what `"exact"` and `"svd"` do when a task
            breaks Assumption 1. The other forms have no right answer then, and always raise.
        weights: The positive α_i of `"multitask"`, one for each task; all 1 by default.
        start: The point before the first step. Where the learner would take the point of least
            norm, it takes the one nearest to this.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.

    Raises:
        NotApplicableError: If the form allows no domain, and there is one.
    """

    def __init__(
        self,
        w: Variables,
        *,
        domain: Sequence[cp.Constraint] = (),
        form: str = "exact",
        on_conflict: str = "warn",
        weights: Sequence[float] | None = None,
        start: Point | None = None,
        solver: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        super().__init__(w, domain=domain, start=start, solver=solver, time_limit=time_limit)
        with naming(type(self).__name__):
            self.form = arguments.choice(form, "form", FORMS)
            self.on_conflict = arguments.choice(
                on_conflict, "on_conflict", ("warn", "raise", "ignore")
            )
            self.weights = (
                None
                if weights is None
                else [
                    arguments.number(weight, "each weight", strict=True)
                    for weight in arguments.listed(weights, "weights", "positive numbers")
                ]
            )
            if self._current_form.needs_whole_space and not self._domain.is_whole_space:
                raise NotApplicableError(
                    f"form={form!r} needs the whole space as its domain, with no constraints and "
                    "no attributes on the variables. Use form='exact'."
                )
        self._replace_state(carried=IdealState(self._domain))

    def compile(self, task: Task) -> cp.Problem:
        """The form's program for the next step, over `w`. It changes nothing."""
        self._current_form.check(task)
        return self._current_form.compile(task, self.domain)

    def _state_directly(self, statement: Statement, task: Task) -> Formulation:
        self._current_form.check(task)
        return self._current_form.stated(statement, task)

    @property
    def _current_form(self) -> Form:
        return FORMS[self.form](self._learner_state, self.weights, self.solver)

    @property
    def _ideal(self) -> ConvexSet:
        return self._learner_state.carried.ideal

    def _settings(self) -> dict[str, Any]:
        return {"form": self.form}

    def _grown(self, growth: Growth, state: LearnerState) -> LearnerState:
        if self._current_form.needs_whole_space:
            growth.require_free(f"form={self.form!r}")
        ideal, recursion = state.carried
        recursion = recursion and recursion.widened(growth.size)
        return replace(state, carried=IdealState(growth.product(ideal), recursion))

    def _remember(self, task: Task, outcome: Outcome) -> Record | None:
        keeps = self._current_form.keeps_tasks or self._is_variant
        return super()._remember(task, outcome) if keeps else None

    def _solve_directly(self, task: Task) -> Outcome:
        if self._shows_records:
            raise TaskError(
                f"{type(self).__name__} defines remember, but the ideal learner's set forgets "
                "nothing. Subclass icl.Learner, and protect each record by its solutions."
            )
        form = self._current_form
        form.check(task)
        step = advance(self._ideal, self._domain, task)
        if step.excess is not None and (
            self.on_conflict != "ignore" or not form.survives_conflicts
        ):
            self._report_conflict(task, step.solutions, step.excess)
        (solutions, recursion), value = form.solve(task, step), step.value
        if solutions is not step.solutions:
            solutions = _cross_checked(solutions, step.solutions) if solutions.exact else solutions
            value = declaration_of(task).value(self._space.values(solutions.vector))
        self._replace_state(carried=IdealState(step.solutions, recursion))
        conflict, vector = step.excess is not None, self._chosen(solutions)
        return Outcome(solutions, value, step.optimum, conflict, None, vector, form.is_inexact)

    def _worker_brief(self) -> Brief | None:
        if type(self) is not IdealLearner:
            return None
        return Brief.of(
            self.w, self._domain, self.solver, wants_sets=self._current_form.takes_minimizers
        )

    def _learn_summary(self, summary: Summary) -> Step | None:
        own = summary.minimizers
        if own is None:
            return super()._learn_summary(summary)
        task = Task(0.0, name=summary.name)
        declaration_of(task).named = summary.labels
        try:
            return self._transact(task, lambda _: self._met(own, summary.precision))
        except _NeedsTask:
            return None

    def _met(self, own: Optimum, precision: Precision | None) -> Outcome:
        """Proposition 10: the step of a task whose minimizers meet the learner's set."""
        current = self._ideal
        solutions: ConvexSet = ExactSet.cut_from(
            self._domain, own.region, [own.value], precision=precision
        )
        if not isinstance(current, ExactSet) or solutions.doubts:
            raise _NeedsTask
        if current.body is not self._domain.body:
            try:
                solutions = meet(current, self._domain, Minimum(solutions, own.value, own))
            except (InfeasibleError, SolverError, np.linalg.LinAlgError):
                raise _NeedsTask from None
        self._replace_state(carried=IdealState(solutions))
        return Outcome(solutions, own.value, own.value, False, None, self._chosen(solutions))

    def _report_conflict(self, task: Task, solutions: ConvexSet, excess: float) -> None:
        message = (
            "it shares no minimizer with the earlier tasks, so Assumption 1 fails: its least loss "
            f"on their set is {excess:.3g} above its own optimum."
        )
        if miss := miss_of_conflict(task, self._space, solutions.vector, excess):
            message += miss.advice if miss.share <= NEAR_MISS else ""
        if self._ideal.is_point:
            message += (
                " The set is a single point already, as it is after a ridge penalty or a noisy "
                "task with more rows than unknowns."
            )
        message += (
            " icl.diagnose finds the tasks and samples to blame. RelaxedLearner trades the tasks "
            "off within a slack. For least squares on noisy or nearly dependent features, "
            "TruncatedLearner fits all tasks together."
        )
        if not self._current_form.survives_conflicts or self.on_conflict == "raise":
            raise ConflictError(message, excess)
        warn(f"{self._subject(task)}: {message}", ConflictWarning)


def _cross_checked(literal: ConvexSet, ideal: ConvexSet) -> ConvexSet:
    """A literal form's set, marked as inexact if its rank decisions differ from `ideal`'s."""
    reasons = list(ideal.reasons)
    if ideal.exact and literal.dim != ideal.dim:
        reasons = [f"this form finds dimension {literal.dim} and form='exact' finds {ideal.dim}"]
    return literal.restated(literal.values, reasons) if reasons else literal
