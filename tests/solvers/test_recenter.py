import numpy as np
from numpy.testing import assert_allclose

from icl_opt.certificates.state import Guess
from icl_opt.solvers.faces.recenter import recentered
from icl_opt.solvers.one_minimizer import refined_from
from icl_opt.solvers.reductions.scaling import scale
from tests.solvers.build import array, at_most, program, squares


def recentered_from(problem, x):
    far = refined_from(problem, Guess.at(problem, array(x)), 5)
    assert np.abs(far.point).max() > 0.1 * max(x)
    return recentered(far, scale(problem), None)


def test_a_far_minimizer_gives_way_to_a_near_one():
    """(x − y − 0.1)² + (x − y − 0.3)² is least on a line, with the value 0.02."""
    problem = program(squares([[1, -1], [1, -1]], [0.1, 0.3]), at_most([[0, -1]], 1))
    near = recentered_from(problem, [1e11, 1e11])
    assert np.abs(near.point).max() < 1
    assert_allclose([near.point @ [1, -1], near.cost], [0.2, 0.02], rtol=1e-14)


def test_a_minimizer_that_must_be_far_stays():
    problem = program(squares([[1, -1]], 0.25), at_most([[0, -1]], -1e9))
    assert_allclose(recentered_from(problem, [1e9, 1e9]).point, [1e9 + 0.25, 1e9], rtol=1e-15)
