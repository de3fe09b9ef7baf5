"""The generator's answers are true, and its data hold them."""

from fractions import Fraction

import numpy as np
import pytest

from tests.hard_streams import audit, declare, judge
from tests.hard_streams.generator import CLEARANCE, generate
from tests.hard_streams.stream import MARGIN

rational = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize("seed", range(8))
def test_plain_cvxpy_confirms_the_answers(seed):
    audit.audit(audit.plain(seed, largest=6))


def test_the_audit_notices_a_wrong_answer():
    stream = next(s for s in map(audit.plain, range(20)) if not s.refusal)
    stream.tasks[0].value += 0.01
    with pytest.raises(AssertionError):
        audit.audit(stream)


def test_planted_points_pass_and_stand_clear_of_rounding():
    for stream in map(generate, range(100)):
        assert CLEARANCE * stream.rounding(stream.anchor) / stream.sigma <= MARGIN
        for d in [] if stream.refusal else [stream.anchor, stream.member]:
            judge.check_point(stream, len(stream.tasks), stream.declared(d), exact=True)


def test_units_that_are_powers_of_two_round_nothing():
    for seed in range(60):
        stream = generate(seed, without=["arbitrary_units"], largest=20)
        x = rational(stream.center) * rational(stream.units)
        stream.sparse = False
        for block in stream.domain + [term for task in stream.tasks for term in task.terms]:
            A, b = declare.data(stream, block)
            assert (rational(A) @ x - rational(b) == rational(block.c * block.unit)).all()
