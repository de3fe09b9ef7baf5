"""Float32 rows that depend on exact ones, such as bounds, get the answers of their double twins."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl


def task(loss, *constraints):
    return icl.Task(loss, constraints=constraints)


# Each takes the residuals of the rough rows and of the exact ones, and those of all unknowns.
ORDERS = {
    "one loss": lambda a, b, _: [task(cp.sum_squares(a) + cp.sum_squares(b))],
    "rough first": lambda a, b, _: [task(cp.sum_squares(a)), task(cp.norm1(b - 0.5))],
    "exact first": lambda a, b, _: [task(cp.norm1(b - 0.5)), task(cp.sum_squares(a))],
    "rough equations": lambda a, b, _: [task(cp.sum(cp.huber(b - 0.5)), a == 0)],
    "exact equations": lambda a, b, _: [task(cp.sum_squares(a), b == 0.5)],
    "a slope": lambda a, b, _: [task(cp.sum(b), a == 0, b >= -1)],
    "a hinge on all": lambda a, b, every: [task(cp.sum(cp.pos(every)), a == 0)],
}


def planted(seed, size=6):
    """Four rows of tenths, whose span holds the first two axes; and a point of whole numbers."""
    rng = np.random.default_rng(seed)
    basis = np.vstack([np.eye(2, size), rng.integers(-9, 10, (2, size))])
    mixture = rng.integers(-9, 10, (4, 4)) + 20 * np.eye(4)
    return mixture @ basis / 10, rng.integers(-3, 4, size)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("order", ORDERS)
def test_unknowns_that_rough_rows_fix_open_no_direction(order, seed):
    (rows, x), w, results = planted(seed), cp.Variable(6), []
    ends = x + np.r_[-0.5, -0.5, np.full(4, 100)]
    for dtype in (float, np.float32):
        rough = rows.astype(dtype) @ w - (rows @ x).astype(dtype)
        learner = icl.IdealLearner(w, on_conflict="ignore")
        steps = learner.learn_all(ORDERS[order](rough, w[:2] - x[:2], w - ends))
        assert steps[-1].dim == 2
        results.append(([step.conflict for step in steps], learner.point))
    assert results[0][0] == results[1][0]
    assert_allclose(results[1][1], results[0][1], atol=1e-4)


def test_three_ill_conditioned_rows_that_agree_do_not_conflict():
    rows = np.array([[17, 75, 17, -1], [10, 42, 9, 0], [1, 15, 6, -3]]) / 100
    X, y, w = rows.astype(np.float32), np.float32(rows @ [-3, -2, -2, -3]), cp.Variable(4)
    tasks = [cp.norm1(X[[k]] @ w - y[[k]]) for k in range(3)]
    steps = icl.IdealLearner(w).learn_all(tasks)
    assert [(step.dim, step.conflict) for step in steps] == [(3, False), (2, False), (2, False)]
