"""Judge ill-conditioned nonnegative least squares: python -m tests.stress.nonnegative --help"""

import argparse
import collections
import contextlib
import functools
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.nonnegative import trial
from tests.nonnegative.generator import generate

VERDICTS = (*trial.SOUND, *trial.FAULTS)


def ring(*_):
    raise trial.Timeout("no answer in time")


def judged(seed, timeout):
    """A problem's outcome. The alarm waits for a solver to return."""
    signal.signal(signal.SIGALRM, ring)
    signal.alarm(timeout)
    try:
        return trial.run(generate(seed))
    finally:
        signal.alarm(0)


def report(tallies):
    print(f"\n{'':12}{'problems':>8}", *(f"{verdict:>7}" for verdict in VERDICTS), sep="  ")
    for label, tally in sorted(tallies.items()):
        counts = (f"{tally[verdict]:{max(7, len(verdict))}}" for verdict in VERDICTS)
        print(f"{label:12}{tally.total():8}", *counts, sep="  ")


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", default=200, help="one past the last seed")
    parser.add_argument("-j", "--processes", type=int, default=1)
    parser.add_argument("--seed", type=int, help="describe and run one problem, with its traceback")
    parser.add_argument("--timeout", type=int, default=60, help="seconds for a problem")
    return parser.parse_args()


def main():
    options = parse()
    if options.seed is not None:
        print(generate(options.seed), flush=True)
        outcome = judged(options.seed, options.timeout)
        print(f"{outcome.trace}{outcome.verdict}. {outcome.reason}")
        return outcome.verdict in trial.FAULTS
    seeds, start, excesses = range(options.first, options.stop), time.perf_counter(), {}
    tallies = collections.defaultdict(collections.Counter)
    with contextlib.ExitStack() as stack:
        many = options.processes > 1
        each = stack.enter_context(ProcessPoolExecutor(options.processes)).map if many else map
        results = each(functools.partial(judged, timeout=options.timeout), seeds)
        for seed, outcome in zip(seeds, results, strict=True):
            problem, excesses[seed] = generate(seed), outcome.excess
            for label in ("all", problem.kind, f"noise {problem.noise:g}"):
                tallies[label][outcome.verdict] += 1
            if outcome.reason:
                words = outcome.reason[:200].split()
                print(seed, outcome.verdict, "|", problem, "|", *words, flush=True)
    report(tallies)
    worst = max(excesses, key=excesses.get)
    print(f"\nThe worst excess over nnls is {excesses[worst]:.1e} of |y|², at seed {worst}.")
    print(f"{time.perf_counter() - start:.0f} s")
    return any(tallies["all"][verdict] for verdict in trial.FAULTS)


if __name__ == "__main__":
    sys.exit(main())
