"""Bounds on a set with several curved constraints, of which only some are tied to the unknown."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl

x = cp.Variable(5)
# A disc in x₀ and x₁, and a ball in x₂, x₃ and x₄.
BALLS = [cp.SOC(cp.Constant(5.0), x[:2]), cp.sum_squares(x[2:]) <= 1]


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    ("ties", "greatest"),
    [
        (lambda unit: [], 5),
        (lambda unit: [unit * x[0] == 2 * unit * x[2]], 2),
        (lambda unit: [unit * x[0] <= 3 * unit * x[2]], 3),
        (lambda unit: [unit * (x[1] - x[2]) == 4 * unit], 4),
        (lambda unit: [unit * (x[1] - x[2]) == 3.5 * unit, x[2] == 0.5], 3),
    ],
    ids=["apart", "equation", "inequality", "chain", "fixed link"],
)
def test_a_bound_among_several_balls(ties, greatest, unit):
    found = icl.argmin(cp.Problem(cp.Minimize(0), [*BALLS, *ties(unit)]), over=x)
    assert_allclose(found.bounds(x[0])[1], greatest, rtol=1e-12)


@pytest.mark.parametrize("spread", [0, 9])
def test_linear_cost_over_an_ellipsoid_of_many_rows(spread):
    rng = np.random.default_rng(1)
    X, y, cost = rng.normal(size=(3000, 8)), rng.normal(size=3000), rng.normal(size=8)
    center, (least,), *_ = np.linalg.lstsq(X, y)
    way = np.linalg.solve(X.T @ X, cost)
    expected = center - way * np.sqrt((4000 - least) / (cost @ way))
    w, units = cp.Variable(8), np.logspace(-spread, spread, 8)
    limit = cp.sum_squares((X / units) @ w - y) <= 4000
    found = icl.argmin(cp.Problem(cp.Minimize((cost / units) @ w), [limit]))
    assert (found.exact, found.dim) == (True, 0)
    assert_allclose(found.point / units, expected, rtol=1e-10)
