"""Finding the constraints that hold with equality on a whole set."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, stack_rows
from icl_opt.solvers import backend
from icl_opt.solvers.escape import refuse_escape
from icl_opt.solvers.faces import Conditions, conditions
from icl_opt.solvers.locate import Unpolished, search
from icl_opt.solvers.model import Model
from icl_opt.solvers.newton import Guess, compromise, residual
from icl_opt.solvers.polish import Solution
from icl_opt.solvers.state import State
from icl_opt.tolerances import EPS, NONZERO, SURELY_NONZERO, SURELY_ZERO

_EMPTY = "no point meets all the constraints."


def is_inside(model: Model, x: Array, room: float = 10 * SURELY_NONZERO) -> bool:
    """Whether x meets every constraint with more than `room` times its noise to spare."""
    with np.errstate(all="ignore"):
        state = State(model, x)
        return all(
            np.all(
                block.atom.margin(z)
                > room * state.z_noise(index).reshape(-1, block.atom.width).max(axis=1)
            )
            for index, (block, z) in enumerate(zip(model.blocks, state.z, strict=True))
            if block.atom.is_constraint
        )


def hidden_equalities(model: Model, solver: str | None, judge: Judge) -> Conditions | None:
    """A tighter description of the model's constraints; `None` if they have an interior.

    It loosens every constraint by s and minimizes s. A negative minimum shows an interior, and a
    positive one an empty set. At 0, the set is the face of that program.
    """
    if any(is_inside(model, x) for x in _likely_points(model)):
        return None

    loosened = model.with_margin()
    fades = any(term.atom.fades for term in model.terms)

    def enough(guess: Guess) -> bool:
        s = guess.x[-1]
        if fades and s > 1e-5 and 1e3 * residual(loosened, guess) * (1 + mx.largest(guess.x)) < s:
            raise InfeasibleError(_EMPTY)  # the least s may not be attained, and is not needed
        return is_inside(model, guess.x[:-1])

    try:
        solution = search(loosened, solver, enough)
    except Unpolished as failure:
        guess = failure.guess
        if guess is not None and guess.x[-1] > max(1e-5, 1e3 * residual(loosened, guess)):
            raise InfeasibleError(_EMPTY) from None
        _refuse_asymptote(loosened, guess)
        raise
    if solution is None:
        return None
    if solution.is_loose():
        _refuse_asymptote(loosened, Guess(solution.x, solution.ys))
    state, margin = solution.state, solution.x[-1:]
    noise = mx.rms(solution.errors[-1:]) + EPS * state.extent
    noise += sum(np.abs(y) @ state.z_noise(index) for index, y in enumerate(solution.ys))
    if judge.positive(-margin, noise, "the width of the set")[0]:
        return None
    if judge.positive(margin, noise, "the gap between constraints")[0]:
        raise InfeasibleError(_EMPTY)
    # The multipliers show at least one equality for certain, and a linear program may show all.
    result = None if model.is_curved else _linear(model, solution, judge)
    result = result or conditions(solution, judge)
    if not result.equations:
        raise SolverError("the constraints have no interior, and no equality explains it")
    return result


def _likely_points(model: Model) -> Iterator[Array]:
    """The origin, and a cheap guess at the middle of the set."""
    yield np.zeros(model.size)
    if model.size and not model.is_curved:
        matrix = mx.stack([block.rows.main for block in model.blocks])
        shift = np.concatenate([block.rows.shift for block in model.blocks])
        yield lsqr(matrix, -1 - shift, iter_lim=10)[0]
    elif model.terms:
        yield compromise(model).x


def _refuse_asymptote(loosened: Model, guess: Guess | None) -> None:
    """Constraints that are met only in the limit are not met."""
    with np.errstate(all="ignore"):
        if guess is None or guess.x[-1] < -1e-9 or residual(loosened, guess) > 1e-8:
            return
        try:
            refuse_escape(loosened, guess, converged=True)
        except NoMinimizerError:
            raise InfeasibleError(_EMPTY) from None


def _linear(model: Model, solution: Solution, judge: Judge) -> Conditions | None:
    """The hidden equalities of linear constraints, all at once, from a point that meets them."""
    rows = stack_rows([block.rows for block in model.blocks])
    slack, count = -rows.at(solution.x[:-1]), len(model.blocks)
    noise = np.concatenate([solution.noise(b.rows) for b in solution.model.blocks[:count]])
    noise = noise + abs(solution.x[-1])
    # A row that is nearly tight by accident does no harm, so begin with too many. The weighted
    # slack of those that turn out stuck is the same at every point, and so can be trusted.
    tight = np.flatnonzero(slack <= SURELY_NONZERO * noise)
    stuck, weights = _stuck(rows, tight)
    if weights @ slack[stuck] > SURELY_ZERO * (weights @ noise[stuck]):
        tight = np.flatnonzero(~judge.positive(slack, noise, "a slack"))
        stuck, _ = _stuck(rows, tight)
    if not len(stuck):
        return None
    ends = np.cumsum([len(block.rows) for block in model.blocks])
    masks = np.split(np.isin(np.arange(len(rows)), stuck), ends[:-1])
    result = Conditions(model.chart.units, settled=True)
    for block, hidden in zip(model.program.blocks, masks, strict=True):
        result.fix(block.rows, 1, Pick(len(hidden), np.flatnonzero(hidden)))
        result.blocks.append(block.take(np.flatnonzero(~hidden)))
    return result


def _stuck(rows: Rows, tight: Array) -> tuple[Array, Array]:
    """Those of the `tight` inequalities that no direction makes strict, and weights to show it.

    It gives none if the verdict on any of them cannot be checked.
    """
    matrix, grain = rows.main[tight], np.broadcast_to(rows.grain, len(rows))[tight]
    count, size = matrix.shape
    result = backend.simplex(
        np.append(np.zeros(size), -np.ones(count)),
        A_ub=sp.hstack([mx.sparse(matrix), sp.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    if result.status != 0:
        return tight[:0], np.zeros(0)
    stuck, direction = result.x[size:] < 0.5, result.x[:size]
    # Both verdicts need proof: a direction for the free rows, and weights that cancel the others.
    weights, held = -result.ineqlin.marginals[stuck], matrix[np.flatnonzero(stuck)]
    if np.linalg.norm(held.T @ weights) > NONZERO * EPS * np.linalg.norm(weights * grain[stuck]):
        left, values, _ = mx.svd(mx.dense(held))
        left = left[:, values > NONZERO * EPS * mx.largest(grain[stuck])]
        weights = weights - left @ (left.T @ weights)
    rounding = SURELY_NONZERO * EPS * grain[~stuck] * mx.largest(direction)
    if np.any(weights < 0.1) or np.any((matrix @ direction)[~stuck] > -rounding):
        return tight[:0], np.zeros(0)
    return tight[stuck], weights
