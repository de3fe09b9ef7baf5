"""The paper's claims, each as the routes that test it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from icl_opt.errors import SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import state_of
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.verification import least_squares, other_forms, routes
from icl_opt.verification.conditions import Conditions
from icl_opt.verification.findings import (
    Finding,
    Role,
    Route,
    RouteClosed,
    judge,
    not_applicable,
    undecided,
)
from icl_opt.verification.margins import WEIGHT_RATIO, WEIGHTINGS
from icl_opt.verification.reference_run import ReferenceRun
from icl_opt.verification.report import Check

_ASSUMPTION, _FIRST = "assumption-1", "proposition-1"
_DEPENDENT = tuple(f"proposition-{number}" for number in (1, 2, 3, 4, 10))
CLAIMS = (_ASSUMPTION, *(f"proposition-{number}" for number in (1, 2, 3, 4, 5, 6, 10)))

_CONDITIONS = "optimality conditions"


class Claims:
    """The claims about one run, which share some of their routes.

    Attributes:
        routes: Those of each claim that applies. `checks` tells what they come to, once taken.
    """

    def __init__(self, run: ReferenceRun) -> None:
        self._run, self._conditions = run, Conditions(run)
        self._unmet = dict.fromkeys(CLAIMS, not_applicable("needs Assumption 1"))
        each = Route(_CONDITIONS, self._conditions.of_each_task, Role.DECISIVE)
        losses = Route("losses", lambda: routes.losses(run))
        unseen = Route("free directions", lambda: routes.unseen_directions(run))
        levels = self._program(lambda step: [[0.0] * step] * _tries(each, 2), "sublevel sets")
        self.routes = {_FIRST: [each, losses, unseen, levels]}
        if run.conflict is None:
            bounded = self._program(lambda step: [[0.0] * (step - 1) + [1.0]] * _tries(each, 2))
            self.routes |= {
                _ASSUMPTION: self._assumption(each),
                "proposition-2": [each, losses, unseen, bounded],
                "proposition-4": self._multitask(losses, unseen),
                "proposition-10": [*self.routes[_FIRST], self._solves()],
            }
            orders = Route("other orders", lambda: other_forms.reordered(run), Role.OPTIONAL)
            self.routes[_FIRST].append(orders)
            if self._applies([3], "a differentiable loss", _is_differentiable):
                slopes = Route("slopes", lambda: routes.slopes(run))
                self.routes["proposition-3"] = [
                    each,
                    slopes,
                    unseen,
                    levels,
                    self._form("gradient"),
                ]
        if self._applies([5, 6], "a least-squares loss", self._is_least_squares):
            self.routes["proposition-5"] = [
                Route("SVD recursion", lambda: least_squares.recursion(run), Role.DECISIVE),
                Route("form='svd'", lambda: least_squares.svd_form(run), Role.OPTIONAL),
            ]
            self.routes["proposition-6"] = [
                Route(_CONDITIONS, lambda: least_squares.fixed_points(run), Role.DECISIVE),
                Route("OGD", lambda: least_squares.descent(run), Role.ESSENTIAL),
            ]

    def checks(self) -> dict[str, Check]:
        run = self._run
        checks = self._unmet | {name: judge(own) for name, own in self.routes.items()}
        if run.conflict is not None:
            step, excess = run.conflict
            # A conflict that the exact form reports is trusted only if its earlier sets were right.
            if checks[_FIRST].status == "fails":
                reason = f"{run.name(step)} conflicts with a set that is wrong itself"
                return checks | {_ASSUMPTION: undecided(reason)}
            point = run.space.point(run.sets[min(step, len(run.sets)) - 1].vector)
            failed = Check("fails", excess, 0.0, routes.conflict_message(run, step, excess), point)
            checks[_ASSUMPTION] = replace(failed, routes={"a common minimizer": failed})
        if checks[_ASSUMPTION].status == "fails":
            checks |= dict.fromkeys(_DEPENDENT, not_applicable("needs Assumption 1"))
        return checks

    def _assumption(self, each: Route) -> list[Route]:
        def shown() -> Iterator[Finding]:
            """A set that meets the conditions of every task shows that they have a common point."""
            check = each.check
            if check is None or check.status == "n/a":
                raise RouteClosed(check.reason if check else "")
            if check.status != "holds" or check.gap is None or check.tolerance is None:
                raise SolverError("the sets were not shown to meet them")
            yield Finding(check.gap, check.tolerance, "")
            if each.is_partial:
                raise RouteClosed(check.reason)

        common = Route("a common minimizer", lambda: routes.common_point(self._run))
        return [Route(_CONDITIONS, shown, Role.DECISIVE), common]

    def _multitask(self, *shared: Route) -> list[Route]:
        run = self._run
        draws = WEIGHT_RATIO ** run.random.uniform(size=(WEIGHTINGS, len(run.tasks)))

        own = Route(_CONDITIONS, lambda: self._conditions.of_the_sum(draws[0]), Role.DECISIVE)

        def weightings() -> Array:
            return draws[-_tries(own, WEIGHTINGS) :]

        def sums() -> Iterator[Finding]:
            if run.is_long:
                raise RouteClosed("too many tasks")
            # Weights in the losses' own units, or a small loss would be lost in a large one.
            units = [task.unit for task in run.probed(len(run.tasks)).tasks]
            for draw in weightings():
                yield from self._form("multitask", weights=list(draw / units)).findings()

        literal = self._program(lambda step: weightings()[:, :step].tolist())
        return [own, *shared, literal, Route("form='multitask'", sums, Role.OPTIONAL)]

    def _solves(self) -> Route:
        run, name = self._run, "restricted solves"
        return Route(name, lambda: other_forms.form(run, name, other_forms.restricted(run)))

    def _program(
        self, weightings: Callable[[int], Sequence[Sequence[float]]], name: str = "literal program"
    ) -> Route:
        return Route(name, lambda: routes.program(self._run, weightings))

    def _form(self, form: str, **options: Any) -> Route:
        run, name = self._run, f"form={form!r}"

        def findings() -> Iterator[Finding]:
            learner = run.fresh(form=form, **options)
            yield from other_forms.form(run, name, other_forms.learned(run, learner))

        return Route(name, findings, Role.OPTIONAL)

    def _applies(self, numbers: Sequence[int], need: str, has: Callable[[Task], bool]) -> bool:
        """Whether propositions about the whole space and one kind of loss apply; if not, why."""
        run = self._run
        if not state_of(run.learner).domain.is_whole_space:
            reason = "needs the whole space, and there is a domain"
        elif step := next((t for t, task in enumerate(run.tasks, 1) if not has(task)), 0):
            reason = f"{run.name(step)} is not known to be {need}"
        else:
            return True
        self._unmet |= {f"proposition-{number}": not_applicable(reason) for number in numbers}
        return False

    def _is_least_squares(self, task: Task) -> bool:
        return declaration_of(task).squares(self._run.space) is not None


def _tries(conditions: Route, count: int) -> int:
    """How many random tries a second route makes: one, where the conditions have decided."""
    return 1 if conditions.decides else count


def _is_differentiable(task: Task) -> bool:
    return declaration_of(task).lowered.differentiable
