"""Semidefinite relaxations and matrix inequalities."""

import cvxpy as cp
import numpy as np

from tests.catalogue.registry import model


def graph(seed, nodes, density):
    """The edges of a ring with random chords, and their incidence matrix."""
    chords = np.triu(np.random.default_rng(seed).random((nodes, nodes)) < density, 1)
    edges = np.argwhere(chords + np.eye(nodes, k=1) + np.eye(nodes, k=nodes - 1))
    return edges, np.eye(nodes)[:, edges[:, 0]] - np.eye(nodes)[:, edges[:, 1]]


@model("loop", "matrix")
def max_cut(spelling):
    """The relaxation of a graph's largest cut."""
    edges, incidence = graph(801, 15, 0.3)
    X = cp.Variable((15, 15), PSD=True)
    if spelling == "loop":
        cut, rules = sum(1 - X[i, j] for i, j in edges) / 2, [X[i, i] == 1 for i in range(15)]
    else:
        cut, rules = cp.trace(incidence @ incidence.T @ X) / 4, [cp.diag(X) == 1]
    return cp.Problem(cp.Maximize(cut), rules)


@model("loop", "indices")
def lovasz_theta(spelling):
    """Lovász's bound on a graph's largest independent set."""
    edges, _ = graph(802, 12, 0.25)
    X = cp.Variable((12, 12), symmetric=True)
    if spelling == "loop":
        rules = [X[i, j] == 0 for i, j in edges]
    else:
        rules = [X[edges[:, 0], edges[:, 1]] == 0]
    return cp.Problem(cp.Maximize(cp.sum(X)), [X >> 0, cp.trace(X) == 1, *rules])


@model()
def sparse_pca():
    """The relaxation of a sparse direction of most variance."""
    rng = np.random.default_rng(803)
    samples = rng.normal(size=(60, 12)) + np.outer(rng.normal(size=60), np.arange(12) < 4)
    X = cp.Variable((12, 12), PSD=True)
    gain = cp.trace(np.cov(samples.T) @ X) - 0.3 * cp.sum(cp.abs(X))
    return cp.Problem(cp.Maximize(gain), [cp.trace(X) == 1])


@model("frobenius", "squares")
def nearest_correlation(spelling):
    """The correlation matrix nearest to an indefinite estimate."""
    upper = np.triu(np.random.default_rng(804).uniform(-0.8, 0.8, size=(12, 12)), 1)
    X = cp.Variable((12, 12), symmetric=True)
    miss = X - (upper + upper.T + np.eye(12))
    distance = cp.norm(miss, "fro") if spelling == "frobenius" else cp.sum_squares(miss)
    return cp.Problem(cp.Minimize(distance), [X >> 0, cp.diag(X) == 1])


@model()
def sum_of_squares():
    """The most that can be taken from a polynomial of degree ten, and leave a sum of squares."""
    coefficients = np.append(np.random.default_rng(805).normal(size=10), 1)
    Q, bound = cp.Variable((6, 6), PSD=True), cp.Variable()
    rules = [Q[0, 0] == coefficients[0] - bound]
    for k in range(1, 11):
        rules.append(sum(Q[i, k - i] for i in range(6) if 0 <= k - i < 6) == coefficients[k])
    return cp.Problem(cp.Maximize(bound), rules)


@model()
def diagonal_preconditioner():
    """The diagonal scaling that gives a positive definite matrix the least condition number."""
    rng = np.random.default_rng(806)
    A = np.cov((rng.normal(size=(30, 10)) * rng.uniform(0.5, 3, 10)).T)
    d, condition = cp.Variable(10), cp.Variable()
    return cp.Problem(cp.Minimize(condition), [cp.diag(d) >> A, cp.diag(d) << condition * A])


@model()
def fastest_mixing_chain():
    """The symmetric random walk on a graph that forgets its start soonest."""
    _, incidence = graph(807, 10, 0.2)
    apart = np.nonzero(np.triu(incidence @ incidence.T == 0))
    P = cp.Variable((10, 10), symmetric=True)
    rules = [P >= 0, cp.sum(P, axis=1) == 1, P[apart] == 0]
    return cp.Problem(cp.Minimize(cp.sigma_max(P - 1 / 10)), rules)


@model()
def common_lyapunov():
    """The quadratic Lyapunov function of least trace that three systems share."""
    rng = np.random.default_rng(808)
    nominal = 0.5 * rng.normal(size=(6, 6)) - 1.5 * np.eye(6)
    systems = nominal + 0.15 * rng.normal(size=(3, 6, 6))
    P = cp.Variable((6, 6), symmetric=True)
    rules = [A.T @ P + P @ A << -np.eye(6) for A in systems]
    return cp.Problem(cp.Minimize(cp.trace(P)), [P >> 0, *rules])


@model()
def h_infinity_norm():
    """The squared peak gain of a stable system, by the bounded real lemma."""
    rng = np.random.default_rng(809)
    A, B, C = rng.normal(size=(6, 6)), rng.normal(size=(6, 2)), rng.normal(size=(2, 6))
    A -= (np.max(np.linalg.eigvals(A).real) + 1) * np.eye(6)
    P, gain = cp.Variable((6, 6), PSD=True), cp.Variable()
    block = cp.bmat([[A.T @ P + P @ A + C.T @ C, P @ B], [B.T @ P, -gain * np.eye(2)]])
    return cp.Problem(cp.Minimize(gain), [block << 0])
