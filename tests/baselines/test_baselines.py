"""What all baselines share, and Sequential, Rehearsal and GEM."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.baselines import GEM, OGD, Regularized, Rehearsal, Sequential
from icl_opt.families import least_squares
from icl_opt.scenarios import Planted

MAKERS = {
    "sequential": Sequential,
    "ogd": OGD,
    "rehearsal": lambda w: Rehearsal(w, memory=9, seed=0),
    "gem": lambda w: GEM(w, memory=9, seed=0),
    "identity": lambda w: Regularized(w, 0.5),
    "hessian": lambda w: Regularized(w, 0.5, metric="hessian"),
}
each_baseline = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def noisy(seed, rows, size):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, size)), rng.normal(size=rows)


def stored(record, X, y):
    """The rows that a record keeps, told apart by their losses at 0."""
    (w,) = record.task.loss.variables()
    w.value = np.zeros(w.shape)
    rows = np.isin(y**2, record.task.losses.value)
    return X[rows], y[rows]


@each_baseline
def test_the_point_solves_the_compiled_program(make):
    w = cp.Variable(20)
    *earlier, last = Planted(seed=0).tasks(w)
    learner = make(w)
    assert_array_equal(learner.point, np.zeros(20))
    learner.learn_all(earlier)
    problem = learner.compile(last)
    least = problem.solve(solver="CLARABEL")
    learner.learn(last)
    assert problem.objective.value == pytest.approx(least, rel=1e-6)
    assert all(
        np.max(rule.violation()) < 1e-8 for rule in problem.constraints if rule.variables() == [w]
    )


@each_baseline
def test_an_interrupted_step_leaves_no_trace(make, monkeypatch):
    w = cp.Variable(20)
    first, second, third = Planted(seed=1).tasks(w)
    learner, twin = make(w), make(w)
    twin.learn_all([first, third])
    learner.learn(first)
    before = w.value.copy()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("icl_opt.learners.base.Step", interrupt)
        learner.learn(second)
    assert_array_equal(w.value, before)
    learner.learn(third)
    assert_array_equal(learner.point, twin.point)


@each_baseline
def test_a_list_of_variables_is_their_concatenation(make):
    parts, whole = [cp.Variable(8), cp.Variable(12)], cp.Variable(20)
    scenario, split, joined = Planted(seed=2), make(parts), make(whole)
    split.learn_all(scenario.tasks(cp.hstack(parts)))
    joined.learn_all(scenario.tasks(whole))
    assert_allclose(np.concatenate(split.point), joined.point, atol=1e-9)


@pytest.mark.parametrize("name", ["sequential", "ogd", "rehearsal", "gem", "hessian"])
def test_separable_data_have_no_minimizer(name):
    w = cp.Variable(1)
    with pytest.raises(icl.NoMinimizerError):
        MAKERS[name](w).learn(icl.families.logistic(w, [-2, -1, 1, 2], [0, 0, 1, 1]))


@pytest.mark.parametrize("make", [Sequential, Rehearsal, GEM])
def test_a_domain_moves_the_start_and_binds(make):
    w = cp.Variable(2)
    learner = make(w, domain=[w >= 1, w <= 3])
    assert_allclose(learner.point, [1, 1])
    learner.learn(cp.square(w[0] - 5))
    assert_allclose(learner.point, [3, 1])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda w: Rehearsal(w, memory=0), "memory"),
        (lambda w: GEM(w, seed="a"), "seed"),
        (lambda w: GEM(w, memory=2).learn(cp.sum_squares(w)), "samples"),
        (lambda w: OGD(w, threshold=2), "threshold"),
        (lambda w: OGD(w, max_iterations=0), "max_iterations"),
        (lambda w: Regularized(w, -1), "strength"),
        (lambda w: Regularized(w, 1, metric="fisher"), "'identity', 'hessian'"),
    ],
)
def test_bad_arguments(make, cause):
    with pytest.raises(icl.TaskError, match=cause):
        make(cp.Variable(2))


def test_a_subclass_has_its_own_program_solved():
    class Boxed(Sequential):
        def compile(self, task):
            return cp.Problem(cp.Minimize(task.loss), [self.w <= 1 + len(self.past)])

    w = cp.Variable(2)
    learner = Boxed(w)
    learner.learn_all([cp.square(w[0] - 5), cp.square(w[1] - 5)])
    assert_allclose(learner.point, [1, 2])


def test_sequential_moves_to_the_nearest_minimizer():
    w = cp.Variable()
    learner = Sequential(w)
    median = cp.sum(cp.abs(w - np.array([1, 2, 5, 9])))
    points = [(learner.learn(task), learner.point)[1] for task in (median, (w - 7) ** 2, median)]
    assert_allclose(points, [2, 7, 5])
    assert learner.solutions.dim == 1 and not learner.past


@pytest.mark.parametrize("make", [Rehearsal, GEM])
def test_a_whole_memory_gives_the_ideal_set(make):
    scenario, w = Planted(["logistic", "absolute", "huber"], seed=3), cp.Variable(20)
    learner = make(w)
    assert [step.dim for step in learner.learn_all(scenario.tasks(w))] == scenario.dims
    assert_allclose(learner.point, scenario.point, atol=1e-10)


def test_rehearsal_is_equation_18():
    w, data = cp.Variable(6), [noisy(0, 30, 6), noisy(1, 50, 6), noisy(2, 20, 6)]
    learner = Rehearsal(w, memory=4, seed=0)
    learner.learn_all([least_squares(w, X, y) for X, y in data])
    parts = [*(stored(r, *part) for r, part in zip(learner.past, data[:2], strict=False)), data[2]]
    assert [len(y) for _, y in parts] == [4, 4, 20]
    gram, moment = sum(X.T @ X / len(y) for X, y in parts), sum(y @ X / len(y) for X, y in parts)
    assert_allclose(learner.point, np.linalg.solve(gram, moment), atol=1e-12)


def test_the_memory_is_uniform():
    w, X, y, counts = cp.Variable(2), np.ones((4, 2)), np.arange(1.0, 5), np.zeros(4)
    task = least_squares(w, X, y)
    for seed in range(80):
        learner = Rehearsal(w, memory=2, seed=seed)
        learner.learn(task)
        counts += np.isin(y, stored(learner.past[0], X, y)[1])
    assert counts.sum() == 160 and np.all(np.abs(counts - 40) < 3.5 * np.sqrt(20))


def test_gem_stops_where_a_stored_loss_would_rise():
    # Either stored sample has the loss 1 at 0, the first point, and again at twice its target.
    w = cp.Variable(1)
    for target in (-5, 5):
        learner = GEM(w, memory=1, seed=0)
        learner.learn(least_squares(w, [1, 1], [-1, 1]))
        side = 1 if learner.past[0].task.value([1]) == 0 else -1
        step = learner.learn(least_squares(w, [1], [side * target]))
        assert_allclose(learner.point, [2 * side if target > 0 else 0], atol=1e-12)
        assert step.conflict and step.multipliers == pytest.approx((3 if target > 0 else 5,))


@pytest.mark.parametrize("memory", [None, 100])
def test_gem_with_every_sample_is_lexicographic(memory):
    w = cp.Variable(3)
    learner = GEM(w, memory=memory)
    rows = [np.eye(3)[:1], np.eye(3)[:2], np.eye(3)]
    steps = learner.learn_all([least_squares(w, X, np.full(len(X), len(X))) for X in rows])
    assert_allclose(learner.point, [1, 2, 3], atol=1e-13)
    assert [(step.dim, step.conflict) for step in steps] == [(2, False), (1, True), (0, True)]


def test_gem_holds_interpolated_samples_exactly():
    w, (X, y), (Z, z) = cp.Variable(12), noisy(3, 8, 12), noisy(4, 6, 12)
    learner = GEM(w, memory=3, seed=1)
    learner.learn(least_squares(w, X, y))
    start, (kept, _) = learner.point, stored(learner.past[0], X, y)
    assert learner.learn(least_squares(w, Z, z)).dim == 3
    move = np.linalg.pinv(np.vstack([kept, Z])) @ np.append(np.zeros(3), z - Z @ start)
    assert_allclose(learner.point, start + move, atol=1e-12)
