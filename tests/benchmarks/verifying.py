"""The time and the finest tolerance of `verify`, beside learning the same tasks.

python -m tests.benchmarks.verifying
"""

import runpy
import time
from pathlib import Path

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

import icl_opt as icl


def digits():
    names = runpy.run_path(str(Path(__file__).parents[2] / "tutorials" / "digits.py"))
    return names["w"], names["tasks"]


def wide_digits():
    images, labels = (part[:1200] for part in load_digits(return_X_y=True))
    features = np.maximum(images @ np.random.default_rng(0).normal(size=(64, 4000)) / 128, 0)
    w, stream = cp.Variable((4000, 10)), icl.scenarios.split(features, labels, labels="one-hot")
    return w, stream.tasks(w, icl.families.least_squares)


def cox():
    random, w, tasks = np.random.default_rng(0), cp.Variable(20), []
    for _ in range(3):
        X = random.normal(size=(60, 5)) @ random.normal(size=(5, 20))
        tasks.append(icl.families.cox(w, X, np.arange(60), np.ones(60)))
    return w, tasks


WORK = {
    "Five tasks of digits, 64 x 10 unknowns": digits,
    "The same on 4,000 random features and 1,200 images": wide_digits,
    "Three Cox tasks of 60 rows in 20 unknowns": cox,
}


def main():
    print("| Tasks | Seconds | Learning alone | Coarsest tolerance |\n|---|---|---|---|")
    for name, declare in WORK.items():
        (w, tasks), start = declare(), time.process_time()
        icl.IdealLearner(w).learn_all(tasks)
        middle = time.process_time()
        report = icl.verify(w, tasks)
        seconds, worst = (
            time.process_time() - middle,
            max(c.tolerance or 0 for c in report.checks.values()),
        )
        assert report.ok, report
        print(f"| {name} | {seconds:.2g} | {middle - start:.2g} | {worst:.0e} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
