"""Linear heads on frozen features beside their peers: python -m tests.benchmarks.heads [WORD ...]

One thread, and every answer checked. The data are embeddings of banking queries, 77 classes in 11
tasks, and the Adult census. Each run has a process of its own, whose peak memory is shown. The
words pick rows by their names. It exits with 1 if a row misses.
"""

import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt import families
from icl_opt.display import Table
from icl_opt.estimators import ContinualClassifier

DATA = Path(__file__).parents[3] / "shared" / "data"
ALPHA = 1e-5
# Published with the data.
SOFTMAX_LOSS, RELAXED_LOSS = 0.477461886733, 0.265683316401


def banking():
    with np.load(DATA / "banking77.npz") as data:
        X, y, X_test, y_test = (data[k] for k in ("X_train", "y_train", "X_test", "y_test"))
    return X.astype(float), y, X_test.astype(float), y_test, [y // 7 == t for t in range(11)]


def head():
    return cp.Variable((384, 77)), cp.Variable(77)


def softmax_task(W, b, X, y):
    return families.softmax(W, X, y, intercept=b, penalty=ALPHA * cp.sum_squares(W))


def softmax_gradient(W, b, X, y):
    errors = (softmax(X @ W + b, axis=1) - np.eye(77)[y]) / len(y)
    return np.vstack([X.T @ errors + 2 * ALPHA * W, errors.sum(axis=0)])


def one_fit(X, y, *_):
    W, b = head()
    step = icl.IdealLearner([W, b]).learn(softmax_task(W, b, X, y))
    assert step.dim == 1 and abs(step.value - SOFTMAX_LOSS) < 1e-12


def newton_cg(X, y, *_):
    LogisticRegression(C=1 / (2 * ALPHA * len(y)), solver="newton-cg", tol=1e-10).fit(X, y)


def task_by_task(X, y, X_test, y_test, tasks):
    model = ContinualClassifier(loss="softmax", alpha=ALPHA)
    for rows in tasks:
        model.partial_fit(X[rows], y[rows])
    slopes = [softmax_gradient(model.coef_.T, model.intercept_, X[r], y[r]) for r in tasks]
    assert np.abs(np.mean(slopes, axis=0)).max() < 1e-12


def relaxed(X, y, X_test, y_test, tasks):
    (W, b), Y = head(), np.eye(77)[y]
    learner, penalty = icl.RelaxedLearner([W, b], 0.5), 1e-4 * cp.sum_squares(W)
    for rows in tasks:
        task = families.least_squares(W, X[rows], Y[rows], intercept=b, penalty=penalty)
        step = learner.learn(task)
    assert step.exact and abs(step.value - RELAXED_LOSS) < 1e-12


def lstsq(X, y, *_):
    np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), np.eye(77)[y])


def bounded(X, y, X_test, y_test, tasks, bound=1.0):
    W, b = head()
    *earlier, last = (softmax_task(W, b, X[rows], y[rows]) for rows in tasks)
    found = icl.constrained([W, b], last, [(task, bound) for task in earlier])
    slopes = [softmax_gradient(W.value, b.value, X[rows], y[rows]) for rows in tasks]
    assert found.solutions.exact and found.multipliers.min() > 0
    assert np.abs(np.tensordot([*found.multipliers, 1], slopes, 1)).max() < 1e-9
    assert_allclose(found.losses, bound, rtol=1e-9)


def refused(run, *data):
    try:
        run(*data)
    except icl.InfeasibleError as error:
        assert error.min_slack > 0
    else:
        raise AssertionError("the bounds were met")


def adult():
    table = pd.read_csv(DATA / "adult.csv.gz")
    y = table.pop(table.columns[-1]).str.contains(">").to_numpy(float)
    X = pd.get_dummies(table, dtype=float).to_numpy(float)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def equal_opportunity(X, y, bound):
    """The logistic loss, with bounds on those of the two classes."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    task = partial(families.logistic, w, intercept=b, penalty=1e-4 * cp.sum_squares(w))
    limits = [(task(X[y == k], y[y == k]), bound) for k in (0, 1)]
    found = icl.constrained([w, b], task(X, y), limits)
    assert found.solutions.exact and abs(found.losses.max() - bound) < 1e-12


def lifted(X, count):
    """Random ReLU features."""
    return np.maximum(X @ np.random.default_rng(0).normal(size=(X.shape[1], count)), 0)


def shuffled_batches():
    X, y, *_ = banking()
    order = np.random.default_rng(0).permutation(len(y))[:10_000]
    return np.split(lifted(X[order], 2000), 10), np.split(y[order], 10)


def joint_ridge(features, labels):
    model = ContinualClassifier(alpha=1e-2, fit_intercept=False)
    for X, y in zip(features, labels, strict=True):
        model.partial_fit(X, y)
    return model.coef_.T


def gram_loop(features, labels):
    gram, moments = np.zeros((2000, 2000)), np.zeros((2000, 77))
    for X, y in zip(features, labels, strict=True):
        gram += X.T @ X / len(y)
        gram[np.diag_indices(2000)] += 1e-2
        moments += X.T @ np.eye(77)[y] / len(y)
        W = np.linalg.solve(gram, moments)
    return W


def scores(W, X_test, y_test):
    found = np.vstack([lifted(part, len(W)) @ W for part in np.array_split(X_test, 4)])
    assert np.mean(found.argmax(axis=1) == y_test) >= 0.935
    return found


def truncated(X, y, X_test, y_test, tasks):
    W = cp.Variable((10_000, 77))
    learner = icl.TruncatedLearner(W, 2000)
    for rows in tasks:
        learner.learn(families.least_squares(W, lifted(X[rows], 10_000), np.eye(77)[y[rows]]))
    return scores(W.value, X_test, y_test)


def truncating_loop(X, y, X_test, y_test, tasks):
    """The same, by the eigenvectors of the stack's Gram matrix, which is faster than its SVD."""
    kept, moments = np.zeros((0, 10_000)), np.zeros((10_000, 77))
    for rows in tasks:
        H = lifted(X[rows], 10_000)
        moments += H.T @ np.eye(77)[y[rows]] / len(H)
        stack = np.vstack([kept, H / np.sqrt(len(H))])
        squares, left = np.linalg.eigh(stack @ stack.T)
        kept = left[:, -2000:].T @ stack
        W = kept.T @ (kept @ moments / squares[-2000:, None] ** 2)
    return scores(W, X_test, y_test)


# For each row: the data, our run, its peer's name and run, the greatest ratio, and the most GiB.
ROWS = {
    "softmax": (banking, one_fit, "scikit-learn's newton-cg", newton_cg, 1.5, 1),
    "softmax by partial_fit": (banking, task_by_task, "one fit", one_fit, 5, None),
    "relaxed least squares": (banking, relaxed, "one lstsq", lstsq, 20, None),
    "softmax under ten bounds": (banking, bounded, "one fit", one_fit, 10, None),
    "ten bounds that cannot be met": (
        *(banking, partial(refused, partial(bounded, bound=0.3))),
        *("bounds that can", bounded, 2, None),
    ),
    "Adult, bounds that cannot be met": (
        *(adult, partial(refused, partial(equal_opportunity, bound=0.3))),
        *("bounds that can", partial(equal_opportunity, bound=0.45), 2, None),
    ),
    "joint ridge": (shuffled_batches, joint_ridge, "a Gram loop", gram_loop, 2, None),
    "truncated": (banking, truncated, "a NumPy loop", truncating_loop, 1, 2),
}


def measured(load, run):
    data = load()
    with threadpool_limits(1), warnings.catch_warnings(action="error", category=icl.InexactWarning):
        start = time.process_time()
        result = run(*data)
        seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, result


@cache
def apart(load, run):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, load, run).result()


def row(work):
    load, run, name, peer, target, limit = ROWS[work]
    (seconds, memory, ours), (theirs, _, expected) = apart(load, run), apart(load, peer)
    if expected is not None:
        assert_allclose(ours, expected, atol=1e-7 * np.abs(expected).max())
    is_met = seconds <= target * theirs and memory < (limit or np.inf)
    verdict = "met" if is_met else "MISSED"
    return [work, name, seconds, theirs, seconds / theirs, target, memory, verdict]


def main(words):
    if not DATA.exists():
        return "The data are not here."
    rows = [row(work) for work in ROWS if not words or any(word in work for word in words)]
    print(Table(["work", "peer", "seconds", "peer's", "ratio", "target", "GiB", ""], rows).text())
    return any(each[-1] != "met" for each in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
