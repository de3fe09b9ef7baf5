"""The relaxed learner of Definition 3."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cvxpy as cp

from icl_opt.errors import InfeasibleError, TaskError, naming
from icl_opt.geometry.matrices import Array
from icl_opt.learners.buffer import Buffer
from icl_opt.learners.constrained import least_slack, tightest
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.records import (
    Outcome,
    Provenance,
    Record,
    Step,
    describe_record,
    provenance_of,
    with_provenance,
)
from icl_opt.learners.sampling import SamplingLearner
from icl_opt.learners.slack import BootstrapSlack, UniformSlack, resampled_excesses
from icl_opt.learners.step_program import Limits, StepProgram, bounded
from icl_opt.learners.summary import Brief
from icl_opt.modeling import arguments
from icl_opt.modeling.solving import Minimum, infimum_over, meet, minimize_over
from icl_opt.modeling.space import Point, Variables
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.tolerances import FEASIBILITY

Slack = float | Sequence[float] | Callable[[Record, int], float]
ON_INFEASIBLE = ("raise", "stretch")


class RelaxedLearner(SamplingLearner):
    """Definition 3: minimize each task while every earlier one stays within a slack of its best.

    Args:
        w: A CVXPY variable, or a list of them.
        slack: A number, a sequence with one number for each task, or a function `(record, t)` of
            an earlier task's record and the step's number, such as `UniformSlack` or
            `BootstrapSlack`. A slack of 0 is as accurate as the ideal learner; an infinite one
            drops the task's bound.
        domain: Convex constraints on `w`.
        memory: How many random samples of each earlier task to keep, or a `Buffer`; all by
            default. c_i is the minimum on those.
        seed: For the samples.
        on_infeasible: What a step with no feasible point does. `"raise"` raises `InfeasibleError`,
            whose `min_slack` is the least common slack that admits one. `"stretch"` raises all
            slacks by the least common amount that does, for that step only.
        start: The point before the first step. Where the learner would take the point of least
            norm, it takes the one nearest to this.
        exact: If false, each step is a checked point and multipliers at a solver's accuracy and
            speed. Its set then says that it is not exact, with no warning.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.
    """

    def __init__(
        self,
        w: Variables,
        slack: Slack,
        *,
        domain: Sequence[cp.Constraint] = (),
        memory: int | Buffer | None = None,
        seed: Any = None,
        on_infeasible: str = "raise",
        start: Point | None = None,
        exact: bool = True,
        solver: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        super().__init__(
            w,
            memory=memory,
            seed=seed,
            domain=domain,
            start=start,
            exact=exact,
            solver=solver,
            time_limit=time_limit,
        )
        with naming(type(self).__name__):
            self.slack = check_slack(slack)
            self.on_infeasible = arguments.choice(on_infeasible, "on_infeasible", ON_INFEASIBLE)

    def compile(self, task: Task) -> cp.Problem:
        """Definition 3's program for the next step. A slack of 0 appears as the task's set."""
        rules = []
        for record, slack in zip(self._past, self._stated_slacks(task), strict=True):
            if slack == 0:
                rules += self._minimizers(record).solutions.constraints()
            elif slack < math.inf:
                rules += [record.task.loss <= record.optimum + slack, *record.task.constraints]
        return cp.Problem(cp.Minimize(task.loss), [*rules, *task.constraints, *self.domain])

    def _settings(self) -> dict[str, Any]:
        return {"slack": self.slack} | super()._settings()

    def _slacks(self) -> list[float]:
        slacks = self._given_slacks()
        for record, slack in zip(self._past, slacks, strict=True):
            if record.optimum == -math.inf and slack < math.inf:
                raise InfeasibleError(
                    f"{describe_record(record)} alone is unbounded below, so no "
                    "point is within a finite slack of its best. Try a bounded domain.",
                    math.inf,
                )
        return slacks

    def _stated_slacks(self, task: Task) -> list[float]:
        """Those that the step will use, with any stretch."""
        slacks = self._slacks()
        if self.on_infeasible == "raise" or not slacks:
            return slacks
        stretch = least_slack(self._domain, task, self._limits(slacks))
        return [slack + stretch for slack in slacks] if stretch < math.inf else slacks

    def _given_slacks(self) -> list[float]:
        if callable(self.slack):
            t = len(self._history) + 1
            return [
                _slack(
                    self.slack(record, t),
                    f"the slack of {describe_record(record)}",
                )
                for record in self._past
            ]
        if not isinstance(self.slack, Sequence):
            return [self.slack] * len(self._past)
        steps = [provenance_of(record).step for record in self._past]
        if len(self.slack) < max(steps, default=0):
            raise TaskError(
                f"slack has {len(self.slack)} entries, and there are {len(self._history)} earlier "
                "tasks. Give one for each task."
            )
        return [self.slack[step - 1] for step in steps]

    def _minimizers(self, record: Record) -> Minimum:
        _, own = infimum_over(self._domain, record.task)
        if own is None:
            raise InfeasibleError(f"{describe_record(record)} has no minimizer, and a slack of 0.")
        return own

    def _worker_brief(self) -> Brief | None:
        if (
            type(self) is not RelaxedLearner
            or self._may_read_samples
            or isinstance(self.memory, Buffer)
        ):
            return None
        bootstrap = self.slack if isinstance(self.slack, BootstrapSlack) else None
        return Brief.of(
            self.w,
            self._domain,
            self.solver,
            memory=self.memory,
            seed=self.seed,
            bootstrap=bootstrap,
        )

    def _solve_directly(self, task: Task) -> Outcome:
        slacks = self._slacks()
        try:
            return self._solve_within(task, slacks)
        except InfeasibleError:
            if not self._past:
                raise
        if self.on_infeasible == "raise":
            raise self._infeasible(task)
        stretch, found = tightest(self._domain, task, self._limits(slacks))
        if stretch == math.inf:
            raise self._infeasible(task)
        if found is None:  # just beyond the least amount, the bounds have an interior
            stretch += FEASIBILITY * (stretch or max(abs(r.optimum) for r in self._past) or 1.0)
        slacks = [slack + stretch for slack in slacks]
        if found is None:
            return self._solve_within(task, slacks)
        program = bounded(self._domain, task, self._limits(slacks))
        return self._outcome(task, found._replace(exact=None), program)._replace(
            slacks=tuple(slacks)
        )

    def _limits(self, slacks: Sequence[float]) -> Limits:
        pairs = zip(self._past, slacks, strict=True)
        return [
            (record.task, record.optimum + slack) for record, slack in pairs if slack < math.inf
        ]

    def _solve_within(self, task: Task, slacks: Sequence[float]) -> Outcome:
        within, limits = self._domain, self._limits([slack or math.inf for slack in slacks])
        for record, slack in zip(self._past, slacks, strict=True):
            within = meet(within, self._domain, self._minimizers(record)) if slack == 0 else within
        found = self._minimize(program := bounded(within, task, limits), task)
        values = None if 0 in slacks else program.multipliers(found, range(len(limits)))
        remaining = iter(values or ())
        multipliers = (next(remaining) if slack < math.inf else 0.0 for slack in slacks)
        outcome = self._outcome(
            task, found, program, None if values is None else tuple(multipliers)
        )
        return outcome._replace(slacks=tuple(slacks))

    def _minimize(self, program: StepProgram, task: Task) -> Minimum:
        if program.labels:
            return self._minimized(program)
        own = self._alone(task)[1] if program.within is self._domain else None
        return own or minimize_over(program.within, task)

    def _state_directly(self, statement: Statement, task: Task) -> Formulation:
        for (step, record), slack in zip(
            statement.earlier(), self._stated_slacks(task), strict=True
        ):
            if slack < math.inf:
                optimum = statement.parameter("c", step, record.optimum)
                statement.bound(step, record, optimum + statement.parameter("zeta", step, slack))
        return statement.finished(cp.Minimize(task.loss))

    def _infeasible(self, task: Task) -> InfeasibleError:
        least = least_slack(self._domain, task, [(r.task, r.optimum) for r in self._past])
        if least == math.inf:
            remedy = "No slack would help: the tasks' own constraints contradict each other."
        elif least == 0:
            remedy = "A slack of 0 needs a common minimizer; any positive slack admits a point."
        else:
            remedy = (
                f"The least common slack that admits a point is {least:.6g}. With "
                "on_infeasible='stretch', the step would take what it needs."
            )
        return InfeasibleError(
            f"no point keeps every earlier task within its slack. {remedy}", least
        )

    def _completed(self, record: Record, task: Task) -> Record:
        draws = (declaration_of(task).prepared or (None, provenance_of(record).draws))[1]
        if draws is None and isinstance(self.slack, BootstrapSlack):
            draws = resampled_excesses(self.slack, record)
        return with_provenance(record, draws=draws)

    @property
    def _may_read_samples(self) -> bool:
        ours = not callable(self.slack) or type(self.slack) in (UniformSlack, BootstrapSlack)
        return self._shows_records or not ours


class ResumedRelaxedLearner(RelaxedLearner):
    """A relaxed learner for the estimators, which keep the earlier tasks themselves."""

    def recall(self, task: Task, optimum: float | None, draws: Array | None) -> None:
        """Count a task as learned without solving its step, and work out what is not given.

        That is sound because a step depends on the earlier tasks and not on the earlier points.
        """
        task = self._admit(task)
        optimum = self._alone(task)[0] if optimum is None else optimum
        step = Step(task.name, math.nan, optimum, False, None, False)
        provenance = Provenance(self._domain, len(self._past) + 1, draws, step)
        self._past.append(self._completed(Record(task, optimum, None, provenance), task))
        self._history.append(step)


def _slack(value: Any, name: str) -> float:
    if isinstance(value, numbers.Real) and value == math.inf:
        return math.inf
    return arguments.number(value, name)


def check_slack(slack: Any) -> Slack:
    if callable(slack):
        return slack
    if isinstance(slack, set | frozenset):
        raise TaskError("slack must be in the order of the tasks, and a set has no order.")
    scalar = isinstance(slack, str) or getattr(slack, "ndim", None) == 0
    if isinstance(slack, Iterable) and not scalar:
        return [
            _slack(value, "each slack") for value in arguments.listed(slack, "slack", "numbers")
        ]
    return _slack(slack, "slack (a number, a sequence or a function)")
