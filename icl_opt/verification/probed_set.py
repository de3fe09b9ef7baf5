"""The stream after one step: the set under test, the scales to judge it by, and probes of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from icl_opt.geometry.matrices import Array
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.tolerances import EPS, NONZERO
from icl_opt.verification.margins import (
    BULK,
    EXACT_DISTANCE,
    EXACT_VALUE,
    FAR,
    LOOSE_VALUE,
    ROUNDING,
    SOLVER_DISTANCE,
    VISIBLE,
)
from icl_opt.verification.scaled_task import NEAR, ScaledTask
from icl_opt.verification.task_data import TaskData
from icl_opt.verification.whitening import Whitening


class ProbedSet:
    """A set that is claimed to minimize some tasks over a domain.

    Unless `thorough`, the radius is chosen for the last task alone.

    Attributes:
        center: The set's own point.
        radius: The problem's size, in whitened coordinates.
        tasks: Each task with its scales near the center; `domain` is the same for the domain.
        probes: Points around the center, near and far, in opposite pairs.
    """

    def __init__(
        self,
        solutions: ConvexSet,
        domain: TaskData,
        tasks: Sequence[TaskData],
        whitening: Whitening,
        random: np.random.Generator,
        thorough: bool = True,
    ) -> None:
        self.solutions, self.whitening, self.random = solutions, whitening, random
        self.center = center = solutions.vector
        directions = [whitening.direction(random) for _ in range(2)]
        least = (
            max(whitening.length(center), whitening.shift, BULK * whitening.terms_size(center))
            or whitening.gain
        )
        sized = tasks if thorough else tasks[-1:]
        self.radius = max(_reach(task, center, directions, least) for task in sized)
        self.moves = [self.radius * direction for direction in directions]
        self.domain = ScaledTask(domain, center, self.moves)
        self.tasks = [ScaledTask(task, center, self.moves) for task in tasks]
        self.unseen = self.radius * whitening.unseen(random)
        near, far = self.moves[0] + self.unseen, FAR * self.moves[1] + self.unseen
        self.probes = [center + move for move in (near, -near, far, -far)]

    @cached_property
    def witnesses(self) -> list[Array]:
        """Points of the set: the center, and the projections of the probes."""
        return [self.center, *map(self.solutions.project, self.probes)]

    @cached_property
    def _data_error(self) -> float:
        """How far the rounding of the data can turn a set, as seen from the furthest probes."""
        coarsest = max(each.data.error for each in (self.domain, *self.tasks))
        return max(ROUNDING, FAR * coarsest) * self.whitening.condition

    def distance(self, point: Array, other: Array) -> float:
        """How far apart two points are, for the tasks or in the user's units, whichever is more."""
        size = max(float(np.linalg.norm(p)) for p in (point, other, self.probes[0]))
        plain = float(np.linalg.norm(point - other)) / (size or 1.0)
        return max(plain, self.whitening.length(point - other) / self.radius)

    def distance_tolerance(self, *sets: ConvexSet) -> float:
        """The distance within which these sets and the probed one are known."""
        exact = all(each.exact for each in (self.solutions, *sets))
        return max(EXACT_DISTANCE if exact else SOLVER_DISTANCE, self._data_error)

    def value_tolerance(self, *sets: ConvexSet) -> float:
        """The excess loss that points of these sets and of the probed one may have."""
        exact = all(each.exact for each in (self.solutions, *sets))
        return max(EXACT_VALUE if exact else LOOSE_VALUE, self._data_error)

    def excess(self, point: Array, references: Sequence[Array]) -> float:
        """The most by which a point misses a constraint, or a task's loss at its reference."""
        excesses = [self.domain.violation(point)]
        for task, reference in zip(self.tasks, references, strict=True):
            excesses += [
                task.violation(point),
                (task.value(point) - task.value(reference)) / task.unit,
            ]
        return float(np.nanmax(excesses))

    def is_worse(self, point: Array, references: Sequence[Array]) -> bool:
        """Whether that excess is more than rounding in the points could cause."""
        allowed = self.value_tolerance() + self.rounding_error(point, *references)
        return self.excess(point, references) > allowed

    def is_flat_to(self, point: Array, other: Array) -> bool:
        """Whether two points are plainly apart, and every loss is linear between them."""
        allowed = self.distance_tolerance() + self.rounding_error(point, other)
        return self.distance(point, other) > allowed and not self.bends(point, other)

    def tells_apart(self, point: Array, other: Array) -> bool:
        """Whether evaluating the losses shows that a set with one of two points is wrong to lack
        the other, or to have it."""
        count = len(self.tasks)
        is_unequal = self.is_worse(point, [other] * count) or self.is_worse(other, [point] * count)
        return is_unequal or self.is_flat_to(point, other)

    def is_blind_to(self, move: Array) -> bool:
        """Whether each row of the data maps the move to a rounding of that row's own terms."""
        sides = [side for task in (self.domain, *self.tasks) for side in task.data.parts or ()]
        return all(
            np.all(np.abs(part.matrix @ move) <= NONZERO * EPS * (abs(part.matrix) @ np.abs(move)))
            for side in sides
            for part in side
        )

    def rounding_error(self, *points: Array) -> float:
        """A bound on the rounding error of these points, as a share of the radius."""
        size = max(map(self.whitening.terms_size, points))
        return (
            max(NONZERO * EPS * self.whitening.condition, self.solutions.error) * size / self.radius
        )

    def bends(self, start: Array, end: Array) -> bool:
        """Whether some loss is curved between two points, so that not both can minimize it."""
        distance = self.whitening.length(end - start) / self.radius
        return any(task.bends(start, end, distance) for task in self.tasks)


def _reach(task: TaskData, center: Array, directions: Sequence[Array], least: float) -> float:
    """The shortest radius from `least` up over which the loss varies by more than rounding."""
    if task.local:
        return least
    for radius in least * 10.0 ** np.arange(25):
        scaled = ScaledTask(task, center, [radius * direction for direction in directions])
        if not math.isfinite(scaled.level) or scaled.variation(NEAR) >= VISIBLE * abs(scaled.level):
            return float(radius)
    return least
