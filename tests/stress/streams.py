"""The properties of tests/streams.py on many streams: python -m tests.stress.streams [N [FIRST]]"""

import collections
import sys
import tempfile
import traceback
from pathlib import Path

from tests.streams import Spec, check


def main(count=5000, first=0):
    tally = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            spec = Spec.random(seed)
            try:
                verdict, message = check(spec, Path(folder) / "state.npz")
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                places = [
                    f"{f.name}:{f.lineno}" for f in frames if "site-packages" not in f.filename
                ]
                verdict, message = "WRONG", f"{places[2:]} {' '.join(repr(error).split())[:200]}"
            tally[verdict] += 1
            if message:
                print(verdict, spec, message, flush=True)
    print(dict(tally))
    return bool(tally["WRONG"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
