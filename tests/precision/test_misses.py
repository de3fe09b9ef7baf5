"""Constraints that miss each other by their rounding hold, and real contradictions do not."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families as F
from icl_opt.modeling.number_types import has_binary_units
from tests.precision.twins import least


def chain(size=8):
    P = np.random.default_rng(0).uniform(size=(size, size))
    return P / P.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("size", [3, 8, 60])
def test_a_markov_matrix_has_a_stationary_distribution(size):
    P, x = chain(size), cp.Variable(size)
    found = least(-cp.sum(x), [P.astype(np.float32).T @ x == x, cp.sum(x) <= 1, x >= 0])
    assert found.exact
    assert_allclose(found.point, np.linalg.matrix_power(P, 200)[0], rtol=1e-5)


def test_nine_decimals():
    P, x = chain(), cp.Variable(8)
    rules = [P.round(9).T @ x == x, cp.sum(x) == 1, x >= 0]
    with pytest.raises(icl.InfeasibleError, match=r"\de-1\d.*precision="):
        least(-cp.sum(x), rules)
    wanted = np.linalg.matrix_power(P, 200)[0]
    assert_allclose(least(-cp.sum(x), rules, precision=1e-9).point, wanted, rtol=1e-7)
    assert_allclose(icl.lexicographic([x[0]], rules, precision=1e-9).point, wanted, rtol=1e-7)


def test_a_near_conflict_names_the_precision():
    rng, w = np.random.default_rng(0), cp.Variable(4)
    X = rng.normal(size=(20, 4))
    y = (X @ rng.normal(size=4)).round(6)

    def steps(**options):
        tasks = [F.least_squares(w, X[k::2], y[k::2], **options) for k in (0, 1)]
        return icl.IdealLearner(w).learn_all(tasks)

    with pytest.warns(icl.ConflictWarning, match="precision="):
        steps()
    assert not steps(precision=1e-6)[1].conflict


@pytest.mark.parametrize(
    "solve",
    [
        lambda x, rules: least(cp.sum(x), rules),
        lambda x, rules: icl.lexicographic([cp.sum(x), x[0]], rules),
        lambda x, rules: icl.IdealLearner(x, domain=rules),
    ],
)
def test_a_computed_zero(solve):
    x = cp.Variable(2)
    with pytest.warns(icl.DataWarning, match="computed zeros"):
        point = solve(x, [x >= 0, x == np.array([1, 0.3 - (0.1 + 0.2)])]).point
    assert_allclose(point, [1, 0])


@pytest.mark.parametrize("seed", range(10))
def test_a_flow_whose_supplies_are_computed(seed):
    """Nothing enters the first five nodes, and their supplies are 0 only up to rounding."""
    rng, x = np.random.default_rng(seed), cp.Variable(30)
    A = rng.normal(size=(12, 30)).round(2) * (rng.random((12, 30)) < 0.3)
    A[:5] = np.abs(A[:5]) * (np.arange(30) < 10)
    b, cost = A @ (rng.random(30) * (np.arange(30) >= 10)), rng.random(30)
    wanted = cp.Problem(cp.Minimize(cost @ x), [A @ x == b, x >= 0]).solve(cp.CLARABEL)
    b[:5] = -5e-17
    with pytest.warns(icl.DataWarning, match="computed zeros"):
        found = least(cost @ x, [A @ x == b, x >= 0])
    assert found.exact and cost @ found.point == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e-15, 1.0])
def test_a_contradiction_in_any_units(unit):
    x = cp.Variable(2)
    with pytest.raises(icl.InfeasibleError):
        least(cp.sum(x), [x >= 0, x == unit * np.array([1, -0.5])])


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_contradiction_beside_a_huge_bound(dtype):
    x = cp.Variable(2)
    with pytest.raises(icl.InfeasibleError):
        least(cp.sum(x), [x >= 0, x <= np.array([1e20, -1e-9], dtype)])


def test_a_feasible_model_keeps_its_tiny_constants():
    x = cp.Variable(2)
    assert_allclose(least(cp.sum(x), [x >= np.array([1, 5e-17])]).point, [1, 5e-17], rtol=1e-12)


def test_doubles_inherit_the_error_of_a_coarse_bound_that_holds_them():
    """The first task makes x[1] follow x[0] to its bound; the second knows the true bound."""
    x, rng = cp.Variable(40), np.random.default_rng(0)
    true = rng.uniform(1, 2, 40)
    first, second = cp.square(x[1] - x[0] - np.pi) + x[0], cp.square(x[1] - (true[0] + np.pi))
    for tasks in ([first, second], [second, first]):
        steps = icl.IdealLearner(x, domain=[x >= true.astype(np.float32)]).learn_all(tasks)
        assert not steps[1].conflict
        assert steps[1].dim == 38


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_miss_that_a_few_numbers_excuse_is_named(is_saved, tmp_path):
    low = np.array([14734499, 14734501]) / 2**16  # as float32, ± 8e-6

    def is_conflict(**options):
        learner = icl.IdealLearner(cp.Variable(2), on_conflict="ignore")
        learner.learn(icl.Task(cp.sum_squares(learner.w - low), **options))
        if is_saved:
            learner.save(tmp_path / "state")
            learner = icl.load(tmp_path / "state")
        return learner.learn(cp.square(learner.w[0] - (low[0] + 1e-6))).conflict

    with pytest.warns(icl.DataWarning, match="too few to tell.*precision=0"):
        assert not is_conflict()
    assert is_conflict(precision=0)


def test_a_direction_that_a_few_numbers_excuse_is_named():
    x, a = cp.Variable(2), 14734499 / 2**24
    loss = cp.sum_squares(np.array([[1, a], [1, a + 2.0**-24]]) @ x - 1)
    with pytest.warns(icl.DataWarning, match="too few to tell"):
        assert least(loss, []).dim == 1
    assert least(loss, [], precision=0).dim == 0


def test_halves_in_rows_of_binary_units_are_named():
    x, units, centers = cp.Variable(21), 2.0 ** np.arange(-20, 1), 7_000_000.5 + 3 * np.arange(21)
    losses = cp.norm1(cp.multiply(units, x) - units * centers), cp.abs(x[-1] - centers[-1] - 1)
    learner = icl.IdealLearner(x, on_conflict="ignore")
    with pytest.warns(icl.DataWarning, match="too few to tell"):
        learner.learn_all(losses)


def test_halves_that_use_all_digits_of_float32_are_named():
    x, centers = cp.Variable(20), 7_000_000.5 + 3 * np.arange(20)
    losses = cp.norm1(x - centers), cp.abs(x[0] - 7_000_001.5)

    def is_conflict(**options):
        learner = icl.IdealLearner(x, on_conflict="ignore")
        return learner.learn_all([icl.Task(loss, **options) for loss in losses])[1].conflict

    with pytest.warns(icl.DataWarning, match="too few to tell"):
        is_conflict()
    assert is_conflict(precision=0)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 3 * 2.0**-20], True), (2.0**-15, False), ([0.375, 0, np.inf, 1e-6, 2.0**40], False)],
)
def test_binary_units_show_in_plain_numbers_with_many_places(values, expected):
    assert has_binary_units(np.array(values)) == expected
