"""A long sparse row is summed about as accurately as a short one."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from icl_opt.geometry.rows import Rows
from icl_opt.tolerances import EPS


def test_many_equal_terms_in_a_row_or_a_column():
    x, ones = np.full(30_000, 0.1), np.ones((1, 30_000))
    row, column = (Rows.declared(sp.csr_array(m), np.zeros(len(m))) for m in (ones, ones.T))
    assert_allclose([row.at(x), column.adjoint(x)], math.fsum(x), rtol=5 * EPS)


@pytest.mark.parametrize("counts", [(0, 300, 0, 5, 700), (700, 32, 33, 0), (400, 500), (1, 2)])
@pytest.mark.parametrize("shape", [(700,), (700, 3)])
def test_rows_of_any_lengths_give_the_dense_product(counts, shape):
    random = np.random.default_rng(0)
    A = random.integers(1, 9, (len(counts), 700)) * 1.0 * (np.arange(700) < np.c_[list(counts)])
    x = random.integers(-9, 9, shape) * 1.0
    assert_array_equal(Rows.declared(sp.csr_array(A), np.zeros(len(A))).linear(x), A @ x)
    assert_array_equal(Rows.declared(sp.csr_array(A.T), np.zeros(700)).adjoint(x), A @ x)
