"""Proving that a program has no minimizer, by a direction along which it keeps falling."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from icl_opt.errors import no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.solvers import backend
from icl_opt.solvers.model import Model
from icl_opt.solvers.newton import Guess
from icl_opt.solvers.state import State, jacobian
from icl_opt.tolerances import ESCAPE

# Once descent has converged, a row that escapes is further out than this: exp(-12) is 6e-6.
_SATURATED = 12.0
# A direction of length 1 must move something by this much to count as going anywhere.
_MOVES = 1e-7


@dataclass(frozen=True)
class _Cone:
    """The directions d with `fixed @ d = 0` and `outward @ d ≥ 0`. The cost's slope is row 0.

    Attributes:
        fading: The outward rows along which the cost nears an asymptote.
        bottomless: Those along which it falls without bound.
        values: What the cost loses as each outward row goes to infinity.
    """

    fixed: Matrix
    outward: Matrix
    fading: Array
    bottomless: Array
    values: Array


def refuse_escape(model: Model, guess: Guess, converged: bool) -> None:
    """Raise `NoMinimizerError` if the cost keeps falling along a ray from near `guess`."""
    if model.size > 3000 or not np.isfinite(guess.x).all():
        return
    state = State(model, guess.x)
    cone = _cone(state, guess.ys, converged)
    free = _null_space(cone.fixed)
    if not len(free):
        return
    outward = mx.dense(cone.outward @ free.T)
    gains = [cone.fading] if converged else [np.arange(len(outward)) == 0, cone.fading]
    for gain in gains:
        direction = _direction(outward, gain, free @ guess.x)
        if direction is not None:
            moved = outward @ direction > _MOVES
            if moved[0] or np.any(moved & cone.bottomless):
                raise no_minimizer(-math.inf)
            cost = model.cost(guess.x) - model.cost_unit * cone.values[moved].sum()
            # The rest of an exponential tail is below the cancellation in the sum.
            vanished = abs(cost) <= 1e-11 * model.cost_unit * state.extent
            raise no_minimizer(model.program.value(0.0 if vanished else cost))


def _cone(state: State, ys: list[Array], converged: bool) -> _Cone:
    size = len(state.x)
    fixed, outward, facts = [np.zeros((0, size))], [], []
    slope, magnitude = np.zeros(size), 0.0

    def lean(rows: Matrix, fading: Array | bool, bottomless: bool, values: Array | float) -> None:
        outward.append(rows)
        count = rows.shape[0]
        facts.append([np.broadcast_to(fact, count) for fact in (fading, bottomless, values)])

    for index, block in enumerate(state.model.blocks):
        slopes, bulk = [], block.rows.norms
        y = ys[index] * (ys[index] > 1e-6)
        for term, z, _ in state.terms(index):
            atom, tail = term.atom, term.atom.asymptote(z)
            slopes.append(tail.slope)
            bulk = bulk + term.chain(np.abs(tail.slope)) @ term.rows.norms
            rows = tail.outward(term.rows.matrix)
            rows = mx.scale_rows(1 / mx.nonzero(mx.row_norms(rows)), rows)
            fixed.append(tail.fixed(term.rows.matrix) / (mx.largest(term.rows.norms) or 1.0))
            free = np.ones(rows.shape[0], dtype=bool)
            if converged and atom.fades and atom.degree is None:
                free = tail.outward(z) > _SATURATED
                fixed.append(rows[np.flatnonzero(~free)])
            weights = np.repeat(term.pull(y), atom.width)[free] if atom.fades else 0.0
            inverse = block.is_sum and atom.restricted and atom.fades and not atom.bottomless
            values = weights * atom.value(z)[free] if inverse else 0.0
            # A constraint's multiplier shows that it holds the cost up only once it has settled.
            fading = (np.asarray(weights) > 0) & (block.is_sum or converged)
            lean(rows[np.flatnonzero(free)], fading, atom.bottomless and block.is_sum, values)
        rows = jacobian(block, slopes)
        tail = block.atom.asymptote(state.z[index])
        unit = mx.scale_rows(1 / mx.nonzero(bulk), rows)
        fixed.append(tail.fixed(unit))
        lean(tail.outward(unit), False, False, 0.0)
        slope += rows.T @ tail.slope
        magnitude += float(bulk @ np.abs(tail.slope))
    outward.insert(0, -slope[None, :] / (magnitude or 1.0))
    facts.insert(0, [np.zeros(1, dtype=bool), np.zeros(1, dtype=bool), np.zeros(1)])
    fading, bottomless, values = (np.concatenate(column) for column in zip(*facts, strict=True))
    return _Cone(mx.stack(fixed), mx.stack(outward), fading, bottomless, values)


def _null_space(rows: Matrix) -> Array:
    _, values, right = mx.svd(mx.shortened(rows), full=True)
    return right[int((values > ESCAPE * max(mx.largest(values), 1.0)).sum()) :]


def _direction(outward: Array, gain: Array, hint: Array) -> Array | None:
    """A checked direction that moves no row inward, and some row of `gain` outward."""

    # A direction that moves no row at all would lend its length to one that moves them wrongly.
    idle = _null_space(outward)

    def checked(direction: Array) -> Array | None:
        length = np.linalg.norm(direction)
        direction = direction - idle.T @ (idle @ direction)
        if np.linalg.norm(direction) <= _MOVES * length:
            return None
        direction = direction / (np.linalg.norm(direction) or 1.0)
        moves = outward @ direction
        return direction if moves.min() >= -ESCAPE and moves[gain].max() > _MOVES else None

    if mx.largest(outward[gain]) <= _MOVES:
        return None
    if (direction := checked(hint)) is not None:
        return direction
    result = backend.simplex(
        -outward[gain].mean(axis=0), A_ub=-outward, b_ub=np.zeros(len(outward)), bounds=(-1, 1)
    )
    if result.status != 0:
        return None
    if (direction := checked(result.x)) is not None:
        return direction
    # The solver tolerates small violations: make its tight rows exact, and see what is left.
    free = _null_space(outward[outward @ result.x < 1e-9])
    return checked(free.T @ (free @ result.x))
