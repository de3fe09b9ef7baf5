"""The routes that test the exact form's sets with plain CVXPY and plain evaluation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from icl_opt.errors import SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering.trees import as_array, evaluate
from icl_opt.modeling.reasons.wording import listed
from icl_opt.verification.findings import Disagreement, Finding, RouteClosed
from icl_opt.verification.margins import SLOPE, SLOPE_STEP, SOLVER_DISTANCE
from icl_opt.verification.probed_set import ProbedSet
from icl_opt.verification.reference_run import ReferenceRun


def common_point(run: ReferenceRun) -> Iterator[Finding]:
    """Assumption 1, by a witness: a point at which every loss so far is at its optimum."""
    for step in run.literal_steps:
        probed = run.probed(step)
        tolerance = probed.value_tolerance()
        gap = max(_excesses(run, probed, probed.center))
        if gap > tolerance:  # the set may be wrong and the assumption right
            gap = max(_excesses(run, probed, run.literal(step).minimum()[0]))
        excess = probed.tasks[-1].level - _optimum(run, step)
        fault = "" if gap <= tolerance else conflict_message(run, step, excess)
        yield Finding(gap, tolerance, fault, probed.center)
    _require_optima(run)


def conflict_message(run: ReferenceRun, step: int, excess: float) -> str:
    message = (
        f"{run.name(step)} shares no minimizer with the earlier tasks: its least loss on their "
        f"set is {excess:.3g} above its own optimum"
    )
    if not (others := run.other_side()):
        return message
    return f"{message}. It conflicts with {listed([run.name(other) for other in others])}"


def losses(run: ReferenceRun) -> Iterator[Finding]:
    """No set is too large: its points are feasible, and every loss so far is at its optimum."""
    for step, probed in run.probed_sets():
        levels = [_optimum(run, number) for number in range(1, step + 1)]
        for point in probed.witnesses:
            yield from _optimality(run, probed, point, levels)
    _require_optima(run)


def _optimality(
    run: ReferenceRun, probed: ProbedSet, point: Array, levels: Sequence[float]
) -> Iterator[Finding]:
    """That a point of the set meets all constraints, and has no loss above its level."""
    tolerance = probed.value_tolerance()
    faults = [(probed.domain.violation(point), "outside the domain")]
    for number, (task, level) in enumerate(zip(probed.tasks, levels, strict=True), 1):
        name, excess = run.name(number), task.value(point) - level
        faults.append((task.violation(point), f"that {name} does not allow"))
        faults.append((excess / task.unit, f"with an excess loss of {excess:.3g} on {name}"))
    for gap, fault in faults:
        where = f"after {run.name(len(probed.tasks))} the set has a point"
        yield Finding(gap, tolerance, f"{where} {fault}", point)


def slopes(run: ReferenceRun) -> Iterator[Finding]:
    """The gradients vanish on each set: no loss so far has a slope along a move."""
    gradients = [task.gradient(run.space.variables) for task in run.tasks[: run.agreed]]

    def slope(number: int, point: Array, move: Array) -> float:
        values = run.space.values(point)
        parts = [as_array(evaluate(part, values)).ravel() for part in gradients[number]]
        return float(np.concatenate(parts) @ move)

    for step, probed in run.probed_sets():
        tolerance = SLOPE if probed.solutions.exact else SOLVER_DISTANCE
        for number, task in enumerate(probed.tasks):
            for point, move in itertools.product(probed.witnesses[:3], probed.moves):
                # A minimizer lies between two points where the slope has opposite signs. At the
                # point itself, rounding would give |z|^1.1 a slope.
                before, after = (
                    slope(number, point + s * SLOPE_STEP * move, move) for s in (-1, 1)
                )
                yield Finding(
                    max(before, -after) / task.unit,
                    max(tolerance, probed.distance_tolerance()),
                    f"after {run.name(step)} the set has a point where the gradient of "
                    f"{run.name(number + 1)} is not 0",
                    point,
                )


def unseen_directions(run: ReferenceRun) -> Iterator[Finding]:
    """No set is too small in the plainest way: it is free in the directions that no task sees."""
    for step in range(1, run.agreed + 1):
        probed = run.probed(step)
        if not probed.unseen.any():
            continue
        point = probed.center + probed.unseen
        gap = probed.distance(point, probed.solutions.project(point))
        tolerance = probed.distance_tolerance()
        if gap > tolerance and not probed.is_blind_to(probed.unseen):
            raise SolverError("the data are scaled too badly to tell which directions they miss")
        yield Finding(
            gap,
            tolerance,
            f"after {run.name(step)} the set is too small: it fixes a direction that no task "
            "depends on",
            point,
        )


def program(
    run: ReferenceRun, weightings: Callable[[int], Sequence[Sequence[float]]]
) -> Iterator[Finding]:
    """No set is too small: it holds the solutions of literal programs, pulled far to each side.

    `weightings(step)` gives the programs of a step, as `Literal` tells them.
    """
    for step in run.literal_steps:
        try:
            literal = run.literal(step)
        except RouteClosed as closed:
            raise RouteClosed(f"{closed} from step {step} on") from None
        first = literal.target()
        for turn, weights in enumerate(weightings(step)):
            target = (first, -first)[turn] if turn < 2 else literal.target()
            try:
                gap, tolerance = literal.shortfall(weights, target)
            except SolverError as error:
                raise SolverError(f"at {run.name(step)}, {error}") from None
            if not gap <= tolerance:  # a solver's answer is not trusted alone
                raise Disagreement(
                    f"after {run.name(step)} a solver's solution lies {gap:.1e} from the set"
                )
            yield Finding(gap, tolerance, "")
    if len(run.literal_steps) < run.agreed:
        raise RouteClosed(f"solved at {len(run.literal_steps)} of {run.agreed} steps")


def _optimum(run: ReferenceRun, step: int) -> float:
    """c_t. Where CVXPY cannot give it, the loss must at least stay what it was at its own step."""
    optimum = run.optimum(step)
    return run.probed(step).tasks[-1].level if optimum is None else optimum


def _require_optima(run: ReferenceRun) -> None:
    if any(run.optimum(step) is None for step in range(1, run.agreed + 1)):
        raise RouteClosed("a task is too large for CVXPY to confirm its optimum")


def _excesses(run: ReferenceRun, probed: ProbedSet, point: Array) -> Iterator[float]:
    yield probed.domain.violation(point)
    for step, task in enumerate(probed.tasks, 1):
        yield task.violation(point)
        yield (task.value(point) - _optimum(run, step)) / task.unit
