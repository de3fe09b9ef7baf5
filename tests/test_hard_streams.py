"""A quick part of tests/stress/hard_streams.py, which also reruns a stream by its seed."""

import pytest

import icl_opt as icl
from tests.hard_streams import trial
from tests.hard_streams.generator import CHANCES, generate

# After the run of seeds come some that a far point, a blurred face or a graded metric makes hard.
SEEDS = [*range(80, 110), 139, 357, 502, 565, 884, 2007, 3862, 4191, 10009, 10225, 10450]
SEEDS += [10697, 10747, 10989, 11061, 11094, 12203, 12207, 12371, 12386, 1100, 4619, 7904, 8081]
SEEDS += [250, 2791, 20182, 20304, 21614, 24248]


@pytest.mark.parametrize("seed", SEEDS)
def test_stream_is_exact_or_refused_rightly(seed):
    stream = generate(seed)
    outcome = trial.run(stream)
    expected = "refused rightly" if stream.refusal else "exact"
    assert outcome.verdict == expected, f"{stream}\n{outcome.trace or outcome.reason}"


def test_the_seeds_meet_every_hardship_entry_and_refusal():
    streams = [generate(seed) for seed in SEEDS]
    assert {name for stream in streams for name in stream.hardships} == set(CHANCES)
    assert {stream.entry for stream in streams} == {"learner", "lexicographic", "argmin"}
    assert {stream.refusal for stream in streams} == {None, "infeasible", "unbounded", "unattained"}


@pytest.mark.parametrize(
    ("seed", "largest"),
    [
        (265, 200),
        (2030, 200),
        (7585, 200),
        (13238, 100),
        (13298, 100),
        (31454, 30),
        (632, 200),
        (935, 200),
        (1213, 200),
        (3679, 25),
        (4252, 25),
        (5268, 40),
        (379, 200),
        (22907, 200),
        (26340, 200),
        (40092, 200),
        (70869, 200),
        (71094, 200),  # a conflict that rounding hides at a distance of 1e9
        (3638, 200),  # HiGHS cycles on it without counting iterations
    ],
)
def test_stream_at_the_limit_of_rounding_gets_no_wrong_answer(seed, largest):
    outcome = trial.run(generate(seed, (), largest))
    assert outcome.verdict not in trial.FAULTS, outcome.trace


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
def test_a_set_with_a_close_call_gains_no_doubts_from_a_plain_task():
    """Cutting it by the second task's own minimizers would blur it, at a distance of 1e9."""
    x, domain, losses = trial.declare(generate(70772, (), 200))
    learner = icl.IdealLearner(x, domain=domain)
    learner.learn(losses[0])
    before = learner.solutions.reasons
    learner.learn(losses[1])
    assert learner.solutions.reasons == before
