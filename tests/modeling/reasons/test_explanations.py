"""What is fixed, tight and free, on sets that are worked out by hand."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_a_lasso_names_its_repeated_column(unit):
    random, w = np.random.default_rng(0), cp.Variable(12, name="coef")
    X = random.normal(size=(40, 12))
    X[:, 10] = X[:, 2]
    y = unit * (3 * X[:, 2] + X[:, 5] + random.normal(size=40) / 10)
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) + unit * cp.norm1(w))))
    assert np.flatnonzero(~found.fixed(w)).tolist() == [2, 10] and found.fixed(w[2] + w[10]) is True
    assert_allclose(found.directions(), [np.eye(12)[2] - np.eye(12)[10]], rtol=1e-12)
    assert "coef[2] - coef[10]" in str(found.explain())
    assert "coef[2] - coef[10]" in found.explain()._repr_html_()


def test_directions_of_least_squares_are_its_dependencies_in_any_units():
    X, W = np.random.default_rng(0).normal(size=(300, 40)), cp.Variable((40, 2))
    X[:, 7], X[:, 30], X[:, 11] = X[:, 1] - 2 * X[:, 3], 1e3 * X[:, 20], 0
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(X @ W - 1)))).directions()
    supports = sorted(np.argwhere(each)[:, 0].tolist() for each in found)
    assert supports == [[1, 3, 7]] * 2 + [[11]] * 2 + [[20, 30]] * 2
    assert max(np.abs(X @ each).max() for each in found) < 1e-12


def test_the_directions_of_a_transport_polytope_are_its_shortest_cycles():
    x = cp.Variable((5, 7), nonneg=True)
    rules = [cp.sum(x, axis=0) == 5, cp.sum(x, axis=1) == 7]
    found = np.array(icl.argmin(cp.Problem(cp.Minimize(cp.sum(x)), rules)).directions())
    assert np.linalg.matrix_rank(found.reshape(len(found), -1)) == len(found) == 4 * 6
    assert np.abs(found.sum(axis=1)).max() < 1e-12 > np.abs(found.sum(axis=2)).max()
    assert np.count_nonzero(found) == 4 * len(found)


def test_directions_of_a_projection():
    x, z = cp.Variable(3), cp.Variable(2)
    problem = cp.Problem(cp.Minimize(0), [x == cp.hstack([z[0], 2 * z[0], z[1]]), z >= 0])
    assert_allclose(icl.argmin(problem, over=x).directions(), [[0, 0, 1], [0.5, 1, 0]])


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.slow
def test_tight_is_on_the_whole_set_not_at_the_point(offset, tmp_path):
    v, cap = cp.Variable(4, name="x"), cp.Parameter(value=1.0)
    x = v - offset
    rules = [x >= 0, x[0] + x[1] <= cap, x <= np.array([np.inf, 1, 1e-3, np.inf]), x[3] == 0]
    rules += [cp.abs(x[0]) + cp.abs(x[1]) <= 1, cp.norm(x[:2]) <= 1, cp.square(x[2:]) <= [1, 0]]
    rules[1].label = "<budget>"
    found = icl.argmin(cp.Problem(cp.Maximize(x[0] + x[1]), rules))
    found.save(tmp_path / "set")
    expected = [[0, 0, 0, 1], 1, [0, 0, 0, 0], 1, 1, 0, [0, 1]]
    for each in (icl.load(tmp_path / "set", w=v), found):
        cap.value = 5.0 if each is found else 1.0
        for rule, wanted in zip(rules, expected, strict=True):
            assert_array_equal(each.tight(rule), np.array(wanted, dtype=bool), strict=True)
    lines = [line.split() for line in str(found.explain()).splitlines()]
    assert ["tight", "<budget>", "all"] in lines and ["tight", "constraints[0]", "3"] in lines
    assert "<budget>" not in found.explain()._repr_html_()
    assert b"budget" not in pickle.dumps(found)


def test_cones_are_tight_on_their_boundary():
    X, S, t = cp.Variable((2, 2)), cp.Variable((2, 2), symmetric=True), cp.Variable(3)
    rules = [cp.SOC(np.ones(2), X, axis=1), S >> 0, S << np.eye(2), cp.ExpCone(t[0], t[1], t[2])]
    found = icl.argmin(cp.Problem(cp.Minimize(X[0, 0] + S[0, 0] + t[2]), [*rules, t[:2] == 1]))
    assert [np.ravel(found.tight(rule)).tolist() for rule in rules] == [[1, 0], [1], [0], [1]]


def test_a_learner_explains_its_domain():
    w = cp.Variable(3, name="w")
    learner = icl.IdealLearner(w, domain=[w <= 1])
    learner.learn(cp.square(w[0] - 2))
    assert ["tight", "domain[0]", "0"] in map(
        str.split, str(learner.solutions.explain()).split("\n")
    )


def test_a_set_that_is_not_exact_says_so(fallback):
    x = cp.Variable(3)
    rules = [x[0] + x[1] <= 2, x[2] >= 0, x[2] <= 1]
    with pytest.warns(icl.InexactWarning):
        found = icl.argmin(cp.Problem(cp.Maximize(cp.geo_mean(x[:2])), rules))
    with pytest.warns(icl.InexactWarning, match="solver's accuracy"):
        assert found.fixed(x).tolist() == [True, True, False]
        assert [found.tight(rule) for rule in rules] == [True, False, False]
        assert "not exact" in str(found.explain())
    with pytest.raises(icl.NotApplicableError, match="not exact"):
        found.directions()


def test_bad_questions_are_refused():
    x = cp.Variable(2)
    found = icl.argmin(cp.Problem(cp.Minimize(cp.norm1(x))))
    with pytest.raises(icl.TaskError, match="fixed takes an affine"):
        found.fixed(cp.abs(x))
    with pytest.raises(icl.TaskError, match="tight takes a CVXPY constraint"):
        found.tight(x)
    with pytest.raises(icl.TaskError, match="not one of the set's"):
        found.tight(cp.Variable() <= 1)


def test_a_direction_keeps_an_entry_in_tiny_units():
    x, cost = cp.Variable(3), np.array([2e7, 2e-7, 0.2])
    found = icl.argmin(cp.Problem(cp.Minimize(cost @ x), [cost @ x >= 0, x[2] <= 1])).directions()
    assert len(found) == 2 and np.all(np.abs(found @ cost) <= 1e-12 * (np.abs(found) @ cost))
