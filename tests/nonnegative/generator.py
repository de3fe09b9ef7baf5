"""Draw an ill-conditioned nonnegative least-squares problem from a seed."""

from typing import NamedTuple

import numpy as np

NOISES = (0, 1e-10, 1e-6, 1e-4, 1e-3, 1e-2)


class Problem(NamedTuple):
    """Minimize |K x - y|² over x >= 0. No entry of K is negative."""

    K: np.ndarray
    y: np.ndarray
    kind: str
    width: float  # the decades that the rates span, or the blur's standard deviation
    noise: float

    def __str__(self):
        rows, columns = self.K.shape
        return f"{self.kind} {rows}x{columns}, width {self.width:.3g}, noise {self.noise:g}"


def decays(rng, times, columns):
    """Exponential decays, on a grid of rates and at any rates within its range."""
    width = rng.uniform(2, 4)
    grid, sources = np.linspace(0, width, columns), rng.uniform(0, width, rng.integers(1, 5))
    return width, *(np.exp(-np.outer(times, 10 ** (at - 1))) for at in (grid, sources))


def blurs(rng, places, columns):
    """Gaussian bumps, on a grid of centers and at any centers within its range."""
    width = 10 ** rng.uniform(-1.5, -0.5)
    grid, sources = np.linspace(0, 1, columns), rng.random(rng.integers(1, 5))
    return width, *(np.exp(-(((places[:, None] - at) / width) ** 2) / 2) for at in (grid, sources))


def generate(seed):
    """Even seeds give decays, and odd ones blurs. In some, K fits the signal exactly."""
    rng, kernel = np.random.default_rng(seed), (decays, blurs)[seed % 2]
    rows, columns, noise = rng.integers(10, 61), rng.integers(10, 81), rng.choice(NOISES)
    width, K, sources = kernel(rng, np.linspace(0, 1, rows), columns)
    if rng.random() < 0.3:
        sources = K[:, rng.choice(columns, sources.shape[1], replace=False)]
    y = sources @ rng.uniform(0.5, 2, sources.shape[1]) + noise * rng.normal(size=rows)
    return Problem(K, y, kernel.__name__, width, noise)
