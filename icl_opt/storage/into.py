"""Whether a saved state fits the learner that is to take it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import StateFileError, TaskError, warn
from icl_opt.geometry.matrices import SMALL, largest
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.subspace import SubspaceLearner, span_of
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.space import Space
from icl_opt.storage.expressions import saveable
from icl_opt.storage.kinds import KINDS, kind_name
from icl_opt.storage.saved import Saved
from icl_opt.storage.slacks import same_slack, write_slack
from icl_opt.tolerances import CANCELLED


def check_fresh(into: Any, space: Space | None) -> Space | None:
    """Refuse an `into` that has learned something, or is not over `space`; return its own."""
    if not isinstance(into, Learner | SubspaceLearner):
        got = f"the class {into.__name__}" if isinstance(into, type) else type(into).__name__
        raise TaskError(f"into must be a fresh learner, such as MyLearner(w); got {got}.")
    steps = len(state_of(into).history) if isinstance(into, Learner) else span_of(into).steps
    if steps:
        raise TaskError(
            f"into must be a fresh learner, and this one has taken {steps} steps, which loading "
            "would erase."
        )
    if isinstance(into, SubspaceLearner):
        return space
    if space is not None and list(space.offsets) != list(state_of(into).space.offsets):
        raise TaskError("w and into.w are different variables. Leave out w.")
    return state_of(into).space


def check_fit(saved: Saved, into: Any) -> None:
    name = saved.subclass or saved.kind.__name__
    if into is None:
        if saved.subclass is not None or saved.code:
            what = f"the class {name}" if saved.subclass else f"your {' and '.join(saved.code)}"
            raise StateFileError(
                f"a file holds no code, and this one needs {what}. Make a fresh learner as "
                f"before, and call icl.load(path, into={name}(...))."
            )
        return
    kind = KINDS[kind_name(type(into))].cls if isinstance(into, Learner) else SubspaceLearner
    subclass = None if type(into) is kind else type(into).__name__
    if (kind, subclass) != (saved.kind, saved.subclass):
        raise StateFileError(
            f"its learner is of class {_title(saved.kind, saved.subclass)}, and into of class "
            f"{_title(kind, subclass)}."
        )
    _check_settings(saved, into)
    if isinstance(into, Learner) and not _same_domain(
        saved.state["domain"], saveable(into.domain), state_of(into).space
    ):
        raise StateFileError(
            "its domain is not that of into. Give into the same constraints, in the same order."
        )
    if isinstance(into, Learner):
        own, theirs = state_of(into), saved.state["_learner_state"]
        if own.start is not None and not np.array_equal(own.start, theirs.start):
            raise StateFileError("its start is not that of into. Leave out start.")
        if own.exact != theirs.exact:
            raise StateFileError(f"it was saved with exact={theirs.exact}. Make into so too.")
    _report_arguments(saved, into)


def _title(kind: type, subclass: str | None) -> str:
    return kind.__name__ if subclass is None else f"{subclass}({kind.__name__})"


def _check_settings(saved: Saved, into: Any) -> None:
    settings = dict(saved.settings)
    # A solver that this machine lacks cannot be named in `into`.
    if isinstance(into, Learner) and saved.state["solver"] in (None, *cp.installed_solvers()):
        settings["solver"] = saved.state["solver"]
    for key, value in settings.items():
        # The attribute of this name tells the representation in use, not the one asked for.
        own: Any = span_of(into).mode if key == "representation" else getattr(into, key)
        if key == "memory" and key in saved.code and callable(getattr(own, "select", None)):
            value = replace(value, select=own.select)
        if not (same_slack(value, own) if key == "slack" else value == own):
            raise StateFileError(
                f"it was saved with {key}={value!r}, and into has {key}={own!r}. Make into "
                "with the saved settings."
            )
    for key in (key for key in saved.code if key not in settings):
        own = vars(into).get(key)
        if not callable(own) or (key == "slack" and write_slack(own)["kind"] != "function"):
            raise StateFileError(
                f"its {key} was a function of your own, and into has {key}={own!r}. Give into "
                "the same function."
            )


def _report_arguments(saved: Saved, into: Any) -> None:
    """Warn of constructor arguments that the file replaces. Learning may have changed them."""
    arguments = inspect.signature(type(into).__init__).parameters.keys() - {"seed"}
    for key, value in saved.attributes.items():
        own = vars(into).get(key, value)
        if key.lstrip("_") in arguments and not _same_value(value, own):
            warn(
                f"load: into has {key}={own!r}, and the file has {key}={value!r}, which takes "
                "its place.",
                UserWarning,
            )


def _same_value(saved: Any, own: Any) -> bool:
    if isinstance(saved, list | tuple) and isinstance(own, list | tuple):
        return len(saved) == len(own) and all(map(_same_value, saved, own))
    if isinstance(saved, dict) and isinstance(own, dict):
        return saved.keys() == own.keys() and all(_same_value(saved[k], own[k]) for k in saved)
    if isinstance(saved, np.ndarray | np.generic | int | float | str | None):
        return not isinstance(own, cp.Expression) and np.array_equal(saved, own)  # type: ignore[arg-type]
    if isinstance(saved, set | frozenset | bytes | date | timedelta | Fraction | PurePath):
        return type(saved) is type(own) and saved == own
    return type(saved) is type(own)  # tasks, expressions and generators have no equality


def _same_domain(
    saved: Sequence[cp.Constraint], own: Sequence[cp.Constraint], space: Space
) -> bool:
    """Compare by values, since another release of CVXPY may build other trees of the same code."""
    if list(map(_outline, saved)) != list(map(_outline, own)):
        return False
    # Variables that the constraints bring along are new each time, and go by their order.
    theirs, variables = (
        [n for n in trees.walk(c) if isinstance(n, cp.Variable)] for c in (saved, own)
    )
    places = [[(v.shape, space.offsets.get(v.id)) for v in each] for each in (theirs, variables)]
    if places[0] != places[1]:
        return False
    # The file's expressions are evaluated only if they are about as large as the user's own.
    if _entries(saved) > 4 * _entries(own) + SMALL:
        return False
    random = np.random.default_rng(0)
    for scale, positive in ((1.0, False), (1.0, True), (1e-4, True), (1e4, False), (1e4, True)):
        values = {v.id: scale * _draw(random, v.shape, positive) for v in variables}
        values |= {v.id: values[same.id] for v, same in zip(theirs, variables, strict=True)}
        for first, second in zip(saved, own, strict=True):
            if not all(map(_close, _values(first, values), _values(second, values))):
                return False
    return True


def _outline(constraint: cp.Constraint) -> tuple[Any, ...]:
    return type(constraint), [arg.shape for arg in constraint.args], getattr(constraint, "axis", 0)


def _entries(constraints: Sequence[cp.Constraint]) -> int:
    nodes = trees.walk(constraints)
    return sum(math.prod(node.shape) for node in nodes if isinstance(node, cp.Expression))


def _draw(random: np.random.Generator, shape: tuple[int, ...], positive: bool) -> Any:
    """A random value; if `positive`, one inside the domain of most atoms."""
    value = random.uniform(size=shape) if positive else random.normal(size=shape)
    square = positive and len(shape) == 2 and shape[0] == shape[1]
    return value + value.T + 2 * len(value) * np.eye(len(value)) if square else value


def _values(constraint: cp.Constraint, values: dict[int, Any]) -> list[Any]:
    parts = [*constraint.args, *([constraint.alpha] if hasattr(constraint, "alpha") else [])]
    return [trees.as_array(trees.evaluate(part, values)) for part in parts]


def _close(first: Any, second: Any) -> bool:
    size = largest(second[np.isfinite(second)])
    return np.allclose(first, second, rtol=0, atol=CANCELLED * size, equal_nan=True)
