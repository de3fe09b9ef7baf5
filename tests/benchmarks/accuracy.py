"""Errors on planted streams, beside the hand-written loop's: python -m tests.benchmarks.accuracy

Each stream has 30 unknowns and four tasks of rank 5 with 40 rows, and ends with ‖w − v‖², whose
answer is the projection of v. In a scaled stream each loss is multiplied by a random number from
1e-6 to 1e6. An error is the largest entry of the difference from the planted answer.
"""

import warnings

import cvxpy as cp
import numpy as np

import icl_opt as icl
from icl_opt.display import Table
from tests import planted
from tests.benchmarks.speed import loop

STREAMS = {kind: [kind] * 4 for kind in planted.KINDS} | {"mix": planted.KINDS[2:]}
SEEDS = 10


def errors(kinds, seed, scaled):
    rng, (truth, data) = np.random.default_rng([seed, 1]), planted.stream(kinds, seed)
    w, target = cp.Variable(30), rng.normal(size=30)
    losses = [*(planted.loss(kind, w, X, y) for kind, X, y in data), cp.sum_squares(w - target)]
    losses = [10 ** (scaled * rng.uniform(-6, 6)) * loss for loss in losses]
    answer, dim = planted.projection(truth, data, target)
    steps = icl.IdealLearner(w, on_conflict="ignore").learn_all(losses)
    assert steps[-2].dim == dim and not any(step.conflict for step in steps[:-1])
    ours = np.abs(w.value - answer).max()
    return ours, np.abs(w.value - answer).max() if loop(losses) else np.nan


def main():
    rows = []
    for name, kinds in STREAMS.items():
        for scaled in (False, True):
            ours, theirs = np.transpose([errors(kinds, seed, scaled) for seed in range(SEEDS)])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the loop may have failed on every stream
                summary = [f"{f(theirs):.0e}" for f in (np.nanmedian, np.nanmax)]
            rows.append([name, scaled, f"{ours.max():.0e}", *summary, np.isnan(theirs).sum()])
    header = ["losses", "scaled", "worst", "loop's median", "loop's worst", f"failed of {SEEDS}"]
    print(Table(header, rows).text())


if __name__ == "__main__":
    main()
