"""A quick part of tests/stress/hard_streams.py, which also reruns a stream by its seed."""

import pytest

import icl_opt as icl
from tests.hard_streams import trial
from tests.hard_streams.generator import CHANCES, generate

# After the run of seeds come some that a far point, a blurred face or a graded metric makes hard.
SEEDS = [*range(80, 110), 139, 357, 502, 565, 884, 2007, 3862, 4191, 10009, 10225, 10450]
SEEDS += [10697, 10747, 10989, 11061, 12203, 12207, 12371, 12386, 1100, 4619, 7904, 8081]
SEEDS += [250, 2791, 20182, 20304, 21614, 24248]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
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


EXACT, REFUSED, WARNED = ("exact",), ("refused rightly",), ("exact", "inexact")
# Big-M rows at an offset of 1e8, or far bounds in wild units, leave these at a solver's limit.
MAY_FAIL = ("exact", "SolverError")


@pytest.mark.parametrize(
    ("seed", "largest", "stated"),
    [
        (265, 200, EXACT),
        (13238, 100, EXACT),
        (13298, 100, EXACT),
        (632, 200, EXACT),
        (935, 200, EXACT),
        (4252, 25, EXACT),
        (5268, 40, EXACT),
        (70869, 200, EXACT),
        (71094, 200, EXACT),  # a conflict that rounding hides far along nearly dependent rows
        (210348, 200, EXACT),  # a conflict between coarse data, in unknowns of very unlike units
        (210469, 200, EXACT),
        (200859, 200, EXACT),  # a computed ray, and an entry of 1e-6 beside one of 6e16
        (210445, 200, REFUSED),  # nearly dependent rows of typed numbers that fit in float32
        (220048, 200, ("ambiguous",)),  # float32 bounds in rows of very unlike units
        (220336, 200, EXACT),  # a conflict beside float32 rows that are nearly dependent
        (220443, 200, EXACT),  # the only float32 array is a constant of the loss
        (210493, 200, WARNED),  # a direction that float32 rows fix only weakly
        (1213, 200, REFUSED),
        (200772, 200, REFUSED),  # the last solver ends on the wrong tail of a logistic term
        (310494, 200, EXACT),  # nearly dependent equations, which a basis would not keep
        (320001, 200, EXACT),  # rows that depend exactly on weak float32 ones need no correction
        (321402, 200, REFUSED),
        (321170, 200, EXACT),
        (330025, 200, EXACT),
        (502251, 200, EXACT),
        (331037, 200, ("ambiguous",)),  # two bounds that may or may not have been rounded
        (220345, 200, ("ambiguous",)),
        (830276, 200, ("ambiguous",)),  # the rows meet as float32, and only the loss shows the gap
        (320808, 200, EXACT),  # a cone's ray, on which a solver ends next to the apex
        (331089, 200, REFUSED),  # a way out beside nearly dependent equations
        (600850, 200, WARNED),  # only the centered attempt sees the loss at an offset of 2e7
        (220369, 200, EXACT),  # tight rows that the first point meets only within its error
        (702055, 200, (*WARNED, "ambiguous")),  # HiGHS cycles on one of its quadratic programs
        (710027, 200, EXACT),  # two weak directions of a basis, beside five sharp ones
        (711563, 200, REFUSED),  # so far along a way down that rounding hides the slope
        (701961, 200, WARNED),  # conflicts in a domain whose interior is too thin to certify
        (720139, 200, EXACT),  # a cone whose width is lost in its unit, seen from far outside
        (720622, 200, EXACT),  # a projection that holds dependent rows
        (720702, 200, WARNED),  # under Haswell's BLAS, its refinements spend the price
        (903202, 200, EXACT),  # huge multipliers hide a conflict that a certificate shows
        (903858, 200, WARNED),  # the same, where the task's own set is not exact
        (903261, 200, (*MAY_FAIL, "inexact")),  # far along a ray, a gap of 2e8 passed for small
        (910051, 200, WARNED),  # one point's loss passed for a conflict, with an excess of 0
        (912279, 200, WARNED),  # so did a gap of 5e-10 of the loss, on a set that is not exact
        (900412, 200, WARNED),  # far bounds, which need the simplex method's dual form
        (920183, 200, WARNED),  # the same
        # Far bounds make a guess 100 times too high look good enough. The BLAS decides the rest.
        (800273, 200, (*MAY_FAIL, "inexact")),
        (813356, 200, REFUSED),  # Newton's step along an exponential tail is 1e272 long
        (923973, 200, WARNED),  # equations that contradict each other are met far from the data
        (910995, 200, WARNED),  # a short ray at an offset, which a projection follows far out
        (1020137, 200, EXACT),
        (1019962, 200, EXACT),
        (1007240, 200, EXACT),  # a vague point made all rows seem tight, and a ray seem fixed
        (1029522, 200, EXACT),  # far along a ray, only the cone's margin cancels
        (1017108, 200, EXACT),  # a bound that weak equations imply only to their error
        (1030381, 200, EXACT),
        (1008411, 200, WARNED),  # declared equations that computed ones imply only to their noise
        (1100774, 200, EXACT),  # a scaling that multiplies two small singular values
        (1001869, 200, REFUSED),  # the rounding in a direction raised a bound that has a cost
        (962193, 200, REFUSED),
        (960475, 200, REFUSED),  # weak equations imply a direction's cost only to 440 roundings
        (964829, 200, REFUSED),
        (964371, 200, WARNED),  # a tilt in a direction along a cone passed for a missing minimizer
        (973479, 200, EXACT),  # a guess for light entries took a checked projection's place
        (983516, 200, (*MAY_FAIL, "inexact")),  # a guess so far out that its cost has no digit
        (941403, 200, WARNED),  # conflicts beside a loose bound on a value's error
        (950482, 200, EXACT),
        (1024151, 200, WARNED),
        (1025600, 200, ("ambiguous",)),  # halves at an offset of 7e6 use all digits of float32
        (1105567, 200, WARNED),  # the slack of a sublevel set was a sixth of what its loss varies
        (990796, 200, REFUSED),  # every solver ends on the rising tail of a logistic term
        (1300697, 200, WARNED),  # at an offset of 1e9, a solver ends on the apex of a norm's ray
        (1300681, 200, REFUSED),  # an idle bound along such a ray hid its length
        (1008775, 200, REFUSED),  # the price ran out on the way to the inside of a face
        # Rows that are independent by 1.5e-8 give a flat face a slope. The BLAS decides the rest.
        (912402, 200, MAY_FAIL),
        (11094, 200, MAY_FAIL),
        (1201081, 200, ("ambiguous",)),  # halves at an offset of 5e6, in rows of binary units
        (991032, 200, REFUSED),  # a way down whose multipliers fall below HiGHS's tolerance
        (993931, 200, REFUSED),
        (1403789, 200, REFUSED),  # a dense factorization knows tiny multipliers to few digits
        (994820, 200, REFUSED),
        (2030, 200, WARNED),
        (3679, 25, WARNED),
        (3638, 200, WARNED),  # HiGHS cycles on it without counting iterations
        pytest.param(31454, 30, EXACT, marks=pytest.mark.slow),
        pytest.param(379, 200, EXACT, marks=pytest.mark.slow),
        pytest.param(22907, 200, REFUSED, marks=pytest.mark.slow),
        pytest.param(26340, 200, WARNED, marks=pytest.mark.slow),
        pytest.param(7585, 200, MAY_FAIL, marks=pytest.mark.slow),
        pytest.param(40092, 200, MAY_FAIL, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_stream_at_the_limit_of_rounding_has_its_stated_outcome(seed, largest, stated):
    outcome = trial.run(generate(seed, (), largest))
    assert outcome.verdict in stated, outcome.trace or outcome.reason


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
@pytest.mark.slow
def test_a_set_with_a_close_call_gains_no_doubts_from_a_plain_task():
    """Cutting it by the second task's own minimizers would blur it, at a distance of 1e9."""
    x, domain, losses = trial.declare(generate(70772, (), 200))
    learner = icl.IdealLearner(x, domain=domain)
    learner.learn(losses[0])
    before = learner.solutions.reasons
    learner.learn(losses[1])
    assert learner.solutions.reasons == before


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
@pytest.mark.slow
def test_a_plain_conflict_shows_on_a_sublevel_set_far_from_the_origin(monkeypatch):
    """The last step's gap can be 1e5 times its loss. Its refusal is turned off here."""
    monkeypatch.setattr("icl_opt.solvers.routes.general.variation", lambda *_: float("inf"))
    stream = generate(300809)
    x, domain, losses = trial.declare(stream)
    steps = icl.IdealLearner(x, domain=domain, on_conflict="ignore").learn_all(losses[:3])
    assert [step.conflict for step in steps] == [task.conflict for task in stream.tasks[:3]]


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
@pytest.mark.slow
def test_the_duality_gap_of_a_tasks_own_minimum_hides_no_conflict():
    stream = generate(964203)
    x, domain, losses = trial.declare(stream)
    steps = icl.IdealLearner(x, domain=domain, on_conflict="ignore").learn_all(losses[:2])
    assert [step.conflict for step in steps] == [task.conflict for task in stream.tasks[:2]]
