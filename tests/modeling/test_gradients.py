"""`task.gradient` against closed forms and finite differences."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import icl_opt as icl
from icl_opt import families as F
from icl_opt.modeling.calculus.derivatives import RULES
from icl_opt.modeling.lowering.registry import plain_name
from icl_opt.modeling.lowering.trees import walk
from tests.storage import atoms

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(12, 3)), rng.uniform(0.1, 0.9, size=(12, 2))
y, signs, classes = Y[:, 0], rng.choice([-1, 1], 12), rng.integers(2, size=12)
# For each family: its targets and settings, and the slope of a sample's loss in its predictions.
SLOPES = {
    "least_squares": (y, {}, lambda z: 2 * (z - y)),
    "least_squares, two outputs": (Y, {}, lambda z: 2 * (z - Y)),
    "huber": (y, {"threshold": 0.7}, lambda z: 2 * np.clip(z - y, -0.7, 0.7)),
    "logistic": (y, {}, lambda z: expit(z) - y),
    "logistic, labels": (signs, {}, lambda z: -signs * expit(-signs * z)),
    "poisson": (y, {}, lambda z: np.exp(z) - y),
    "tweedie": (y, {"power": 1.3}, lambda z: np.exp(0.7 * z) - y * np.exp(-0.3 * z)),
    "squared_hinge": (signs, {}, lambda z: -2 * signs * np.maximum(1 - signs * z, 0)),
    "softmax, two outputs": (classes, {}, lambda z: softmax(z, axis=1) - np.eye(2)[classes]),
}


@pytest.mark.parametrize("holder", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", SLOPES)
def test_families_have_their_closed_forms(name, holder):
    (targets, settings, slope), outputs = SLOPES[name], (2,) * ("two outputs" in name)
    w, b, weights = cp.Variable((3, *outputs)), cp.Variable(outputs), np.arange(12.0)
    w.value, b.value = np.cos(np.arange(w.size)).reshape(w.shape), np.full(outputs, 0.3)
    options = {"intercept": b, "sample_weight": weights, "penalty": cp.sum_squares(w) / 4}
    task = getattr(F, name.partition(",")[0])(w, holder(X), targets, **options, **settings)
    slopes = (slope(X @ w.value + b.value).T * weights / weights.sum()).T
    of_w, of_b = task.gradient([w, b])
    assert (of_w.shape, of_b.shape) == (w.shape, b.shape)
    assert_allclose(of_w.value, X.T @ slopes + w.value / 2, rtol=1e-12)
    assert_allclose(of_b.value, slopes.sum(axis=0), rtol=1e-12)
    assert of_w.is_affine() == of_b.is_affine() == name.startswith("least_squares")


def test_a_graphical_model_and_cox():
    P, w = cp.Variable((3, 3), symmetric=True), cp.Variable(3)
    P.value, w.value = atoms.VALUES[1], np.array([0.2, -0.4, 0.1])
    wanted = X.T @ X / 12 - np.linalg.inv(P.value)
    assert_allclose(F.graphical(P, X).gradient(P).value, wanted, rtol=1e-12)
    at_risk = (y >= y[:, None]) * np.exp(X @ w.value)
    wanted = classes @ (at_risk @ X / at_risk.sum(axis=1, keepdims=True) - X) / 12
    assert_allclose(F.cox(w, X, y, classes).gradient(w).value, wanted, rtol=1e-12)


def test_a_tail_keeps_its_digits():
    x = cp.Variable(2, value=np.array([-700.0, 700.0]))
    assert_allclose(icl.Task(cp.sum(cp.logistic(x))).gradient(x).value, expit(x.value), rtol=1e-12)


x, S = atoms.variables()
s, u = cp.Variable(nonneg=True), cp.Variable(3)
POINT = [*atoms.VALUES, np.array(0.8), np.array([0.3, -1.2, 0.7])]
B, shifted = np.arange(1.0, 7.0).reshape(2, 3) @ S, x - np.array([1.0, 1.0, 5.0])
CONVEX = {
    **{name: getattr(cp, name)(x) for name in ("exp", "logistic", "inv_pos")},
    "xexp": cp.xexp(s),
    **{name: -getattr(cp, name)(x) for name in ("log", "log1p", "entr", "sqrt", "harmonic_mean")},
    **{name: -getattr(cp, name)(S) for name in ("log_det", "von_neumann_entr")},
    **{name: getattr(cp, name)(x, S[0]) for name in ("kl_div", "rel_entr")},
    **{f"power {p}": cp.power(x, p) for p in (-1.5, 1, 1.5, 3)},
    **{f"|x|^{p}": cp.power(cp.abs(shifted), p) for p in (1.3, 2, 3)},
    "fourth power": cp.power(shifted, 4),
    "huber": cp.huber(shifted, 0.75),
    "huber of a length": cp.huber(cp.norm(shifted)) + cp.huber(cp.norm(shifted) / 10),
    "scaled huber": cp.huber(shifted, 0.9, s),
    "hinges": cp.square(2 * cp.pos(shifted)) + cp.power(cp.neg(shifted), 3),
    "length of a hinge": cp.square(cp.norm(cp.pos(shifted))),
    "norms by rows": cp.power(cp.norm(B - 9, 2, axis=1), 3),
    "norm": cp.square(cp.pnorm(shifted, 2.5)),
    "concave norm": -cp.pnorm(x, 0.4),
    "pseudo-Huber": cp.norm(cp.vstack([shifted, np.ones(3)]), 2, axis=0),
    "of one sign": cp.norm1(cp.exp(x)) + cp.abs(cp.square(x)) + cp.pos(cp.exp(x)),
    "quad_over_lin": cp.quad_over_lin(shifted, s),
    "squares by columns": cp.sum_squares(B, axis=0),
    "quad_form": cp.quad_form(shifted, X.T @ X),
    "log_sum_exp": cp.log_sum_exp(B / 9, axis=0, keepdims=True),
    "geo_mean": -cp.geo_mean(x, [1, 0, 2]),
    "geo_mean by rows": -cp.geo_mean(B, [1, 2, 3], axis=1),
    "geo_mean of a matrix": -cp.geo_mean(B, np.arange(1, 7)),
    "inv_prod": cp.inv_prod(x),
    "log_normcdf": -cp.log_normcdf(shifted),
    "matrix_frac": cp.matrix_frac(x, S) + cp.matrix_frac(B.T / 9, S),
    "tr_inv": cp.tr_inv(S),
    "quantum_rel_entr": cp.quantum_rel_entr(S, 2 * S + np.diag([1.0, 2, 3])),
    "perspective": cp.perspective(cp.log_sum_exp(u) + cp.sum_squares(u), s),
    "risk_sets": F.cox(x, X, y, classes).loss,
    "nested": cp.exp(cp.log_sum_exp(cp.square(shifted) / 9) + cp.huber(cp.logistic(x[0]))),
    "a penalty on a ball": cp.square(cp.pos(cp.sum_squares(x) - 1)),
    "products": cp.square(x @ X.T @ Y + x[:2] @ Y[:2] + Y[0] @ B[:, :2] + cp.sum(B @ X[0])),
    "thresholds": cp.square(cp.pos(cp.abs(shifted) - 0.6)) + cp.square(cp.pos(cp.norm(x) - 1)),
    "negative part": cp.square(cp.minimum(shifted, 0)),
}
with np.errstate(all="ignore"):
    AFFINE = {
        name: node
        for name, node in atoms.everything(x, S).items()
        if isinstance(node, cp.Expression) and node.is_affine()
    }


def weighted(node):
    return cp.sum(cp.multiply(1 + np.arange(node.size).reshape(node.shape) / node.size, node))


@pytest.mark.parametrize("name", [*CONVEX, *AFFINE])
def test_finite_differences(name):
    task = icl.Task(weighted(CONVEX[name] if name in CONVEX else cp.square(AFFINE[name])))
    variables, random = [x, S, s, u], np.random.default_rng(0)
    for variable, value in zip(variables, POINT, strict=True):
        variable.value = value
    gradients = task.gradient(variables)
    assert name in CONVEX or all(part.is_affine() for part in gradients)
    for _ in range(3):
        move = [random.normal(size=v.shape) for v in variables]
        move[1] += move[1].T
        ends = [
            task.value({v: p + t * m for v, p, m in zip(variables, POINT, move, strict=True)})
            for t in (-1e-5, 1e-5)
        ]
        slope = sum(np.sum(g.value * m) for g, m in zip(gradients, move, strict=True))
        assert slope == pytest.approx((ends[1] - ends[0]) / 2e-5, rel=1e-6, abs=1e-8)


def test_every_rule_has_a_case_and_every_other_atom_a_kink():
    assert set(RULES) <= set(map(plain_name, walk(CONVEX.values())))
    kinked = {"cummax", "dotsort", "max", "min", "norm_inf", "sum_largest", "lambda_max"}
    kinked |= {"lambda_sum_largest", "normNuc", "sigma_max"}
    nodes = [node for node in atoms.everything(x, S).values() if isinstance(node, cp.Expression)]
    names = {plain_name(n) for n in walk(nodes) if n.args and not n.is_atom_affine()}
    assert names - set(RULES) == kinked


@pytest.mark.parametrize(
    "loss",
    [
        cp.norm1(x),
        cp.norm(x - 1),
        cp.sum(cp.pos(x)),
        cp.square(cp.norm1(x)),
        cp.square(cp.abs(x[0]) + 1),
        cp.square(cp.sum(cp.pos(x))),
        cp.square(cp.maximum(x[0], 1)),
        cp.exp(cp.abs(x[0])),
        cp.square(kink := cp.abs(x[0])) + kink,
        cp.quad_form(cp.pos(x), np.ones((3, 3))),
        cp.square(cp.pos(cp.norm(x) + 1)),
        cp.lambda_max(S),
    ],
    ids=str,
)
def test_a_kink_is_refused(loss):
    with pytest.raises(icl.NotApplicableError, match=r"task 'mine'.*differentiable"):
        icl.Task(loss, name="mine").gradient([x, S])


def test_a_task_with_local_variables_is_refused():
    with pytest.raises(icl.NotApplicableError, match="local"):
        icl.Task(cp.sum_squares(x - u), local=[u]).gradient(x)


@pytest.mark.parametrize(
    "loss", [cp.square(cp.norm(x - 1)), cp.sum(cp.abs(x - 1) ** 2), cp.quad_form(x - 1, np.eye(3))]
)
def test_a_quadratic_in_any_spelling_has_normal_equations(loss):
    cp.Problem(cp.Minimize(0), [icl.Task(loss).gradient(x) == 0]).solve()
    assert_allclose(x.value, 1)


def test_a_variable_that_the_loss_lacks_has_a_gradient_of_zero():
    assert not icl.Task(cp.sum(x)).gradient(S).value.any()
