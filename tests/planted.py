"""Tasks with a planted answer: their minimizers are `truth + null(X)`, at a loss that is not 0."""

import cvxpy as cp
import numpy as np
from scipy.linalg import null_space, orth
from scipy.special import expit

KINDS = ("squares", "norm2", "huber", "absolute", "logistic", "poisson")


def low_rank(rng, rows, size, rank):
    return rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, size)) / np.sqrt(rank * size)


def targets(kind, rng, X, truth):
    """Targets for which the loss's derivative at `X @ truth` is orthogonal to the range of X."""
    z, basis = X @ truth, orth(X, rcond=1e-10)
    noise = rng.normal(size=len(X))
    noise -= basis @ (basis.T @ noise)
    noise = noise / np.abs(noise).max() if len(X) > basis.shape[1] else 0 * noise
    if kind in ("squares", "mean square", "norm2"):
        return z + noise
    if kind == "logistic":
        return expit(z) + 0.9 * noise * np.minimum(expit(z), expit(-z)).min()
    if kind == "poisson":
        return np.exp(z) + 0.9 * noise * np.exp(z).min()
    # The one row whose derivative is ±1 may lie anywhere on the linear part.
    outlier = noise * (np.abs(noise) == 1) * 3
    return z + outlier + (noise if kind == "huber" else 0)


def loss(kind, w, X, y):
    z = X @ w
    return {
        "squares": lambda: cp.sum_squares(z - y),
        "mean square": lambda: cp.mean(cp.square(y - z)),
        "norm2": lambda: cp.norm(z - y),
        "huber": lambda: cp.sum(cp.huber(z - y)),
        "absolute": lambda: cp.norm1(z - y),
        "logistic": lambda: cp.sum(cp.logistic(z)) - y @ z,
        "poisson": lambda: cp.sum(cp.exp(z)) - y @ z,
    }[kind]()


def stream(kinds, seed=0, size=30, rows=40, rank=5):
    """The planted point, and `(kind, X, y)` for each task."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=size)
    matrices = [low_rank(rng, rows, size, rank) for _ in kinds]
    return truth, [(k, X, targets(k, rng, X, truth)) for k, X in zip(kinds, matrices, strict=True)]


def projection(truth, data, point):
    """The point nearest to `point` among the common minimizers, and their dimension."""
    null = null_space(np.vstack([X for _, X, _ in data]), rcond=1e-10)
    return truth + null @ (null.T @ (point - truth)), null.shape[1]


# The ready families of a vector w that need no more than X and y.
SCALAR = [
    "absolute",
    "hinge",
    "huber",
    "least_squares",
    "logistic",
    "poisson",
    "quantile",
    "squared_hinge",
]
