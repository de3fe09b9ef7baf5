from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from icl_opt.solvers.engines.dual_active_set import nearest_guess
from icl_opt.solvers.faces.projection import Projection
from tests.solvers.build import array, at_most, ball, equal, program


def nearest(constraints, inside, target, weights):
    found = Projection(constraints, array(inside), array(target), array(weights), None).nearest()
    assert found.is_checked
    return found.point


@pytest.mark.parametrize("decades", [0, 9, 18])
def test_a_hyperplane_in_any_metric(decades):
    random = np.random.default_rng(decades)
    normal, weights = random.normal(size=8), 10.0 ** random.uniform(-decades, 0, 8)
    moves = [Fraction(a) / Fraction(w) ** 2 for a, w in zip(normal, weights, strict=True)]
    total = sum(Fraction(a) * move for a, move in zip(normal, moves, strict=True))
    guess = nearest_guess(program(equal([normal], 1)), np.zeros(8), weights)
    assert_allclose(guess.x, [float(move / total) for move in moves], rtol=1e-13)


def test_the_lightest_unknowns_fill_a_sum_first():
    """Six entries of at most 1 must add up to 3.5, and each weighs 1e4 times the one before."""
    limits = program(at_most(np.vstack([np.eye(6), -np.ones(6)]), [*np.ones(6), -3.5]))
    found = nearest(limits, np.full(6, 0.9), np.zeros(6), 1e4 ** np.arange(6))
    shares = array([1, 1e-8, 1e-16])
    assert_allclose(found, [1, 1, 1, *(0.5 * shares / shares.sum())], rtol=1e-12)


def test_a_row_that_was_held_is_dropped_again():
    """From the origin, y ≥ 2 is the first to be met, and x + y ≥ 10 then relieves it."""
    limits = program(at_most([[0, -1], [-0.01, -0.01]], [-2, -0.1]))
    guess = nearest_guess(limits, np.zeros(2), np.ones(2))
    assert_allclose(guess.x, [5, 5])
    assert_allclose(guess.ys[0], [0, 500])


@pytest.mark.parametrize("decades", [0, 4, 9])
def test_a_ball_in_any_metric(decades):
    """The multiplier of a ball solves the secular equation."""
    center, weights = array([0.6, 0.6, 0.6, 2]), np.logspace(0, -decades, 4)

    def point(log):
        return center * np.exp(log) / (weights**2 + np.exp(log))

    log = brentq(lambda log: np.linalg.norm(point(log) - center) - 1, -60, 10, xtol=1e-14)
    found = nearest(program(ball(center, 1)), center, np.zeros(4), weights)
    assert_allclose(weights * found, weights * point(log), atol=1e-12 * max(weights * point(log)))


def test_an_unknown_with_no_weight_is_free():
    limits = program(at_most([[-1, 1], [0, -1]], [0, -3]))
    assert_allclose(nearest(limits, [9, 5], [0, 5], [1, 0]), [3, 3])
