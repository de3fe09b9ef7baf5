"""Samples of bounded sets against their known distributions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import icl_opt as icl


def drawn(rules, over, count=2000):
    found = icl.argmin(cp.Problem(cp.Minimize(0), rules), over=over)
    return np.array(found.sample(count, seed=0))


def assert_uniform(values):
    assert stats.kstest(values, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("size", [3, 20])
def test_a_simplex_in_mixed_units(size):
    w, units = cp.Variable(size), np.logspace(-6, 6, size)
    shares = drawn([w >= 0, cp.sum(w / units) == 1], w) / units
    assert_allclose(shares.sum(axis=1), 1, rtol=1e-12)
    for column in shares.T[[0, size // 2, -1]]:
        assert_uniform(stats.beta(1, size - 1).cdf(column))
        assert max(abs(np.corrcoef(column[lag:], column[:-lag])[0, 1]) for lag in (1, 500)) < 0.15


@pytest.mark.parametrize("norm", [cp.norm, cp.sum_squares])
def test_a_thin_ellipse(norm):
    w, axes = cp.Variable(2), np.array([[0.6, 0.8], [-0.8e5, 0.6e5]])
    disc = (drawn([norm(axes @ (w - 3)) <= 1], w) - 3) @ axes.T
    assert_uniform(np.sum(disc**2, axis=1))
    assert_uniform(np.arctan2(*disc.T) / (2 * np.pi) + 0.5)


@pytest.mark.parametrize("norm, p", [(cp.norm1, 1), (cp.norm, 2), (cp.norm_inf, np.inf)])
def test_a_ball_whose_rows_have_extra_coordinates(norm, p):
    w = cp.Variable(6)
    assert_uniform(np.linalg.norm(drawn([norm(w) <= 1], w), p, axis=1) ** 6)


@pytest.mark.slow
def test_correlation_matrices():
    """An entry of a uniform 3 × 3 one has the distribution Beta(3/2, 3/2) on [−1, 1]."""
    S = cp.Variable((3, 3), symmetric=True)
    assert_uniform(
        stats.beta(1.5, 1.5, -1, 2).cdf(drawn([S >> 0, cp.diag(S) == 1], S, 400)[:, 0, 1])
    )


@pytest.mark.slow
def test_a_projection_is_uniform_in_what_is_left():
    w, u = cp.Variable(2), cp.Variable(3)
    points = drawn([w >= 0, u >= 0, cp.sum(w) + cp.sum(u) == 1], w, 300)
    assert_uniform(points.sum(axis=1) ** 2)


def test_an_unbounded_set_gives_points_near_its_own():
    w = cp.Variable(2)
    points = drawn([w[1] >= 0, w[1] <= 1], w, 20)
    assert np.abs(points).max() < 10 and np.linalg.matrix_rank(points - points[0]) == 2
