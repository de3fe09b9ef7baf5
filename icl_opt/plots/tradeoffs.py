"""What the relaxed learner's slack buys, and what it costs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.canvas import CROWD, MARKERS, axes, legend
from icl_opt.errors import InfeasibleError, TaskError, naming
from icl_opt.learners.relaxed import RelaxedLearner
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Variables
from icl_opt.modeling.task import as_task
from icl_opt.tradeoffs.drawing import mark_infeasible
from icl_opt.tradeoffs.frontier import frontier


def tradeoff(
    w: Variables,
    tasks: Iterable[Any],
    slacks: Iterable[float] | None = None,
    *,
    domain: Sequence[cp.Constraint] = (),
    ax: Any = None,
) -> Any:
    """Draw how far above its optimum each task ends, at each slack of the relaxed learner.

    That is the `frontier` of the last task against the earlier ones, which chooses the slacks if
    none are given. Those that admit no point are shaded. `w.value` is left alone.
    """
    with naming("tradeoff"):
        stream = [as_task(task) for task in arguments.listed(tasks, "tasks", "tasks")]
        if not stream:
            raise TaskError("it needs at least one task and one slack.")
        given = None if slacks is None else arguments.listed(slacks, "slacks", "numbers")
        last = RelaxedLearner(w, 0, domain=domain).optimum(stream[-1])
        try:
            curve = frontier(w, stream[-1], stream[:-1] or [0.0], domain=domain, slacks=given)
        except InfeasibleError as error:
            if given is None or error.min_slack is None:
                raise
            least, failed = min(error.min_slack, max(given)), sorted(given)
            solved, excess = np.zeros(0), np.zeros((0, len(stream)))
        else:
            least, failed, solved = curve.min_slack, curve.infeasible, curve.slacks
            excess = np.column_stack([curve.losses - curve.optima, curve.values - last])
        ax = axes(ax)
    levels = np.append(failed, solved)
    excess = np.vstack([np.full((len(failed), len(stream)), np.nan), excess[:, -len(stream) :]])
    names = [f"task {t}" if task.name is None else task.name for t, task in enumerate(stream, 1)]
    style = {"fillstyle": "none", "markersize": 6 if len(levels) <= 2 * CROWD else 3}
    lines = [
        ax.plot(levels, column, marker=marker, **style)[0]
        for column, marker in zip(excess.T, cycle(MARKERS))
    ]
    if given is not None and levels[0] > 0 and levels[-1] >= 100 * levels[0]:
        ax.set_xscale("log")
    marks = mark_infeasible(ax, least, failed) if failed or given is None else []
    legend(ax, [*lines, *marks], [*names, *["infeasible"] * len(marks)])
    ax.set(xlabel="slack", ylabel="final loss above the task's optimum")
    return ax
