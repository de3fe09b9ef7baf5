"""A quick part of tests/stress/nonnegative.py, which also reruns a problem by its seed."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import nnls

import icl_opt as icl
from tests.nonnegative import trial
from tests.nonnegative.generator import Problem, generate


# From 50 on, the first solver's answer is too far from the optimum to be settled for.
@pytest.mark.parametrize("seed", [*range(8), 50, 82, 96, 98, 104, 140])
@pytest.mark.slow
def test_point_is_nonnegative_and_as_good_as_that_of_nnls(seed):
    problem = generate(seed)
    outcome = trial.run(problem)
    assert outcome.verdict in ("exact", "inexact"), f"{problem}\n{outcome.trace or outcome.reason}"


@pytest.mark.parametrize(
    ("y", "point", "exact", "doubts", "verdict"),
    [
        ([1, -1], [1, 0], True, [], "exact"),
        ([1, -1], [1.0001, 0], False, ["a close call"], "inexact"),
        ([1, -1], [1.01, 0], False, ["a close call"], "worse"),
        ([1, -1], [1, -1e-10], True, [], "negative"),
        ([1, -1], [1, 0], False, [], "unwarned"),
        ([1, 0], [1 + 1e-15, -1e-15], True, [], "exact"),
        ([1, 0], [1 + 1e-12, 0], True, [], "worse"),
    ],
)
def test_verdict_on_a_point(y, point, exact, doubts, verdict):
    problem = Problem(np.eye(2), np.array(y, dtype=float), "identity", 0, 0)
    assert trial.judge(problem, np.array(point), exact, doubts).verdict == verdict


@pytest.mark.parametrize("seed", [2, 96, 140])
def test_bounds_on_either_side_and_free_unknowns(seed):
    """With x = corner + signs · u and a free intercept, the least loss is that of centered data."""
    (K, y, *_), rng = generate(seed), np.random.default_rng(seed)
    signs, corner = rng.choice([-1.0, 1.0], K.shape[1]), rng.integers(-1, 2, K.shape[1]) / 64
    x, b = cp.Variable(K.shape[1]), cp.Variable()
    loss = cp.sum_squares(K * signs @ x + b - (y + K * signs @ corner))
    problem = cp.Problem(cp.Minimize(loss), [cp.multiply(signs, x - corner) >= 0])
    with warnings.catch_warnings(action="ignore", category=icl.InexactWarning):
        icl.argmin(problem)
    least = nnls(K - K.mean(axis=0), y - y.mean(), maxiter=10**5)[1] ** 2
    assert loss.value == pytest.approx(least, rel=1e-6)
