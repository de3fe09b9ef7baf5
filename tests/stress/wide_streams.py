"""Judge streams of large tasks with dependent data: python -m tests.stress.wide_streams --help"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.wide_streams import faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, nargs="?", default=0)
    parser.add_argument("stop", type=int, nargs="?", default=500)
    parser.add_argument("-j", "--jobs", type=int, default=1)
    options = parser.parse_args()
    seeds, wrong, exact = range(options.start, options.stop), 0, 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, (found, is_exact) in zip(seeds, pool.map(faults, seeds), strict=True):
            wrong, exact = wrong + bool(found), exact + is_exact
            if found or not is_exact:
                print(seed, "; ".join(found) or "inexact", flush=True)
    print(f"{len(seeds)} streams: {exact} exact, {wrong} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
