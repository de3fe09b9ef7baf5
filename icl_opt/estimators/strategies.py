"""The ways to take a task. Each gives a new state and leaves the old one as it was."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.errors import InexactWarning, naming, warn
from icl_opt.estimators.batch import Batch, LinearModel, widened
from icl_opt.estimators.ridge import ridge
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.truncation import Truncation
from icl_opt.learners.base import state_of
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.records import provenance_of
from icl_opt.learners.relaxed import ResumedRelaxedLearner
from icl_opt.learners.truncated import check_rank, directions
from icl_opt.modeling.argmin import deliver
from icl_opt.modeling.reasons.rounding import warn_of_computed_columns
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
        leading: What the truncated strategy keeps in place of batches.
        tasks: How many tasks `leading` stands for, counted as for a `Batch`.
    """

    batches: tuple[Batch, ...] = ()
    count: int = 0
    model: LinearModel | None = None
    learner: IdealLearner | None = None
    steps: int = 0
    leading: Truncation | None = None
    tasks: float = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"learner": None}  # it holds CVXPY variables

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"tasks": state["count"]} | state)  # older pickles lack it

    def widened(self, places: Array, width: int) -> State:
        """The state with its classes at `places` among `width`."""
        batches = [batch.widened(places, width) for batch in self.batches]
        leading = self.leading and self.leading._replace(
            targets=widened(self.leading.targets, places, width),
            rest=widened(self.leading.rest, places, width),
            misfit=0.0,  # only sets need it, and an estimator gives a point
        )
        return State(tuple(batches), self.count, leading=leading, tasks=self.tasks)


class Options(NamedTuple):
    """The parameters that only some strategies use, and that may change between tasks."""

    slack: Any
    rank: Any
    on_infeasible: str


def joint(state: State, model: LinearModel, batch: Batch, _: Options) -> tuple[State, Array]:
    """Minimize the sum of all tasks' losses."""
    batch = model.kept(functools.reduce(Batch.pooled, [*state.batches, model.kept(batch)]))
    with naming(f"the sum of the tasks up to {_name(state.count)}"):
        return State((batch,), state.count + 1, model), _fitted(model, batch)


def truncated(
    state: State, model: LinearModel, batch: Batch, options: Options
) -> tuple[State, Array]:
    """Minimize the sum of all tasks' squares along the leading directions, plus the penalties."""
    batch, judge, tasks = batch.factored(), Judge(), state.tasks + batch.tasks
    kept = state.leading or Truncation.empty(batch.rows.shape[1], batch.targets.shape[1])
    kept = kept._replace(samples=kept.samples + batch.samples)
    with naming(_name(state.count)):
        rank = directions(check_rank(options.rank), kept.samples)
        kept = kept.extended(
            mx.dense(batch.rows), batch.targets, rank, judge, None, batch.precision[0]
        )
        if model.alpha and len(kept.axes):
            rows = kept.values[:, None] * kept.axes
            point = _fitted(model, Batch(rows, kept.fitted(), None, kept.samples, tasks))
        else:
            point = kept.minimizers().origin
    for doubt in judge.verdict():
        warn(f"{_name(state.count)}: the fit is not exact: {doubt}.", InexactWarning)
    return State((), state.count + 1, model, leading=kept, tasks=tasks), point


def _fitted(model: LinearModel, batch: Batch) -> Array:
    narrow, basis = _narrowed(model, batch)
    point = ridge(model, narrow)
    if point is None:
        point = np.hstack([_minimizer(part, narrow) for part in model.parts()])
    if basis is not None:
        point = np.vstack([basis @ point[: basis.shape[1]], point[basis.shape[1] :]])
    return point


def _minimizer(model: LinearModel, batch: Batch) -> Array:
    w = model.variable(batch)
    space, task = Space(w), model.task(w, batch)
    found = minimize_over(domain_set(space, (), None), task)
    warn_of_computed_columns(task, space, found.solutions.vector)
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
    return replace(batch, rows=np.hstack([factor.T, rows[:, features:]]), errors=None), basis


def ideal(state: State, model: LinearModel, batch: Batch, _: Options) -> tuple[State, Array]:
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


def relaxed(
    state: State, model: LinearModel, batch: Batch, options: Options
) -> tuple[State, Array]:
    """Minimize the task while each earlier one stays within its slack."""
    learner = ResumedRelaxedLearner(
        model.variable(batch), options.slack, on_infeasible=options.on_infeasible
    )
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


STRATEGIES: dict[str, Callable[[State, LinearModel, Batch, Options], tuple[State, Array]]] = {
    "joint": joint,
    "ideal": ideal,
    "relaxed": relaxed,
    "truncated": truncated,
}
