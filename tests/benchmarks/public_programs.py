"""Netlib and Maros-Meszaros beside plain CVXPY: python -m tests.benchmarks.public_programs FILE ...

Each program runs in a process of its own, on one thread. Our time includes the declaration, `dim`
and the least-norm point, and a quarter of a second of it is free. It exits with 1 if an answer is
wrong.
"""

import argparse
import collections
import multiprocessing
import statistics
import sys
import time
import warnings
from pathlib import Path

import cvxpy as cp
import numpy as np
from threadpoolctl import threadpool_limits

import icl_opt as icl
from tests import programs

FREE = 0.25


def declared(program):
    x, A, lower, upper = cp.Variable(len(program.q)), program.A, program.lower, program.upper
    fixed = lower == upper
    low, high = ~fixed & np.isfinite(lower), ~fixed & np.isfinite(upper)
    rules = [A[fixed] @ x == lower[fixed]] if fixed.any() else []
    rules += [A[low] @ x >= lower[low]] if low.any() else []
    rules += [A[high] @ x <= upper[high]] if high.any() else []
    cost = program.q @ x + program.r
    if program.P is not None:
        cost += cp.quad_form(x, cp.psd_wrap(program.P)) / 2
    return cp.Problem(cp.Minimize(cost), rules)


def verdict(program, found, is_warned):
    x, cost = found.point, program.cost(cp.Constant(found.point)).value
    accuracy = 10.0 ** (1 - program.digits) if found.exact else 1e-5
    missed = max(abs(cost - program.optimum), abs(found.values[0] - program.optimum))
    violation = np.maximum(program.lower - program.A @ x, program.A @ x - program.upper)
    if missed > accuracy * max(abs(program.optimum), 1):
        return "wrong value"
    if np.any(violation > 1e-9 + 1e-11 * (abs(program.A) @ np.abs(x))):
        return "wrong point"
    if not found.exact:
        return "inexact"
    if program.dim not in (None, found.dim):
        return "wrong dim"
    return "exact set, rough point" if is_warned else "exact"


def measure(path, results):
    """Send the peer's time, and then our verdict and time."""
    program, x = programs.read(path), cp.Variable(2)
    small = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 0, cp.sum(x) >= 1])
    small.solve("HIGHS"), icl.argmin(small)  # neither side's imports are timed
    with threadpool_limits(1), warnings.catch_warnings(record=True, action="always") as caught:
        start = time.process_time()
        declared(program).solve("HIGHS" if program.P is None else "CLARABEL")
        results.send(time.process_time() - start)
        start = time.process_time()
        try:
            found = icl.argmin(declared(program))
        except icl.ICLError as error:
            name = "SolverError" if isinstance(error, icl.SolverError) else "wrong refusal"
            results.send((name, time.process_time() - start))
            return
        seconds = time.process_time() - start
        is_warned = any(issubclass(w.category, icl.InexactWarning) for w in caught)
        results.send((verdict(program, found, is_warned), seconds))


def measured(path, timeout):
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=measure, args=(path, theirs))
    process.start()
    theirs.close()
    try:
        peer = ours.recv()
        return *(ours.recv() if ours.poll(timeout) else ("stopped", np.inf)), peer
    finally:
        process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="programs as .json or .json.gz")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for a program")
    options = parser.parse_args()
    tally, ratios, beyond = collections.Counter(), [], {}
    for path in options.files:
        outcome, seconds, peer = measured(path, options.timeout)
        tally[outcome] += 1
        ratios.append(seconds / peer)
        name, times = path.name.split(".")[0], f"{seconds:7.2f} s, the peer {peer:5.2f} s"
        beyond[name] = max(seconds - FREE, 0) / peer
        print(f"{name:12}{times}  {outcome}", flush=True)
    print(f"{dict(tally)}\n{statistics.median(ratios):.3g} times the peer's time in the median")
    worst, middle = max(beyond, key=beyond.get), statistics.median(beyond.values())
    print(f"beyond the free time, {middle:.3g} times, and at most {beyond[worst]:.3g} on {worst}")
    return any(outcome.startswith("wrong") for outcome in tally)


if __name__ == "__main__":
    sys.exit(main())
