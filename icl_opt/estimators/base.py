"""What the two estimators share: their parameters, rollback, and one step."""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from icl_opt.errors import NoMinimizerError, TaskError, naming
from icl_opt.estimators.batch import Batch, LinearModel
from icl_opt.estimators.strategies import STRATEGIES, Options, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.learners.relaxed import ON_INFEASIBLE, check_slack
from icl_opt.learners.truncated import check_rank
from icl_opt.modeling import arguments
from icl_opt.modeling.data import as_data, as_weights, without_tensor
from icl_opt.modeling.frames import check_indices, checked_names, columns_of
from icl_opt.modeling.number_types import checked_precision, of_type, relative_errors
from icl_opt.turns import Turn


class Extras(NamedTuple):
    """What comes with X and y: the weights, and the precisions that their types had."""

    sample_weight: Any
    of_X: Array
    of_y: Array


class ContinualEstimator(BaseEstimator, ABC):
    """A linear model that learns one task at a time. A subclass reads the targets."""

    _losses: ClassVar[tuple[str, ...]]
    _state: State
    _parameters: dict[str, Any]
    _unit: float  # with weighting="sample", the weight of the first batch
    _columns: tuple[tuple[str, ...] | None, ...] = (None, None)  # those of X and of y
    coef_: Array
    intercept_: Any

    def __init__(
        self,
        *,
        loss: str = "squared",
        strategy: str = "joint",
        slack: Any = None,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        rank: float | None = None,
        precision: float | None = None,
        on_infeasible: str = "raise",
        weighting: str = "task",
    ) -> None:
        self.loss = loss
        self.strategy = strategy
        self.slack = slack
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.rank = rank
        self.precision = precision
        self.on_infeasible = on_infeasible
        self.weighting = weighting

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_turn"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = {"rank": None, "precision": None, "on_infeasible": "raise", "weighting": "task"}
        state = defaults | state  # older pickles lack them
        if "_parameters" in state:
            state["_parameters"] = {"weighting": "task"} | state["_parameters"]
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget every earlier task, and learn this one."""
        return self._transact(X, y, sample_weight, fresh=True)

    @abstractmethod
    def _learn(self, X: Any, y: Any, extras: Extras, fresh: bool, **options: Any) -> None:
        """Take one task and set the fitted attributes, each to a new object."""

    def _transact(
        self, X: Any, y: Any, sample_weight: Any, *, fresh: bool = False, **options: Any
    ) -> Self:
        turn = self.__dict__.setdefault("_turn", Turn())
        return turn(self._take_or_undo)(X, y, sample_weight, fresh, **options)

    def _take_or_undo(
        self, X: Any, y: Any, sample_weight: Any, fresh: bool, **options: Any
    ) -> Self:
        before, fresh = dict(vars(self)), fresh or not hasattr(self, "_state")
        try:
            with naming(type(self).__name__):
                self._check_parameters()
                parameters = self.get_params(deep=False)
                if fresh:
                    self._state = State()
                else:
                    self._check_unchanged(parameters)
                free = (*Options._fields, "precision")
                self._parameters = {k: v for k, v in parameters.items() if k not in free}
                if fresh:
                    self._columns = None, None
                types, columns = (of_type(X), of_type(y)), (columns_of(X), columns_of(y))
                X, y, sample_weight = self._matched(X, y, sample_weight)
                self._learn(X, y, Extras(sample_weight, *types), fresh, **options)
                self._columns = tuple(map(checked_names, self._columns, columns))
                self.n_tasks_ = self._state.count
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _matched(self, X: Any, y: Any = None, sample_weight: Any = None) -> list[Any]:
        """The arguments with no tensor among them, if their rows and columns are in order."""
        check_indices({"X": X, "y": y, "sample_weight": sample_weight})
        if not hasattr(self, "feature_names_in_"):  # those scikit-learn checks itself
            checked_names(self._columns[0], columns_of(X))
        checked_names(self._columns[1], columns_of(y))
        return list(map(without_tensor, (X, y, sample_weight)))

    def _check_parameters(self) -> None:
        arguments.choice(self.loss, "loss", self._losses)
        arguments.choice(self.strategy, "strategy", STRATEGIES)
        arguments.number(self.alpha, "alpha")
        checked_precision(self.precision)
        arguments.choice(self.on_infeasible, "on_infeasible", ON_INFEASIBLE)
        arguments.choice(self.weighting, "weighting", ("task", "sample"))
        arguments.flag(self.fit_intercept, "fit_intercept")
        if self.weighting == "sample" and self.strategy not in ("joint", "truncated"):
            raise TaskError(
                "weighting='sample' needs strategy='joint' or 'truncated', which add the batches' "
                f"losses up. Under {self.strategy!r} each batch is a task of its own."
            )
        if self.slack is not None:
            check_slack(self.slack)
        elif self.strategy == "relaxed":
            raise TaskError(
                "strategy='relaxed' needs a slack: how far each earlier task's mean loss may rise "
                "above its least. Try a number, or icl.BootstrapSlack(0.1)."
            )
        if self.rank is not None:
            check_rank(self.rank)
        if self.strategy == "truncated" and (self.rank is None or self.loss != "squared"):
            raise TaskError(
                "strategy='truncated' needs loss='squared' and a rank: a number of directions to "
                "keep, or a fraction of the samples."
            )

    def _check_unchanged(self, parameters: dict[str, Any]) -> None:
        for name, value in self._parameters.items():
            if parameters[name] != value and (name, self.strategy) != ("alpha", "joint"):
                raise TaskError(
                    f"the earlier tasks were learned with {name}={value!r}, and it is now "
                    f"{parameters[name]!r}. Only slack, on_infeasible, rank and precision may "
                    "change between tasks, and alpha under strategy='joint'; fit starts "
                    "afresh."
                )

    def _validated(self, X: Any, y: Any, fresh: bool, **checks: Any) -> tuple[Matrix, Array]:
        X, y = validate_data(self, X, y, reset=fresh, accept_sparse="csr", **checks)
        return as_data(X, "X"), y

    def _batch(self, X: Matrix, targets: Array, extras: Extras) -> Batch:
        weights = self._weights(extras.sample_weight, len(targets))
        if not weights.any():
            return Batch(
                np.zeros((0, X.shape[1] + self.fit_intercept)), targets[:0], weights[:0], 0, 0
            )
        if not weights.all():
            counted = np.flatnonzero(weights)
            X, targets, weights = X[counted], targets[counted], weights[counted]
        rows = mx.beside(X, np.ones((len(targets), 1))) if self.fit_intercept else X
        is_type, of_X, of_y = self.precision is None, extras.of_X, extras.of_y.max()
        if self.precision is not None:
            of_X = of_y = np.array(self.precision)
        errors = np.zeros(rows.shape[1] + 1)
        errors[: X.shape[1]] = relative_errors(X, of_X, is_type)
        errors[-1] = relative_errors(targets, of_y, is_type).max()
        unit = total = float(weights.sum())
        if self.weighting == "sample":
            unit = self._unit = self._unit if self._state.count else total
        return Batch(rows, targets, weights / unit, len(targets), total / unit, errors=errors)

    def _weights(self, given: Any, samples: int) -> Array:
        """The samples' weights. They may all be 0 in a later part of one fit."""
        if given is None or isinstance(given, numbers.Real):
            given = np.full(samples, 1.0 if given is None else given)
        if self.weighting == "sample" and self._state.count:
            weights = as_data(given, "sample_weight")
            if weights.shape == (samples,) and not mx.dense(weights).any():
                return weights
        return as_weights(given, samples)

    def _model(self, columns: Array, *, grows: bool, **settings: float) -> LinearModel:
        alpha, intercept = float(self.alpha), bool(self.fit_intercept)
        return LinearModel(self.loss, settings, alpha, intercept, tuple(columns.tolist()), grows)

    def _step(self, model: LinearModel, batch: Batch) -> tuple[Array, Array]:
        """Take the task, and give a row of slopes and an intercept for each fitted column."""
        try:
            options = Options(self.slack, self.rank, self.on_infeasible)
            self._state, point = STRATEGIES[self.strategy](self._state, model, batch, options)
        except NoMinimizerError as error:
            cause = "the coefficients grow, as on separable classes. Try alpha > 0, or"
            if self.alpha:
                cause = (
                    "an intercept, which has no penalty, runs off for a class or a count that the "
                    "task lacks. Try strategy='joint', fit_intercept=False, or"
                )
            raise NoMinimizerError(
                f"batch {self._state.count + 1} leaves the {self.loss} loss with no minimizer: it "
                f"keeps falling as {cause} loss='squared'.",
                error.infimum,
            ) from error
        if model.intercept:
            return point[:-1].T.copy(), point[-1].copy()
        return point.T.copy(), np.zeros(point.shape[1])

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, self._matched(X)[0], reset=False, accept_sparse="csr")
        return np.asarray(X @ self.coef_.T + self.intercept_)
