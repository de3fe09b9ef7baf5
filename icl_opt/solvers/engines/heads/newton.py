"""Newton's method with conjugate gradients for a head, and the method of multipliers on top.

It minimizes an augmented Lagrangian, in which the bounds are penalties. Once the active bounds are
known, it holds them, and their multipliers are part of Newton's step.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from icl_opt.certificates import check
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.solvers.engines.heads.blocks import Blocks
from icl_opt.solvers.engines.heads.curvature import Curvature
from icl_opt.solvers.engines.heads.head import Head, Point
from icl_opt.solvers.engines.heads.system import BoundedSystem
from icl_opt.solvers.engines.line_search import step_length
from icl_opt.tolerances import EPS

_STEPS = 150
# So many Newton steps may pass with no gain.
_STALLS = 8
# A step that moves no argument by more than this is near enough for the next to be taken whole.
_NEAR = 0.3
# A step that takes more products than this is worth a better preconditioner.
_SLOW = 12
# The multipliers have grown this much when it is time to ask whether the bounds can be met.
_GROWN = 30.0


class Answer(NamedTuple):
    """Where the iteration stands.

    Attributes:
        status: "optimal" if it has passed the check, and "failed" if it has given up. Before that,
            "growing" if the multipliers grow as they do when no point is feasible, and "flat" if
            the cost has all but stopped falling.
        y: The weight of the cost, and the multipliers.
        scale: The size of the first step, in the Hessian's norm.
    """

    status: str
    point: Point
    y: Array
    blocks: Blocks | bool
    scale: float


class Direction(NamedTuple):
    """Newton's step.

    Attributes:
        size: Its squared length in the Hessian's norm.
        reach: The most that it changes an argument that has no unit.
    """

    system: BoundedSystem
    dx: Array
    dy: Array
    size: float
    reach: float


class Iteration:
    """Minimizes the cost under the bounds; or, if `is_margin`, the largest soft bound.

    Args:
        start: An answer for a head that is nearly the same.

    Attributes:
        is_held: Whether the active bounds are held, and are no penalties.
    """

    def __init__(self, head: Head, is_margin: bool = False, start: Answer | None = None) -> None:
        self.head, self.is_margin, self.is_held = head, is_margin, False
        self.point = Point(head, start.point.x if start else np.zeros(head.program.size))
        self.y = start.y.copy() if start else _first_multipliers(self.point, is_margin)
        self._first = self._last = self.y
        self._softness = _softness(self.point, self.y, is_margin)
        self._scale, self._best, self._stalls = start.scale if start else 0.0, np.inf, 0
        self._blocks: Blocks | bool = False
        self._growth = 1.0

    def __iter__(self) -> Iterator[Answer]:
        """The answers "growing" and "flat", at most once each, and then the last one."""
        told: set[str] = set()
        for _ in range(_STEPS):
            time_left()
            if not np.isfinite((step := self.direction()).size):
                break
            status = self.advance(step)
            if self._growth > _GROWN and "growing" not in told:
                told.add("growing")
                yield self._answer("growing")
            if status == "optimal":
                yield self._answer(status)
                return
            if status in ("flat", "stuck") and "flat" not in told:
                told.add("flat")
                yield self._answer("flat")
            if status in ("failed", "stuck"):
                break
        yield self._answer("failed")

    def _answer(self, status: str) -> Answer:
        return Answer(status, self.point, self.y, self._blocks, self._scale)

    def direction(self) -> Direction:
        """Newton's step, solved the more exactly the nearer the end is."""
        point, is_held = self.point, self.is_held
        y = self.y if is_held else self._pulled(point)
        progress = min(self._best / self._scale, 1.0) if self._scale else 1.0
        active, damping = (np.arange(len(y)) > 0) & (y > 0), max(1e-3 * progress, EPS)
        system = BoundedSystem(point, y, active, damping, self.is_margin, self._blocks)
        misses, softness = (point.values, 0 * y) if is_held else (0 * y, self._softness)
        share = float(np.clip(progress**0.25, 1e-3, 0.3) if progress > EPS else 1e-2)
        dx, dy, _ = system.step(y @ point.gradients, misses, softness, share)
        moves = [mx.largest(p.rows.linear(dx)) for p in point.zs if p.atom.degree is None]
        size = float(dx @ system.hessian.times(dx[:, None])[:, 0])
        return Direction(system, dx, dy, size, max(moves, default=0.0))

    def _pulled(self, point: Point) -> Array:
        """The multipliers that the penalties give. A margin's soft ones lie on the simplex."""
        if len(self.y) == 1:
            return self.y
        values = np.nan_to_num(point.values[1:], nan=1 / EPS, posinf=1 / EPS)
        pulls = self.y[1:] + values / self._softness[1:]
        if self.is_margin:
            soft = pulls[self.head.hard :]
            soft -= np.max((np.cumsum(np.sort(soft)[::-1]) - 1) / np.arange(1, len(soft) + 1))
        return np.append(self.y[0], np.maximum(pulls, 0))

    def advance(self, step: Direction) -> str:
        """Take a step, and give a status; "stuck" if that is both flat and failed; or none."""
        self._scale = self._scale or step.size
        self._blocks = self._preconditioner(step)
        if self.is_held and not self.take_whole(step):
            return ""
        length = 1.0 if self.is_held else self.line_search(step)
        if step.size < self._best / 2:
            self._stalls, self._best = 0, step.size
        else:
            self._stalls += step.reach < _NEAR or self.is_held
        if self.is_held or self.head.count == 1:
            return self.convergence(step)
        return self.update_multipliers(step, length)

    def _preconditioner(self, step: Direction) -> Blocks | bool:
        """The one to go on with; or, for a new one, whether it has a block for each column."""
        hessian = step.system.hessian
        is_last_phase = self.is_held or self.head.count == 1
        blocks, is_slow = hessian.blocks, hessian.products > _SLOW
        if is_slow and not blocks.is_apart:
            return True
        is_still = is_last_phase and step.reach < EPS**0.25
        is_still &= bool(np.all(np.abs(step.dy) <= EPS**0.25 * self.y[step.system.active]))
        is_stale = step.reach > _NEAR and (is_slow or not blocks.is_apart)
        return blocks.is_apart if is_stale or not (hessian.is_iterative or is_still) else blocks

    def line_search(self, step: Direction) -> float:
        """Go as far as the augmented Lagrangian falls, unless its slope is below the rounding."""
        start = self.point
        at = lru_cache(1)(lambda t: Point(self.head, start.x + t * step.dx) if t else start)

        def slope_at(length: float) -> float:
            return float(self._pulled(at(length)) @ at(length).gradients @ step.dx)

        is_plain = step.size >= EPS * self._scale and (first := slope_at(0.0)) < 0
        self.point = at(length := step_length(slope_at, first) if is_plain else 1.0)
        return length

    def take_whole(self, step: Direction) -> bool:
        """Move the point and the multipliers, or else go back to penalties, and stiffer ones."""
        y, moved = self.y.copy(), Point(self.head, self.point.x + step.dx)
        y[step.system.active] += step.dy
        is_far = np.any(y < 0) or np.any(y > _GROWN * self._last) or step.reach > 10 * _NEAR
        if is_far or self._stalls > 2 or _is_broken(moved, y, self.is_margin):
            self.is_held, self._softness, self._stalls = False, self._softness / 3, 0
            return False
        self.point, self.y = moved, y
        return True

    def update_multipliers(self, step: Direction, length: float) -> str:
        """A step of the method of multipliers, once the augmented Lagrangian is nearly least."""
        old, y = self.y, self._pulled(self.point)
        gap = float(np.sum(self._softness[1:] * (y - old)[1:] ** 2))
        if step.size > max(gap, EPS * self._scale) or length <= 0.3:
            return "failed" if step.reach > _NEAR and step.size < EPS**0.5 * self._scale else ""
        if np.array_equal(y > 0, old > 0) and np.all(np.abs(y - old) <= 0.05 * y):
            self.is_held = True
        else:  # the Lagrangian curves more as the multipliers grow, and the penalties keep pace
            self._softness = _softness(self.point, y, self.is_margin)
        self._best, self._stalls = max(step.size, gap), 0
        self.y = self._last = y
        self._growth = float(np.mean(y[1:] / mx.nonzero(self._first[1:])))
        # Beyond that growth, the cost is lost in the rounding of the bounds.
        return "failed" if self._growth > 1 / EPS else ""

    def convergence(self, step: Direction) -> str:
        if step.size <= EPS * self._scale:
            for point in _cleaned(self.point, step.dx):
                if _residual(point, self.y, self.is_margin) <= check.ROUNDING:
                    self.point = point
                    return "optimal"
        if step.size <= EPS**0.5 * self._scale:
            return "stuck" if self._stalls > _STALLS or step.reach > _NEAR else "flat"
        return "failed" if self._stalls > _STALLS else ""


def _first_multipliers(point: Point, is_margin: bool) -> Array:
    """As much weight on each bound as makes its slope that of the cost."""
    head, is_bound = point.head, np.arange(point.head.count) > 0
    y = np.where(is_bound, 1 / max(head.is_soft.sum(), 1), 1.0 - is_margin)
    if (weighed := is_bound & ~(head.is_soft & is_margin)).any():
        moves = Curvature(point, y, 1.0).inverse(point.gradients.T)
        sizes = np.einsum("ij,ji->i", point.gradients, moves)
        y[weighed] *= np.sqrt(
            mx.nonzero(y[~weighed] @ sizes[~weighed]) / mx.nonzero(sizes[weighed])
        )
    return y


def _softness(point: Point, y: Array, is_margin: bool) -> Array:
    """The reciprocals of penalties that curve a few times more than the Lagrangian does."""
    if len(y) == 1:
        return np.full(1, np.inf)
    coupling = BoundedSystem(point, y, np.arange(len(y)) > 0, 1e-3, False).coupling.diagonal()
    if is_margin:
        is_soft = point.head.is_soft[1:]
        coupling = np.where(is_soft, coupling[is_soft].mean(), coupling)
    return np.append(np.inf, mx.nonzero(coupling) / 3)


def _cleaned(point: Point, dx: Array) -> Iterator[Point]:
    """The point; and the same with 0 for what is lost in the last step of its row of W."""
    yield point
    x = mx.chopped(point.x, mx.by_group(np.abs(dx), point.head.columns))
    if not np.array_equal(x, point.x):
        yield Point(point.head, x)


def _residual(point: Point, y: Array, is_margin: bool) -> float:
    head = point.head
    program, level = head.program, point.values[head.is_soft].max(initial=-np.inf)
    if is_margin:
        program = program.with_blocks(
            replace(block, rows=replace(block.rows, shift=block.rows.shift - rise))
            for block, rise in zip(program.blocks, head.split(level * head.is_soft), strict=True)
        )
    return check.optimality(program, point.x, head.split(y))


def _is_broken(point: Point, y: Array, is_margin: bool) -> bool:
    """Whether a bound that is not held is missed by more than any of its kind that is."""
    values, is_held, is_level = point.values[1:], y[1:] > 0, point.head.is_soft[1:] & is_margin
    return any(
        np.any(values[kind & ~is_held] > values[kind & is_held].max(initial=least))
        for kind, least in ((is_level, -np.inf), (~is_level, 0.0))
    )
