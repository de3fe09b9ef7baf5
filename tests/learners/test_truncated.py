"""The truncated learner, against a loop over NumPy's SVD."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families


def stream(n=30, m=12, outputs=3, decay=1.0):
    random, sizes = np.random.default_rng(0), decay ** np.arange(n)
    turn = np.linalg.qr(random.normal(size=(n, n)))[0]
    return [
        (random.normal(size=(m + t, n)) * sizes @ turn, random.normal(size=(m + t, outputs)))
        for t in range(4)
    ]


def by_svd(data, rank):
    """The point, the share dropped and the rank after each task."""
    kept, moments, total, samples = data[0][0][:0], 0.0, 0.0, 0
    for X, Y in data:
        samples += len(X)
        count = rank if isinstance(rank, int) else math.ceil(rank * samples)
        moments, total = moments + X.T @ Y / len(X), total + np.sum(X**2) / len(X)
        _, s, V = np.linalg.svd(np.vstack([kept, X / np.sqrt(len(X))]), full_matrices=False)
        s, V = s[:count, None], V[:count]
        kept = s * V
        yield V.T @ (V @ moments / s**2), 1 - np.sum(s**2) / total, len(V)


@pytest.mark.parametrize("decay", [1.0, 0.55])
@pytest.mark.parametrize("rank", [1, 8, 20, 0.25, 0.5])
@pytest.mark.parametrize("m", [12, 40])
def test_each_step_is_that_of_the_svd(rank, decay, m):
    data, W = stream(m=m, decay=decay), cp.Variable((30, 3))
    if decay < 1 and m * rank == 20:
        rank = 0.125  # the loop's own rounding shows past 22 directions
    learner = icl.TruncatedLearner(W, rank)
    for (X, Y), (point, share, count) in zip(data, by_svd(data, rank), strict=True):
        step = learner.learn(families.least_squares(W, X, Y))
        if count <= 22:
            assert_allclose(W.value, point, atol=1e-7 * np.abs(point).max())
        assert learner.truncated == pytest.approx(share, abs=1e-13)
        assert step.dim == 3 * (30 - count) and learner.solutions.contains(W.value)
        assert step.value == pytest.approx(np.sum((X @ W.value - Y) ** 2) / len(X), abs=1e-8)
        own = np.sum((X @ np.linalg.lstsq(X, Y)[0] - Y) ** 2) / len(X)
        assert step.optimum == pytest.approx(own, abs=1e-7)


@pytest.mark.parametrize("rank", [30, 1000, 1.0])
@pytest.mark.parametrize("unit", [1e-40, 1.0, 1e40])
def test_with_nothing_cut_it_is_the_multitask_sum(rank, unit):
    data, W, b = stream(), cp.Variable((29, 3)), cp.Variable(3)
    data = [(np.column_stack([X[:, :28], X[:, 0], np.ones(len(X))]), unit * Y) for X, Y in data]
    learner = icl.TruncatedLearner([W, b], rank)
    for t, (X, Y) in enumerate(data, 1):
        step = learner.learn(families.least_squares(W, X[:, :-1], Y, intercept=b))
        rows, targets = (np.vstack([d[k] / np.sqrt(len(d[k])) for d in data[:t]]) for k in (0, 1))
        expected, _, found, _ = np.linalg.lstsq(rows, targets)
        assert_allclose(np.vstack(learner.point), expected, atol=1e-12 * unit)
        assert (step.dim, step.conflict, learner.truncated) == (3 * (30 - found), t > 2, 0)


def test_the_compiled_program_has_the_steps_minimizers():
    W = cp.Variable((30, 3))
    learner = icl.TruncatedLearner(W, 8)
    first, second = (families.least_squares(W, *each) for each in stream()[:2])
    learner.learn(first)
    found = icl.argmin(learner.compile(second))
    learner.learn(second)
    assert found.issubset(learner.solutions) and learner.solutions.issubset(found)


def test_a_feature_lost_in_rounding_is_no_silent_loss():
    w, (X, Y) = cp.Variable(3), stream(n=3)[0]
    with pytest.warns(icl.InexactWarning, match="like units"):
        step = icl.TruncatedLearner(w, 3).learn(
            families.least_squares(w, X * [1e9, 1, 1e-9], Y[:, 0])
        )
    assert not step.exact


def test_workers_files_and_copies_change_nothing(tmp_path):
    data, W = stream(m=40), cp.Variable((30, 3))
    loaders = [partial(lambda X, Y, w: families.least_squares(w, X, Y), *each) for each in data]
    learner = icl.TruncatedLearner(W, 0.1)
    with ThreadPoolExecutor(2) as pool:
        learner.learn_all(loaders[:2], executor=pool)
    learner.save(tmp_path / "state")
    point, share, _ = list(by_svd(data, 0.1))[-1]
    for other in (icl.load(tmp_path / "state"), copy.deepcopy(learner)):
        assert [s.condition for s in other.history] == [s.condition for s in learner.history]
        other.learn_all(loaders[2:])
        assert_allclose(other.point, point, atol=1e-12)
        assert (other.rank, other.truncated) == (0.1, pytest.approx(share))


@pytest.mark.parametrize("rank", [0, -1, 1.5, 2.0, True, None, "all", math.nan])
def test_a_bad_rank_is_refused(rank):
    with pytest.raises(icl.TaskError, match="rank must be"):
        icl.TruncatedLearner(cp.Variable(2), rank)


def test_other_losses_are_refused_and_nothing_is_lost():
    w = cp.Variable(2)
    learner = icl.TruncatedLearner(w, 1)
    learner.learn(cp.square(2 * w[0] - 2) + cp.square(w[1] - 5))
    with pytest.raises(icl.NotApplicableError, match=r"task 2: .* least-squares"):
        learner.learn(cp.norm1(w))
    assert_allclose(learner.point, [1, 0], atol=1e-15)
    assert learner.truncated == pytest.approx(1 / 5)
    with pytest.raises(icl.NotApplicableError, match="attributes"):
        icl.TruncatedLearner(cp.Variable(2, nonneg=True), 1)


def test_the_history_shows_the_condition_number():
    w, X = cp.Variable(60), np.random.default_rng(0).normal(size=(60, 60))
    learner = icl.IdealLearner(w)
    for stop in range(10, 61, 10):
        step = learner.learn(families.least_squares(w, X[stop - 10 : stop], np.ones(10)))
        assert 0.1 < step.condition / np.linalg.cond(X[:stop]) < 3
    assert "condition" in str(learner.history)


def test_a_condition_number_is_never_below_one():
    w = cp.Variable(2)
    assert 1 <= icl.TruncatedLearner(w, 1).learn(cp.square(2 * w[0] - 2)).condition < 3
