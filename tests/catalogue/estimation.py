"""Regressions, maximum likelihood, and estimates of matrices."""

import cvxpy as cp
import numpy as np

from tests.catalogue.registry import model


def regression(seed, rows, columns, noise=0.5):
    """Features, and noisy targets that depend on the first five."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :5] @ rng.normal(size=5) + noise * rng.normal(size=rows)


@model("norm1", "sum-abs")
def lasso(spelling):
    """Sparse least squares with more features than rows."""
    X, y = regression(101, 60, 100)
    w = cp.Variable(100)
    penalty = cp.norm1(w) if spelling == "norm1" else cp.sum(cp.abs(w))
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) / 120 + 0.1 * penalty))


@model("terms", "vector")
def huber_regression(spelling):
    """A linear fit that resists a tenth of outliers."""
    X, y = regression(102, 80, 10)
    y[::10] += 15
    w, b = cp.Variable(10), cp.Variable()
    if spelling == "terms":
        loss = sum(cp.huber(row @ w + b - target) for row, target in zip(X, y, strict=True))
    else:
        loss = cp.sum(cp.huber(X @ w + b - y))
    return cp.Problem(cp.Minimize(loss))


@model("maximum", "abs")
def quantile_regression(spelling):
    """A linear fit of the 80% quantile."""
    X, y = regression(103, 200, 12)
    w, b = cp.Variable(12), cp.Variable()
    miss = y - X @ w - b
    if spelling == "maximum":
        pinball = cp.maximum(0.8 * miss, -0.2 * miss)
    else:
        pinball = 0.5 * cp.abs(miss) + 0.3 * miss
    return cp.Problem(cp.Minimize(cp.sum(pinball)))


@model("margins", "likelihood")
def logistic_regression(spelling):
    """A sparse linear classifier by penalized maximum likelihood."""
    X, scores = regression(104, 150, 20, noise=1.5)
    labels = (scores > 0).astype(float)
    w, b = cp.Variable(20), cp.Variable()
    logits = X @ w + b
    if spelling == "margins":
        loss = cp.sum(cp.logistic(cp.multiply(1 - 2 * labels, logits)))
    else:
        loss = cp.sum(cp.logistic(logits) - cp.multiply(labels, logits))
    return cp.Problem(cp.Minimize(loss / 150 + 0.02 * cp.norm1(w)))


@model("loop", "diff")
def isotonic_regression(spelling):
    """The nearest rising sequence to noisy readings."""
    y = np.log1p(np.arange(100)) + 0.4 * np.random.default_rng(105).normal(size=100)
    x = cp.Variable(100)
    rising = [x[i] <= x[i + 1] for i in range(99)] if spelling == "loop" else [cp.diff(x) >= 0]
    return cp.Problem(cp.Minimize(cp.sum_squares(x - y)), rising)


@model()
def poisson_regression():
    """The maximum likelihood of counts with a logarithmic link."""
    rng = np.random.default_rng(106)
    X = rng.normal(size=(150, 10))
    counts = rng.poisson(np.exp(1 + X @ rng.normal(scale=0.25, size=10)))
    w, b = cp.Variable(10), cp.Variable()
    log_rates = X @ w + b
    return cp.Problem(cp.Maximize(counts @ log_rates - cp.sum(cp.exp(log_rates))))


@model()
def robust_pca():
    """Split a 10 x 10 matrix into one of low rank and a sparse one."""
    rng = np.random.default_rng(107)
    M = rng.normal(size=(10, 2)) @ rng.normal(size=(2, 10))
    M += 5 * rng.normal(size=(10, 10)) * (rng.random((10, 10)) < 0.1)
    L, S = cp.Variable((10, 10)), cp.Variable((10, 10))
    cost = cp.normNuc(L) + cp.sum(cp.abs(S)) / np.sqrt(10)
    return cp.Problem(cp.Minimize(cost), [L + S == M])


@model("trace", "multiply")
def sparse_inverse_covariance(spelling):
    """The graphical lasso on samples of a chain of ten variables."""
    truth = np.eye(10) + 0.4 * (np.eye(10, k=1) + np.eye(10, k=-1))
    noise = np.random.default_rng(108).normal(size=(10, 200))
    C = np.cov(np.linalg.solve(np.linalg.cholesky(truth).T, noise))
    P = cp.Variable((10, 10), PSD=True)
    fit = cp.trace(C @ P) if spelling == "trace" else cp.sum(cp.multiply(C, P))
    return cp.Problem(cp.Maximize(cp.log_det(P) - fit - 0.1 * cp.sum(cp.abs(P))))


@model()
def matrix_completion():
    """The matrix of least nuclear norm that agrees with half of a table's entries."""
    rng = np.random.default_rng(109)
    M = rng.normal(size=(12, 2)) @ rng.normal(size=(2, 9))
    seen = np.nonzero(rng.random(M.shape) < 0.5)
    X = cp.Variable(M.shape)
    return cp.Problem(cp.Minimize(cp.normNuc(X)), [X[seen] == M[seen]])


@model()
def censored_regression():
    """Least squares where the highest targets are known only to exceed a limit."""
    X, y = regression(110, 120, 15)
    limit = np.quantile(y, 0.7)
    seen = y < limit
    w, hidden = cp.Variable(15), cp.Variable(int(np.sum(~seen)))
    loss = cp.sum_squares(X[seen] @ w - y[seen]) + cp.sum_squares(X[~seen] @ w - hidden)
    return cp.Problem(cp.Minimize(loss), [hidden >= limit])


@model("slices", "matrix")
def group_lasso(spelling):
    """Least squares that keeps or drops features in groups of five."""
    X, y = regression(111, 80, 50)
    w = cp.Variable(50)
    if spelling == "slices":
        penalty = sum(cp.norm(w[start : start + 5]) for start in range(0, 50, 5))
    else:
        penalty = cp.sum(cp.norm(cp.reshape(w, (10, 5), order="C"), axis=1))
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) / 2 + 12 * penalty))


@model()
def maximum_entropy():
    """The distribution of most entropy on a grid, given two moments and a bound on a tail."""
    grid = np.linspace(-2, 2, 120)
    sample = np.random.default_rng(112).normal(0.2, 0.7, size=50)
    p = cp.Variable(120, nonneg=True)
    rules = [
        cp.sum(p) == 1,
        grid @ p == np.mean(sample),
        grid**2 @ p <= np.mean(sample**2),
        cp.sum(p[grid > 1]) <= 0.05,
    ]
    return cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), rules)
