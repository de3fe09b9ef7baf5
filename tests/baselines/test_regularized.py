import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families
from icl_opt.baselines import Regularized
from icl_opt.scenarios import Planted

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 4)), RNG.uniform(0.1, 0.9, 12)

SMOOTH = {
    "weighted squares": lambda w: families.least_squares(w, X, Y, sample_weight=np.arange(12)),
    "logistic": lambda w: families.logistic(w, X, Y, penalty=0.1 * cp.sum_squares(w)),
    "poisson": lambda w: families.poisson(w, X, Y),
    "huber": lambda w: families.huber(w, X, Y, threshold=0.4),
    "squared hinge": lambda w: families.squared_hinge(w, X, Y > 0.5),
    "softmax": lambda w: families.softmax(
        cp.reshape(w, (2, 2), order="C"), X[:, :2], np.column_stack([Y, 1 - Y])
    ),
    "fourth power": lambda w: cp.sum(cp.power(X @ w - Y, 4)),
    "quadratic form": lambda w: cp.quad_form(w, X.T @ X) - Y @ X @ w,
    "logarithm": lambda w: cp.sum(w - Y[:4] @ cp.log(w)),
    "entropy": lambda w: cp.sum(-cp.entr(w)) + Y[:4] @ w,
    "divergence": lambda w: cp.sum(cp.kl_div(w[:2], w[2:])) + cp.sum_squares(w - Y[:4]),
    "nested": lambda w: cp.exp(cp.sum_squares(X @ w - Y) / 9) + cp.sum(w),
    "nested twice": lambda w: cp.log_sum_exp(cp.square(cp.logistic(X @ w - Y))) + cp.sum_squares(w),
}


def second_differences(task, point, h=1e-4):
    def entry(a, b):
        return sum(s * t * task.value(point + s * a + t * b) for s in (1, -1) for t in (1, -1))

    steps = h * np.eye(len(point))
    return np.array([[entry(a, b) for a in steps] for b in steps]) / (4 * h * h)


def pulled(learner, w, hessian, atol):
    """Check the step on ‖w − 3‖² against its closed form, for strength 2."""
    start, size = learner.point, w.size
    learner.learn(cp.sum_squares(w - 3))
    expected = np.linalg.solve(np.eye(size) + 2 * hessian, 3 + 2 * hessian @ start.ravel())
    assert_allclose(learner.point.ravel(), expected, atol=atol)


@pytest.mark.parametrize("declare", SMOOTH.values(), ids=SMOOTH)
def test_the_hessian_is_the_second_derivative(declare):
    w = cp.Variable(4)
    task, learner = declare(w), Regularized(w, 2.0, metric="hessian")
    task = task if isinstance(task, icl.Task) else icl.Task(task)
    assert not learner.learn(task).conflict
    pulled(learner, w, second_differences(task, learner.point), atol=1e-5)


def test_hessians_add_up_over_tasks_and_columns():
    W = cp.Variable((4, 2))
    learner = Regularized(W, 2.0, metric="hessian")
    learner.learn_all([cp.sum_squares(X[:3] @ W - 1), cp.square(W[0, 1] - 2)])
    pulled(learner, W, 2 * np.kron(X[:3].T @ X[:3], np.eye(2)) + np.diag(2 * np.eye(8)[1]), 1e-12)


def test_two_one_sided_squares_are_one_square():
    w = cp.Variable(4)
    learner, r = Regularized(w, 2.0, metric="hessian"), X[:3] @ w - Y[:3]
    learner.learn(cp.sum_squares(cp.pos(r)) + cp.sum_squares(cp.neg(r)))
    pulled(learner, w, 2 * X[:3].T @ X[:3], atol=1e-12)


def test_a_flat_minimum_leaves_no_penalty():
    w = cp.Variable(4)
    learner = Regularized(w, 2.0, metric="hessian")
    learner.learn(cp.sum(cp.power(X[:2] @ w - Y[:2], 4)))
    assert learner.learn(cp.square(w[0])).dim == 3


@pytest.mark.parametrize(
    "loss", [cp.norm1, cp.norm, lambda r: cp.sum(cp.power(cp.abs(r), 1.5))], ids=range(3)
)
def test_a_loss_with_no_hessian_is_refused(loss):
    w = cp.Variable(2)
    learner = Regularized(w, 1.0, metric="hessian")
    with pytest.raises(icl.NotApplicableError, match="metric='identity'"):
        learner.learn(loss(w - 1))
    assert not learner.history and w.value is None


@pytest.mark.parametrize("family", ["least_squares", "logistic", "softmax"])
def test_tasks_that_use_new_directions_are_not_forgotten(family):
    scenario = Planted(family, seed=0)
    w = cp.Variable(scenario.shape)
    learner = Regularized(w, 0.3, metric="hessian")
    assert [step.dim for step in learner.learn_all(scenario.tasks(w))] == scenario.dims
    assert_allclose(learner.point, scenario.point, atol=1e-10)


def test_the_identity_starts_with_a_ridge_fit():
    w = cp.Variable(4)
    learner = Regularized(w, 2.0)
    learner.learn(cp.sum_squares(X @ w - Y))
    assert_allclose(learner.point, np.linalg.solve(X.T @ X + 2 * np.eye(4), Y @ X), atol=1e-13)
    pulled(learner, w, np.eye(4), atol=1e-13)


def test_no_strength_is_sequential():
    w = cp.Variable(2)
    learner = Regularized(w, 0)
    learner.learn_all([cp.abs(w[0] - 2), cp.abs(w[0] + w[1])])
    assert_allclose(learner.point, [1, -1])
