"""Near-optimal sets, against closed forms and plain CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl


def solved(objective, rules):
    return cp.Problem(objective, rules).solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(("slack", "share"), [(4, 0), (0, 0.5), (2, 0.25)])
def test_a_ball_around_the_optimum(slack, share, unit, tmp_path):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Maximize(-unit * (cp.sum_squares(x - [3, 4]) + 8)))
    found = icl.argmin(problem, slack=unit * slack, relative_slack=share)
    found.save(tmp_path / "set")
    for each in (found, icl.load(tmp_path / "set", w=x)):
        assert each.dim == 2 and each.values == pytest.approx([-8 * unit])
        assert_allclose(each.bounds(x), [[1, 2], [5, 6]], rtol=1e-12)
        assert_allclose(each.point, [1.8, 2.4], rtol=1e-12)


def test_a_slack_keeps_the_constraints_and_their_duals():
    x, y = cp.Variable(nonneg=True), cp.Variable(nonneg=True)
    total = x + y <= 4
    found = icl.argmin(cp.Problem(cp.Maximize(2 * x + y), [total]), slack=1, over=y)
    assert (found.dim, found.values, total.dual_value) == (1, [8], 2)
    assert found.bounds(y) == pytest.approx((0, 1))


def test_a_share_of_an_optimum_of_zero_is_no_slack():
    X, w = np.random.default_rng(0).normal(size=(3, 5)), cp.Variable(5)
    for loss in (cp.sum_squares, cp.norm1, cp.norm):
        problem = cp.Problem(cp.Minimize(loss(X @ w - 1)))
        assert icl.argmin(problem, relative_slack=0.1).dim == 2


def test_a_slack_within_rounding_is_not_called_exact():
    x = cp.Variable()
    with pytest.warns(icl.InexactWarning, match="slack is too small"):
        icl.argmin(cp.Problem(cp.Minimize(cp.square(x - 1) + 1)), slack=1e-17)


def test_an_infimum_that_is_not_attained_has_near_optimal_points():
    x = cp.Variable()
    found = icl.argmin(cp.Problem(cp.Minimize(cp.exp(x) + 1)), slack=0.5)
    assert found.values == [1] and found.bounds(x) == pytest.approx((-np.inf, np.log(0.5)))
    with pytest.raises(icl.NoMinimizerError):
        icl.argmin(cp.Problem(cp.Minimize(x)), slack=0.5)


@pytest.mark.parametrize("slack", [-1, np.nan, np.inf, "1", [1], [1, None], None])
def test_a_bad_slack_is_refused(slack):
    x = cp.Variable()
    with pytest.raises(icl.TaskError, match="relative_slack must be"):
        icl.lexicographic([cp.abs(x), cp.abs(x - 1)], relative_slack=slack)


@pytest.mark.parametrize("seed", range(3))
def test_a_portfolio_agrees_with_a_loop(seed):
    random, w = np.random.default_rng(seed), cp.Variable(30, nonneg=True)
    root, scores = random.normal(size=(40, 30)) / 20, random.uniform(size=(2, 30))
    goals = [-scores[0] @ w / 10, cp.quad_form(w, root.T @ root), -scores[1] @ w]
    rules, slacks, shares = [cp.sum(w) == 1, w <= 0.2], [0.002, 0, 0.01], [0.05, 0.1, 0]
    found = icl.lexicographic(goals, rules, slack=slacks, relative_slack=shares)
    values = []
    for goal, slack, share in zip(goals, slacks, shares, strict=True):
        values.append(solved(cp.Minimize(goal), rules))
        rules = [*rules, goal <= values[-1] + slack + share * abs(values[-1])]
    assert found.dim == 29
    assert_allclose(found.values, values, rtol=1e-6)
    ends = [[solved(way(w[k]), rules) for k in range(4)] for way in (cp.Minimize, cp.Maximize)]
    assert_allclose(found.bounds(w[:4]), ends, atol=1e-5)


def test_all_logistic_models_within_one_percent():
    random, w, b = np.random.default_rng(0), cp.Variable(4), cp.Variable()
    X = random.normal(size=(120, 4))
    y = X @ [1, -1, 0.5, 0] + random.logistic(size=120) > 0
    loss = icl.families.logistic(w, X, y, intercept=b).loss
    found = icl.argmin(cp.Problem(cp.Minimize(loss)), relative_slack=0.01)
    asked, near = cp.hstack([w, X[:1] @ w + b]), [loss <= 1.01 * solved(cp.Minimize(loss), [])]
    ends = [[solved(way(each), near) for each in asked] for way in (cp.Minimize, cp.Maximize)]
    assert found.dim == 5
    assert_allclose(found.bounds(asked), ends, atol=1e-6)


@pytest.mark.parametrize("slack", [1e-2, 1e-6, 1e-9])
def test_a_thin_set_at_a_vertex_is_exact(slack):
    """Σ(x + 1)² is least at 0, where all bounds are tight. One entry can rise alone."""
    x, units = cp.Variable(30), 10.0 ** np.arange(-5, 5).repeat(3)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x / units + 1)), [x >= 0, x[0] <= x[1]])
    found = icl.argmin(problem, slack=slack)
    assert (found.exact, found.dim) == (True, 30)
    rise = np.expm1(np.log1p(slack) / 2)
    assert_allclose(found.bounds(x[29] / units[29]), [0, rise], atol=1e-13)
