import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from icl_opt.geometry.symmetric import sparse_gram, symmetric_inverse

RING = 3 * np.eye(50) - np.roll(np.eye(50), 1, 0) - np.roll(np.eye(50), -1, 0)


def test_the_fill_of_a_cholesky_factor_is_taken_out_again():
    gram = sparse_gram(np.linalg.cholesky(RING).T)
    assert gram.nnz == 150
    assert_allclose(gram.toarray(), RING)


def test_a_dense_row_has_no_sparse_gram_matrix():
    assert sparse_gram(np.ones((1, 50))) is None


@pytest.mark.parametrize("bend", [0, 1])
def test_an_indefinite_matrix_is_solved_whether_or_not_its_diagonal_is_weak(bend):
    matrix, truth = np.block([[bend * RING, RING], [RING, 0 * RING]]), np.arange(100.0)
    assert_allclose(symmetric_inverse(sp.csr_array(matrix))(matrix @ truth), truth, atol=1e-12)
