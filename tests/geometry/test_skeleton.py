"""Spanning columns of matrices with a planted rank."""

import numpy as np
import pytest

from icl_opt.geometry.skeleton import plain_columns


def planted(shape, values):
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(n, len(values))))[0] for n in shape)
    return left * values @ right.T


@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (30, 30), (4, 4)])
@pytest.mark.parametrize("values", [[1], [1, 1, 1, 1], [1, 0.1, 1e-2, 1e-3]])
def test_the_columns_have_the_rank_whatever_the_units_of_the_rows(shape, values):
    matrix = planted(shape, values)
    columns = plain_columns(np.logspace(-20, 20, shape[0])[:, None] * matrix)
    assert len(columns) == len(values)
    core = np.linalg.lstsq(matrix[:, columns], matrix)[0]
    np.testing.assert_allclose(matrix[:, columns] @ core, matrix, rtol=0, atol=1e-14)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
@pytest.mark.parametrize("small", [1e-7, 1e-10, 1e-13])
def test_a_small_direction_is_neither_kept_nor_dropped(shape, small):
    assert plain_columns(planted(shape, [1, 1, small])) is None
