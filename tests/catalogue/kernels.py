"""Kernel methods, with Gaussian kernels."""

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

from tests.catalogue.registry import model


def gram(X, Y):
    return np.exp(-cdist(X, Y, "sqeuclidean") / 2)


def sample(seed, count, features):
    """The kernel matrix of random points, and a noisy smooth function of them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, features))
    return gram(X, X), np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=count)


def squared_norm(spelling, weights, K):
    """The squared norm of the function that has these weights."""
    if spelling == "quad-form":
        return cp.quad_form(weights, cp.psd_wrap(K))
    values, vectors = np.linalg.eigh(K)
    return cp.sum_squares((vectors * np.sqrt(np.maximum(values, 0))).T @ weights)


@model("quad-form", "root")
def kernel_ridge(spelling):
    """Least squares with a penalty on the function's norm."""
    K, y = sample(701, 60, 3)
    a = cp.Variable(60)
    return cp.Problem(cp.Minimize(cp.sum_squares(K @ a - y) + 0.1 * squared_norm(spelling, a, K)))


@model("quad-form", "root")
def svm_dual(spelling):
    """The dual of a support vector machine with a soft margin."""
    K, scores = sample(702, 100, 2)
    labels = np.sign(scores)
    a = cp.Variable(100)
    gain = cp.sum(a) - squared_norm(spelling, cp.multiply(labels, a), K) / 2
    return cp.Problem(cp.Maximize(gain), [a >= 0, a <= 5, labels @ a == 0])


@model()
def kernel_logistic_regression():
    """The logistic loss with a penalty on the function's norm."""
    K, scores = sample(703, 60, 3)
    a, b = cp.Variable(60), cp.Variable()
    loss = cp.sum(cp.logistic(-cp.multiply(np.sign(scores), K @ a + b)))
    return cp.Problem(cp.Minimize(loss + 0.1 * squared_norm("quad-form", a, K)))


@model()
def support_vector_regression():
    """The dual of a regression that ignores errors within a tube."""
    K, y = sample(704, 80, 3)
    up, down = cp.Variable(80, nonneg=True), cp.Variable(80, nonneg=True)
    cost = squared_norm("quad-form", up - down, K) / 2 + 0.2 * cp.sum(up + down) - y @ (up - down)
    return cp.Problem(cp.Minimize(cost), [cp.sum(up - down) == 0, up <= 2, down <= 2])


@model()
def mmd_weights():
    """Weights that bring one sample nearest to another, in maximum mean discrepancy."""
    rng = np.random.default_rng(705)
    source, target = rng.normal(size=(80, 2)), rng.normal(0.5, 0.7, size=(120, 2))
    w = cp.Variable(80, nonneg=True)
    overlap = gram(source, target).mean(axis=1) @ w
    cost = squared_norm("quad-form", w, gram(source, source)) - 2 * overlap
    return cp.Problem(cp.Minimize(cost), [cp.sum(w) == 1])


@model("quad-form", "root")
def one_class_svm(spelling):
    """The dual of a machine that leaves a fifth of the points outside its boundary."""
    K, _ = sample(706, 90, 3)
    a = cp.Variable(90)
    rules = [a >= 0, a <= 1 / 18, cp.sum(a) == 1]
    return cp.Problem(cp.Minimize(squared_norm(spelling, a, K) / 2), rules)
