import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt.geometry.matrices import complement


@pytest.mark.parametrize("rank", [0, 7, 60, 240])
def test_complement_within_a_frame_spans_what_the_rows_leave_of_it(rank):
    rng = np.random.default_rng(0)
    frame = np.linalg.qr(rng.normal(size=(300, 240)))[0].T
    rows = np.linalg.qr(rng.normal(size=(240, 240)))[0][:rank]
    rest, taken = complement(rows, frame=frame), rows @ frame
    assert len(rest) == 240 - rank
    assert_allclose(rest.T @ rest, frame.T @ frame - taken.T @ taken, atol=1e-14)
