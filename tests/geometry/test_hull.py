import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.rows import Rows
from tests.solvers.build import rows


@pytest.mark.parametrize("decades", [0, 9, 30])
def test_a_planted_rank_in_any_units(decades):
    random = np.random.default_rng(decades)
    factor = random.normal(size=(4, 7))
    plain = np.vstack([random.normal(size=(8, 4)) @ factor, random.normal(size=(2, 7))])
    across, down = (10.0 ** random.uniform(-decades, decades, count) for count in plain.shape)
    matrix, judge = across[:, None] * plain * down, Judge()
    hull = NullSpace(rows(matrix[:6]), judge)
    assert hull.rank == len(hull.independent) == np.linalg.matrix_rank(plain[hull.independent]) == 4
    assert_array_equal(hull.moves(rows(matrix[6:]), judge), [False, False, True, True])
    directions, _ = hull.samples()
    assert np.all(np.abs(matrix[:6] @ directions) <= 1e-12 * np.abs(matrix[:6]) @ abs(directions))
    assert not judge.verdict()


def test_a_triangular_system_takes_no_decision():
    """Its least singular value is 1e-20, and its rank is plain from the zeros alone."""
    judge = Judge()
    hull = NullSpace(rows([[1, 0, 0], [1, 1e-20, 0]]), judge)
    assert hull.rank == 2 and not judge.verdict()
    assert_array_equal(hull.moves(rows(np.eye(3)), judge), [False, False, True])


def test_a_long_sparse_chain_leaves_the_constants():
    size = 300
    steps = sp.csr_array(sp.eye_array(size - 1, size) - sp.eye_array(size - 1, size, k=1))
    hull = NullSpace(Rows.declared(steps, np.zeros(size - 1)), Judge())
    first, last = np.eye(size)[[0, -1]]
    assert hull.rank == size - 1
    assert_array_equal(hull.moves(rows([first - last, first + last]), Judge()), [False, True])


@pytest.mark.parametrize(("gap", "rank"), [(2e-16, 1), (1e-8, 2), (5e-13, None)])
def test_nearly_parallel_rows(gap, rank):
    judge = Judge()
    hull = NullSpace(rows([[1, 1], [1, 1 + gap]]), judge)
    assert judge.close if rank is None else (hull.rank == rank and not judge.close)


def test_the_independent_rows_are_the_well_conditioned_ones():
    matrix = [[1, 0, 0], [1, 1e-8, 1e-8], [1, 1, 1], [2, 1, 1], [1, 2, 2], [0, 1, 1]]
    kept = NullSpace(rows(matrix), Judge()).independent
    assert len(kept) == 2 and np.linalg.cond(np.array(matrix)[kept]) < 100


def test_a_declared_row_is_kept_before_a_computed_one():
    twice = Rows(np.array([[1.0, 1], [1, 1]]), -np.ones(2), 1, np.array([1e-9, 0]), None)
    assert_array_equal(NullSpace(twice, Judge()).independent, [1])


def test_a_computed_triangular_factor_keeps_the_rank_of_its_data():
    random, judge = np.random.default_rng(0), Judge()
    data = random.normal(size=(40, 5)) @ random.normal(size=(5, 12))
    factor = np.linalg.qr(data, mode="r")
    magnitude = np.broadcast_to(np.linalg.norm(data, axis=0), factor.shape)
    assert NullSpace(Rows(factor, np.zeros(12), 1, 0.0, magnitude), judge).rank == 5
    assert not judge.verdict()


def test_a_blurred_entry_does_not_hide_a_weak_combination_of_exact_rows():
    """The determinant is 1e-8, and the last entry is known to 1e-8 of its size."""
    main = np.array([[1, 1, 0], [1, 1 + 1e-8, 0], [2, 1, 1]])
    magnitude = np.abs(main) * [1, 1, 5e7] + 1e-3
    assert NullSpace(Rows(main, np.zeros(3), 1, 0.0, magnitude), Judge()).rank == 3


def test_two_small_singular_values_are_not_multiplied_by_the_scaling():
    """The matrix is block triangular, and each block's determinant is a multiple of 2⁻²⁶."""
    e = 2.0**-26
    matrix = [
        [-1, 0.25 + e, 0, 0, -e / 4],
        [-1, 0.25, 0, 0, 0],
        [0, 0, -0.25 + e, 1, -0.25 - e / 4],
        [0, 0, -0.25, 1, -0.25],
        [0, 0, -0.25, 0, -1],
    ]
    assert NullSpace(rows(matrix), Judge()).rank == 5
