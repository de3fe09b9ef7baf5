"""Expressions and constraints that use every operation of the format, with awkward settings."""

import warnings
from fractions import Fraction

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import icl_opt as icl
from icl_opt.storage.operations import cvxpy_class

VALUES = [np.array([0.5, 1.5, 2.0]), np.array([[3.0, 1, 0.5], [1, 2, 0.25], [0.5, 0.25, 4]])]


def variables():
    return [cp.Variable(3, name="x"), cp.Variable((3, 3), name="X", symmetric=True)]


def everything(x, X):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # conv and NonPos are deprecated
        return _affine(x, X) | _curved(x, X) | _constraints(x, X)


def _affine(x, X):
    A, a = np.arange(6.0).reshape(2, 3), np.array([1.0, -2.0, 3.0])
    B = A @ X
    cube = cp.reshape(cp.vstack([B, 2 * B]), (2, 3, 2), order="C")
    return {
        "arithmetic": -(A @ x) / 3 + cp.multiply(a[:2], x[:2]) + 1,
        "sparse": sp.csr_array(A) @ x,
        "row against matrix": B + a,
        "kron": cp.kron(A, X),
        "conv": cp.conv(a, x),
        "convolve": cp.convolve(a, x),
        "sum": cp.sum(B, axis=1, keepdims=True),
        "sum over two axes": cp.sum(cube, axis=(0, 2)),
        "cumsum": cp.cumsum(B, axis=1),
        "trace": cp.trace(X),
        "reversed": B[::-1, -1],
        "numpy index": x[np.int64(1)],
        "mask": B[A > 1],
        "pairs": B[[1, 0, 1], [2, 2, 0]],
        "outer index": B[np.ix_([1, 0], [2, 0])],
        "new axis": x[None, :],
        "ellipsis": cube[..., 1],
        "by columns": cp.reshape(B, (3, 2), order="F"),
        "broadcast": cp.broadcast_to(x, (2, 3)),
        "transposed": B.T,
        "permuted": cp.transpose(cube, (2, 0, 1)),
        "hstack": cp.hstack([x, x[0]]),
        "concatenate": cp.concatenate([B, B], axis=1),
        "diag_vec": cp.diag(x, 1),
        "diag_mat": cp.diag(X, -1),
        "upper_tri": cp.upper_tri(X),
        **{name: cvxpy_class(name)(x) for name in ("real", "imag", "conj")},
        **{f"{name}_wrap": cvxpy_class(f"{name}_wrap")(x) for name in ("nonneg", "nonpos")},
        **{
            f"{name}_wrap": cvxpy_class(f"{name}_wrap")(X)
            for name in ("psd", "nsd", "symmetric", "hermitian", "skew_symmetric")
        },
    }


def _curved(x, X):
    B = np.arange(1.0, 7.0).reshape(2, 3) @ X
    entrywise = ("abs", "entr", "exp", "log", "log1p", "logistic", "xexp")
    spectral = ("lambda_max", "log_det", "normNuc", "sigma_max", "tr_inv", "von_neumann_entr")
    return {
        **{name: getattr(cp, name)(x) for name in entrywise},
        **{name: getattr(cp, name)(X) for name in spectral},
        "huber": cp.huber(x, 0.75),
        "kl_div": cp.kl_div(x, X[0]),
        "rel_entr": cp.rel_entr(x, X[0]),
        "maximum": cp.maximum(x, 1, X[0]),
        "minimum": cp.minimum(x, 1),
        "power": cp.power(x, 1.7, approx=False),
        "coarse power": cp.power(x, np.pi, max_denom=8),
        "cummax": cp.cummax(B, axis=1),
        "dotsort": cp.dotsort(x, [3, 1]),
        "geo_mean": cp.geo_mean(x, [0.3, 0.2, 0.6], approx=False),
        "geo_mean with a zero": cp.geo_mean(x, [Fraction(1, 3), 0, 2]),
        "geo_mean by rows": cp.geo_mean(B, axis=1),
        "log_sum_exp": cp.log_sum_exp(B, axis=0, keepdims=True),
        "max": cp.max(B, axis=1),
        "min": cp.min(B),
        "norm1": cp.norm1(B, axis=1, keepdims=True),
        "norm_inf": cp.norm_inf(B, axis=0, keepdims=True),
        "pnorm": cp.pnorm(x, 2.5, approx=False),
        "pnorm of a fraction": cp.pnorm(x, Fraction(7, 3)),
        "norm by rows": cp.norm(B, 2, axis=1),
        "quad_form": icl.Task(cp.quad_form(x, np.ones((3, 3)))).loss,
        "sum_squares": cp.sum_squares(B, axis=0),
        "sum_largest": cp.sum_largest(x, 1.5),
        "lambda_sum_largest": cp.lambda_sum_largest(X, 2),
        "matrix_frac": cp.matrix_frac(x, X),
        "quantum_rel_entr": cp.quantum_rel_entr(X, np.diag([1.0, 2, 3]), (2, 4)),
        "risk_sets": icl.families.cox(x, np.eye(3), [1, 2, 3], [1, 0, 1]).loss,
    }


def _constraints(x, X):
    return {
        "equality": X[0] == x,
        "inequality": X[:2] <= x,
        "zero": cp.Zero(x),
        "nonneg": cp.NonNeg(x),
        "nonpos": cp.NonPos(x),
        "psd": X >> 0,
        "soc": cp.SOC(x[:2], X[:2], axis=1),
        "exp_cone": cp.ExpCone(x, X[0], X[1]),
        "pow_cone_3d": cp.PowCone3D(x[0], x[1], x[2], 0.3),
        "pow_cone_3d_approx": cvxpy_class("PowCone3DApprox")(x, X[0], X[1], [0.25, 0.5, 0.75]),
        "pow_cone_nd": cp.PowConeND(X[:2], x[:2], np.tile([0.2, 0.3, 0.5], (2, 1)), axis=1),
        "rel_entr_cone_quad": cp.RelEntrConeQuad(x, X[0], X[1], 2, 3),
        "op_rel_entr_cone_quad": cp.OpRelEntrConeQuad(X, 2 * X, 3 * X, 2, 3),
        "rsoc": cp.RSOC(x[:2], x[1:], X[:2], axis=1),
    }
