"""The paper's propositions, checked on a user's tasks."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import cvxpy as cp

from icl_opt.deadline import limited
from icl_opt.errors import SolverError, TaskError, TimeLimitError, naming
from icl_opt.learners.base import Learner
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.stream import with_progress
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Space, Variables
from icl_opt.verification import inputs, other_forms
from icl_opt.verification.claims import CLAIMS, Claims
from icl_opt.verification.findings import Role, Route, judge, undecided
from icl_opt.verification.reference_run import ReferenceRun
from icl_opt.verification.report import Report


def verify(
    w: Variables,
    tasks: Iterable[Any],
    *,
    domain: Sequence[cp.Constraint] = (),
    forms: Mapping[str, Learner] | None = None,
    seed: Any = 0,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Report:
    """Check Assumption 1 and Propositions 1 to 6 and 10 on these tasks. Leaves `w.value` alone.

    Args:
        w: A CVXPY variable, or a list of them.
        tasks: Tasks, scalar expressions, or loaders `w -> task`, in the order of learning. After
            the first, they may bring more variables.
        domain: Convex constraints on `w`.
        forms: Fresh learners by name. Each learns the tasks, and gets a check that it holds the
            same set as Definition 1 after every step.
        seed: For the probes, the weights and the other order.
        time_limit: The seconds after which no more is checked. The finest routes go first, and a
            claim that they have not decided by then is undecided.
        progress: Whether to show a progress bar; by default, only on a terminal.

    Raises:
        TaskError: If an argument or a task is wrong.
        InfeasibleError: If the domain is empty, or a task is infinite on all of it.
        NoMinimizerError: If a step of Definition 1 has no minimizer.
    """
    with inputs.quietly():
        with naming("verify"):
            random, time_limit = arguments.generator(seed), arguments.time_limit(time_limit)
            learner = IdealLearner(w, domain=domain, on_conflict="ignore")
            user_forms = _checked_forms(forms, learner)
            declared = inputs.declared(tasks, learner)
            inputs.grow(learner, *declared)
        claims, own, reason = None, {}, "time_limit ran out"
        with (
            inputs.leaving_values(learner, declared),
            suppress(TimeLimitError),
            limited(time_limit),
        ):
            try:
                run = ReferenceRun(learner, declared, random)
            except SolverError as error:
                reason = str(error)
            else:
                for name, form in user_forms.items():
                    findings = functools.partial(other_forms.conjecture, run, form)
                    own[name] = [Route("its set after each step", findings, Role.DECISIVE)]
                claims = Claims(run)
                _take([*claims.routes.values(), *own.values()], run.space, progress)
        if claims is None:
            check = undecided(f"Definition 1 could not be computed: {reason}")
            return Report(dict.fromkeys([*CLAIMS, *user_forms], check))
        return Report(claims.checks() | {name: judge(routes) for name, routes in own.items()})


def _take(claims: list[list[Route]], space: Space, progress: bool | None) -> None:
    """Take each route of these claims once."""
    routes = sorted(dict.fromkeys(r for own in claims for r in own), key=lambda route: route.role)

    def steps() -> Iterator[None]:
        for route in routes:
            route.take(space)
            yield

    with_progress(steps(), routes, progress, "route")


def _checked_forms(forms: Any, ideal: Learner) -> dict[str, Learner]:
    if not isinstance(forms, Mapping | None):
        raise TaskError(f"forms must be a dict of name to learner; got {type(forms).__name__}.")
    checked: dict[str, Learner] = {}
    for name, form in (forms or {}).items():
        if not isinstance(name, str) or name in CLAIMS:
            raise TaskError(f"a form's name must be a string that no check has; got {name!r}.")
        checked[name] = inputs.fresh(form, f"forms[{name!r}]", [ideal, *checked.values()], True)
    return checked
