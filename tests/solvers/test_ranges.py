import numpy as np
from numpy.testing import assert_allclose

from icl_opt.solvers.regions.ranges import least_values
from icl_opt.solvers.regions.region import RowRegion
from tests.solvers.build import array, at_most, ball, equal, program


def test_the_least_values_over_a_triangle_with_a_fixed_entry():
    rules = program(equal([[1, 1, 1, 0], [0, 0, 0, 2]], [3, 14]), at_most(-np.eye(3, 4)))
    costs = array([[1, 2, 3, 0], [-1, -2, -3, 0], [0, 1, 0, 1], [1e-9, -1e-9, 0, 0]])
    found = least_values(RowRegion(rules, array([1, 1, 1, 7]), 2), costs)
    assert_allclose(found, [3, -9, 7, -3e-9], rtol=1e-15)


def test_a_cost_with_no_vertex_and_a_curved_set_are_left_open():
    quadrant = RowRegion(program(at_most(-np.eye(2), -1)), np.full(2, 2.0), 2)
    assert_allclose(least_values(quadrant, array([[1, 1], [-1, 1], [2, 0]])), [2, np.nan, 2])
    assert np.isnan(
        least_values(RowRegion(program(ball([0, 0], 1)), np.zeros(2), 2), np.eye(2))
    ).all()
