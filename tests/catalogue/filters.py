"""Filter design, smoothing, and the recovery of signals."""

import cvxpy as cp
import numpy as np
from scipy.linalg import convolution_matrix

from tests.catalogue.control import vehicle
from tests.catalogue.registry import model


@model("loop", "matrix")
def kalman_smoother(spelling, T=20):
    """Recover a vehicle's track of T steps from noisy positions."""
    rng, (A, B), C = np.random.default_rng(401), vehicle(0.1), np.eye(2, 4)
    state, y = np.zeros(4), np.zeros((2, T))
    for t in range(T):
        y[:, t] = C @ state + rng.normal(size=2)
        state = A @ state + B @ rng.normal(size=2)
    x, w, v = cp.Variable((4, T + 1)), cp.Variable((2, T)), cp.Variable((2, T))
    if spelling == "loop":
        rules = []
        for t in range(T):
            rules += [x[:, t + 1] == A @ x[:, t] + B @ w[:, t], y[:, t] == C @ x[:, t] + v[:, t]]
    else:
        rules = [x[:, 1:] == A @ x[:, :-1] + B @ w, y == C @ x[:, :-1] + v]
    return cp.Problem(cp.Minimize(cp.sum_squares(w) + cp.sum_squares(v)), rules)


@model("loop", "matrix")
def fir_lowpass(spelling):
    """The symmetric filter of 31 taps with the lowest stop band, given the pass band's ripple."""
    passing = np.cos(np.outer(np.linspace(0, 0.25 * np.pi, 30), np.arange(16)))
    stopping = np.cos(np.outer(np.linspace(0.35 * np.pi, np.pi, 80), np.arange(16)))
    h, level = cp.Variable(16), cp.Variable()
    if spelling == "loop":
        rules = [cp.abs(row @ h - 1) <= 0.03 for row in passing]
        rules += [cp.abs(row @ h) <= level for row in stopping]
    else:
        rules = [cp.abs(passing @ h - 1) <= 0.03, cp.abs(stopping @ h) <= level]
    return cp.Problem(cp.Minimize(level), rules)


@model()
def fractional_delay():
    """The filter whose complex response is uniformly nearest to a delay of 6.3 samples."""
    frequencies = np.linspace(0, 0.85 * np.pi, 100)
    response = np.exp(-1j * np.outer(frequencies, np.arange(16)))
    wanted = np.exp(-6.3j * frequencies)
    h = cp.Variable(16)
    miss = cp.vstack([response.real @ h - wanted.real, response.imag @ h - wanted.imag])
    return cp.Problem(cp.Minimize(cp.max(cp.norm(miss, axis=0))))


@model("diff", "slices")
def trend_filter(spelling):
    """A piecewise linear trend of a noisy series."""
    rng = np.random.default_rng(404)
    y = np.cumsum(np.repeat(rng.normal(scale=0.1, size=6), 50)) + 0.5 * rng.normal(size=300)
    x = cp.Variable(300)
    bends = cp.diff(x, 2) if spelling == "diff" else x[2:] - 2 * x[1:-1] + x[:-2]
    return cp.Problem(cp.Minimize(cp.sum_squares(x - y) / 2 + 20 * cp.norm1(bends)))


@model("tv", "terms")
def total_variation_denoising(spelling):
    """A piecewise constant signal from noisy readings."""
    rng = np.random.default_rng(405)
    y = np.repeat(rng.normal(size=6), 20) + 0.3 * rng.normal(size=120)
    x = cp.Variable(120)
    jumps = cp.tv(x) if spelling == "tv" else sum(cp.abs(x[i + 1] - x[i]) for i in range(119))
    return cp.Problem(cp.Minimize(cp.sum_squares(x - y) + 2 * jumps))


@model()
def basis_pursuit():
    """The sparsest spectrum, in the 1-norm, that explains a few samples of a signal."""
    rng = np.random.default_rng(406)
    A = np.cos(np.pi * np.outer(rng.choice(128, 40, replace=False) + 0.5, np.arange(128)) / 128)
    y = A[:, rng.choice(128, 6, replace=False)] @ rng.normal(size=6)
    x = cp.Variable(128)
    return cp.Problem(cp.Minimize(cp.norm1(x)), [A @ x == y])


@model("convolve", "matrix")
def deconvolution(spelling):
    """Nonnegative spikes from a blurred and noisy record."""
    rng, blur = np.random.default_rng(407), np.exp(-(np.arange(-7, 8) ** 2) / 8)
    spikes = rng.uniform(1, 3, 100) * (rng.random(100) < 0.08)
    y = np.convolve(blur, spikes) + 0.05 * rng.normal(size=114)
    x = cp.Variable(100, nonneg=True)
    record = cp.convolve(blur, x) if spelling == "convolve" else convolution_matrix(blur, 100) @ x
    return cp.Problem(cp.Minimize(cp.norm(record - y)))


@model()
def inpainting():
    """Fill the gaps of a 12 x 12 image with the least total variation."""
    rng, (rows, columns) = np.random.default_rng(408), np.indices((12, 12))
    image = (np.hypot(rows - 5, columns - 6) < 4) + 0.03 * columns + 0.05 * rng.random((12, 12))
    known = (rng.random((12, 12)) < 0.6).astype(float)
    U = cp.Variable((12, 12))
    return cp.Problem(cp.Minimize(cp.tv(U)), [cp.multiply(known, U) == known * image])


@model("loop", "slices")
def seasonal_decomposition(spelling):
    """Split eight years of monthly values into a smooth trend, a season and rare outliers."""
    rng, months = np.random.default_rng(409), np.arange(96)
    y = np.sqrt(months + 10) + np.tile(rng.normal(size=12), 8) + 0.2 * rng.standard_t(2, size=96)
    trend, season = cp.Variable(96), cp.Variable(96)
    if spelling == "loop":
        rules = [season[t + 12] == season[t] for t in range(84)]
    else:
        rules = [season[12:] == season[:-12]]
    cost = cp.sum(cp.huber(y - trend - season, 0.3)) + 100 * cp.sum_squares(cp.diff(trend, 2))
    return cp.Problem(cp.Minimize(cost), [*rules, cp.sum(season[:12]) == 0])
