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
    matrix: Any,
    *,
    names: Sequence[Any] | None = None,
    order: Sequence[int] | None = None,
    label: str = "loss",
    ax: Any = None,
) -> Any:
    """The matrix of scores as a heat map: a row for each step, a column for each task.

    Args:
        matrix: `comparison[name].scores`, or any such array. A score that is not finite is blank.
        names: The tasks' names; by default their numbers.
        order: The index of each step's task, as in `comparison.order`; by default each in turn.
        label: What the scores are called.
        ax: The axes to draw on.
    """
    table, order = _table(matrix, order)
    (height, width), names, ax = table.shape, _names(names, table.shape[1]), axes(ax)
    edges, aspect = (0.5, width + 0.5, height + 0.5, 0.5), width / height
    image = ax.imshow(table, cmap="viridis", extent=edges, aspect=aspect, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=text(label))
    for t, i in np.argwhere(np.isfinite(table)) if max(height, width) <= 8 else ():
        color = "black" if image.norm(table[t, i]) > 0.6 else "white"
        ax.text(i + 1, t + 1, f"{table[t, i]:.3g}", ha="center", va="center", color=color, size=8)
    number_steps(ax.xaxis, names)
    is_plain = order == list(range(width))
    number_steps(ax.yaxis, range(1, height + 1) if is_plain else _steps(order, names))
    ax.set(xlabel="task", ylabel="after step")
    return ax


def losses(
    matrix: Any,
    *,
    names: Sequence[Any] | None = None,
    order: Sequence[int] | None = None,
    label: str = "loss",
    ax: Any = None,
) -> Any:
    """Each task's score over time: dotted before its first step, and solid from there on.

    A dot marks each of its own steps. The arguments are those of `scores`.
    """
    table, order = _table(matrix, order)
    names, ax = _names(names, table.shape[1]), axes(ax)
    steps, lines = np.arange(1, len(table) + 1), []
    for i, column in enumerate(table.T):
        own = [t for t, task in enumerate(order) if task == i]
        first = own[0] if own else len(table)
        marks = [t - first for t in own]
        lines += ax.plot(steps[first:], column[first:], marker="o", markevery=marks)
        color = lines[-1].get_color()
        ax.plot(steps[: first + 1], column[: first + 1], ":", color=color, alpha=0.6)
    legend(ax, lines, names, title="task")
    number_steps(ax.xaxis, steps.tolist())
    ax.set(xlabel="after step", ylabel=text(label))
    return ax


def progress(
    matrices: Mapping[Any, Any],
    *,
    names: Sequence[Any] | None = None,
    order: Any = None,
    label: str = "loss",
    ax: Any = None,
) -> Any:
    """Each learner's mean score on the tasks so far, from a dict of name to matrix of scores.

    A stack of matrices, one for each seed, gives their mean, in a band of one standard deviation.
    `order` is as for `scores`, or an array with a row for each seed.
    """
    if not isinstance(matrices, Mapping) or not matrices:
        raise TaskError("matrices must be a dict of name to matrix of scores, and not empty.")
    stacks = [_stack(matrix, order) for matrix in matrices.values()]
    curves = [np.array([running_means(*each) for each in stack]) for stack in stacks]
    longest = max(stacks, key=lambda stack: len(stack[0][1]))
    names, ax = _names(names, longest[0][0].shape[1]), axes(ax)
    lines = _lines(ax, [each.mean(axis=0) for each in curves], 1)
    for line, each in zip(lines, curves, strict=True):
        if len(each) > 1:
            (steps, mean), spread = line.get_data(), each.std(axis=0, ddof=1)
            style = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
            ax.fill_between(steps, mean - spread, mean + spread, **style)
    legend(ax, lines, list(matrices))
    _mark_progress(ax, [own for _, own in longest], names)
    ax.set(ylabel=f"mean {text(label)} on the tasks so far")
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


def running_means(table: Array, order: Sequence[int]) -> Array:
    """After each step, the mean score on the tasks so far, each counted once."""
    is_learned, means = np.zeros(table.shape[1], dtype=bool), []
    with np.errstate(invalid="ignore"):
        for row, task in zip(table, order, strict=True):
            is_learned[task] = True
            means.append(row[is_learned].mean())
    return np.array(means)


def _stack(matrix: Any, order: Any) -> list[tuple[Array, list[int]]]:
    """A matrix of scores, or each one of a stack, with its order."""
    is_stack = isinstance(matrix, np.ndarray) and matrix.ndim == 3 and matrix.size
    tables = list(matrix) if is_stack else [matrix]
    is_by_seed = isinstance(order, np.ndarray) and order.ndim == 2
    orders = list(order) if is_by_seed else [order] * len(tables)
    if len(orders) != len(tables):
        raise TaskError(f"order has {len(orders)} rows, for {len(tables)} matrices of scores.")
    return list(map(_table, tables, orders))


def _mark_progress(ax: Any, orders: list[list[int]], names: list[Any]) -> None:
    """Name each step's task along the axis, as far as the seeds agree on it."""
    order = orders[0]
    if any(other != order for other in orders):
        marks, unit = list(range(1, len(order) + 1)), "step"
    elif order == list(range(len(names))):
        marks, unit = names, "task"
    else:
        marks, unit = _steps(order, names), "step"
    number_steps(ax.xaxis, marks)
    ax.set(xlabel=f"after {unit}")


def _steps(order: Sequence[int], names: Sequence[Any]) -> list[Any]:
    return [f"{step} (task {names[task]})" for step, task in enumerate(order, 1)]


def _lines(ax: Any, curves: Sequence[Any], first: int, **style: Any) -> list[Any]:
    """Hollow markers of different shapes keep curves apart that lie on one another."""
    lines = []
    for curve, marker in zip(curves, cycle(MARKERS)):
        steps, shape = first + np.arange(len(curve)), marker if len(curve) <= 3 * CROWD else None
        lines += ax.plot(steps, curve, marker=shape, fillstyle="none", **style)
    return lines


def _table(matrix: Any, order: Any) -> tuple[Array, list[int]]:
    """The scores, with NaN for any that is not finite, and the index of each row's task."""
    wanted = "the scores must be a matrix, such as comparison[name].scores"
    try:
        table = np.asarray(matrix, dtype=float)
    except (TypeError, ValueError):
        raise TaskError(f"{wanted}; got {type(matrix).__name__}.") from None
    if table.ndim != 2 or not table.size:
        raise TaskError(f"{wanted}; got shape {table.shape}.")
    if len(steps := arguments.order(order, table.shape[1])) != len(table):
        raise TaskError(
            "the scores must be square, or have a row for each entry of order=comparison.order; "
            f"got shape {table.shape} for {len(steps)} steps."
        )
    return np.where(np.isfinite(table), table, np.nan), steps


def _names(names: Any, count: int) -> list[Any]:
    listed = arguments.listed(range(1, count + 1) if names is None else names, "names", "names")
    if len(listed) != count:
        raise TaskError(f"names must have one entry for each of {count} tasks; got {len(listed)}.")
    return listed
