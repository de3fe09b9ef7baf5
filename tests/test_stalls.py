"""Models that CVXPY solves at once get their answers, whatever the spelling and the scaling."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import icl_opt as icl
from icl_opt.modeling.task import declaration_of
from icl_opt.solvers import whole_set
from icl_opt.solvers.engines import effort
from tests import stalls
from tests.catalogue import MODELS, judging


@pytest.mark.parametrize("steps", [120, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_deep_recurrence(steps):
    u, x, powers = cp.Variable(steps), 0.0, 0.999 ** np.arange(steps)[::-1]
    for step in range(steps):
        x = 0.999 * x + u[step]
    solutions = icl.lexicographic([cp.sum_squares(u)], [x == 1])
    assert_allclose(solutions.point, powers / (powers @ powers), rtol=1e-11)


def test_a_recurrence_of_vectors_and_atoms():
    A, u, x = np.array([[0.9, 0.2], [0, 0.8]]), cp.Variable((2, 30)), np.ones(2)
    states, owed = [], 0.0
    for step in range(30):
        states.append(x := A @ x + u[:, step])
        owed = cp.pos(owed + u[0, step] - 0.1)
    cost = sum(map(cp.sum_squares, states)) + cp.sum_squares(u - 1) + owed
    problem = cp.Problem(cp.Minimize(cost))
    assert icl.argmin(problem).values == pytest.approx([problem.solve(solver="CLARABEL")], 1e-7)


def test_what_must_recurse_says_that_the_expression_is_too_deep():
    w = x = cp.Variable()
    for _ in range(1500):
        x = -x
    with pytest.raises(icl.TaskError, match="too deep"):
        icl.IdealLearner(w, form="value").learn(icl.Task(x, constraints=[w >= 0]))


def test_lowering_a_loop_takes_memory_in_proportion():
    def peak(steps):
        problem = MODELS["kalman_smoother"].build("loop", T=steps)
        task = declaration_of(icl.Task(problem.objective, constraints=problem.constraints))
        tracemalloc.start()
        assert task.lowered.program.height == 10 * steps + 1
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(200) < 2.5 * peak(100)


@pytest.mark.slow
def test_computed_zeros_in_a_matrix_leave_the_set_exact():
    problem = stalls.energy_week()
    solutions = icl.argmin(problem, relative_slack=0.05)
    bound = problem.objective.expr <= 1.05 * problem.solve(solver="HIGHS")
    length = cp.Minimize(sum(map(cp.sum_squares, problem.variables())))
    least = cp.Problem(length, [*problem.constraints, bound]).solve(solver="CLARABEL")
    assert solutions.exact
    assert sum(np.sum(part**2) for part in solutions.point) == pytest.approx(least, 1e-6)


def test_highs_is_tried_where_clarabel_fails():
    solutions = icl.argmin(problem := stalls.unstable_plant(seed=1))
    assert solutions.values == pytest.approx([problem.solve(solver="HIGHS")], 1e-6)


def test_a_sum_of_squares_bound_that_does_not_exist():
    with pytest.raises(icl.InfeasibleError):
        icl.argmin(stalls.missing_bound())


def test_a_zero_on_the_diagonal_clears_its_row():
    X = cp.Variable((3, 3), symmetric=True)
    rules = [X >> 0, X[0, 0] == 0, X[1, 1] == X[0, 2], X[2, 2] <= 2]
    solutions = icl.argmin(cp.Problem(cp.Minimize(0), rules))
    assert solutions.dim == 1
    assert_allclose(solutions.bounds(X), [np.zeros((3, 3)), np.diag([0, 0, 2])], atol=1e-12)


def test_the_same_ball_again_adds_nothing():
    w = cp.Variable(3)
    learner, task = icl.IdealLearner(w), stalls.ball_task(w)
    learner.learn_all([task] * 2)
    size = learner.solutions.nbytes
    learner.learn_all([task] * 3)
    assert learner.solutions.nbytes == size
    assert_allclose(learner.point, 1 - 3**-0.5)


@pytest.mark.slow
def test_bounds_with_large_multipliers_stay_with_the_route_for_heads(monkeypatch):
    monkeypatch.setattr(whole_set, "general", None)
    rng, W, alpha = np.random.default_rng(0), cp.Variable((48, 28)), 1e-5
    centers, learner = rng.normal(size=(21, 48)), icl.baselines.GEM(W, memory=35, seed=0)
    for first in (0, 7, 14):
        y = first + np.arange(700) % 7
        X, last = (centers[y] + rng.normal(size=(700, 48))) / 10, learner.point
        task = icl.families.softmax(W, X, y, penalty=alpha * cp.sum_squares(W))
        earlier, step = [record.task for record in learner.past], learner.learn(task)

    def slopes(X, y):
        errors = softmax(X @ W.value, axis=1) - np.eye(28)[y.astype(int)]
        return X.T @ errors / len(y) + 2 * alpha * W.value

    pairs = zip((1, *step.multipliers), (task, *earlier), strict=True)
    assert max(step.multipliers) > 50
    assert_allclose(sum(y * slopes(*own.data) for y, own in pairs), 0, atol=1e-12)
    assert_allclose(*([own.value(at) for own in earlier] for at in (W.value, last)), rtol=1e-10)


def test_when_the_price_is_spent_the_answer_is_the_solvers(monkeypatch):
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [cp.norm(x) <= 3**0.5])
    monkeypatch.setattr(effort, "PRICE", 1)
    monkeypatch.setattr(effort, "FREE_ITERATIONS", 0)
    with pytest.warns(icl.InexactWarning, match="sublevel"):
        solutions = icl.argmin(problem)
    assert_allclose(solutions.point, -1, atol=1e-6)


def test_the_price_is_not_spent_while_there_is_no_answer():
    answers = iter([False, True])
    with effort.counted():
        effort.afford(10)
        effort.set_price(lambda: next(answers))
        taken = 10 + sum(1 for _ in iter(effort.afford, False))
    assert taken == 2 * (10 * effort.PRICE + effort.FREE_ITERATIONS) and effort.afford()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_catalogue_has_no_wrong_answer_and_no_refusal(name, monkeypatch):
    monkeypatch.setattr(judging, "RUNS", 1)
    model = MODELS[name]
    results = [judging.measure(model, spelling) for spelling in model.spellings]
    for result in (*results, judging.measure(model, rough=True)):
        assert result.answered, result.note
    assert not judging.difference(results[0], results[-1])
