"""What the relaxed learner's slack buys, and what it costs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, TaskError, naming
from icl_opt.learners.relaxed import RelaxedLearner
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Space, Variables, values_kept
from icl_opt.modeling.task import as_task
from icl_opt.plots.canvas import MARKERS, axes, legend


def tradeoff(
    w: Variables,
    tasks: Iterable[Any],
    slacks: Iterable[float],
    *,
    domain: Sequence[cp.Constraint] = (),
    ax: Any = None,
) -> Any:
    """Run `RelaxedLearner` at each slack, and draw how far above its optimum each task ends.

    A slack at which some step is infeasible is marked by a cross on the axis. `w.value` is left
    alone.
    """
    with naming("tradeoff"):
        stream = [as_task(task) for task in arguments.listed(tasks, "tasks", "tasks")]
        listed = arguments.listed(slacks, "slacks", "numbers")
        levels = np.sort([arguments.number(slack, "each slack") for slack in listed])
        if not stream or not len(levels):
            raise TaskError("it needs at least one task and one slack.")
        excess = np.full((len(levels), len(stream)), np.nan)
        with values_kept(Space(w).variables):
            for row, slack in zip(excess, levels, strict=True):
                learner = RelaxedLearner(w, slack, domain=domain)
                try:
                    optima = [learner.learn(task).optimum for task in stream]
                except InfeasibleError as error:
                    if error.min_slack is None:
                        raise
                else:
                    row[:] = np.subtract([task.value(learner.point) for task in stream], optima)
        ax = axes(ax)
    names = [f"task {t}" if task.name is None else task.name for t, task in enumerate(stream, 1)]
    lines = [
        ax.plot(levels, column, marker=marker, fillstyle="none")[0]
        for column, marker in zip(excess.T, cycle(MARKERS))
    ]
    failed = levels[np.isnan(excess[:, 0])]
    if len(failed):
        lines += ax.plot(failed, 0 * failed, "x", color="gray")
        names.append("infeasible")
    if levels[0] > 0 and levels[-1] >= 100 * levels[0]:
        ax.set_xscale("log")
    legend(ax, lines, names)
    ax.set(xlabel="slack", ylabel="final loss above the task's optimum")
    return ax
