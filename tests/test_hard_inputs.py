"""Inputs in awkward units, or with degenerate and nearly dependent constraints.

Expected values are worked out by hand, in rational arithmetic, or by another solver on a tame form
of the problem. Fits with a nearly dead feature are in tests/modeling/test_penalized_fits.py, and
the Netlib programs in other units in tests/modeling/test_public_data.py.
"""

import itertools
import operator
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import icl_opt as icl
from tests import programs

exact_or_not = pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
rational = np.vectorize(Fraction, otypes=[object])


def minimize(loss, constraints=()):
    return icl.argmin(cp.Problem(cp.Minimize(loss), list(constraints)))


def maximize(gain, constraints=()):
    return icl.argmin(cp.Problem(cp.Maximize(gain), list(constraints)))


@pytest.mark.parametrize("attribute", [False, True])
@pytest.mark.parametrize("length", [1e-14, 1e9, 1e12, 1e14, 1e20])
def test_small_cost_over_a_long_range(length, attribute):
    ends = [np.zeros(2), np.array([1, length])]
    x = cp.Variable(2, bounds=ends if attribute else None)
    found = minimize(x[0] - x[1] / length, [] if attribute else [x >= ends[0], x <= ends[1]])
    assert found.exact and found.dim == 0
    assert_allclose(found.values, [-1], rtol=1e-12)
    assert_allclose(found.point / ends[1], [0, 1], atol=1e-12)


@pytest.mark.parametrize("way", ["equation", "two bounds", "earlier objective"])
@pytest.mark.parametrize("big", [1e6, 1e12, 1e15])
def test_big_m_with_its_switch_off(big, way):
    x, z = cp.Variable(), cp.Variable()
    off = {"equation": [z == 0], "two bounds": [z >= 0, z <= 0], "earlier objective": [z >= 0]}
    objectives = [cp.Minimize(z)] * (way == "earlier objective") + [cp.Maximize(x)]
    found = icl.lexicographic(objectives, [x <= big * z, x <= 5, *off[way]])
    assert found.exact and found.dim == 0
    assert_allclose([found.values[-1], found.point[0], big * found.point[1]], 0, atol=1e-12)


@pytest.mark.parametrize("big", [1e6, 1e12])
def test_big_m_with_a_charge_for_its_switch(big):
    x, z = cp.Variable(), cp.Variable()
    found = maximize(x - z, [x <= big * z, x <= 5, z >= 0, z <= 1])
    assert found.exact and found.dim == 0
    assert_allclose(found.point, [5, 5 / big], rtol=1e-12)


@pytest.mark.parametrize("atom", [cp.square, cp.abs, cp.huber, lambda r: cp.power(r, 4)])
@pytest.mark.parametrize("center", [5e6, -5e6, 1e9])
def test_short_interval_far_from_the_origin(center, atom):
    x = cp.Variable()
    found = maximize(x, [atom(x - center) <= 1])
    assert found.exact and found.dim == 0
    assert_allclose([found.point, found.values[0]], center + 1, rtol=1e-14)


@pytest.mark.parametrize("center", [5e6, 1e9])
def test_small_disc_far_from_the_origin(center):
    x = cp.Variable(2)
    found = maximize(3 * x[0] + 4 * x[1], [cp.sum_squares(x - center) <= 25])
    assert found.exact and found.dim == 0
    assert_allclose(found.point, center + np.array([3, 4]), rtol=1e-14)


@pytest.mark.parametrize(("large", "small"), [(1e6, 1e-4), (1e3, 1e-2), (2.0**30, 2.0**-30)])
def test_least_norm_point_where_large_terms_cancel(large, small):
    x = cp.Variable(3)
    reach = x[0] / large + x[1] / small - 1.5 * x[2] / small >= 3.5
    learner = icl.IdealLearner(x, domain=[x >= 0, 2 * x[1] == 3 * x[2], reach])
    step = learner.learn(cp.Constant(0))
    assert step.exact and step.dim == 2
    assert_allclose(learner.point / [large, small, small], [3.5, 0, 0], atol=1e-9)


@pytest.mark.parametrize(("far", "gap"), [(1e9, 1e-5), (1e9, 1e-9), (1e15, 1), (1, 1e-14)])
def test_small_contradiction_beside_a_large_unknown(far, gap):
    x = cp.Variable(2)
    with pytest.raises(icl.InfeasibleError):
        minimize(cp.abs(x[0] - far), [x[0] >= far, x[1] >= gap, x[1] <= 0])


def test_contradiction_that_rounding_hides_in_the_corners_of_a_wide_box():
    rng, x = np.random.default_rng(1), cp.Variable(210)
    A, b = rng.normal(size=(3, x.size)), rng.normal(size=3)
    rows = [A @ x <= b, A.sum(axis=0) @ x >= b.sum() + 1e-7]
    with pytest.raises(icl.InfeasibleError):
        minimize(0, [*rows, x <= 1e8 * rng.uniform(1, 2, x.size), x >= -1e8])


@pytest.mark.parametrize(("far", "gap"), [(1e9, 1e-5), (1e9, 1e-9), (1e15, 1), (1, 1e-14)])
def test_small_interval_beside_a_large_unknown(far, gap):
    x = cp.Variable(2)
    found = minimize(cp.abs(x[0] - far), [x[0] >= far, x[1] >= gap, x[1] <= 2 * gap])
    assert found.exact and found.dim == 1
    assert_allclose(found.point, [far, gap], rtol=1e-12)


@exact_or_not
@pytest.mark.parametrize(("degree", "tau"), [(4, 0.5), (4, 0.9), (3, 0.5), (2, 0.25)])
def test_quantile_polynomial_in_calendar_years(degree, tau):
    years = np.arange(25.0)
    X = np.vander(2000 + years, degree + 1)
    y = np.sin(years / 4) + 0.1 * np.random.default_rng(0).normal(size=25)
    tame = np.vander((years - 12) / 12, degree + 1)  # the same polynomials
    best = -linprog(-y, A_eq=tame.T, b_eq=np.zeros(degree + 1), bounds=(tau - 1, tau)).fun / 25
    w = cp.Variable(degree + 1)
    learner = icl.IdealLearner(w)
    learner.learn(icl.families.quantile(w, X, y, tau=tau))
    r = (rational(y) - rational(X) @ rational(learner.point)).astype(float)
    assert np.maximum(tau * r, (tau - 1) * r).mean() == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("family", ["absolute", "quantile", "huber", "least_squares"])
@pytest.mark.parametrize("jump", [0, 0.01])
def test_line_through_timestamps(family, jump):
    t = np.linspace(1.6e9, 1.6e9 + 30, 16)
    y = 2 + 0.003 * (t - 1.6e9)
    w, b = cp.Variable(1), cp.Variable()
    learner = icl.IdealLearner([w, b], on_conflict="ignore")
    for rows, shift in zip(np.split(np.arange(16), 4), [0, 0, 0, jump], strict=True):
        learner.learn(getattr(icl.families, family)(w, t[rows, None], y[rows] + shift, intercept=b))
    assert [step.conflict for step in learner.history] == [False, False, False, jump > 0]
    slope, intercept = learner.point
    assert_allclose(slope * t + intercept, y, atol=1e-6)


@exact_or_not
@pytest.mark.parametrize("entries", [(1e-6, 1, 2), (1e-3, 1, 2), (1e6, 1, 2)])
@pytest.mark.parametrize("mean", ["harmonic_mean", "geo_mean"])
def test_mean_of_entries_of_unlike_sizes(mean, entries):
    x, entries = cp.Variable(3), np.array(entries)
    found = maximize(getattr(cp, mean)(x), [x == entries])
    expected = 3 / (1 / entries).sum() if mean == "harmonic_mean" else entries.prod() ** (1 / 3)
    assert_allclose(found.values, [expected], rtol=1e-3)
    assert_allclose(found.point, entries, rtol=1e-3)


def solve_in_fractions(matrix, vector):
    """Gauss-Jordan elimination, for a positive definite matrix."""
    table = np.c_[matrix, vector]
    for k in range(len(table)):
        pivot = table[k] / table[k, k]
        table -= np.outer(table[:, k], pivot)
        table[k] = pivot
    return table[:, -1]


def projection_in_fractions(target, rows, limits):
    """The nearest point that meets the first row as an equation, and the others as bounds."""
    target, rows, limits = rational(target), rational(rows), rational(limits)
    for tight in itertools.product([False, True], repeat=len(rows) - 1):
        A, b = rows[[True, *tight]], limits[[True, *tight]]
        multipliers = solve_in_fractions(A @ A.T, A @ target - b)
        x = target - multipliers @ A
        if (multipliers[1:] >= 0).all() and (rows @ x <= limits).all():
            return x.astype(float)
    raise AssertionError("no point is feasible")


def check_projection(weight, f, rows, limits):
    expected, x = projection_in_fractions(-f / (2 * weight), rows, limits), cp.Variable(len(f))
    constraints = [rows[1:] @ x <= limits[1:], rows[0] @ x == limits[0]]
    found = minimize(weight * cp.sum_squares(x) + f @ x, constraints)
    assert_allclose(found.point, expected, atol=1e-4)
    assert_allclose(found.values, [weight * expected @ expected + f @ expected], atol=1e-3)
    return found.values[0]


@exact_or_not
def test_inequality_that_repeats_an_equation_to_eight_digits():
    f = np.array([-0.37214733, 15.92113921, 15.84163501, 1.2103246, -0.16915788, -1.21201618])
    rows = [
        [0, -0.18543256, -0.14807351, 0.04665987, 0.01236258, 0],
        [-0.185864514, -0.549878560, 0.208186925, -0.0703941541, -0.0240054190, 9.40351703e-17],
        [0, 0.0548184665, 0.0437742048, -0.0137938157, -0.00365468438, 0],
    ]
    limits = np.array([0.03536153, -0.0691808, -0.01045375])
    assert check_projection(2.956248135, f, np.array(rows), limits) == pytest.approx(
        25.48, abs=0.01
    )


@exact_or_not
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("angle", [1e-4, 1e-6, 1e-8])
def test_inequality_at_a_small_angle_to_an_equation(angle, seed):
    rng = np.random.default_rng(seed)
    rows, inside = rng.normal(size=(3, 6)), rng.normal(size=6)
    target = inside + 2 * rows[2] + rng.normal(size=6)
    rows[2] = -0.3 * rows[0] + angle * rows[2]
    check_projection(1, -2 * target, rows, rows @ inside)


@pytest.mark.parametrize(("name", "dim"), [("stair", 1), ("sctap1", 101)])
def test_degenerate_netlib_program_with_bounds_on_slices(shared_data, name, dim):
    program = programs.read(shared_data / "netlib-large" / f"{name}.json.gz")
    A, lower, upper, x = program.A, program.lower, program.upper, cp.Variable(len(program.q))
    bound, fixed = (np.diff(A.indptr) == 1) & (A.sum(axis=1) == 1), lower == upper
    constraints = []
    for kept, relation, limits in [
        (fixed, operator.eq, lower),
        (~fixed & np.isfinite(lower), operator.ge, lower),
        (~fixed & np.isfinite(upper), operator.le, upper),
    ]:
        for rows, sliced in [(kept & bound, True), (kept & ~bound, False)]:
            if rows.any():
                left = x[A[rows].indices] if sliced else A[rows] @ x
                constraints.append(relation(left, limits[rows]))
    found = minimize(program.cost(x), constraints)
    assert found.exact and found.dim == dim
    assert found.values[0] == pytest.approx(program.optimum, rel=1e-9)
    program.assert_optimal(found.point)


def dispatch(seed):
    """Shed load, cost and emissions over a day, for five generators and a battery."""
    rng = np.random.default_rng(seed)
    capacity = rng.integers(8, 30, (5, 1)) * 10.0
    demand = capacity.sum() * (0.7 + 0.1 * (seed % 2) - 0.3 * np.cos(np.arange(24) * np.pi / 12))
    demand = np.round(demand + rng.normal(0, 15, 24), 1)
    power = cp.Variable((5, 24), nonneg=True)
    charge, discharge, shed = (cp.Variable(24, nonneg=True) for _ in range(3))
    stored = 100 + cp.cumsum(0.95 * charge - discharge / 0.95)
    constraints = [
        cp.sum(power, axis=0) + discharge - charge + shed == demand,
        power <= capacity,
        cp.abs(cp.diff(power, axis=1)) <= capacity * rng.choice([0.05, 0.1, 0.3], (5, 1)),
        *(charge <= 50, discharge <= 50, stored >= 0, stored <= 200, stored[-1] == 100),
    ]
    prices, emissions = np.array([20, 20, 35, 35, 80]), rng.uniform(0.1, 1, 5).round(2)
    return [cp.sum(shed), cp.sum(prices @ power), cp.sum(emissions @ power)], constraints


@pytest.mark.parametrize("seed", range(4))
def test_ranked_dispatch(seed):
    objectives, constraints = dispatch(seed)
    expected, caps = [], []
    for objective in objectives:
        expected.append(cp.Problem(cp.Minimize(objective), constraints + caps).solve("HIGHS"))
        caps.append(objective <= expected[-1] * (1 + 1e-10) + 1e-8)
    found = icl.lexicographic(objectives, constraints)
    assert found.exact
    assert_allclose(found.values, expected, rtol=1e-7, atol=1e-7)
    for variable, value in zip(found.variables, found.point, strict=True):
        variable.value = value
    assert_allclose([objective.value for objective in objectives], expected, rtol=1e-7, atol=1e-7)
    assert max(np.max(constraint.violation()) for constraint in constraints) < 1e-9


@exact_or_not
@pytest.mark.parametrize(("side", "budget", "variance"), [(8, 2, 1), (8, 2, 16), (5, 20, 1)])
def test_sparse_inverse_covariance(side, budget, variance):
    Y = variance * np.cov(np.random.default_rng(2).normal(size=(side, 5 * side)))
    S = cp.Variable((side, side), PSD=True)
    gain, constraints = cp.log_det(S) - cp.trace(S @ Y), [cp.sum(cp.abs(S)) <= budget]
    best = cp.Problem(cp.Maximize(gain), constraints).solve("CLARABEL")
    found = maximize(gain, constraints)
    assert_allclose(found.values, [best], rtol=1e-5)
    assert np.abs(found.point).sum() <= budget * (1 + 1e-6)
    assert np.linalg.slogdet(found.point)[1] - np.trace(found.point @ Y) >= best - 1e-5 * abs(best)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("start", [0.0, 0.5, -1.0])
def test_ray_of_minimizers_whose_multiplier_only_touches_the_dual_cone(start, solver):
    # By Cauchy-Schwarz the loss is at least 0, and is 0 where z is a positive multiple of way.
    x, way = cp.Variable(3), np.array([2.0, 3.0, -6.0])
    z = cp.hstack([2 * (x[0] - start), 3 * (x[0] - start) + x[1], -6 * (x[0] - start) + x[2]])
    loss = cp.norm(z) - way @ z / 7 + cp.huber(x[1])
    found = icl.lexicographic([cp.abs(x[2]), loss], solver=solver)
    assert found.exact
    assert found.dim == 1
    assert_allclose(found.point, [max(start, 0), 0, 0], atol=1e-9)


@pytest.mark.parametrize("budget", [1, 2.5e6, 1e7])
def test_cone_that_a_first_goal_touches_with_no_multiplier(budget):
    exposures = np.array(
        [
            [-11, -4, 8, -13, -13, 11, 12, 17],
            [-2, 9, 5, 2, 8, 3, 18, 7],
            [-5, 8, 9, -18, 3, 0, 0, -11],
        ]
    )
    sectors = np.array([[1, 1, 1, 0, 1, 1, 1, 0], [1, 0, 1, 1, 1, 0, 0, 1]])
    x, held = cp.Variable(8, nonneg=True), np.array([2, 3, 1, 1, 2, 2, 3, 6]) / 20 * budget
    goals = [cp.sum(cp.huber(sectors @ x - 0.2 * budget, 0.05 * budget)), cp.sum_largest(x, 3)]
    rules = [cp.sum(x) == budget, cp.norm(exposures / 100 @ (x - held)) <= 0.03 * budget]
    found = icl.lexicographic(goals, rules)
    # Each asset is in a sector, so none that is in both is bought. The other five share equally.
    assert found.exact and found.dim == 0
    assert_allclose(found.point / budget, [0, 0.2, 0, 0.2, 0, 0.2, 0.2, 0.2], atol=1e-13)


@pytest.mark.parametrize("outer", [cp.pos, lambda excess: cp.square(cp.pos(excess))])
def test_penalty_on_the_excess_of_a_long_sum_of_squares(outer):
    rng, w = np.random.default_rng(0), cp.Variable(3)
    X, y = rng.normal(size=(600, 3)), rng.normal(size=600)
    center, (least,), _, _ = np.linalg.lstsq(X, y)
    found = minimize(outer(cp.sum_squares(X @ w - y) - least - 4))
    radii = 2 * np.sqrt(np.linalg.inv(X.T @ X).diagonal())
    assert found.exact and found.dim == 3
    assert_allclose(found.bounds(w), [center - radii, center + radii], atol=1e-10)
