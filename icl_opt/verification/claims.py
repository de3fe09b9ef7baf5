"""The paper's claims, each as the routes that test it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from icl_opt.learners.base import state_of
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.verification import other_forms, routes
from icl_opt.verification.findings import (
    Finding,
    Route,
    RouteClosed,
    judge,
    not_applicable,
    shared,
    undecided,
)
from icl_opt.verification.margins import WEIGHT_RATIO, WEIGHTINGS
from icl_opt.verification.reference_run import ReferenceRun
from icl_opt.verification.report import Check

_ASSUMPTION = "assumption-1"
CLAIMS = (_ASSUMPTION, *(f"proposition-{number}" for number in (1, 2, 3, 4, 5, 6, 10)))


class Claims:
    """The claims about one run, which share some of their routes."""

    def __init__(self, run: ReferenceRun) -> None:
        self._run = run
        self._losses = shared("losses", lambda: routes.losses(run))
        self._unseen = shared("free directions", lambda: routes.unseen_directions(run))
        self._levels = shared(
            "sublevel sets", lambda: routes.program(run, lambda step: [[0.0] * step] * 2)
        )

    def checks(self) -> dict[str, Check]:
        run = self._run
        checks = dict.fromkeys(CLAIMS, not_applicable("needs Assumption 1"))
        checks |= self._assumption() if run.conflict is None else self._conflict()
        if run.conflict is None and checks[_ASSUMPTION].status != "fails":
            checks["proposition-1"] = self._intersection()
            checks["proposition-2"] = self._values()
            checks["proposition-3"] = self._gradients()
            checks["proposition-4"] = self._multitask()
            checks["proposition-10"] = self._stepwise()
        unmet = self._unmet(
            "a least-squares loss", lambda t: declaration_of(t).squares(run.space) is not None
        )
        checks["proposition-5"] = unmet or judge(
            [
                Route("SVD recursion", lambda: other_forms.recursion(run)),
                Route("form='svd'", lambda: other_forms.svd_form(run), needed=False),
            ]
        )
        checks["proposition-6"] = unmet or judge([Route("OGD", lambda: other_forms.descent(run))])
        return checks

    def _assumption(self) -> dict[str, Check]:
        route = Route("a common minimizer", lambda: routes.common_point(self._run))
        return {_ASSUMPTION: judge([route])}

    def _conflict(self) -> dict[str, Check]:
        """The exact form's word on a conflict stands if its sets were right until then."""
        assert self._run.conflict is not None
        step, excess = self._run.conflict
        before = judge([self._losses, self._unseen, self._levels])
        if before.status == "fails":
            reason = f"{self._run.name(step)} conflicts with a set that is wrong itself"
            return {_ASSUMPTION: undecided(reason), "proposition-1": before}
        message = routes.conflict_message(self._run, step, excess)
        return {_ASSUMPTION: Check("fails", excess, 0.0, message)}

    def _intersection(self) -> Check:
        orders = Route("other orders", lambda: other_forms.reordered(self._run), needed=False)
        return judge([self._losses, self._unseen, self._levels, orders])

    def _values(self) -> Check:
        literal = self._program(lambda step: [[0.0] * (step - 1) + [1.0]] * 2)
        form = Route("form='value'", lambda: other_forms.value_form(self._run), needed=False)
        return judge([self._losses, self._unseen, literal, form])

    def _gradients(self) -> Check:
        unmet = self._unmet(
            "a differentiable loss", lambda task: declaration_of(task).lowered.differentiable
        )
        slopes = Route("slopes", lambda: routes.slopes(self._run))
        return unmet or judge([slopes, self._unseen, self._levels, self._form("gradient")])

    def _multitask(self) -> Check:
        run = self._run
        draws = WEIGHT_RATIO ** run.random.uniform(size=(WEIGHTINGS, len(run.tasks)))

        def sums() -> Iterator[Finding]:
            if run.is_long:
                raise RouteClosed("too many tasks")
            # Weights in the losses' own units, or a small loss would be lost in a large one.
            units = [task.unit for task in run.probed(len(run.tasks)).tasks]
            for draw in draws:
                yield from self._form("multitask", weights=list(draw / units)).findings()

        literal = self._program(lambda step: draws[:, :step].tolist())
        summed = Route("form='multitask'", sums, needed=False)
        return judge([self._losses, self._unseen, literal, summed])

    def _stepwise(self) -> Check:
        run, name = self._run, "restricted solves"
        solves = Route(name, lambda: other_forms.form(run, name, other_forms.restricted(run)))
        return judge([self._losses, self._unseen, self._levels, solves, self._form("intersection")])

    def _program(self, weightings: Callable[[int], Sequence[Sequence[float]]]) -> Route:
        return Route("literal program", lambda: routes.program(self._run, weightings))

    def _form(self, form: str, **options: Any) -> Route:
        run, name = self._run, f"form={form!r}"

        def findings() -> Iterator[Finding]:
            learner = run.fresh(form=form, **options)
            yield from other_forms.form(run, name, other_forms.learned(run, learner))

        return Route(name, findings, needed=False)

    def _unmet(self, need: str, has: Callable[[Task], bool]) -> Check | None:
        """Why a claim about the whole space and one kind of loss does not apply, if so."""
        run = self._run
        if not state_of(run.learner).domain.is_whole_space:
            return not_applicable("needs the whole space, and there is a domain")
        for step, task in enumerate(run.tasks, 1):
            if not has(task):
                return not_applicable(f"{run.name(step)} is not known to be {need}")
        return None
