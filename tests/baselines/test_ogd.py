import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.baselines import OGD
from icl_opt.families import least_squares
from icl_opt.scenarios import Planted


@pytest.mark.parametrize(
    "family", ["least_squares", "huber", "logistic", "poisson", "squared_hinge", "softmax"]
)
def test_proposition_6(family):
    scenario = Planted(family, seed=0)
    w = cp.Variable(scenario.shape)
    learner = OGD(w)
    steps = learner.learn_all(scenario.tasks(w))
    assert_allclose(learner.point, scenario.point, atol=1e-10)
    assert learner.iterations > 0 and all(step.exact and not step.conflict for step in steps)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_scale_of_the_data_does_not_matter(scale):
    scenario, w = Planted(seed=1), cp.Variable(20)
    learner = OGD(w)
    learner.learn_all([least_squares(w, scale * X, scale * y) for X, y in scenario.data])
    assert_allclose(learner.point, scenario.point, atol=1e-10)


def test_example_1_is_stuck_in_the_past():
    (X, y), w = Planted(seed=2).data[0], cp.Variable(20)
    learner = OGD(w)
    learner.learn(least_squares(w, X, y))
    step = learner.learn(least_squares(w, 3 * X, y + 1))
    assert step.conflict and learner.iterations == 0
    assert_allclose(learner.point, np.linalg.pinv(X, 1e-10) @ y, atol=1e-12)


@pytest.mark.parametrize(("threshold", "second"), [(None, 1), (0.005, 1), (0.02, 5)])
def test_a_threshold_forgets_weak_directions(threshold, second):
    w = cp.Variable(3)
    learner = OGD(w, threshold=threshold)
    learner.learn(least_squares(w, [[100, 0, 0], [0, 1, 0]], [100, 1]))
    learner.learn(cp.sum_squares(w - 5))
    assert_allclose(learner.point, [1, second, 5], atol=1e-10)


def test_columns_share_a_memory_until_a_task_parts_them():
    W = cp.Variable((3, 2))
    learner = OGD(W)
    tasks = [least_squares(W, [[1, 0, 0]], [[1, 2]]), (W[1, 0] - 3) ** 2, cp.sum_squares(W - 7)]
    assert [step.dim for step in learner.learn_all(tasks)] == [4, 3, 0]
    assert_allclose(learner.point, [[1, 2], [3, 7], [7, 7]], atol=1e-12)


def test_nested_atoms():
    w = cp.Variable(3)
    learner = OGD(w)
    learner.learn(cp.exp(cp.square(w[0] + w[1] - 1)))
    assert_allclose(learner.point, [0.5, 0.5, 0], atol=1e-9)
    learner.learn(cp.sum_squares(w - np.array([2, 0, 1])))
    assert_allclose(learner.point, [1.5, -0.5, 1], atol=1e-9)


def test_a_descent_that_is_cut_short_says_so():
    w = cp.Variable(20)
    learner = OGD(w, max_iterations=2)
    with pytest.warns(icl.InexactWarning, match="after 2 iterations"):
        step = learner.learn(Planted(seed=3).tasks(w)[0])
    assert not step.exact and step.value > step.optimum


def test_what_it_cannot_do():
    w = cp.Variable(2)
    for loss in (cp.norm1(w - 1), cp.sum(w - cp.log(w))):
        with pytest.raises(icl.NotApplicableError, match="task 1: OGD needs"):
            OGD(w).learn(loss)
    with pytest.raises(icl.NotApplicableError, match="whole space"):
        OGD(cp.Variable(2, nonneg=True))
