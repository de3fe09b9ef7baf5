"""Finding the constraints that hold with equality on a whole set."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Pick
from icl_opt.solvers import backend
from icl_opt.solvers.faces import Conditions, conditions
from icl_opt.solvers.locate import Unpolished, search
from icl_opt.solvers.model import Model
from icl_opt.solvers.newton import Guess
from icl_opt.solvers.state import State
from icl_opt.tolerances import EPS, NONZERO, SURELY_NONZERO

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
    if is_inside(model, np.zeros(model.size)):
        return None

    def enough(guess: Guess) -> bool:
        return guess.x[-1] < 0 and is_inside(model, guess.x[:-1])

    try:
        solution = search(model.with_margin(), solver, enough)
    except Unpolished as failure:
        if failure.guess is not None and failure.guess.x[-1] > 1e-5:
            raise InfeasibleError(_EMPTY) from None
        raise
    if solution is None:
        return None
    state, margin = solution.state, solution.x[-1:]
    noise = mx.rms(solution.errors[-1:]) + EPS * state.extent
    noise += np.linalg.norm(
        [np.linalg.norm(y * state.z_noise(i)) for i, y in enumerate(solution.ys)]
    )
    if judge.positive(-margin, noise, "the width of the set")[0]:
        return None
    if judge.positive(margin, noise, "the gap between constraints")[0]:
        raise InfeasibleError(_EMPTY)
    if model.is_curved:
        result = conditions(solution, judge)
    else:
        blocks = solution.model.blocks[: len(model.blocks)]
        tight = [
            np.flatnonzero(~judge.positive(-z, solution.noise(block.rows) + noise, "a slack"))
            for block, z in zip(blocks, state.z, strict=False)
        ]
        result = _polyhedral(model, tight, judge)
    if not result.equations:
        raise SolverError("the constraints have no interior, and no equality explains it")
    return result


def _polyhedral(model: Model, tight: list[Array], judge: Judge) -> Conditions:
    rows = mx.stack([b.rows.main[index] for b, index in zip(model.blocks, tight, strict=True)])
    grain = np.concatenate(
        [
            np.broadcast_to(b.rows.grain, len(b.rows))[i]
            for b, i in zip(model.blocks, tight, strict=True)
        ]
    )
    stuck = np.split(_stuck(rows, grain, judge), np.cumsum(list(map(len, tight)))[:-1])
    result = Conditions(model.chart.units)
    for block, index, hidden in zip(model.program.blocks, tight, stuck, strict=True):
        result.fix(block.rows, 1, Pick(len(block.rows), index[hidden]))
        result.blocks.append(block.take(np.delete(np.arange(len(block.rows)), index[hidden])))
    return result


def _stuck(rows: Matrix, grain: Array, judge: Judge) -> Array:
    """Which of the inequalities `rows @ d ≤ 0` no direction d can make strict."""
    count, size = rows.shape
    result = backend.simplex(
        np.append(np.zeros(size), -np.ones(count)),
        A_ub=sp.hstack([mx.sparse(rows), sp.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    if result.status != 0:
        raise SolverError("the search for hidden equalities failed")
    stuck, direction = result.x[size:] < 0.5, result.x[:size]
    # Both verdicts need proof: a direction for the free rows, and weights that cancel the others.
    weights = -result.ineqlin.marginals[stuck]
    held = rows[np.flatnonzero(stuck)]
    noise = NONZERO * EPS * np.linalg.norm(weights * grain[stuck])
    if np.linalg.norm(held.T @ weights) > noise:
        left, values, _ = mx.svd(mx.dense(held))
        left = left[:, values > NONZERO * EPS * mx.largest(grain[stuck])]
        weights = weights - left @ (left.T @ weights)
    if np.any(weights < 0.1) or np.any(
        (rows @ direction)[~stuck] > -SURELY_NONZERO * EPS * grain[~stuck] * mx.largest(direction)
    ):
        judge.doubt("some constraints are too nearly parallel to tell if they leave any room")
    return stuck
