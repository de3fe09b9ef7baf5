import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from icl_opt.certificates.state import State
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.refinement.crossover import crossover
from tests.solvers.build import Vertex, absolute, array, at_most, linear, program, squares


@pytest.mark.parametrize("warm", [False, True], ids=["dual", "primal"])
def test_both_forms_give_the_vertex_and_its_multipliers(warm):
    vertex = Vertex()
    x, ys, held = Simplex(vertex.program, warm).optimum()
    assert_allclose(x, vertex.x)
    assert_allclose(ys[1], vertex.ys[1], atol=1e-15)
    assert_array_equal(held[1], [True, True, False])


@pytest.mark.parametrize("warm", [False, True], ids=["dual", "primal"])
def test_the_tighter_of_two_bounds_bears_the_slope_of_the_kinks(warm):
    median = program(absolute(np.ones((3, 1)), [4, 5, 6]), at_most([[1], [2]], [3, 4]))
    x, (signs, bounds), held = Simplex(median, warm).optimum()
    assert_allclose([*x, *signs, *bounds], [2, -1, -1, -1, 0, 1.5])
    assert_array_equal(held[1], [False, True])


def test_a_warm_program_takes_one_cost_after_another():
    simplex = Simplex(program(Vertex().limits, at_most(-np.eye(2))), warm=True)
    for cost, corner in [([-1, -1], [1.6, 1.2]), ([-1, 1], [2, 0]), ([1, -1], [0, 2])]:
        assert_allclose(simplex.optimum(array(cost)).x, corner, atol=1e-15)


def test_a_solved_model_is_freed():
    simplex = Simplex(Vertex().program)
    model = weakref.ref(simplex._form.model)
    assert simplex.optimum() is not None
    del simplex
    gc.collect()
    assert model() is None


def test_an_unbounded_program_has_no_vertex():
    assert Simplex(program(linear([1]), at_most([[1]]))).optimum() is None


def test_crossover_holds_the_two_rows_that_meet_at_the_solution():
    """Four rows pass within 1e-9 of the origin, and only the bounds hold it there."""
    limits = at_most([[1, 1], [1, 2], [1, 0], [0, 1]], [1e-9, 2e-9, 0, 0])
    state = State(program(squares(np.eye(2), 1), limits), np.full(2, 1e-9))
    ys, sides = [np.ones(1), array([1, 0.25, 0.75, 0.5])], [np.ones(1), np.zeros(4)]
    x, ys, held = crossover(state, ys, sides, falls=False)
    assert_allclose(x, 0, atol=1e-20)
    assert_allclose(ys[1], [0, 0, 2, 2], atol=1e-8)
    assert_array_equal(held[1], [False, False, True, True])


@pytest.mark.parametrize("slope", [2.0**-40, -(2.0**-40)])
def test_crossover_sees_a_slope_below_the_simplex_methods_tolerance(slope):
    """Along the edge x + y = 1, which ends at x = ±2, the cost is −1 + slope · y."""
    edge = at_most([[1, 1], [1, 0], [-1, 0]], [1, 2, 2])
    state = State(program(linear([-1, slope - 1]), edge), array([0, 1]))
    ys, sides = [np.ones(1), array([1, 0, 0])], [np.ones(1), array([0, -1, -1])]
    x, ys, _ = crossover(state, ys, sides, falls=True)
    assert x[0] == pytest.approx(2 * np.sign(slope))
    assert ys[1][1:].sum() == pytest.approx(abs(slope), abs=1e-15)
