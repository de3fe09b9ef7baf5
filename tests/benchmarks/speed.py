"""Each kind of work beside its peer: python -m tests.benchmarks.speed [WORD ...]

One thread, declaration included, and every answer checked. A time is the least processor time of
a few runs. The words pick rows by their names. It exits with 1 if a row misses its target.
"""

import sys
import time
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt.display import Table
from tests import planted


def timed(work):
    """The least time of up to five runs, fewer when they are slow; and the result."""
    times = []
    while len(times) < 5 and sum(times) < 10:
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def ideal(shape, data, form="exact"):
    w = cp.Variable(shape)
    learner = icl.IdealLearner(w, form=form, on_conflict="raise")
    for kind, X, y in data:
        learner.learn(planted.loss(kind, w, X, y))
    return learner.point


def loop(losses):
    """Solve each task with Clarabel, then add `loss <= optimum`. Tell if it got to the end."""
    constraints = []
    for loss in losses:
        problem = cp.Problem(cp.Minimize(loss), constraints)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                problem.solve("CLARABEL")
        except cp.SolverError:
            return False
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return False
        constraints.append(loss <= problem.value)
    return True


def hand_written(size, data):
    w = cp.Variable(size)
    return w.value if loop(planted.loss(kind, w, X, y) for kind, X, y in data) else None


def expert(size, data):
    """For strictly convex losses on independent rows: solve with Clarabel, then keep `X @ w`."""
    w, constraints = cp.Variable(size), []
    for kind, X, y in data:
        cp.Problem(cp.Minimize(planted.loss(kind, w, X, y)), constraints).solve("CLARABEL")
        constraints = [*constraints, X @ w == X @ w.value]
    return w.value


def batch(data):
    return partial(np.linalg.lstsq, *(np.concatenate([task[k] for task in data]) for k in (1, 2)))


def require_close(first, second, tolerance):
    np.testing.assert_allclose(first, second, rtol=0, atol=tolerance * np.abs(second).max())


def against_loop(kind, size, tasks, rows, rank, way=hand_written):
    # The loop breaks down on some streams. It is timed on the first one that it finishes.
    for seed in range(20):
        truth, data = planted.stream([kind] * tasks, seed, size, rows, rank)
        peer, theirs = timed(partial(way, size, data))
        if theirs is not None:
            break
    seconds, ours = timed(partial(ideal, size, data))
    require_close(ours, planted.projection(truth, data, np.zeros(size))[0], 1e-9)
    X = np.vstack([task[1] for task in data])
    require_close(X @ theirs, X @ truth, 1e-1)
    return seconds, peer


def gaussian(shape, tasks, rows):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=shape)
    return [("squares", X, X @ truth) for X in rng.normal(size=(tasks, rows, shape[0]))]


def against_lstsq(shape, tasks, rows):
    data = gaussian(shape, tasks, rows)
    (seconds, ours), (peer, theirs) = timed(partial(ideal, shape, data)), timed(batch(data))
    require_close(ours, theirs[0], 1e-10)
    return seconds, peer


def against_recursion():
    data = gaussian((2000,), 50, 20)
    seconds, ours = timed(partial(ideal, 2000, data))
    peer, theirs = timed(partial(ideal, 2000, data, "svd"))
    require_close(ours, theirs, 1e-10)
    return seconds, peer


def against_scikit_learn():
    X, y = load_digits(return_X_y=True)
    X = X / 16

    def softmax():
        W = cp.Variable((64, 10))
        learner = icl.IdealLearner(W)
        learner.learn(icl.families.softmax(W, X, y, penalty=cp.sum_squares(W) / (2 * len(y))))
        return learner.point

    peer_model = LogisticRegression(solver="newton-cg", fit_intercept=False, tol=1e-12)
    (seconds, ours), (peer, theirs) = timed(softmax), timed(partial(peer_model.fit, X, y))
    require_close(ours, theirs.coef_.T, 1e-8)
    return seconds, peer


def against_relaxed_program():
    rng = np.random.default_rng(0)
    truth, slack = rng.normal(size=30), 0.02
    data = [(X, X @ truth + rng.normal(size=2000)) for X in rng.normal(size=(6, 2000, 30))]

    def relaxed():
        w = cp.Variable(30)
        learner = icl.RelaxedLearner(w, slack)
        return [learner.learn(icl.families.least_squares(w, X, y)).value for X, y in data]

    def by_hand():
        w, constraints, values = cp.Variable(30), [], []
        for X, y in data:
            loss = cp.sum_squares(X @ w - y) / len(y)
            optimum = cp.Problem(cp.Minimize(loss)).solve("CLARABEL")
            problem = cp.Problem(cp.Minimize(loss), constraints)
            values.append(problem.solve("CLARABEL") if constraints else optimum)
            constraints.append(loss <= optimum + slack)
        return values

    (seconds, ours), (peer, theirs) = timed(relaxed), timed(by_hand)
    require_close(ours, theirs, 1e-6)
    return seconds, peer


LOOP, EXPERT = "hand-written loop", "expert's loop"
SQUARES = partial(against_loop, "squares", 400, 20, 15, 15)
# The work, its peer, how many times faster than the peer it must be, and the measurement.
ROWS = [
    ("least squares, n=400, T=20, m=15", LOOP, 150, SQUARES),
    ("the same as a mean", LOOP, 150, partial(against_loop, "mean square", 400, 20, 15, 15)),
    ("least squares, n=400, T=20, m=15", EXPERT, 1, partial(SQUARES, expert)),
    (
        "logistic, n=100, T=10, m=200, rank 8",
        LOOP,
        100,
        partial(against_loop, "logistic", 100, 10, 200, 8),
    ),
    (
        "absolute, n=100, T=12, m=100, rank 6",
        LOOP,
        50,
        partial(against_loop, "absolute", 100, 12, 100, 6),
    ),
    (
        "Huber, n=100, T=12, m=100, rank 6",
        LOOP,
        50,
        partial(against_loop, "huber", 100, 12, 100, 6),
    ),
    (
        "least squares, n=2,000, T=50, m=20",
        "lstsq",
        1 / 1.5,
        partial(against_lstsq, (2000,), 50, 20),
    ),
    (
        "least squares, n=20,000, T=50, m=20",
        "lstsq",
        1 / 1.5,
        partial(against_lstsq, (20000,), 50, 20),
    ),
    ("least squares, n=2,000, T=50, m=20", 'form="svd"', 15, against_recursion),
    (
        "least squares, n=2,000, T=1,500, m=1",
        "lstsq",
        1 / 3,
        partial(against_lstsq, (2000,), 1500, 1),
    ),
    (
        "least squares, 4000 x 10, T=5, m=240",
        "lstsq",
        1 / 3,
        partial(against_lstsq, (4000, 10), 5, 240),
    ),
    ("softmax, 64 x 10, the digits", "newton-cg", 1 / 3, against_scikit_learn),
    ("relaxed, n=30, T=6, m=2,000", "hand-written program", 10, against_relaxed_program),
]


def ratio(speedup):
    return f"{speedup:.3g}x faster" if speedup >= 1 else f"{1 / speedup:.3g}x its time"


def main(words):
    rows = []
    with threadpool_limits(1):
        for work, peer, target, measure in ROWS:
            if not words or any(word in f"{work} {peer}" for word in words):
                ours, theirs = measure()
                verdict = "met" if theirs / ours >= target else "MISSED"
                rows.append(
                    [work, peer, ours, theirs, ratio(theirs / ours), ratio(target), verdict]
                )
    print(Table(["work", "peer", "seconds", "peer's", "ratio", "target", ""], rows).text())
    return any(row[-1] != "met" for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
