"""The Ideal Continual Learner, in each of the paper's forms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp

from icl_opt.errors import (
    ConflictError,
    ConflictWarning,
    NotApplicableError,
    SolverError,
    TaskError,
    naming,
    warn,
)
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.flat import Flat
from icl_opt.learners.base import Learner, solve_program
from icl_opt.learners.records import Outcome, Record
from icl_opt.learners.svd_recursion import Recursion
from icl_opt.modeling import arguments
from icl_opt.modeling.loose import Level
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.solving import Advance, advance, exceeds, minimize_over
from icl_opt.modeling.space import Variables
from icl_opt.modeling.task import Task
from icl_opt.solvers.least_squares import Squares, completed, split_linear
from icl_opt.solvers.region import Region

FORMS = ("exact", "value", "gradient", "multitask", "intersection", "svd")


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
        solver: A CVXPY solver to try first, where one is needed.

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
        solver: str | None = None,
    ) -> None:
        super().__init__(w, domain=domain, solver=solver)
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
            if form in ("gradient", "svd") and not (
                self._domain._is_affine and self._domain.dim == self._space.size
            ):
                raise NotApplicableError(
                    f"form={form!r} needs the whole space as its domain, with no constraints and "
                    "no attributes on the variables. Use form='exact'."
                )
        # K_t as the exact form holds it. Every form asks it about conflicts: a literal program
        # cannot tell a small disagreement from a solver's tolerance.
        self._ideal = self._domain
        self._recursion: Recursion | None = None

    def compile(self, task: Task) -> cp.Problem:
        """The form's program for the next step, over `w`. It changes nothing."""
        self._check_needs(task)
        objective, rules = task.loss, list(task.constraints)
        if self.form == "value":
            for record in self._past:
                rules += [record.task.loss <= record.optimum, *record.task.constraints]
        elif self.form == "gradient":  # ∇L_i(w) = 0, as the linear conditions that say the same
            for record in self._past:
                rules += minimize_over(self._domain, record.task).solutions.constraints()
        elif self.form == "multitask":
            objective, rules = self._weighted_sum(task)
        elif self.form == "intersection":
            own = minimize_over(self._domain, task).solutions
            return cp.Problem(cp.Minimize(0), self._solutions.constraints() + own.constraints())
        else:
            return cp.Problem(cp.Minimize(objective), self._solutions.constraints() + rules)
        return cp.Problem(cp.Minimize(objective), self.domain + rules)

    def _settings(self) -> dict[str, Any]:
        return {"form": self.form}

    def _remember(self, task: Task, outcome: Outcome) -> Record | None:
        keeps = self.form in ("value", "gradient", "multitask") or self._is_variant
        return super()._remember(task, outcome) if keeps else None

    @property
    def _is_variant(self) -> bool:
        return type(self).compile is not IdealLearner.compile

    def _solve(self, task: Task) -> Outcome:
        if self._is_variant:
            return super()._solve(task)
        self._check_needs(task)
        return self._conclude(task, advance(self._ideal, self._domain, task))

    def _conclude(self, task: Task, step: Advance) -> Outcome:
        if step.excess is not None:
            self._report_conflict(task, step.excess)
        solutions = step.solutions
        if self.form == "value":
            solutions = self._by_values(task, step)
        elif self.form == "gradient":
            solutions = minimize_over(self._solutions, task).solutions
        elif self.form == "multitask":
            solutions = solve_program(self._domain, *self._weighted_sum(task)).solutions
        elif self.form == "svd":
            solutions = self._by_svd(task, step)
        if solutions is not step.solutions and solutions.exact:
            solutions = _cross_checked(solutions, step.solutions)
        self._ideal = step.solutions
        value = (
            step.value
            if solutions is step.solutions
            else task._value(self._space.values(solutions._vector))
        )
        return Outcome(
            solutions, value, step.optimum, step.excess is not None, expected=self.form == "value"
        )

    def _check_needs(self, task: Task) -> None:
        if self.form == "gradient" and not task._lowered.differentiable:
            raise NotApplicableError(
                "form='gradient' needs a differentiable loss with exact rules, and no constraints "
                "or local variables. Use form='exact'."
            )
        if self.form == "svd":
            self._squares(task)
        if (
            self.form == "multitask"
            and self.weights is not None
            and len(self.weights) <= len(self._past)
        ):
            raise TaskError(f"weights has {len(self.weights)} entries; give one for each task.")

    def _squares(self, task: Task) -> Squares:
        program = task._program(self._space)
        if program is not None:  # a lone norm has the minimizers of its square
            program = replace(program, root=None, doubts=())
        parts = None if program is None else split_linear(program)
        squares = None if parts is None else completed(*parts)
        if squares is None:
            raise NotApplicableError("form='svd' needs a least-squares loss. Use form='exact'.")
        return squares

    def _report_conflict(self, task: Task, excess: float) -> None:
        message = (
            "it shares no minimizer with the earlier tasks, so Assumption 1 fails: its least loss "
            f"on their set is {excess:.3g} above its own optimum."
        )
        if self._ideal._is_point:
            message += (
                " The set is a single point already, as it is after a ridge penalty or a noisy "
                "task with more rows than unknowns."
            )
        message += " RelaxedLearner can trade the tasks off."
        if self.form not in ("exact", "svd") or self.on_conflict == "raise":
            raise ConflictError(message, excess)
        if self.on_conflict == "warn":
            warn(f"{self._subject(task)}: {message}", ConflictWarning)

    def _weighted_sum(self, task: Task) -> tuple[cp.Expression, list[cp.Constraint]]:
        tasks = [*(record.task for record in self._past), task]
        losses = [each.loss for each in tasks]
        if self.weights is not None:
            losses = [weight * loss for weight, loss in zip(self.weights, losses, strict=False)]
        return functools.reduce(lambda a, b: a + b, losses), [
            c for each in tasks for c in each.constraints
        ]

    def _by_values(self, task: Task, step: Advance) -> SolutionSet:
        earlier = self._solutions._loose
        answer = earlier.solve(task.loss, task.constraints, self.solver)
        level = Level(task.loss, step.optimum, answer.unit)
        body = replace(
            earlier,
            constraints=(*earlier.constraints, *task.constraints),
            levels=(*earlier.levels, level),
        )
        reason = (
            "form='value' has constraints with no interior, and is held to a solver's tolerance"
        )
        solutions = self._domain._like(body, [answer.value], [reason], answer.point)
        if exceeds(task, solutions, answer.value, step.optimum):
            raise SolverError(
                f"the solver stopped {answer.value - step.optimum:.3g} above the optimum of "
                "Proposition 2's program. Use form='exact'."
            )
        return solutions

    def _by_svd(self, task: Task, step: Advance) -> SolutionSet:
        squares = self._squares(task)
        recursion = self._recursion or Recursion.start(self._space.size, squares.columns)
        self._recursion = recursion = recursion.step(squares.rows, squares.targets)
        flat = Flat.through(recursion.point, Basis(len(recursion.null), recursion.null.T))
        held = step.solutions._region
        if held is not None and held.flat.columns == flat.columns:  # borrow its estimates of noise
            flat = replace(held.flat, origin=flat.origin, basis=flat.basis)
        return self._domain._like(Region.of(flat), [step.value])


def _cross_checked(literal: SolutionSet, ideal: SolutionSet) -> SolutionSet:
    """A literal form's set, marked as inexact if its rank decisions differ from the exact "
    "form's."""
    reasons = ideal.reasons
    if ideal.exact and literal.dim != ideal.dim:
        reasons = [f"this form finds dimension {literal.dim} and form='exact' finds {ideal.dim}"]
    return literal._like(literal._body, literal.values, reasons) if reasons else literal
