"""Judge many hard streams with planted answers: python -m tests.stress.hard_streams --help"""

import argparse
import collections
import contextlib
import functools
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.hard_streams import trial
from tests.hard_streams.generator import CHANCES, generate

VERDICTS = (*trial.SOUND, *trial.FAULTS)


def ring(*_):
    raise trial.Timeout("no answer in time")


def judged(seed, options):
    """A stream's outcome, its labels and its seconds. The alarm waits for a solver to return."""
    stream, start = generate(seed, options.without, options.largest), time.perf_counter()
    signal.signal(signal.SIGALRM, ring)
    signal.alarm(options.timeout)
    try:
        outcome = trial.run(stream)
    finally:
        signal.alarm(0)
    size = next(limit for limit in (3, 10, 50, 200, 10**9) if len(stream.units) <= limit)
    labels = [f"hardship {name}" for name in stream.hardships or ["none"]]
    labels += [f"kind {name}" for name in [*stream.kinds, stream.refusal] if name]
    labels += [f"entry {stream.entry}", f"size up to {size:3}", "all"]
    return outcome, labels, time.perf_counter() - start


def report(tallies):
    print(f"\n{'':26}{'streams':>8}", *(f"{verdict:>7}" for verdict in VERDICTS), sep="  ")
    for label, tally in sorted(tallies.items()):
        counts = (f"{tally[verdict]:{max(7, len(verdict))}}" for verdict in VERDICTS)
        print(f"{label:26}{tally.total():8}", *counts, sep="  ")
    tally = tallies["all"]
    share = (tally["exact"] + tally["refused rightly"]) / tally.total()
    print(f"\n{dict(tally.most_common())}\n{share:.2%} exact or refused rightly")


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", default=10_000, help="one past the last seed")
    parser.add_argument("-j", "--processes", type=int, default=1)
    parser.add_argument("--seed", type=int, help="describe and run one stream, with its traceback")
    parser.add_argument("--without", nargs="+", default=[], choices=CHANCES, metavar="HARDSHIP")
    parser.add_argument("--largest", type=int, default=200, help="the most unknowns")
    parser.add_argument("--timeout", type=int, default=30, help="seconds for a stream")
    return parser.parse_args()


def main():
    options = parse()
    if options.seed is not None:
        print(generate(options.seed, options.without, options.largest), flush=True)
        outcome, _, seconds = judged(options.seed, options)
        print(f"{outcome.trace}{outcome.verdict} in {seconds:.2f} s. {outcome.reason}")
        return outcome.verdict in trial.FAULTS
    seeds, start, times = range(options.first, options.stop), time.perf_counter(), {}
    tallies = collections.defaultdict(collections.Counter)
    with contextlib.ExitStack() as stack:
        many = options.processes > 1
        each = stack.enter_context(ProcessPoolExecutor(options.processes)).map if many else map
        results = each(functools.partial(judged, options=options), seeds)
        for seed, (outcome, labels, seconds) in zip(seeds, results, strict=True):
            times[seed] = round(seconds, 2)
            for label in labels:
                tallies[label][outcome.verdict] += 1
            if outcome.reason:
                print(seed, outcome.verdict, "|", *outcome.reason[:200].split(), flush=True)
    report(tallies)
    slowest = dict(collections.Counter(times).most_common(5))
    print(f"{time.perf_counter() - start:.0f} s; the slowest seeds: {slowest}")
    return any(tallies["all"][verdict] for verdict in trial.FAULTS)


if __name__ == "__main__":
    sys.exit(main())
