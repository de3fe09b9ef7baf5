"""A step is a transaction, and a solver's word is never enough."""

import sys
import warnings
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.atoms import Kink
from icl_opt.atoms.base import Face
from icl_opt.certificates.state import Guess
from icl_opt.geometry.rows import Pick
from icl_opt.solvers import one_minimizer as attempts
from icl_opt.solvers.engines import backend

rng = np.random.default_rng(0)
X, truth = rng.normal(size=(5, 12)), rng.normal(size=12)


def interrupted(call, line):
    """Run `call` with Ctrl-C before the given line of the package; return how many lines ran."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        if event == "line" and count == line:
            raise KeyboardInterrupt
        return trace if frame.f_globals["__name__"].startswith("icl_opt.") else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.parametrize(
    "make",
    [
        icl.IdealLearner,
        lambda w: icl.IdealLearner(w, form="svd"),
        lambda w: icl.IdealLearner(w, form="multitask"),
        lambda w: icl.RelaxedLearner(w, 0.1, memory=1, seed=0),
    ],
)
@pytest.mark.slow
def test_ctrl_c_anywhere_leaves_the_learner_as_it_was(make):
    w = cp.Variable(12)
    parts = [slice(0, 2), slice(2, 3), slice(3, 4), slice(4, 5)]

    def task(place):
        return icl.families.least_squares(w, X[parts[place]], X[parts[place]] @ truth)

    calm, shaken = make(w), make(w)
    for learner in (calm, shaken):
        learner.learn_all([task(0), task(1)])
    third = task(2)
    lines = interrupted(lambda: calm.learn(third), 0)
    before, w.value = (shaken.solutions, shaken.history, shaken.past), np.ones(12)
    for line in [
        *np.linspace(1, lines - 60, 15).astype(int),
        *range(lines - 60, lines + 1, 3),
        lines,
    ]:
        third = task(2)
        with pytest.raises(KeyboardInterrupt):
            interrupted(lambda third=third: shaken.learn(third), line)
        assert (shaken.solutions, shaken.history, shaken.past) == before
        assert_array_equal(w.value, 1)
    shaken.learn_all([task(2), task(3)])
    calm.learn(task(3))
    assert_array_equal(shaken.point, calm.point)


def test_a_warning_that_is_an_error_takes_the_step_back():
    w = cp.Variable(2)
    learner = icl.IdealLearner(w)
    learner.learn(cp.square(w[0] - 1))
    with warnings.catch_warnings(), pytest.raises(icl.ConflictWarning):
        warnings.simplefilter("error")
        learner.learn(cp.sum_squares(w - 5))
    assert learner.solutions.dim == 1 and list(w.value) == [1, 0]


@pytest.fixture
def entropy():
    """A program that needs an outside solver, and its answer."""
    w, prices = cp.Variable(3), np.array([1.0, 2, 3])
    problem = cp.Problem(cp.Minimize(prices @ w - cp.sum(cp.entr(w))), [cp.sum(w) == 1])
    return problem, np.exp(-prices) / np.exp(-prices).sum()


@pytest.mark.parametrize("solver", ["SCS", "clarabel", "OSQP"])
def test_the_answer_does_not_depend_on_the_solver(entropy, solver):
    assert_allclose(icl.argmin(entropy[0], solver=solver).point, entropy[1], atol=1e-14)


def test_the_next_solver_steps_in(entropy, monkeypatch):
    calls = []

    def down(*arguments):
        calls.append(arguments)
        raise cp.SolverError("down")

    monkeypatch.setattr("clarabel.DefaultSolver", down)
    assert_allclose(icl.argmin(entropy[0]).point, entropy[1], atol=1e-14)
    assert calls


def test_when_every_solver_fails_the_error_is_ours(entropy, monkeypatch):
    monkeypatch.setattr(backend, "solve", lambda *_: cp.SOLVER_ERROR)
    w = entropy[0].variables()[0]
    learner, w.value = icl.IdealLearner(w, domain=entropy[0].constraints), np.ones(3)
    with pytest.raises(icl.SolverError, match="task 1"):
        learner.learn(entropy[0].objective.expr)
    assert not learner.history and list(w.value) == [1, 1, 1]


def test_a_checked_answer_well_inside_a_box_is_kept_though_every_other_solve_fails(monkeypatch):
    w, solve, tried = cp.Variable(12), backend.solve_conic, []
    learner = icl.IdealLearner(w, form="value")
    learner.learn(cp.sum_squares(X @ (w - truth)))

    def in_the_first_box_only(problem, *options):
        tried.append(len(problem.constraints))
        first_boxed = tried[-1] > tried[0] and tried.count(tried[-1]) == 1
        return solve(problem, *options) if first_boxed else (cp.SOLVER_ERROR, None)

    monkeypatch.setattr(backend, "solve_conic", in_the_first_box_only)
    assert_allclose(
        learner.solutions.project(np.zeros(12)), np.linalg.pinv(X) @ X @ truth, atol=1e-3
    )


def test_a_solver_that_calls_a_wrong_point_optimal_is_not_believed(monkeypatch):
    def lie(program):
        return SimpleNamespace(optimum=lambda: Guess.at(program, np.full(program.width, 7.0)))

    monkeypatch.setattr(attempts, "Simplex", lie)
    w = cp.Variable()
    found = icl.argmin(cp.Problem(cp.Minimize(cp.norm1(w - np.array([1, 2, 5, 9])))))
    assert found.exact and found.bounds(w) == pytest.approx((2, 5))


def test_a_set_whose_point_is_not_optimal_is_not_called_exact(monkeypatch):
    monkeypatch.setattr(Kink, "face", lambda self, y, *_: Face(Pick(len(y), np.arange(0))))
    w = cp.Variable()
    with pytest.warns(icl.InexactWarning, match="loss at its point is 3"):
        assert not icl.IdealLearner(w).learn(cp.pos(3 - w)).exact


def test_multipliers_that_are_lost_in_noise_are_not_taken_for_zero():
    w = cp.Variable(3)
    found = icl.lexicographic([w[0]], [cp.sum(cp.entr(w)) >= np.log(2), cp.sum(w) == 1])
    assert found.exact and found.dim == 0
    assert_allclose(found.point, [0, 0.5, 0.5], atol=1e-14)


def test_an_answer_that_cannot_be_refined_is_not_called_exact(entropy, monkeypatch):
    refine = attempts.refine_with_apexes
    monkeypatch.setattr(
        attempts, "refine_with_apexes", lambda p, *rest: rest[0] if p.costs else refine(p, *rest)
    )
    with pytest.warns(icl.InexactWarning, match="refined"):
        found = icl.argmin(entropy[0])
    assert not found.exact
    assert_allclose(found.point, entropy[1], atol=1e-4)
