"""With weighting="sample", batches give the model of one fit on all rows."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

import icl_opt as icl
from icl_opt.estimators import ContinualClassifier, ContinualRegressor

RANDOM = np.random.default_rng(0)
X, COUNTS = RANDOM.normal(size=(40, 3)), 1.0 + RANDOM.poisson(3, size=40)
LABELS = np.concatenate([list("ccc"), RANDOM.choice(list("bc"), 9), RANDOM.choice(list("abc"), 28)])
BATCHES = np.split(np.arange(40), [1, 3, 12, 13])
# The fourth batch has no weight at all.
WEIGHTS = RANDOM.uniform(0.1, 5, size=40) * ~np.isin(np.arange(40), [5, 12])


def batched(model, y, X=X, weights=WEIGHTS):
    for rows in BATCHES:
        model.partial_fit(
            X[rows], y[rows], sample_weight=None if weights is None else weights[rows]
        )
        model = pickle.loads(pickle.dumps(model))
    return model


def assert_same_fit(found, expected, tol=1e-8):
    assert_allclose(found.coef_, expected.coef_, atol=tol)
    assert_allclose(found.intercept_, expected.intercept_, atol=tol)


@pytest.mark.parametrize("strategy", ["joint", "truncated"])
@pytest.mark.parametrize("alpha", [0, 0.3])
@pytest.mark.parametrize("weights", [None, WEIGHTS, 1e-40 * WEIGHTS], ids=["none", "some", "tiny"])
def test_squares_are_ridge_regression(strategy, alpha, weights):
    options = {"weighting": "sample", "strategy": strategy, "rank": 4, "alpha": alpha}
    shares = np.full(40, 1 / 40) if weights is None else weights / weights.sum()
    one_hot = LABELS[:, None] == np.array(list("abc"))
    found = batched(ContinualRegressor(**options), COUNTS, weights=weights)
    assert_same_fit(found, Ridge(alpha).fit(X, COUNTS, shares))
    found = batched(ContinualClassifier(**options), LABELS, weights=weights)
    assert_same_fit(found, Ridge(alpha).fit(X, one_hot, shares))


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
def test_wide_data(wrap):
    wide = np.random.default_rng(1).normal(size=(40, 250))
    found = batched(ContinualRegressor(weighting="sample", alpha=0.3), COUNTS, wrap(wide))
    assert_same_fit(found, Ridge(0.3 * WEIGHTS.sum()).fit(wide, COUNTS, WEIGHTS))


def test_softmax_with_late_classes_is_logistic_regression():
    found = batched(ContinualClassifier(weighting="sample", loss="softmax", alpha=0.1), LABELS)
    reference = LogisticRegression(C=5 / WEIGHTS.sum(), tol=1e-12).fit(X, LABELS, WEIGHTS)
    assert_same_fit(found, reference, 1e-5)


@pytest.mark.parametrize(
    "loss", ["absolute", "quantile", "huber", "poisson", "logistic", "hinge", "squared_hinge"]
)
def test_every_other_loss_gives_the_model_of_one_fit(loss):
    is_label = loss in ("logistic", "hinge", "squared_hinge")
    kind, y = (ContinualClassifier, LABELS) if is_label else (ContinualRegressor, COUNTS)
    model = kind(loss=loss, alpha=0.1)
    assert_same_fit(
        batched(clone(model).set_params(weighting="sample"), y), model.fit(X, y, WEIGHTS)
    )


def test_fit_starts_afresh():
    model = batched(ContinualRegressor(weighting="sample", alpha=0.3), COUNTS)
    model.fit(X[:30], COUNTS[:30]).partial_fit(X[30:], COUNTS[30:])
    assert_same_fit(model, Ridge(0.3 * 40).fit(X, COUNTS))


def test_a_pickle_from_before_the_parameter_goes_on_by_tasks():
    model = ContinualRegressor(strategy="truncated", rank=4, alpha=0.3).fit(X[:10], COUNTS[:10])
    del model.weighting, model._parameters["weighting"], vars(model._state)["tasks"]
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[10:], COUNTS[10:])
    assert_same_fit(model, Ridge(0.6).fit(X, COUNTS, np.repeat([1 / 10, 1 / 30], [10, 30])))
    with pytest.raises(icl.TaskError, match="learned with weighting='task'"):
        model.set_params(weighting="sample").partial_fit(X, COUNTS)


@pytest.mark.parametrize(
    ("options", "weight", "cause"),
    [
        ({"weighting": "row"}, 1, "weighting must be one of"),
        ({"weighting": "sample", "strategy": "ideal"}, 1, "needs strategy='joint'"),
        ({"weighting": "sample", "strategy": "relaxed", "slack": 1}, 1, "needs strategy='joint'"),
        ({"weighting": "sample"}, 0, "not all zero"),
    ],
)
def test_bad_input(options, weight, cause):
    with pytest.raises(icl.TaskError, match=cause):
        ContinualRegressor(**options).partial_fit(X, COUNTS, weight)
