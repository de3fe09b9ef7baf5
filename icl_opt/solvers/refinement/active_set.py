"""From a solver's guess to a point that meets the optimality conditions to rounding.

Newton's method solves the conditions on the active set that the guess suggests. Where a step would
take a row across its kink, or a multiplier out of its range, it stops there and the active set
changes, as in a parametric active-set method (Ferreau, Bock and Diehl, International Journal of
Robust and Nonlinear Control 18, 2008). The first few changes are made in blocks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from icl_opt.atoms import SQUARE, Kink, LogDet
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess, State
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers import kkt
from icl_opt.solvers.refinement.crossover import crossover
from icl_opt.solvers.refinement.multipliers import lost_in_check
from icl_opt.solvers.refinement.step import Move, Stepper
from icl_opt.tolerances import CONFLICT, CURVED_ZERO, EPS, SOLVER, SURELY_NONZERO, SURELY_ZERO

# So many changes of the active set may each switch every row that asks for it.
_BOLD = 6
# Near a solution, one change in so many is left to the simplex method.
_PATIENCE = 3
# So many steps in a row may fail to bring the conditions closer.
_STALLS = 4
# An active set that comes up more often than this is part of a cycle.
_VISITS = 3
# Once an answer passes, the search for a better one stops at this many steps.
_SPARE = 3
# Newton's method has this many steps for one active set.
_STEPS = 40


# Gives the `floor` of the check at a point.
Floor = Callable[[Array], Array | float]


class Refined(NamedTuple):
    """A point and multipliers that pass the check, with the last `Move`'s estimates of noise."""

    x: Array
    ys: list[Array]
    y_noise: list[Array]
    errors: Array
    null: Array


class Contradiction(NamedTuple):
    """A candidate for a Farkas certificate."""

    x: Array
    ys: list[Array]


class _ActiveSet:
    """The multipliers of all blocks in one vector, and the side of its kink that each row is on.

    Attributes:
        sides: −1 or 1 for a row whose multiplier is at its low or high end, and otherwise 0.
    """

    def __init__(self, state: State, guess: Guess) -> None:
        blocks = state.program.blocks
        self.ends = np.cumsum([len(block.rows) for block in blocks])[:-1]
        ranges = [b.atom if isinstance(b.atom, Kink) else Kink.zero(len(b.rows)) for b in blocks]
        self.low = np.concatenate([kink.low for kink in ranges])
        self.high = np.concatenate([kink.high for kink in ranges])
        counts = [len(block.rows) for block in blocks]
        self.kinked = np.repeat([not (b.atom.curved or b.is_sum) for b in blocks], counts)
        y, z = np.clip(np.concatenate(guess.ys), self.low, self.high), np.concatenate(state.z)
        if guess.held is None:
            u = y + np.minimum(1.0, self.high - self.low) * z
            held = (self.low < u) & (u < self.high)
            upper = u >= self.high
        else:
            held = np.concatenate(guess.held) | ((self.low < y) & (y < self.high))
            upper = y == self.high
        self.sides = np.where(held | np.isinf(self.low), 0, np.where(upper, 1, -1)) * self.kinked
        self.y = self.at_ends(y)

    def split(self, values: Array) -> list[Array]:
        return np.split(values, self.ends)

    @property
    def held(self) -> Array:
        return self.kinked & (self.sides == 0)

    def at_ends(self, y: Array) -> Array:
        y = np.clip(y, self.low, self.high)
        return np.where(self.sides > 0, self.high, np.where(self.sides < 0, self.low, y))

    def snapped(self, y: Array, noise: Array) -> Array:
        """The multipliers, with those that are within `noise` of an end or of 0 put there."""
        y = np.where(np.abs(y) <= noise, 0.0, y)
        near = np.where(y - self.low <= self.high - y, self.low, self.high)
        return self.at_ends(np.where(np.abs(y - near) <= noise, near, y))

    def idle(self, z: Array, noise: Array) -> Array:
        """The held rows that would be optimal as they are, on one side of their kink."""
        ends = np.where(z > 0, self.high, self.low)
        return self.held & (np.abs(z) > SURELY_ZERO * noise) & (self.y == ends)

    def dual_steps(self, dy: Array) -> Array:
        """How far along `dy` each multiplier reaches an end of its range."""
        room = np.where(dy > 0, self.high - self.y, self.y - self.low)
        return np.where(self.held & (dy != 0), room / mx.nonzero(np.abs(dy)), np.inf)

    def primal_steps(self, z: Array, dz: Array) -> Array:
        """How far along `dz` each row that is not held reaches its kink."""
        closing = -self.sides * dz
        return np.where(closing > 0, np.maximum(self.sides * z, 0) / mx.nonzero(closing), np.inf)

    def switch(self, rows: Array, dy: Array) -> None:
        """Hold those of `rows` that were not held, and release the others the way `dy` goes."""
        self.sides = np.where(rows, np.where(self.sides, 0, np.sign(dy)), self.sides).astype(int)
        self.y = self.at_ends(self.y)


def refine(
    program: Program, guess: Guess, pivots: int, floor: Floor
) -> Refined | Contradiction | Guess:
    """The solution near `guess`, if it is found within so many changes of the active set; or else
    the last point at which Newton's method came to rest, which has not passed the check."""
    state = State(program, guess.x)
    if not program.blocks:
        return Refined(guess.x, [], [], np.zeros((len(guess.x), 1)), guess.x)
    active, stepper = _ActiveSet(state, guess), Stepper()
    stepper.is_blunt = not np.any(floor(guess.x))
    quadratic = not program.is_curved and all(term.atom == SQUARE for term in program.terms)
    # A dense factorization shares out the rounding by itself.
    entries = sum(rows.main.size * rows.columns**2 for rows in program.all_rows())
    is_sparse = quadratic and not kkt.suits_dense(program.width, entries)
    found, fresh, changes, steps, stalls, best = None, True, 0, 0, 0, np.inf
    bold, calm, spare, reserve = True, False, -1, None
    visits: Counter[bytes] = Counter()
    while steps < _STEPS and stalls <= _STALLS and changes <= pivots:
        time_left()
        held = active.split(active.held)
        move = stepper.step(state, active.split(active.y), held, fresh=fresh, calm=calm)
        if move is None:
            break
        if found is not None:  # this close to the solution, the noise is seen for what it is
            y_noise = np.maximum(np.concatenate(found.y_noise), move.y_noise)
            found = found._replace(y_noise=active.split(y_noise))
        x_noise, y_noise = SURELY_ZERO * mx.rms(move.errors), SURELY_ZERO * move.y_noise
        length = _inside_domains(state, held, move.dx)
        dx, dy = length * move.dx, length * (move.y - active.y)
        # What the step's own rounding leaves of a true zero is no number.
        x_dust = SURELY_NONZERO * EPS * mx.largest(dx)
        y_dust = SURELY_NONZERO * EPS * mx.largest(dy)
        x = mx.chopped(state.x + dx, np.minimum(x_noise + EPS * np.abs(dx), x_dust))
        trial, y = State(program, x), active.y + dy

        z, new = np.concatenate(state.z), np.concatenate(trial.z)
        crossed = active.sides * new < -SURELY_ZERO * np.concatenate(trial.z_noise)
        outside = active.held & ((y < active.low) | (y > active.high))
        slipped = outside & (np.abs(y - np.clip(y, active.low, active.high)) > y_noise)
        settled, slipped = not slipped.any(), outside if calm else slipped
        small = mx.largest(dx) <= 1e-4 * mx.largest(x) and mx.largest(dy) <= 1e-4 * mx.largest(y)
        # Far along a ray, the rounding in the point is enough to hide that the cost still falls.
        falling = move.descent is not None and not stepper.is_blunt
        # On an exponential tail the conditions hold to rounding long before Newton's method stops.
        arrived = quadratic or mx.largest(dx) <= CONFLICT * mx.largest(x_noise)
        if not quadratic:
            move = move._replace(errors=np.column_stack([move.errors, dx]))
        if tried := length == 1 and (small or steps > 0) and settled and not falling and arrived:
            cleaned = mx.chopped(x, x_noise), active.snapped(y, y_noise)
            error, answer = _judged(program, floor, active, move, x, *cleaned)
            if error <= check.ROUNDING and _is_spoiled(program, floor, answer, x):
                other = _judged(program, floor, active, move, x, x, cleaned[1])
                error, answer = other if other[0] <= check.ROUNDING else (error, answer)
            if error > check.ROUNDING and is_sparse and move.farkas is None:
                fair = _shared(program, active, move, *cleaned)
                error, answer = _judged(program, floor, active, move, x, *fair)
            if error > check.ROUNDING and not (crossed.any() or slipped.any()):
                rough = active.snapped(y, np.minimum(y_noise, y_dust))
                options = (x, cleaned[1]), (cleaned[0], rough), (x, rough)
                error, answer = min(
                    (_judged(program, floor, active, move, x, *option) for option in options),
                    key=lambda pair: max(pair[0], check.ROUNDING),
                )
            if error <= check.ROUNDING:
                # The step counts as an error, so one that is beyond the noise is worth another.
                is_sharp = error <= 2 * EPS and (quadratic or mx.largest(dx) <= mx.largest(x_noise))
                if found is not None or (is_sharp and not stepper.is_blunt):
                    return with_check_noise(program, answer)
                found, spare = answer, _SPARE
            elif not crossed.any():
                guess = Guess(x, answer.ys)

        elif length == 1 and not crossed.any() and np.any(floor(x)):
            # The multipliers that still want a change may weigh nothing beside the floor.
            error, answer = _judged(program, floor, active, move, x, x, active.snapped(y, 0 * y))
            reserve = answer if error <= check.ROUNDING else reserve

        # Chasing rounding would only stir up more of it.
        calm = (
            calm
            or stalls > 1
            or (tried and found is None and mx.largest(dx) <= mx.largest(x_noise))
        )
        spare -= 1
        if not spare:
            break
        idle = active.idle(z, np.concatenate(state.z_noise))
        is_stuck = move.farkas is not None or move.descent is not None
        is_due = quadratic and changes % _PATIENCE == _PATIENCE - 1 and move.distance < 1e-4
        turn = None
        if found is None and is_due and (is_stuck or crossed.any() or slipped.any()):
            base, ys = (trial, y) if small else (state, active.y)
            sides, falls = active.split(active.sides), move.descent is not None
            turn = crossover(base, active.split(active.at_ends(ys)), sides, falls)
        if turn is not None:
            state, calm = State(program, turn.x), move.distance < SOLVER
            active = _ActiveSet(state, turn)
        elif found is None and bold and move.farkas is not None and idle.any():
            # Too many rows were held at once.
            active.switch(idle, z)
            bold = False
        elif found is None and (crossed.any() or slipped.any()):
            lengths = np.where(crossed, np.minimum(active.primal_steps(z, new - z), 1), np.inf)
            limits = np.where(slipped, active.dual_steps(dy), np.inf)
            if crossed.any():  # a multiplier that is at its end already can wait
                limits[limits == 0] = np.inf
            lengths = np.minimum(lengths, limits)
            length = float(lengths.min())
            state = State(program, state.x + length * dx) if crossed.any() else trial
            active.y = active.y + length * dy
            all_at_once = bold and changes < _BOLD and move.descent is None and move.farkas is None
            active.switch(np.isfinite(lengths) if all_at_once else _first(lengths, new - z, dy), dy)
        else:
            fresh = not quadratic and not mx.largest(dx) <= 1e-7 * min(mx.largest(x), 1.0)
            fresh |= program.is_curved or not all(
                t.atom.strict or t.atom.fades for t in program.terms
            )
            fresh |= _is_near_edge(state, dx)
            state = trial
            active.y = active.snapped(y, np.minimum(y_noise + EPS * np.abs(dy), y_dust))
            stalls, best = (
                (0, move.distance)
                if move.distance < (0.7 if quadratic else 0.95) * best
                else (stalls + 1, best)
            )
            stalls *= arrived or move.distance > SOLVER**0.5
            steps += 1
            if found is not None or (move.farkas is None and move.descent is None):
                continue
            if not quadratic and not small and not stalls:  # Newton's method is still on its way
                continue
            if stepper.is_blunt:
                stepper.is_blunt, fresh, stalls = False, True, 0
                continue
            if move.farkas is not None:
                lengths = active.dual_steps(move.farkas)
                if np.isinf(lengths).all():
                    pairs = zip(program.blocks, active.split(move.farkas), strict=True)
                    ys = [y for block, y in pairs if block.atom.is_constraint]
                    if check.proves_empty(program.with_blocks(program.constraints), state.x, ys):
                        return Contradiction(state.x, active.split(move.farkas))
                    continue
                active.y = active.y + lengths.min() * move.farkas
                active.switch(_first(lengths, move.farkas, move.farkas), move.farkas)
            else:
                assert move.descent is not None
                slopes = _slopes(state, move.descent)
                lengths = active.primal_steps(new, slopes)
                if np.isinf(lengths).all():
                    continue
                state = State(program, state.x + lengths.min() * move.descent)
                active.switch(_first(lengths, slopes, slopes), slopes)
        visits[active.sides.tobytes()] += 1
        if visits[active.sides.tobytes()] > _VISITS:
            break
        fresh, changes, steps, stalls, best = True, changes + 1, 0, 0, np.inf
    found = found or reserve
    return guess if found is None else with_check_noise(program, found)


def _is_near_edge(state: State, dx: Array) -> bool:
    """Whether a step, however short, changes the curvature of an argument that must be positive."""
    terms = (each for index in range(len(state.z)) for each in state.terms(index))
    return any(
        term.atom.restricted and np.any(np.abs(term.rows.linear(dx)) > CURVED_ZERO * z)
        for term, z, _ in terms
    )


def _judged(
    program: Program, floor: Floor, active: _ActiveSet, move: Move, end: Array, x: Array, y: Array
) -> tuple[float, Refined]:
    """The check's verdict on x, which is the `end` of the move with some entries set to 0."""
    errors = move.errors + (x - end)[:, None]
    ys = [b.atom.project(part) for b, part in zip(program.blocks, active.split(y), strict=True)]
    answer = Refined(x, ys, active.split(move.y_noise), errors, move.null)
    return check.optimality(program, x, ys, floor(x)), answer


def _is_spoiled(program: Program, floor: Floor, cleaned: Refined, end: Array) -> bool:
    """Whether setting entries of `end` to 0 has cost digits that only the allowance for computed
    rows hides from the check. Such an entry was within its noise, and yet was needed."""
    if np.array_equal(cleaned.x, end) or all(rows.bare is rows for rows in program.all_rows()):
        return False
    bare = program.with_rows(lambda rows: rows.bare)
    after = check.optimality(bare, cleaned.x, cleaned.ys, floor(end))
    return after > check.ROUNDING and after > SURELY_ZERO * check.optimality(
        bare, end, cleaned.ys, floor(end)
    )


def _shared(
    program: Program, active: _ActiveSet, move: Move, x: Array, y: Array
) -> tuple[Array, Array]:
    """The point and multipliers of a quadratic program, with its tight rows and its gradient as
    near to 0 as each one's terms ask."""
    state, ys = State(program, x), active.split(y)
    rows = mx.stack([mx.sparse(block.rows.matrix) for block in program.blocks])
    z, noise = np.concatenate(state.z), np.concatenate(state.z_noise)
    near = active.sides * z <= SURELY_ZERO * (noise + mx.rms(rows @ move.errors))
    tight = np.flatnonzero(active.kinked & near)
    loose = np.flatnonzero(active.kinked & (active.low < y) & (y < active.high))
    root = mx.sparse(kkt.Hessian(state.curvatures(ys), len(x)).root)
    matrix = sp.block_array([[rows[tight], None], [root.T @ root, rows[loose].T]])
    gradient, terms = check.lagrangian_gradient(program, x, ys)
    residuals, sizes = np.append(z[tight], gradient), np.append(noise[tight] / EPS, terms)
    values, y = kkt.shared(matrix, residuals, sizes, np.append(x, y[loose])), y.copy()
    y[loose] = values[len(x) :]
    return values[: len(x)], y


def with_check_noise(program: Program, answer: Refined) -> Refined:
    """A row's multiplier that the check cannot tell from 0 is noise, whatever the samples say."""
    least = lost_in_check(State(program, answer.x), answer.ys)
    return answer._replace(y_noise=list(map(np.maximum, answer.y_noise, least)))


def _first(lengths: Array, dz: Array, dy: Array) -> Array:
    """The row that stops a step first; among ties, the one that changes fastest."""
    speeds = np.where(lengths <= lengths.min(), np.abs(dz) + np.abs(dy), -1.0)
    return np.arange(len(lengths)) == speeds.argmax()


def _slopes(state: State, direction: Array) -> Array:
    """How each row changes along a direction, with 0 for what is only rounding."""
    parts = []
    for index, block in enumerate(state.program.blocks):
        rows = block.rows if block.is_sum else state.jacobian(index)
        parts.append(mx.chopped(rows.linear(direction), check.ROUNDING * rows.terms(direction)))
    return np.concatenate(parts)


def _inside_domains(state: State, held: list[Array], dx: Array) -> float:
    """The share of a step that keeps a hundredth of each argument that must be positive.

    A term of a slack constraint may go all the way to the edge, if it is finite there.
    """
    length = 1.0
    for index, block in enumerate(state.program.blocks):
        for term, z, _ in state.terms(index):
            if term.atom.restricted:
                falls = -term.rows.linear(dx)
                firm = term.pull(1.0 * held[index]) > 0
                firm |= block.is_sum | np.isinf(term.atom.value(np.zeros(len(z))))
                stops = (falls > 0) & firm.repeat(term.atom.width)
                length = np.min(0.99 * z / mx.nonzero(falls), where=stops, initial=length)
    for term in state.program.terms:
        while isinstance(term.atom, LogDet) and length > EPS:
            if np.isfinite(term.atom.value(term.rows.at(state.x + length * dx / 0.99))).all():
                break
            length /= 2
    return float(length)
