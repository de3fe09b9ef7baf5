"""From a solver's guess to a point that meets the optimality conditions to rounding.

With u = y + z, a point is optimal when the Lagrangian's gradient is 0 and y = project(u) for
every block. Newton's method on those equations solves the active face, and changes the face where
the guess had it wrong. The same system, solved for random errors of the size of rounding, tells
how well the result is known.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows, Transform
from icl_opt.solvers.model import Model
from icl_opt.solvers.newton import Guess
from icl_opt.solvers.program import Block
from icl_opt.solvers.saddle import Cuts, Move, solve_gram, solve_saddle
from icl_opt.solvers.state import State, hessian
from icl_opt.solvers.units import by_group
from icl_opt.tolerances import EPS, LOOSE_FACE, LOOSE_POINT, NONZERO, OPTIMALITY

_SAMPLES = 4


@dataclass(frozen=True)
class Solution:
    """A checked optimal point with its multipliers.

    Attributes:
        y_noise: The error of each multiplier.
        errors: Random samples of the error in x, as columns.
        wander: A random direction along which the optimality conditions do not change.
        rough: Whether those conditions hold only nearly: well enough for a point, not for a face.
    """

    state: State
    ys: list[Array]
    y_noise: list[Array]
    errors: Array
    wander: Array
    rough: bool = False

    @property
    def model(self) -> Model:
        return self.state.model

    @property
    def x(self) -> Array:
        return self.state.x

    def noise(self, rows: Rows) -> Array:
        """The error in the values of the model's `rows`."""
        return self.state.rounding(rows) + mx.rms(rows.linear(self.errors))

    def _is_near_an_apex(self) -> bool:
        """Whether an argument that must stay on its ray is too short to show that ray."""
        for index, y in enumerate(self.ys):
            for term, z, _ in self.state.terms(index):
                width = term.atom.width
                if width > 1 and not term.atom.fades:
                    short = LOOSE_FACE * by_group(np.abs(z), width) <= self.state.rounding(
                        term.rows
                    )
                    if np.any(short & np.repeat(term.pull(y) > 0, width)):
                        return True
        return False

    def is_loose(self) -> bool:
        """Whether rounding hides where the minimizer is, in a direction that fixes the set."""
        # A multiplier that is lost in its noise would be taken for 0, and the face for too large.
        vague = any(
            mx.largest(noise) > LOOSE_POINT * max(1.0, 1e-3 * mx.largest(y))
            for y, noise in zip(self.ys, self.y_noise, strict=True)
        )
        if self.rough or vague or self._is_near_an_apex():
            return True
        blurred = mx.largest(mx.rms(self.errors)) > LOOSE_POINT * self.state.extent
        if not blurred and not self.wander.any():
            return False
        # A move along the face is harmless. One that changes what the face fixes is not.
        moves = np.column_stack(
            [
                self.errors / (LOOSE_POINT * self.state.extent),
                self.wander / (mx.largest(self.wander) or 1.0) * 1e6,
            ]
        )
        for index, (block, y) in enumerate(zip(self.model.blocks, self.ys, strict=True)):
            if block.atom.curved:
                fixed = block.atom.face(y, self.y_noise[index], Judge()).fixed
                if len(fixed) and (
                    blurred or mx.largest(fixed(block.rows.linear(moves[:, -1]))) > 1e-3
                ):
                    return True
            firm = y if block.is_sum else y * (y > NONZERO * self.y_noise[index])
            for term, z, _ in self.state.terms(index):
                active = np.repeat(term.pull(firm) > 0, term.atom.width)
                fixed = term.atom.face(z, self.state.rounding(term.rows), Judge()).fixed
                slip = fixed(active[:, None] * term.rows.linear(moves))
                if mx.largest(slip) > mx.largest(term.rows.norms):
                    return True
        return False


class _Side(NamedTuple):
    """One block's part in a step. Its `frame` rows are either held at 0 or bend like a spring."""

    y: Array
    slip: Array
    firm: Array
    noise: Array
    frame: Transform
    rows: Matrix
    held: Array
    stiffness: Array


def polish(model: Model, guess: Guess) -> Solution | None:
    """The solution near `guess`, or `None` if Newton's method does not find one."""
    x, ys = guess
    if not model.blocks:
        return Solution(State(model, x), [], [], np.zeros((len(x), 1)), x)
    best, stalled, spare = math.inf, 0, 3
    solution = None
    for _ in range(40):
        state = State(model, x)
        if not all(np.isfinite(z).all() for z in state.z):
            break
        sides = [_side(state, index, y) for index, y in enumerate(ys)]
        gradient = state.gradient([side.y for side in sides])
        residual = max(map(mx.largest, [gradient, *(side.slip for side in sides)]))
        if not math.isfinite(residual + gradient.sum()):
            break
        noise = state.gradient_noise([side.y for side in sides])
        step = _step(state, sides, gradient, noise, residual)
        if step is None:
            break
        move, changes, blur = step
        x = x + move.dx[:, 0]
        ys = [side.y + change[:, 0] for side, change in zip(sides, changes, strict=True)]
        y_noise = [mx.rms(change[:, 1:]) + noise for change in changes]
        error = _error(state, sides, move, changes, y_noise, noise)
        if model.is_curved:  # beside the harmless errors along such a face, a real step looks small
            error = max(error, float(np.linalg.norm(gradient)) / blur)
        if error <= (NONZERO if solution is None or solution.rough else OPTIMALITY):
            tiny = mx.largest(move.dx[:, 0]) <= 1e-12 * state.extent
            final = [block.atom.project(y) for block, y in zip(model.blocks, ys, strict=True)]
            state = State(model, x) if tiny else state
            solution = Solution(
                state, final, y_noise, move.dx[:, 1:], move.wander, error > OPTIMALITY
            )
        # An accepted point may still be further from 0 than the decisions on its face can bear.
        spare -= solution is not None and not solution.rough
        if error <= 2 or spare < 0:
            break
        best, stalled = (residual, 0) if residual < 0.7 * best else (best, stalled + 1)
        if stalled > 4 or residual > max(1e6 * best, 1e-3):
            break
    return solution


def _side(state: State, index: int, y: Array) -> _Side:
    block, z = state.model.blocks[index], state.z[index]
    rate = _rate(block)
    u = y + rate * z
    projected = block.atom.project(u)
    frame, weights = block.atom.linearize(u)
    held = weights > 1 - 1e-12
    rows = frame(state.jacobian(index)) if len(weights) else np.zeros((0, len(state.x)))
    noise = np.zeros(1) if block.is_sum else state.z_noise(index)
    slip, firm = (projected - y) / rate, np.zeros(len(y), dtype=bool)
    if block.atom.curved:
        noise = by_group(noise + EPS * np.abs(y), block.atom.width)
    else:  # a held row must be 0 to its own precision, however large its multiplier
        firm = frame.adjoint(np.ones(len(weights))) > 0
        slip, noise = np.where(firm, z, slip), noise + ~firm * EPS * np.abs(y) / rate
    stiffness = weights[~held] / (1 - weights[~held])
    return _Side(projected, slip, firm, noise, frame, rows, held, stiffness)


def _rate(block: Block) -> Array | float:
    """How much of z to add to y: less for a kink whose multipliers have little room."""
    if isinstance(block.atom, Kink) and not block.is_sum:
        return np.minimum(1.0, block.atom.high - block.atom.low)
    return 1.0


def _step(
    state: State, sides: list[_Side], gradient: Array, noise: float, residual: float
) -> tuple[Move, list[Array], float] | None:
    """Newton's step in the first column, and the effects of random rounding in the others.

    The last result is the length of the error that rounding makes in the gradient.
    """
    model, size, seeds = state.model, len(gradient), itertools.count(1)

    def columns(first: Array, spread: Array | float) -> Array:
        errors = mx.gaussian(len(first), _SAMPLES, next(seeds)) * np.reshape(spread, (-1, 1))
        return np.column_stack([first, errors])

    g = columns(gradient, noise / math.sqrt(max(size, 1)))
    curvatures = state.curvatures([side.y for side in sides])
    for root, rows in curvatures:
        g += rows.adjoint(root.adjoint(root(columns(np.zeros(len(rows)), state.rounding(rows)))))
    if not np.isfinite(g).all():
        return None
    if model.is_smooth and size * sum(len(rows) for _, rows in curvatures) > 20 * mx.SMALL:
        move = solve_gram(hessian(curvatures, size), g)
        if move is not None:
            return move, [np.zeros((1, 1 + _SAMPLES)) for _ in sides], _blur(g, noise)

    roots = [np.zeros((0, size)), *(root(rows.matrix) for root, rows in curvatures)]
    equations, targets, pushes = [], [], []
    for side, z in zip(sides, state.z, strict=True):
        held, bent = np.flatnonzero(side.held), np.flatnonzero(~side.held)
        spread = side.frame.spread(side.noise)
        equations.append(side.rows[held])
        targets.append(columns(-side.frame(z)[held], spread[held]))
        pushes.append(side.stiffness[:, None] * columns(side.frame(side.slip)[bent], spread[bent]))
        if len(bent):
            roots.append(mx.scale_rows(np.sqrt(side.stiffness), side.rows[bent]))
            g += side.rows[bent].T @ pushes[-1]
    if not all(np.isfinite(mx.row_norms(root)).all() for root in roots):
        return None
    matrix = mx.stack(equations)
    lengths = np.maximum(mx.row_norms(matrix), 1e-9)
    grain = (
        max(float(np.median(r.grain)) for b in model.blocks if not b.is_sum for r in b.all_rows())
        if not model.is_smooth
        else 1.0
    )
    # Away from the solution of a curved program, true zeros are as large as the distance to it.
    cuts = Cuts(
        min(100 * EPS * grain, 1e-8), max(0.03 * math.sqrt(residual) * model.is_curved, 100 * EPS)
    )
    move = solve_saddle(
        mx.stack(roots),
        mx.scale_rows(1 / lengths, matrix),
        g,
        np.vstack(targets) / lengths[:, None],
        model.chart.rank,
        cuts,
    )
    changes, start = [], 0
    for side, push in zip(sides, pushes, strict=True):
        change, stop = np.empty((len(side.held), 1 + _SAMPLES)), start + int(side.held.sum())
        change[side.held] = move.dy[start:stop] / lengths[start:stop, None]
        bent = np.flatnonzero(~side.held)
        change[bent] = push + side.stiffness[:, None] * (side.rows[bent] @ move.dx)
        changes.append(side.frame.adjoint(change))
        start = stop
    return move, changes, _blur(g, noise) + float(np.linalg.norm(mx.rms(np.vstack(targets)[:, 1:])))


def _blur(g: Array, noise: float) -> float:
    return noise + float(np.linalg.norm(mx.rms(g[:, 1:])))


def _error(
    state: State,
    sides: list[_Side],
    move: Move,
    changes: list[Array],
    y_noise: list[Array],
    noise: float,
) -> float:
    """The worst of the optimality conditions and of the next step, in units of its own noise."""
    # A least-squares solve spreads the noise of the rows that it holds over all of them.
    shared = max(mx.largest(side.frame.spread(side.noise)[side.held]) for side in sides)
    x_noise = mx.largest(mx.rms(move.dx[:, 1:])) + EPS * state.extent
    top = max(map(mx.largest, y_noise))
    errors = [
        move.unexplained / noise,
        mx.largest(move.dx[:, 0]) / x_noise,
        *(mx.largest(s.slip / mx.nonzero(s.noise + shared + ~s.firm * noise)) for s in sides),
        *(mx.largest(change[:, 0]) / (top + shared) for change in changes),
    ]
    return float(np.max(errors))
