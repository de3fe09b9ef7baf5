"""Optima on the edge of the domain of an atom in a constraint, where its slope is infinite."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import entr

import icl_opt as icl

GAINS, UNIFORM = np.array([1, 2, 2, 0]), np.full(4, 0.25)
SPREAD = {
    "entr": lambda p: cp.sum(cp.entr(p)) >= 0.5,
    "rel_entr": lambda p: cp.sum(cp.rel_entr(p, UNIFORM)) <= np.log(4) - 0.5,
    "kl_div": lambda p: cp.sum(cp.kl_div(p, UNIFORM)) <= np.log(4) - 0.5,
}


def minimize(loss, constraints=()):
    return icl.argmin(cp.Problem(cp.Minimize(loss), list(constraints)))


@pytest.mark.parametrize("spelling", SPREAD)
def test_slack_entropy_floor_leaves_entries_at_zero(spelling):
    p = cp.Variable(4)
    rules = [cp.sum(p) == 1, SPREAD[spelling](p)]
    least = brentq(lambda t: entr(t) + entr(1 - t) - 0.5, 0, 0.5, xtol=1e-15)
    found = minimize(-GAINS @ p, rules)
    assert found.exact and found.dim == 1
    assert_allclose(found.point, [0, 0.5, 0.5, 0], atol=1e-14)
    ends = [[0, least, least, 0], [0, 1 - least, 1 - least, 0]]
    assert_allclose(found.bounds(p), ends, atol=1e-12)
    ranked = icl.lexicographic([-GAINS @ p, p[1]], rules)
    assert ranked.exact and ranked.dim == 0
    assert_allclose(ranked.point, [0, least, 1 - least, 0], atol=1e-12)


def test_slack_divergence_whose_first_argument_alone_is_zero():
    p, q = cp.Variable(4), cp.Variable(4)
    rules = [cp.sum(p) == 1, cp.sum(cp.rel_entr(p, q)) <= 1]
    found = minimize(cp.sum_squares(q - UNIFORM) - GAINS @ p, rules)
    assert found.exact and found.dim == 1
    assert_allclose(found.point, [[0, 0.5, 0.5, 0], UNIFORM], atol=1e-14)


def test_slack_sum_of_roots_at_a_vertex():
    z = cp.Variable(3)
    found = minimize(np.array([1, 2, 3]) @ z, [cp.sum(z) >= 100, cp.sum(cp.sqrt(z)) >= 5])
    assert found.exact and found.dim == 0
    assert_allclose(found.point, [100, 0, 0], atol=1e-12)


@pytest.mark.parametrize(
    "rule",
    [
        lambda v: cp.inv_pos(v[0]) <= v[1],
        lambda v: cp.log(v[0]) >= -v[1],
        lambda v: cp.sum(cp.log(v)) >= 3,
    ],
    ids=["inverse", "logarithm", "product"],
)
def test_infimum_where_a_constraint_is_infinite(rule):
    v = cp.Variable(2)
    with pytest.raises(icl.NoMinimizerError) as caught:
        minimize(v[0], [rule(v)])
    assert caught.value.infimum == 0
    assert minimize(0, [rule(v)]).bounds(v[0]) == (0, np.inf)


@pytest.mark.parametrize("power", [0.25, 0.5, 0.75])
@pytest.mark.parametrize("count", [1, 2])
def test_tight_sum_of_roots_with_one_of_them_at_zero(power, count):
    x = cp.Variable(1 + count)
    rules = [cp.sum(x) == 0, cp.power(x[0], power) + cp.sum(cp.sqrt(x[1:] + 1)) >= count]
    learner = icl.IdealLearner(x, domain=rules, on_conflict="ignore")
    step = learner.learn(x[0])
    assert step.exact and step.dim == 0
    assert learner.learn(cp.square(x[0] - 0.5)).conflict
    assert_allclose(learner.point, 0, atol=1e-12)


@pytest.mark.parametrize(("floor", "dim"), [(cp.abs, 0), (lambda b: b, 1)])
def test_root_at_zero_that_bounds_another_unknown(floor, dim):
    v = cp.Variable(2)
    found = minimize(v[0], [cp.sqrt(v[0]) >= floor(v[1])])
    assert found.exact and found.dim == dim
    assert_allclose(found.bounds(v), [[0, -np.inf if dim else 0], [0, 0]], atol=1e-14)
