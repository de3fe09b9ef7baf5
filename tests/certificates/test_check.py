"""The check accepts certificates that were derived by hand, and refuses each kind of false one."""

from dataclasses import replace

import numpy as np
import pytest

from icl_opt.atoms import SQUARE, Exponential, Kink, Logistic, Semidefinite
from icl_opt.certificates import check
from icl_opt.program import Block, Term, plain_sum
from tests.solvers.build import (
    Vertex,
    absolute,
    array,
    at_most,
    ball,
    equal,
    linear,
    program,
    rows,
    smooth,
    squares,
)

ONE = np.ones(1)


@pytest.fixture(params=[(0, 0), (9, 1), (9, 2), (30, 3)], ids=str)
def vertex(request):
    return Vertex(*request.param)


@pytest.fixture(params=[1e-12, 1.0, 1e12])
def unit(request):
    return request.param


def passes(problem, x, *ys):
    return check.optimality(problem, array(x), [array(y) for y in ys]) <= check.ROUNDING


def test_a_vertex_passes_in_any_units(vertex):
    assert passes(vertex.program, vertex.x, *vertex.ys)
    assert check.infeasibility(vertex.program, vertex.x) <= check.ROUNDING


@pytest.mark.parametrize("point", [[1.6 + 1e-11, 1.2], [1.6, 1.2 - 1e-11], [2, 0], [np.nan, 1.2]])
def test_a_wrong_point_fails(vertex, point):
    assert not passes(vertex.program, vertex.point(point), *vertex.ys)


@pytest.mark.parametrize(
    "y",
    [[0.4 + 1e-11, 0.2, 0], [0, 0, 1], [0.8, 0.4, -1], [0, 0, 0], [np.nan, 0.2, 0]],
    ids=["not stationary", "on a slack row", "negative", "absent", "not a number"],
)
def test_a_wrong_multiplier_fails(vertex, y):
    assert not passes(vertex.program, vertex.x, *vertex.multipliers(y))


def test_the_cost_cannot_be_given_no_weight(vertex):
    assert not passes(vertex.program, vertex.x, [0], [0, 0, 0])


def test_the_answer_to_a_program_with_a_row_dropped_fails(vertex):
    fewer = program(vertex.cost, vertex.limits.take(np.array([0, 2])))
    x, (one, y) = vertex.point([6, -1]), vertex.multipliers([0, 0, 1])
    assert passes(fewer, x, one, y[[0, 2]])
    assert not passes(vertex.program, x, one, y)
    # The dropped row is 3·6 − 1 − 6, summed from 18 + 1 + 6.
    assert check.infeasibility(vertex.program, x) == pytest.approx(11 / 25)


def test_multipliers_for_too_few_blocks_are_refused(vertex):
    with pytest.raises(ValueError, match="shorter"):
        check.optimality(vertex.program, vertex.x, vertex.ys[:1])


def test_a_small_row_is_not_excused_by_a_large_one():
    problem = program(squares(np.eye(2), [1e12, 1e-12]))
    assert passes(problem, [1e12, 1e-12], ONE)
    assert not passes(problem, [1e12, 0], ONE)


def test_a_median(unit):
    problem = program(absolute([[1], [1], [1]], unit * array([1, 2, 7])))
    assert passes(problem, [2 * unit], [1, 0, -1])
    assert not passes(problem, [3 * unit], [1, 0, -1])
    assert not passes(problem, [2 * unit], [2, 0, -2])


def test_a_smooth_minimum(unit):
    problem = program(smooth(Exponential(), [[1 / unit]], cost=[-2 / unit]))
    assert passes(problem, [unit * np.log(2)], ONE)
    assert not passes(problem, [unit * (np.log(2) + 1e-11)], ONE)


@pytest.mark.parametrize("x", [100, 800])
def test_a_point_far_out_on_a_tail_is_no_minimizer(x):
    assert not passes(program(smooth(Logistic(), [[-1]])), [x], ONE)


def test_a_second_order_cone(unit):
    problem = program(linear([-3, -4]), ball([0, 0], 5 * unit))
    assert passes(problem, [3 * unit, 4 * unit], ONE, [-5, 3, 4])
    assert not passes(problem, [4 * unit, 3 * unit], ONE, [-5, 3, 4])
    assert not passes(problem, [3 * unit, 4 * unit], ONE, [-4, 3, 4])


def test_a_semidefinite_cone(unit):
    """The least t with t·I − [[2, 1], [1, 2]] semidefinite is 3, by the eigenvector (1, 1)."""
    cone = Block(Semidefinite(4), rows([[1], [0], [0], [1]], unit * array([2, 1, 1, 2])))
    problem = program(linear([1]), cone)
    assert passes(problem, [3 * unit], ONE, [-0.5, -0.5, -0.5, -0.5])
    assert not passes(problem, [unit], ONE, [-0.5, 0.5, 0.5, -0.5])


def empty(problem, x, *ys):
    return check.proves_empty(problem, array(x), [array(y) for y in ys])


def test_a_farkas_certificate(unit):
    """x + y ≤ 1, x ≥ 1 and y ≥ 1 add up to 0 ≤ −1."""
    problem = program(at_most([[unit, 1], [-unit, 0], [0, -1 / unit]], [1, -1, -1 / unit]))
    assert empty(problem, [0, 0], [1, 1, unit])
    assert not empty(problem, [0, 0], [1, 1 + 1e-11, unit])
    assert not empty(problem, [0, 0], [0, 0, 0])


@pytest.mark.parametrize(
    ("limits", "y"),
    [
        (at_most([[1], [-1]], [2, -1]), [1, 1]),
        (at_most([[1], [-1]], [2, -1]), [-1, -1]),
        (at_most([[1], [-1]], [2, -1]), [0, 1]),
        (at_most([[1], [-1]], [1, -1]), [1, 1]),
        (equal([[1], [1]], [0.1 + 0.2, 0.3]), [-1, 1]),
    ],
    ids=["negative sum", "negative multipliers", "not stationary", "one point", "rounding"],
)
def test_a_false_farkas_certificate_fails(limits, y):
    assert not empty(program(limits), [0], y)


def test_a_cost_proves_no_set_empty():
    assert not empty(program(absolute([[1], [1]], [0, 1])), [0], [1, -1])


def test_a_certificate_for_a_curved_constraint_holds_at_its_stationary_point():
    """x² − 1 + 4·(2 − x) is least at x = 2, where it is 3."""
    disk = Block(Kink.nonpositive(1), rows([[0]], 1), (Term(SQUARE, rows([[1]]), np.ones((1, 1))),))
    problem = program(disk, at_most([[-1]], -2))
    assert empty(problem, [2], [1], [4])
    assert not empty(problem, [5], [1], [4])


def test_a_direction_of_unbounded_descent(unit):
    problem = program(linear([-unit, 0]), at_most([[unit, -1]], 1))
    assert check.recession(problem, array([1 / unit, 1])).descends
    level = check.recession(problem, array([0, 1]))
    assert not (level.descends or level.falling)


def test_a_direction_along_which_a_tail_fades(unit):
    found = check.recession(program(smooth(Logistic(), [[-unit], [-2 * unit]])), array([1 / unit]))
    assert found.falling and not (found.descends or found.bottomless)


@pytest.mark.parametrize(
    "blocks",
    [
        [linear([-1, 0]), at_most([[1, -1 + 1e-11]], 1)],
        [linear([-1, 0]), equal([[1, -2]])],
        [linear([-1, 0]), ball([0, 0], 1e9)],
        [linear([-1, 0]), absolute([[0, 2]])],
        [smooth(SQUARE, [[1e-30, 0]], cost=[-1, 0])],
        [smooth(Logistic(), [[-1, 0], [0, 1e-9]])],
    ],
    ids=["inequality", "equation", "cone", "kink", "faint square", "not separable"],
)
def test_a_false_recession_direction_fails(blocks):
    assert check.recession(program(*blocks), np.ones(2)) is None


def test_a_faint_penalty_stops_a_tail_from_falling():
    """exp(−x) + 1e-15·x is least at x = 15·log(10)."""
    found = check.recession(program(smooth(Exponential(), [[-1]], cost=[1e-15])), ONE)
    assert found is None or not found.falling


def test_a_boundary_point_is_not_interior(vertex):
    assert check.is_interior(vertex.program, vertex.point([1.6 - 1e-9, 1.2]))
    for point in ([1.6, 1.2], [0, 2], [3, 3], [np.nan, 0]):
        assert not check.is_interior(vertex.program, vertex.point(point))


def test_an_interior_point_meets_the_equations(unit):
    problem = program(equal([[1, -1]]), ball([0, 0], unit * 2**0.5))
    assert check.is_interior(problem, unit * array([0.5, 0.5]))
    assert not check.is_interior(problem, unit * array([0.5, 0.5 + 1e-11]))
    assert not check.is_interior(problem, unit * array([1, 1]))


def test_a_slight_slope_does_not_pass_far_along_its_way_down():
    problem = program(linear([-1e-7]), at_most([[-1]]))
    ys = [np.ones(1), np.zeros(1)]
    assert check.distance(problem, np.ones(1), ys) < 1e-6
    assert check.distance(problem, np.full(1, 1e4), ys) > 1e-4


def test_the_error_of_computed_rows_is_allowed_once_and_not_squared():
    """x² − 2x, whose row is known to 1e4 roundings."""
    row = replace(rows([[1]]), magnitude=np.full((1, 1), 1e4))
    cost = program(plain_sum(1, Term(SQUARE, row, np.ones((1, 1))), linear=np.full(1, -2.0)))
    assert check.optimality(cost, np.full(1, 1 + 1e-11), [np.ones(1)]) <= check.ROUNDING
    assert check.optimality(cost, np.full(1, 1 + 1e-8), [np.ones(1)]) > check.ROUNDING
