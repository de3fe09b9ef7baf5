"""Time and memory at a usual size and at ten times it: python -m tests.benchmarks.sizes [WORD ...]

Each run has a process of its own, one thread and two minutes. Its time includes the declaration,
`dim` and the least-norm point, and its value is held against plain CVXPY's at the usual size and
against the loss at its point at both.
"""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import cvxpy as cp
import numpy as np
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt.display import Table
from tests import models
from tests.benchmarks.scale import GIB, peak


def dense(family):
    def model(size):
        rng, w = np.random.default_rng(0), cp.Variable(size)
        X = rng.normal(size=(5 * size, size))
        y = np.sign(X[:, 0] + 3 * rng.normal(size=len(X)))
        return [family(w, X, y).loss], []

    return model


def signal(size):
    """The signal with the least total variation whose running sums take some known values."""
    w, rng = cp.Variable(size), np.random.default_rng(0)
    known = np.arange(0, size, 10)
    return [cp.norm1(cp.diff(w))], [cp.cumsum(w)[known] == rng.normal(size=len(known))]


def eigenvalue(size):
    """The least eigenvalue of a symmetric matrix."""
    order = round(size**0.5)
    X, A = cp.Variable((order, order), PSD=True), np.random.default_rng(0).normal(size=(order,) * 2)
    return [cp.trace((A + A.T) @ X)], [cp.trace(X) == 1]


# Each work's model as a function of the number of unknowns, and the usual number.
ROWS = {
    "transport, three goals": (lambda size: models.transport(100, size // 100), 20_000),
    "a signal, with cumsum and diff": (signal, 20_000),
    "dense logistic loss": (dense(icl.families.logistic), 100),
    "dense absolute loss": (dense(icl.families.absolute), 50),
    "total variation of an image": (lambda size: models.inpainting(round(size**0.5)), 400),
    "graphical lasso": (lambda size: models.graphical_lasso(round(size**0.5)), 1690),
    "a semidefinite matrix": (eigenvalue, 225),
}


def measured(work, factor):
    model, size = ROWS[work]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start, (goals, rules) = time.process_time(), model(factor * size)
        try:
            found = icl.lexicographic(goals, rules, time_limit=120)
        except icl.TimeLimitError:
            return [work, factor * size, None, peak() / GIB, None]
        row = [work, factor * size, time.process_time() - start, peak() / GIB, found.exact]
        assert_allclose(goals[0].value, found.values[0], rtol=1e-9 if found.exact else 1e-5)
        if factor == 1:
            plain = cp.Problem(cp.Minimize(goals[0]), rules).solve("CLARABEL")
            assert_allclose(found.values[0], plain, rtol=1e-5)
    return row


def main(words):
    works = [work for work in ROWS if not words or any(word in work for word in words)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [pool.submit(measured, work, k).result() for work in works for k in (1, 10)]
    print(Table(["work", "unknowns", "seconds", "peak GiB", "exact"], rows).text())


if __name__ == "__main__":
    main(sys.argv[1:])
