"""Ctrl-C inside a compiled solver, a machine with too little memory, and the log of the stages."""

import logging
import re
import signal
from types import SimpleNamespace

import clarabel
import cvxpy as cp
import highspy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import icl_opt as icl
from icl_opt import deadline


@pytest.fixture
def keyboard():
    """Python's usual handler of Ctrl-C, which a process started in the background lacks."""
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, old)


def pressing(callback, calls):
    """A solver's callback, in whose second call Ctrl-C is pressed."""

    def pressed(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return callback(*arguments)

    return pressed


def in_clarabel(patch, calls):
    real = clarabel.DefaultSolver

    def made(*data):
        solver = real(*data)
        return SimpleNamespace(
            solve=solver.solve,
            set_termination_callback=lambda f: solver.set_termination_callback(pressing(f, calls)),
        )

    patch.setattr(clarabel, "DefaultSolver", made)
    return "CLARABEL"


def in_highs(patch, calls):
    real = highspy.Highs.setCallback
    patch.setattr(highspy.Highs, "setCallback", lambda m, f, d: real(m, pressing(f, calls), d))


@pytest.mark.usefixtures("keyboard")
@pytest.mark.parametrize("press", [in_clarabel, in_highs])
def test_ctrl_c_stops_a_solver_when_it_next_calls_back(press, monkeypatch):
    rng, w, calls = np.random.default_rng(0), cp.Variable(30), []
    loss = cp.norm1(rng.normal(size=(200, 30)) @ w - rng.normal(size=200))
    with monkeypatch.context() as patch:
        learner = icl.IdealLearner(w, solver=press(patch, calls), on_conflict="ignore")
        learner.learn(cp.square(w[0] - 1))
        before = learner.point
        with pytest.raises(KeyboardInterrupt):
            learner.learn(loss)
    assert len(calls) == 2 and len(learner.history) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_array_equal(w.value, before)
    assert learner.learn(loss).dim == 0


def test_a_handler_that_raises_nothing_stops_nothing():
    seen = []
    old = signal.signal(signal.SIGINT, lambda number, frame: seen.append(number))
    try:
        with deadline.interrupts() as heard:
            signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, old)
    assert seen == [signal.SIGINT] and not heard


def test_a_handler_that_installs_another(keyboard):
    signal.signal(signal.SIGINT, lambda number, frame: signal.signal(number, signal.SIG_IGN))
    with deadline.interrupts():
        signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_too_little_memory_is_an_error_that_names_the_task(monkeypatch):
    def full(*arguments):
        raise MemoryError

    w = cp.Variable(2)
    learner = icl.IdealLearner(w)
    monkeypatch.setattr("icl_opt.solvers.one_minimizer.scale", full)
    with pytest.raises(icl.TaskError, match="task 1: this needs more memory"):
        learner.learn(cp.norm1(w - 1))
    assert not learner.history


def test_each_stage_logs_its_size_and_time(caplog):
    x = cp.Variable(3)
    with caplog.at_level(logging.DEBUG, "icl_opt"):
        icl.argmin(cp.Problem(cp.Minimize(cp.sum(x)), [cp.sum(x) >= 1, x >= 0]))
    names = re.findall(r"([a-z ]+), 3 unknowns, \d+ rows: [\d.]+ s", "\n".join(caplog.messages))
    assert {"scaling", "refinement", "facial reduction", "rank", "projection"} <= set(names)
