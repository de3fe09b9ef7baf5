"""Models that could stall where CVXPY is quick: python -m tests.benchmarks.stalls [WORD ...]

Each row has its peer in the same run, one thread, and a checked answer. The words pick rows by
their names. It exits with 1 if a row misses.
"""

import sys
import time
import tracemalloc
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize, root
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt import families
from tests import stalls
from tests.benchmarks.heads import banking
from tests.catalogue import MODELS

LIMIT = 20


def timed(function):
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def beside(build, solver="CLARABEL"):
    ours, theirs = build(), build()
    peer, optimum = timed(partial(theirs.solve, solver=solver))
    seconds, solutions = timed(partial(icl.argmin, ours, time_limit=max(LIMIT, 4 * peer)))
    assert abs(solutions.values[0] - optimum) <= 1e-5 * max(abs(optimum), 1e-2)
    return seconds, peer, solutions.exact


def kalman(steps):
    """CVXPY's memory for a loop grows with the square of its length, to about 60 GiB at 10,000
    steps. So the peer is its time for 1,000 steps, scaled in proportion."""
    build = MODELS["kalman_smoother"].build
    peer, _ = timed(partial(build("loop", T=1000).solve, solver="CLARABEL"))
    optimum = build("matrix", T=steps).solve(solver="CLARABEL")
    seconds, solutions = timed(partial(icl.argmin, build("loop", T=steps)))
    assert abs(solutions.values[0] - optimum) <= 1e-5 * optimum
    return seconds, peer * steps / 1000, solutions.exact


def runaway_plant():
    """Clarabel fails on it, so the peer is HiGHS."""
    return beside(partial(stalls.unstable_plant, seed=1), "HIGHS")


def missing_bound():
    def refused():
        try:
            icl.argmin(stalls.missing_bound(), time_limit=LIMIT)
        except icl.InfeasibleError:
            return True

    seconds, is_refused = timed(refused)
    assert is_refused
    return seconds, timed(partial(stalls.solved_anyhow, stalls.missing_bound()))[0], True


def head(features, classes, spelled):
    X, y, *_ = banking()
    X, y = X[y < classes, :features], y[y < classes]

    def fit(W):
        task = families.softmax(W, X, y, penalty=1e-4 * cp.sum_squares(W))
        return icl.IdealLearner(W.variables(), time_limit=LIMIT).learn(task)

    peer, whole = timed(lambda: fit(cp.Variable((features, classes))))
    seconds, step = timed(lambda: fit(spelled()))
    assert abs(step.value - whole.value) < 1e-12
    return seconds, peer, step.exact


def kernel_ridge():
    a, tasks = stalls.kernel_ridge_tasks()
    learner = icl.RelaxedLearner(a, stalls.KERNEL_SLACK, time_limit=LIMIT)
    learner.learn_all(tasks[:2])
    peer, optimum = timed(partial(learner.compile(tasks[2]).solve, solver="CLARABEL"))
    seconds, step = timed(partial(learner.learn, tasks[2]))
    assert abs(step.value - optimum) < 1e-5 * optimum
    return seconds, peer, step.exact


def gem():
    """The peer finds the logarithms of the multipliers as a root, around L-BFGS."""
    X, y, _, _, masks = banking()
    X = X @ np.linalg.svd(X[y < 28], full_matrices=False)[2][:48].T
    W, alpha = cp.Variable((48, 28)), 1e-5
    penalty = alpha * cp.sum_squares(W)
    tasks = [families.softmax(W, X[mask], y[mask], penalty=penalty) for mask in masks[:3]]
    learner = icl.baselines.GEM(W, memory=35, seed=0, time_limit=LIMIT)
    learner.learn_all(tasks[:2])
    data = [task.data for task in (tasks[2], *(record.task for record in learner.past))]
    bounds, x = [record.task.value(learner.point) for record in learner.past], learner.point.ravel()

    def loss(x, X, y):
        z, targets = X @ x.reshape(W.shape), np.eye(28)[y.astype(int)]
        slopes = (X.T @ (softmax(z, axis=1) - targets)).ravel() / len(y) + 2 * alpha * x
        return np.append(
            np.mean(logsumexp(z, axis=1) - (z * targets).sum(1)) + alpha * x @ x, slopes
        )

    def lagrangian(x, weights):
        total = weights @ [loss(x, *own) for own in data] / weights.sum()
        return total[0], total[1:]

    def misses(logs):
        options = {"ftol": 0, "gtol": 1e-10, "maxiter": 2000}
        weights = np.exp(np.append(0, logs))
        x[:] = minimize(lagrangian, x, (weights,), "L-BFGS-B", True, options=options).x
        return np.log([loss(x, *own)[0] for own in data[1:]]) - np.log(bounds)

    peer, _ = timed(lambda: root(misses, np.zeros(2), options={"eps": 1e-6, "xtol": 1e-6}))
    seconds, step = timed(partial(learner.learn, tasks[2]))
    assert abs(step.value - loss(x, *data[0])[0]) < 1e-4 * step.value
    return seconds, peer, step.exact


def same_ball():
    """The peer is ten times the first five steps."""
    w = cp.Variable(5)
    learner, task = icl.IdealLearner(w, time_limit=LIMIT), stalls.ball_task(w)
    first, _ = timed(lambda: learner.learn_all([task] * 5))
    size = learner.solutions.nbytes
    rest, _ = timed(lambda: learner.learn_all([task] * 45))
    assert learner.solutions.nbytes <= size
    return first + rest, 10 * first, learner.solutions.exact


def energy():
    """The peer finds the optimum, and then the least-norm point within 5% of it."""

    def by_cvxpy(problem):
        bound = problem.objective.expr <= 1.05 * problem.solve(solver="CLARABEL")
        length = sum(map(cp.sum_squares, problem.variables()))
        return cp.Problem(cp.Minimize(length), [*problem.constraints, bound]).solve(
            solver="CLARABEL"
        )

    ours, (peer, least) = stalls.energy_week(), timed(partial(by_cvxpy, stalls.energy_week()))
    seconds, solutions = timed(partial(icl.argmin, ours, relative_slack=0.05, time_limit=LIMIT))
    assert abs(sum(np.sum(part**2) for part in solutions.point) - least) < 1e-5 * least
    return seconds, peer, solutions.exact


def stack():
    return cp.hstack([cp.Variable((384, 7)) for _ in range(3)])


# Each row's work, and how many times its peer's time it may take.
ROWS = {
    "Kalman smoother in a loop, 1,000 steps": (partial(kalman, 1000), 3),
    "Kalman smoother in a loop, 10,000 steps": (partial(kalman, 10_000), 3),
    "A recurrence, 120 deep": (partial(beside, partial(stalls.recurrence, 120)), 10),
    "Softmax on a slice": (partial(head, 48, 7, lambda: cp.Variable((48, 28))[:, :7]), 10),
    "Softmax on a stack": (partial(head, 384, 21, stack), 10),
    "Relaxed kernel ridge, step 3": (kernel_ridge, 10),
    "GEM on a softmax head, step 3": (gem, 10),
    "A week of energy, within 5%": (energy, 10),
    "Control of an unstable plant": (partial(beside, stalls.unstable_plant), 10),
    "The same, where the states grow to 1e5": (runaway_plant, 10),
    "A sum-of-squares bound that does not exist": (missing_bound, 10),
    **{
        name.replace("_", " ").capitalize(): (partial(beside, MODELS[name].build), 10)
        for name in ("entropic_transport", "robust_pca", "entropic_value_at_risk")
    },
    "The same ball, 50 times": (same_ball, 2),
}


def peak(steps):
    """The MiB that `argmin` allocates for the Kalman smoother."""
    problem = MODELS["kalman_smoother"].build("loop", T=steps)
    tracemalloc.start()
    icl.argmin(problem)
    _, size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size / 2**20


def main():
    def is_wanted(name):
        return all(word.lower() in name.lower() for word in sys.argv[1:])

    has_missed = False
    beside(partial(stalls.recurrence, 3))  # for the imports
    for name, (work, most) in ((name, row) for name, row in ROWS.items() if is_wanted(name)):
        try:
            seconds, peer, exact = work()
        except icl.ICLError as error:
            print(f"{name:45} {type(error).__name__}", flush=True)
            has_missed = True
            continue
        marks = "" if exact else " inexact", " MISSED" * (seconds > most * peer)
        print(f"{name:45} {seconds:7.3f} s {peer:7.3f} s {seconds / peer:6.1f}", *marks, flush=True)
        has_missed |= seconds > most * peer
    if is_wanted("memory"):
        print(
            f"The smoother's memory: {peak(1000):.0f} MiB, and {peak(10_000):.0f} at 10,000 steps"
        )
    return has_missed


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        sys.exit(main())
