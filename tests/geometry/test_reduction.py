import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from icl_opt.geometry.reduction import Reduction


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (6, 6)])
def test_a_planted_rank(shape):
    random = np.random.default_rng(0)
    matrix = random.normal(size=(shape[0], 2)) @ random.normal(size=(2, shape[1]))
    found = Reduction(matrix, np.linalg.norm(matrix, axis=0))
    assert found.rank == 2 and sorted([*found.basic, *found.free]) == list(range(shape[1]))
    assert_allclose(found.q @ found.triangle, matrix[:, found.basic], atol=1e-13)
    null = found.null(np.eye(shape[1] - 2))
    assert_array_equal(null[found.free], np.eye(shape[1] - 2))
    assert_allclose(matrix @ null, 0, atol=1e-13)


@pytest.mark.parametrize("height", [0, 2])
def test_rows_that_say_nothing_leave_all_free(height):
    found = Reduction(np.zeros((height, 3)), np.ones(3))
    assert found.rank == 0
    assert_array_equal(found.null(np.eye(3))[found.free], np.eye(3))


def test_a_tiny_column_keeps_its_digits():
    matrix = np.array([[1, 1, 3e-30], [1, -1, 1e-30]])
    null = Reduction(matrix, np.linalg.norm(matrix, axis=0)).null(np.ones((1, 1)))
    assert_allclose(null[:, 0], [-2e-30, -1e-30, 1], rtol=1e-14)


def test_a_true_zero_of_the_tableau_is_zero():
    matrix = np.array([[0.7, 0.9, 0.07], [0.3, -0.8, 0.03]])
    null = Reduction(matrix, np.linalg.norm(matrix, axis=0)).null(np.ones((1, 1)))
    assert_allclose(null[:, 0], [-0.1, 0, 1], rtol=1e-14)


def test_a_pivot_below_the_floor_is_dropped():
    matrix = np.diag([1, 1e-6])
    assert [Reduction(matrix, np.ones(2), floor=floor).rank for floor in (0, 1e-5)] == [2, 1]


@pytest.mark.parametrize("entry", [0.5, 1e-4])
def test_the_unknown_that_is_cheap_to_move_is_basic(entry):
    matrix = np.array([[1, entry]])
    assert_array_equal(Reduction(matrix, matrix[0]).basic, [0])
    found = Reduction(matrix, matrix[0], stiffness=np.array([1e20, 1]))
    assert_array_equal(found.basic, [1])
    assert_allclose(found.null(np.ones((1, 1)))[:, 0], [1, -1 / entry], rtol=1e-14)
