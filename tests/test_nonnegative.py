"""A quick part of tests/stress/nonnegative.py, which also reruns a problem by its seed."""

import numpy as np
import pytest

from tests.nonnegative import trial
from tests.nonnegative.generator import Problem, generate


# From 50 on, the first solver's answer is too far from the optimum to be settled for.
@pytest.mark.parametrize("seed", [*range(8), 50, 98, 104])
@pytest.mark.slow
def test_point_is_nonnegative_and_as_good_as_that_of_nnls(seed):
    problem = generate(seed)
    outcome = trial.run(problem)
    assert outcome.verdict in ("exact", "inexact"), f"{problem}\n{outcome.trace or outcome.reason}"


@pytest.mark.parametrize(
    ("y", "point", "exact", "doubts", "verdict"),
    [
        ([1, -1], [1, 0], True, [], "exact"),
        ([1, -1], [1.0001, 0], False, ["a close call"], "inexact"),
        ([1, -1], [1.01, 0], False, ["a close call"], "worse"),
        ([1, -1], [1, -1e-10], True, [], "negative"),
        ([1, -1], [1, 0], False, [], "unwarned"),
        ([1, 0], [1 + 1e-15, -1e-15], True, [], "exact"),
        ([1, 0], [1 + 1e-12, 0], True, [], "worse"),
    ],
)
def test_verdict_on_a_point(y, point, exact, doubts, verdict):
    problem = Problem(np.eye(2), np.array(y, dtype=float), "identity", 0, 0)
    assert trial.judge(problem, np.array(point), exact, doubts).verdict == verdict
