"""Bounds on a set with several curved constraints, of which only some are tied to the unknown."""

import cvxpy as cp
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
