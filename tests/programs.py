"""The public linear and quadratic programs, and reference answers that owe nothing to icl-opt."""

import functools
import gzip
import json
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog


@dataclass(frozen=True, eq=False)
class Program:
    P: sp.csr_array | None
    q: np.ndarray
    r: float
    A: sp.csr_array
    lower: np.ndarray
    upper: np.ndarray
    optimum: float
    dim: int | None
    digits: int

    def cost(self, x):
        linear = self.q @ x + self.r
        return linear if self.P is None else linear + cp.quad_form(x, self.P) / 2

    def assert_optimal(self, x):
        assert self.cost(cp.Constant(x)).value == pytest.approx(self.optimum, rel=1e-8, abs=1e-8)
        violation = np.maximum(self.lower - self.A @ x, self.A @ x - self.upper)
        assert (violation <= 1e-9 + 1e-11 * (abs(self.A) @ np.abs(x))).all()


def matrix(entries):
    return sp.csr_array((entries["value"], (entries["row"], entries["col"])), entries["shape"])


@functools.cache
def read(path):
    text = path.read_bytes()
    data = json.loads(gzip.decompress(text) if path.suffix == ".gz" else text)
    return Program(
        P=matrix(data["P"]) if "P" in data else None,
        q=np.array(data["q"], dtype=float),
        r=data["r"],
        A=matrix(data["A"]),
        lower=np.array([-np.inf if end is None else end for end in data["lower"]]),
        upper=np.array([np.inf if end is None else end for end in data["upper"]]),
        optimum=data["optimum"],
        dim=data.get("dim"),
        digits=data.get("digits", 9),
    )


@functools.cache
def dimension(program):
    """The dimension of a small program's solutions, from Clarabel and one linear program a row.

    The solutions are the feasible points that share P x and q x with any one of them (Mangasarian
    1988). Their affine hull adds the inequalities that none of them leaves slack.
    """
    A, x = program.A.toarray(), cp.Variable(len(program.q))
    fixed = program.lower == program.upper
    E, e = A[fixed], program.lower[fixed]
    G, h = np.vstack([A, -A]), np.r_[program.upper, -program.lower]
    kept = np.isfinite(h) & ~np.tile(fixed, 2)
    G, h = G[kept], h[kept]
    problem = cp.Problem(cp.Minimize(program.cost(x)), [E @ x == e] + [G @ x <= h] * bool(len(h)))
    problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11)
    shared = np.vstack([program.q] if program.P is None else [program.q, program.P.toarray()])
    rows = np.vstack([G, shared, -shared])
    limits = np.r_[h, shared @ x.value + 1e-8, 1e-8 - shared @ x.value]
    window = np.c_[x.value - 1, x.value + 1]
    slacks = h - [linprog(row, rows, limits, E, e, window).fun for row in G]
    assert not ((slacks > 1e-5) & (slacks < 1e-2)).any(), "the reference cannot tell"
    return x.size - np.linalg.matrix_rank(np.vstack([E, shared, G[slacks <= 1e-5]]))
