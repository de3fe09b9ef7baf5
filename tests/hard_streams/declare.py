"""Write a planted stream in CVXPY, as a user would: in the user's units, with the data folded."""

import math

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from tests.hard_streams.stream import TAU

ATOMS = {
    "linear": cp.sum,
    "absolute": cp.norm1,
    "hinge": lambda r: cp.sum(cp.pos(r)),
    "quantile": lambda r: cp.sum(cp.maximum(TAU * r, (TAU - 1) * r)),
    "norm_inf": cp.norm_inf,
    "squares": cp.sum_squares,
    "squared_hinge": lambda r: cp.sum_squares(cp.pos(r)),
    "huber": lambda r: cp.sum(cp.huber(r)),
    "logistic": lambda r: cp.sum(cp.logistic(r)),
    "exp": lambda r: cp.sum(cp.exp(r)),
    "norm": cp.norm,
    "inverse": lambda r: cp.sum(cp.inv_pos(r)),
    "minus_log": lambda r: -cp.sum(cp.log(r)),
}


def data(stream, block):
    """The matrix and the vector for which the block's argument is A @ x - b."""
    A = block.A * np.reshape(block.unit, (-1, 1)) / stream.units
    return sp.csr_array(A) if stream.sparse else A, (block.A @ stream.center - block.c) * block.unit


def constraint(stream, block, x):
    A, b = data(stream, block)
    if block.kind == "zero":
        return A @ x == b
    if block.kind == "nonpos":
        return A @ x <= b
    if block.kind == "ball":
        return cp.norm(A[1:] @ x - b[1:]) <= -b[0]
    if block.kind == "squared_ball":
        return cp.sum_squares(A[1:] @ x - b[1:]) <= b[0] ** 2
    r = A @ x - b
    if block.kind == "soc":
        return cp.SOC(r[0], r[1:])
    return cp.reshape(r, (math.isqrt(len(b)),) * 2, order="C") >> 0


def loss(stream, task, x):
    parts = []
    for term in task.terms:
        A, b = data(stream, term)
        parts.append(term.weight * ATOMS[term.kind](A @ x - b))
    return task.scale * sum(parts[1:], parts[0])


def declare(stream):
    """The variable, the domain and the losses."""
    x = cp.Variable(len(stream.units), name="x")
    domain = [constraint(stream, block, x) for block in stream.domain]
    return x, domain, [loss(stream, task, x) for task in stream.tasks]
