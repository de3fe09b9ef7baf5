"""Damage the sample state files at random, and load them. Only `StateFileError` may come out.

python -m tests.stress.fuzz_state_files [--cases 20000] [--seed 0]

Damage behind a recomputed checksum may give another valid state. That must then print, and save.
"""

import argparse
import copy
import functools
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import icl_opt as icl
from icl_opt.storage.document import VERSION
from icl_opt.storage.operations import OPERATIONS
from tests.storage import forge, samples

SAMPLES = [(name, version) for version in range(1, VERSION + 1) for name in samples.names(version)]
ODD = [
    *(None, True, False, "", "nan", "inf", "-inf", "a0", "header", [], {}, [[]], [None], {"": 0}),
    *(-1, 0, 1, 2, 3, 7, 10**5, 10**9, 2**63, 10**400, 0.5, -0.5, 1e308, 5e-324, float("nan")),
    *([10**9], [10**5, 10**5], [0], [1] * 70, [-1, 2], [0, 10**18]),
]


@functools.cache
def _sample(sample):
    return samples.file(*sample).read_bytes(), *forge.unpack(samples.file(*sample))


def _places(parent):
    """Every (container, key) of a JSON value."""
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


def _bytes(rng, name):
    data = bytearray(_sample(name)[0])
    for _ in range(rng.choice((1, 1, 2, 8))):
        at, width = rng.randrange(len(data)), rng.choice((1, 1, 2, 4, 8))
        data[at : at + width] = rng.choice(
            (rng.randbytes(width), b"\xff" * width, b"9" * width, b"", rng.randbytes(2 * width))
        )
    return bytes(data if rng.random() < 0.9 else data[: rng.randrange(len(data))])


def _header(rng, name):
    header, arrays = copy.deepcopy(_sample(name)[1]), _sample(name)[2]
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        places = list(_places(header))
        (parent, key), (donor, other) = rng.choice(places), rng.choice(places)
        move = rng.random()
        if move < 0.1:
            del parent[key]
        elif move < 0.2 and isinstance(parent, list):
            parent.insert(key, copy.deepcopy(parent[key]))
        elif move < 0.6 and key == "op":
            parent[key] = rng.choice(list(OPERATIONS))
        elif move < 0.6 and type(parent[key]) is int:
            parent[key] += rng.choice((-2, -1, 1, 2))
        else:
            parent[key] = copy.deepcopy(donor[other] if move < 0.3 else rng.choice(ODD))
    return forge.packed(header, arrays)


def _array(rng, name):
    _, header, arrays = _sample(name)
    arrays = dict(arrays)
    key = rng.choice(list(arrays))
    array = arrays.pop(key)
    odd = (np.nan, np.inf, -np.inf, 1e308, -1.0) if array.dtype == float else (-1, 99, 2**31 - 1)
    spoiled = array.copy()
    if array.size:
        spoiled.flat[rng.randrange(array.size)] = rng.choice(odd)
    kind = rng.choice((bool, np.uint8, np.int64, np.float32, complex, ">f8", "U3", object))
    options = [spoiled, spoiled, array.T, array.ravel(), array[None], np.repeat(array, 2)]
    options += [array.ravel()[1:], np.nan_to_num(array, posinf=0, neginf=0).astype(kind), None]
    changed = rng.choice([*options, rng.choice(list(_sample(name)[2].values()))])
    return forge.packed(header, arrays if changed is None else arrays | {key: changed})


DAMAGE = {
    "bytes": _bytes,
    "bytes, resealed": lambda rng, name: forge.sealed(_bytes(rng, name)),
    "header, resealed": _header,
    "array, resealed": _array,
}


def _try(name, path):
    try:
        state = samples.load(name, path)
    except icl.StateFileError as error:
        if isinstance(error.__cause__, MemoryError):
            raise
        return "refused"
    repr(state), str(getattr(state, "history", "")), getattr(state, "point", None)
    state.save(path)
    return "loaded"


def run(cases, seed, folder):
    """The count of each (damage, outcome), and a line for each fault."""
    counts, faults, path = Counter(), [], Path(folder) / "state"
    for case in range(cases):
        rng = random.Random(f"{seed} {case}")
        name, damage = rng.choice(SAMPLES), rng.choices(list(DAMAGE), (1, 2, 5, 2))[0]
        data = DAMAGE[damage](rng, name)
        forge.put(path, data)
        start = time.process_time()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                outcome = _try(name[0], path)
            if outcome == "loaded" and damage == "bytes" and data != _sample(name)[0]:
                raise AssertionError("the checksum missed it")
            if time.process_time() - start > 5:
                raise AssertionError("it took more than 5 s")
        except Exception as error:
            outcome = "fault"
            faults.append(f"case {case}, {name}, {damage}: {error!r}")
        counts[damage, outcome] += 1
    return counts, faults


def main():
    import resource  # not on Windows, where the quick test runs too

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # A huge allocation must fail even if its pages are never touched.
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    with tempfile.TemporaryDirectory() as folder:
        counts, faults = run(options.cases, options.seed, folder)
    outcomes = ("refused", "loaded", "fault")
    print(f"{'damage':18}", *(f"{outcome:>8}" for outcome in outcomes))
    for damage in DAMAGE:
        print(f"{damage:18}", *(f"{counts[damage, outcome]:8}" for outcome in outcomes))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory: {peak / (2**20 if sys.platform == 'darwin' else 2**10):.0f} MiB")
    print(*faults, sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
