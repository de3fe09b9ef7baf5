"""Whether two learners agree on a stream."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import NotApplicableError, SolverError, naming
from icl_opt.geometry.matrices import Array, largest, ratios
from icl_opt.learners.base import Learner, state_of
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.task import Task, describe
from icl_opt.tolerances import INCLUDED
from icl_opt.verification import inputs
from icl_opt.verification.differences import differences, refuse_doubts
from icl_opt.verification.findings import Finding, Role, Route, RouteClosed, judge, not_applicable
from icl_opt.verification.margins import BULK, LOOSE_GAP, SOLVER_DISTANCE
from icl_opt.verification.probed_set import ProbedSet
from icl_opt.verification.report import Check
from icl_opt.verification.task_data import TaskData
from icl_opt.verification.whitening import Whitening

NAMES = ("first", "second")


@dataclass(frozen=True)
class Equivalence(Check):
    """A `Check` that is true if it holds."""

    def __bool__(self) -> bool:
        return self.status == "holds"


def equivalent(first: Learner, second: Learner, tasks: Iterable[Any], *, on: str = "set") -> Check:
    """Check that two learners agree after every step. They end up trained; `w.value` is left alone.

    The check is true if it holds. It fails if just one learner raises, and is `"n/a"` if both do,
    or if one does not apply to the tasks.

    Args:
        first: A fresh learner.
        second: Another, over the same `w`.
        tasks: Tasks, scalar expressions, or loaders `w -> task`, in the order of learning. If
            one after the first brings more variables, the learners are extended by those.
        on: Whether to compare each step's `"set"` of minimizers, or the learners' `"point"`.

    Raises:
        TaskError: If an argument or a task is wrong.
    """
    with naming("equivalent"):
        pair = Pair(first, second, on)
        declared = inputs.declared(tasks, first)
    return pair.check(declared)


class Pair:
    """Two fresh learners, to be run side by side.

    Attributes:
        errors: What each raised at the last step that was tried, by its name.
    """

    def __init__(self, first: Any, second: Any, on: str) -> None:
        self._on = arguments.choice(on, "on", ("set", "point"))
        self._learners = inputs.fresh(first, "first", []), inputs.fresh(second, "second", [first])
        self._is_decided = True
        self.errors: dict[str, Exception] = {}

    def check(self, tasks: Sequence[Task]) -> Equivalence:
        first = self._learners[0]
        name = f"the {self._on}s after each step"
        route = Route(name, lambda: self._findings(tasks), Role.DECISIVE)
        with inputs.quietly(), inputs.leaving_values(first, tasks):
            own = route.take(state_of(first).space)
        if own.status == "holds" and self.errors:  # the steps before the errors decide nothing
            own = not_applicable(own.reason)
        verdict = judge([route]) if own.status == "holds" else own
        return replace(Equivalence(**vars(verdict)), routes={name: own})

    def _findings(self, tasks: Sequence[Task]) -> Iterator[Finding]:
        compare = self._of_sets if self._on == "set" else self._of_points
        for step, task in enumerate(tasks, 1):
            name = describe(task.name, step)
            self._learn(task)
            if self.errors:
                yield self._of_errors(name)
                return
            probed = functools.cache(functools.partial(self._probed, tasks[:step]))
            yield from compare(f"after {name}", probed)
        if not self._is_decided:
            raise RouteClosed("some sets were compared by probes")

    def _learn(self, task: Task) -> None:
        for name, learner in zip(NAMES, self._learners, strict=True):
            try:
                inputs.grow(learner, task)
                learner.learn(task)
            except Exception as error:
                self.errors[name] = error

    def _of_errors(self, task: str) -> Finding:
        raised = self.errors.values()
        told = "; ".join(f"{n} raised {type(e).__name__}: {e}" for n, e in self.errors.items())
        if any(isinstance(error, SolverError) for error in raised):
            raise SolverError(told)
        if len(raised) == len(NAMES) or any(isinstance(e, NotApplicableError) for e in raised):
            raise RouteClosed(told)
        witness = self._vector_of(self._learners["first" in self.errors])
        return Finding(math.inf, INCLUDED, f"at {task} only {told}", witness)

    def _of_sets(self, where: str, probed: Callable[[], ProbedSet]) -> Iterator[Finding]:
        first, second = (state_of(learner).current for learner in self._learners)
        second = first.aligned(second)
        for gap, tolerance, point, is_in_first, is_decided in differences(first, second, probed):
            if not gap <= tolerance:
                refuse_doubts(first)
                refuse_doubts(second)
                if gap <= LOOSE_GAP and not (first.exact and second.exact):
                    raise SolverError(f"{where} the sets differ by {gap:.1e}, but are not exact")
            self._is_decided &= is_decided
            has, lacks = NAMES if is_in_first else NAMES[::-1]
            fault = f"{where} the set of {has} has a point that the set of {lacks} lacks"
            yield Finding(gap, tolerance, fault, point)

    def _of_points(self, where: str, probed: Callable[[], ProbedSet]) -> Iterator[Finding]:
        first, second = (state_of(learner).current for learner in self._learners)
        one, other = map(self._vector_of, self._learners)
        sizes, tolerance = np.maximum(np.abs(one), np.abs(other)), INCLUDED
        gap = largest(ratios(one - other, np.maximum(sizes, BULK * largest(sizes))))
        if gap > tolerance:  # both points may be 0 up to rounding, so use the tasks' scale
            floor = BULK * max(largest(sizes), largest(probed().probes[0]))
            gap = largest(ratios(one - other, np.maximum(sizes, floor)))
            tolerance = max(tolerance, probed().rounding_error(probed().probes[0]) / BULK)
        if gap > tolerance and not (first.exact and second.exact):
            gap, tolerance = probed().distance(one, other), SOLVER_DISTANCE
            # An inexact set may give any of its points. To differ, one must miss the other set.
            pairs = (one, first.aligned(second)), (other, first)
            if gap > tolerance and all(
                probed().distance(point, held.project(point)) <= LOOSE_GAP for point, held in pairs
            ):
                raise SolverError(f"{where} the points differ by {gap:.1e}, but are not exact")
        if gap > tolerance:
            refuse_doubts(first)
            refuse_doubts(second)
        yield Finding(gap, tolerance, f"{where} the points differ", one)

    def _vector_of(self, learner: Learner) -> Array:
        """A learner's point, with the variables in the order of the first one's."""
        values = state_of(learner).space.values(state_of(learner).vector)
        return np.concatenate(
            [values[key].ravel() for key in state_of(self._learners[0]).space.offsets]
        )

    def _probed(self, tasks: Sequence[Task]) -> ProbedSet:
        first = self._learners[0]
        space = state_of(first).space
        rules = [*first.domain, *attribute_constraints(space.variables)]
        domain = TaskData(space, cp.Constant(0.0), rules)
        data = [TaskData.of(space, task) for task in tasks]
        whitening = Whitening.of([domain, *data])
        return ProbedSet(state_of(first).current, domain, data, whitening, np.random.default_rng(0))
