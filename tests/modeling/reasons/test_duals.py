"""`dual_value` after `argmin`, against that after `solve`."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl

x, X = cp.Variable(3), cp.Variable((2, 3))
S, t = cp.Variable((3, 3), symmetric=True), cp.Variable(2)
c, C = np.array([1.0, -2, 3]), np.array([[1.0, -2, 3], [4, 0.5, -6]])
M = np.array([[2.0, 1, 0], [1, -1, 0.5], [0, 0.5, 3]])
NEAR, FAR = cp.sum_squares(x - c), cp.sum_squares(X - C) + cp.sum_squares(t - [-1, 2])
PROBLEMS = {
    "linear": lambda: (c @ x, [x >= -1, x <= [1, 2, 3], cp.sum(x) == 0.5]),
    "matrices": lambda: (FAR, [X <= 1, X[:, :2] == X[:, 1:], cp.NonNeg(t)]),
    "infinite bounds": lambda: (NEAR, [x <= np.array([0, np.inf, 1]), x >= -np.inf]),
    "equations alone": lambda: (NEAR, [C @ x == 1]),
    "slack inequalities": lambda: (NEAR, [C @ x == 1, cp.norm(x) <= 100, x <= 50]),
    "a lone norm": lambda: (3 * cp.norm(x - c), [x <= 1, cp.sum(x) == 0]),
    "atoms": lambda: (NEAR, [cp.norm1(x) <= 3, cp.exp(x) <= 2, cp.norm(x) <= 1.5]),
    "second order": lambda: (FAR, [cp.SOC(t, X, axis=1)]),
    "second order by columns": lambda: (FAR + NEAR, [cp.SOC(x, X)]),
    "rotated": lambda: (FAR + NEAR, [cp.constraints.RSOC(t[0], t[1], x)]),
    "semidefinite": lambda: (cp.trace(M @ S), [S >> 0, cp.trace(S) == 1]),
    "exponential": lambda: (FAR, [cp.ExpCone(X[:, 0], X[:, 1], X[:, 2]), t <= 1]),
    "power": lambda: (FAR, [cp.PowCone3D(X[:, 0], X[:, 1], X[:, 2], 0.3)]),
    "power of many": lambda: (FAR, [cp.PowConeND(X, t, np.full((2, 3), 1 / 3), axis=1)]),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("name", PROBLEMS)
def test_duals_are_those_of_solve(name, sign):
    (loss, rules), (_, theirs) = PROBLEMS[name](), PROBLEMS[name]()
    goal = cp.Minimize(loss) if sign > 0 else cp.Maximize(-loss)
    icl.argmin(cp.Problem(goal, rules))
    cp.Problem(goal, theirs).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    for ours, rule in zip(rules, theirs, strict=True):
        for got, wanted in zip(ours.dual_variables, rule.dual_variables, strict=True):
            assert np.shape(got.value) == np.shape(wanted.value)
            assert_allclose(got.value, wanted.value, atol=2e-4)


def test_implicit_equalities_get_multipliers_of_the_right_sign():
    rules = [x[0] <= 0, x[0] >= 0, cp.sum_squares(x) <= 1]
    icl.argmin(cp.Problem(cp.Minimize(c @ x), rules))
    above, below, ball = (rule.dual_value for rule in rules)
    assert min(above, below) >= 0
    assert_allclose(c + np.array([above - below, 0, 0]) + 2 * ball * x.value, 0, atol=1e-13)


def test_without_multipliers_no_old_ones_stay():
    radius = cp.Parameter(value=1.0)
    ball = cp.sum_squares(x - 1) <= radius
    problem = cp.Problem(cp.Minimize(c @ x), [ball, ball])
    icl.argmin(problem)
    assert ball.dual_value == pytest.approx(np.linalg.norm(c) / 2, rel=1e-13)
    radius.value = 0.0
    assert icl.argmin(problem).dim == 0 and ball.dual_value is None
