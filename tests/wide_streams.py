"""Streams of large tasks whose rows and columns depend on one another exactly, in unequal units.

Each task fixes the next hidden coordinates at planted values. All data are small whole numbers
times powers of two, so the planted answer is the true one. Tasks are large enough to be factored
and held as a basis, which those of tests/hard_streams seldom are.
"""

import itertools
import warnings

import cvxpy as cp
import numpy as np

import icl_opt as icl

LOSSES = {
    "squares": cp.sum_squares,
    "norm": lambda residual: cp.norm(cp.vec(residual, order="C")),
    "absolute": lambda residual: cp.sum(cp.abs(residual)),
    "huber": lambda residual: cp.sum(cp.huber(residual)),
    "logistic": lambda residual: cp.sum(cp.logistic(residual) + cp.logistic(-residual)),
}


def whole_numbers(rng, shape, density):
    return rng.integers(-1, 2, shape) * (rng.random(shape) < density)


def hidden_basis(rng, size):
    below = whole_numbers(rng, (size, size), rng.choice([0, 0.005, 0.02])) * np.tri(size, k=-1)
    return rng.permutation(np.eye(size) + below)


def mixture(rng, new, old):
    """Rows of full rank over `new` coordinates, which also hold the `old` ones before them."""
    density = rng.choice([0.1, 0.3, 1])
    rows = whole_numbers(rng, (int(new * rng.choice([1, 2, 5])), old + new), density)
    rows[:new, old:] += int(3 + 2 * np.sqrt(density * new)) * np.eye(new, dtype=int)
    return rows


def faults(seed):
    """What is wrong with the learner's answers on a stream, and whether all were exact."""
    rng = np.random.default_rng(seed)
    size, octaves = rng.choice([80, 160, 240]), rng.choice([0, 4, 8, 12, 16, 22, 30])
    shape = (size, 2) if rng.random() < 0.15 else (size,)
    units, basis = 2.0 ** rng.integers(-octaves, octaves + 1, size), hidden_basis(rng, size)
    truth = rng.integers(-4, 5, shape) / 2
    ends = [0, *sorted(rng.choice(np.arange(5, size - 5), 2, replace=False)), size]
    w = cp.Variable(shape)
    box = [cp.abs(basis[-3:] / units @ w - basis[-3:] @ truth) <= 1] if rng.random() < 0.2 else []
    learner, found = icl.IdealLearner(w, domain=box, on_conflict="ignore"), []
    for start, end in itertools.pairwise(ends):
        first = rng.choice([0, start])
        X = mixture(rng, end - start, start - first) @ basis[first:end]
        loss = LOSSES[rng.choice(list(LOSSES), p=[0.7, 0.06, 0.08, 0.08, 0.08])]
        with warnings.catch_warnings(action="ignore", category=icl.InexactWarning):
            step = learner.learn(loss(X / units @ w - X @ truth))
        point = (learner.point.T / units).T
        error = np.abs(basis[:end] @ (point - truth)).max() / max(1, np.abs(point).max())
        dim = (size - end) * truth[0].size
        if error > (1e-10 if step.exact else 1e-3):
            found.append(f"the point errs by {error:.1e} after {end} coordinates")
        if step.conflict or (step.exact and step.dim != dim):
            found.append(f"{step} should have no conflict and the dimension {dim}")
    return found, learner.solutions.exact
