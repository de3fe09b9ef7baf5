"""Judge streams of whole numbers in exact fractions: python -m tests.stress.whole_numbers --help"""

import argparse
import collections
import contextlib
import functools
import gc
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.whole_numbers import trial
from tests.whole_numbers.generator import generate

VERDICTS = (*trial.SOUND, *trial.FAULTS)
# A route takes one seed in so many, which brings a stream to about 0.12 s. All routes take 2.2 s.
EVERY = {route: 15 if route.endswith(("svd", "truncated")) else 35 for route in trial.ROUTES}
EVERY |= {"exact": 1, "estimator-truncated": 1, "estimator-joint": 15, "lexicographic": 15}
EVERY |= {"verify": 70}


def ring(*_):
    raise trial.Timeout("no answer in time")


def due(seed, route, most):
    """Whether it is the route's turn. The turns are staggered, to spread the cost."""
    return (seed + list(trial.ROUTES).index(route)) % min(EVERY[route], most) == 0


def judged(seed, options):
    """Each route's outcome and processor seconds. The alarm waits for a solver to return."""
    case, results = trial.Case(generate(seed)), {}
    signal.signal(signal.SIGALRM, ring)
    for route in options.only:
        if trial.applies(route, case.stream) and due(seed, route, options.every):
            start = time.process_time()
            signal.setitimer(signal.ITIMER_REAL, options.timeout, options.timeout)
            try:
                results[route] = trial.run(route, case), time.process_time() - start
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
    return results


def report(tallies, seconds):
    print(f"\n{'':20}{'streams':>8}", *(f"{name:>7}" for name in (*VERDICTS, "ms each")), sep="  ")
    for route, tally in tallies.items():
        counts = (f"{tally[verdict]:{max(7, len(verdict))}}" for verdict in VERDICTS)
        each = 1000 * seconds[route] / max(tally.total(), 1)
        print(f"{route:20}{tally.total():8}", *counts, f"{each:7.1f}", sep="  ")


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", default=10_000, help="one past the last seed")
    parser.add_argument("-j", "--processes", type=int, default=1)
    parser.add_argument("--seed", type=int, help="describe and run one stream, with its tracebacks")
    routes = list(trial.ROUTES)
    parser.add_argument(
        "--only", nargs="+", default=routes, choices=routes, metavar="ROUTE", help=" ".join(routes)
    )
    parser.add_argument(
        "--every",
        type=int,
        default=10**9,
        metavar="K",
        help="take each route on 1 seed in K or more",
    )
    parser.add_argument(
        "--all", action="store_const", const=1, dest="every", help="take each route on every seed"
    )
    parser.add_argument("--timeout", type=int, default=30, help="seconds for a route on a stream")
    return parser.parse_args()


def main():
    options = parse()
    if options.seed is not None:
        print(generate(options.seed), flush=True)
        options.every = 1
        outcomes = {route: outcome for route, (outcome, _) in judged(options.seed, options).items()}
        for route, outcome in outcomes.items():
            print(f"{outcome.trace}{route}: {outcome.verdict}. {outcome.reason}")
        return any(outcome.verdict in trial.FAULTS for outcome in outcomes.values())
    gc.freeze()  # Spare the garbage collector the many objects that the imports have made.
    seeds, start = range(options.first, options.stop), time.perf_counter()
    tallies = {route: collections.Counter() for route in options.only}
    seconds = collections.Counter()
    with contextlib.ExitStack() as stack:
        many = options.processes > 1
        each = stack.enter_context(ProcessPoolExecutor(options.processes)).map if many else map
        results = each(functools.partial(judged, options=options), seeds)
        for seed, result in zip(seeds, results, strict=True):
            for route, ((verdict, reason, _), taken) in result.items():
                tallies[route][verdict] += 1
                seconds[route] += taken
                if reason:
                    print(seed, route, verdict, "|", *reason[:200].split(), flush=True)
    report(tallies, seconds)
    faults = sum(tally[verdict] for tally in tallies.values() for verdict in trial.FAULTS)
    print(f"\n{len(seeds)} streams, {faults} faults, {time.perf_counter() - start:.0f} s")
    return faults > 0


if __name__ == "__main__":
    sys.exit(main())
