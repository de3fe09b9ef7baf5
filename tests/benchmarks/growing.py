"""A head that grows, beside one matrix and other learners: python -m tests.benchmarks.growing

Banking77's classes arrive seven at a time. Each learner has a process of its own, and one thread.
It exits with 1 if the growing head is too slow or too large, or differs from the one matrix.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import cvxpy as cp
import numpy as np
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt import families
from icl_opt.display import Table
from icl_opt.estimators import ContinualClassifier
from tests.benchmarks.heads import banking

ALPHA, TOTAL, FEATURES, CLASSES, NEW = 1e-4, 1540, 384, 77, 7


def softmax_task(W, X, y):
    return families.softmax(W, X, y, penalty=ALPHA * cp.sum_squares(W))


def rehearsal(w, kind=icl.baselines.Rehearsal):
    return kind(w, memory=icl.Buffer(TOTAL, select="balanced"), seed=0)


class Contrasting(icl.baselines.Rehearsal):
    """It sets the samples in its buffer against all the classes so far."""

    def compile(self, task):
        W = cp.hstack(self.w)
        earlier = [softmax_task(W, *record.task.data).loss for record in self.past]
        return cp.Problem(cp.Minimize(sum(earlier, task.loss)))


def growing(batches, kind=icl.baselines.Rehearsal):
    learner = rehearsal([cp.Variable((FEATURES, NEW))], kind)
    for step, (X, y) in enumerate(batches):
        if step:
            learner.extend(cp.Variable((FEATURES, NEW)))
        learner.learn(softmax_task(cp.hstack(learner.w), X, y))
        yield np.hstack([v.value for v in learner.w]), 0.0


def sliced(batches):
    learner = rehearsal(W := cp.Variable((FEATURES, CLASSES)))
    for step, (X, y) in enumerate(batches, 1):
        learner.learn(softmax_task(W[:, : NEW * step], X, y))
        yield learner.point, 0.0


def whole(batches):
    learner = rehearsal(W := cp.Variable((FEATURES, CLASSES)))
    for X, y in batches:
        learner.learn(softmax_task(W, X, y))
        yield learner.point, 0.0


def nearest_mean(batches):
    means = []
    for X, y in batches:
        means += [X[y == label].mean(axis=0) for label in np.unique(y)]
        yield np.transpose(means), -np.sum(np.square(means), axis=1) / 2


def joint_ridge(batches):
    model = ContinualClassifier(alpha=ALPHA)
    for X, y in batches:
        model.partial_fit(X, y)
        yield model.coef_.T, model.intercept_


ROWS = {
    "Rehearsal on a stack of heads, by extend": growing,
    "The same on slices of one matrix": sliced,
    "A variant that sets its buffer against all classes": partial(growing, kind=Contrasting),
    "Rehearsal on one matrix of all classes": whole,
    "Nearest mean": nearest_mean,
    "Joint ridge": joint_ridge,
}


def measured(name):
    X, y, X_test, y_test, masks = banking()
    with threadpool_limits(1):
        marks = [time.process_time()]
        for model in ROWS[name]([(X[mask], y[mask]) for mask in masks]):
            marks.append(time.process_time())
            W, b = model
    accuracy = np.mean((X_test @ W + b).argmax(axis=1) == y_test)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return accuracy, marks[-1] - marks[0], marks[-1] - marks[-2], peak, W


def main():
    results = {}
    for name in ROWS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(measured, name).result()
    header = ["learner", "accuracy", "seconds", "last step", "peak GiB"]
    print(Table(header, [[name, *own[:-1]] for name, own in results.items()]).text())
    stack, slices, variant, matrix = list(results.values())[:4]
    print(f"The last step takes {stack[2] / matrix[2]:.2g} times that on one matrix.")
    agree = np.allclose(stack[4], slices[4], atol=1e-9) and np.allclose(
        variant[4], matrix[4], atol=1e-9
    )
    return not (agree and stack[2] <= 2 * matrix[2] and stack[3] < 1.5)


if __name__ == "__main__":
    sys.exit(main())
