import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt import families
from tests.planted import SCALAR

CORNER = np.array([3.0, 4.0])


def two_bowls(slack, scale=1.0, **options):
    w = cp.Variable(2)
    learner = icl.RelaxedLearner(w, slack, **options)
    learner.learn(scale * (cp.sum_squares(w) + 5))
    learner.learn(scale * cp.sum_squares(w - CORNER))
    return learner


def on_a_line(slack, centres):
    w = cp.Variable()
    learner = icl.RelaxedLearner(w, slack)
    learner.learn_all([icl.Task(cp.square(w - c), name=f"at {c}") for c in centres])
    return learner


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("slack", [1e-4, 1.0, 16.0, 30.0])
def test_the_point_goes_as_far_as_the_slack_allows(slack, scale):
    learner, reach = two_bowls(scale * slack, scale), min(math.sqrt(slack), 5)
    step = learner.history[-1]
    assert_allclose(learner.point, reach * CORNER / 5, rtol=1e-9)
    assert_array_equal(learner.w.value, learner.point)
    assert_allclose(step.multipliers, [5 / reach - 1], rtol=1e-9, atol=1e-12)
    assert_allclose([step.value / scale, step.optimum / scale], [(5 - reach) ** 2, 0], atol=1e-9)
    assert (step.dim, step.exact, step.conflict) == (0, True, slack < 25)


def test_an_infeasible_step_gives_the_least_slack_and_changes_nothing():
    learner = two_bowls(1)
    history, solutions = learner.history, learner.solutions
    with pytest.raises(icl.InfeasibleError, match=r"'third' \(step 3\).* 6.25") as caught:
        learner.learn(icl.Task(cp.sum_squares(learner.w - 1), name="third"))
    assert caught.value.min_slack == pytest.approx(6.25, rel=1e-10)
    assert learner.history == history and learner.solutions is solutions and len(learner.past) == 2
    assert_allclose(learner.w.value, [0.6, 0.8])


def test_the_least_slack_leaves_one_point():
    learner = two_bowls(6.25)
    step = learner.learn(cp.sum_squares(learner.w - 1))
    assert_allclose(learner.point, CORNER / 2, atol=1e-7)
    assert step.multipliers is None


def test_a_bound_starts_from_the_tasks_own_optimum_not_from_the_value_reached():
    learner = on_a_line([4, 2.25], [0, 3, -9])
    assert_allclose([step.value for step in learner.history[:2]], [0, 1], atol=1e-12)
    assert_allclose(learner.point, 1.5)
    assert_allclose(learner.history[-1].multipliers, [0, 7])


def test_the_optimum_is_over_the_domain():
    w = cp.Variable()
    learner = icl.RelaxedLearner(w, 5, domain=[w >= 2])
    learner.learn_all([cp.square(w), cp.square(w - 10)])
    assert_allclose([learner.past[0].optimum, learner.point], [4, 3])


def test_a_slack_function_is_asked_at_each_step():
    asked = []

    def growing(record, t):
        asked.append((record.task.name, t))
        return t**2

    assert_allclose(on_a_line(growing, [0, 1, 10]).point, 3)
    assert asked == [("at 0", 2), ("at 0", 3), ("at 1", 3)]


def test_a_slack_function_can_read_the_samples():
    w = cp.Variable(1)
    learner = icl.RelaxedLearner(w, lambda record, t: record.task.subset([3]).value([0]))
    learner.learn(families.least_squares(w, np.ones((4, 1)), [-1, -1, -1, 3]))
    learner.learn(cp.sum_squares(w - 10))
    assert_allclose(learner.point, [3])


@pytest.mark.parametrize("infinity", [math.inf, np.float32("inf")])
def test_an_infinite_slack_drops_a_task(infinity):
    learner = on_a_line([infinity, 1], [0, 5, 10])
    assert_allclose(learner.point, 6)
    assert_allclose(learner.history[-1].multipliers, [0, 4])


def test_all_minimizers_of_a_step_are_kept():
    w = cp.Variable(2)
    learner = icl.RelaxedLearner(w, 25)
    learner.learn_all([cp.sum_squares(w), cp.square(w[0] - 3)])
    assert learner.solutions.dim == 1
    assert_allclose(learner.solutions.bounds(w), [[3, -4], [3, 4]])


@pytest.mark.parametrize("family", [families.least_squares, families.logistic, families.absolute])
def test_a_slack_of_zero_has_the_ideal_learners_accuracy(family):
    rng, w = np.random.default_rng(0), cp.Variable(9)
    X, truth = rng.normal(size=(6, 9)), 0.3 * rng.normal(size=9)
    y = 1 / (1 + np.exp(-X @ truth)) if family is families.logistic else X @ truth
    learner = icl.RelaxedLearner(w, 0)
    learner.learn_all([family(w, X[:3], y[:3]), family(w, X[3:], y[3:])])
    step = learner.learn(cp.sum_squares(w - 5))
    assert_allclose(learner.point, 5 + np.linalg.pinv(X) @ X @ (truth - 5), atol=1e-11)
    assert step.exact and step.multipliers is None


def test_a_slack_of_zero_for_some_tasks():
    w = cp.Variable(2)
    learner = icl.RelaxedLearner(w, [0, 25])
    learner.learn_all([cp.square(w[0] - 3), cp.sum_squares(w)])
    task = cp.sum_squares(w - 10)
    assert learner.compile(task).solve(solver="CLARABEL") == pytest.approx(49 + 36)
    learner.learn(task)
    assert_allclose(learner.point, [3, 4], atol=1e-12)


def test_slacks_of_zero_on_tasks_that_disagree():
    with pytest.raises(icl.InfeasibleError) as caught:
        on_a_line(0, [0, 3, 1])
    assert caught.value.min_slack == pytest.approx(2.25)


def test_a_task_with_no_minimizer_is_bounded_from_its_infimum():
    w = cp.Variable()
    learner = icl.RelaxedLearner(w, 1)
    learner.learn_all([cp.square(w), cp.exp(w), cp.square(w - 5)])
    assert_allclose([learner.past[1].optimum, learner.point], [0, 0], atol=1e-12)


def test_a_task_that_is_unbounded_alone_is_learned_and_bars_the_next_step():
    learner = on_a_line(1, [0])
    assert learner.learn(learner.w).optimum == -np.inf
    with pytest.raises(icl.InfeasibleError, match="task 2 alone is unbounded"):
        learner.learn(cp.square(learner.w))
    assert len(learner.history) == 2 and learner.w.value == pytest.approx(-1)


def test_tasks_that_name_one_local_variable_each_have_their_own():
    w, shift = cp.Variable(), cp.Variable()
    learner = icl.RelaxedLearner(w, 1)
    for centre in (0, 10):
        loss = cp.square(w + shift - centre)
        learner.learn(icl.Task(loss, constraints=[cp.abs(shift) <= 5], local=[shift]))
    learner.learn(cp.square(w))
    assert_allclose(learner.point, 4)


@pytest.mark.parametrize("name", SCALAR)
def test_values_and_multipliers_on_every_family(name):
    rng, w, tasks = np.random.default_rng(1), cp.Variable(3), []
    for _ in range(3):
        X = rng.normal(size=(30, 3))
        tasks.append(getattr(families, name)(w, X, X @ rng.normal(size=3) > rng.normal(size=30)))

    def prepared(slack):
        learner = icl.RelaxedLearner(w, slack)
        learner.learn_all(tasks[:2])
        return learner

    with pytest.raises(icl.InfeasibleError) as caught:
        prepared(1e-3).learn(tasks[2])
    optima = [cp.Problem(cp.Minimize(task.loss)).solve(solver="CLARABEL") for task in tasks[:2]]
    excesses = cp.hstack([task.loss for task in tasks[:2]]) - np.array(optima)
    least = cp.Problem(cp.Minimize(cp.max(excesses))).solve(solver="CLARABEL")
    assert caught.value.min_slack == pytest.approx(least, abs=1e-7)

    slacks, nudges = np.full(2, 1.1 * least), 1e-7 * np.eye(2)
    learner = prepared(slacks)
    compiled = learner.compile(tasks[2]).solve(solver="CLARABEL")
    step = learner.learn(tasks[2])
    literal = cp.Problem(cp.Minimize(tasks[2].loss), [excesses <= slacks]).solve(solver="CLARABEL")
    assert_allclose([step.value, compiled], literal, atol=1e-6)
    falls = [step.value - prepared(slacks + nudge).learn(tasks[2]).value for nudge in nudges]
    assert_allclose(step.multipliers, np.array(falls) / 1e-7, rtol=1e-3, atol=1e-6)
    assert max(step.multipliers) > 0.01


def test_a_least_squares_task_is_kept_as_its_factor():
    rng, w = np.random.default_rng(0), cp.Variable((5, 2))
    X, y, point = rng.normal(size=(2000, 5)), rng.normal(size=(2000, 2)), rng.normal(size=(5, 2))
    learner = icl.RelaxedLearner(w, 0.1)
    learner.learn(families.least_squares(w, X, y))
    kept = learner.past[0].task
    assert sum(constant.size for constant in kept.loss.constants()) < 50
    assert kept.samples == 2000
    assert kept.value(point) == pytest.approx(np.sum((X @ point - y) ** 2) / 2000, rel=1e-12)


def remembered(seed, memory=3):
    """A learner on samples whose targets tell which were kept, and those targets."""
    w = cp.Variable(1)
    learner = icl.RelaxedLearner(w, lambda record, t: 4, memory=memory, seed=seed)
    learner.learn(families.least_squares(w, np.ones((8, 1)), np.arange(8)))
    w.value = np.zeros(1)
    return learner, np.sqrt(learner.past[0].task.losses.value)


@pytest.mark.parametrize(("memory", "count"), [(3, 3), (8, 8), (50, 8)])
def test_the_bound_is_on_the_samples_in_memory(memory, count):
    learner, kept = remembered(5, memory)
    assert len(set(kept)) == count == learner.past[0].task.samples
    assert_allclose([learner.history[0].optimum, learner.past[0].optimum], [5.25, kept.var()])
    learner.learn(families.least_squares(learner.w, [[1]], [20]))
    assert_allclose(learner.point, kept.mean() + 2)


def test_the_memory_is_uniform_and_follows_the_seed():
    kept = [remembered(seed)[1] for seed in range(80)]
    counts = np.bincount(np.rint(kept).astype(int).ravel(), minlength=8)
    assert np.abs(counts - 30).max() < 3.5 * math.sqrt(80 * 3 / 8 * 5 / 8)
    assert_array_equal(remembered(7)[1], kept[7])


def test_memory_needs_samples():
    with pytest.raises(icl.TaskError, match=r"task 1.*`memory` needs the task's samples"):
        two_bowls(1, memory=5)


@pytest.mark.parametrize(
    "slack", [-1, math.nan, -math.inf, "1", None, True, [1, -1], [[1, 2]], {1, 2}, {1: 2}], ids=repr
)
def test_a_bad_slack_is_refused_at_once(slack):
    with pytest.raises(icl.TaskError, match=r"RelaxedLearner: .*slack"):
        icl.RelaxedLearner(cp.Variable(), slack)


@pytest.mark.parametrize(
    ("slack", "message"),
    [([9], "1 entries, and there are 2 earlier"), (lambda *_: -1, "slack of task 'at 0'.*got -1")],
)
def test_a_slack_that_fails_later_is_named(slack, message):
    with pytest.raises(icl.TaskError, match=message):
        on_a_line(slack, [0, 1, 2])
