"""The paper's forms of the ideal learner: one class for each way to the same set."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates.records import BasisCertificate
from icl_opt.certificates.verdict import certify
from icl_opt.errors import NotApplicableError, SolverError, TaskError
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.rows import Rows
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.quadratics import completed, split_linear
from icl_opt.learners.records import provenance_of
from icl_opt.learners.state import LearnerState
from icl_opt.learners.stationary import gradient_equations, stationary_points, unconfirmed
from icl_opt.learners.step_program import StepProgram
from icl_opt.learners.svd_recursion import Recursion
from icl_opt.modeling.notation.math import equal, fill, number, symbol
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.checked_solve import Level
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.sets.sublevel import SublevelSet
from icl_opt.modeling.solving import Advance, exceeds, minimize_over
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.program import Program, Term, plain_sum
from icl_opt.solvers.regions.region import DenseRegion, Optimum, checked
from icl_opt.solvers.regions.squares import Squares
from icl_opt.tolerances import EPS


class IdealState(NamedTuple):
    """What an ideal learner carries besides its form's set.

    Attributes:
        ideal: K_t as the exact form holds it. Every form asks it about conflicts: a literal
            program cannot tell a small disagreement from a solver's tolerance.
        recursion: That of `SVDForm`.
    """

    ideal: ConvexSet
    recursion: Recursion | None = None


class Solved(NamedTuple):
    """A form's set after a step, and the recursion to go on with if it has one."""

    solutions: ConvexSet
    recursion: Recursion | None = None


@dataclass(frozen=True)
class Form:
    """A form, for the step that follows `state`. The defaults are those of Definition 1.

    Attributes:
        keeps_tasks: Whether later steps need the task itself.
        needs_whole_space: Whether it allows no domain.
        survives_conflicts: Whether it has a right answer when Assumption 1 fails.
        takes_minimizers: Whether a task's minimizers are all that it needs of the task.
        is_inexact: Whether its sets are inexact by their nature, so that no warning is due.
    """

    state: LearnerState
    weights: Sequence[float] | None
    solver: str | None

    keeps_tasks: ClassVar[bool] = False
    needs_whole_space: ClassVar[bool] = False
    survives_conflicts: ClassVar[bool] = False
    takes_minimizers: ClassVar[bool] = False
    is_inexact: ClassVar[bool] = False

    def check(self, task: Task) -> None:
        """Refuse a task that the form cannot take."""

    def compile(self, task: Task, domain: list[cp.Constraint]) -> cp.Problem:
        """The program of the step, given the constraints of the learner's domain."""
        rules = [*self.state.current.constraints(), *task.constraints]
        return cp.Problem(cp.Minimize(task.loss), rules)

    def solve(self, task: Task, step: Advance) -> Solved:
        """The form's own set, given the step of Definition 1."""
        return Solved(step.solutions)

    def stated(self, statement: Statement, task: Task) -> Formulation:
        """The step as the paper states it."""
        self._require_earlier(statement)
        return statement.finished(cp.Minimize(task.loss), has_domain=statement.step == 1)

    def _require_earlier(self, statement: Statement) -> None:
        """w ∈ K_{t−1}, and the programs that define that set."""
        current, names = self.state.current, range(statement.step)
        sets = [statement.domain, *(symbol("K", number(step)) for step in names[1:])]
        if statement.step > 1:
            statement.within(current.constraints(), sets[-1], current.dim)
        for step in names[:0:-1]:
            statement.define(equal(sets[step], statement.argmin(step, sets[step - 1])))


class ExactForm(Form):
    """Definition 1: minimize the task over the set so far."""

    survives_conflicts = takes_minimizers = True


class ValueForm(Form):
    """Proposition 2: minimize the task while every earlier loss stays at its optimum."""

    keeps_tasks = is_inexact = True

    def compile(self, task: Task, domain: list[cp.Constraint]) -> cp.Problem:
        rules = list(task.constraints)
        for record in self.state.past:
            rules += [record.task.loss <= record.optimum, *record.task.constraints]
        return cp.Problem(cp.Minimize(task.loss), domain + rules)

    def solve(self, task: Task, step: Advance) -> Solved:
        earlier = self.state.current.system
        answer = earlier.solve(task.loss, task.constraints, self.solver)
        body = replace(
            earlier,
            constraints=(*earlier.constraints, *task.constraints),
            levels=(*earlier.levels, Level(task.loss, step.optimum, answer.unit)),
        )
        reason = (
            "form='value' has constraints with no interior, and is held to a solver's tolerance"
        )
        solutions = SublevelSet.cut_from(
            self.state.domain, body, [answer.value], [reason], answer.point
        )
        if exceeds(task, solutions, answer.value, step.optimum):
            raise SolverError(
                f"the solver stopped {answer.value - step.optimum:.3g} above the optimum of "
                "Proposition 2's program. Use form='exact'."
            )
        return Solved(solutions)

    def stated(self, statement: Statement, task: Task) -> Formulation:
        for step, record in statement.earlier():
            statement.bound(step, record, statement.parameter("c", step, record.optimum))
        return statement.finished(cp.Minimize(task.loss))


class GradientForm(Form):
    """Proposition 3: minimize the task where every earlier gradient is 0."""

    keeps_tasks = needs_whole_space = True

    def check(self, task: Task) -> None:
        if not declaration_of(task).lowered.differentiable:
            raise NotApplicableError(
                "form='gradient' needs a differentiable loss with exact rules, and no constraints "
                "or local variables. Use form='exact'."
            )

    def compile(self, task: Task, domain: list[cp.Constraint]) -> cp.Problem:
        rules = []
        for record in self.state.past:
            equations = gradient_equations(self.state.domain, record.task)
            if not all(equation.is_dcp() for equation in equations):
                equations = stationary_points(self.state.domain, record.task).constraints()
            rules += equations
        return cp.Problem(cp.Minimize(task.loss), rules)

    def solve(self, task: Task, step: Advance) -> Solved:
        """Under Assumption 1, the minimizers are the points where the new gradient is 0 too."""
        own = stationary_points(self.state.domain, task)
        solutions = self.state.current.intersect(own) if self.state.history else own
        return Solved(solutions.restated([step.value], unconfirmed(solutions, step.solutions)))

    def stated(self, statement: Statement, task: Task) -> Formulation:
        for step, record in statement.earlier():
            written = fill("grad {} = 0", r"\nabla {} = 0", statement.loss(step))
            equations = gradient_equations(self.state.domain, record.task)
            statement.require(equations, statement.label(step), written)
        return statement.finished(cp.Minimize(task.loss))


class MultitaskForm(Form):
    """Proposition 4: minimize a weighted sum of all losses so far."""

    keeps_tasks = True

    def check(self, task: Task) -> None:
        if self.weights is not None and len(self.weights) <= len(self.state.history):
            raise TaskError(f"weights has {len(self.weights)} entries; give one for each task.")

    def compile(self, task: Task, domain: list[cp.Constraint]) -> cp.Problem:
        objective, rules = self._weighted_sum(task)
        return cp.Problem(cp.Minimize(objective), domain + rules)

    def solve(self, task: Task, step: Advance) -> Solved:
        return Solved(
            StepProgram(self.state.domain, *self._weighted_sum(task)).minimized().solutions
        )

    def stated(self, statement: Statement, task: Task) -> Formulation:
        losses = {step: record.task.loss for step, record in statement.earlier()}
        terms = [
            statement.parameter("alpha", step, self.weights[step - 1] if self.weights else 1.0)
            * loss
            for step, loss in (losses | {statement.step: task.loss}).items()
        ]
        return statement.finished(cp.Minimize(sum(terms[1:], terms[0])))

    def _weighted_sum(self, task: Task) -> tuple[cp.Expression, list[cp.Constraint]]:
        tasks = [*(record.task for record in self.state.past), task]
        losses = [each.loss for each in tasks]
        if self.weights is not None:
            places = [
                *(provenance_of(r).step - 1 for r in self.state.past),
                len(self.state.history),
            ]
            losses = [self.weights[k] * loss for k, loss in zip(places, losses, strict=True)]
        rules = [rule for each in tasks for rule in each.constraints]
        return functools.reduce(lambda a, b: a + b, losses), rules


class IntersectionForm(Form):
    """Proposition 10: intersect the set so far with the task's own minimizers."""

    takes_minimizers = True

    def compile(self, task: Task, domain: list[cp.Constraint]) -> cp.Problem:
        own = minimize_over(self.state.domain, task).solutions
        return cp.Problem(cp.Minimize(0), self.state.current.constraints() + own.constraints())

    def stated(self, statement: Statement, task: Task) -> Formulation:
        """The loss is constant on the intersection, and stands there for its value."""
        own = minimize_over(self.state.domain, task).solutions
        self._require_earlier(statement)
        statement.minimizers(statement.step, own.constraints(), own.dim)
        return statement.finished(cp.Minimize(task.loss), has_domain=False)


class SVDForm(Form):
    """Proposition 5: the recursion on null spaces, for least squares."""

    needs_whole_space = survives_conflicts = True

    def check(self, task: Task) -> None:
        self._squares(task)

    def solve(self, task: Task, step: Advance) -> Solved:
        state = self.state
        squares = self._squares(task, state.current)
        recursion = state.carried.recursion or Recursion.start(state.space.size, squares.columns)
        after, inverse = recursion.step(squares.rows, squares.targets)
        before, affine = recursion.affine_set(), after.affine_set()
        sizes = np.full(len(squares.rows), np.linalg.norm(squares.rows))
        rows = Rows.normwise(squares.rows, -squares.targets.ravel(), squares.columns, sizes)
        # The point has the rounding of the earlier targets too.
        earlier = EPS * sizes[:, None] * np.max(recursion.reach) * np.ones(squares.columns)
        rows = replace(rows, noise=earlier.ravel() / np.sqrt(len(rows)))
        cost = plain_sum(affine.size, Term(SQUARE, rows, np.ones((1, len(rows)))))
        certificate = BasisCertificate(affine, inverse, Judge())
        verdict = certify(Program(affine.size, 0, (cost,)), certificate, before)
        found = checked(
            Optimum(DenseRegion(affine), step.value, verdict=verdict), state.current.body
        )
        precision = step.solutions.precision
        solutions = ExactSet.cut_from(state.domain, found.region, [step.value], precision=precision)
        return Solved(solutions, after)

    def stated(self, statement: Statement, task: Task) -> Formulation:
        if (recursion := self.state.carried.recursion) is not None:
            point, null = recursion.point, recursion.null
            moves = null @ cp.Variable((null.shape[1], point.shape[1]), "a") if null.size else 0
            w = cp.reshape(self.state.space.vector(), point.shape, order="C")
            statement.along([w == point + moves], null.shape)
        return statement.finished(cp.Minimize(task.loss))

    def _squares(self, task: Task, within: ConvexSet | None = None) -> Squares:
        """The task's squares; as they are read on a set, if one is given."""
        data = declaration_of(task).data(self.state.space, explicit=True)
        program = None if data is None else data.program
        if data is not None and isinstance(within, ExactSet):
            program = within.reading(data).program
        if program is not None:  # a lone norm has the minimizers of its square
            program = replace(program, root=None, doubts=())
        parts = None if program is None else split_linear(program)
        squares = (
            None
            if parts is None
            else completed(*parts, declaration_of(task).error * (within is None))
        )
        if squares is None:
            raise NotApplicableError("form='svd' needs a least-squares loss. Use form='exact'.")
        return squares


FORMS: dict[str, type[Form]] = {
    "exact": ExactForm,
    "value": ValueForm,
    "gradient": GradientForm,
    "multitask": MultitaskForm,
    "intersection": IntersectionForm,
    "svd": SVDForm,
}
