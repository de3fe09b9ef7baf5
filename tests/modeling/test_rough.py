"""`exact=False`: a checked point and multipliers, at a solver's accuracy."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.baselines import GEM, Regularized, Rehearsal, Sequential
from icl_opt.solvers.engines import backend


def test_argmin_leaves_a_point_and_duals():
    x = cp.Variable(3, nonneg=True)
    rules = [x <= np.array([1, np.inf, 2]), cp.sum(x) <= 4, x <= np.inf]
    solutions = icl.argmin(cp.Problem(cp.Maximize([3, 1, 2] @ x), rules), exact=False)
    assert (solutions.exact, solutions.dim) == (False, None)
    assert "exact=False" in solutions.reasons[0] and solutions.values == pytest.approx([8])
    assert_allclose([x.value, solutions.point], [[1, 1, 2]] * 2, atol=1e-6)
    assert_allclose(np.hstack([r.dual_value for r in rules]), [2, 0, 1, 1, 0, 0, 0], atol=1e-6)


def test_the_set_answers_questions_and_is_saved(tmp_path):
    x, t = cp.Variable(2, nonneg=True), cp.Variable()
    problem = cp.Problem(cp.Minimize(t), [cp.sum(x) <= t, cp.sum(x) >= 2])
    icl.argmin(problem, over=x, slack=1, exact=False).save(tmp_path / "a.npz")
    solutions = icl.load(tmp_path / "a.npz", x)
    assert_allclose(solutions.bounds(x[0]), [0, 3], atol=1e-4)
    assert solutions.contains([1, 1.5]) and not solutions.contains([1, 0.5])


def test_a_tiny_loss_is_not_lost_in_the_solvers_tolerance():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(1e-14 * (x[0] + 2 * x[1])), [x >= 0, cp.sum(x) == 1])
    assert_allclose(icl.argmin(problem, exact=False).point, [1, 0], atol=1e-5)


@pytest.mark.parametrize(("row", "column"), [(1e-8, 1), (1e-12, 1), (1, 1e9), (1, 1e-9)])
def test_small_rows_and_columns_count_too(row, column):
    x = cp.Variable(3)
    rules = [row * cp.sum(x) / column >= 2 * row, row * x / column <= row]
    cost = cp.sum(cp.logistic(np.array([1, 1, 9]) + x / column))
    solutions = icl.argmin(cp.Problem(cp.Minimize(cost), rules), exact=False)
    assert_allclose(solutions.point / column, [1, 1, 0], atol=1e-4)


def test_a_false_answer_of_the_solver_is_not_taken(monkeypatch):
    solve = backend.solve_conic

    def stopping_early(problem, solver, *_):
        return solve(problem, solver, 0.1, 0.1)

    monkeypatch.setattr(backend, "solve_conic", stopping_early)
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [cp.norm(x) <= 2**0.5])
    assert_allclose(icl.argmin(problem, exact=False).point, -1, atol=1e-6)


def test_refusals_are_as_usual():
    x = cp.Variable(2)
    with pytest.raises(icl.InfeasibleError):
        icl.argmin(cp.Problem(cp.Minimize(0), [x >= 1, x <= 0]), exact=False)
    with pytest.raises(icl.NoMinimizerError):
        icl.argmin(cp.Problem(cp.Minimize(x[0]), [x <= 0]), exact=False)
    with pytest.raises(icl.TaskError, match="exact must be True or False"):
        icl.argmin(cp.Problem(cp.Minimize(x[0]), [x >= 0]), exact="no")
    assert x.value is None


def test_constrained_has_multipliers_and_labelled_duals():
    w = cp.Variable(2)
    limit, floor = icl.Task(cp.square(w[0]), name="near"), (w[1] >= 1).set_label("floor")
    result = icl.constrained(w, cp.abs(w[0] - 3) + w[1], [(limit, 1)], domain=[floor], exact=False)
    assert_allclose([*result.point, *result.multipliers], [1, 1, 0.5], atol=1e-4)
    assert result.duals == pytest.approx({"near": 0.5, "floor": 1}, abs=1e-4)
    assert not result.solutions.exact


class Bounded(icl.Learner):
    def compile(self, task):
        rules = [record.task.loss <= record.optimum + 0.1 for record in self.past]
        return cp.Problem(cp.Minimize(task.loss), rules)


@pytest.mark.parametrize("family", [icl.families.least_squares, icl.families.absolute])
@pytest.mark.parametrize(
    "make",
    [
        lambda w, **more: icl.RelaxedLearner(w, 0.1, **more),
        lambda w, **more: Regularized(w, 1.0, **more),
        lambda w, **more: GEM(w, memory=5, seed=0, **more),
        *(Bounded, Rehearsal, Sequential, GEM),
    ],
)
def test_a_learner_takes_the_same_steps(make, family, tmp_path):
    rng, w = np.random.default_rng(0), cp.Variable(2)
    tasks = [family(w, rng.normal(size=(15, 2)), rng.normal(size=15)) for _ in range(2)]
    exact, rough = make(w), make(w, exact=False)
    exact.learn_all(tasks)
    rough.learn(tasks[0])
    rough.save(tmp_path / "a.npz")
    with pytest.raises(icl.StateFileError, match="exact=False"):
        icl.load(tmp_path / "a.npz", into=make(w))
    rough = icl.load(tmp_path / "a.npz", into=make(w, exact=False))
    step, wanted = rough.learn(tasks[1]), exact.history[1]
    assert_allclose(rough.point, exact.point, atol=2e-3)
    assert (step.exact, step.dim, step.conflict) == (False, None, wanted.conflict)
    if wanted.multipliers:
        assert step.multipliers == pytest.approx(wanted.multipliers, abs=1e-3)
