"""The classifier for scikit-learn."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.multiclass import is_multilabel as is_label_matrix

from icl_opt.errors import TaskError
from icl_opt.estimators.base import ContinualEstimator, Extras
from icl_opt.estimators.batch import Batch
from icl_opt.estimators.strategies import State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.tolerances import MAX_MAGNITUDE

_LIKELIHOODS = ("logistic", "softmax")
_ONE_AGAINST_REST = ("logistic", "hinge", "squared_hinge")


def _has_probabilities(classifier: ContinualClassifier) -> bool:
    fitted = getattr(classifier, "_parameters", {"loss": classifier.loss})
    if classifier.loss not in _LIKELIHOODS or fitted["loss"] not in _LIKELIHOODS:
        raise AttributeError("only loss='logistic' and loss='softmax' give probabilities.")
    return True


class ContinualClassifier(ClassifierMixin, ContinualEstimator):
    """A linear classifier in which each `partial_fit` is one task.

    A task's loss is its weighted mean over samples plus a ridge penalty. Classes may arrive at any
    time, and the result is as if they had been declared from the start. If `y` is a matrix of zeros
    and ones, a sample may have several labels, and each column gets a binary classifier.

    Args:
        loss: `"squared"` on one-hot targets; `"softmax"`; or `"logistic"`, `"hinge"` or
            `"squared_hinge"`, which set each class against the rest.
        strategy: `"joint"`, `"ideal"`, `"relaxed"` or `"truncated"`, as for `ContinualRegressor`.
        slack: For `"relaxed"`, as for `RelaxedLearner`. Other strategies do not use it.
        alpha: The weight of the ridge penalty in each task. The intercepts have none.
        fit_intercept: Whether there are intercepts.
        rank: For `"truncated"`, as for `TruncatedLearner`. Other strategies do not use it.
        precision: The relative error of the data's entries; by default that of each array's type.
        on_infeasible: For `"relaxed"`, as for `RelaxedLearner`.
        weighting: With `"task"`, every task counts alike. With `"sample"` every sample does, and
            batches of any sizes give the model of one `fit`; for `"joint"` and `"truncated"`.

    Attributes:
        classes_: The labels seen or declared so far, sorted; or the columns of a matrix `y`.
        coef_: Of shape `(classes, features)`. With two classes it has one row, which scores the
            second against the first.
        intercept_: One for each row of `coef_`. With the logistic and softmax losses it is
            infinite for a class that has had no sample yet, whose probability is 0.
        n_tasks_: The number of tasks so far.
    """

    _losses = ("squared", "logistic", "softmax", "hinge", "squared_hinge")
    _is_multilabel = False
    classes_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.loss != "softmax"
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn one more task. If that fails, the estimator is as it was.

        `classes` declares labels ahead of their samples. No call needs it.
        """
        return self._transact(X, y, sample_weight, classes=classes)

    def decision_function(self, X: Any) -> Array:
        """A score for each class; with two classes, one score that is positive for the second.

        Scores are finite, as scikit-learn's metrics need: ±1e75 stands for an infinite one.
        """
        scores = self._decisions(X)
        return np.where(np.isinf(scores), np.sign(scores) * MAX_MAGNITUDE, scores)

    def _decisions(self, X: Any) -> Array:
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 and not self._is_multilabel else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the samples that are predicted rightly."""
        return super().score(*self._matched(X, y, sample_weight))

    def predict(self, X: Any) -> Array:
        """The class with the highest score; with several labels, a 1 for each positive score."""
        scores = self.decision_function(X)
        if self._is_multilabel:
            return (scores > 0).astype(self.classes_.dtype)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, for the logistic and softmax losses."""
        return np.exp(self.predict_log_proba(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        scores = self._decisions(X)
        if self._is_multilabel:
            return log_expit(scores)
        if scores.ndim == 1:
            return log_expit(np.column_stack([-scores, scores]))
        return log_softmax(
            scores if self._parameters["loss"] == "softmax" else log_expit(scores), 1
        )

    def _learn(self, X: Any, y: Any, extras: Extras, fresh: bool, **options: Any) -> None:
        is_multilabel = y is not None and is_label_matrix(y)
        if not fresh and is_multilabel != self._is_multilabel:
            kinds = ["one label for each sample", "a matrix of labels"]
            raise TaskError(
                f"y is {kinds[is_multilabel]}, and the earlier tasks had "
                f"{kinds[self._is_multilabel]}."
            )
        self._is_multilabel = is_multilabel
        X, y = self._validated(X, y, fresh, multi_output=is_multilabel)
        check_classification_targets(y)
        if is_multilabel:
            return self._learn_labels(X, mx.dense(y), extras, fresh)
        self._add_classes(y, options.get("classes"), fresh)
        count = len(self.classes_)
        targets = np.zeros((len(y), count))
        targets[np.arange(len(y)), np.searchsorted(self.classes_, y)] = 1.0
        batch = self._batch(X, targets, extras)
        present = self._present(batch)
        coef, intercept = np.zeros((count, X.shape[1])), np.where(present, 0.0, -np.inf)
        if self.loss in _LIKELIHOODS and present.sum() == 1:  # it is certain, with nothing to fit
            self._state = State((*self._state.batches, batch), self._state.count + 1)
        else:
            single = count == 2 and self.loss in _ONE_AGAINST_REST
            columns = np.array([1]) if single else np.flatnonzero(present)
            coef[columns], intercept[columns] = self._step(self._model(columns, grows=True), batch)
        if count == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        self.coef_, self.intercept_ = coef, intercept

    def _learn_labels(self, X: Matrix, y: Array, extras: Extras, fresh: bool) -> None:
        count, targets = y.shape[1], (y > 0).astype(float)
        if self.loss == "softmax":
            raise TaskError("loss='softmax' allows one label for each sample. Try 'logistic'.")
        if not np.isin(y, (0, 1)).all() and not np.isin(y, (-1, 1)).all():
            raise TaskError("a matrix of labels must hold only 0 and 1.")
        if not fresh and count != len(self.classes_):
            raise TaskError(
                f"y has {count} columns, and the earlier tasks had {len(self.classes_)}. Give "
                "every label a column from the start."
            )
        self.classes_ = np.arange(count)
        batch = self._batch(X, 2 * targets - 1 if self.loss == "squared" else targets, extras)
        has_ones = self._present(batch)
        has_zeros = self._present(batch, 0.0)
        coef = np.zeros((count, X.shape[1]))
        intercept = np.where(has_ones, np.inf, -np.inf)
        columns = np.flatnonzero(has_ones & has_zeros)
        if len(columns):
            coef[columns], intercept[columns] = self._step(self._model(columns, grows=True), batch)
        else:
            self._state = State((*self._state.batches, batch), self._state.count + 1)
        self.coef_, self.intercept_ = coef, intercept

    def _add_classes(self, y: Array, declared: Any, fresh: bool) -> None:
        labels = [y] if fresh else [y, self.classes_]
        if declared is not None:
            labels.append(np.asarray(list(declared) if isinstance(declared, set) else declared))
            if labels[-1].ndim != 1:
                raise TaskError(f"classes must be a list of labels; got {declared!r}.")
        classes = unique_labels(*labels)
        if not fresh and len(classes) > len(self.classes_):
            self._state = self._state.widened(np.searchsorted(classes, self.classes_), len(classes))
        self.classes_ = classes

    def _present(self, batch: Batch, target: float = 1.0) -> Array:
        """The classes to fit. A likelihood is best with an infinite intercept for one that no
        sample has had this target for."""
        if self.loss not in _LIKELIHOODS or not self.fit_intercept:
            return np.ones(len(self.classes_), dtype=bool)
        batches = (*self._state.batches, batch)
        return np.any([(each.targets == target).any(axis=0) for each in batches], axis=0)
