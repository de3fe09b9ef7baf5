"""What a worker makes of a task: a summary whose size does not grow with the task's rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp

from icl_opt.errors import ICLError, naming
from icl_opt.geometry.matrices import Array
from icl_opt.learners.memory import sampled, squares_loss
from icl_opt.learners.quadratics import split_linear
from icl_opt.learners.records import Provenance, Record
from icl_opt.learners.slack import BootstrapSlack, resampled_excesses
from icl_opt.learners.stream import load
from icl_opt.modeling.frames import Labels
from icl_opt.modeling.lowering.copies import factor_constant
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet, region_of
from icl_opt.modeling.solving import infimum_over
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, as_task, declaration_of, describe
from icl_opt.precision.errors import Precision
from icl_opt.solvers.regions.region import Optimum, Region
from icl_opt.solvers.regions.squares import Squares


class Brief(NamedTuple):
    """What a worker must know of the learner. It holds no CVXPY variable: their ids are numbered
    by each process, and would collide with the worker's own.

    Attributes:
        variables: The shape and the attributes of each.
        listed: Whether the learner's `w` is a list.
        wants_sets: Whether the minimizers of a task that is not quadratic are of any use.
    """

    variables: list[tuple[tuple[int, ...], dict[str, Any]]]
    listed: bool
    domain: Region | None
    solver: str | None
    wants_sets: bool = False
    memory: int | None = None
    seed: int = 0
    bootstrap: BootstrapSlack | None = None
    precision: Precision | None = None

    @staticmethod
    def of(w: Any, domain: ConvexSet, solver: str | None, **needs: Any) -> Brief:
        variables = [(v.shape, v.attributes) for v in domain.space.variables]
        return Brief(
            variables,
            isinstance(w, list),
            region_of(domain),
            solver,
            precision=domain.precision,
            **needs,
        )


class Quadratic(NamedTuple):
    """A quadratic loss: its triangular factor, and its linear part if it has one."""

    squares: Squares
    linear: Array | None
    samples: int | None

    @staticmethod
    def of(task: Task, space: Space) -> Quadratic | None:
        program = declaration_of(task).program(space)
        parts = None if program is None else split_linear(program)
        if parts is None:
            return None
        squares = declaration_of(task).with_precision(parts[0], space)
        assert squares is not None
        return Quadratic(squares, parts[1] if parts[1].any() else None, task.samples)

    def task(self, space: Space, name: Any) -> Task:
        """A task with the same loss."""
        loss = squares_loss(self.squares, space)
        if self.linear is not None:
            precision = 0.0 if self.squares.precision is None else self.squares.precision.max()
            loss = loss + factor_constant(self.linear, 0.0, precision) @ space.vector()
        return Task(loss, name=name, samples=self.samples)


class Summary(NamedTuple):
    """A task as a quadratic or as its minimizers. With neither, the driver must load it itself.

    Attributes:
        kept: The quadratic on the samples that the learner remembers, if those are fewer.
        draws: The bootstrap's excess losses.
        precision: That of the minimizers.
        labels: The names that the task's data frames give to the unknowns.
    """

    name: Any = None
    quadratic: Quadratic | None = None
    minimizers: Optimum | None = None
    kept: Quadratic | None = None
    draws: Array | None = None
    precision: Precision | None = None
    labels: Labels | None = None

    def stand_in(self, space: Space) -> Task | None:
        """A task with the same loss, if the summary is a quadratic."""
        if self.quadratic is None:
            return None
        task = self.quadratic.task(space, self.name)
        kept = task if self.kept is None else self.kept.task(space, self.name)
        declaration_of(task).prepared, declaration_of(task).named = (kept, self.draws), self.labels
        return task


def summarize(loader: Callable[[Any], Any], brief: Brief, step: int) -> Summary:
    """Run a loader, and summarize its task. This is the function that workers run."""
    space = Space([cp.Variable(shape, **attributes) for shape, attributes in brief.variables])
    loaded = load(loader, space.variables if brief.listed else space.variables[0], step)
    with naming(describe(None, step)):
        task = as_task(loaded)
    try:
        declaration_of(task).check(space)
        return _summary(task, space, brief, step)._replace(
            labels=declaration_of(task).labels(space)
        )
    except ICLError:  # the driver will meet the same trouble, and knows the steps before it
        return Summary(task.name)


def _summary(task: Task, space: Space, brief: Brief, step: int) -> Summary:
    domain = (
        None
        if brief.domain is None
        else ExactSet(space, brief.domain, solver=brief.solver, precision=brief.precision)
    )
    quadratic = Quadratic.of(task, space)
    if quadratic is None:
        own = infimum_over(domain, task)[1] if domain and brief.wants_sets else None
        if own is None:
            return Summary(task.name)
        return Summary(task.name, minimizers=own.exact, precision=own.solutions.precision)
    kept, draws = sampled(task, brief.memory, brief.seed, step), None
    if brief.bootstrap is not None:
        if domain is None:
            return Summary(task.name)
        record = Record(kept, infimum_over(domain, kept)[0], None, Provenance(domain, step))
        draws = resampled_excesses(brief.bootstrap, record)
    short = None if kept is task else Quadratic.of(kept, space)
    if short is None and kept is not task:
        return Summary(task.name)
    return Summary(task.name, quadratic, None, short, draws)
