"""Planted streams that are computed twice: in float64, and in float32."""

import cvxpy as cp
import numpy as np
from scipy.special import expit, softmax

import icl_opt as icl
from icl_opt import families as F

SIZE, CLASSES = 30, 3
# For each family, the targets whose loss is least at the predictions z.
TARGETS = {
    "least_squares": lambda z: z,
    "huber": lambda z: z,
    "logistic": expit,
    "poisson": np.exp,
    "tweedie": np.exp,
    "softmax": lambda z: softmax(z, axis=1),
}


def arrays(name, dtype, seed=0, tasks=1, rows=40, rank=10, own=10):
    """The data of tasks of rank `own`, which together have this `rank`; and their common truth."""
    rng = np.random.default_rng(seed)
    span = (rng.normal(size=(rank, SIZE)) / np.sqrt(rank * SIZE)).astype(dtype)
    truth = rng.normal(size=(SIZE, CLASSES) if name == "softmax" else SIZE).astype(dtype)
    data = []
    for _ in range(tasks):
        mixture = (rng.normal(size=(own, rank)) / np.sqrt(own)).astype(dtype)
        X = rng.normal(size=(rows, own)).astype(dtype) @ (mixture @ span)
        data.append((X, TARGETS[name](X @ truth)))
    return data, truth


def variable(name):
    return cp.Variable((SIZE, CLASSES) if name == "softmax" else SIZE)


def declared(name, w, data):
    settings = {"power": 1.5} if name == "tweedie" else {}
    return [getattr(F, name)(w, X, y, **settings) for X, y in data]


def planted_dim(name, rank):
    return SIZE * CLASSES - rank * (CLASSES - 1) if name == "softmax" else SIZE - rank


def low_rank(rank=10):
    """A 200 × 30 matrix of this rank in float64, and targets that it does not fit."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(200, rank)) @ rng.normal(size=(rank, SIZE)), rng.normal(size=200)


def least(loss, constraints=(), **options):
    return icl.argmin(cp.Problem(cp.Minimize(loss), list(constraints)), **options)
