"""The routes that test the exact form's sets with plain CVXPY and plain evaluation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from icl_opt.checks.findings import Finding, RouteClosed
from icl_opt.checks.margins import SLOPE, SLOPE_STEP, SOLVER_DISTANCE
from icl_opt.checks.stage import Stage
from icl_opt.checks.trial import Trial
from icl_opt.errors import SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sets.base import ConvexSet


def common_point(trial: Trial) -> Iterator[Finding]:
    """Assumption 1, by a witness: a point at which every loss so far is at its optimum."""
    for step in trial.literal_steps:
        stage = trial.stage(step)
        tolerance = stage.value_tolerance()
        gap = max(_excesses(trial, stage, stage.center))
        if gap > tolerance:  # the set may be wrong and the assumption right
            gap = max(_excesses(trial, stage, trial.literal(step).minimum()[0]))
        excess = stage.tasks[-1].level - _optimum(trial, step)
        yield Finding(gap, tolerance, conflict_message(trial, step, excess))
    _require_optima(trial)


def conflict_message(trial: Trial, step: int, excess: float) -> str:
    return (
        f"{trial.name(step)} shares no minimizer with the earlier tasks: its least loss on their "
        f"set is {excess:.3g} above its own optimum"
    )


def losses(trial: Trial) -> Iterator[Finding]:
    """No set is too large: its points are feasible, and every loss so far is at its optimum."""
    for step, stage in trial.stages():
        levels = [_optimum(trial, number) for number in range(1, step + 1)]
        for point in stage.witnesses:
            yield from optimality(trial, stage, stage.solutions, point, levels)
    _require_optima(trial)


def optimality(
    trial: Trial, stage: Stage, solutions: ConvexSet, point: Array, levels: Sequence[float]
) -> Iterator[Finding]:
    """That a point of `solutions` meets all constraints, and has no loss above its level."""
    tolerance = stage.value_tolerance(solutions)
    fault = f"after {trial.name(len(stage.tasks))} the set has a point"
    yield Finding(stage.domain.violation(point), tolerance, f"{fault} outside the domain")
    for number, (task, level) in enumerate(zip(stage.tasks, levels, strict=True), 1):
        name, excess = trial.name(number), task.value(point) - level
        yield Finding(task.violation(point), tolerance, f"{fault} that {name} does not allow")
        yield Finding(
            excess / task.unit, tolerance, f"{fault} with an excess loss of {excess:.3g} on {name}"
        )


def slopes(trial: Trial) -> Iterator[Finding]:
    """The gradients vanish on each set: no loss so far falls along a short step."""
    for step, stage in trial.stages():
        moves = [sign * SLOPE_STEP * move for move in stage.moves for sign in (1, -1)]
        tolerance = SLOPE if stage.solutions.exact else SOLVER_DISTANCE
        for number, task in enumerate(stage.tasks, 1):
            rounding = 100 * np.spacing(abs(task.level))
            for point in stage.witnesses[:3]:
                fall = task.value(point) - min(task.value(point + move) for move in moves)
                yield Finding(
                    (fall - rounding) / (SLOPE_STEP * task.unit),
                    max(tolerance, stage.distance_tolerance()),
                    f"after {trial.name(step)} the set has a point where the gradient of "
                    f"{trial.name(number)} is not 0",
                )


def unseen_directions(trial: Trial) -> Iterator[Finding]:
    """No set is too small in the plainest way: it is free in the directions that no task sees."""
    for step in range(1, trial.agreed + 1):
        if (stage := trial.stage(step)).unseen.any():
            point = stage.center + stage.unseen
            yield Finding(
                stage.distance(point, stage.solutions.project(point)),
                stage.distance_tolerance(),
                f"after {trial.name(step)} the set is too small: it fixes a direction that no "
                "task depends on",
            )


def program(
    trial: Trial, weightings: Callable[[int], Sequence[Sequence[float]]]
) -> Iterator[Finding]:
    """No set is too small: it holds the solutions of literal programs, pulled far to each side.

    `weightings(step)` gives the programs of a step, as `Literal` tells them.
    """
    for step in trial.literal_steps:
        try:
            literal = trial.literal(step)
        except RouteClosed as closed:
            raise RouteClosed(f"{closed} from step {step} on") from None
        first = literal.target()
        for turn, weights in enumerate(weightings(step)):
            target = (first, -first)[turn] if turn < 2 else literal.target()
            try:
                gap, tolerance = literal.shortfall(weights, target)
            except SolverError as error:
                raise SolverError(f"at {trial.name(step)}, {error}") from None
            fault = f"after {trial.name(step)} the set lacks a solution of the literal program"
            yield Finding(gap, tolerance, fault)
    if len(trial.literal_steps) < trial.agreed:
        raise RouteClosed(f"solved at {len(trial.literal_steps)} of {trial.agreed} steps")


def _optimum(trial: Trial, step: int) -> float:
    """c_t. Where CVXPY cannot give it, the loss must at least stay what it was at its own step."""
    optimum = trial.optimum(step)
    return trial.stage(step).tasks[-1].level if optimum is None else optimum


def _require_optima(trial: Trial) -> None:
    if any(trial.optimum(step) is None for step in range(1, trial.agreed + 1)):
        raise RouteClosed("a task is too large for CVXPY to confirm its optimum")


def _excesses(trial: Trial, stage: Stage, point: Array) -> Iterator[float]:
    yield stage.domain.violation(point)
    for step, task in enumerate(stage.tasks, 1):
        yield task.violation(point)
        yield (task.value(point) - _optimum(trial, step)) / task.unit
