"""Large smooth heads, against optimality conditions in NumPy and against scikit-learn."""

import logging

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression

import icl_opt as icl
from icl_opt import families

pytestmark = pytest.mark.slow

FEATURES, CLASSES, ALPHA = 56, 18, 1e-3


def blobs(count=360, seed=0, spread=0.3):
    random, y = np.random.default_rng(seed), np.arange(count) % CLASSES
    centers = spread * np.random.default_rng(99).normal(size=(CLASSES, FEATURES))
    return centers[y] + random.normal(size=(count, FEATURES)), y


def head(features=FEATURES):
    return cp.Variable((features, CLASSES)), cp.Variable(CLASSES)


def penalized(W, b, X, y):
    return families.softmax(W, X, y, intercept=b, penalty=ALPHA * cp.sum_squares(W))


def loss(W, b, X, y):
    z = X @ W + b
    return np.mean(logsumexp(z, axis=1) - z[np.arange(len(y)), y]) + ALPHA * np.sum(W**2)


def gradient(W, b, X, y, alpha=ALPHA):
    errors = (softmax(X @ W + b, axis=1) - np.eye(CLASSES)[y]) / len(y)
    return np.vstack([X.T @ errors + 2 * alpha * W, errors.sum(axis=0)])


def three_tasks():
    X, y = blobs()
    return [(X[y // 6 == t], y[y // 6 == t]) for t in range(3)]


def test_softmax_is_scikit_learns_and_leaves_the_common_intercept_free(caplog):
    (X, y), (W, b) = blobs(), head()
    learner = icl.IdealLearner([W, b])
    with caplog.at_level(logging.DEBUG, "icl_opt"):
        step = learner.learn(penalized(W, b, X, y))
    peer = LogisticRegression(C=1 / (2 * ALPHA * len(y)), solver="newton-cg", tol=1e-12).fit(X, y)
    assert step.dim == 1 and "head, 1026 unknowns" in caplog.text
    assert np.abs(gradient(W.value, b.value, X, y)).max() < 1e-13
    assert_allclose(W.value, peer.coef_.T, atol=1e-7)
    assert abs(b.value.sum()) < 1e-12 and learner.solutions.contains([W.value, b.value + 5])


@pytest.mark.parametrize("spread", [0, 3])
def test_without_a_penalty_the_dimension_is_that_of_the_features(spread):
    X, y = blobs(1800, spread=0.05)
    units = np.logspace(-spread, spread, FEATURES + 2)
    wide = np.column_stack([X, X[:, 0] - X[:, 1], np.zeros(len(X))]) * units
    W, b = head(FEATURES + 2)
    step = icl.IdealLearner([W, b]).learn(families.softmax(W, wide, y, intercept=b))
    assert step.dim == 2 * CLASSES + FEATURES + 1
    slopes = gradient(W.value, b.value, wide, y, 0) / np.append(units, 1)[:, None]
    assert np.abs(slopes).max() < 1e-10


def test_a_users_own_family_takes_the_same_way(caplog):
    @icl.family
    def tags(W, X, Y):
        return cp.sum(cp.logistic(X @ W) - cp.multiply(Y, X @ W), axis=1)

    (X, y), (W, _) = blobs(), head()
    Y = np.eye(CLASSES)[y]
    with caplog.at_level(logging.DEBUG, "icl_opt"):
        step = icl.IdealLearner(W).learn(tags(W, X, Y, penalty=ALPHA * cp.sum_squares(W)))
    assert step.dim == 0 and "head, " in caplog.text
    assert np.abs(X.T @ (expit(X @ W.value) - Y) / len(X) + 2 * ALPHA * W.value).max() < 1e-13


def test_a_second_task_cannot_move_a_penalized_head():
    (W, b), first, second = head(), blobs(), blobs(seed=1)
    learner = icl.IdealLearner([W, b])
    learner.learn(penalized(W, b, *first))
    before = learner.point
    with pytest.warns(icl.ConflictWarning, match="TruncatedLearner"):
        step = learner.learn(penalized(W, b, *second))
    assert step.dim == 1 and step.value == pytest.approx(loss(*before, *second), rel=1e-12)
    assert_allclose(W.value, before[0], atol=1e-13)


def test_absent_classes_leave_the_infimum_of_those_present():
    (W, b), (X, y) = head(), three_tasks()[0]
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.IdealLearner([W, b]).learn(penalized(W, b, X, y))
    peer = LogisticRegression(C=1 / (2 * ALPHA * len(y)), solver="newton-cg", tol=1e-12).fit(X, y)
    assert caught.value.infimum == pytest.approx(loss(peer.coef_.T, peer.intercept_, X, y), 1e-9)


def test_bounds_meet_their_optimality_conditions():
    (W, b), data = head(), three_tasks()
    *earlier, last = (penalized(W, b, *each) for each in data)
    found = icl.constrained([W, b], last, [(earlier[0], 0.8), (earlier[1], 0.9), (last, 50.0)])
    slopes = [gradient(W.value, b.value, *each) for each in data]
    assert found.solutions.dim == 1 and found.multipliers[2] == 0 < found.multipliers[:2].min()
    assert np.abs(np.tensordot([*found.multipliers[:2], 1], slopes, 1)).max() < 1e-12
    assert_allclose([loss(W.value, b.value, *each) for each in data[:2]], [0.8, 0.9], rtol=1e-12)


def test_the_least_slack_is_where_bounds_become_feasible():
    """Here it is an infimum: the intercepts of the last task's classes run off."""
    W, b = head()
    *earlier, last = (penalized(W, b, *each) for each in three_tasks())
    with pytest.raises(icl.InfeasibleError) as caught:
        icl.constrained([W, b], last, [(task, 0.01) for task in earlier])
    least = 0.01 + caught.value.min_slack
    found = icl.constrained([W, b], last, [(task, 1.01 * least) for task in earlier])
    assert_allclose(found.losses, 1.01 * least, rtol=1e-10)
    with pytest.raises(icl.InfeasibleError) as caught:
        icl.constrained([W, b], last, [(task, 0.99 * least) for task in earlier])
    assert caught.value.min_slack == pytest.approx(0.01 * least, rel=1e-7)


def test_a_class_that_no_task_has_leaves_no_minimizer_under_bounds():
    W, b = head()
    first, second, _ = (penalized(W, b, *each) for each in three_tasks())
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.constrained([W, b], second, [(first, 0.8)])
    V, c = cp.Variable((FEATURES, 12)), cp.Variable(12)
    first, second, _ = (penalized(V, c, X, y % 12) for X, y in three_tasks())
    expected = icl.constrained([V, c], second, [(first, 0.8)]).value
    assert caught.value.infimum == pytest.approx(expected, rel=1e-9)


class Variant(icl.Learner):
    def compile(self, task):
        bounds = [record.task.loss <= record.optimum + 0.5 for record in self.past]
        return cp.Problem(cp.Minimize(task.loss), bounds)


@pytest.mark.parametrize("make", [lambda w: icl.RelaxedLearner(w, 0.5), Variant])
def test_relaxed_steps_meet_their_optimality_conditions(make):
    (W, b), data = head(), [blobs(seed=seed) for seed in range(3)]
    learner = make([W, b])
    *earlier, last = learner.learn_all([penalized(W, b, *each) for each in data])
    slopes = [gradient(W.value, b.value, *each) for each in data]
    assert last.exact and min(last.multipliers) > 0
    assert np.abs(np.tensordot([*last.multipliers, 1], slopes, 1)).max() < 1e-12
    for step, each in zip(earlier, data, strict=False):
        assert loss(W.value, b.value, *each) == pytest.approx(step.optimum + 0.5, rel=1e-12)


def test_without_a_penalty_whole_rows_may_shift():
    (X, y), (W, b) = blobs(1800, spread=0.05), head()
    learner = icl.IdealLearner([W, b])
    assert learner.learn(families.softmax(W, X, y, intercept=b)).dim == FEATURES + 1
    assert np.abs(gradient(W.value, b.value, X, y, 0)).max() < 1e-13
    assert np.abs(W.value.sum(axis=1)).max() < 1e-13


@pytest.mark.parametrize(("family", "target"), [("logistic", 0), ("logistic", 1), ("poisson", 0)])
def test_an_output_that_never_varies_adds_nothing_to_the_infimum(family, target):
    (X, y), (W, b), declare = blobs(), head(), getattr(families, family)
    Y = np.column_stack([np.full(len(y), target), np.eye(CLASSES)[y, 1:]])
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.IdealLearner([W, b]).learn(
            declare(W, X, Y, intercept=b, penalty=ALPHA * cp.sum_squares(W))
        )
    V, c = cp.Variable((FEATURES, CLASSES - 1)), cp.Variable(CLASSES - 1)
    rest = declare(V, X, Y[:, 1:], intercept=c, penalty=ALPHA * cp.sum_squares(V))
    assert caught.value.infimum == pytest.approx(icl.IdealLearner([V, c]).learn(rest).value, 1e-10)


def test_an_infeasible_relaxed_step_is_a_heads_too(caplog):
    (W, b), data = head(), [blobs(seed=seed) for seed in range(3)]
    tasks, learner = [penalized(W, b, *each) for each in data], icl.RelaxedLearner([W, b], 0.01)
    learner.learn_all(tasks[:2])
    with pytest.raises(icl.InfeasibleError) as caught, caplog.at_level(logging.DEBUG, "icl_opt"):
        learner.learn(tasks[2])
    assert "scaling" not in caplog.text
    learner.slack = 1.01 * caught.value.min_slack
    assert learner.learn(tasks[2]).exact


def test_a_ball_as_the_domain_is_one_more_bound(caplog):
    (W, b), data = head(), [blobs(seed=seed) for seed in range(2)]
    learner = icl.IdealLearner([W, b], domain=[cp.sum_squares(W) <= 2], on_conflict="ignore")
    with caplog.at_level(logging.DEBUG, "icl_opt"):
        step = learner.learn(penalized(W, b, *data[0]))
    assert (step.dim, step.exact) == (1, True) and "scaling" not in caplog.text
    first, slope = W.value, gradient(W.value, b.value, *data[0])
    multiplier = -np.sum(slope[:-1] * first) / 2
    assert multiplier > 0 and np.sum(first**2) == pytest.approx(2, rel=1e-13)
    assert np.abs(slope + multiplier * np.vstack([first, 0 * b.value])).max() < 1e-13
    assert not learner.learn(penalized(W, b, *data[0])).conflict
    assert learner.learn(penalized(W, b, *data[1])).conflict
    assert_allclose(W.value, first, atol=1e-13)


def test_a_slack_ball_still_bounds_the_common_intercept():
    (W, b), (X, y) = head(), blobs()
    learner = icl.IdealLearner([W, b], domain=[cp.sum_squares(W) + cp.sum_squares(b) <= 400])
    assert learner.learn(penalized(W, b, X, y)).dim == 1
    assert np.abs(gradient(W.value, b.value, X, y)).max() < 1e-13
    reach = np.sqrt(CLASSES * (400 - np.sum(W.value**2) - np.sum(b.value**2)))
    assert_allclose(learner.solutions.bounds(cp.sum(b)), [-reach, reach], rtol=1e-9)


def test_the_least_slack_leaves_the_domain_as_it_is():
    (W, b), data = head(), blobs()
    task, ball = penalized(W, b, *data), [cp.sum_squares(W) <= 2]
    least = icl.IdealLearner([W, b], domain=ball).learn(task).value
    with pytest.raises(icl.InfeasibleError) as caught:
        icl.constrained([W, b], task, [(task, least - 0.1)], domain=ball)
    assert caught.value.min_slack == pytest.approx(0.1, rel=1e-9)
