"""Kill a process at random moments of `save`. The file must load as the old state or the new.

python -m tests.stress.kill_during_save [--kills 100] [--seed 0]
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import cvxpy as cp
import numpy as np

import icl_opt as icl


def _learner(size, steps):
    """Step t fixes the t-th run of ten unknowns at t, so a point tells which state it is from."""
    learner = icl.IdealLearner(cp.Variable(size))
    for t in range(1, steps + 1):
        learner.learn(cp.sum_squares(learner.w[10 * (t - 1) : 10 * t] - t))
    return learner


def _save_in_child(learner, path, delay):
    """Save in a forked child, killed after `delay` if there is one. Returns the time taken."""
    started, report = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.write(report, b".")
            learner.save(path)
            os.write(report, b".")
            signal.pause()
        finally:
            os._exit(1)
    os.close(report)
    try:
        os.read(started, 1)
        start = time.perf_counter()
        if delay is None:
            os.read(started, 1)
        else:
            time.sleep(delay)
        return time.perf_counter() - start
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(started)


def _outcome(path, size):
    try:
        learner = icl.load(path)
    except icl.StateFileError:
        return "unreadable"
    steps = len(learner.history)
    wanted = np.pad(np.repeat(np.arange(1, steps + 1), 10), (0, size - 10 * steps))
    right = np.allclose(learner.point, wanted) and learner.solutions.dim == size - 10 * steps
    return {1: "old", 2: "new"}.get(steps, "wrong") if right else "wrong"


def run(kills, seed, folder, size=20_000):
    """How often each outcome came, and how many kills left a temporary file."""
    old, new, path = _learner(size, 1), _learner(size, 2), Path(folder) / "state"
    random, counts = np.random.default_rng(seed), Counter()
    old.save(path)
    seconds = np.median([_save_in_child(new, path, None) for _ in range(3)])
    for _ in range(kills):
        old.save(path)
        _save_in_child(new, path, random.uniform(0, 1.2 * seconds))
        counts[_outcome(path, size)] += 1
        for leftover in path.parent.glob(".icl-opt-*.tmp"):
            counts["killed while writing"] += 1
            leftover.unlink()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = run(options.kills, options.seed, folder)
    for key in ("old", "new", "unreadable", "wrong", "killed while writing"):
        print(f"{key:22}{counts[key]:6}")
    return int(counts["old"] + counts["new"] != options.kills)


if __name__ == "__main__":
    sys.exit(main())
