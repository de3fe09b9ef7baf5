"""Cox, Tweedie, multiclass hinge and graphical models; integer data, and data of two lengths."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families

pytestmark = pytest.mark.slow


def fitted(w, task):
    learner = icl.IdealLearner(w)
    assert learner.learn(task).exact
    return learner


def survival(rows, columns, digits, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    time = random.exponential(np.exp(-X @ random.normal(size=columns))).round(digits)
    return X, time, random.random(rows) < 0.7


@pytest.mark.parametrize(("rows", "digits"), [(40, 1), (2000, 2), (2000, 12)])
def test_cox_agrees_with_statsmodels(rows, digits):
    (X, time, event), units, w = survival(rows, 3, digits), np.array([1e-6, 1, 1e6]), cp.Variable(3)
    model = sm.PHReg(time, X, event, ties="breslow")
    learner = fitted(w, families.cox(w, X * units, time, event))
    assert_allclose(learner.point * units, model.fit(tol=1e-14).params, atol=1e-10)
    assert learner.history[0].value == pytest.approx(-model.loglike(learner.point * units) / rows)


def test_cox_leaves_a_constant_column_free_and_suits_plain_cvxpy(tmp_path):
    (X, time, event), w = survival(30, 2, 1), cp.Variable(3)
    task = families.cox(w, np.column_stack([X, np.ones(30)]), time, event)
    learner = fitted(w, task)
    assert learner.solutions.dim == 1
    assert cp.Problem(cp.Minimize(task.loss)).solve("CLARABEL") == pytest.approx(
        learner.history[0].value
    )
    relaxed = icl.RelaxedLearner(w, 0.01)
    relaxed.learn(task)
    relaxed.save(tmp_path / "state")
    twin = icl.load(tmp_path / "state")
    assert twin.learn(cp.sum_squares(twin.w)).exact
    assert task.value(twin.point) == pytest.approx(learner.history[0].value + 0.01, abs=1e-12)


def test_a_feature_that_orders_the_deaths_has_no_estimate():
    w = cp.Variable(1)
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.IdealLearner(w).learn(families.cox(w, [2, 1, 1, 0], [1, 2, 3, 4], [1, 1, 1, 0]))
    assert caught.value.infimum == pytest.approx(np.log(2) / 4)  # only the tie is left


def test_three_cox_tasks_verify():
    w, tasks = cp.Variable(20), []
    for seed in range(3):
        X, time, event = survival(60, 5, 3, seed)
        tasks.append(
            families.cox(w, X @ np.random.default_rng(seed).normal(size=(5, 20)), time, event)
        )
    report = icl.verify(w, tasks)
    assert report.ok and report.checks["proposition-3"].tolerance <= 1e-8


@pytest.mark.parametrize("power", [1, 1.01, 1.5, 2])
def test_tweedie_agrees_with_statsmodels(power):
    random, w, b = np.random.default_rng(0), cp.Variable(3), cp.Variable()
    X = random.normal(size=(300, 3))
    y = random.gamma(2, np.exp(X @ [0.3, -0.2, 0.1])) * (random.random(300) < 0.7 + (power == 2))
    learner = fitted([w, b], families.tweedie(w, X, y, power=power, intercept=b))
    log = sm.families.links.Log()
    ends = {1: sm.families.Poisson(log), 2: sm.families.Gamma(log)}
    kind = ends.get(power, sm.families.Tweedie(log, var_power=power))
    theirs = sm.GLM(y, sm.add_constant(X, prepend=False), kind).fit(
        tol=1e-13, tol_criterion="params"
    )
    assert_allclose(np.hstack(learner.point), theirs.params, atol=1e-9)


def test_multiclass_hinge_by_hand():
    W = cp.Variable((1, 3))
    task = families.multiclass_hinge(W, [[1], [2]], [0, 2])
    assert task.value([[1, 0.5, 0]]) == pytest.approx((0.5 + 3) / 2)
    solutions = fitted(W, task.subset([0])).solutions
    assert_allclose(solutions.bounds(W[0, 0] - W[0, 1:]), [[1, 1], [np.inf, np.inf]])


@pytest.mark.parametrize("order", [6, 40])
def test_the_graphical_lasso_meets_its_conditions_with_true_zeros(order):
    random, P = np.random.default_rng(0), cp.Variable((order, order), symmetric=True)
    X = random.normal(size=(3 * order, order)) @ (np.eye(order) + np.eye(order, k=1) / 2)
    off = 1 - np.eye(order)
    point = fitted(P, families.graphical(P, X, penalty=0.2 * cp.norm1(cp.multiply(off, P)))).point
    slopes = np.linalg.inv(point) - X.T @ X / len(X)
    assert_allclose(slopes[point != 0], (0.2 * off * np.sign(point))[point != 0], atol=1e-12)
    assert np.mean(point == 0) > 0.2 and abs(slopes[point == 0]).max() <= 0.2


def test_three_graphical_models_on_blocks_of_one_matrix_verify():
    random, P = np.random.default_rng(0), cp.Variable((6, 6), symmetric=True)
    tasks = [
        families.graphical(P[k : k + 2, k : k + 2], random.normal(size=(9, 2))) for k in (0, 2, 4)
    ]
    report = icl.verify(P, tasks)
    assert report.ok and report.checks["proposition-1"].tolerance <= 1e-8


@icl.family(integer=["y"])
def own_score(W, X, y):
    return cp.abs((X @ W)[np.arange(len(y)), y] - 1)


@icl.family
def ranking(w, better, worse):
    pairs = (better[:, None] - worse[None]).reshape(-1, w.size)
    return icl.Task(cp.mean(cp.pos(1 - pairs @ w)))


def test_integer_data_can_index():
    W = cp.Variable((1, 2))
    task = own_score(W, [[2], [4]], [1.0, 0.0])
    assert_allclose(fitted(W, task).point, [[0.25, 0.5]])
    assert task.subset([1]).data[1].dtype.kind == "i"
    for y, cause in (([0.5, 0], "y must hold whole numbers; row 0"), ([0, 2], "out of bounds")):
        with pytest.raises(icl.TaskError, match=f"own_score task.*{cause}"):
            own_score(W, [[2], [4]], y)
    with pytest.raises(icl.TaskError, match="integer names 'z'"):
        icl.family(integer=["z"])(own_score.__wrapped__)


def test_data_of_two_lengths(tmp_path):
    w = cp.Variable(1)
    task = ranking(w, [[3], [5]], [[0], [1], [2]])
    learner = icl.RelaxedLearner(w, 0.0)
    learner.learn(task)
    assert task.samples is None and learner.solutions.bounds(w[0]) == (1, np.inf)
    assert task.on([[1]], [[0], [2]]).value([1]) == 1
    learner.save(tmp_path / "state")
    assert [len(array) for array in icl.load(tmp_path / "state").past[0].task.data] == [2, 3]
    with pytest.raises(icl.TaskError, match="same number of rows"):
        task.subset([0])


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda w: families.cox(w, np.eye(2), [1, 2], [0, 2]), "event must be 0 or 1; row 1"),
        (lambda w: families.cox(w, np.eye(2), [1, 2, 3], [0, 1]), "same number of rows"),
        (lambda w: families.cox(w, np.eye(2), [1, 2], [1, 1], sample_weight=[1, 2]), "whole Task"),
        (lambda w: families.tweedie(w, np.eye(2), [1, 2], power=3), "between 1 and 2"),
        (lambda w: families.tweedie(w, np.eye(2), [1, 0], power=2), "y must be positive; row 1"),
        (lambda w: families.graphical(w, np.eye(2)), "square affine matrix"),
        (lambda w: families.multiclass_hinge(w, np.eye(2), [0, 1]), "needs a matrix"),
    ],
)
def test_bad_input(declare, cause):
    with pytest.raises(icl.TaskError, match=cause):
        declare(cp.Variable(2))
