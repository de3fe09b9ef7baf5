import numpy as np
import pytest

from icl_opt.geometry.affine_set import _principal_axes


@pytest.mark.parametrize("decades", [0, 2, 3.5, 8])
def test_principal_axes_are_orthonormal_at_any_condition(decades):
    random = np.random.default_rng(0)
    left, right = (np.linalg.qr(random.normal(size=(size, 6)))[0] for size in (6, 20))
    axes = _principal_axes(left * np.logspace(0.3, -decades, 6) @ right.T)
    assert np.abs(axes @ axes.T - np.eye(6)).max() < 1e-14
    assert np.abs(np.abs(axes @ right) - np.eye(6)).max() < 1e-6
    assert np.abs(axes - axes @ right @ right.T).max() < 1e-14 * 10**decades
