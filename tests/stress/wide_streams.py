"""Judge streams of large tasks with dependent data: python -m tests.stress.wide_streams --help"""

import argparse
import collections
import sys
from concurrent.futures import ProcessPoolExecutor

import icl_opt as icl
from tests.wide_streams import faults


def verdict(seed):
    try:
        found, is_exact = faults(seed)
    except icl.SolverError as error:
        return "SolverError", str(error)
    return "wrong" if found else "exact" if is_exact else "inexact", "; ".join(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, nargs="?", default=0)
    parser.add_argument("stop", type=int, nargs="?", default=500)
    parser.add_argument("-j", "--jobs", type=int, default=1)
    options = parser.parse_args()
    seeds, counts = range(options.start, options.stop), collections.Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, (name, reason) in zip(seeds, pool.map(verdict, seeds), strict=True):
            counts[name] += 1
            if name != "exact":
                print(seed, name, reason, flush=True)
    print(dict(counts))
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
