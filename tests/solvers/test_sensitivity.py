"""Losses with one minimizer, in a valley whose floor curves by the square of a small number d."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import icl_opt as icl
from icl_opt.estimators import ContinualRegressor

_MISFITS = np.array([1, 2, 3, -1, -2, -3])


def _rows(d):
    """Each of them twice, so that the misfits cancel where w is (1, 1)."""
    return np.array([[1, 1 + d], [2, 2 - d], [3, 3 + 2 * d]] * 2)


def _fits(w, d):
    return _rows(d) @ w - _rows(d).sum(axis=1)


def squares(w, d):
    return cp.sum_squares(_fits(w, d) - _MISFITS), []


def huber(w, d):
    return cp.sum(cp.huber(_fits(w, d) - _MISFITS, 9)), []


def logistic(w, d):
    return cp.sum(cp.logistic(cp.multiply(np.sign(_MISFITS), _fits(w, d)))), []


def squares_in_a_box(w, d):
    return squares(w, d)[0], [w >= -3, w <= 7]


def logistic_in_a_box(w, d):
    return logistic(w, d)[0], [w >= -3, w <= 7]


def three_sites(w, d):
    return 2 * cp.norm(w - 1) + cp.norm(w - [2, 1 + d]) + cp.norm(w - [3, 1 - d]), []


def two_sites_beside_a_road(w, d):
    return cp.norm(w - [0, 1 + d]) + cp.norm(w - [2, 1 + d]), [w[1] == 1]


def road_through_a_site(w, d):
    return cp.norm(w - 1) + cp.norm(w - [2, 1]), [w[1] - 1 == d * (w[0] - 1)]


def tiny_ridge(w, d):
    return 3 * w[0] + 5 * w[1] + d**2 * cp.sum_squares(w - 1), [3 * w[0] + 5 * w[1] >= 8]


def _solved(model, power):
    w = cp.Variable(2)
    loss, rules = model(w, 2.0**-power)
    return icl.argmin(cp.Problem(cp.Minimize(loss), rules))


VALLEYS = {
    squares: (20, 28, 36),
    huber: (22, 30),
    logistic: (23, 24),
    squares_in_a_box: (22, 28, 33),
    logistic_in_a_box: (24, 27, 35),
    three_sites: (26, 34),
    two_sites_beside_a_road: (32, 40),
    road_through_a_site: (30, 38),
    tiny_ridge: (20, 22),
}


@pytest.mark.parametrize("model", VALLEYS)
def test_a_valley_that_plainly_curves_is_exact(model):
    found = _solved(model, 12)
    assert found.exact and found.dim == 0
    assert_allclose(found.point, [1, 1], rtol=1e-7)


@pytest.mark.parametrize(("model", "power"), [(m, k) for m, ks in VALLEYS.items() for k in ks])
def test_no_exact_set_misses_the_minimizer_of_a_flat_valley(model, power):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = _solved(model, power)
    if found.exact:
        assert_allclose(found.project(np.ones(2)), [1, 1], rtol=1e-5)
    else:
        assert any(issubclass(each.category, icl.InexactWarning) for each in caught)


def _on_a_worker(X, y):
    learner = icl.IdealLearner(cp.Variable(2))
    with ThreadPoolExecutor(1) as pool:
        learner.learn_all([lambda w: icl.families.least_squares(w, X, y)], executor=pool)
    return learner.point


def _truncated(X, y):
    learner = icl.TruncatedLearner(w := cp.Variable(2), rank=2)
    learner.learn(icl.families.least_squares(w, X, y))
    return learner.point


def _estimated(X, y):
    return ContinualRegressor(fit_intercept=False).fit(X, y).coef_


@pytest.mark.parametrize("fit", [_on_a_worker, _truncated, _estimated])
def test_a_factor_in_place_of_the_data_hides_no_flat_valley(fit):
    plain, flat = _rows(2.0**-12), _rows(2.0**-26)
    assert_allclose(fit(plain, plain.sum(axis=1) + _MISFITS), [1, 1], rtol=1e-7)
    with pytest.warns(icl.InexactWarning, match="nearly flat"):
        fit(flat, flat.sum(axis=1) + _MISFITS)


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
def test_a_remembered_factor_keeps_the_doubt_of_its_data():
    X, learner = _rows(2.0**-26), icl.RelaxedLearner(w := cp.Variable(2), slack=0)
    learner.learn(icl.families.least_squares(w, X, X.sum(axis=1) + _MISFITS))
    assert not learner.learn(cp.square(w[0])).exact


def test_a_group_whose_mean_is_rounding_raises_no_doubt():
    y = np.random.default_rng(0).normal(size=(3, 500))
    y[1] += 3e-15 - y[1].mean()
    model = ContinualRegressor(fit_intercept=False).fit(np.eye(3).repeat(500, axis=0), y.ravel())
    assert_allclose(model.coef_, y.mean(axis=1), rtol=0, atol=1e-15)


def test_targets_that_no_feature_explains_raise_no_doubt():
    X = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]).repeat(2, axis=0)
    model = ContinualRegressor().fit(X, [1, -1] * 4)
    assert_allclose([*model.coef_, model.intercept_], 0, atol=1e-15)


def test_large_unknowns_that_share_no_row_hide_no_flat_valley():
    loss = squares(cp.Variable(2), 2.0**-24)[0] + cp.sum_squares(cp.Variable(2) - 2**30)
    with pytest.warns(icl.InexactWarning, match="nearly flat"):
        icl.argmin(cp.Problem(cp.Minimize(loss)))


@pytest.mark.parametrize("power", [20, 37, 39, 42])
def test_a_bound_at_the_tip_of_a_thin_wedge_is_right_or_says_so(power):
    w, normal, tilt = cp.Variable(4), np.array([3, 5, 7, 1]), np.array([1, -1, 2, -2])
    tip, other = normal + tilt, normal + 2.0**-power * tilt
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wedge = [normal @ w <= normal @ tip, other @ w >= other @ tip]
        found = icl.argmin(cp.Problem(cp.Minimize(0), wedge))
        try:
            low = found.bounds(tilt @ w)[0]
        except icl.SolverError as error:
            assert power > 30 and "no bound passed the check" in str(error)
            return
    is_told = any("a bound" in str(each.message) for each in caught)
    assert low == pytest.approx(tilt @ tip, rel=1e-6) or (is_told and power > 30)


def test_nearly_dependent_features_with_a_long_minimizer_stay_exact():
    """An error counts as a share of the minimizer, which is long if the data lean along them."""
    d, w = 2.0**-26, cp.Variable(2)
    lean = np.array([1, -1, 2] * 2)
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(_fits(w, d) - _MISFITS - lean))))
    assert found.exact
    assert_allclose(found.point, [1 - 1 / d, 1 + 1 / d], rtol=1e-6)


def test_a_bound_whose_faint_multiplier_is_real_leaves_the_set_exact():
    """The answer is the ridge estimate whose length is the bound."""
    times, w = np.linspace(0, 1, 200), cp.Variable(10)
    X, y = np.vander(times, 10), np.sin(6 * times)
    left, values, right = np.linalg.svd(X, full_matrices=False)

    def ridge(power):
        return right.T @ (values / (values**2 + 10**power) * (left.T @ y))

    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y)), [cp.norm(w) <= 100]))
    power = brentq(lambda power: np.linalg.norm(ridge(power)) - 100, -20, 0)
    assert found.exact
    assert_allclose(found.point, ridge(power), rtol=0, atol=1e-6)


def _head(power):
    rng = np.random.default_rng(0)
    X, W = rng.integers(-4, 5, (80, 60)).astype(float), cp.Variable((60, 20))
    X[:, 1] = X[:, 0] + 2.0**-power * rng.integers(-2, 3, 80)
    X = np.vstack([X, -X])
    return icl.argmin(cp.Problem(cp.Minimize(cp.sum(cp.logistic(X @ W - X.sum(axis=1)[:, None])))))


@pytest.mark.slow
def test_a_head_with_features_that_plainly_differ_is_exact():
    assert_allclose(_head(12).point, np.ones((60, 20)), rtol=1e-7)


@pytest.mark.parametrize("power", [17, 20, 30])
def test_a_head_with_nearly_equal_features_is_not_called_exact(power):
    with pytest.warns(icl.InexactWarning, match="nearly flat"):
        assert not _head(power).exact
