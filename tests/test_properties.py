import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import streams

tasks = st.tuples(st.sampled_from(streams.KINDS), st.integers(1, 4), st.integers(-6, 6))
specs = st.builds(
    streams.Spec,
    seed=st.integers(0, 10**6),
    size=st.integers(1, 10),
    tasks=st.lists(tasks, min_size=1, max_size=4).map(tuple),
    domain=st.sampled_from(streams.DOMAINS),
    agree=st.booleans(),
    whole=st.booleans(),
)


@pytest.mark.parametrize("seed", [2611, 3046, 3183])
@pytest.mark.slow
def test_streams_with_ties_at_the_level_of_rounding(seed, tmp_path):
    assert streams.check(streams.Spec.random(seed), tmp_path / "state.npz")[0] == "exact"


@pytest.mark.slow
def test_random_streams_have_every_property(tmp_path):
    verdicts = []

    @settings(
        max_examples=12,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(specs)
    def check(spec):
        verdicts.append(streams.check(spec, tmp_path / "state.npz")[0])

    check()
    # A stream may be refused or called inexact, but a learner that always did so would be no use.
    assert verdicts.count("exact") >= 0.9 * len(verdicts)
