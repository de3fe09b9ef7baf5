"""The paper's claims, each as the routes that test it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from icl_opt.checks import rivals, routes
from icl_opt.checks.findings import (
    Finding,
    Route,
    RouteClosed,
    judge,
    not_applicable,
    shared,
    undecided,
)
from icl_opt.checks.margins import WEIGHT_RATIO, WEIGHTINGS
from icl_opt.checks.report import Check
from icl_opt.checks.trial import Trial
from icl_opt.learners.base import state_of
from icl_opt.modeling.task import Task, declaration_of

_ASSUMPTION = "assumption-1"
CLAIMS = (_ASSUMPTION, *(f"proposition-{number}" for number in (1, 2, 3, 4, 5, 6, 10)))


class Claims:
    """The claims about one trial, which share some of their routes."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._losses = shared("losses", lambda: routes.losses(trial))
        self._unseen = shared("free directions", lambda: routes.unseen_directions(trial))
        self._levels = shared(
            "sublevel sets", lambda: routes.program(trial, lambda step: [[0.0] * step] * 2)
        )

    def checks(self) -> dict[str, Check]:
        trial = self._trial
        checks = dict.fromkeys(CLAIMS, not_applicable("needs Assumption 1"))
        checks |= self._assumption() if trial.conflict is None else self._conflict()
        if trial.conflict is None and checks[_ASSUMPTION].status != "fails":
            checks["proposition-1"] = self._intersection()
            checks["proposition-2"] = self._values()
            checks["proposition-3"] = self._gradients()
            checks["proposition-4"] = self._multitask()
            checks["proposition-10"] = self._stepwise()
        unmet = self._unmet(
            "a least-squares loss", lambda t: declaration_of(t).squares(trial.space) is not None
        )
        checks["proposition-5"] = unmet or judge(
            [
                Route("SVD recursion", lambda: rivals.recursion(trial)),
                Route("form='svd'", lambda: rivals.svd_form(trial), needed=False),
            ]
        )
        checks["proposition-6"] = unmet or judge([Route("OGD", lambda: rivals.descent(trial))])
        return checks

    def _assumption(self) -> dict[str, Check]:
        route = Route("a common minimizer", lambda: routes.common_point(self._trial))
        return {_ASSUMPTION: judge([route])}

    def _conflict(self) -> dict[str, Check]:
        """The exact form's word on a conflict stands if its sets were right until then."""
        assert self._trial.conflict is not None
        step, excess = self._trial.conflict
        before = judge([self._losses, self._unseen, self._levels])
        if before.status == "fails":
            reason = f"{self._trial.name(step)} conflicts with a set that is wrong itself"
            return {_ASSUMPTION: undecided(reason), "proposition-1": before}
        message = routes.conflict_message(self._trial, step, excess)
        return {_ASSUMPTION: Check("fails", excess, 0.0, message)}

    def _intersection(self) -> Check:
        orders = Route("other orders", lambda: rivals.reordered(self._trial), needed=False)
        return judge([self._losses, self._unseen, self._levels, orders])

    def _values(self) -> Check:
        literal = self._program(lambda step: [[0.0] * (step - 1) + [1.0]] * 2)
        form = Route("form='value'", lambda: rivals.value_form(self._trial), needed=False)
        return judge([self._losses, self._unseen, literal, form])

    def _gradients(self) -> Check:
        unmet = self._unmet(
            "a differentiable loss", lambda task: declaration_of(task).lowered.differentiable
        )
        slopes = Route("slopes", lambda: routes.slopes(self._trial))
        return unmet or judge([slopes, self._unseen, self._levels, self._form("gradient")])

    def _multitask(self) -> Check:
        trial = self._trial
        draws = WEIGHT_RATIO ** trial.random.uniform(size=(WEIGHTINGS, len(trial.tasks)))

        def sums() -> Iterator[Finding]:
            if trial.is_long:
                raise RouteClosed("too many tasks")
            # Weights in the losses' own units, or a small loss would be lost in a large one.
            units = [task.unit for task in trial.stage(len(trial.tasks)).tasks]
            for draw in draws:
                yield from self._form("multitask", weights=list(draw / units)).findings()

        literal = self._program(lambda step: draws[:, :step].tolist())
        summed = Route("form='multitask'", sums, needed=False)
        return judge([self._losses, self._unseen, literal, summed])

    def _stepwise(self) -> Check:
        trial, name = self._trial, "restricted solves"
        solves = Route(name, lambda: rivals.form(trial, name, rivals.restricted(trial)))
        return judge([self._losses, self._unseen, self._levels, solves, self._form("intersection")])

    def _program(self, weightings: Callable[[int], Sequence[Sequence[float]]]) -> Route:
        return Route("literal program", lambda: routes.program(self._trial, weightings))

    def _form(self, form: str, **options: Any) -> Route:
        trial, name = self._trial, f"form={form!r}"

        def findings() -> Iterator[Finding]:
            learner = trial.fresh(form=form, **options)
            yield from rivals.form(trial, name, rivals.learned(trial, learner))

        return Route(name, findings, needed=False)

    def _unmet(self, need: str, has: Callable[[Task], bool]) -> Check | None:
        """Why a claim about the whole space and one kind of loss does not apply, if so."""
        trial = self._trial
        if not state_of(trial.learner).domain.is_whole_space:
            return not_applicable("needs the whole space, and there is a domain")
        for step, task in enumerate(trial.tasks, 1):
            if not has(task):
                return not_applicable(f"{trial.name(step)} is not known to be {need}")
        return None
