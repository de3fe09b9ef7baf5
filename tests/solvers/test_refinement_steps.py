"""Each named step of the active-set refinement, on programs that are solved by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt.atoms import Logistic
from icl_opt.certificates.state import Guess
from icl_opt.solvers.refinement.active_set import Refinement
from tests.solvers.build import array, at_most, linear, program, smooth, squares

# The point of the quadrant x ≥ 0 that is nearest to (3, −2) is (3, 0), with multipliers (0, 4).
NEAREST = program(squares(np.eye(2), [3, -2]), at_most(-np.eye(2)))


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def at(problem, x, *ys):
    return Refinement(problem, Guess(array(x), [array(y) for y in ys]))


def test_a_step_on_the_right_active_set_ends_at_the_solution():
    trial = at(NEAREST, [2, 0], [1], [0, 1]).step()
    assert trial.is_whole and trial.is_dual_feasible and not trial.is_blocked
    assert_allclose(trial.state.x, [3, 0], atol=1e-15)
    assert_allclose(trial.y, [1, 0, 4], atol=1e-15)


def test_a_step_names_the_row_that_it_crosses_and_the_multiplier_that_turns_negative():
    trial = at(NEAREST, [0, 1], [1], [1, 0]).step()
    assert trial.crossed.tolist() == [False, False, True]
    assert trial.slipped.tolist() == [False, True, False] and not trial.is_dual_feasible


def test_only_a_point_that_passes_the_check_is_found():
    wrong, right = at(NEAREST, [0, 1], [1], [1, 0]), at(NEAREST, [3, 0], [1], [0, 4])
    assert not wrong.is_finished(wrong.step()) and wrong.found is None
    right.is_finished(right.step())
    assert right.found.x.tolist() == [3, 0] and right.found.ys[1].tolist() == [0, 4]


def test_the_first_change_switches_every_row_that_asks_for_it():
    refinement = at(NEAREST, [0, 1], [1], [1, 0])
    assert refinement.change_active_set(refinement.step())
    assert refinement.active.held.tolist() == [False, False, True]
    assert not refinement.change_active_set(refinement.step())


def test_an_accepted_step_is_newtons():
    """The loss log(1 + eˣ) + log(1 + e⁻ˣ) has the Newton iteration x − sinh x."""
    refinement = at(program(smooth(Logistic(), [[1], [-1]])), [0.5], [1])
    refinement.accept(refinement.step())
    assert_allclose(refinement.state.x, 0.5 - np.sinh(0.5), rtol=1e-12)


@pytest.mark.parametrize(("slope", "end"), [(-1, 2), (1, None)])
def test_a_way_down_is_followed_to_the_first_bound(slope, end):
    refinement = at(program(linear([slope]), at_most([[1], [1]], [5, 2])), [0], [1], [0, 0])
    assert refinement.follow_ray(refinement.step().move) == (end is not None)
    assert refinement.state.x == pytest.approx([end or 0])
    assert refinement.active.held.tolist() == [False, False, end is not None]
