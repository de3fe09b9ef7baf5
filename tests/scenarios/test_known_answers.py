import math
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.baselines import Sequential
from icl_opt.scenarios import Alternating, LatentModel, Planted
from tests.planted import SCALAR


@pytest.mark.parametrize("family", [*SCALAR, "softmax"])
def test_planted_answers(family):
    scenario = Planted(getattr(icl.families, family), n=10, samples=13, tau=0.8, seed=0)
    w = cp.Variable(scenario.shape)
    first, second, third = scenario.tasks(w)
    least = cp.Problem(cp.Minimize(first.loss)).solve(solver="CLARABEL")
    assert first.value(scenario.truth) == pytest.approx(least, abs=1e-6) and abs(least) > 1e-3
    learner = icl.IdealLearner(w)
    assert [step.dim for step in learner.learn_all([first, second, third])] == scenario.dims
    assert_allclose(learner.point, scenario.point, atol=1e-9)


def test_a_mixed_stream_and_its_projection():
    scenario, w = Planted(["hinge", "poisson"], seed=1), cp.Variable(20)
    learner, far = icl.IdealLearner(w), np.arange(20.0)
    steps = learner.learn_all(scenario.tasks(w))
    assert [step.name for step in steps] == ["hinge 1", "poisson 2", "hinge 3"]
    assert_allclose(learner.solutions.project(far), scenario.project(far), atol=1e-10)


@pytest.mark.parametrize("degrees", [5, 30, 80])
def test_lemma_9(degrees):
    angle, w = math.radians(degrees), cp.Variable(2)
    scenario = Alternating(angle, 20)
    means = icl.compare({"s": Sequential(w)}, scenario.tasks(w))["s"].scores[:, :2].mean(axis=1)
    assert_allclose(means, [scenario.loss(k) for k in range(1, 21)], rtol=0, atol=1e-12)
    if degrees == 30:
        assert_allclose(means[[1, 3]], [0.09375, 0.052734375], rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("p", "draws", "expected"),
    [
        (500, 16, [0.00314, 0.1008, 0.00810]),
        (2000, 8, [0.000834, 0.01494, 0.00154]),
        (8000, 4, [0.000350, 0.00311, 0.000502]),
    ],
)
@pytest.mark.slow
def test_the_latent_model_against_an_independent_simulation(p, draws, expected):
    w, found = cp.Variable(p), []
    for seed in range(draws):
        model, sequential, ideal = (
            LatentModel(20, 100, p, seed=seed),
            Sequential(w),
            icl.IdealLearner(w),
        )
        a, b = model.tasks(w)
        sequential.learn(a)
        first = model.risk(sequential.point)
        sequential.learn(b)
        ideal.learn_all([a, b])
        found.append([first, model.risk(sequential.point) - first, model.risk(ideal.point)])
        assert a.value(ideal.point) < 1e-25
    # Three standard errors, for draws that vary by these shares.
    allowed = 3 * np.array([0.25, 0.4, 0.25]) / math.sqrt(draws)
    assert np.all(np.abs(np.mean(found, axis=0) / expected - 1) < allowed)


def test_the_risk_is_the_mean_squared_error():
    model, b = LatentModel(2, 100_000, 5, gamma=0.3, seed=0), np.linspace(-0.4, 0.6, 5)
    X, y = model.data[0]
    assert model.risk(b) == pytest.approx(np.mean((X @ b - y) ** 2), rel=0.02)
    assert model.risk(np.zeros(5)) == pytest.approx(model.null_risk)
    assert_allclose(model.W.T @ model.W, 1.5 * np.eye(2), atol=1e-14)


@pytest.mark.parametrize(("n", "p"), [(6, 20_000), (9, 4)])
def test_task_b_is_a_rotation_that_is_never_formed(n, p):
    tracemalloc.start()
    (A, _), (B, _) = LatentModel(3, n, p, seed=0).data
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(B @ B.T / p, A @ A.T / p, atol=1e-12)
    assert peak < 100 * n * p + 10**6 and not np.allclose(A, B)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Planted("ridge"), "'least_squares'"),
        (lambda: Planted([]), "family"),
        (lambda: Planted(["softmax", "hinge"]), "matrix w"),
        (lambda: Planted(samples=7), "samples.*at least 8"),
        (lambda: Planted(n=3), "n must"),
        (lambda: Planted().tasks(cp.Variable(3)), "shape"),
        (lambda: Alternating(30), "radians"),
        (lambda: LatentModel(5, 3, 4), "p must.*at least 5"),
        (lambda: LatentModel(2, 3, 4).risk(np.ones(3)), "shape"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(icl.TaskError, match=cause):
        call()
