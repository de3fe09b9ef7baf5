"""Theorems 1 to 3, with the uniform deviation ζ measured on each draw.

Task t sees u_t·θ through noise that is uniform on [−1, 1], and has the absolute loss.
"""

import math

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt.baselines import Rehearsal
from icl_opt.families import absolute, least_squares

THETA, VIEWS = np.array([1.0, -2.0]), np.array([[1.0, 0.0], [0.6, 0.8]])
SIZES, TRIALS = (8, 200), 3


def risk(error):
    return np.where(np.abs(error) < 1, (1 + error**2) / 2, np.abs(error))


def excess(point):
    return risk(VIEWS @ (point - THETA)) - 0.5


def deviation(task, view):
    """A grid can only miss some of ζ, which makes the checks stricter. Past it the gap is flat."""
    return max(abs(task.value(THETA + e * view) - risk(e)) for e in np.linspace(-1, 1, 21))


def trial(rng, m):
    """For each learner, its mean excess risk and the largest share of its bound."""
    w = cp.Variable(2)

    def tasks_of(size):
        return [
            absolute(w, np.tile(u, (size, 1)), u @ THETA + rng.uniform(-1, 1, size)) for u in VIEWS
        ]

    tasks = tasks_of(m)
    zeta = np.array(list(map(deviation, tasks, VIEWS)))
    ideal, relaxed = icl.IdealLearner(w), icl.RelaxedLearner(w, 2 * zeta)
    forgetful, rehearsal = icl.RelaxedLearner(w, math.inf), Rehearsal(w, memory=m, seed=rng)
    for learner in (ideal, relaxed, forgetful):
        learner.learn_all(tasks)
    rehearsal.learn_all(large := tasks_of(250))
    summed = deviation(rehearsal.past[0].task, VIEWS[0]) + deviation(large[1], VIEWS[1])
    # Theorem 1 is about every point of the set, and medians of an even sample are not unique.
    ends = np.array(ideal.solutions.bounds(VIEWS @ w)) - VIEWS @ THETA
    worst, forgot = risk(ends).max(axis=0) - 0.5, excess(forgetful.point)
    return {
        "theorem 1": (worst.mean(), max(worst / (2 * zeta))),
        "theorem 2": (excess(relaxed.point).mean(), max(excess(relaxed.point) / (4 * zeta))),
        "theorem 3": (excess(rehearsal.point).mean(), excess(rehearsal.point).sum() / (2 * summed)),
        "forgetful": (forgot.mean(), min(max(forgot / (4 * zeta)), forgot.sum() / (2 * summed))),
    }


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    return [[trial(rng, m) for _ in range(TRIALS)] for m in SIZES]


@pytest.mark.parametrize("theorem", ["theorem 1", "theorem 2", "theorem 3"])
def test_the_bound_holds_on_every_draw_and_the_risk_falls_with_the_samples(study, theorem):
    few, many = np.array([[result[theorem] for result in results] for results in study])
    assert max(few[:, 1].max(), many[:, 1].max()) <= 1
    assert many[:, 0].mean() < few[:, 0].mean() / 2


def test_a_learner_that_forgets_breaks_all_the_bounds(study):
    assert min(result["forgetful"][1] for result in study[-1]) > 1


def noisy(rng, w, m):
    X = rng.normal(size=(m, 2))
    return least_squares(w, X, X @ THETA + rng.normal(size=m))


def test_the_ideal_learner_is_stuck_where_the_relaxed_one_moves_on():
    rng, w, errors = np.random.default_rng(0), cp.Variable(2), []
    for _ in range(8):
        tasks = [noisy(rng, w, 10), noisy(rng, w, 1000)]
        learners = [icl.IdealLearner(w, on_conflict="ignore"), icl.RelaxedLearner(w, 0.6)]
        assert learners[0].learn_all(tasks)[1].conflict
        learners[1].learn_all(tasks)
        errors.append([np.sum((learner.point - THETA) ** 2) for learner in learners])
    stuck, moved = np.mean(errors, axis=0)
    assert moved < stuck / 5


@pytest.mark.slow
def test_the_bootstrap_keeps_the_truth_feasible_as_often_as_it_promises():
    rng, w, covered = np.random.default_rng(0), cp.Variable(2), []
    for _ in range(40):
        slack, task = icl.BootstrapSlack(0.6, draws=11, seed=rng), noisy(rng, w, 50)
        learner = icl.RelaxedLearner(w, slack)
        optimum = learner.learn(task).optimum
        covered.append(task.value(THETA) <= optimum + slack(learner.past[0], 2))
    assert np.mean(covered) == pytest.approx(0.7, abs=2.5 * math.sqrt(0.7 * 0.3 / 40))
