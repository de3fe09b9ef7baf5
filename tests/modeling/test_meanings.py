"""An expression means what CVXPY's solvers take it to mean."""

from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl

pytestmark = pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")


@pytest.mark.parametrize("p", [2, 2.0, 4.0, np.float64(2), cp.Parameter(value=2)], ids=repr)
def test_an_even_power_has_no_domain_however_it_is_written(p):
    w = cp.Variable()
    learner = icl.RelaxedLearner(w, 1)
    learner.learn_all([(w + 2) ** 2, (w + 8) ** 2])
    with pytest.raises(icl.InfeasibleError) as raised:
        learner.learn(cp.power(w - 1, p))
    assert raised.value.min_slack == pytest.approx(9)


def test_the_least_slack_keeps_to_a_true_domain():
    w = cp.Variable()
    learner = icl.RelaxedLearner(w, 1)
    learner.learn_all([(w + 2) ** 2, (w + 8) ** 2])
    with pytest.raises(icl.InfeasibleError) as raised:
        learner.learn((w - 1) ** 3)
    assert raised.value.min_slack == pytest.approx(81)


def fraction(S):
    return cp.matrix_frac(np.ones(2), S)


@pytest.mark.parametrize(
    "loss, point, value",
    [
        (fraction, -np.eye(2), np.inf),
        (fraction, [[1, 2], [2, 1]], np.inf),
        (fraction, [[1, 1], [0, 1]], np.inf),
        (fraction, np.diag([1, 0]), np.inf),
        (fraction, np.ones((2, 2)), 1),
        (fraction, np.diag([1e-20, 1]), 1e20),
        (fraction, [[2, 1], [1, 2]], 2 / 3),
        (cp.tr_inv, -np.eye(2), np.inf),
        (cp.lambda_max, [[1, 5], [0, 1]], np.inf),
        (lambda S: cp.lambda_sum_largest(S, 1), [[1, 5], [0, 1]], np.inf),
        (lambda S: -cp.log_det(S), -np.eye(2), np.inf),
        (lambda S: -cp.von_neumann_entr(cp.symmetric_wrap(S)), np.diag([1, -1]), np.inf),
        (lambda S: -cp.von_neumann_entr(cp.symmetric_wrap(S)), np.diag([1, -1e-17]), 0),
        (lambda S: -cp.pnorm(S[0], 0.5), np.diag([-1, 1]), np.inf),
        (lambda S: -cp.pnorm(S[0], 0.5), [[1, -1e-17], [0, 0]], -1),
    ],
)
def test_the_value_at_and_beyond_the_edge_of_a_domain(loss, point, value):
    task = icl.Task(loss(cp.Variable((2, 2))))
    assert task.value(np.array(point)) == pytest.approx(value)


@pytest.mark.parametrize("p, approx", [(3, True), (1.5, True), (3, False), (2, False)])
@pytest.mark.parametrize("helped", [False, True])
def test_a_power_of_a_convex_function_is_that_of_its_positive_part(p, approx, helped):
    def loader(x):
        return icl.Task(cp.power(cp.abs(x) - 1, p, approx=approx))

    x = cp.Variable()
    learner = icl.IdealLearner(x)
    with ThreadPoolExecutor(1) as executor:
        (step,) = learner.learn_all([loader], executor=executor if helped else None)
    assert step.value == loader(x).value(learner.point) == 0
    assert learner.solutions.bounds(x) == pytest.approx((-1, 1))
    assert loader(x).value(3) == pytest.approx(2**p)
    assert icl.Task(loader(x).loss, constraints=[x <= 1]).value(0.5) == pytest.approx(0, abs=1e-9)


def test_a_perspective_of_fresh_variables():
    x, s = cp.Variable(2), cp.Variable(nonneg=True)
    loss = cp.perspective(cp.sum_squares(x), s) + s
    found = icl.argmin(cp.Problem(cp.Minimize(loss), [x == [3, 4]]))
    assert found.values[0] == pytest.approx(10) and s.value == pytest.approx(5, abs=1e-2)
    bounded = icl.Task(loss, constraints=[s <= 6])
    assert bounded.value({x: [3, 4], s: 5}) == pytest.approx(10)
    assert bounded.value({x: [3, 4], s: 7}) == np.inf


@pytest.mark.parametrize(
    "f, recession, x, s, value",
    [
        (cp.square, None, 2, 4, 1),
        (cp.square, None, 2, -1, np.inf),
        (cp.square, None, 2, 0, np.inf),
        (cp.square, None, 0, 0, 0),
        (lambda x: cp.abs(x - 1), None, 2, 0, 2),
        (lambda x: cp.abs(x - 1), cp.abs, 2, 0, 2),
    ],
)
def test_the_value_of_a_perspective(f, recession, x, s, value):
    w = [cp.Variable(), cp.Variable(nonneg=True)]
    task = icl.Task(cp.perspective(f(w[0]), w[1], recession and recession(w[0])))
    assert task.value([x, s]) == pytest.approx(value)
    assert w[0].value is None and w[1].value is None


@pytest.mark.parametrize(
    "M", [np.ones(1), np.ones((1, 1)), cp.Parameter(1, nonneg=True, value=[1])]
)
def test_a_huber_threshold_in_an_array(M):
    x = cp.Variable()
    found = icl.argmin(cp.Problem(cp.Minimize(cp.huber(x - 5, M) + cp.square(x))))
    assert found.exact and found.point == pytest.approx(1)


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("unit", [1, 2])
def test_all_pairs_of_unknowns_and_data(count, unit):
    depots, customers = cp.Variable(3), np.array([1.0, 2, 7, 2])[:count]
    places = depots if unit == 1 else unit * depots
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum(cp.abs(places - customers[:, None])))))
    assert_allclose(unit * found.point, 2)


@pytest.mark.parametrize(
    "residual",
    [
        lambda w, X, y: X @ w + 1 - y[:, None],
        lambda w, X, y: X[0] * w[0] + w[1] - y[:, None],
        lambda w, X, y: X @ cp.reshape(w, (3, 1), order="C") - y,
        lambda w, X, y: X @ cp.reshape(w, (3, 1), order="C") - y[None, :],
    ],
)
def test_all_pairs_of_predictions_and_targets_are_refused(residual):
    X, y = np.arange(9.0).reshape(3, 3), np.arange(3.0)
    with pytest.raises(icl.TaskError, match="every prediction with every target"):
        icl.Task(cp.sum_squares(residual(cp.Variable(3), X, y)))
