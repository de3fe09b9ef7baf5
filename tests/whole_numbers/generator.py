"""Draw a stream of regressions on small, sparse whole numbers from a seed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tests.whole_numbers import exact


class Task(NamedTuple):
    X: np.ndarray
    Y: np.ndarray  # a column for each output


@dataclass
class Stream:
    """The tasks, and how a user writes them.

    Attributes:
        probe: A further row, whose bounds are asked for.
        loss: "squared" or "absolute". Absolute losses can all be 0 at once.
        mean: Whether a task comes from a family, which takes the mean, or is written as a sum.
        sparse: Whether X is given as a sparse matrix.
        intercept: Whether the last column is all ones, and so an estimator's intercept.
        pause: The number of tasks before the state is saved and loaded.
    """

    tasks: list[Task]
    probe: np.ndarray
    loss: str = "squared"
    mean: bool = False
    sparse: bool = False
    intercept: bool = False
    pause: int = 1

    @property
    def shape(self):
        """The numbers of columns and of outputs."""
        return self.tasks[0].X.shape[1], self.tasks[0].Y.shape[1]

    def __str__(self):
        settings = ", ".join(f"{k}={v}" for k, v in vars(self).items() if k != "tasks")
        data = [(X, Y if self.shape[1] > 1 else Y[:, 0]) for X, Y in self.tasks]
        return "\n".join([settings, *(f"X = {X.tolist()}, y = {y.tolist()}" for X, y in data)])


def numbers(rng, shape, density):
    """Entries from -3 to 3, of which that share is not 0."""
    return rng.choice([-3, -2, -1, -1, 1, 1, 2, 3], shape) * (rng.random(shape) < density)


def row(rng, pool, size, density, novelty):
    """A zero row, a new row, or a copy or a combination of those in the pool."""
    pool = [other for other in pool if other.any()]
    if rng.random() < 0.08:
        return np.zeros(size, dtype=int)
    if not pool or rng.random() < novelty:
        new = numbers(rng, size, density)
        new[rng.integers(size)] = numbers(rng, (), 1)
        return new
    first, second = (pool[i] for i in rng.integers(len(pool), size=2))
    choices = [first, -first, 2 * first, first + second, first - second]
    chosen = choices[rng.integers(len(choices))]
    return chosen if 0 < np.abs(chosen).max() <= 4 else first


def misfit(rng, X, outputs):
    """Small whole columns that are orthogonal to those of X, and so move no minimizer."""
    found = [v * math.lcm(*(x.denominator for x in v)) for v in exact.kernel(X.T)]
    small = np.array([v for v in found if max(abs(v)) <= 9], dtype=int).reshape(-1, len(X))
    return small.T @ rng.integers(-1, 2, (len(small), outputs))


def generate(seed):
    rng = np.random.default_rng(seed)
    size, count, outputs = rng.integers(2, 7), rng.integers(1, 5), 1 + (rng.random() < 0.15)
    absolute, mean, sparse, intercept = (rng.random(4) < [0.12, 0.5, 0.15, 0.1]).tolist()
    density, novelty = rng.choice([0.15, 0.35, 0.6]), rng.choice([0.15, 0.4, 0.8])
    quarrelsome = not absolute and rng.random() < 0.3
    used, truth = rng.random(size) < 0.9, numbers(rng, (size, outputs), 0.6)
    pool, tasks = [], []
    for _ in range(count):
        rows = rng.integers(1, 10 if rng.random() < 0.6 else size + 1)
        if rng.random() < 0.3:  # Otherwise the task draws on the earlier tasks' rows too.
            pool = []
        for _ in range(rows):
            pool.append(row(rng, pool, size, density, novelty) * used)
        X = np.array(pool[-rows:])
        if intercept:
            X[:, -1] = 1
        Y = X @ truth
        if not absolute and rng.random() < 0.3:
            Y += misfit(rng, X, outputs)
        if quarrelsome and rng.random() < 0.6:
            Y += numbers(rng, Y.shape, 0.5)
        tasks.append(Task(X, Y))
    loss, pause = "absolute" if absolute else "squared", int(rng.integers(1, max(count, 2)))
    return Stream(tasks, numbers(rng, size, 0.6), loss, mean, sparse, intercept, pause)
