"""Plain data on which rounding leaves a trace that could be taken for data."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, nnls

import icl_opt as icl
from icl_opt import families
from icl_opt.estimators import ContinualRegressor


def least(loss, rules):
    return icl.argmin(cp.Problem(cp.Minimize(loss), rules))


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
def test_a_mixture_of_decays_is_fitted_as_well_as_by_nnls():
    t, x = np.linspace(0, 1, 15), cp.Variable(40)
    K = np.exp(-np.outer(t, np.logspace(-1, 2, 40)))
    y = np.exp(-t) + np.exp(-10 * t) + 0.001 * np.random.default_rng(0).normal(size=15)
    point = least(cp.sum_squares(K @ x - y), [x >= 0]).point
    assert np.sum((K @ point - y) ** 2) == pytest.approx(nnls(K, y)[1] ** 2, rel=1e-6)


@pytest.mark.parametrize(
    "make",
    [lambda w: icl.IdealLearner(w, form="svd"), lambda w: icl.TruncatedLearner(w, rank=3)],
    ids=["svd", "truncated"],
)
def test_the_zeros_of_a_computed_basis_are_not_exact(make):
    w = cp.Variable(3)
    learner = make(w)
    learner.learn(families.least_squares(w, [[0, 1, 1]], [0]))
    assert learner.solutions.exact and learner.solutions.dim == 2
    assert_allclose(learner.solutions.bounds(w[1] + w[2]), [0, 0], atol=1e-14)
    assert learner.solutions.bounds(w[1]) == (-np.inf, np.inf)


def test_proposition_5_holds_on_one_row():
    w = cp.Variable(3)
    report = icl.verify(w, [families.least_squares(w, [[0, 1, 1]], [0])])
    assert report.ok and report.checks["proposition-5"].status == "holds"


def test_no_slack_leaves_the_common_solution():
    w = cp.Variable(2)
    learner = icl.RelaxedLearner(w, 0)
    for X in [[0, 2]], [[-2, 0], [0, 0], [0, 0], [-3, 2]], [[0, 0]]:
        learner.learn(families.least_squares(w, X, np.array(X) @ [1, 0]))
    assert_allclose(learner.point, [1, 0], atol=1e-14)


def test_timestamps_on_one_line_do_not_conflict():
    t = 1.6e12 + 1e3 * np.arange(24)
    y, model = 3 + 0.004 * (t - t[0]), ContinualRegressor(strategy="ideal")
    with warnings.catch_warnings(action="error", category=icl.ConflictWarning):
        for batch in np.split(np.arange(24), 4):
            model.partial_fit(t[batch, None], y[batch])
    assert_allclose(model.predict(t[:, None]), y, atol=1e-4)


@pytest.mark.parametrize(("second", "expected"), [(10, False), (1.001, False), (1, True)])
def test_a_large_entry_excuses_no_miss_in_a_small_one(second, expected):
    x = cp.Variable(2)
    segment = least(cp.abs(x[0] - 1.7e9), [x[1] >= 0, x[1] <= 1])
    assert segment.contains([1.7e9, second]) is expected


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
@pytest.mark.slow
def test_a_bound_in_plain_powers_is_right_or_refused():
    """Legendre's polynomials span the same space, and are well conditioned."""
    grid, powers = np.linspace(0, 1, 101), np.arange(19)

    def model(V):
        return V, (grid[:, None] ** np.arange(8)).T @ V / len(grid), V[grid < 0.4].sum(0) / 101

    moments = (grid[:, None] ** np.arange(8)).T @ (0.5 + 0.3 * np.sin(5 * grid)) / len(grid)
    V, M, integral = model(np.polynomial.legendre.legvander(2 * grid - 1, 18))
    limits = np.vstack([V, -V]), np.repeat([1.0, 0.0], len(grid)), M, moments, (None, None)
    expected = [sign * linprog(sign * integral, *limits).fun for sign in (1, -1)]
    (V, M, integral), c = model(grid[:, None] ** powers), cp.Variable(19)
    try:
        found = least(0 * c[0], [V @ c >= 0, V @ c <= 1, M @ c == moments]).bounds(integral @ c)
    except icl.SolverError:
        found = None
    assert found is None or found == pytest.approx(expected, rel=1e-3)


def test_the_infimum_where_only_some_samples_are_separated():
    """The three with a feature of 1 cost nothing in the limit, and the other four log 2 each."""
    w = cp.Variable(2)
    task = families.logistic(w, np.c_[[0] * 4 + [1] * 3, np.ones(7)], [0, 1, 0, 1, 1, 1, 1])
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.IdealLearner(w).learn(task)
    assert caught.value.infimum == pytest.approx(4 / 7 * np.log(2))


def test_a_coefficient_that_varies_little_is_free_in_the_svd_form():
    """An intercept, three dummies, an age, a year and an income: five rows leave the last free."""
    rows = [[45, 2006, 25885], [51, 2009, 20131], [34, 2014, 26338], [68, 2010, 39345]]
    X = np.c_[np.ones(5), np.eye(3)[[2, 2, 0, 2, 1]], [*rows, [22, 2003, 149892]]]
    learner = icl.IdealLearner(w := cp.Variable(7), form="svd")
    assert learner.learn(families.least_squares(w, X, np.arange(5.0))).dim == 2
    assert learner.solutions.bounds(w[6]) == (-np.inf, np.inf)
    assert_allclose(learner.solutions.bounds(X @ w), [np.arange(5.0)] * 2, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_the_truncated_learner_is_exact_on_columns_of_unlike_sizes(seed):
    random, w = np.random.default_rng(seed), cp.Variable(8)
    truth, learner = random.normal(size=8), icl.TruncatedLearner(w, rank=8)
    for X in random.normal(size=(5, 3, 8)) * np.logspace(0, 3, 8):
        assert learner.learn(families.least_squares(w, X, X @ truth)).exact
    assert_allclose(learner.point, truth, atol=1e-9)


START, DURATION = 1.7e9 + 3600 * np.array([0, 1, 3, 4, 7]), np.array([10, 200, 35, 400, 90])
EVENTS = np.c_[np.ones(5), START, START + DURATION, DURATION]


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
def test_the_least_norm_point_moves_along_a_start_an_end_and_a_duration():
    """The free direction is (0, 1, −1, 1), and (−1, 0, 0, −3) is −1 times that from the nearest."""
    w, X = cp.Variable(4), EVENTS[:3]
    point = least(cp.sum_squares(X @ w - X @ [-1, 2.0**-20, 0, -3]), []).point
    assert_allclose(point[1:], [1, -1, -2], atol=1e-5)


def test_a_direction_that_the_svd_cannot_see_is_not_taken_for_free_in_silence():
    learner = icl.TruncatedLearner(w := cp.Variable(4), rank=4)
    with pytest.warns(icl.InexactWarning, match="lost in the rounding"):
        assert not learner.learn(families.least_squares(w, EVENTS, 2 + 3 * DURATION)).exact


@pytest.mark.parametrize(
    "make", [lambda w: icl.TruncatedLearner(w, 2), lambda w: icl.IdealLearner(w, form="svd")]
)
def test_a_fit_of_zero_has_the_rounding_of_its_targets(make):
    w = cp.Variable(2)
    X = [[-2, 0], [-4, 0], [0, 1], [3, 0], [0, 0], [0, -1], [-3, 1], [0, -3], [2, -3]]
    task = icl.families.least_squares(w, X, [-6, 0, 2, -2, 1, 1, 2, 1, 0])
    learner, exact = make(w), icl.IdealLearner(w)
    learner.learn(task)
    exact.learn(cp.sum_squares(w))
    assert learner.solutions.issubset(exact.solutions)
    step = learner.learn(cp.square(2 * w[0] + w[1]))
    assert step.exact and not step.conflict


@pytest.mark.parametrize(
    "centered",
    [
        lambda x: cp.sum(x - cp.sum(x) / 30),
        lambda x: sum(x[k] - cp.sum(x) / 30 for k in range(30)),
        lambda x: sum(x[k] - sum(x[j] for j in range(30)) / 30 for k in range(30)),
        lambda x: cp.sum((np.eye(30) - 1 / 30) @ x),
        lambda x: cp.sum(np.ones((2, 30)) @ ((np.eye(30) - 1 / 30) @ x)),
    ],
)
def test_coefficients_that_cancel_are_zero(centered):
    x = cp.Variable(30)
    solutions = icl.argmin(cp.Problem(cp.Minimize(cp.square(centered(x) - 1))))
    assert (solutions.dim, solutions.values) == (30, [1])


def test_a_minimizer_of_zero_after_a_misfit_is_exact():
    w = cp.Variable(2)
    learner = icl.IdealLearner(w)
    learner.learn(cp.sum_squares(np.array([[1, 2], [2, 4], [3, 6]]) @ w - np.array([1, 1, -1])))
    step = learner.learn(cp.sum_squares(np.array([[1, -1]]) @ w))
    assert step.exact and step.dim == 0
    np.testing.assert_allclose(learner.point, 0, atol=1e-15)


@pytest.mark.parametrize("p", [1.5, 3])
def test_a_median_at_a_repeated_point_is_found_in_any_norm(p):
    w, twice = cp.Variable(2), np.array([1.0, 2.0])
    loss = cp.pnorm(w, p) + cp.pnorm(w - twice, p) + cp.pnorm(w - twice, p)
    with pytest.warns(icl.InexactWarning):
        found = icl.argmin(cp.Problem(cp.Minimize(loss)))
    np.testing.assert_allclose(found.point, twice, atol=1e-6)
