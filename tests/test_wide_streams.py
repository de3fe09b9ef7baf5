"""A quick part of tests/stress/wide_streams.py."""

import pytest

from tests.wide_streams import faults


@pytest.mark.parametrize("seed", [6, 7, 10, 31, 41, 51, 52, 54, 66])
def test_stream_is_right_and_exact(seed):
    assert faults(seed) == ([], True)
