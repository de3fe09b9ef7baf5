import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.program import Term, plain_sum
from icl_opt.solvers.reductions.scaling import scale
from tests.solvers.build import Vertex, array, at_most, equal, linear, program, rows


@pytest.fixture(params=range(4))
def vertex(request):
    return Vertex(decades=12, seed=request.param)


def scaled(vertex):
    return scale(vertex.program).apply(vertex.program)


def test_the_scaled_program_does_not_depend_on_the_units(vertex):
    """Each of an entry's two factors is rounded to a power of two, in each of the two programs."""
    for found, plain in zip(scaled(vertex).blocks, scaled(Vertex()).blocks, strict=True):
        for a, b in ((found.rows.main, plain.rows.main), (found.rows.shift, plain.rows.shift)):
            assert np.all(np.abs(np.log2(a[b != 0] / b[b != 0])) <= 2)


def test_the_solution_is_near_one(vertex):
    assert np.all(np.abs(np.log2(vertex.x / scale(vertex.program).columns)) <= 3)


def test_scaling_makes_no_rounding_error(vertex):
    scaling, declared, found = scale(vertex.program), vertex.limits.rows, scaled(vertex).blocks[1]
    assert_array_equal(found.rows.main * scaling.rows[1][:, None] / scaling.columns, declared.main)
    assert_array_equal(found.rows.shift * scaling.rows[1], declared.shift)
    factors = np.concatenate([scaling.columns, *scaling.rows, [scaling.cost]])
    assert_array_equal(np.frexp(factors)[0], 0.5)


def test_multipliers_map_back(vertex):
    scaling, small = scale(vertex.program), scaled(vertex)
    cost, limits = (block.rows for block in small.blocks)
    x = np.linalg.solve(limits.main[:2], -limits.shift[:2])
    ys = [np.ones(1), np.append(np.linalg.solve(limits.main[:2].T, -cost.main[0]), 0)]
    assert check.optimality(small, x, ys) <= check.ROUNDING
    assert_allclose(scaling.columns * x, vertex.x, rtol=1e-13)
    for found, expected in zip(scaling.multipliers(ys), vertex.ys, strict=True):
        assert_allclose(found, expected, rtol=1e-13)
    assert scaling.cost * small.cost(x) == pytest.approx(-2.8 * vertex.worth, rel=1e-13, abs=0)


def test_a_penalty_keeps_the_weight_of_a_dead_feature_short():
    fit = Term(SQUARE, rows(array([[1, 2], [2, -1], [1, 1]]) * [1, 1e-30], 1), np.ones((1, 3)))
    ridge = Term(SQUARE, rows(np.eye(2)), np.ones((1, 2)))
    assert scale(program(plain_sum(2, fit))).columns[1] > 1e28
    assert scale(program(plain_sum(2, fit, ridge))).columns[1] < 10


def test_rounding_in_place_of_a_zero_says_nothing_of_a_size():
    """A flow of 1,000 passes along a chain, whose other balances were computed."""
    chain = np.eye(8) - np.eye(8, k=-1)
    dusty = program(linear(np.ones(8)), equal(chain, [1000, *[1e-16] * 7]), at_most(-np.eye(8)))
    assert_allclose(np.log2(scale(dusty).columns), 10, atol=1)
