import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt import InfeasibleError, NoMinimizerError, SolverError, argmin
from icl_opt.atoms import SQUARE, Exponential, Huber, Logistic
from icl_opt.certificates import check
from icl_opt.solvers.infeasibility.recession import directions
from icl_opt.solvers.infeasibility.refute import solve_or_refute
from tests.solvers.build import at_most, linear, program, smooth


def solved(*blocks):
    return solve_or_refute(program(*blocks), None, None, feasible=False)


@pytest.mark.parametrize(
    ("blocks", "infimum"),
    [
        ([linear([-1, 0]), at_most([[1, -1]], 1)], -math.inf),
        ([linear([-1e-9, 0]), at_most([[1e9, -1e-9]], 1)], -math.inf),
        ([smooth(SQUARE, [[1, -1]], cost=[-1, 0])], -math.inf),
        ([smooth(Exponential(), [[1]])], 0),
        ([smooth(Logistic(), [[-1], [-2]])], 0),
        ([smooth(Logistic(), [[-1, 0], [0, 1], [0, -1]])], 2 * math.log(2)),
    ],
    ids=["ray", "ray in other units", "trough", "exponential", "separable", "partly separable"],
)
def test_no_minimizer_comes_with_the_infimum(blocks, infimum):
    with pytest.raises(NoMinimizerError) as caught:
        solved(*blocks)
    assert caught.value.infimum == pytest.approx(infimum, abs=1e-13)


@pytest.mark.parametrize("floor", [0, 1e-3])
@pytest.mark.slow
def test_a_bound_that_ties_with_a_fading_constraint(floor):
    x, s = cp.Variable(), cp.Variable()
    problem = cp.Problem(cp.Minimize(s), [cp.exp(x) <= s, s >= floor])
    if floor:
        assert argmin(problem).values == [pytest.approx(floor, rel=1e-13)]
    else:
        with pytest.raises(NoMinimizerError) as caught:
            argmin(problem)
        assert caught.value.infimum == 0


@pytest.mark.parametrize(("atom", "cost"), [(Logistic(), 0), (Huber(1.0), 3)])
def test_the_way_down_is_found_from_a_guess_on_the_other_tail(atom, cost):
    falling = program(smooth(atom, [[1]], cost=[cost]))
    found = directions(falling, np.ones(1), np.ones(1), None, is_last=True, on_cones=False)
    assert any(way[0] < 0 for way, _ in found)


def test_a_far_minimizer_is_not_taken_for_none():
    assert_allclose(solved(linear([-1]), at_most([[1e-15]], 1)).point, [1e15])
    assert_allclose(solved(smooth(SQUARE, [[1e-10]], cost=[-2])).point, [1e20])


def test_an_empty_set_with_a_descent_direction_is_infeasible():
    with pytest.raises(InfeasibleError):
        solved(linear([-1, 0]), at_most([[0, 1], [0, -1]], [0, -1]))


def test_nothing_is_claimed_that_the_check_refuses(monkeypatch):
    monkeypatch.setattr(check, "recession", lambda *_: None)
    monkeypatch.setattr(check, "proves_empty", lambda *_: False)
    with pytest.raises(SolverError):
        solved(linear([-1, 0]), at_most([[1, -1]], 1))
    with pytest.raises(SolverError):
        solved(linear([1]), at_most([[1], [-1]], [0, -1]))


def test_a_guess_on_a_tail_is_no_answer_if_the_search_for_a_direction_fails(monkeypatch):
    def fail(*_):
        raise SolverError("the search failed")

    monkeypatch.setattr("icl_opt.solvers.infeasibility.refute.directions", fail)
    x = cp.Variable(2)
    with pytest.raises(SolverError, match="whether there is a minimizer"):
        argmin(cp.Problem(cp.Minimize(cp.logistic(x[0]) + cp.abs(x[1] - 1))))
