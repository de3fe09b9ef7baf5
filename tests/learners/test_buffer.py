"""A fixed number of samples for all tasks."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt import families
from icl_opt.baselines import GEM, Rehearsal
from icl_opt.learners.buffer import shares

LEARNERS = [Rehearsal, GEM, lambda w, **more: icl.RelaxedLearner(w, 10.0, **more)]


def tasks_of(w, sizes, **more):
    rng = np.random.default_rng(0)
    data = [(rng.normal(size=(size, 2)), rng.normal(size=size)) for size in sizes]
    return [families.least_squares(w, X, y, **more) for X, y in data]


def test_shares_are_as_even_as_the_sizes_allow():
    for sizes in itertools.product([1, 2, 5, 9], repeat=3):
        for total in range(1, 20):
            counts = shares(np.array(sizes), total)
            assert counts.sum() == min(total, sum(sizes)) and np.all(counts <= sizes)
            assert np.all(counts[counts < sizes] >= counts.max() - 1)


@pytest.mark.parametrize("make", LEARNERS)
def test_earlier_tasks_give_samples_up(make):
    w = cp.Variable(2)
    learner, held = make(w, memory=icl.Buffer(12), seed=0), []
    tasks = tasks_of(w, [20, 3, 20, 20])
    for task in tasks:
        learner.learn(task)
        held.append([record.task.samples for record in learner.past])
    assert held == [[12], [9, 3], [4, 3, 5], [3, 3, 3, 3]]
    for record, task in zip(learner.past, tasks, strict=True):
        X, y = record.task.data
        assert set(y) <= set(task.data[1])
        assert record.optimum == pytest.approx(np.linalg.lstsq(X, y)[1][0] / 3)


def test_rehearsal_fits_the_buffer_and_the_new_task():
    w = cp.Variable(2)
    learner, tasks = Rehearsal(w, memory=icl.Buffer(8), seed=0), tasks_of(w, [20, 20, 4])
    learner.learn_all(tasks[:2])
    data = [*(record.task.data for record in learner.past), tasks[2].data]
    learner.learn(tasks[2])
    X, y = map(np.concatenate, zip(*data, strict=True))
    assert_allclose(learner.point, np.linalg.lstsq(X, y)[0])


def test_with_more_tasks_than_samples_the_oldest_go():
    w = cp.Variable(2)
    learner = Rehearsal(w, memory=icl.Buffer(2))
    learner.learn_all(tasks_of(w, [3] * 4))
    assert [record.step for record in learner.past] == learner.history[2:]


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_a_balanced_buffer_keeps_a_rare_class(is_one_hot):
    W, y = cp.Variable((2, 3)), np.repeat([0, 1, 2], [60, 30, 1])
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    learner = Rehearsal(W, memory=icl.Buffer(7, select="balanced"))
    learner.learn(
        families.softmax(W, X, np.eye(3)[y] if is_one_hot else y, penalty=cp.sum_squares(W))
    )
    kept = learner.past[0].task.data[1]
    assert_array_equal(kept.sum(axis=0) if is_one_hot else np.bincount(kept.astype(int)), [3, 3, 1])


def largest_targets(record, k):
    return np.argsort(-record.task.data[1])[:k]


def test_a_function_selects_and_comes_back_through_into(tmp_path):
    w = cp.Variable(2)
    buffer, tasks = icl.Buffer(6, select=largest_targets), tasks_of(w, [10, 10])
    learner = Rehearsal(w, memory=buffer)
    learner.learn(tasks[0])
    learner.save(tmp_path / "a.npz")
    with pytest.raises(icl.StateFileError, match="your memory"):
        icl.load(tmp_path / "a.npz")
    with pytest.raises(icl.StateFileError, match="memory"):
        icl.load(tmp_path / "a.npz", into=Rehearsal(w, memory=icl.Buffer(6)))
    learner = icl.load(tmp_path / "a.npz", into=Rehearsal(w, memory=buffer))
    learner.learn(tasks[1])
    for record, task in zip(learner.past, tasks, strict=True):
        assert_array_equal(np.sort(record.task.data[1]), np.sort(task.data[1])[-3:])


@pytest.mark.parametrize("make", LEARNERS)
def test_it_goes_on_after_loading(make, tmp_path):
    w = cp.Variable(2)
    tasks = tasks_of(w, [20] * 4, sample_weight=np.arange(1, 21), penalty=cp.sum_squares(w) / 8)
    learner = make(w, memory=icl.Buffer(12), seed=1)
    learner.learn_all(tasks[:2])
    learner.save(tmp_path / "a.npz")
    again = icl.load(tmp_path / "a.npz", w)
    for each in (learner, again):
        each.learn_all(tasks[2:])
    assert again.memory == icl.Buffer(12) and again.history == learner.history
    assert_array_equal(again.point, learner.point)


def ready_tasks(w, W, P, b):
    rng = np.random.default_rng(0)
    X, y, own = rng.normal(size=(12, 2)), np.arange(12) % 2, cp.Variable()
    return [
        families.least_squares(w, sp.csr_array(X), y, intercept=own, local=[own]),
        families.least_squares(w, pd.DataFrame(X.astype(np.float32), columns=["a", "b"]), y),
        families.quantile(w, X, y, tau=0.25, intercept=b),
        families.huber(w[::-1], X, y, threshold=0.5, intercept=1.5, precision=1e-6),
        families.tweedie(w, X, y, power=1.5, penalty=2.0),
        families.softmax(W, X, y, intercept=[0.0, 1.0], penalty=cp.norm1(W)),
        families.graphical(P, X),
        families.cox(w, X, np.arange(12), y),
    ]


def test_a_ready_familys_task_keeps_subset_and_on_in_a_file(tmp_path):
    variables = [cp.Variable(2), cp.Variable((2, 2)), cp.Variable((2, 2)), cp.Variable()]
    learner = icl.IdealLearner(variables)
    learner.tasks = ready_tasks(*variables)
    learner.save(tmp_path / "a.npz")
    point = dict(zip(variables, [[1.0, -2.0], np.tri(2), np.eye(2), 0.5], strict=True))
    for task, again in zip(
        learner.tasks, icl.load(tmp_path / "a.npz", variables).tasks, strict=True
    ):
        assert again.subset(slice(7)).value(point) == task.subset(slice(7)).value(point)
        data = [array[3:] for array in task.data]
        assert again.on(*data, penalty=None).value(point) == task.on(*data, penalty=None).value(
            point
        )


def test_saving_a_buffer_of_ones_own_family_warns(tmp_path):
    w = cp.Variable(2)
    own = icl.family(lambda w, X: cp.square(X @ w - 1))
    learner = Rehearsal(w, memory=icl.Buffer(2))
    learner.learn(own(w, np.eye(2)))
    with pytest.warns(UserWarning, match="family of task 1"):
        learner.save(tmp_path / "a.npz")


def test_a_bootstrap_is_drawn_again_for_a_task_that_shrank():
    w, slack = cp.Variable(2), icl.BootstrapSlack(0.9, draws=4, seed=0)
    learner = icl.RelaxedLearner(w, slack, memory=icl.Buffer(12), on_infeasible="stretch")
    learner.learn_all(tasks_of(w, [20, 20]))
    record = learner.past[0]
    assert slack(record, 3) == slack(record.replace(task=record.task), 3)


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ("balanced", "needs classes"),
        (lambda record, k: [0] * k, "4 different rows"),
        (lambda record, k: range(k + 1), "4 different rows"),
        (lambda record, k: [0.5] * k, "indices"),
    ],
)
def test_a_bad_selection_is_refused_and_changes_nothing(select, words):
    w = cp.Variable(2)
    learner = Rehearsal(w, memory=icl.Buffer(4, select=select))
    with pytest.raises(icl.TaskError, match=f"task 1.*{words}"):
        learner.learn_all(tasks_of(w, [9]))
    assert not learner.past and not learner.history and w.value is None


@pytest.mark.parametrize(("total", "select"), [(0, "uniform"), (2.5, "uniform"), (3, "even")])
def test_bad_arguments_are_refused(total, select):
    with pytest.raises(icl.TaskError, match="Buffer"):
        icl.Buffer(total, select=select)


@pytest.mark.parametrize("memory", [4, icl.Buffer(4), icl.Buffer(9)])
def test_samples_with_no_weight_are_not_kept(memory):
    w, weights = cp.Variable(2), np.arange(40) % 10 == 0
    learner, (task,) = Rehearsal(w, memory=memory), tasks_of(w, [40], sample_weight=weights)
    learner.learn(task)
    assert learner.past[0].task.samples == 4
    assert learner.past[0].task.value([1, 2]) == pytest.approx(task.value([1, 2]))
