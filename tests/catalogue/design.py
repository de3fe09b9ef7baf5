"""Experiment design: how to share a budget among candidate measurements."""

import cvxpy as cp
import numpy as np

from tests.catalogue.registry import model


def experiments(seed, spelling):
    """The information matrix of 30 candidates in 5 unknowns, and the rules of their shares."""
    V = np.random.default_rng(seed).normal(size=(30, 5))
    shares = cp.Variable(30, nonneg=True)
    if spelling == "terms":
        information = sum(shares[i] * np.outer(v, v) for i, v in enumerate(V))
    else:
        information = V.T @ cp.diag(shares) @ V
    return information, [cp.sum(shares) == 1]


@model("matrix-frac", "tr-inv")
def a_optimal_design(spelling):
    """The least total variance of the estimate."""
    information, rules = experiments(201, "matrix")
    if spelling == "matrix-frac":
        variance = sum(cp.matrix_frac(unit, information) for unit in np.eye(5))
    else:
        variance = cp.tr_inv(information)
    return cp.Problem(cp.Minimize(variance), rules)


@model("terms", "matrix")
def d_optimal_design(spelling):
    """The confidence ellipsoid of least volume."""
    information, rules = experiments(202, spelling)
    return cp.Problem(cp.Maximize(cp.log_det(information)), rules)


@model("terms", "matrix")
def e_optimal_design(spelling):
    """The confidence ellipsoid of least diameter."""
    information, rules = experiments(203, spelling)
    return cp.Problem(cp.Maximize(cp.lambda_min(information)), rules)
