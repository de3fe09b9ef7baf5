"""Memory, growth and workers: python -m tests.benchmarks.scale [NAME ...]

Each measurement runs in a process of its own, on one thread, and checks its answer. Peak memory is
read from the operating system, so this needs Linux. It exits with 1 if a target is missed.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import icl_opt as icl
from tests.benchmarks.speed import gaussian, ideal, require_close, timed

GIB = 2**30


def peak():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def report(what, value, limit):
    print(f"{what}: {value:.3g} (at most {limit:.3g}){'' if value <= limit else '  MISSED'}")
    return value <= limit


def sparse_rows(tasks=1):
    rng, size = np.random.default_rng(0), 200_000
    X, y = sp.random_array((500, size), density=5e-4, rng=rng, format="csr"), rng.normal(size=500)
    w = cp.Variable(size)
    learner = icl.IdealLearner(w)
    for rows in np.split(np.arange(500), tasks):
        learner.learn(icl.families.least_squares(w, X[rows], y[rows]))
    require_close(learner.point, X.T @ np.linalg.solve((X @ X.T).toarray(), y), 1e-10)
    return report(f"GiB for n=200,000 and 500 sparse rows in {tasks} tasks", peak() / GIB, 4)


def tall():
    before, rng = peak(), np.random.default_rng(0)
    X, truth = rng.normal(size=(1_000_000, 50)), rng.normal(size=50)
    w = cp.Variable(50)
    learner = icl.IdealLearner(w)
    learner.learn(icl.families.least_squares(w, X, X @ truth))
    require_close(learner.point, truth, 1e-12)
    return report("memory for 1,000,000 x 50, over the data's", (peak() - before) / X.nbytes, 4)


def growth():
    """Ten times the work, beside the factor by which the linear algebra must grow."""

    def seconds(size, tasks, rows):
        return timed(partial(ideal, size, gaussian((size,), tasks, rows)))[0]

    cases = [
        ("tasks, once the set is a point", (50, 100, 20), (50, 1000, 20), 10),
        ("tasks, while the rank grows", (4000, 10, 10), (4000, 100, 10), 100),
        ("rows", (50, 3, 20_000), (50, 3, 200_000), 10),
        ("unknowns", (5000, 10, 10), (50_000, 10, 10), 10),
    ]
    # A larger problem leaves the processor's cache, which the count of operations does not see.
    return all(
        [
            report(f"time at 10x the {what}", seconds(*b) / seconds(*a), 1.5 * f)
            for what, a, b, f in cases
        ]
    )


def point_step():
    w, data = cp.Variable(100), gaussian((100,), 1, 2000)
    task = icl.families.least_squares(w, *data[0][1:])
    learner = icl.IdealLearner(w)
    learner.learn(task)
    step, alone = (
        timed(partial(f, task))[0] for f in (learner.learn, lambda t: icl.IdealLearner(w).learn(t))
    )
    return report("a step at a point, over the task's own minimum", step / alone, 1.2)


def long_stream():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 50)) @ rng.normal(size=(50, 100))
    y, w = X @ rng.normal(size=100), cp.Variable(100)
    learner = icl.IdealLearner(w, on_conflict="raise")
    learner.learn_all(
        (cp.square(row @ w - target) for row, target in zip(X, y, strict=True)), progress=False
    )
    assert learner.solutions.dim == 50
    return report("first residual after 10,000 tasks", abs(X[0] @ learner.point - y[0]), 1e-10)


def import_time():
    """The package imports its parts on first use, so this asks for a learner too."""
    code = "import cvxpy; from time import process_time as now; t = now(); "
    code += "from icl_opt import IdealLearner, families; print(now() - t)"
    with tempfile.TemporaryDirectory() as cache:  # with bytecode, as an installed package has
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        runs = [subprocess.check_output([sys.executable, "-c", code], env=env) for _ in range(4)]
    return report("seconds that importing adds to CVXPY's", min(map(float, runs)), 0.2)


def generated(seed, w):
    """200 MB of rows that see 20 of the 50 directions."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((500_000, 50))
    X[:, rng.permutation(50)[:30]] = 0
    return icl.families.least_squares(w, X, X @ np.arange(50.0))


def workers():
    from distributed import Client, LocalCluster

    seconds = []
    for count in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
            learner, start = icl.IdealLearner(cp.Variable(50), on_conflict="raise"), time.time()
            loaders = [partial(generated, seed) for seed in range(100)]
            learner.learn_all(loaders, executor=client, progress=False)
            seconds.append(time.time() - start)
        require_close(learner.point, np.arange(50.0), 1e-12)
    one, two = seconds
    print(f"20 GB of rows: {one:.0f} s on one worker, {two:.0f} s on two, {one / two:.2f}x faster")
    return report("GiB in the driver", peak() / GIB, 1)


MEASUREMENTS = {
    "sparse": sparse_rows,
    "sparse-stream": partial(sparse_rows, 25),
    "tall": tall,
    "growth": growth,
    "point": point_step,
    "long": long_stream,
    "import": import_time,
    "workers": workers,
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        sys.exit(not MEASUREMENTS[sys.argv[2]]())
    single = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.benchmarks.scale", "--here"]
    sys.exit(
        any([subprocess.call([*command, n], env=single) for n in sys.argv[1:] or MEASUREMENTS])
    )
