"""Keeping less of a task: a random sample of its rows, or its triangular factor."""

from __future__ import annotations

import operator
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling import arguments
from icl_opt.modeling.head_view import HeadView
from icl_opt.modeling.lowering.copies import factor_constant
from icl_opt.modeling.lowering.trees import substitute
from icl_opt.modeling.notation.printer import Variables
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.solvers.regions.squares import Squares


def step_seed(seed: Any) -> int:
    """A plain number that stands for any seed, so that it can be saved."""
    generator = arguments.generator(seed)
    return int(seed) if isinstance(seed, int | np.integer) else int(generator.integers(2**53))


def step_generator(seed: int, step: int) -> np.random.Generator:
    """Each step draws from its own stream, so a failed step or a reload changes no later draw."""
    return np.random.default_rng([seed, step])


def sampled(task: Task, memory: int | None, seed: int, step: int) -> Task:
    """The task on `memory` uniformly random samples; itself if it has no more than that."""
    if memory is None or (task.samples is not None and task.samples <= memory):
        return task
    rows = weighted_rows(task)
    chosen = step_generator(seed, step).choice(rows, min(memory, len(rows)), replace=False)
    return task.subset(np.sort(chosen))


def weighted_rows(task: Task) -> Array:
    """The samples of a family's task that have some weight."""
    recipe = declaration_of(task).family("memory").recipe
    if task.samples is None:
        raise TaskError("`memory` needs one row for each sample, and the data differ in length.")
    is_plain = recipe is None or recipe.weights is None
    return np.arange(task.samples) if is_plain else np.flatnonzero(recipe.weights)


def compacted(task: Task, space: Space, with_samples: bool = False) -> Task:
    """A least-squares task as its triangular factor, where that is smaller; any other as it is."""
    view, program = HeadView.of(task, space), declaration_of(task).cheapest.program
    if program is None or program.extra or (view and view.is_padded):
        return task
    squares = (
        declaration_of(view.task).squares(view.inner)
        if view
        else declaration_of(task).squares(space)
    )
    if squares is None or sum(len(t.rows) for t in program.blocks[0].terms) <= squares.targets.size:
        return task
    loss = squares_loss(squares, view.inner if view else space)
    if view:
        (loss,) = substitute([loss], {view.inner.variables[0].id: view.matrix()})
    short = Task(loss, name=task.name, samples=task.samples)
    declaration_of(short).check(space)
    declaration_of(short).source = declaration_of(task).source if with_samples else None
    declaration_of(short).declared_as = declaration_of(task).formula(Variables(space.variables))
    return short


def squares_loss(squares: Squares, space: Space) -> cp.Expression:
    """These squares in CVXPY, with the error of their rows."""
    rows, columns, targets = squares.rows, squares.columns, squares.targets
    if columns == 1:
        parts, targets = [space.vector()], targets.ravel()
    else:  # one product for each variable keeps the rows shared between the columns
        is_apart = not any(variable.size % columns for variable in space.variables)
        parts = [
            cp.reshape(part, (part.size // columns, columns), order="C")
            for part in (space.variables if is_apart else [space.vector()])
        ]
    ends = np.cumsum([part.shape[0] for part in parts])
    *errors, last = np.split(
        np.zeros(ends[-1] + 1) if squares.precision is None else squares.precision, ends
    )
    pairs = zip(np.hsplit(rows, ends[:-1]), errors, strict=True)
    factors = (factor_constant(block.copy(), squares.roundings, own) for block, own in pairs)
    residual = sum(map(operator.matmul, factors, parts), factor_constant(-targets, 0.0, last[0]))
    return cp.sum_squares(residual) + squares.constant
