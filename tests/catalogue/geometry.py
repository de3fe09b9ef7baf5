"""Centres, ellipsoids and placement."""

import cvxpy as cp
import numpy as np

from tests.catalogue.registry import model


def polytope(seed, faces, dimension):
    """A and b of a bounded set A x <= b around the origin."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(faces, dimension)), rng.uniform(1, 3, faces)


@model("loop", "matrix")
def chebyshev_centre(spelling):
    """The largest ball in a polytope."""
    A, b = polytope(901, 80, 10)
    centre, radius = cp.Variable(10), cp.Variable()
    if spelling == "loop":
        rules = [A[i] @ centre + radius * np.linalg.norm(A[i]) <= b[i] for i in range(80)]
    else:
        rules = [A @ centre + radius * np.linalg.norm(A, axis=1) <= b]
    return cp.Problem(cp.Maximize(radius), rules)


@model("loop", "matrix")
def enclosing_ellipsoid(spelling):
    """The ellipsoid of least volume around a cloud of points."""
    points = np.random.default_rng(902).normal(size=(40, 3)) * [3, 1, 0.5] + 1
    A, b = cp.Variable((3, 3), PSD=True), cp.Variable(3)
    if spelling == "loop":
        rules = [cp.norm(A @ point + b) <= 1 for point in points]
    else:
        rules = [cp.norm(points @ A + cp.outer(np.ones(40), b), axis=1) <= 1]
    return cp.Problem(cp.Maximize(cp.log_det(A)), rules)


@model("loop", "matrix")
def inscribed_ellipsoid(spelling):
    """The ellipsoid of most volume in a polytope."""
    A, b = polytope(903, 30, 4)
    B, centre = cp.Variable((4, 4), PSD=True), cp.Variable(4)
    if spelling == "loop":
        rules = [cp.norm(B @ A[i]) + A[i] @ centre <= b[i] for i in range(30)]
    else:
        rules = [cp.norm(A @ B, axis=1) + A @ centre <= b]
    return cp.Problem(cp.Maximize(cp.log_det(B)), rules)


@model("terms", "stacked")
def facility_location(spelling):
    """Place five linked depots, each with eight customers, for the least weighted distance."""
    rng = np.random.default_rng(904)
    served = np.repeat(np.arange(5), 8)
    customers = rng.uniform(0, 10, size=(5, 2))[served] + rng.normal(size=(40, 2))
    loads = rng.uniform(0.5, 2, 40)
    X = cp.Variable((5, 2))
    if spelling == "terms":
        cost = sum(loads[k] * cp.norm(X[served[k]] - customers[k]) for k in range(40))
        cost += 3 * sum(cp.norm(X[i + 1] - X[i]) for i in range(4))
    else:
        links = cp.vstack([X[served] - customers, X[1:] - X[:-1]])
        cost = np.append(loads, np.full(4, 3)) @ cp.norm(links, axis=1)
    return cp.Problem(cp.Minimize(cost))


@model("terms", "vector")
def analytic_centre(spelling):
    """The point of a polytope with the largest product of slacks."""
    A, b = polytope(905, 60, 12)
    x = cp.Variable(12)
    if spelling == "terms":
        barrier = -sum(cp.log(b[i] - A[i] @ x) for i in range(60))
    else:
        barrier = -cp.sum(cp.log(b - A @ x))
    return cp.Problem(cp.Minimize(barrier))


@model()
def largest_box():
    """The box of most volume in a polytope, with sides along the axes."""
    A, b = polytope(906, 50, 6)
    low, high = cp.Variable(6), cp.Variable(6)
    inside = np.maximum(A, 0) @ high + np.minimum(A, 0) @ low <= b
    return cp.Problem(cp.Maximize(cp.geo_mean(high - low)), [inside])
