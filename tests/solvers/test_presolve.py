import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from icl_opt.certificates.state import Guess
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.reductions import presolve
from tests.solvers.build import absolute, array, at_most, equal, linear, program


def test_a_task_of_rank_three_keeps_three_columns_that_can_give_any_values():
    random = np.random.default_rng(0)
    matrix = random.normal(size=(6, 3)) @ random.normal(size=(3, 10))
    whole = program(absolute(matrix, 1))
    kept = presolve.independent_columns(whole)
    assert len(kept) == 3
    x, narrow = random.normal(size=10), presolve.with_columns(whole, kept)
    found = narrow.blocks[0].at(presolve.equivalent(whole, narrow, x))
    assert_allclose(found, matrix @ x - 1, atol=1e-12)


def test_an_unused_column_goes_and_a_faint_one_stays():
    whole = program(absolute([[1, 0, 1e-30], [1, 0, -1e-30]]))
    assert_array_equal(presolve.independent_columns(whole), [0, 2])


def test_the_center_is_near_data_that_are_far_from_the_origin():
    far = program(absolute([[1, 0], [0, 1], [1, 1]], [1e9, 2e9, 3e9 + 1]))
    assert_allclose(presolve.best_center(far, [np.zeros(2)]), [1e9, 2e9], rtol=0, atol=2)


def test_a_centered_model_is_in_moves_and_without_far_bounds():
    whole = program(linear([-1]), at_most([[1], [-1]], [1001, 1e15]))
    model = presolve.Model.centered(whole, array([1000]))
    limits = model.program.blocks[1].rows
    assert_array_equal(limits.main, [[1], [0]])
    assert_allclose(limits.shift, [-1, -1])
    assert_array_equal(model.restore(Guess.at(model.program, np.ones(1))).x, [1001])


def test_a_reduced_model_has_no_equations_and_restores_their_multipliers():
    """Over the simplex, the least of the costs 1, 2 and 4 is the first."""
    whole = program(linear([1, 2, 4]), equal([[1, 1, 1]], 1), at_most(-np.eye(3)))
    model = presolve.Model.reduced(whole, np.zeros(3))
    assert model.program.width == 2 and not any(b.is_equality for b in model.program.blocks)
    guess = model.restore(Simplex(model.program).optimum())
    assert_allclose(guess.x, [1, 0, 0], atol=1e-9)
    assert_allclose(np.concatenate(guess.ys), [1, -1, 0, 1, 3], atol=1e-9)
