"""The three ways to take a task. Each gives a new state and leaves the old one as it was."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg as la

from icl_opt.errors import naming
from icl_opt.estimators.batch import Batch, LinearModel
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import state_of
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.records import provenance_of
from icl_opt.learners.relaxed import ResumedRelaxedLearner, Slack
from icl_opt.modeling.argmin import deliver
from icl_opt.modeling.solving import domain_set, minimize_over
from icl_opt.modeling.space import Space


@dataclass(frozen=True, eq=False)
class State:
    """What an estimator keeps of its tasks.

    Attributes:
        batches: All that later steps need.
        count: The number of tasks so far.
        model: That of the last step.
        learner: An ideal learner that has seen the batches, to save learning them again.
        steps: How many steps `learner` had taken then. With more, it has gone on without us.
    """

    batches: tuple[Batch, ...] = ()
    count: int = 0
    model: LinearModel | None = None
    learner: IdealLearner | None = None
    steps: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"learner": None}  # it holds CVXPY variables

    def widened(self, places: Array, width: int) -> State:
        """The state with its classes at `places` among `width`."""
        batches = [batch.widened(places, width) for batch in self.batches]
        return State(tuple(batches), self.count)


def joint(state: State, model: LinearModel, batch: Batch, slack: Any) -> tuple[State, Array]:
    """Minimize the sum of all tasks' losses."""
    batch = model.kept(functools.reduce(Batch.pooled, [*state.batches, model.kept(batch)]))
    narrow, basis = _narrowed(model, batch)
    with naming(f"the sum of the tasks up to {_name(state.count)}"):
        point = np.hstack([_minimizer(part, narrow) for part in model.parts()])
    if basis is not None:
        point = np.vstack([basis @ point[: basis.shape[1]], point[basis.shape[1] :]])
    return State((batch,), state.count + 1, model), point


def _minimizer(model: LinearModel, batch: Batch) -> Array:
    w = model.variable(batch)
    found = minimize_over(domain_set(Space(w), (), None), model.task(w, batch))
    return deliver(found.solutions).point


def _narrowed(model: LinearModel, batch: Batch) -> tuple[Batch, Array | None]:
    """Wide penalized data in a basis of their rows' span, which is where the slopes lie.

    The penalty sees every direction, so the solver cannot leave any out by itself.
    """
    features = batch.rows.shape[1] - model.intercept
    if not model.alpha or 2 * batch.rows.shape[0] > features:
        return batch, None
    rows = mx.dense(batch.rows)
    basis, factor = la.qr(rows[:, :features].T, mode="economic")
    return replace(batch, rows=np.hstack([factor.T, rows[:, features:]])), basis


def ideal(state: State, model: LinearModel, batch: Batch, slack: Any) -> tuple[State, Array]:
    """Minimize the task over the minimizers of the earlier ones."""
    learner, batch = state.learner, model.kept(batch)
    if learner is None or model != state.model or len(state_of(learner).history) != state.steps:
        learner = IdealLearner(model.variable(batch), on_conflict="ignore")
        for earlier in state.batches:
            learner.learn(model.task(learner.w, earlier, "an earlier batch"))
        learner.on_conflict = "warn"
    before = learner.solutions.dim
    after = learner.learn(model.task(learner.w, batch, _name(state.count))).dim
    # An affine set changes only by losing a dimension. A point changes only with a new class.
    idle = after is not None and after == before
    idle = idle and (model.is_squared or (after == 0 and not model.grows))
    batches = state.batches if idle else (*state.batches, batch)
    return State(
        batches, state.count + 1, model, learner, len(state_of(learner).history)
    ), learner.point


def relaxed(state: State, model: LinearModel, batch: Batch, slack: Slack) -> tuple[State, Array]:
    """Minimize the task while each earlier one stays within its slack."""
    learner = ResumedRelaxedLearner(model.variable(batch), slack)
    # A class with no samples adds nothing to a squared loss at its best, but may to another.
    known = model == state.model or model.is_squared
    for place, earlier in enumerate(state.batches):
        found = (earlier.optimum, earlier.draws) if known else (None, None)
        learner.recall(model.task(learner.w, earlier, _name(place)), *found)
    learner.learn(model.task(learner.w, batch, _name(state.count)))
    batches = [
        replace(kept, optimum=record.optimum, draws=provenance_of(record).draws)
        for kept, record in zip([*state.batches, model.kept(batch)], learner.past, strict=True)
    ]
    return State(tuple(batches), state.count + 1, model), learner.point


def _name(earlier: int) -> str:
    return f"batch {earlier + 1}"


STRATEGIES: dict[str, Callable[[State, LinearModel, Batch, Any], tuple[State, Array]]] = {
    "joint": joint,
    "ideal": ideal,
    "relaxed": relaxed,
}
