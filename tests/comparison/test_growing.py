"""Streams whose later tasks bring variables of their own."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.baselines import Rehearsal, Sequential


@pytest.fixture
def variables():
    return cp.Variable(), cp.Variable(bounds=[2, 9]), cp.Variable()


@pytest.fixture
def tasks(variables):
    a, b, c = variables
    return [cp.square(a - 1), cp.square(a + b - 6), cp.square(c - a - 2)]


def test_a_variable_waits_at_its_start(variables, tasks):
    learner = icl.IdealLearner(variables[0])
    run = icl.compare({"i": learner}, tasks)["i"]
    assert_allclose(run.path, [[0, 2, 0], [1, 2, 0], [1, 5, 0], [1, 5, 3]], atol=1e-12)
    assert_allclose(
        [run.initial, *run.scores], [[1, 16, 4], [0, 9, 9], [0, 0, 9], [0, 0, 0]], atol=1e-12
    )
    assert [v.id for v in learner.w] == [v.id for v in variables]
    assert all(variable.value is None for variable in variables)


def test_the_order_decides_the_arrival(variables, tasks):
    a, _, c = variables
    learner = icl.IdealLearner(a)
    run = icl.compare({"i": learner}, tasks, order=[0, 2], metric=lambda t, x: t.value(x))["i"]
    assert_allclose(run.path[-1], [1, 3, 2])
    assert_allclose(run.scores[-1], [0, 9, 0], atol=1e-12)
    assert [v.id for v in learner.w] == [a.id, c.id]


@pytest.mark.parametrize("kind", [Sequential, Rehearsal])
def test_a_growing_head_scores_as_a_whole_one(kind):
    y = np.tile(np.arange(4), 6)
    X = np.eye(4, 3)[y] + np.random.default_rng(0).normal(size=(24, 3))
    parts, tasks = [], []
    for rows, labels in icl.scenarios.split(X, y).data:
        parts += [cp.Variable((3, 2)), cp.Variable(2)]
        W, b = cp.hstack(parts[::2]), cp.hstack(parts[1::2])
        tasks.append(icl.families.least_squares(W, rows, np.eye(b.size)[labels], intercept=b))
    both = icl.compare(
        {"growing": kind(parts[:2]), "whole": kind(parts)},
        tasks,
        test=icl.scenarios.split(X, y).data,
        metric=icl.scenarios.accuracy,
    )
    assert both.ok
    assert_allclose(both["growing"].scores, both["whole"].scores)


def test_a_failure_to_extend_is_the_learners_own(variables, tasks):
    class Fixed(Sequential):
        def extend(self, variables):
            raise NotImplementedError

    team = {"fixed": Fixed(variables[0]), "s": Sequential(variables[0])}
    assert [run.failed_at for run in icl.compare(team, tasks).values()] == [2, None]


def test_the_first_task_and_the_tests_bring_no_variables(variables, tasks):
    team = {"s": Sequential(variables[0])}
    with pytest.raises(icl.TaskError, match=r"task 2.*not the learner's"):
        icl.compare(team, tasks, order=[1, 0])
    with pytest.raises(icl.TaskError, match=r"test task 3.*not the learner's"):
        icl.compare(team, tasks, test=[*tasks[:2], cp.square(cp.Variable())])
