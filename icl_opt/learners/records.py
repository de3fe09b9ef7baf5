"""What a step reports, and what a learner keeps of a task."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp

from icl_opt.display import Table, plain
from icl_opt.errors import InexactWarning, naming, warn
from icl_opt.geometry.matrices import Array
from icl_opt.learners.protection import OwnMinimizers
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.solving import infimum_over, minimize_over
from icl_opt.modeling.space import Point
from icl_opt.modeling.task import Task, as_task, declaration_of, describe, detached


@dataclass(frozen=True)
class Step:
    """The numbers of one step.

    Attributes:
        name: The task's name.
        value: The task's loss at the new point.
        optimum: c_t, its infimum over the domain alone.
        conflict: Whether the new point fails to minimize the task over the domain.
        dim: The dimension of the step's set of minimizers; `None` if that is not exact.
        exact: Whether the set is held exactly.
        multipliers: One for each earlier task, where they exist: how much the new loss would
            fall for each unit by which that task's bound rose. Otherwise `None`.
        condition: Where least squares fixed the set, an estimate of the condition number of
            the rows that did: how much the point amplifies noise in the targets. It is `None` for
            other losses, for sparse rows and under a domain.
        duals: By label, the dual of each labelled constraint of the step, in its shape and with
            CVXPY's sign; `None` for one that has no dual.
        variables: By name, the values at the new point of the task's `local` variables, and of
            those that a variant's program has besides `w`.
        slacks: For the relaxed learner, the slack that each earlier task had, after any stretch.
    """

    name: Any
    value: float
    optimum: float
    conflict: bool
    dim: int | None
    exact: bool
    multipliers: tuple[float, ...] | None = None
    condition: float | None = field(default=None, compare=False)
    duals: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    variables: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    slacks: tuple[float, ...] | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The step as plain JSON."""
        return plain(vars(self))


class History(list[Step]):
    """A list of steps that prints as a table."""

    def to_dict(self) -> dict[str, Any]:
        """The steps as plain JSON."""
        return {"steps": [step.to_dict() for step in self]}

    def _table(self) -> Table:
        names = [item.name for item in fields(Step) if item.repr]
        rows = [[t, *(getattr(step, name) for name in names)] for t, step in enumerate(self, 1)]
        return Table(["step", *names], rows)

    def __str__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


class Provenance(NamedTuple):
    """Where a record comes from.

    Attributes:
        domain: The learner's.
        step: The number of the task's step.
        draws: The excess losses that a bootstrap found for the task.
        taken: That step, once it has been taken.
    """

    domain: ConvexSet
    step: int
    draws: Array | None = None
    taken: Step | None = None


@dataclass(frozen=True, eq=False)
class Record:
    """An earlier task, as a learner keeps it.

    Attributes:
        task: The task, or the part of it that is remembered.
        point: The learner's point just after the task's own step.
    """

    task: Task
    _optimum: float | None = field(repr=False)
    point: Point
    _provenance: Provenance = field(repr=False)

    @property
    def optimum(self) -> float:
        """c_i, the infimum of `task` over the domain."""
        if (known := self._optimum) is None:  # a buffer shrinks tasks whose optima few learners use
            with naming(describe_record(self)):
                known = infimum_over(self._provenance.domain, self.task)[0]
            object.__setattr__(self, "_optimum", known)
        return known

    @property
    def step(self) -> Step:
        """The step at which the task was learned."""
        assert self._provenance.taken is not None
        return self._provenance.taken

    @cached_property
    def solutions(self) -> SolutionSet:
        """The task's own minimizers over the domain. Their `constraints()` protect it exactly."""
        domain = self._provenance.domain
        with naming(describe_record(self)):
            own = minimize_over(domain, self.task)
        if not own.solutions.exact:
            reasons = "; ".join(own.solutions.reasons)
            warn(f"{describe_record(self)}: its set is not exact: {reasons}.", InexactWarning)
        return OwnMinimizers(domain, own, self.task)

    def replace(self, *, task: Task | cp.Expression) -> Record:
        """The record with another task, such as a subset or a summary, and that task's optimum."""
        provenance = self._provenance._replace(draws=None)
        domain = provenance.domain
        with naming(describe_record(self)):
            task = detached(as_task(task))
            declaration_of(task).check(domain.space)
            return Record(task, infimum_over(domain, task)[0], self.point, provenance)


def provenance_of(record: Record) -> Provenance:
    """What the package knows of a record."""
    return record._provenance  # noqa: SLF001


def known_optimum(record: Record) -> float | None:
    """A record's optimum, if it has been worked out."""
    return record._optimum  # noqa: SLF001


def with_provenance(record: Record, **changes: Any) -> Record:
    return replace(record, _provenance=provenance_of(record)._replace(**changes))


def describe_record(record: Record) -> str:
    """How a message refers to an earlier task."""
    return describe(record.task.name, provenance_of(record).step)


class Outcome(NamedTuple):
    """A solved step, before the learner takes it.

    Attributes:
        vector: The new point, if it is not that of `solutions`.
        expected: Whether the step is inexact by its nature, so that no warning is due.
        duals: Those of a `Step`; `None` stands for those of the task over the set so far.
        variables: Those of a `Step`; `None` stands for the task's local ones.
    """

    solutions: ConvexSet
    value: float
    optimum: float
    conflict: bool
    multipliers: tuple[float, ...] | None = None
    vector: Array | None = None
    expected: bool = False
    duals: dict[str, Any] | None = None
    variables: dict[str, Any] | None = None
    slacks: tuple[float, ...] | None = None
