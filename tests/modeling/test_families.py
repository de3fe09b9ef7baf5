import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import icl_opt as icl
from icl_opt import families

rng = np.random.default_rng(0)
X, point = rng.normal(size=(40, 3)), rng.normal(size=3)
y, labels, counts = rng.normal(size=40), rng.integers(2, size=40), rng.poisson(2, 40)
z, signs = X @ point + 0.5, 2 * labels - 1
r = y - z


def fit(w, task):
    learner = icl.IdealLearner(w)
    learner.learn(task)
    return learner.point


@pytest.mark.parametrize(
    "family, targets, settings, expected",
    [
        (families.least_squares, y, {}, r**2),
        (families.absolute, y, {}, abs(r)),
        (families.quantile, y, {"tau": 0.9}, np.maximum(0.9 * r, -0.1 * r)),
        (families.huber, y, {"threshold": 0.5}, np.where(abs(r) < 0.5, r**2, abs(r) - 0.25)),
        (families.logistic, labels, {}, np.log1p(np.exp(-signs * z))),
        (families.hinge, labels, {}, np.maximum(1 - signs * z, 0)),
        (families.squared_hinge, signs, {}, np.maximum(1 - signs * z, 0) ** 2),
        (families.poisson, counts, {}, np.exp(z) - counts * z),
    ],
)
def test_each_family_has_its_loss(family, targets, settings, expected):
    w, b, weights = cp.Variable(3), cp.Variable(), np.arange(40)
    task = family(w, X, targets, intercept=b, name="one", **settings)
    assert (task.name, task.samples) == ("one", 40)
    assert task.value([point, 0.5]) == pytest.approx(expected.mean())
    assert task.subset([3, 3, 7]).value([point, 0.5]) == pytest.approx(expected[[3, 3, 7]].mean())
    assert task.on(X[:9], targets[:9]).value([point, 0.5]) == pytest.approx(expected[:9].mean())
    assert w.value is None
    w.value, b.value = point, 0.5
    assert_allclose(task.losses.value, expected)
    task = family(
        w, X, targets, intercept=b, sample_weight=weights, penalty=cp.norm1(w), **settings
    )
    assert task.loss.value == pytest.approx(
        np.average(expected, weights=weights) + abs(point).sum()
    )


def test_softmax_takes_numbers_or_rows_and_fixes_only_contrasts():
    W, b, classes = cp.Variable((3, 4)), cp.Variable(4), rng.integers(4, size=40)
    values = [rng.normal(size=(3, 4)), rng.normal(size=4)]
    scores = X @ values[0] + values[1]
    expected = np.mean(logsumexp(scores, axis=1) - scores[np.arange(40), classes])
    for targets in (classes, np.eye(4)[classes]):
        task = families.softmax(W, X, targets, intercept=b)
        assert task.value(values) == pytest.approx(expected)
    learner = icl.IdealLearner([W, b])
    assert learner.learn(task).dim == 4
    peer = LogisticRegression(C=1e15, solver="newton-cg", tol=1e-13).fit(X, classes)
    assert_allclose(learner.point[0], peer.coef_.T, atol=1e-8)


def test_fits_agree_with_scikit_learn():
    w, b = cp.Variable(3), cp.Variable()
    peer = PoissonRegressor(alpha=0.2, solver="newton-cholesky", tol=1e-14).fit(X, counts)
    task = families.poisson(w, X, counts, intercept=b, penalty=0.1 * cp.sum_squares(w))
    assert_allclose(np.hstack(fit([w, b], task)), [*peer.coef_, peer.intercept_], atol=1e-10)


def test_a_head_of_a_matrix_leaves_the_other_columns_free():
    W = cp.Variable((3, 2))
    learner = icl.IdealLearner(W)
    assert learner.learn(families.least_squares(W, X[:1], [[X[0] @ point, 7]])).dim == 4
    assert learner.learn(families.absolute(W[:, 0], X, X @ point)).dim == 2
    assert_allclose(learner.point, np.column_stack([point, 7 * X[0] / (X[0] @ X[0])]))


@icl.family
def expectile(w, X, y, *, tau=0.5):
    r = y - X @ w
    return tau * cp.square(cp.pos(r)) + (1 - tau) * cp.square(cp.neg(r))


@pytest.mark.parametrize("form", ["exact", "gradient", "multitask"])
def test_a_users_family(form):
    w = cp.Variable(1)
    learner = icl.IdealLearner(w, form=form)
    learner.learn(expectile(w, np.ones((2, 1)), y=[0, 10], tau=0.9))
    assert learner.point == pytest.approx(9)


def test_a_family_may_give_a_whole_task():
    @icl.family
    def deviation(w, a):
        bound = cp.Variable(len(a))
        return icl.Task(cp.mean(bound), constraints=[cp.abs(w - a) <= bound], local=[bound])

    w = cp.Variable()
    task = deviation(w, [1, 2, 5, 9])
    assert task.samples == 4 and task.subset([2, 3]).value(0) == pytest.approx(7)
    assert fit(w, task) == pytest.approx(2)


def test_a_familys_task_can_be_pickled():
    task = pickle.loads(pickle.dumps(expectile(cp.Variable(3), X, y)))
    assert task.subset([0]).value(point) == pytest.approx((y[0] - X[0] @ point) ** 2 / 2)


WHOLE = rng.integers(-100, 100, size=(40, 3))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda a: pd.DataFrame(a).astype("Int64"),
        np.ndarray.tolist,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int8),
        lambda a: sp.csr_matrix(a.astype(np.int8)),
        sp.coo_array,
        np.asfortranarray,
    ],
)
@pytest.mark.parametrize("targets", [y, pd.Series(y), y[:, None], list(y)], ids=type)
def test_ordinary_containers_give_the_same_fit(convert, targets):
    w = cp.Variable(3)
    assert_allclose(
        fit(w, families.least_squares(w, convert(WHOLE), targets)), np.linalg.lstsq(WHOLE, y)[0]
    )


@pytest.mark.parametrize("family", [families.logistic, families.hinge, families.squared_hinge])
def test_every_coding_of_labels_gives_the_same_classifier(family):
    w = cp.Variable(3)
    first, *others = (fit(w, family(w, X, coded)) for coded in (labels, signs, labels == 1))
    assert_allclose(others, [first, first])


def test_a_task_is_frozen_when_it_is_declared():
    w, target, threshold, buffer = (
        cp.Variable(2),
        cp.Parameter(),
        cp.Parameter(nonneg=True),
        np.zeros((1, 2)),
    )
    target.value, threshold.value, buffer[0], rows = 3.0, 1.0, [1, 0], sp.csr_array([[1.0, 0]])
    tasks = [
        icl.Task(cp.sum(cp.huber(buffer @ w - target, threshold))),
        icl.Task(cp.norm1(rows @ w - target)),
        families.least_squares(w, buffer, [3], penalty=threshold * cp.abs(w[0] - 3)),
    ]
    target.value, threshold.value, buffer[0], rows.data[0], rows.indices[0] = 9.0, 9.0, [0, 1], 5, 1
    assert [task.value([0, 0]) for task in [*tasks, tasks[2].subset([0])]] == [5, 3, 12, 12]
    for task in tasks:
        assert_allclose(fit(w, task), [3, 0], atol=1e-14)


def test_a_task_is_frozen_against_a_refilled_index():
    W, rows = cp.Variable((2, 2)), np.array([0])
    task = icl.Task(cp.sum_squares(W[rows, 1] - 1))
    rows[0] = 1
    assert_allclose(fit(W, task), [[0, 1], [0, 0]])


def test_a_task_is_frozen_against_the_bounds_of_its_local_variables():
    w, floor = cp.Variable(), cp.Parameter(value=1.0)
    own = cp.Variable(bounds=[floor, 9])
    task = icl.Task(cp.square(w - own) + own, local=[own])
    floor.value = 3.0
    assert fit(w, task) == pytest.approx(1)


def test_points_of_several_variables_follow_the_learners_order():
    a, b = cp.Variable(2), cp.Variable(2)
    task, held_out = icl.Task(cp.sum_squares(a - 1) + cp.sum_squares(b)), icl.Task(cp.sum(a))
    found = fit([b, a], task)
    assert task.value([np.zeros(2), np.ones(2)]) == 0
    assert held_out.value(found) == pytest.approx(2) == held_out.value({a: [1, 1]})
