"""The conditions that are read from one minimizer hold at all minimizers, and nowhere else."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from icl_opt.atoms import Huber
from icl_opt.certificates import check
from icl_opt.certificates.face import conditions
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.program import Constraints
from icl_opt.solvers.one_minimizer import solve
from tests.solvers.build import absolute, array, at_most, ball, linear, program, smooth, squares


def face_of(*blocks):
    judge = Judge()
    face, anchor = conditions(solve(program(*blocks), None), judge)
    assert not judge.verdict() and not face.costs
    assert check.infeasibility(face, anchor.x) <= check.ROUNDING
    return face, anchor


CASES = {
    "median": ([absolute([[1], [1]], [1, 3])], [[1], [2], [3]], [[0.999], [3.001]]),
    "huber": ([smooth(Huber(1.0), [[1], [1]], [0, 6])], [[1], [3], [5]], [[0.999], [5.001]]),
    "plane": ([squares([[1, 1], [1, 1]], [1, 3])], [[2, 0], [-50, 52]], [[1, 1.001]]),
    "lasso": (
        [squares([[1, 1]], 2.5), absolute(np.eye(2))],
        [[2, 0], [1, 1], [0, 2]],
        [[3, -1], [-1, 3], [1, 1.001]],
    ),
    "edge": (
        [linear([1, 1]), at_most([[-1, -1], [-1, 0], [0, -1]], [-1, 0, 0])],
        [[1, 0], [0.5, 0.5], [0, 1]],
        [[2, -1], [0.6, 0.6]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_face_is_the_set_of_minimizers(name):
    blocks, minimizers, others = CASES[name]
    face, _ = face_of(*blocks)
    assert all(check.infeasibility(face, array(x)) <= check.ROUNDING for x in minimizers)
    assert all(check.infeasibility(face, array(x)) > 1e-5 for x in others)


def test_a_polyhedral_face_is_the_declared_rows_with_no_rounding():
    matrix = array([[-0.1, -0.7], [-0.3, 0], [0, -1.3]])
    face, _ = face_of(linear([0.1, 0.7]), at_most(matrix, [-0.9, 0, 0]))
    equations, inequalities, _ = Constraints.of(face)
    assert_array_equal(mx.dense(inequalities.main), matrix[1:])
    assert_array_equal(np.frexp(mx.dense(equations.main))[0], np.frexp(matrix[:1])[0])
    assert_array_equal(np.frexp(equations.shift)[0], [0.9])


def test_the_face_of_a_cone_is_a_ray_with_a_coordinate_of_its_own():
    face, anchor = face_of(linear([-3, -4]), ball([0, 0], 5))
    assert face.extra == 1 and not face.is_curved
    assert_allclose(anchor.x[:2], [3, 4], rtol=1e-13)
    assert np.linalg.matrix_rank(mx.dense(Constraints.of(face).equations.main)) == 3
