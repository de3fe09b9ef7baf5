"""Dense regressions, beside planted answers and scikit-learn."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import QuantileRegressor

import icl_opt as icl
from icl_opt import families
from icl_opt.atoms import Huber, Logistic
from icl_opt.certificates.state import Guess
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.regions.region import whole_space
from icl_opt.solvers.whole_set import minimize
from tests import planted
from tests.solvers.build import absolute, program, smooth


def solved(block):
    return minimize(whole_space(block.rows.main.shape[1]), program(block), None)


@pytest.mark.parametrize("kind", ["huber", "absolute", "logistic", "poisson"])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_planted_stream_is_right_in_any_units(kind, unit):
    truth, data = planted.stream([kind] * 3)
    w = cp.Variable(30)
    learner = icl.IdealLearner(w, on_conflict="raise")
    learner.learn_all(unit * planted.loss(kind, w, X / unit, y) for _, X, y in data)
    point, dim = planted.projection(truth, data, np.zeros(30))
    assert learner.solutions.dim == dim
    assert_allclose(learner.point / unit, point, rtol=0, atol=1e-13)


def test_quantile_regression_is_scikit_learns():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    w, b = cp.Variable(10), cp.Variable()
    learner = icl.IdealLearner([w, b])
    assert learner.learn(families.quantile(w, X, y, intercept=b, tau=0.8)).dim == 0
    theirs = QuantileRegressor(quantile=0.8, alpha=0).fit(X, y)
    assert_allclose(np.append(*learner.point), np.append(theirs.coef_, theirs.intercept_), 1e-8)


@pytest.mark.parametrize("kind", ["huber", "absolute"])
@pytest.mark.parametrize(("gap", "conflicts"), [(0, False), (1e-8, True)])
def test_an_outlier_hides_no_conflict(kind, gap, conflicts):
    truth, ((_, X, y),) = planted.stream([kind])
    y = np.where(np.abs(y - X @ truth) > 2, 1e12 * (y - X @ truth), y)
    w = cp.Variable(30)
    learner = icl.IdealLearner(w, on_conflict="ignore")
    learner.learn(cp.sum_squares(X @ w - X @ truth * (1 + gap)))
    step = learner.learn(planted.loss(kind, w, X, y))
    assert step.exact and (step.conflict, step.dim) == (conflicts, 25)


@pytest.mark.parametrize(
    ("loss", "ends"),
    [
        (lambda s: cp.norm1(s - np.array([1, 2, 5, 9])), (2, 5)),
        (lambda s: cp.sum(cp.huber(s - np.array([0, 10]))), (1, 9)),
        # One residual lies on the threshold at the origin, where Newton's method ends at once.
        (lambda s: cp.sum(cp.huber(s - np.array([-1, 10]))), (0, 9)),
    ],
)
def test_predictions_that_can_move_keep_their_range(loss, ends):
    w = cp.Variable(2)
    total = np.array([2.0, 3.0]) @ w
    found = icl.argmin(cp.Problem(cp.Minimize(loss(total))))
    assert found.dim == 2
    assert found.bounds(total) == pytest.approx(ends, abs=1e-13)


def test_an_exponential_tail_has_no_minimizer():
    X, y = np.array([[1.0, 2], [2, 1], [-1, -2], [-3, -1]]), np.array([1, 1, 0, 0])
    for loss in (smooth(Logistic(), X, cost=-y @ X), smooth(Logistic(), X[:1])):
        with pytest.raises(icl.NoMinimizerError):
            solved(loss)


def test_a_slope_outside_the_span_of_the_rows_is_not_overlooked():
    assert solved(smooth(Huber(1.0), [[1, 1]], 3, cost=[1, 1])).value == pytest.approx(2.75)
    with pytest.raises((icl.NoMinimizerError, icl.SolverError)):
        solved(smooth(Huber(1.0), [[1, 1]], 3, cost=[1, 1 + 1e-11]))


def test_a_wrong_vertex_is_not_believed(monkeypatch):
    median = absolute([[1], [1], [1]], [1, 2, 9])
    wrong = Guess(np.array([0.5]), [np.array([0, 1.0, -1])], [np.array([True, False, False])])
    monkeypatch.setattr(Simplex, "optimum", lambda _: wrong)
    assert solved(median).region.inside == pytest.approx([2])


@pytest.mark.slow
def test_a_huber_threshold_far_below_the_residuals_gives_nearly_the_absolute_fit():
    random, w = np.random.default_rng(1), cp.Variable(80)
    X = random.normal(size=(500, 80))
    y = 1e6 * (X @ random.normal(size=80) + random.normal(size=500))
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum(cp.huber(X @ w - y)))))
    theirs = QuantileRegressor(alpha=0, fit_intercept=False).fit(X, y)
    assert found.dim == 0
    assert_allclose(found.point, theirs.coef_, rtol=0, atol=10)
    assert_allclose(X.T @ np.clip(X @ found.point - y, -1, 1), 0, atol=1e-6)
