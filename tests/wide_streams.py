"""Streams of large tasks whose rows and columns depend on one another exactly, in unequal units.

Each task fixes the next hidden coordinates at planted values. All data are small whole numbers
times powers of two, so the planted answer is the true one. Tasks are large enough to be factored
and held as a basis, which those of tests/hard_streams seldom are.
"""

import itertools
import warnings

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import icl_opt as icl

LOSSES = {
    "squares": cp.sum_squares,
    "norm": lambda residual: cp.norm(cp.vec(residual, order="C")),
    "absolute": lambda residual: cp.sum(cp.abs(residual) + cp.square(residual)),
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


def planted_task(rng, basis, truth, new, movable):
    """Rows and targets that fix the `new` coordinates, and whether they pull at a `movable` one.

    Pairs of equal rows may miss the truth on both sides, which moves no minimizer.
    """
    first = rng.choice([0, new.start])
    X = mixture(rng, len(new), new.start - first) @ basis[first : new.stop]
    if rng.random() < 0.25:
        X = X * 2.0 ** rng.integers(-6, 7, (len(X), 1))
    y, conflict = X @ truth, bool(movable and rng.random() < 0.2)
    if rng.random() < 0.3:
        misses = rng.integers(-1, 2, y.shape) / 2
        X, y = np.vstack([X, X]), np.concatenate([y + misses, y - misses])
    if conflict:
        old = basis[[rng.choice(movable)]]
        X, y = np.vstack([X, old]), np.concatenate([y, old @ truth + 1])
    return X, y, conflict


def faults(seed):
    """What is wrong with the learner's answers on a stream, and whether all were exact."""
    rng = np.random.default_rng(seed)
    size, octaves = rng.choice([80, 160, 240]), rng.choice([0, 4, 8, 12, 16, 22, 30])
    shape = (size, 2) if rng.random() < 0.15 else (size,)
    units, basis = 2.0 ** rng.integers(-octaves, octaves + 1, size), hidden_basis(rng, size)
    truth = rng.integers(-4, 5, shape) / 2 + rng.choice([0, 0, 0, 2**20])
    ends = [rng.choice([0, 0, 3]), *sorted(rng.choice(np.arange(5, size - 5), 2, False)), size]
    w, seen = cp.Variable(shape), basis / units
    domain = [cp.abs(seen[-3:] @ w - basis[-3:] @ truth) <= 1] if rng.random() < 0.2 else []
    domain += [seen[: ends[0]] @ w == basis[: ends[0]] @ truth] if ends[0] else []
    learner, found = icl.IdealLearner(w, domain=domain, on_conflict="ignore"), []
    for start, end in itertools.pairwise(ends):
        kind = rng.choice(list(LOSSES), p=[0.7, 0.06, 0.08, 0.08, 0.08])
        movable = range(ends[0], 0 if kind == "absolute" else start)  # kinks can resist a pull
        X, y, conflict = planted_task(rng, basis, truth, range(start, end), movable)
        X = sp.csr_array(X / units) if rng.random() < 0.15 else X / units
        with warnings.catch_warnings(action="ignore", category=icl.InexactWarning):
            step = learner.learn(LOSSES[kind](X @ w - y))
        point, dim = (learner.point.T / units).T, (size - end) * truth[0].size
        error = np.abs(basis[:end] @ (point - truth)).max() / max(1, np.abs(point).max())
        if error > (1e-10 if step.exact else 1e-3):
            found.append(f"the point errs by {error:.1e} after {end} coordinates")
        if step.conflict != conflict or (step.exact and step.dim != dim):
            found.append(f"{step} should have dim={dim}, conflict={conflict}")
    return found, learner.solutions.exact
