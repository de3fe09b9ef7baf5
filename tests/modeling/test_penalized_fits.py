"""Penalized fits with nearly dead features are exact, and no worse than another solver's."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl

# Each family's losses, written without it, from the scores z and the targets y.
LOSSES = {
    "least_squares": lambda z, y: cp.square(y - z),
    "absolute": lambda z, y: cp.abs(y - z),
    "quantile": lambda z, y: cp.maximum(0.3 * (y - z), 0.7 * (z - y)),
    "huber": lambda z, y: cp.huber(y - z),
    "logistic": lambda z, y: cp.logistic(-cp.multiply(y, z)),
    "softmax": lambda z, y: cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(y, z), axis=1),
    "hinge": lambda z, y: cp.pos(1 - cp.multiply(y, z)),
    "squared_hinge": lambda z, y: cp.square(cp.pos(1 - cp.multiply(y, z))),
    "poisson": lambda z, y: cp.exp(z) - cp.multiply(y, z),
}
PENALTIES = {"ridge": cp.sum_squares, "l1": lambda w: cp.sum(cp.abs(w))}
# The powers of ten that scale the five features down. NaN stands for a random one from 0 to 33.
POWERS = {
    "one at 1e-7": [0, 0, 0, 0, 7],
    "one at 1e-18": [0, 0, 0, 0, 18],
    "one at 1e-33": [0, 0, 0, 0, 33],
    "some": [0, np.nan, 0, np.nan, np.nan],
    "all": [np.nan] * 5,
    "all at 1e-33": [33] * 5,
}


def sample(rng, family):
    X = rng.normal(size=(40, 5))
    if family == "softmax":
        return X, np.eye(3)[np.argmax(X[:, :3] + rng.normal(size=(40, 3)), axis=1)]
    z = X @ rng.normal(size=5) + rng.normal(size=40)
    return X, rng.poisson(np.exp(z / 3)) if family == "poisson" else np.sign(z)


def check_fit(family, penalty, powers, intercept, rng):
    X, y = sample(rng, family)
    X = X / 10 ** np.where(np.isnan(powers), rng.uniform(0, 33, 5), powers)
    w, b = cp.Variable((5, *y.shape[1:])), cp.Variable(y.shape[1:])
    z = X @ w + cp.reshape(b, (1, *b.shape), order="C") if intercept else X @ w
    penalty = 0.01 * PENALTIES[penalty](w)
    loss = cp.mean(LOSSES[family](z, y)) + penalty
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(cp.Minimize(loss)).solve("CLARABEL")
    plain = loss.value  # the loss at a point, so no rounding of the solver's is in it

    settings = {"intercept": b if intercept else None, "penalty": penalty}
    settings |= {"tau": 0.3} if family == "quantile" else {}
    learner = icl.IdealLearner([w, b] if intercept else w)
    step = learner.learn(getattr(icl.families, family)(w, X, y, **settings))
    assert step.exact and not step.conflict
    assert loss.value <= plain + 1e-12
    assert step.value == pytest.approx(loss.value, abs=1e-12)
    return step


@pytest.mark.parametrize("case", POWERS)
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("family", LOSSES)
def test_fit_with_scaled_down_features(family, penalty, case):
    numbers = [list(LOSSES).index(family), list(PENALTIES).index(penalty), list(POWERS).index(case)]
    intercept = case in ("one at 1e-33", "some")
    step = check_fit(family, penalty, POWERS[case], intercept, np.random.default_rng(numbers))
    if penalty == "ridge" and not intercept:
        assert step.dim == 0


@pytest.mark.slow
def test_support_vector_machine_on_sentence_embeddings(shared_data):
    svm = pytest.importorskip("sklearn.svm")
    from icl_opt.estimators import ContinualClassifier

    with np.load(shared_data / "banking77.npz") as data:
        X, y, X_test, y_test = (data[key] for key in ("X_train", "y_train", "X_test", "y_test"))
    rows = np.concatenate([np.flatnonzero(y == label)[:60] for label in range(7)])
    X, y, alpha = X[rows].astype(float), y[rows], 1e-4
    model = ContinualClassifier(loss="hinge", alpha=alpha).fit(X, y)
    assert model.score(X_test[y_test < 7], y_test[y_test < 7]) > 0.85

    def loss(signs, w, b):
        return np.maximum(1 - signs * (X @ w + b), 0).mean() + alpha * w @ w

    for label in range(7):
        signs = np.where(y == label, 1, -1)
        peer = svm.SVC(kernel="linear", C=1 / (2 * alpha * len(y)), tol=1e-9).fit(X, signs)
        reached = loss(signs, model.coef_[label], model.intercept_[label])
        assert reached <= loss(signs, peer.coef_[0], peer.intercept_[0]) + 1e-12
