"""Newton's method with conjugate gradients for a head, and the method of multipliers on top.

The iteration has three phases. It minimizes the Lagrangian for fixed multipliers; then an augmented
Lagrangian, in which the bounds are penalties; and once the active bounds are known, it holds them,
and their multipliers are part of Newton's step.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from icl_opt.certificates import check
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.solvers.engines.heads.blocks import Blocks
from icl_opt.solvers.engines.heads.curvature import Curvature
from icl_opt.solvers.engines.heads.head import Head, Part, Point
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
# A damped step on the dual changes no multiplier by more than this factor; so many may be taken.
_TRUST, _DAMPED = 6.0, 6


class Phase(Enum):
    FIXED, AUGMENTED, HELD = range(3)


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
        dzs: How it changes the arguments of the terms.
        size: Its squared length in the Hessian's norm.
        reach: The most that it changes an argument that has no unit.
    """

    system: BoundedSystem
    dx: Array
    dy: Array
    dzs: dict[Part, Array]
    size: float
    reach: float


class Iteration:
    """Minimizes the cost under the bounds; or, if `is_margin`, the largest soft bound.

    Args:
        start: An answer for a head that is nearly the same.
    """

    def __init__(self, head: Head, is_margin: bool = False, start: Answer | None = None) -> None:
        self.head, self.is_margin, self.phase = head, is_margin, Phase.FIXED
        self.point = Point(head, start.point.x if start else np.zeros(head.program.size), True)
        self.y = start.y.copy() if start else _first_multipliers(self.point, is_margin)
        self._first, self._last, self._softness = self.y, self.y, np.full(head.count, np.inf)
        self._scale, self._best, self._stalls = start.scale if start else 0.0, np.inf, 0
        self._blocks: Blocks | bool = False
        self._damped, self._has_grown = 0, False

    def __iter__(self) -> Iterator[Answer]:
        """The answers "growing" and "flat", at most once each, and then the last one."""
        told: set[str] = set()
        for _ in range(_STEPS):
            time_left()
            if not np.isfinite((step := self.direction()).size):
                break
            status = self.advance(step)
            if self._has_grown and "growing" not in told:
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
        """Newton's step for the phase, solved the more exactly the nearer the end is."""
        point, phase, y = self.point, self.phase, self.y
        pulled = (
            _pulled(y, point, self._softness, self.is_margin) if phase is Phase.AUGMENTED else y
        )
        active = (np.arange(len(y)) > 0) & (pulled > 0) & (phase is not Phase.FIXED)
        progress = min(self._best / self._scale, 1.0) if self._scale else 1.0
        is_level, damping = self.is_margin and phase is not Phase.FIXED, max(1e-3 * progress, EPS)
        system = BoundedSystem(point, pulled, active, damping, is_level, self._blocks)
        misses = point.values * (phase is Phase.HELD)
        softness = self._softness if phase is Phase.AUGMENTED else 0 * y
        share = float(np.clip(progress**0.25, 1e-3, 0.3) if progress > EPS else 1e-2)
        dx, dy, _ = system.step(pulled @ point.gradients, misses, softness, share)
        dzs = {part: part.rows.linear(dx) for part in point.zs}
        reach = max((mx.largest(dz) for p, dz in dzs.items() if p.atom.degree is None), default=0.0)
        size = float(dx @ system.hessian.times(dx[:, None])[:, 0])
        return Direction(system, dx, dy, dzs, size, reach)

    def advance(self, step: Direction) -> str:
        """Take a step and choose the next phase. The result is a status; "stuck" if that is both
        flat and failed; or empty."""
        self._scale = self._scale or step.size
        self._blocks = self._preconditioner(step)
        is_rough = self.point.is_rough and step.size > EPS**0.75 * self._scale and self._stalls < 2
        if self.phase is Phase.HELD:
            length = 1.0
            if not self.take_whole(step, is_rough):
                return ""
        else:
            length = self.line_search(step)
            self.point = Point(self.head, self.point.x + length * step.dx, is_rough)
        if step.size < self._best / 2:
            self._stalls, self._best = 0, step.size
        else:
            self._stalls += step.reach < _NEAR or self.phase is Phase.HELD
        if self.phase is Phase.HELD or self.head.count == 1:
            return self.convergence(step)
        if self.phase is Phase.AUGMENTED:
            return self.update_multipliers(step, length)
        if step.size < 1e-2 * self._scale or not step.reach:
            # Where each step solves the Lagrangian, Newton's method on the dual is worth a try.
            self.phase, self._best = Phase.HELD, self._scale
            if step.system.hessian.is_iterative:
                self.phase, self._softness = (
                    Phase.AUGMENTED,
                    _softness(self.point, self.y, self.is_margin),
                )
        return ""

    def _preconditioner(self, step: Direction) -> Blocks | bool:
        """The one to go on with; or, for a new one, whether it has a block for each column."""
        hessian = step.system.hessian
        is_last_phase = self.phase is Phase.HELD or self.head.count == 1
        blocks, is_slow = hessian.blocks, hessian.products > _SLOW
        if is_slow and not blocks.is_apart:
            return True
        is_still = is_last_phase and step.reach < EPS**0.25
        is_still &= bool(np.all(np.abs(step.dy) <= EPS**0.25 * self.y[step.system.active]))
        is_stale = step.reach > _NEAR and (is_slow or not blocks.is_apart)
        return blocks.is_apart if is_stale or not (hessian.is_iterative or is_still) else blocks

    def line_search(self, step: Direction) -> float:
        """The step is exact for squares; and a slope below the rounding cannot guide a search."""
        is_fixed = self.phase is Phase.FIXED
        if (is_fixed and not step.dzs) or step.size < EPS * self._scale:
            return 1.0

        def slope_at(length: float) -> float:
            at = self.point.moved(step.dx, step.dzs, length) if length else self.point
            y = self.y if is_fixed else _pulled(self.y, at, self._softness, self.is_margin)
            return float(y @ at.rates(step.dx, step.dzs))

        return step_length(slope_at, first) if (first := slope_at(0.0)) < 0 else 1.0

    def take_whole(self, step: Direction, is_rough: bool) -> bool:
        """Move the point and the multipliers, or else go back to an earlier phase."""
        y, moved = self.y.copy(), Point(self.head, self.point.x + step.dx, is_rough)
        y[step.system.active] += step.dy
        is_far = np.any(y < 0) or np.any(y > _GROWN * self._last)
        if (
            is_far
            and self._damped < _DAMPED
            and not (step.system.hessian.is_iterative or self.is_margin)
        ):
            damped = np.clip(y, self.y / _TRUST, self.y * _TRUST)
            # A multiplier that has shrunk this often belongs to a bound that does not bind.
            damped[(y < 0) & (damped < self._first / _TRUST**3)] = 0.0
            self.phase, self._damped = Phase.FIXED, self._damped + 1
            self._set_multipliers(damped)
            return False
        if (
            is_far
            or step.reach > 10 * _NEAR
            or self._stalls > 2
            or _is_broken(moved, y, self.is_margin)
        ):
            if self._softness[1] == np.inf:
                self._softness = _softness(self.point, self.y, self.is_margin)
            self.phase, self._softness, self._stalls = Phase.AUGMENTED, self._softness / 3, 0
            return False
        self.point, self.y = moved, y
        return True

    def _set_multipliers(self, y: Array) -> float:
        """Take them, and tell by how much they have grown since the start."""
        self.y = self._last = y
        growth = float(np.mean(y[1:] / mx.nonzero(self._first[1:])))
        self._has_grown |= growth > _GROWN
        return growth

    def update_multipliers(self, step: Direction, length: float) -> str:
        """A step of the method of multipliers, once the augmented Lagrangian is nearly least."""
        old, y = self.y, _pulled(self.y, self.point, self._softness, self.is_margin)
        gap = float(np.sum(self._softness[1:] * (y - old)[1:] ** 2))
        if step.size > max(gap, EPS * self._scale) or length <= 0.3:
            return "failed" if step.reach > _NEAR and step.size < EPS**0.5 * self._scale else ""
        if np.array_equal(y > 0, old > 0) and np.all(np.abs(y - old) <= 0.05 * y):
            self.phase = Phase.HELD
        else:  # the Lagrangian curves more as the multipliers grow, and the penalties keep pace
            self._softness = _softness(self.point, y, self.is_margin)
        self._best, self._stalls = max(step.size, gap), 0
        # Beyond that growth, the cost is lost in the rounding of the bounds.
        return "failed" if self._set_multipliers(y) > 1 / EPS else ""

    def convergence(self, step: Direction) -> str:
        if step.size <= EPS * self._scale and not self.point.is_rough:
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
        yield Point(point.head, x, False)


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


def _pulled(y: Array, point: Point, softness: Array, is_margin: bool) -> Array:
    """The multipliers that the penalties give. A margin projects the soft ones onto the simplex."""
    pulls = y[1:] + np.nan_to_num(point.values[1:], nan=1 / EPS, posinf=1 / EPS) / softness[1:]
    if is_margin:
        soft = pulls[point.head.hard :]
        soft -= np.max((np.cumsum(np.sort(soft)[::-1]) - 1) / np.arange(1, len(soft) + 1))
    return np.append(y[0], np.maximum(pulls, 0))
