"""A slice, a transpose or a stack of unknowns is solved as one matrix is."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import icl_opt as icl
from icl_opt import families
from icl_opt.modeling.task import declaration_of

FEATURES, ALPHA = 130, 0.01


def stack():
    parts = [cp.Variable((FEATURES, k)) for k in (2, 3, 4)]
    return parts, cp.hstack(parts)


def columns():
    W = cp.Variable((FEATURES, 20))
    return [W], W[:, 3:12]


def transposed():
    W = cp.Variable((9, FEATURES))
    return [W], W.T


def vectors():
    parts = [cp.Variable(FEATURES) for _ in range(9)]
    return parts, cp.vstack(parts).T


SPELLINGS = [stack, columns, transposed, vectors]


def data(rows, classes, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, FEATURES)), np.arange(rows) % classes


def slopes(W, b, X, y):
    errors = (softmax(X @ W + b, axis=1) - np.eye(len(b))[y]) / len(y)
    return np.vstack([X.T @ errors + 2 * ALPHA * W, errors.sum(axis=0)])


def stays_shared(task):
    own = declaration_of(task)
    return "lowered" not in vars(own) and own.cheapest.program.terms[0].rows.columns == 9


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_softmax_head_meets_its_optimality_conditions(spelling):
    (variables, W), b, (X, y) = spelling(), [cp.Variable(4), cp.Variable(5)], data(60, 9)
    task = families.softmax(W, X, y, intercept=cp.hstack(b), penalty=ALPHA * cp.sum_squares(W))
    step = icl.IdealLearner([*b, *variables]).learn(task)
    assert step.dim == 1 + sum(v.size for v in variables) - W.size and stays_shared(task)
    assert_allclose(slopes(W.value, cp.hstack(b).value, X, y), 0, atol=1e-13)
    assert abs(cp.hstack(b).value.sum()) < 1e-12


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_stream_of_least_squares_goes_on_through_a_file(spelling, tmp_path):
    (variables, W), (X, y) = spelling(), data(100, 9)
    Y, learner = np.eye(9)[y], icl.IdealLearner(variables)
    tasks = [families.least_squares(W, X[part], Y[part]) for part in (slice(50), slice(50, None))]
    learner.learn(tasks[0])
    learner.save(tmp_path / "a.npz")
    learner = icl.load(tmp_path / "a.npz", variables)
    step = learner.learn(tasks[1])
    assert step.dim == sum(v.size for v in variables) - Y.size and all(map(stays_shared, tasks))
    assert_allclose(W.value, np.linalg.pinv(X) @ Y, atol=1e-12)
    assert learner.solutions.fixed(X[:2] @ W).all() and not learner.solutions.fixed(W[0]).any()
    with pytest.warns(icl.ConflictWarning):
        assert learner.learn(families.least_squares(W, X[:50], -Y[:50])).conflict


@pytest.mark.parametrize("is_relaxed", [False, True])
def test_earlier_tasks_on_fewer_heads(is_relaxed):
    heads, b = stack()[0], cp.Variable(9)
    learner = (icl.RelaxedLearner, icl.baselines.Rehearsal)[not is_relaxed](
        [*heads, b], *[1.0] * is_relaxed
    )
    sets = [data(220, 2), data(100, 5, 1), data(60, 9, 2)]
    for count, (X, y) in enumerate(sets, 1):
        W = cp.hstack(heads[:count])
        penalty = ALPHA * cp.sum_squares(W)
        step = learner.learn(families.softmax(W, X, y, intercept=b[: W.shape[1]], penalty=penalty))
    total, weights = np.zeros((FEATURES + 1, 9)), [*(step.multipliers or (1, 1)), 1]
    for (X, y), weight in zip(sets, weights, strict=True):
        k = y.max() + 1
        total[:, :k] += weight * slopes(W.value[:, :k], b.value[:k], X, y)
    assert step.dim == 1
    assert_allclose(total, 0, atol=1e-12)


def test_a_penalty_on_some_columns_fixes_only_those():
    (heads, W), (X, y) = stack(), data(50, 9)
    loss = cp.sum_squares(X @ W - np.eye(9)[y]) + cp.sum_squares(heads[0])
    solutions = icl.argmin(cp.Problem(cp.Minimize(loss)))
    assert solutions.dim == 7 * (FEATURES - 50)
    ridge = np.linalg.solve(X.T @ X + np.eye(FEATURES), X.T @ np.eye(9)[y])
    assert_allclose(heads[0].value, ridge[:, :2], atol=1e-12)
    assert_allclose(W.value[:, 2:], np.linalg.pinv(X) @ np.eye(9)[y][:, 2:], atol=1e-12)


def test_a_way_to_infinity_is_in_the_users_variables():
    (heads, W), (X, y) = stack(), data(50, 9)
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.IdealLearner(heads).learn(families.softmax(W, X, y))
    assert np.array_equal((X @ np.hstack(caught.value.direction)).argmax(axis=1), y)
