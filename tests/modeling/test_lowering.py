"""The lowered arrays must have the values that CVXPY itself gives the expression."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import icl_opt as icl
from icl_opt.modeling.lowering.trees import as_array

rng = np.random.default_rng(0)
w, W, b, t, T = (cp.Variable(shape) for shape in (4, (4, 3), 3, (), (2, 3, 4)))
X, Y, S, y = (rng.normal(size=shape) for shape in ((5, 4), (5, 3), (3, 3), 5))
VARIABLES = [w, W, b, t, T]


def plain_minimum(loss, constraints):
    for variable in loss.variables():  # CVXPY's sum_largest trips over a value from before
        variable.value = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cp.Problem(cp.Minimize(loss), constraints).solve("CLARABEL")


AFFINE = {
    "product": lambda: X @ w - y,
    "sparse product": lambda: sp.csr_array(X) @ W,
    "sparse on the right": lambda: W.T @ sp.csc_array(X.T),
    "vector on the left": lambda: w @ X.T + t,
    "row times matrix": lambda: X[0] @ W + W[0] @ S,
    "matrix times vector": lambda: W @ S[0] + b @ S[0],
    "intercepts": lambda: X @ W + b - Y,
    "row of intercepts": lambda: X @ W + cp.reshape(b, (1, 3), order="C"),
    "both sides": lambda: X @ (2 * W) @ S / 3,
    "chained": lambda: Y.T @ (X @ W[::-1] - Y),
    "weights by row": lambda: cp.multiply(y[:, None], X @ W),
    "weights by column": lambda: cp.multiply(X @ W, S[0]) / Y,
    "sparse weights": lambda: cp.multiply(sp.csr_array(np.triu(Y)), X @ W) + Y,
    "indices": lambda: W[[0, 2, 2], 1] + W[1:, 0] + (X @ W)[-1],
    "mask": lambda: (X @ W)[Y > 0],
    "orders": lambda: cp.reshape(W, (2, 6), order="F") + cp.reshape(W, (2, 6), order="C"),
    "sums": lambda: cp.sum(X @ W, axis=0) + cp.sum(W) + cp.mean(W, axis=0, keepdims=True),
    "long sums": lambda: cp.sum(np.tile(X, (20, 1)) @ W + b, axis=0),
    "stacks": lambda: cp.vstack([cp.hstack([b, t]), w, np.ones(4), W.T]),
    "blocks": lambda: cp.bmat([[W, W], [X @ W, Y]]),
    "diagonals": lambda: cp.diag(b) + cp.diag(cp.diag(W[:3], 1), -1) + cp.trace(W[1:]),
    "triangle": lambda: cp.upper_tri(W[:3]),
    "differences": lambda: cp.diff(W, 2, axis=0) + cp.cumsum(W, axis=0)[2:],
    "kron": lambda: cp.kron(S, W) + cp.kron(W, S),
    "convolve": lambda: cp.convolve(y, w),
    "outer": lambda: cp.outer(y, b) + cp.vdot(w, X[0]),
    "einsum": lambda: cp.einsum("ij,jk->ki", X, W),
    "three axes": lambda: cp.sum(cp.transpose(T, (2, 0, 1)), axis=1) + W + cp.sum(T, axis=(0, 2)),
    "batched": lambda: T @ X.T,
    "zeroth power": lambda: w**0 + w**1 + cp.exp(np.ones(4)),
}


@pytest.mark.parametrize("name", AFFINE)
def test_affine_expressions_keep_their_values(name):
    values = [np.random.default_rng(1).normal(size=v.shape) for v in VARIABLES]
    distance = sum(cp.sum_squares(v - x) for v, x in zip(VARIABLES, values, strict=True))
    point = icl.argmin(cp.Problem(cp.Minimize(distance)))
    expression = AFFINE[name]()
    expected = as_array(expression.value).reshape(expression.shape)
    for bound in point.bounds(expression):
        np.testing.assert_allclose(bound, expected, atol=1e-12)
    # The same rows as the argument of an atom, where their columns may be shared.
    fit = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(expression - expected))))
    assert fit.values[0] < 1e-24
    np.testing.assert_allclose(as_array(expression.value).ravel(), expected.ravel(), atol=1e-11)


Z, r = W - X[:4, :3], X @ w - y
square = W[:3] + W[:3].T
CONVEX = {
    "abs": lambda: cp.sum(cp.abs(Z)),
    "norm1": lambda: y[:3] ** 2 @ cp.norm1(Z, axis=0),
    "norm_inf": lambda: y[:4] ** 2 @ cp.norm_inf(Z, axis=1),
    "max": lambda: cp.sum(cp.max(Z, axis=0, keepdims=True)),
    "min": lambda: -cp.min(r),
    "maximum": lambda: cp.sum(cp.maximum(r, -2 * r, t, cp.square(r))),
    "minimum": lambda: -cp.sum(cp.minimum(r, 0.3)),
    "pos": lambda: cp.sum(cp.pos(r) + 3 * cp.neg(r)),
    "scalene": lambda: cp.sum(cp.scalene(r, 1, 2)),
    "ptp": lambda: cp.ptp(r),
    "sum_largest": lambda: cp.sum_largest(r, 2.5) - cp.sum_smallest(w, 2),
    "sum_largest by rows": lambda: cp.sum(cp.sum_largest(cp.abs(Z), 2, axis=1)),
    "cvar": lambda: cp.cvar(cp.square(r), 0.6),
    "tv": lambda: cp.tv(r) + cp.tv(Z),
    "huber": lambda: cp.sum(cp.huber(r, 0.3) + cp.huber(2 * cp.pos(r), 0.5)),
    "square": lambda: cp.sum(cp.square(3 * cp.neg(r)) + cp.square(cp.abs(r)) + cp.square(r)),
    "sum_squares": lambda: y[:3] ** 2 @ cp.sum_squares(Z, axis=0),
    "power": lambda: cp.sum(cp.power(cp.abs(r), 1.5) + r**4 + cp.power(cp.pos(r), 3)),
    "odd power": lambda: cp.sum(cp.power(r, 3)),
    "inv_pos": lambda: cp.sum(cp.inv_pos(w + 1)),
    "sqrt": lambda: -cp.sum(cp.sqrt(w + 1)),
    "norm": lambda: cp.norm(r) + cp.norm(Z, "fro") + (2 * cp.norm(w)) ** 2,
    "pnorm": lambda: cp.pnorm(r, 3) + cp.pnorm(Z, 1.5),
    "mixed_norm": lambda: cp.mixed_norm(Z, 2, 1) + cp.norm(Z, 1) + cp.norm(Z, "inf"),
    "std": lambda: cp.std(r) + cp.var(r),
    "quad_form": lambda: cp.quad_form(r, Y @ Y.T) - cp.quad_form(w, -X.T @ X),
    "quad_over_lin": lambda: cp.quad_over_lin(r, t + 1),
    "exp": lambda: cp.sum(cp.exp(r)) + cp.exp(cp.norm(w)),
    "logistic": lambda: cp.sum(cp.logistic(Z)),
    "log_sum_exp": lambda: cp.sum(cp.log_sum_exp(Z, axis=0)) + cp.log_sum_exp(cp.abs(r)),
    "log": lambda: -cp.sum(cp.log(w + 1)) - cp.log(cp.min(b) + 2),
    "log1p": lambda: -cp.sum(cp.log1p(w)),
    "entr": lambda: -cp.sum(cp.entr(w + 1)),
    "rel_entr": lambda: cp.sum(cp.rel_entr(b + 1, W[0] + 2) + cp.rel_entr(b + 1, y[:3] ** 2)),
    "kl_div": lambda: cp.sum(cp.kl_div(np.array([0, 1, 2.0]), b + 1)),
    "lambda_max": lambda: cp.lambda_max(square + S + S.T),
    "lambda_min": lambda: -cp.lambda_min(square + S + S.T),
    "sigma_max": lambda: cp.sigma_max(Z),
    "normNuc": lambda: cp.normNuc(Z),
    "nested": lambda: cp.square(cp.norm1(r)) + cp.pos(cp.norm(w) - 0.1) + cp.max(cp.huber(r)),
}
PULL = sum(cp.sum_squares(v - 0.5) for v in (w, W, b, t))


@pytest.mark.parametrize("name", CONVEX)
def test_each_atom_is_exact_as_a_cost_and_as_a_bound(name):
    expression = CONVEX[name]()
    found = icl.argmin(cp.Problem(cp.Minimize(expression + PULL)))
    assert found.dim == 0
    point, bound = (
        found.point,
        icl.Task(expression).value(dict(zip(found.variables, found.point, strict=True))),
    )
    assert found.values[0] == pytest.approx(bound + PULL.value, abs=1e-10)
    assert found.values[0] == pytest.approx(plain_minimum(expression + PULL, []), abs=1e-5)
    # By duality the same point minimizes the pull under a bound at the value it reached.
    bounded = icl.argmin(cp.Problem(cp.Minimize(PULL), [expression <= bound]))
    for first, second in zip(bounded.point, point, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize(
    "constraint",
    [
        cp.SOC(t - 1, r),
        cp.SOC(b - 1, Z),
        cp.SOC(w - 1, Z, axis=1),
        W[:3] >> S @ S.T,
        cp.NonNeg(w - 1),
        cp.Zero(w - 1),
        b <= Z,
        w >= np.array([1, -np.inf, 2, -np.inf]),
    ],
    ids=lambda constraint: type(constraint).__name__,
)
def test_each_kind_of_constraint_is_exact(constraint):
    found = icl.argmin(cp.Problem(cp.Minimize(PULL), [constraint]))
    assert found.dim == 0
    assert np.max(constraint.violation()) < 1e-12
    assert found.values[0] == pytest.approx(plain_minimum(PULL, [constraint]), abs=1e-6)


@pytest.mark.parametrize(
    "attributes, dim",
    [
        ({"nonneg": True}, 9),
        ({"nonpos": True}, 9),
        ({"bounds": [np.eye(3), 1]}, 6),
        ({"symmetric": True}, 6),
        ({"PSD": True}, 6),
        ({"NSD": True}, 6),
        ({"diag": True}, 3),
        ({"sparsity": ([0, 1], [2, 0])}, 2),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*sparse CVXPY expression")
def test_attributes_are_part_of_the_domain(attributes, dim):
    V = cp.Variable((3, 3), **attributes)
    learner = icl.IdealLearner(V)
    assert learner.solutions.dim == dim
    step = learner.learn(cp.sum_squares(V - S))
    assert step.value == pytest.approx(plain_minimum(cp.sum_squares(V - S), []), abs=1e-7)


@pytest.mark.parametrize(
    "spell",
    [
        cp.sum_squares,
        lambda r: cp.sum_squares(r) + 0 * cp.sum(r),
        lambda r: cp.sum(cp.square(r)),
        lambda r: cp.mean(r**2),
        lambda r: cp.norm(r) ** 2,
        lambda r: cp.quad_form(r, np.eye(3)),
        lambda r: cp.quad_over_lin(r, 7) + 5,
        lambda r: sum(cp.square(r[i]) for i in range(3)),
    ],
)
def test_every_spelling_of_least_squares_suits_the_svd_form(spell):
    learner = icl.IdealLearner(w, form="svd")
    assert learner.learn(spell(X[:3] @ w - y[:3])).dim == 1
    np.testing.assert_allclose(learner.point, np.linalg.pinv(X[:3]) @ y[:3], atol=1e-13)


def test_an_inner_problem_and_an_indicator_become_the_tasks_own():
    from cvxpy.transforms import indicator
    from cvxpy.transforms.partial_optimize import partial_optimize

    u = cp.Variable()
    distance = partial_optimize(cp.Problem(cp.Minimize(cp.abs(t - u)), [u >= 1, u <= 4]), [u])
    learner = icl.IdealLearner(t)
    learner.learn(distance + indicator([t <= 3]))
    assert learner.solutions.bounds(t) == pytest.approx((1, 3))
    assert icl.Task(distance).value(6.0) == pytest.approx(2)
