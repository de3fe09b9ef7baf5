"""From a solver's guess to a point that meets the optimality conditions to rounding.

Newton's method solves the conditions on the active set that the guess suggests. Where a step would
take a row across its kink, or a multiplier out of its range, it stops there and the active set
changes, as in a parametric active-set method (Ferreau, Bock and Diehl, International Journal of
Robust and Nonlinear Control 18, 2008). The first few changes are made in blocks.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from icl_opt.atoms import SQUARE, LogDet
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers import kkt
from icl_opt.solvers.engines.effort import afford
from icl_opt.solvers.refinement.crossover import crossover
from icl_opt.solvers.refinement.sides import ActiveSet
from icl_opt.solvers.refinement.step import Move, Stepper
from icl_opt.tolerances import (
    CONFLICT,
    EPS,
    MAX_MAGNITUDE,
    SOLVER,
    SURELY_NONZERO,
    SURELY_ZERO,
)

# So many changes of the active set may each switch every row that asks for it.
_BLOCK_CHANGES = 6
# Near a solution, one change in so many is left to the simplex method.
_PATIENCE = 3
# So many steps in a row may fail to bring the conditions closer.
_STALLS = 4
# An active set that comes up more often than this is part of a cycle.
_VISITS = 3
# Once an answer passes, the search for a better one stops at this many steps.
_EXTRA_STEPS = 3
# Newton's method has this many steps for one active set.
_STEPS = 40
# Within this share of the solution's size, its active set is worth a test.
_NEAR = 1e-4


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


class Trial(NamedTuple):
    """Where a step leads, before any change of the active set.

    Attributes:
        is_whole: Whether the step was taken in full, and not cut short by the edge of a domain.
        x_noise: The error of each entry of x, and `y_noise` that of each multiplier.
        crossed: The rows that it takes across their kinks.
        slipped: The held rows whose multipliers it takes out of their ranges.
        is_dual_feasible: Whether no multiplier leaves its range by more than its error.
    """

    move: Move
    is_whole: bool
    dx: Array
    dy: Array
    state: State
    y: Array
    x_noise: Array
    y_noise: Array
    crossed: Array
    slipped: Array
    is_dual_feasible: bool

    @property
    def is_short(self) -> bool:
        pairs = (self.dx, self.state.x), (self.dy, self.y)
        return all(mx.largest(step) <= _NEAR * mx.largest(end) for step, end in pairs)

    @property
    def is_noise(self) -> bool:
        return mx.largest(self.dx) <= mx.largest(self.x_noise)

    @property
    def is_blocked(self) -> bool:
        return bool(self.crossed.any() or self.slipped.any())

    @property
    def y_rounding(self) -> float:
        """The error that the step's own arithmetic leaves in a multiplier."""
        return SURELY_NONZERO * EPS * mx.largest(self.dy)


class Refinement:
    """The state of the method for one program.

    Attributes:
        guess: The last point at which Newton's method stopped, though it did not pass the check.
        found: The latest answer that passed.
    """

    def __init__(self, program: Program, guess: Guess) -> None:
        self.program, self.guess, self.state = program, guess, State(program, guess.x)
        self.active = ActiveSet(self.state, guess)
        self.found: Refined | None = None
        self._reserve: Refined | None = None
        self._stepper = Stepper(truncates=program.metric is None)
        self._is_quadratic = not program.is_curved and all(t.atom == SQUARE for t in program.terms)
        self._changes, self._in_blocks, self._skips_noise = 0, True, False
        self._restart()

    def _restart(self) -> None:
        """Begin Newton's method afresh, on a new active set."""
        self._is_fresh, self._steps, self._stalls, self._best = True, 0, 0, np.inf

    def run(self, pivots: int) -> Refined | Contradiction | Guess:
        visits: Counter[bytes] = Counter()
        extra_steps = 0
        while self._steps < _STEPS and self._stalls <= _STALLS and self._changes <= pivots:
            if not afford() or (trial := self.step()) is None or self.is_finished(trial):
                break
            if (extra_steps := extra_steps + (self.found is not None)) == _EXTRA_STEPS:
                break
            if self.found is not None or not self.change_active_set(trial):
                self.accept(trial)
                if not self._needs_ray(trial):
                    continue
                if not self.follow_ray(trial.move):
                    if (contradiction := self._contradiction(trial.move)) is not None:
                        return contradiction
                    continue
            visits[self.active.sides.tobytes()] += 1
            if visits[self.active.sides.tobytes()] > _VISITS:
                break
            self._changes += 1
            self._restart()
        return self.found or self._reserve or self.guess

    def step(self) -> Trial | None:
        """Newton's step on the active set; `None` where a derivative is not finite, or where
        the curvature has underflowed and the step's square would overflow."""
        state, active, held = self.state, self.active, self.active.split(self.active.held)
        move = self._stepper.step(
            state, active.split(active.y), held, fresh=self._is_fresh, skips_noise=self._skips_noise
        )
        if move is None or mx.largest(move.dx) > MAX_MAGNITUDE:
            return None
        if self.found is not None:  # this close to the solution, the noise is seen for what it is
            y_noise = np.maximum(np.concatenate(self.found.y_noise), move.y_noise)
            self.found = self.found._replace(y_noise=active.split(y_noise))
        x_noise, y_noise = SURELY_ZERO * mx.rms(move.errors), SURELY_ZERO * move.y_noise
        length = _inside_domains(state, held, move.dx)
        dx, dy = length * move.dx, length * (move.y - active.y)
        # Set to zero the entries that are smaller than the step's rounding error.
        rounding = np.minimum(x_noise + EPS * np.abs(dx), SURELY_NONZERO * EPS * mx.largest(dx))
        end, y = State(self.program, mx.chopped(state.x + dx, rounding)), active.y + dy
        crossed = active.sides * np.concatenate(end.z) < -SURELY_ZERO * np.concatenate(end.z_noise)
        excess = active.held * np.abs(y - np.clip(y, active.low, active.high))
        slipped = excess > (0.0 if self._skips_noise else y_noise)
        if not self._is_quadratic:  # the step counts among the errors
            move = move._replace(errors=np.column_stack([move.errors, dx]))
        facts = x_noise, y_noise, crossed, slipped, not np.any(excess > y_noise)
        return Trial(move, length == 1, dx, dy, end, y, *facts)

    def _has_converged(self, trial: Trial) -> bool:
        """On an exponential tail the conditions hold to rounding long before the steps shrink."""
        return self._is_quadratic or mx.largest(trial.dx) <= CONFLICT * mx.largest(trial.x_noise)

    def is_finished(self, trial: Trial) -> bool:
        """Whether to stop. The end of a step that may be the solution is checked first."""
        # Far along a ray, the rounding in the point is enough to hide that the cost still falls.
        is_falling = trial.move.descent is not None and not self._stepper.truncates
        is_near = (
            trial.is_whole and (trial.is_short or self._steps > 0) and self._has_converged(trial)
        )
        if is_near and trial.is_dual_feasible and not is_falling:
            residual, answer = self._best_rounding(trial)
            if residual <= check.ROUNDING:
                is_sharp = residual <= 2 * EPS and (self._is_quadratic or trial.is_noise)
                is_last = self.found is not None or (is_sharp and not self._stepper.truncates)
                self.found = answer
                if is_last:
                    return True
            elif not trial.crossed.any():
                self.guess = Guess(trial.state.x, answer.ys)
            self._skips_noise |= self.found is None and trial.is_noise
        elif trial.is_whole and not trial.crossed.any() and self.program.metric is not None:
            # The multipliers that still want a change may weigh nothing in a distance.
            y = self.active.rounded(trial.y, 0 * trial.y)
            residual, answer = self._checked(trial, trial.state.x, y)
            self._reserve = answer if residual <= check.ROUNDING else self._reserve
        self._skips_noise |= self._stalls > 1
        return False

    def _checked(self, trial: Trial, x: Array, y: Array) -> tuple[float, Refined]:
        """The residual at x, which is the end of the step with some entries set to 0."""
        move, split = trial.move, self.active.split
        ys = [b.atom.project(part) for b, part in zip(self.program.blocks, split(y), strict=True)]
        errors = move.errors + (x - trial.state.x)[:, None]
        answer = Refined(x, ys, split(move.y_noise), errors, move.null)
        return check.optimality(self.program, x, ys), answer

    def _best_rounding(self, trial: Trial) -> tuple[float, Refined]:
        """The end of the step, with those entries set to 0 that let it pass the check."""
        program, end = self.program, trial.state.x
        x, y = mx.chopped(end, trial.x_noise), self.active.rounded(trial.y, trial.y_noise)
        best = self._checked(trial, x, y)
        if best[0] <= check.ROUNDING:
            return best
        entries = sum(rows.main.size for rows in program.all_rows())
        # Dense squares give every column large terms, and would make this step a slow one.
        is_dense = bool(program.terms) and kkt.suits_dense(program.width, entries)
        if self._is_quadratic and not is_dense and trial.move.farkas is None:
            best = self._checked(trial, *_shared(program, self.active, trial.move, x, y))
        if best[0] <= check.ROUNDING or trial.is_blocked:
            return best
        rough = self.active.rounded(trial.y, np.minimum(trial.y_noise, trial.y_rounding))
        options = (self._checked(trial, *pair) for pair in ((end, y), (x, rough), (end, rough)))
        return min(options, key=lambda pair: max(pair[0], check.ROUNDING))

    def change_active_set(self, trial: Trial) -> bool:
        """Make the change that the step asks for, if it asks for one."""
        move, active = trial.move, self.active
        has_ray = move.farkas is not None or move.descent is not None
        is_due = self._is_quadratic and self._changes % _PATIENCE == _PATIENCE - 1
        if is_due and move.distance < _NEAR and (has_ray or trial.is_blocked):
            state, y = (trial.state, trial.y) if trial.is_short else (self.state, active.y)
            ys, sides = active.split(active.at_ends(y)), active.split(active.sides)
            if (vertex := crossover(state, ys, sides, move.descent is not None)) is not None:
                self.state = State(self.program, vertex.x)
                self._skips_noise = move.distance < SOLVER
                self.active = ActiveSet(self.state, vertex)
                return True
        z = np.concatenate(self.state.z)
        idle = active.idle(z, np.concatenate(self.state.z_noise))
        if self._in_blocks and move.farkas is not None and idle.any():  # too many rows were held
            active.switch(idle, z)
            self._in_blocks = False
            return True
        if trial.is_blocked:
            self._pivot(trial, self._in_blocks and self._changes < _BLOCK_CHANGES and not has_ray)
        return trial.is_blocked

    def _pivot(self, trial: Trial, all_at_once: bool) -> None:
        """Go as far as the first row or multiplier that stops the step, and switch that."""
        active, z = self.active, np.concatenate(self.state.z)
        dz, is_crossed = np.concatenate(trial.state.z) - z, trial.crossed.any()
        lengths = np.where(trial.crossed, np.minimum(active.primal_steps(z, dz), 1), np.inf)
        limits = np.where(trial.slipped, active.dual_steps(trial.dy), np.inf)
        if is_crossed:  # a multiplier that is at its end already can wait
            limits[limits == 0] = np.inf
        lengths = np.minimum(lengths, limits)
        length = float(lengths.min())
        self.state = (
            State(self.program, self.state.x + length * trial.dx) if is_crossed else trial.state
        )
        active.y = active.y + length * trial.dy
        active.switch(
            np.isfinite(lengths) if all_at_once else _first(lengths, dz, trial.dy), trial.dy
        )

    def accept(self, trial: Trial) -> None:
        """Take the whole step, and note whether it has brought the conditions closer."""
        distance, self._is_fresh = trial.move.distance, not self._is_quadratic
        rounding = np.minimum(trial.y_noise + EPS * np.abs(trial.dy), trial.y_rounding)
        self.state, self.active.y = trial.state, self.active.rounded(trial.y, rounding)
        self._steps, self._stalls = self._steps + 1, self._stalls + 1
        if distance < (0.7 if self._is_quadratic else 0.95) * self._best:
            self._stalls, self._best = 0, distance
        if distance <= SOLVER**0.5 and not self._has_converged(trial):
            self._stalls = 0

    def _needs_ray(self, trial: Trial) -> bool:
        """Whether the system has no solution, and Newton's method has done what it can."""
        if self.found is not None or (trial.move.farkas is None and trial.move.descent is None):
            return False
        if not (self._is_quadratic or trial.is_short or self._stalls):
            return False
        if self._stepper.truncates:  # the ray may be a direction that was taken for flat
            self._stepper.truncates, self._is_fresh, self._stalls = False, True, 0
            return False
        return True

    def follow_ray(self, move: Move) -> bool:
        """Go along a ray of the multipliers or of the point to the first kink, if there is one."""
        active = self.active
        if move.farkas is not None:
            rates, lengths = move.farkas, active.dual_steps(move.farkas)
        else:
            assert move.descent is not None
            rates = _slopes(self.state, move.descent)
            lengths = active.primal_steps(np.concatenate(self.state.z), rates)
        if np.isinf(lengths).all():
            return False
        if move.farkas is not None:
            active.y = active.y + lengths.min() * move.farkas
        else:
            self.state = State(self.program, self.state.x + lengths.min() * move.descent)
        active.switch(_first(lengths, rates, rates), rates)
        return True

    def _contradiction(self, move: Move) -> Contradiction | None:
        if move.farkas is None:
            return None
        rays = self.active.split(move.farkas)
        ys = [y for b, y in zip(self.program.blocks, rays, strict=True) if b.atom.is_constraint]
        is_proof = check.proves_empty(self.program.rules, self.state.x, ys)
        return Contradiction(self.state.x, rays) if is_proof else None


def refine(program: Program, guess: Guess, pivots: int) -> Refined | Contradiction | Guess:
    """The solution near `guess`, if it is found within so many changes of the active set; or else
    the last point at which Newton's method stopped, which has not passed the check."""
    if not program.blocks:
        return Refined(guess.x, [], [], np.zeros((len(guess.x), 1)), guess.x)
    return Refinement(program, guess).run(pivots)


def _shared(
    program: Program, active: ActiveSet, move: Move, x: Array, y: Array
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
