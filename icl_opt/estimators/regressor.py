"""The regressor for scikit-learn."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from icl_opt.errors import TaskError
from icl_opt.estimators.base import ContinualEstimator, Extras
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.modeling import arguments
from icl_opt.modeling.data import as_data


class ContinualRegressor(RegressorMixin, ContinualEstimator):
    """A linear regression in which each `partial_fit` is one task.

    A task's loss is its weighted mean over samples, summed over outputs, plus `alpha·‖coef_‖²`.
    Where the tasks leave a choice, the coefficients and the intercept have the least norm.

    Args:
        loss: `"squared"`, `"absolute"`, `"quantile"`, `"huber"` or `"poisson"`, as in
            `icl.families`.
        strategy: `"joint"` minimizes the sum of the tasks' losses, `"ideal"` each task over the
            minimizers of the earlier ones, and `"relaxed"` each task while the earlier ones stay
            within `slack` of their best. `"truncated"` is `"joint"` within the leading `rank`
            directions, for the squared loss.
        slack: For `"relaxed"`, as for `RelaxedLearner`. Other strategies do not use it.
        alpha: The weight of the ridge penalty in each task. The intercept has none.
        fit_intercept: Whether there is an intercept.
        tau: The quantile of `loss="quantile"`.
        threshold: Where `loss="huber"` turns linear.
        rank: For `"truncated"`, as for `TruncatedLearner`. Other strategies do not use it.
        precision: The relative error of the data's entries; by default that of each array's type.
        on_infeasible: For `"relaxed"`, as for `RelaxedLearner`.
        weighting: With `"task"`, every task counts alike. With `"sample"` every sample does, and
            batches of any sizes give the model of one `fit`; for `"joint"` and `"truncated"`.

    Attributes:
        coef_: Of shape `(features,)`, or `(outputs, features)` for a matrix `y`.
        intercept_: A number, or one for each output.
        n_tasks_: The number of tasks so far.
    """

    _losses = ("squared", "absolute", "quantile", "huber", "poisson")

    def __init__(
        self,
        *,
        loss: str = "squared",
        strategy: str = "joint",
        slack: Any = None,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        tau: float = 0.5,
        threshold: float = 1.0,
        rank: float | None = None,
        precision: float | None = None,
        on_infeasible: str = "raise",
        weighting: str = "task",
    ) -> None:
        super().__init__(
            loss=loss,
            strategy=strategy,
            slack=slack,
            alpha=alpha,
            fit_intercept=fit_intercept,
            rank=rank,
            precision=precision,
            on_infeasible=on_infeasible,
            weighting=weighting,
        )
        self.tau = tau
        self.threshold = threshold

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn one more task. If that fails, the estimator is as it was."""
        return self._transact(X, y, sample_weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return super().score(*self._matched(X, y, sample_weight))

    def predict(self, X: Any) -> Array:
        """The predicted targets; with the Poisson loss, the expected counts."""
        scores = self._scores(X)
        return np.exp(scores) if self._parameters["loss"] == "poisson" else scores

    def _check_parameters(self) -> None:
        super()._check_parameters()
        arguments.number(self.tau, "tau", high=1.0, strict=True)
        arguments.number(self.threshold, "threshold", strict=True)

    def _learn(self, X: Any, y: Any, extras: Extras, fresh: bool, **options: Any) -> None:
        X, y = self._validated(X, y, fresh, multi_output=True, y_numeric=True)
        targets = mx.dense(as_data(y, "y")).reshape(y.shape[0], -1)
        if not fresh and targets.shape[1] != np.size(self.intercept_):
            raise TaskError(
                f"y has {targets.shape[1]} outputs, and the earlier tasks had "
                f"{np.size(self.intercept_)}."
            )
        if self.loss == "poisson" and targets.min() < 0:
            row = np.argwhere(targets < 0)[0, 0]
            raise TaskError(f"y must be nonnegative for loss='poisson', and row {row} is not.")
        settings = {"quantile": {"tau": self.tau}, "huber": {"threshold": self.threshold}}
        model = self._model(np.arange(targets.shape[1]), grows=False, **settings.get(self.loss, {}))
        coef, intercept = self._step(model, self._batch(X, targets, extras))
        flat = (y if fresh else self.coef_).ndim == 1
        self.coef_, self.intercept_ = (coef[0], float(intercept[0])) if flat else (coef, intercept)
