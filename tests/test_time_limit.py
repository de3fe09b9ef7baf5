"""Time limits, on a clock that goes on by one minute whenever it is read."""

import itertools
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt import deadline
from icl_opt.modeling import solving
from icl_opt.solvers.engines import backend

MINUTE = 60.0


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    ticks = itertools.count(step=MINUTE)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: next(ticks)))


def test_the_limit_is_heard_while_a_loop_is_lowered(monkeypatch):
    x = cp.Variable(50)
    task = icl.Task(x[0], constraints=[x[k] >= x[k + 1] for k in range(49)])
    monkeypatch.setattr(solving, "minimize", None)
    with pytest.raises(icl.TimeLimitError):
        icl.IdealLearner(x, time_limit=20 * MINUTE).learn(task)


def by_argmin(x, **options):
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [cp.norm(x - 1) <= np.sqrt(2)])
    return icl.argmin(problem, **options)


def by_ranking(x, **options):
    return icl.lexicographic([x[0], cp.abs(x[1])], [x >= 0, x <= 1], **options)


def by_bounds(x, **options):
    limit = cp.sum_squares(x - 1), 2
    return icl.constrained(x, cp.sum(cp.exp(x)), [limit], **options).solutions


@pytest.mark.parametrize("solve", [by_argmin, by_ranking, by_bounds])
@pytest.mark.slow
def test_wherever_time_runs_out_there_is_an_error_and_no_rougher_answer(solve):
    x = cp.Variable(2, value=[7, 7])
    for minutes in itertools.count(1):
        try:
            found = solve(x, time_limit=minutes * MINUTE)
            break
        except icl.TimeLimitError as error:
            assert f"time_limit={minutes * MINUTE:g} seconds" in str(error)
            assert_array_equal(x.value, 7)
    assert minutes > 2 and found.exact
    assert_allclose(found.point, 0, atol=1e-14)


LEARNERS = {
    "ideal": icl.IdealLearner,
    "relaxed": lambda w, **options: icl.RelaxedLearner(w, 0.1, **options),
    "sequential": icl.baselines.Sequential,
    "rehearsal": icl.baselines.Rehearsal,
    "gem": icl.baselines.GEM,
    "regularized": lambda w, **options: icl.baselines.Regularized(w, 1.0, **options),
}


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_a_step_that_runs_out_of_time_is_taken_back(make):
    w = cp.Variable(2)
    learner = make(w, time_limit=MINUTE)
    with pytest.raises(icl.TimeLimitError, match="task 1: "):
        learner.learn(icl.families.absolute(w, np.ones((1, 2)), [1.0]))
    assert not learner.history and w.value is None
    assert deadline.time_left() == np.inf


def test_each_step_has_the_whole_limit():
    w = cp.Variable(20)
    learner = icl.IdealLearner(w, time_limit=100 * MINUTE)
    learner.learn_all(cp.abs(w[k] - k) for k in range(20))
    assert_allclose(learner.point, np.arange(20), atol=1e-13)


def test_the_limit_is_saved_and_that_of_into_replaces_it(tmp_path):
    w, path = cp.Variable(2), tmp_path / "state"
    icl.IdealLearner(w, time_limit=MINUTE).save(path)
    with pytest.raises(icl.TimeLimitError):
        icl.load(path, w).learn(cp.norm1(w - 1))
    assert icl.load(path, into=icl.IdealLearner(w)).learn(cp.norm1(w - 1)).dim == 0


def test_the_limit_is_an_attribute_that_can_be_changed(tmp_path):
    w = cp.Variable(2)
    learner = icl.IdealLearner(w)
    assert learner.time_limit is None
    learner.time_limit = MINUTE
    learner.save(tmp_path / "state")
    assert icl.load(tmp_path / "state").time_limit == MINUTE
    with pytest.raises(icl.TimeLimitError):
        learner.learn(cp.norm1(w - 1))
    learner.time_limit = "noon"
    with pytest.raises(icl.TaskError, match="time_limit must be a finite number above 0"):
        learner.learn(cp.norm1(w - 1))
    learner.time_limit = None
    assert learner.learn(cp.norm1(w - 1)).dim == 0


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS", "HIGHS", "OSQP", "SCIPY"])
def test_a_solver_is_told_the_time_that_is_left(solver):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1])
    with deadline.limited(10 * MINUTE):
        options = backend._options(solver, 1e-8, 1e-4)
        assert 9 * MINUTE in options.get("scipy_options", options).values()
        assert backend.solve(problem, solver) == cp.OPTIMAL


@pytest.mark.parametrize(
    "seconds", [0, -1, np.nan, np.inf, pytest.param(10**400, id="huge"), "1", True]
)
def test_a_limit_is_a_positive_number(seconds):
    with pytest.raises(icl.TaskError, match="time_limit must be a finite number above 0"):
        by_argmin(cp.Variable(2), time_limit=seconds)
