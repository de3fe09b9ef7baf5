"""The points whose loss is within a slack of the least."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from icl_opt.errors import NoMinimizerError, TaskError
from icl_opt.modeling import arguments
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import Minimum, constrained_by, minimize_over
from icl_opt.modeling.task import Task, declaration_of, unnamed_task
from icl_opt.tolerances import SURELY_ZERO


def checked_slacks(slack: Any, relative_slack: Any, count: int) -> list[tuple[float, float]]:
    """The two slacks of each objective."""

    def each(given: Any, name: str) -> list[float]:
        is_one = isinstance(given, str) or not np.iterable(given)
        values = [given] * count if is_one else list(given)
        if len(values) != count:
            raise TaskError(
                f"{name} must be a number, or one for each of the {count} objectives; got "
                f"a sequence of {len(values)}."
            )
        return [arguments.number(value, name) for value in values]

    return list(zip(each(slack, "slack"), each(relative_slack, "relative_slack"), strict=True))


def near_optimal(current: ConvexSet, task: Task, slack: float, share: float, last: bool) -> Minimum:
    """The points of a set whose loss is at most `slack + share·|least|` above the least there."""
    if not (slack or share):
        return minimize_over(current, task, last)
    has_rules = declaration_of(task).cheapest.program is not None
    try:
        best = minimize_over(current, task, not has_rules or not current.exact)
        least, noise = best.value, best.exact.resolution if best.exact else 0.0
    except NoMinimizerError as error:  # a finite infimum is enough
        best, least, noise = None, error.infimum, 0.0
        if least == -math.inf or not (slack or least):
            raise
    room = slack + share * abs(least) if abs(least) > noise else slack
    if best is not None and room <= SURELY_ZERO * noise:
        found = minimize_over(current, task, last or room > 0)
        reasons = (
            ["the slack is too small to tell from the rounding of the loss"] if room > 0 else []
        )
        return found._replace(solutions=found.solutions.restated([least], reasons))
    bounded = unnamed_task(0.0, [*task.constraints, task.loss <= least + room], task.local)
    solutions = constrained_by(current, bounded, last)
    return Minimum(solutions.restated([least], (), solutions.known), least, best and best.exact)
