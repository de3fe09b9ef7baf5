"""Definition 3 for every slack."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import TimeoutError as FutureTimeout
from contextlib import suppress
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.deadline import limited, time_left
from icl_opt.errors import (
    ICLError,
    InexactWarning,
    InfeasibleError,
    NoMinimizerError,
    TaskError,
    naming,
    warn,
)
from icl_opt.geometry.matrices import Array
from icl_opt.learners import workers
from icl_opt.learners.constrained import tightest
from icl_opt.learners.memory import compacted
from icl_opt.learners.step_program import Limits, StepProgram, bounded
from icl_opt.learners.stream import with_progress
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering.trees import domain_constraints
from icl_opt.modeling.reasons.infeasible import checked_domain
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import infimum_over
from icl_opt.modeling.space import Space, Variables, values_kept
from icl_opt.modeling.task import Task, as_task, check_labels, declaration_of, describe, detached
from icl_opt.solvers.engines.backend import check_solver
from icl_opt.tolerances import CANCELLED, FEASIBILITY, NONZERO
from icl_opt.tradeoffs.result import Frontier
from icl_opt.tradeoffs.sandwich import Knot, corners, first_multipliers, gaps
from icl_opt.tradeoffs.sweep import Sweep, knot_of

# A piecewise linear curve is solved to its last corner, unless that takes more solves than this.
_CORNERS = 200
# Each round splits every piece that is still too loose.
_ROUNDS = 60


def frontier(
    w: Variables,
    objective: Task | cp.Expression,
    tasks: Sequence[Task | cp.Expression],
    *,
    domain: Sequence[cp.Constraint] = (),
    slacks: Sequence[float] | None = None,
    tol: float = 1e-3,
    executor: Any = None,
    solver: str | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Frontier:
    """The least `objective` while each of `tasks` stays within a common slack of its own optimum,
    for every slack. With one task, that is the Pareto front of two objectives. Leaves `w.value`
    alone.

    Args:
        w: A CVXPY variable, or a list of them.
        objective: The task to minimize.
        tasks: The tasks to bound.
        domain: Convex constraints on `w`.
        slacks: The slacks to solve. By default they are chosen, from the least feasible one to the
            one at which no bound binds.
        tol: The share of the range of the values that `gap` may have, if the slacks are chosen.
        executor: A `concurrent.futures.Executor` or a Dask `Client` to solve on.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds after which to give up with `TimeLimitError`.
        progress: Whether to show a progress bar; by default, only on a terminal.

    Raises:
        InfeasibleError: If no slack, or none of those given, admits a point.
        NoMinimizerError: If the curve has no right end, and no `slacks` are given.
    """
    with naming("frontier"), limited(arguments.time_limit(time_limit)):
        space, tol = Space(w), arguments.number(tol, "tol", high=1.0, strict=True)
        if executor is not None:
            workers.check_executor(executor)
        if slacks is not None:
            listed = arguments.listed(slacks, "slacks", "numbers")
            slacks = sorted({arguments.number(slack, "each slack") for slack in listed})
        given = arguments.listed(tasks, "tasks", "tasks")
        if not given or slacks == []:
            raise TaskError("it needs at least one task and one slack.")
        *given, goal = (_admitted(task, k, space) for k, task in enumerate([*given, objective], 1))
        check_labels([*given, goal], space)
        rules = arguments.constraint_list(domain, "domain")
        with values_kept(space.variables):
            within = checked_domain(space, rules, check_solver(solver))[0]
            curve = _Curve(within, goal, given, executor)
            steps = curve.chosen(tol) if slacks is None else curve.given(slacks)
            with_progress(steps, iter(()), progress, "slack")
            return curve.result(slacks)


def _admitted(task: Any, place: int, space: Space) -> Task:
    with naming(describe(getattr(task, "name", None) if isinstance(task, Task) else None, place)):
        task = as_task(task)
        declaration_of(task).check(space)
        return compacted(detached(task), space)


class _Curve:
    """The work on a frontier. Its methods yield once for each solve.

    Attributes:
        knots: Those so far, by rising slack.
    """

    def __init__(self, domain: ConvexSet, goal: Task, tasks: list[Task], executor: Any) -> None:
        self._domain, self._goal, self._tasks, self._executor = domain, goal, tasks, executor
        self._optima = [self._optimum(task, place) for place, task in enumerate(tasks, 1)]
        self._sweep = Sweep.of(domain, goal, self._limits(0.0))
        self._least, self._first = tightest(domain, goal, self._limits(0.0))
        if self._least == math.inf:
            raise InfeasibleError("the tasks' own constraints contradict each other.", math.inf)
        self.knots: list[Knot] = []

    def _optimum(self, task: Task, place: int) -> float:
        with naming(describe(task.name, place)):
            if (optimum := infimum_over(self._domain, task)[0]) == -math.inf:
                raise InfeasibleError(
                    "it is unbounded below, so no point is within a finite slack of its best. Try "
                    "a bounded domain.",
                    math.inf,
                )
        return optimum

    def _limits(self, slack: float) -> Limits:
        return [(task, c + slack) for task, c in zip(self._tasks, self._optima, strict=True)]

    def _rounding(self, slack: float) -> float:
        return NONZERO * CANCELLED * (slack + CANCELLED**0.5 * max(map(abs, self._optima)))

    @cached_property
    def _is_linear(self) -> bool:
        return self._sweep is not None and self._sweep.program.is_linear

    def _left_end(self, slack: float) -> Knot:
        assert self._first is not None
        solutions = self._first.solutions
        return Knot(slack, self._first.value, solutions.vector, reasons=solutions.reasons)

    def _right_end(self) -> Knot:
        """The objective's minimizers, and among them the point that needs the least slack."""
        rules = [rule for task in (self._goal, *self._tasks) for rule in task.constraints]
        rules += [rule for task in self._tasks for rule in domain_constraints(task.loss)]
        advice = "So the curve has no right end. Give slacks=, or bound the domain."
        try:
            best = StepProgram(self._domain, self._goal.loss, rules).minimized()
        except NoMinimizerError as error:
            message = f"without the bounds, {error.args[0].partition('. ')[0]}. {advice}"
            raise NoMinimizerError(message, error.infimum, error.direction) from None
        slack, found = tightest(best.solutions, Task(0.0), self._limits(0.0))
        if found is None:
            raise NoMinimizerError(f"no slack admits the objective's minimum. {advice}", best.value)
        solutions, zeros = found.solutions, np.zeros(len(self._tasks))
        return Knot(slack, best.value, solutions.vector, zeros, None, solutions.reasons)

    def chosen(self, tol: float) -> Iterator[None]:
        """Solve both ends, and then wherever the curve is not yet known to within `tol`."""
        self.knots = [last := self._right_end()]
        yield
        if last.slack - self._least <= self._rounding(last.slack):
            return
        if self._first is None:  # just beyond the least slack, the bounds have an interior
            yield from self._solve([self._least + FEASIBILITY * (last.slack - self._least)])
        else:
            self.knots.insert(0, self._left_end(self._least))
        for _ in range(_ROUNDS):
            allowed = tol * (self.knots[0].value - last.value)
            allowed *= not (self._is_linear and len(self.knots) < _CORNERS)
            known = np.array([knot.slack for knot in self.knots])
            slacks = [gap.slack for gap in gaps(self.knots) if gap.size > allowed]
            slacks = [s for s in slacks if np.abs(known - s).min() > self._rounding(s)]
            if not slacks:
                return
            yield from self._solve(slacks)

    def given(self, slacks: Sequence[float]) -> Iterator[None]:
        """Solve those that are feasible: the middle one first, so that the rest have neighbours."""
        room = self._rounding(self._least)
        if self._first is not None:
            self.knots = [self._left_end(s) for s in slacks if abs(s - self._least) <= room][:1]
        pending = [[slack for slack in slacks if slack > self._least + room]]
        if not (self.knots or pending[0]):
            raise InfeasibleError(
                f"none of the slacks admits a point. The least that does is {self._least:.6g}.",
                self._least,
            )
        while pending := [part for part in pending if part]:
            yield from self._solve([part[len(part) // 2] for part in pending])
            pending = [own for p in pending for own in (p[: len(p) // 2], p[len(p) // 2 + 1 :])]

    def _solve(self, slacks: Sequence[float]) -> Iterator[None]:
        """Each starts from the nearest knot of an earlier round, so an executor changes nothing."""
        starts = [knot for knot in self.knots if knot.start is not None]
        nearest = [min(starts, key=lambda k: abs(k.slack - s), default=None) for s in slacks]
        jobs = [(s, knot and knot.start) for s, knot in zip(slacks, nearest, strict=True)]
        for slack, knot in zip(slacks, self._swept(jobs), strict=True):
            knot = knot or knot_of(bounded(self._domain, self._goal, self._limits(slack)), slack)
            bisect.insort(self.knots, knot, key=lambda own: own.slack)
            time_left()
            yield

    def _swept(self, jobs: Sequence[tuple[float, Any]]) -> Iterator[Knot | None]:
        if self._sweep is None or self._executor is None:
            yield from (None if self._sweep is None else self._sweep.knot(*job) for job in jobs)
            return
        futures = []
        try:
            futures += [workers.submit(self._executor, self._sweep.knot, *job) for job in jobs]
            yield from map(_awaited, futures)
        except ICLError:
            raise
        except Exception as error:
            raise TaskError(f"the executor failed ({type(error).__name__}: {error}).") from error
        finally:
            for future in futures:
                future.cancel()

    def result(self, slacks: Sequence[float] | None) -> Frontier:
        """The frontier of the knots, which were solved for these slacks or chosen."""
        knots = [self.knots[0]._replace(multipliers=first_multipliers(self.knots)), *self.knots[1:]]
        gap = max((own.size for own in gaps(knots)), default=0.0)
        knots = corners(knots) if self._is_linear and slacks is None else knots
        if reasons := dict.fromkeys(reason for knot in knots for reason in knot.reasons):
            warn(f"frontier: some points are not exact: {'; '.join(reasons)}.", InexactWarning)
        losses = np.array([self._losses(knot.vector) for knot in knots])
        unknown = np.full(len(self._tasks), np.nan)
        return Frontier(
            np.array([knot.slack for knot in knots]),
            np.array([knot.value for knot in knots]),
            losses,
            np.array([unknown if k.multipliers is None else k.multipliers for k in knots]) + 0.0,
            np.array(self._optima),
            gap,
            self._least,
            [slack for slack in slacks or () if slack < knots[0].slack],
            [task.name for task in self._tasks],
            self._domain.space,
            np.array([knot.vector for knot in knots]),
        )

    def _losses(self, vector: Array) -> list[float]:
        values = self._domain.space.values(vector)
        return [declaration_of(task).value(values) for task in self._tasks]


def _awaited(future: Any) -> Knot | None:
    while True:
        with suppress(FutureTimeout):
            return future.result(timeout=min(time_left(), 60.0))
