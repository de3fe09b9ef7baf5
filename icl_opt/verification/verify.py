"""The paper's propositions, checked on a user's tasks."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import ConflictWarning, InexactWarning, SolverError, TaskError, naming
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.ideal import IdealLearner
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Variables, values_kept
from icl_opt.modeling.task import Task, as_task, declaration_of, describe
from icl_opt.verification import other_forms
from icl_opt.verification.claims import CLAIMS, Claims
from icl_opt.verification.findings import Route, judge, undecided
from icl_opt.verification.reference_run import ReferenceRun
from icl_opt.verification.report import Report


def verify(
    w: Variables,
    tasks: Iterable[Any],
    *,
    domain: Sequence[cp.Constraint] = (),
    forms: Mapping[str, Learner] | None = None,
    seed: Any = 0,
) -> Report:
    """Check Assumption 1 and Propositions 1 to 6 and 10 on these tasks. Leaves `w.value` alone.

    Args:
        w: A CVXPY variable, or a list of them.
        tasks: Tasks, scalar expressions, or loaders `w -> task`, in the order of learning.
        domain: Convex constraints on `w`.
        forms: Fresh learners by name. Each learns the tasks, and gets a check that it holds the
            same set as Definition 1 after every step.
        seed: For the probes, the weights and the other order.

    Raises:
        TaskError: If an argument or a task is wrong.
        InfeasibleError: If the domain is empty, or a task is infinite on all of it.
        NoMinimizerError: If a step of Definition 1 has no minimizer.
    """
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # The report says what these would.
        warnings.simplefilter("ignore", ConflictWarning)
        warnings.simplefilter("ignore", InexactWarning)
        with naming("verify"):
            random = arguments.generator(seed)
            learner = IdealLearner(w, domain=domain, on_conflict="ignore")
            user_forms = _checked_forms(forms, learner)
            declared = _declared(tasks, learner)
        with values_kept(
            [*state_of(learner).space.variables, *(v for t in declared for v in t.local)]
        ):
            try:
                run = ReferenceRun(learner, declared, random)
            except SolverError as error:
                check = undecided(f"Definition 1 could not be computed: {error}")
                return Report(dict.fromkeys([*CLAIMS, *user_forms], check))
            checks = Claims(run).checks()
            for name, form in user_forms.items():
                findings = functools.partial(other_forms.conjecture, run, form)
                checks[name] = judge([Route("its set after each step", findings)])
            return Report(checks)


def _declared(tasks: Any, learner: Learner) -> list[Task]:
    declared = []
    for step, item in enumerate(arguments.listed(tasks, "tasks", "tasks"), 1):
        with naming(describe(item.name if isinstance(item, Task) else None, step)):
            declared.append(as_task(item(learner.w) if callable(item) else item))
            declaration_of(declared[-1]).check(state_of(learner).space)
    if not declared:
        raise TaskError("tasks is empty, so there is nothing to check. Give at least one task.")
    return declared


def _checked_forms(forms: Any, ideal: Learner) -> dict[str, Learner]:
    if not isinstance(forms, Mapping | None):
        raise TaskError(f"forms must be a dict of name to learner; got {type(forms).__name__}.")
    checked: dict[str, Learner] = {}
    for name, form in (forms or {}).items():
        if not isinstance(name, str) or name in CLAIMS:
            raise TaskError(f"a form's name must be a string that no check has; got {name!r}.")
        if not isinstance(form, Learner):
            raise TaskError(
                f"forms[{name!r}] must be a learner, such as MyLearner(w); got {form!r}."
            )
        if form.history or any(form is other for other in checked.values()):
            raise TaskError(
                f"forms[{name!r}] is in use already. Give a fresh learner for each name."
            )
        if set(state_of(form).space.offsets) != set(state_of(ideal).space.offsets):
            raise TaskError(f"forms[{name!r}] is over other variables. Build it on the same w.")
        checked[name] = form
    return checked
