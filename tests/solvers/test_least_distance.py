import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from icl_opt.solvers.engines.least_distance import (
    is_nonnegative_fit,
    least_distance,
    nonnegative_guess,
)
from tests.solvers.build import array, at_most, equal, program, squares


def test_the_nearest_point_of_a_simplex_and_its_multipliers():
    simplex = program(equal([[1, 1, 1]], 1), at_most(-np.eye(3)))
    x, (level, bounds), held = least_distance(simplex, array([1, 0.5, -1]), np.ones(3))
    assert_allclose(x, [0.75, 0.25, 0], atol=1e-15)
    assert_allclose([*level, *bounds], [0.25, 0, 0, 1.25], atol=1e-15)
    assert_array_equal(held[1], [False, False, True])


def test_a_heavy_unknown_moves_less():
    found = least_distance(program(at_most([[-1, -1]], -5)), np.zeros(2), array([1, 2]))
    assert_allclose(found.x, [4, 1])


def test_a_fit_under_bounds_and_their_multipliers():
    """(x₀ − 3)² + (x₁ + 2)² + (x₂ − x₀)², with 2x₀ ≤ 2 and x₁ ≥ −5, and x₂ free."""
    fit = squares([[1, 0, 0], [0, 1, 0], [-1, 0, 1]], [3, -2, 0])
    bounded = program(fit, at_most([[2, 0, 0], [0, -1, 0]], [2, 5]))
    x, (_, y), held = nonnegative_guess(bounded)
    assert_allclose([*x, *y], [1, -2, 1, 2, 0], atol=1e-14)
    assert_array_equal(held[1], [True, False])
    assert is_nonnegative_fit(bounded)
    for other in (at_most([[1, 1, 0]], 1), at_most([[1, 0, 0], [-1, 0, 0]], 1), equal([[1, 0, 0]])):
        assert not is_nonnegative_fit(program(fit, other))


def test_nearly_dependent_rows_are_left_to_another_method():
    with pytest.raises(np.linalg.LinAlgError, match="nearly dependent"):
        least_distance(program(equal([[1, 1], [1, 1 + 1e-8]], 1)), np.zeros(2), np.ones(2))
