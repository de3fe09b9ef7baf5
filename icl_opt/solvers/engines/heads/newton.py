"""Newton's method with conjugate gradients for a head, and the method of multipliers on top.

Each bound adds one row to a Newton system. Those few are eliminated exactly, in the space of their
multipliers, so the iteration converges as fast as it would with none (Gould, Hribar and Nocedal,
SIAM Journal on Scientific Computing 23, 2001). Once the active bounds are known, the multipliers
are part of Newton's step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.certificates import check
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.solvers.engines.heads.blocks import Blocks
from icl_opt.solvers.engines.heads.curvature import Curvature
from icl_opt.solvers.engines.heads.head import Head, Part, Point
from icl_opt.solvers.kkt import conjugate_gradients
from icl_opt.tolerances import EPS, NONZERO

_STEPS = 150
# So many Newton steps may pass with no gain.
_STALLS = 8
# A step that moves no argument by more than this is near enough for the next to be taken whole.
_NEAR = 0.3
# An exact inverse of the Hessian leaves less than this share of a residual.
_LOOSE = 1e-3
# A step that takes more products than this is worth a better preconditioner.
_SLOW = 12
# The multipliers have grown this much when it is time to ask whether the bounds can be met.
_GROWN = 30.0
# A damped step on the dual changes no multiplier by more than this factor; so many may be taken.
_TRUST, _DAMPED = 6.0, 6


class Answer(NamedTuple):
    """Where the iteration ended, and its last step.

    Attributes:
        y: The weight of the cost, and the multipliers.
        residual: What the check found; infinite if it was not near enough to ask.
        scale: The size of the first step, in the Hessian's norm.
    """

    point: Point
    y: Array
    dx: Array
    residual: float
    blocks: Blocks | bool
    scale: float


class System:
    """Newton's system at a point, with the bounds `active` as springs of this `softness`.

    With `is_margin`, the soft ones are held level, and their multipliers keep their sum.
    """

    def __init__(
        self,
        point: Point,
        y: Array,
        active: Array,
        damping: float,
        is_margin: bool,
        blocks: Blocks | bool = False,
    ) -> None:
        self.hessian, self.active = Curvature(point, y, damping, blocks), np.flatnonzero(active)
        level = 1.0 * point.head.is_soft[None, self.active]
        self._is_direct = isinstance(blocks, bool) and not self.hessian.is_iterative
        self._frame = la.null_space(level) if is_margin else np.eye(level.size)
        self.rows = self._frame.T @ point.gradients[self.active]
        self._moves = self.hessian.inverse(self.rows.T) if len(self.rows) else self.rows.T
        self.coupling = self.rows @ self._moves

    def step(
        self, gradient: Array, misses: Array, softness: Array, share: float
    ) -> tuple[Array, Array, bool]:
        """The step that removes a gradient and the active bounds' `misses`; the change of their
        multipliers; and whether the residual fell to this share."""
        frame, rows, moves, hessian = self._frame, self.rows, self._moves, self.hessian
        soft = frame.T @ (softness[self.active, None] * frame)
        units = mx.nonzero(np.sqrt(np.abs(self.coupling + soft).diagonal()))[:, None]
        dual = np.linalg.pinv(
            (self.coupling + soft) / (units * units.T), NONZERO * EPS, hermitian=True
        )
        dual, size = dual / (units * units.T), len(gradient)

        # The unknowns are the step and the stretch of each spring, held together by the rows.
        def times(v: Array) -> Array:
            return np.vstack([hessian.times(v[:size]), soft @ v[size:]])

        def borne(r: Array) -> Array:
            return dual @ (moves.T @ r[:size] - r[size:])

        def reduced(r: Array) -> Array:
            dy = borne(r)
            return r - np.vstack([rows.T @ dy, -soft @ dy])

        def inverse(r: Array) -> Array:
            stretch = np.linalg.solve(soft, r[size:]) if soft.any() else 0 * r[size:]
            return np.vstack([hessian.inverse(r[:size]), stretch])

        first = dual @ (frame.T @ misses[self.active])
        v = np.append(-moves @ first, first)[:, None]
        slopes = np.append(gradient, 0 * first)[:, None]
        start = reduced(slopes + times(v)) if first.any() else reduced(slopes)
        if self._is_direct and share >= _LOOSE:
            rest, is_done = inverse(start), True
        else:
            rest, is_done = conjugate_gradients(
                lambda v: reduced(times(v)), inverse, start, share, 400
            )
        v = v - rest
        dy = -borne(slopes + times(v))[:, 0] if len(rows) else first
        return v[:size, 0], frame @ dy, is_done


def solved(
    head: Head,
    is_margin: bool = False,
    on_growth: Callable[[], None] | None = None,
    on_rest: Callable[[Answer], None] | None = None,
    start: Answer | None = None,
) -> Answer:
    """A minimizer of the cost under the bounds; or, if `is_margin`, of the largest soft bound.

    Args:
        on_growth: Is called once, if the multipliers grow as they do when no point is feasible.
        on_rest: Is called once, when the cost has all but stopped falling.
        start: An answer for a head that is nearly the same.
    """
    point, bounds = Point(head, np.zeros(head.program.size), True), np.arange(head.count) > 0
    y = np.where(bounds, 1 / max(head.is_soft.sum(), 1), 1.0 - is_margin)
    if start is not None:
        point, y = Point(head, start.point.x, True), start.y.copy()
    elif (weighed := bounds & ~(head.is_soft & is_margin)).any():
        # As much weight as makes each slope that of the cost.
        sizes = np.einsum(
            "ij,ji->i", point.gradients, Curvature(point, y, 1.0).inverse(point.gradients.T)
        )
        cost = y[~weighed] @ sizes[~weighed]
        y[weighed] *= np.sqrt(mx.nonzero(cost) / mx.nonzero(sizes[weighed]))
    first, last, softness = y.copy(), y.copy(), np.full(head.count, np.inf)
    dx, best, stalls, stage, scale = 0 * point.x, np.inf, 0, 0, start.scale if start else 0.0
    blocks: Blocks | bool = False
    damped = 0
    for _ in range(_STEPS):
        time_left()
        # Stage 0 keeps the multipliers, stage 1 has springs, and stage 2 holds the active bounds.
        pulled = _pulled(y, point, softness, is_margin) if stage == 1 else y
        active = bounds & (pulled > 0) & (stage > 0)
        progress = min(best / scale, 1.0) if scale else 1.0
        system = System(
            point, pulled, active, max(1e-3 * progress, EPS), is_margin and stage > 0, blocks
        )
        gradient, misses = pulled @ point.gradients, point.values * (stage == 2)
        share = float(np.clip(progress**0.25, 1e-3, 0.3) if progress > EPS else 1e-2)
        dx, dy, _ = system.step(gradient, misses, softness if stage == 1 else 0 * y, share)
        dzs = {part: part.rows.linear(dx) for part in point.zs}
        size = float(dx @ system.hessian.times(dx[:, None])[:, 0])
        if not np.isfinite(size):
            break
        scale = scale or size
        is_rough = point.is_rough and size > EPS**0.75 * scale and stalls < 2
        reach = max(
            (mx.largest(dz) for p, dz in dzs.items() if p.atom.degree is None),
            default=0.0,
        )
        is_still = (
            reach < EPS**0.25 and stage != 1 and np.all(np.abs(dy) <= EPS**0.25 * y[system.active])
        )
        is_still &= bool(stage) or not bounds.any()
        blocks, is_slow = system.hessian.blocks, system.hessian.products > _SLOW
        if is_slow and not blocks.is_apart:
            blocks = True
        elif not (system.hessian.is_iterative or is_still) or (
            reach > _NEAR and (is_slow or not blocks.is_apart)
        ):
            blocks = blocks.is_apart
        if stage == 2:
            new = y.copy()
            new[system.active] += dy
            moved = Point(head, point.x + dx, is_rough)
            is_far = np.any(new < 0) or np.any(new > _GROWN * last)
            if is_far and damped < _DAMPED and not (system.hessian.is_iterative or is_margin):
                # A multiplier that has shrunk this often belongs to a bound that does not bind.
                y = np.clip(new, y / _TRUST, y * _TRUST)
                y[(new < 0) & (y < first / _TRUST**3)] = 0.0
                stage, last, damped = 0, y, damped + 1
                if on_growth is not None and np.mean(y[1:] / mx.nonzero(first[1:])) > _GROWN:
                    on_growth()
                    on_growth = None
                continue
            if is_far or reach > 10 * _NEAR or stalls > 2 or _is_broken(moved, new, is_margin):
                softness = softness if softness[1] < np.inf else _softness(point, y, is_margin)
                stage, softness, stalls = 1, softness / 3, 0
                continue
            point, y = moved, new
        else:
            # The step is exact for squares; and a slope this small is rounding.
            is_lost = (not stage and not dzs) or size < EPS * scale
            length = (
                1.0
                if is_lost
                else _length(point, dx, dzs, y, softness if stage else None, is_margin)
            )
            point = Point(head, point.x + length * dx, is_rough)
        stalls, best = (
            (0, size) if size < best / 2 else (stalls + (reach < _NEAR or stage == 2), best)
        )
        if stage == 2 or not bounds.any():
            if size <= EPS * scale and not is_rough:
                for trial in _cleaned(point, dx):
                    if (residual := _residual(trial, y, is_margin)) <= check.ROUNDING:
                        return Answer(trial, y, dx, residual, blocks, scale)
            if on_rest is not None and size <= EPS**0.5 * scale:
                on_rest(Answer(point, y, dx, np.inf, blocks, scale))
                on_rest = None
            if stalls > _STALLS or (reach > _NEAR and size < EPS**0.5 * scale):
                break
        elif stage == 0:
            if size < 1e-2 * scale or not reach:
                if system.hessian.is_iterative:
                    softness = _softness(point, y, is_margin)
                # Where each step solves the Lagrangian, Newton's method on the dual is worth a try.
                stage, best = 1 if system.hessian.is_iterative else 2, scale
        else:
            new = _pulled(y, point, softness, is_margin)
            gap = float(np.sum(softness[1:] * (new - y)[1:] ** 2))
            if size <= max(gap, EPS * scale) and length > 0.3:
                is_steady = np.array_equal(new > 0, y > 0) and np.all(np.abs(new - y) <= 0.05 * new)
                stage, y, best, stalls = 2 if is_steady else 1, new, max(size, gap), 0
                last, softness = y, softness if is_steady else softness / 5
                growth = np.mean(y[1:] / mx.nonzero(first[1:]))
                if on_growth is not None and growth > _GROWN:
                    on_growth()
                    on_growth = None
                if growth > 1 / EPS:  # the cost is lost in the bounds' rounding
                    break
            elif reach > _NEAR and size < EPS**0.5 * scale:
                break
    return Answer(point, y, dx, np.inf, blocks, scale)


def _softness(point: Point, y: Array, is_margin: bool) -> Array:
    """Springs that are a few times stiffer than the Lagrangian is across each bound."""
    coupling = System(point, y, np.arange(len(y)) > 0, 1e-3, False).coupling.diagonal()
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
    """The multipliers that the springs give. A margin projects the soft ones onto the simplex."""
    pulls = y[1:] + np.nan_to_num(point.values[1:], nan=1 / EPS, posinf=1 / EPS) / softness[1:]
    if is_margin:
        soft = pulls[point.head.hard :]
        soft -= np.max((np.cumsum(np.sort(soft)[::-1]) - 1) / np.arange(1, len(soft) + 1))
    return np.append(y[0], np.maximum(pulls, 0))


def _length(
    point: Point,
    dx: Array,
    dzs: dict[Part, Array],
    y: Array,
    softness: Array | None,
    is_margin: bool,
) -> float:
    """A length at which the augmented Lagrangian's slope along a step has mostly gone."""

    def slope(at: Point) -> float:
        weights = y if softness is None else _pulled(y, at, softness, is_margin)
        return float(np.nan_to_num(weights @ at.rates(dx, dzs), nan=np.inf, posinf=np.inf))

    first = slope(point)
    low, high, length = (0.0, first), (np.inf, np.inf), 1.0
    for _ in range(30 if first < 0 else 0):
        rate = slope(point.moved(dx, dzs, length))
        if abs(rate) <= 0.3 * -first or (rate < 0 and length >= 4):
            return length
        low, high = ((length, rate), high) if rate < 0 else (low, (length, rate))
        share = np.clip(low[1] / (low[1] - high[1]), 0.1, 0.7)
        length = 2 * length if high[0] == np.inf else low[0] + share * (high[0] - low[0])
    return low[0] or float(first >= 0)
