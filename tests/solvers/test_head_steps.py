"""Each named step of Newton's method for a head, on a projection onto a ball.

The least ‖W − T‖² with ‖W‖² ≤ 1 is at T / ‖T‖, with the multiplier ‖T‖ − 1. For a fixed
multiplier y, the Lagrangian is least at T / (1 + y).
"""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt.atoms import SQUARE
from icl_opt.geometry.rows import Rows
from icl_opt.program import Program, Term, plain_sum
from icl_opt.solvers.engines.heads.head import Head, Point
from icl_opt.solvers.engines.heads.newton import Iteration
from tests.solvers.build import at_most

TARGET = np.array([1.0, 2, 0, 0, 2, 0])  # of length 3


def squares(target):
    return Term(SQUARE, Rows.declared(np.eye(3), -target, 2), np.ones((1, 6)))


def iteration(x, y, is_held):
    ball = replace(at_most(np.zeros((1, 6)), 1), terms=(squares(0 * TARGET),))
    head = Head(Program(6, 0, (plain_sum(6, squares(TARGET)), ball), True))
    found = Iteration(head)
    found.point, found.y, found.is_held = Point(head, x), np.array([1.0, y]), is_held
    return found


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def test_with_a_soft_penalty_the_direction_leads_to_the_least_lagrangian():
    at = iteration(0 * TARGET, 0.5, False)
    at._softness = np.array([np.inf, 1e9])
    assert_allclose(at.direction().dx, TARGET / 1.5, rtol=1e-2)


def test_the_line_search_shortens_a_step_that_is_too_long():
    at = iteration(0 * TARGET, 0.5, False)
    at._softness = np.array([np.inf, 1e9])
    step = at.direction()
    long = step._replace(dx=4 * step.dx)
    assert at.line_search(long) == pytest.approx(1 / 4, rel=0.3)


def test_a_whole_step_near_the_solution_squares_the_error():
    at = iteration(1.001 * TARGET / 3, 2.001, True)
    assert at.take_whole(at.direction())
    assert_allclose(at.point.x, TARGET / 3, atol=1e-5)
    assert at.y[1] == pytest.approx(2, abs=1e-4)


def test_a_step_to_a_negative_multiplier_is_not_taken():
    at = iteration(TARGET / 3, 2.0, True)
    step = at.direction()
    assert not at.take_whole(step._replace(dy=np.array([-5.0])))
    assert not at.is_held and at.y[1] >= 0


def test_the_multiplier_of_a_missed_bound_rises_by_the_penalty():
    at = iteration(TARGET / 2, 1.0, False)
    at._softness = np.array([np.inf, 2.5])
    at.update_multipliers(at.direction()._replace(size=0.0), 1.0)
    assert at.y[1] == pytest.approx(1 + (9 / 4 - 1) / 2.5)


@pytest.mark.parametrize(("y", "is_optimal"), [(2.0, True), (2.1, False)])
def test_convergence_is_what_the_check_says(y, is_optimal):
    at = iteration(TARGET / 3, y, True)
    assert (at.convergence(at.direction()._replace(size=0.0)) == "optimal") == is_optimal


def test_the_steps_together_reach_the_solution():
    *_, answer = Iteration(iteration(TARGET, 1.0, False).head)
    assert answer.status == "optimal"
    assert_allclose([*answer.point.x, answer.y[1]], [*TARGET / 3, 2], atol=1e-13)
