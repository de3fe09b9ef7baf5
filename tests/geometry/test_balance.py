import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from icl_opt.geometry.balance import column_scales, power_of_two
from tests import models


def test_the_nearest_power_of_two():
    assert_array_equal(power_of_two(np.array([0, 0.3, 1, 5, 6])), [1, 0.25, 1, 4, 8])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_planted_column_units_are_taken_out(form):
    """Up to a common factor, which the rows can take, and to the rounding of each scale."""
    random = np.random.default_rng(0)
    pattern = np.eye(8, 9) + np.eye(8, 9, 1) + np.eye(8, 9, 4)
    across, down = (10.0 ** random.uniform(-20, 20, count) for count in pattern.shape)
    found = column_scales(form(across[:, None] * pattern * down))
    assert np.ptp(np.log2(found * down)) <= 1.01


def chain(step, links):
    """The sizes of the rows x[t + 1] − step @ x[t]."""
    later = sp.kron(sp.eye_array(links, links + 1, k=1), np.eye(len(step)))
    return sp.csr_array(later + sp.kron(sp.eye_array(links, links + 1), np.abs(step)))


@pytest.mark.parametrize("tick", [0.01, 0.2, 1.0])
def test_a_motion_that_keeps_its_energy_keeps_its_units(tick):
    assert np.ptp(np.log2(column_scales(chain(models.springs(3, tick)[0], 100)))) <= 2


def test_a_chain_that_truly_grows_has_growing_units():
    found = column_scales(chain(np.array([[4.0]]), 40))
    assert np.ptp(np.log2(found / 4.0 ** np.arange(41))) <= 1
