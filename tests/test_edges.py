"""Threads, copies, pickles, and what reaches the terminal."""

import copy
import logging
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import get_scorer

import icl_opt as icl
from icl_opt.estimators import ContinualClassifier, ContinualRegressor
from icl_opt.muting import printing_to
from icl_opt.solvers.engines import backend

rng = np.random.default_rng(0)
X, truth = rng.normal(size=(24, 30)), rng.normal(size=30)
y = X @ truth


def in_threads(call):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(call, range(len(X))))
    finally:
        sys.setswitchinterval(interval)


def test_threads_take_turns_on_a_learner():
    w = cp.Variable(30)
    learner, tasks = icl.IdealLearner(w), [cp.square(X[k] @ w - y[k]) for k in range(24)]

    def call(k):
        with pytest.raises(icl.NoMinimizerError):
            learner.learn(cp.sum(w))
        learner.optimum(tasks[k])
        learner.learn(tasks[k])

    in_threads(call)
    assert [step.dim for step in learner.history] == list(range(29, 5, -1))
    assert_allclose(X @ learner.point, y)


def test_threads_take_turns_on_a_subspace_learner():
    learner = icl.SubspaceLearner(30)
    assert sum(in_threads(lambda k: learner.learn(X[k]))) == learner.rank == 24


def test_threads_take_turns_on_an_estimator():
    model = ContinualRegressor()
    in_threads(lambda k: model.partial_fit(X[k : k + 1], y[k : k + 1]))
    assert model.n_tasks_ == 24 and b"icl_opt.turns" not in pickle.dumps(model)
    assert_allclose(model.predict(X), y)


class Counting(icl.baselines.Rehearsal):
    def __init__(self, w):
        super().__init__(w)
        self.seen = []

    def learn(self, task):
        self.seen.append(task)
        return super().learn(task)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize(
    "make", [icl.IdealLearner, lambda w: icl.IdealLearner(w, form="svd"), Counting]
)
def test_a_copy_has_a_history_of_its_own(make, duplicate):
    w = cp.Variable(2)
    learner = make(w)
    learner.learn(icl.Task(cp.square(w[0] - 1)))
    twin = duplicate(learner)
    twin.learn(cp.square(w[1] - 2))
    assert len(learner.history) == 1 and len(learner.past) <= 1
    assert len(getattr(learner, "seen", [None])) == 1
    learner.learn(cp.square(w[1] - 3))
    assert len(twin.history) == 2
    assert_allclose([twin.point, learner.point], [[1, 2], [1, 3]])


FIRST = """
import pickle, sys, cvxpy as cp, icl_opt as icl
w = cp.Variable(2)
learner = icl.RelaxedLearner(w, 1)
learner.learn(cp.abs(w[0] - 5))
sys.stdout.buffer.write(pickle.dumps(learner))
"""
SECOND = """
import pickle, sys, cvxpy as cp, icl_opt as icl
before = cp.Variable(2)
learner = pickle.load(sys.stdin.buffer)
after, w = cp.Variable(2), learner.w
assert before.id == w.id < after.id
for call in (
    lambda: learner.learn(cp.norm1(before)),
    lambda: learner.learn(cp.norm1(after)),
    lambda: learner.learn(cp.norm1(w - before)),
    lambda: learner.solutions.bounds(before),
):
    try:
        call()
    except icl.TaskError:
        continue
    sys.exit("a new variable was taken for w")
learner.learn(cp.norm1(w))
assert abs(learner.point[0] - 4) < 1e-12
"""


@pytest.mark.slow
def test_a_new_variable_is_not_taken_for_an_unpickled_one():
    data = subprocess.check_output([sys.executable, "-c", FIRST])
    subprocess.run([sys.executable, "-c", SECOND], input=data, check=True)


def test_an_unpickled_learner_knows_its_own_variable():
    w = cp.Variable(2)
    learner = pickle.loads(pickle.dumps(icl.IdealLearner(w)))
    learner.learn(pickle.loads(pickle.dumps(icl.Task(cp.square(w[0] - 1)))))
    learner.learn(cp.square(w[1] - 2))
    assert_allclose(learner.point, [1, 2])


def test_escapes_in_a_name_are_shown_as_text():
    w = cp.Variable(name="w\x1b[2J\x9b")
    texts = [repr(icl.Task(cp.abs(w))), repr(icl.IdealLearner(w).solutions)]
    for loss in (cp.abs(w), cp.sqrt(w)):
        with pytest.raises(icl.TaskError) as raised:
            icl.IdealLearner(cp.Variable()).learn(loss)
        texts.append(str(raised.value))
    assert all(text.isprintable() and r"w\x1b[2J\x9b" in text for text in texts)


@pytest.mark.parametrize(
    "call",
    [
        lambda: icl.IdealLearner(cp.Variable(10**9)),
        lambda: icl.IdealLearner(cp.Variable((2**32, 2**32))),
        lambda: icl.IdealLearner([cp.Variable(10**8) for _ in range(10)]),
        lambda: icl.argmin(cp.Problem(cp.Minimize(cp.norm1(cp.Variable(10**9))))),
    ],
)
def test_too_many_unknowns_are_refused_at_once(call):
    start = time.process_time()
    with pytest.raises(icl.TaskError, match="entries, past the limit"):
        call()
    assert time.process_time() - start < 1


def test_scs_prints_nothing(capfd):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[0]), [1e300 * x[0] >= 1e-300 * x[1], x[1] >= 1e300])
    backend.solve(problem, "SCS")
    assert capfd.readouterr().out == ""


def test_only_the_solvers_thread_is_muted(capsys, caplog):
    caplog.set_level(logging.DEBUG, "icl_opt")
    stream = sys.stdout
    with printing_to(backend.logger), ThreadPoolExecutor(1) as pool:
        print("from the solver")
        pool.submit(print, "from the user").result()
    assert sys.stdout is stream and capsys.readouterr().out == "from the user\n"
    assert "from the solver" in caplog.text


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_class_with_no_sample_has_a_finite_score(loss):
    model = ContinualClassifier(loss=loss, alpha=0.1)
    model.partial_fit(X, np.zeros(24, dtype=int), classes=[0, 1])
    assert get_scorer("roc_auc")(model, X, np.arange(24) % 2) == 0.5
    model.partial_fit(X, np.arange(24) % 2, classes=[0, 1, 2])
    assert np.isfinite(model.decision_function(X)).all()
    assert not model.predict_proba(X)[:, 2].any() and 2 not in model.predict(X)
