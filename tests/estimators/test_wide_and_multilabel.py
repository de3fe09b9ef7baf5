"""Truncation, a changing penalty, wide features, and several labels for a sample."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

import icl_opt as icl
from icl_opt.estimators import ContinualClassifier, ContinualRegressor


def batches(n, m, count=4):
    random = np.random.default_rng(0)
    return [(1 + random.normal(size=(m, n)), random.normal(size=(m, 2))) for _ in range(count)]


def ridge(data, alpha, **options):
    X, Y = map(np.vstack, zip(*data, strict=True))
    return Ridge(alpha * len(X), solver="svd", **options).fit(X, Y)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n", "m"), [(5, 20), (220, 150)])
def test_alpha_may_change_under_joint(n, m, intercept):
    data, model = batches(n, m, 5), ContinualRegressor(fit_intercept=intercept)
    for t, alpha in enumerate([1.0, 1e-3, 10.0, 1e-13, 0.0], 1):
        model.set_params(alpha=alpha).partial_fit(*data[t - 1])
        peer = ridge(data[:t], alpha, fit_intercept=intercept)
        assert_allclose(model.coef_, peer.coef_, atol=1e-12)
        assert_allclose(model.intercept_, peer.intercept_, atol=1e-11)


def test_alpha_may_not_change_under_another_strategy():
    first, second, *_ = batches(30, 5)
    model = ContinualRegressor(strategy="ideal").fit(*first)
    with pytest.raises(icl.TaskError, match="alpha under strategy='joint'"):
        model.set_params(alpha=1.0).partial_fit(*second)


def test_truncated_is_the_learner_while_classes_arrive():
    random, W, b = np.random.default_rng(0), cp.Variable((20, 6)), cp.Variable(6)
    model, learner = (
        ContinualClassifier(strategy="truncated", rank=7),
        icl.TruncatedLearner([W, b], 7),
    )
    for labels in ([4, 5], [0, 1], [2, 3]):
        X, y = random.normal(size=(10, 20)), np.tile(labels, 5)
        model = pickle.loads(pickle.dumps(model.partial_fit(X, y)))
        learner.learn(icl.families.least_squares(W, X, np.eye(6)[y], intercept=b))
    assert_allclose(model.coef_, W.value.T, atol=1e-12)
    assert_allclose(model.intercept_, b.value, atol=1e-12)


def test_truncated_with_nothing_cut_is_ridge():
    data, model = batches(30, 6), ContinualRegressor(strategy="truncated", rank=1.0, alpha=0.1)
    for each in data:
        model.partial_fit(*each)
    assert_allclose(model.coef_, ridge(data, 0.1).coef_, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"rank": 0}, {"rank": 2, "loss": "absolute"}])
def test_truncated_needs_a_rank_and_squares(options):
    with pytest.raises(icl.TaskError, match="rank"):
        ContinualRegressor(strategy="truncated", **options).fit(*batches(3, 5)[0])


@pytest.mark.parametrize("kind", [ContinualClassifier, ContinualRegressor])
def test_truncated_passes_scikit_learns_checks(kind):
    results = check_estimator(kind(strategy="truncated", rank=50), on_skip=None)
    assert "failed" not in {result["status"] for result in results}


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "squared_hinge"])
def test_each_label_gets_a_binary_classifier(loss):
    data = [(X, (Y + X[:, :2] > 1).astype(int)) for X, Y in batches(4, 30, 2)]
    model, *apart = (ContinualClassifier(loss=loss, alpha=0.1) for _ in range(3))
    for X, Y in data:
        model.partial_fit(X, sp.csr_array(Y))
        for each, y in zip(apart, Y.T, strict=True):
            each.partial_fit(X, y)
    assert_allclose(model.coef_, np.vstack([each.coef_ for each in apart]), atol=1e-10)
    assert_array_equal(model.predict(X), np.column_stack([each.predict(X) for each in apart]))


def test_labels_that_never_vary_are_certain():
    X, Y = batches(4, 30)[0]
    Y = np.column_stack([Y[:, 0] > 0, np.zeros(30), np.ones(30)])
    model = ContinualClassifier(loss="logistic", alpha=0.1).fit(X, Y)
    peer = LogisticRegression(C=1 / 6, solver="newton-cg", tol=1e-12).fit(X, Y[:, 0])
    expected = np.column_stack([peer.predict_proba(X)[:, 1], Y[:, 1:]])
    assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    for bad, cause in ((Y[:, :2], "2 columns"), (Y[:, 0], "earlier tasks had a matrix")):
        with pytest.raises(icl.TaskError, match=cause):
            model.partial_fit(X, bad)
    with pytest.raises(icl.TaskError, match="one label for each sample"):
        ContinualClassifier(loss="softmax").fit(X, Y)
