"""One step of Newton's method on the optimality conditions, and the effects of rounding on it.

A piecewise linear row is either held at 0, or has its multiplier at a bound. A cone's pair is
optimal when y = project(y + z), and that equation is linearized (Sun and Sun, Mathematics of
Operations Research 27, 2002): some rows are held at 0, and others bend like springs. The same
system, solved for random errors of the size of rounding, tells how well the result is known.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from icl_opt.certificates.multipliers import least_visible
from icl_opt.certificates.state import State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.reduction import Reduction
from icl_opt.geometry.rows import Mix, Pick, Rows, Transform, stack_rows
from icl_opt.program import Block
from icl_opt.solvers import kkt
from icl_opt.tolerances import BALANCED, CURVED_ZERO, EPS, FAR_OUT, SURELY_NONZERO, SURELY_ZERO

SAMPLES = 4


class Move(NamedTuple):
    """A step, with multipliers and rays as one vector over the rows of all blocks.

    Attributes:
        y: The multipliers after it.
        errors: Random samples of the error in the point, as columns.
        distance: How far the conditions were from holding before it.
    """

    dx: Array
    y: Array
    errors: Array
    y_noise: Array
    null: Array
    descent: Array | None
    farkas: Array | None
    distance: float


class _Side(NamedTuple):
    """A block's part in a step: the rows `frame(z)`, of which some are held and the others bend.

    Attributes:
        firm: The rows that are held.
        bent: The others, as a map of some rows.
    """

    y: Array
    frame: Transform
    firm: Rows
    bent: tuple[Pick | Mix, Rows]
    held: Array
    stiffness: Array
    mismatch: Array
    noise: Array


def _balanced(block: Block, y: Array, z: Array) -> tuple[Array, Array]:
    """A cone's multipliers y, and factors c at which y = project(y + c z) is linearized best.

    It holds for any c > 0. With c = 1, the larger of y and z would drown the other.
    """
    atom, width = block.atom, block.atom.width
    # A solver leaves a tiny multiplier on a slack cone, which c would make as large as any.
    y = y * (atom.margin(y + z) <= 0).repeat(width)
    sizes, lengths = (mx.by_group(np.abs(v), width) for v in (y, z))
    c = mx.nonzero(sizes / mx.nonzero(mx.by_group(np.abs(z) + block.rows.norms, width)))
    # A short argument that fits its multiplier already is not at the apex, and needs its digits.
    if (is_short := (lengths > 0) & (FAR_OUT * c * lengths < sizes)).any():
        misfit = mx.by_group(np.abs(atom.project(y + c * z) - y), width)
        misfit += np.abs(atom.margin(-y)).repeat(width) + EPS * sizes
        c = np.where(
            is_short & (misfit < CURVED_ZERO * c * lengths), sizes / mx.nonzero(lengths), c
        )
    return y, c


def _side(state: State, index: int, y: Array, held: Array) -> _Side:
    block, z, noise = state.program.blocks[index], state.z[index], state.z_noise[index]
    nothing = Rows.none(len(state.x))
    if not block.atom.curved:
        frame = Pick(len(y), np.flatnonzero(held))
        assert frame.index is not None
        rows = state.jacobian(index).take(frame.index) if len(frame) else nothing
        every = np.ones(len(frame), dtype=bool)
        return _Side(y, frame, rows, (Pick(0), nothing), every, np.zeros(0), z, noise)
    y, c = _balanced(block, y, z)
    width, projected = block.atom.width, block.atom.project(y + c * z)
    sizes = mx.by_group(np.abs(y), width)
    turn, weights = block.atom.linearize(y + c * z)
    held = weights > 1 - 1e-12
    assert isinstance(turn, Mix)
    firm, rest = (turn.take(np.flatnonzero(mask)) for mask in (held, ~held))
    rows = block.rows.turned(firm, width) if len(firm) else nothing
    # The tangents of a second-order cone are dense once they are written down.
    is_kept = rest.left is not None or not len(rest)
    bent = (rest, block.rows) if is_kept else (Pick(len(rest)), block.rows.turned(rest, width))
    stiffness = weights[~held] / (1 - weights[~held])
    stiffness *= mx.ratios(turn.spread(c), turn.spread(np.ones(len(c))))[~held]
    return _Side(
        projected, turn, rows, bent, held, stiffness, (projected - y) / c, noise + EPS * sizes / c
    )


def _moved(block: Block, y: Array, change: Array) -> Array:
    """The multipliers after a step, with 0 for the cones whose multipliers it has all but taken
    away. What is left is of second order, and points in no direction that means anything."""
    if not block.atom.curved:
        return y + change
    y, width = y + change, block.atom.width
    size, step = (mx.by_group(np.abs(v), width) for v in (y, change))
    is_stray = block.atom.margin(-y).repeat(width) < -size / 2
    return y * (size >= np.where(is_stray, BALANCED, CURVED_ZERO) * step)


class Stepper:
    """Takes steps for one program, and keeps a factorization for as long as it fits.

    Attributes:
        truncates: Whether a singular value as small as the distance to the solution counts as 0.
            On an active curved constraint, true zeros are that large.
    """

    def __init__(self, truncates: bool) -> None:
        self._system: kkt.System | None = None
        self._pivots: dict[bytes, float] = {}
        self.truncates = truncates

    def _weakest(self, parts: list[Rows]) -> float:
        """The least pivot of the held linear rows, which is real however small it is."""
        key = b"".join(rows.origins().tobytes() + rows.shift.tobytes() for rows in parts)
        if key not in self._pivots:
            rows = stack_rows(parts or [Rows.none(0)])
            self._pivots[key] = np.inf
            if len(rows) and rows.main.shape[1] <= kkt.DENSE_WIDTH:
                weights = mx.row_weights(rows.main, rows.sizes)[:, None]
                main, sizes = (weights * mx.dense(matrix) for matrix in (rows.main, rows.sizes))
                found = Reduction(main, mx.column_norms(sizes), Judge(SURELY_NONZERO))
                self._pivots[key] = np.abs(found.triangle.diagonal()).min(initial=np.inf)
        return self._pivots[key]

    def step(
        self, state: State, ys: list[Array], held: list[Array], *, fresh: bool, skips_noise: bool
    ) -> Move | None:
        """The step from a state; `None` where a derivative is not finite.

        Args:
            fresh: Whether the held rows or the derivatives have changed since the last step.
            skips_noise: Whether to take residuals that are within their noise for 0, so that they
                do not drown smaller, real ones. They count among the errors.
        """
        program, width, seeds = state.program, len(state.x), itertools.count(1)
        if not all(np.isfinite(z).all() for z in state.z):
            return None

        def columns(first: Array, noise: Array) -> Array:
            errors = mx.gaussian(len(first), SAMPLES, next(seeds)) * noise[:, None]
            kept = mx.chopped(first, SURELY_ZERO * noise) if skips_noise else first
            return np.column_stack([kept, errors + (first - kept)[:, None]])

        sides = [_side(state, k, y, mask) for k, (y, mask) in enumerate(zip(ys, held, strict=True))]
        ys = [side.y for side in sides]
        gradient, g_noise = state.gradient(ys), state.gradient_rounding(ys)
        parts = state.curvatures(ys)
        g = columns(gradient, g_noise)
        for root, rows in parts:
            noise = rows.rounding(state.x)
            g += rows.adjoint(root.adjoint(root(columns(np.zeros(len(rows)), noise))))
        cost = state.gradient([y * ~mask for y, mask in zip(ys, held, strict=True)])
        fixed, targets, pushes, distance = [], [], [], mx.largest(gradient)
        for side, z in zip(sides, state.z, strict=True):
            firm, bent = np.flatnonzero(side.held), np.flatnonzero(~side.held)
            noise, values = side.frame.spread(side.noise), side.frame(z)[firm]
            fixed.append((side.firm, noise[firm], values))
            targets.append(columns(-values, noise[firm]))
            pushes.append(np.zeros((0, 1 + SAMPLES)))
            distance = max(distance, mx.largest(values))
            if len(bent):
                (turn, rows), mismatch = side.bent, side.frame(side.mismatch)[bent]
                pushes[-1] = side.stiffness[:, None] * columns(mismatch, noise[bent])
                parts.append((turn.scaled(np.sqrt(side.stiffness)), rows))
                push = rows.adjoint(turn.adjoint(pushes[-1]))
                g, cost = g + push, cost + push[:, 0]
                distance = max(distance, mx.largest(mismatch))
        if not np.isfinite(g).all():
            return None
        r, r_noise = np.vstack(targets), np.concatenate([noise for _, noise, _ in fixed])
        if fresh or self._system is None:
            self.truncates &= any(
                y.any() and block.has_rays for block, y in zip(program.blocks, ys, strict=True)
            )
            floor = 0.03 * distance**0.5 if self.truncates and distance < 1 else 0.0
            if floor:
                pairs = zip(program.blocks, fixed, strict=True)
                floor = min(floor, self._weakest([f[0] for b, f in pairs if not b.is_curved]) / 10)
            exact = [np.broadcast_to(rows.noise, len(rows)) == 0 for rows, _, _ in fixed]
            self._system = kkt.factor(
                kkt.Hessian(parts, width),
                mx.stack([rows.main for rows, _, _ in fixed]),
                mx.stack([rows.sizes for rows, _, _ in fixed]),
                np.concatenate(exact),
                floor,
            )
        ends = [
            (side.frame(side.y) == 0)[side.held] & (not (block.is_equality or block.atom.curved))
            for block, side in zip(program.blocks, sides, strict=True)
        ]
        first = g[:, 0] if skips_noise else cost
        step = self._system.solve(kkt.Right(g, r, first, g_noise, r_noise, np.concatenate(ends)))
        changes, rays = _multiplier_changes(sides, pushes, step)
        change = np.vstack(changes)
        bearing = [
            mask | block.atom.curved for mask, block in zip(held, program.blocks, strict=True)
        ]
        return Move(
            step.dx[:, 0],
            np.concatenate(list(map(_moved, program.blocks, ys, (part[:, 0] for part in changes)))),
            step.dx[:, 1:],
            mx.rms(change[:, 1:]) + np.concatenate(least_visible(state, bearing, g_noise)),
            step.null,
            step.descent,
            None if step.farkas is None else np.concatenate(rays),
            distance,
        )


def _multiplier_changes(
    sides: list[_Side], pushes: list[Array], step: kkt.Step
) -> tuple[list[Array], list[Array]]:
    """For each block, the change of its multipliers with their errors, and its part of a ray."""
    changes, rays, start = [], [], 0
    for side, push in zip(sides, pushes, strict=True):
        change, stop = np.zeros((len(side.held), 2 + SAMPLES)), start + int(side.held.sum())
        change[side.held, :-1] = step.dy[start:stop]
        change[side.held, -1] = 0.0 if step.farkas is None else step.farkas[start:stop]
        if len(push):
            turn, rows = side.bent
            moved = turn(rows.linear(step.dx))
            change[~side.held, :-1] = push + side.stiffness[:, None] * moved
        change, start = side.frame.adjoint(change), stop
        changes.append(change[:, :-1])
        rays.append(change[:, -1])
    return changes, rays
