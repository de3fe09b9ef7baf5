import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt.atoms import Exponential, Logistic
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess
from icl_opt.solvers.refinement.active_set import Contradiction, Refined, refine
from tests.solvers.build import (
    Vertex,
    absolute,
    array,
    at_most,
    ball,
    equal,
    linear,
    program,
    smooth,
    squares,
)


def refined(problem, x, *ys, pivots=25):
    guess = Guess(array(x), [array(y) for y in ys]) if ys else Guess.at(problem, array(x))
    with np.errstate(all="ignore"):
        return refine(problem, guess, pivots)


def test_four_digits_become_all():
    found = refined(Vertex().program, [1.6001, 1.1999], [1], [0.4001, 0.2, 1e-5], pivots=0)
    assert_allclose(found.x, [1.6, 1.2], rtol=1e-14)
    assert_allclose(found.ys[1], [0.4, 0.2, 0], rtol=1e-14)


def test_a_wrong_active_set_takes_pivots():
    problem = program(squares(np.eye(2), [3, -2]), at_most(-np.eye(2)))
    stuck = refined(problem, [0, 1], [1], [1, 0], pivots=0)
    assert isinstance(stuck, Guess) and stuck.x.tolist() == [0, 1]
    found = refined(problem, [0, 1], [1], [1, 0])
    assert_allclose(found.x, [3, 0], rtol=1e-14)
    assert_allclose(found.ys[1], [0, 4], rtol=1e-14)


def test_soft_thresholding_gives_true_zeros():
    problem = program(squares(np.eye(3), [2, 0.25, -1]), absolute(np.eye(3)))
    found = refined(problem, [1.4, 1e-3, -0.6], [1], [1, 0.4, -1])
    assert_allclose(found.x, [1.5, 0, -0.5], rtol=1e-14)
    assert_allclose(found.ys[1], [1, 0.5, -1], rtol=1e-14)


def test_a_smooth_loss():
    found = refined(program(smooth(Exponential(), [[1]], cost=[-2])), [0.6])
    assert found.x == pytest.approx(np.log(2), rel=1e-14, abs=0)


def test_a_cone():
    problem = program(linear([-0.6, -0.8]), ball([0, 0], 1))
    found = refined(problem, [0.601, 0.799], [1], [-1, 0.6, 0.801])
    assert_allclose(found.x, [0.6, 0.8], rtol=1e-13)
    assert_allclose(found.ys[1], [-1, 0.6, 0.8], rtol=1e-13)


def test_equations_that_disagree_give_a_certificate():
    problem = program(equal([[1, 1], [2, 2]], [1, 3]))
    found = refined(problem, [0, 0])
    assert isinstance(found, Contradiction) and check.proves_empty(problem, *found)
    assert_allclose(found.ys[0] / abs(found.ys[0][1]), [2, -1])


@pytest.mark.parametrize("cost", [linear([1]), smooth(Logistic(), [[-1]])], ids=["line", "tail"])
def test_a_loss_with_no_minimizer_gives_none(cost):
    assert not isinstance(refined(program(cost), [20]), Refined)
