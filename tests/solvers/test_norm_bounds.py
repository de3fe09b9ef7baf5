"""Which cones only stand for a norm in the cost, and the way inside them."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.atoms import SecondOrder
from icl_opt.program import Block
from icl_opt.solvers.faces.norm_bounds import norm_bounds
from tests.solvers.build import array, at_most, linear, program, rows

# ‖(x, y)‖ ≤ 2t, at the cost t.
CONE, COST = Block(SecondOrder(3), rows([[0, 0, 2], [1, 0, 0], [0, 1, 0]])), linear([0, 0, 1])


def test_a_top_is_raised_only_if_it_is_too_low():
    tops = norm_bounds(program(COST, CONE, at_most([[1, 1, 0]], 7), extra=1))
    assert_allclose(tops.raised(array([3, 4, 2])), [3, 4, 3])
    assert_allclose(tops.raised(array([3, 4, 9])), [3, 4, 9])


def test_an_unknown_or_a_bounded_coordinate_is_no_top():
    assert norm_bounds(program(COST, CONE)) is None
    assert norm_bounds(program(COST, CONE, at_most([[0, 0, 1]], 7), extra=1)) is None


def test_linear_rows_beside_norms_may_be_implicit_equalities_or_have_no_point():
    x = cp.Variable(3)
    cost = cp.Minimize(cp.norm(x[:2]) + cp.norm(x[:2] - np.array([2, 2])))
    found = icl.argmin(cp.Problem(cost, [x[0] <= x[2], x[2] <= x[0]]))
    assert found.dim == 1
    assert_allclose(found.bounds(x), [[0, 0, 0], [2, 2, 2]], atol=1e-12)
    with pytest.raises(icl.InfeasibleError):
        icl.argmin(cp.Problem(cost, [x[0] <= x[2] - 1, x[2] <= x[0]]))
