"""The routes that compute the sets in another way, and hold them against the exact form's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from icl_opt.baselines.ogd import OGD
from icl_opt.errors import ICLError, SolverError, TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.svd_recursion import Recursion
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.solving import minimize_over
from icl_opt.modeling.task import declaration_of
from icl_opt.verification.findings import Finding, RouteClosed
from icl_opt.verification.margins import (
    ITERATION_DISTANCE,
    MAX_RECURSION_ENTRIES,
    MAX_RECURSION_UNKNOWNS,
    ROUNDING,
)
from icl_opt.verification.reference_run import ReferenceRun
from icl_opt.verification.routes import optimality


def learned(run: ReferenceRun, learner: Learner) -> Iterator[ConvexSet]:
    """A learner's set after each step."""
    for task in run.tasks[: len(run.sets)]:
        learner.learn(task)
        yield state_of(learner).current


def restricted(run: ReferenceRun) -> Iterator[ConvexSet]:
    """Definition 1 by restricted solves. The exact form intersects instead, where tasks agree."""
    current = state_of(run.learner).domain
    for task in run.tasks:
        current = minimize_over(current, task).solutions
        yield current


def conjecture(run: ReferenceRun, learner: Learner) -> Iterator[Finding]:
    """That a user's learner holds K_t after every step."""
    sets = learned(run, learner)
    for step, ideal in enumerate(run.sets, 1):
        try:
            solutions = ideal.aligned(next(sets))
        except SolverError:
            raise
        except Exception as error:
            fault = f"it raised {type(error).__name__} at step {step}: {error}"
            yield Finding(math.inf, run.probed(step).distance_tolerance(), fault)
            return
        yield from _same_set(run, step, solutions, "its set")


def form(
    run: ReferenceRun, name: str, sets: Iterable[ConvexSet], first: int = 1
) -> Iterator[Finding]:
    """That one of the package's own ways gives K_t at every step from `first` on."""
    step = 0
    try:
        for step, solutions in enumerate(sets, 1):
            if step >= first:
                for finding in _same_set(run, step, solutions, f"the set of {name}"):
                    if finding.gap > finding.tolerance:
                        _refuse_doubts(solutions)
                    yield finding
    except SolverError:
        raise
    except TaskError as error:  # the exact form took these tasks, so this is a limit of size
        raise RouteClosed(str(error)) from None
    except ICLError as error:
        if not run.sets[-1].exact:
            raise SolverError(str(error)) from None
        tolerance = run.probed(max(step, 1)).distance_tolerance()
        yield Finding(math.inf, tolerance, f"{name} raised {type(error).__name__}: {error}")


def value_form(run: ReferenceRun) -> Iterator[Finding]:
    """The last set of `form="value"`. It is a solver's own answer, so it refutes nothing."""
    if len(run.literal_steps) < run.agreed:
        raise RouteClosed("too many tasks")
    run.literal(run.agreed)  # its programs are as large as these
    sets = learned(run, run.fresh(form="value"))
    try:
        findings = list(form(run, "form='value'", sets, first=run.agreed))
    except SolverError:
        raise RouteClosed("its solver gave no usable answer") from None
    for finding in findings:
        if not finding.gap <= finding.tolerance:
            raise RouteClosed(finding.fault)
    yield from findings


def reordered(run: ReferenceRun) -> Iterator[Finding]:
    """That the last set is the same with the tasks reversed, and shuffled."""
    count = len(run.tasks)
    orders = {tuple(range(count))[::-1], tuple(run.random.permutation(count).tolist())}

    def sets(order: Sequence[int]) -> Iterator[ConvexSet]:
        learner = run.fresh(on_conflict="raise")
        for place in order:
            learner.learn(run.tasks[place])
            yield state_of(learner).current

    for order in sorted(orders - {tuple(range(count))}):
        yield from form(run, "the tasks in another order", sets(order), first=count)


def recursion(run: ReferenceRun) -> Iterator[Finding]:
    """Proposition 5's recursion, on X and y as CVXPY evaluates them."""
    if run.space.size > MAX_RECURSION_ENTRIES:
        raise RouteClosed("too large")
    # The recursion decides rank by one threshold, so it gets columns of equal size.
    units = run.probed(len(run.sets)).whitening.units
    state = Recursion.start(run.space.size, 1)

    def project(point: Array) -> Array:
        start = state.point[:, 0]
        return (start + state.null @ (state.null.T @ (units * point - start))) / units

    for step, task_data in enumerate(run.all_data, 1):
        data = task_data.least_squares()
        if data is None:
            raise RouteClosed(f"{run.name(step)} is too large, or not written as squares")
        # The triangular factor has the same minimizers, and spares the SVD a factor of rows².
        factor = np.asarray(np.linalg.qr(np.column_stack([data[0] / units, data[1]]), mode="r"))
        state = state.step(factor[:, :-1], factor[:, -1:])
        tolerance = run.probed(step).distance_tolerance()
        yield from _within_each_other(run, step, project, tolerance, "the recursion's set")


def svd_form(run: ReferenceRun) -> Iterator[Finding]:
    """The same recursion as `form="svd"` runs it, on the data as they were lowered."""
    squares = [declaration_of(task).squares(run.space) for task in run.tasks]
    columns = {each.columns for each in squares if each is not None}
    if run.space.size // (columns.pop() if len(columns) == 1 else 1) > MAX_RECURSION_UNKNOWNS:
        raise RouteClosed("too large")
    learner = run.fresh(form="svd", on_conflict="ignore")
    yield from form(run, "form='svd'", learned(run, learner))


def descent(run: ReferenceRun) -> Iterator[Finding]:
    """That orthogonal gradient descent ends each step at a point of K_t."""
    learner = OGD(run.learner.w)
    for step, _ in enumerate(learned(run, learner), 1):
        probed, point = run.probed(step), state_of(learner).vector
        gap = probed.distance(point, probed.solutions.project(point))
        # The gradient along a weak direction sinks into rounding at the squared condition number.
        tolerance = max(ITERATION_DISTANCE, probed.distance_tolerance())
        stalled = gap <= ROUNDING * probed.whitening.condition**2
        if gap > tolerance and (stalled or learner.iterations >= learner.max_iterations):
            raise SolverError(
                f"at {run.name(step)} it was still {gap:.1e} from the set after "
                f"{learner.iterations} iterations; the data are badly conditioned"
            )
        fault = f"after {run.name(step)} gradient descent stopped outside the set"
        yield Finding(gap, tolerance, fault)


def _same_set(run: ReferenceRun, step: int, other: ConvexSet, name: str) -> Iterator[Finding]:
    probed = run.probed(step)
    tolerance = probed.distance_tolerance(other)
    if isinstance(other, ExactSet) and isinstance(probed.solutions, ExactSet):
        yield from _within_each_other(run, step, other.project, tolerance, name)
        return
    # A sublevel set reaches further the flatter a loss is, so its points are judged by value.
    levels = [task.level for task in probed.tasks]
    for probe, witness in zip(probed.probes[2:], probed.witnesses[3:], strict=True):
        for finding in optimality(run, probed, other, other.project(probe), levels):
            yield finding._replace(fault=f"{name} is too large: {finding.fault}")
        nearest = other.project(witness)
        gap = probed.distance(witness, nearest)
        if (
            gap <= tolerance
            or isinstance(probed.solutions, ExactSet)
            or not probed.bends(nearest, witness)
        ):
            yield Finding(gap, tolerance, _lacks(run, step, name))


def _within_each_other(
    run: ReferenceRun, step: int, project: Callable[[Array], Array], tolerance: float, name: str
) -> Iterator[Finding]:
    """That K_t and the set with this projection each hold the other's projections of the probes."""
    probed = run.probed(step)
    lacking = extra = 0.0
    for probe, ours in zip(probed.probes, probed.witnesses[1:], strict=True):
        theirs = project(probe)
        if (apart := probed.distance(ours, theirs)) <= tolerance:
            lacking = max(lacking, apart)
        else:  # projections also differ where the sets do not: by their metric, or by a solver
            lacking = max(lacking, probed.distance(ours, project(ours)))
            extra = max(extra, probed.distance(theirs, probed.solutions.project(theirs)))
    gap, where = max(lacking, extra), f"after {run.name(step)}"
    if gap > tolerance:
        _refuse_doubts(probed.solutions)
    if min(lacking, extra) > tolerance:
        yield Finding(gap, tolerance, f"{name} differs {where}: neither it nor K_t holds the other")
    elif extra > lacking:
        yield Finding(gap, tolerance, f"{name} is too large {where}: it has a point outside K_t")
    else:
        yield Finding(gap, tolerance, _lacks(run, step, name))


def _lacks(run: ReferenceRun, step: int, name: str) -> str:
    return f"{name} is too small after {run.name(step)}: it lacks a point of K_t"


def _refuse_doubts(solutions: ConvexSet) -> None:
    """A set that rests on a close call refutes nothing."""
    if solutions.doubts:
        raise SolverError(f"the sets differ, but {'; '.join(solutions.doubts)}")
