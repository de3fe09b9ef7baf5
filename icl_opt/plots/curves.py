"""Plots of numbers over the steps of a stream."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from icl_opt.canvas import CROWD, MARKERS, axes, legend, number_steps, text
from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner, state_of
from icl_opt.modeling import arguments


def scores(
    matrix: Any, *, names: Sequence[Any] | None = None, label: str = "loss", ax: Any = None
) -> Any:
    """The matrix of scores as a heat map: a row for each step, a column for each task.

    Args:
        matrix: `comparison[name].scores`, or any square array. A score that is not finite is blank.
        names: The tasks' names; by default their numbers.
        label: What the scores are called.
        ax: The axes to draw on.
    """
    table = _square(matrix)
    names, count, ax = _names(names, len(table)), len(table), axes(ax)
    edges = (0.5, count + 0.5, count + 0.5, 0.5)
    image = ax.imshow(table, cmap="viridis", extent=edges, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=text(label))
    for t, i in np.argwhere(np.isfinite(table)) if count <= 8 else ():
        color = "black" if image.norm(table[t, i]) > 0.6 else "white"
        ax.text(i + 1, t + 1, f"{table[t, i]:.3g}", ha="center", va="center", color=color, size=8)
    number_steps(ax.xaxis, names)
    number_steps(ax.yaxis, range(1, count + 1))
    ax.set(xlabel="task", ylabel="after step")
    return ax


def losses(
    matrix: Any, *, names: Sequence[Any] | None = None, label: str = "loss", ax: Any = None
) -> Any:
    """Each task's score over time: dotted before its own step, and solid from there on.

    The arguments are those of `scores`.
    """
    table = _square(matrix)
    names, ax = _names(names, len(table)), axes(ax)
    steps, lines = np.arange(1, len(table) + 1), []
    for i, column in enumerate(table.T):
        lines += ax.plot(steps[i:], column[i:], marker="o", markevery=[0])
        ax.plot(steps[: i + 1], column[: i + 1], ":", color=lines[-1].get_color(), alpha=0.6)
    legend(ax, lines, names, title="task")
    number_steps(ax.xaxis, steps.tolist())
    ax.set(xlabel="after step", ylabel=text(label))
    return ax


def progress(
    matrices: Mapping[Any, Any],
    *,
    names: Sequence[Any] | None = None,
    label: str = "loss",
    ax: Any = None,
) -> Any:
    """Each learner's mean score on the tasks so far, from a dict of name to matrix of scores.

    A stack of matrices, one for each seed, gives their mean, in a band of one standard deviation.
    """
    if not isinstance(matrices, Mapping) or not matrices:
        raise TaskError("matrices must be a dict of name to matrix of scores, and not empty.")
    curves = [_curves(matrix) for matrix in matrices.values()]
    names, ax = _names(names, max(each.shape[1] for each in curves)), axes(ax)
    lines = _lines(ax, [each.mean(axis=0) for each in curves], 1)
    for line, each in zip(lines, curves, strict=True):
        if len(each) > 1:
            (steps, mean), spread = line.get_data(), each.std(axis=0, ddof=1)
            style = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
            ax.fill_between(steps, mean - spread, mean + spread, **style)
    legend(ax, lines, list(matrices))
    number_steps(ax.xaxis, names)
    ax.set(xlabel="after task", ylabel=f"mean {text(label)} on the tasks so far")
    return ax


def dims(learners: Learner | Mapping[Any, Learner], *, ax: Any = None) -> Any:
    """The dimension of the set after each step, for a learner or a dict of name to learner.

    Step 0 is the domain. A step whose set is not exact leaves a gap.
    """
    named = learners if isinstance(learners, Mapping) else {None: learners}
    if not named or not all(isinstance(learner, Learner) for learner in named.values()):
        raise TaskError("dims takes a learner, or a dict of name to learner.")
    curves = [
        np.array(
            [state_of(learner).domain.dim, *(step.dim for step in learner.history)], dtype=float
        )
        for learner in named.values()
    ]
    ax = axes(ax)
    lines = _lines(ax, curves, 0, drawstyle="steps-post", clip_on=False)
    if named is learners:
        legend(ax, lines, list(named))
    number_steps(ax.xaxis, range(max(map(len, curves))), first=0)
    ax.yaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="after step", ylabel="dimension of the set", ylim=(0, None))
    return ax


def running_means(table: Array) -> Array:
    """After each step, the mean score on the tasks so far."""
    with np.errstate(invalid="ignore"):
        return np.array([row[: t + 1].mean() for t, row in enumerate(table)])


def _curves(matrix: Any) -> Array:
    """The running means of a matrix of scores, or of each one of a stack, as rows."""
    is_stack = isinstance(matrix, np.ndarray) and matrix.ndim == 3 and matrix.size
    return np.array([running_means(_square(each)) for each in (matrix if is_stack else [matrix])])


def _lines(ax: Any, curves: Sequence[Any], first: int, **style: Any) -> list[Any]:
    """Hollow markers of different shapes keep curves apart that lie on one another."""
    lines = []
    for curve, marker in zip(curves, cycle(MARKERS)):
        steps, shape = first + np.arange(len(curve)), marker if len(curve) <= 3 * CROWD else None
        lines += ax.plot(steps, curve, marker=shape, fillstyle="none", **style)
    return lines


def _square(matrix: Any) -> Array:
    wanted = "the scores must be a square array, such as comparison[name].scores"
    try:
        table = np.asarray(matrix, dtype=float)
    except (TypeError, ValueError):
        raise TaskError(f"{wanted}; got {type(matrix).__name__}.") from None
    if table.ndim != 2 or not table.size or table.shape[0] != table.shape[1]:
        raise TaskError(f"{wanted}; got shape {table.shape}.")
    return np.where(np.isfinite(table), table, np.nan)


def _names(names: Any, count: int) -> list[Any]:
    listed = arguments.listed(range(1, count + 1) if names is None else names, "names", "names")
    if len(listed) != count:
        raise TaskError(f"names must have one entry for each of {count} tasks; got {len(listed)}.")
    return listed
