"""What an error says of its cause, checked in plain CVXPY."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from tests import models


def refusal(rules, loss=0):
    with pytest.raises(icl.InfeasibleError) as caught:
        icl.argmin(cp.Problem(cp.Minimize(loss), rules))
    return caught.value


def named(error, rules):
    places = {id(rule): place for place, rule in enumerate(rules)}
    return {places[id(rule)]: np.flatnonzero(mask).tolist() for rule, mask in error.constraints}


def test_a_planted_contradiction_is_named_exactly():
    problem, _, rows = models.contradiction(600)
    problem.constraints[1].label = "capacity"
    error = refusal(problem.constraints, problem.objective.expr)
    assert named(error, problem.constraints) == {1: rows.tolist()}
    assert f"capacity at {rows[0]}, {rows[1]}, {rows[2]}" in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


x, X, p = cp.Variable(3), cp.Variable((2, 3)), cp.Variable(2, nonneg=True, name="p")
S = cp.Variable((2, 2), symmetric=True)
CASES = {
    "equations": ([x == [1, 2, 3], x[0] + x[2] == 5], {0: [0, 2], 1: [0]}),
    "a matrix": ([X <= 1, X[1, 0] + X[0, 2] >= 3], {0: [2, 3], 1: [0]}),
    "infinite bounds": ([x >= -np.inf, x <= np.array([np.inf, 1, 2]), x[2] >= 3], {1: [2], 2: [0]}),
    "attributes": ([p <= 5, cp.sum(p) <= -1], {1: [0]}),
    "a constant": ([x >= 0, cp.Constant([1, 3]) <= 2], {1: [1]}),
    "a ball": ([x >= [0, 2, 0], cp.norm(x) <= 1, x <= 9], {0: [1], 1: [0]}),
    "atoms": ([cp.exp(x) <= 1, cp.abs(x - [0, 0, 5]) <= 1], {0: [2], 1: [2]}),
    "a domain": ([cp.log(x[0]) >= -5, x <= [-1, 1, 1]], {0: [0], 1: [0]}),
    "a root": ([2 * cp.sqrt(x) >= [1, 0, 1], x[1] <= -1], {0: [1], 1: [0]}),
    "a power": ([cp.power(X, 1.5) + x <= 8, X[0, 1] <= -1], {0: [1], 1: [0]}),
    "cones": ([cp.SOC(np.ones(2), X, axis=1), X[:, 0] >= [0, 2]], {0: [1], 1: [1]}),
    "exponential": ([cp.ExpCone(x, np.ones(3), np.ones(3)), x[1] >= 1], {0: [1], 1: [0]}),
    "power": ([cp.PowCone3D(np.ones(3), np.ones(3), x, 0.3), x[2] >= 2], {0: [2], 1: [0]}),
    "semidefinite": ([S >> 0, cp.diag(S) <= [1, -1]], {0: [0], 1: [1]}),
}


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_constraint_is_named(name):
    rules, expected = CASES[name]
    error = refusal(rules)
    assert named(error, rules) == expected
    assert ("attributes of p" in str(error)) == (name == "attributes")


@pytest.mark.parametrize("seed", range(8))
def test_no_entry_is_spare(seed):
    random, w = np.random.default_rng(seed), cp.Variable(5, nonneg=bool(seed % 2))
    A, b = random.integers(-2, 3, (40, 5)), random.integers(-3, 2, 40)
    units = 10.0 ** random.integers(-6, 7, 40)
    ((_, mask),) = refusal([units[:, None] * A @ w <= units * b]).constraints

    def has_point(rows):
        return cp.Problem(cp.Minimize(0), [A[rows] @ w <= b[rows], w >= -1e6]).solve("HIGHS") == 0

    rows = np.flatnonzero(mask)
    assert not has_point(rows)
    assert len(rows) == 1 or all(has_point(rows[rows != row]) for row in rows)


def test_a_long_chain_is_named_whole():
    w = cp.Variable(600)
    rules = [cp.diff(w) >= 1, w[500] - w[5] == 444]
    assert named(refusal(rules), rules) == {0: list(range(5, 500)), 1: [0]}


def test_of_many_rows_that_would_do_no_more_are_named_than_needed():
    w = cp.Variable(30, nonneg=True)
    rules = [w >= 1, cp.sum(w) <= 19.5]
    assert [len(rows) for rows in named(refusal(rules), rules).values()] == [20, 1]


def test_every_way_in_names_them():
    rules = [x >= 1, x[1] <= 0]
    for call in (
        lambda: icl.lexicographic([cp.norm1(x), cp.sum(x)], rules),
        lambda: icl.IdealLearner(x, domain=rules),
        lambda: icl.constrained(x, cp.norm1(x), [], domain=rules),
        lambda: icl.diagnose(x, [], domain=rules),
    ):
        with pytest.raises(icl.InfeasibleError, match=r"\[0\] at 1; \w+\[1\]\.") as caught:
            call()
        assert named(caught.value, rules) == {0: [1], 1: [0]}
    with pytest.raises(icl.InfeasibleError, match=r"domain\[0\] at 1; task.constraints\[0\]"):
        icl.IdealLearner(x, domain=rules[:1]).learn(icl.Task(cp.sum(x), constraints=rules[1:]))


def test_constraints_are_not_blamed_for_the_domain_of_the_loss():
    error = refusal([x <= -1], -cp.sum(cp.log(x)))
    assert error.constraints == [] and "domain of the objective" in str(error)


def test_an_unbounded_program_gives_its_ray_and_fitting_advice():
    a, b = cp.Variable(2, name="make"), cp.Variable(name="sell")
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.argmin(cp.Problem(cp.Maximize(b - a[0]), [b <= 2 * a[0], b >= 2 * a[0], a[1] == 1]))
    assert np.hstack(caught.value.direction).tolist() == [0.5, 0, 1]
    assert "along 0.5 make[0] + sell." in str(caught.value) and "hinge" not in str(caught.value)


def test_separable_classes_give_a_separating_direction():
    data = np.random.default_rng(0).normal(size=(20, 3))
    signs = np.sign(data @ [1, 2, 3])
    with pytest.raises(icl.NoMinimizerError, match="hinge") as caught:
        icl.IdealLearner(x).learn(icl.families.logistic(x, data, signs > 0))
    margins = signs * (data @ caught.value.direction)
    assert margins.min() >= 0 < margins.max()


def test_a_curved_way_down_has_no_direction():
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.argmin(cp.Problem(cp.Minimize(x[0]), [cp.square(x[0]) <= x[1]]))
    assert caught.value.infimum == -np.inf and caught.value.direction is None
