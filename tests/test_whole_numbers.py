"""A quick part of tests/stress/whole_numbers.py, which also reruns a stream by its seed."""

import functools

import pytest

from tests.whole_numbers import trial
from tests.whole_numbers.generator import generate

# These take every route. Between them they have a conflict, two outputs and absolute losses.
SEEDS = [22, 92]
# In these, rounding leaves a trace where the truth has a 0.
RUNS = [(35, "workers-exact"), (42, "relaxed"), (63, "truncated"), (67, "svd")]
RUNS += [(69, "rehearsal"), (69, "estimator-ideal"), (69, "estimator-relaxed"), (77, "truncated")]
RUNS += [(306345, "ogd")]
RUNS += [(s, route) for s in SEEDS for route in trial.ROUTES if trial.applies(route, generate(s))]


@functools.cache
def case(seed):
    return trial.Case(generate(seed))


@pytest.mark.parametrize(("seed", "route"), RUNS)
def test_route_is_right(seed, route):
    outcome = trial.run(route, case(seed))
    assert outcome.verdict == "right", f"{generate(seed)}\n{outcome.trace or outcome.reason}"
