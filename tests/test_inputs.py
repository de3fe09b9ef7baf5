"""Ordinary input gives the clean answer. Wrong input gives an error, in every entry point."""

import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families

rng = np.random.default_rng(0)
w = cp.Variable(3, name="w")
X, y = rng.normal(size=(6, 3)), rng.normal(size=6)


def argmin(loss):
    return icl.argmin(cp.Problem(cp.Minimize(loss)))


@pytest.mark.parametrize("data, loss", [(1e-5, 1), (1e8, 1), (1, 1e-8), (1e-30, 1e30)])
def test_the_scale_of_least_squares_does_not_matter(data, loss):
    found = argmin(loss * cp.sum_squares(data * X[:2] @ w - data * y[:2]))
    assert found.dim == 1
    assert_allclose(found.point, np.linalg.pinv(X[:2]) @ y[:2])


@pytest.mark.parametrize("penalty", [1.0, 1e8])
def test_a_lasso_with_huge_targets(penalty):
    Q, targets = np.linalg.qr(X)[0], 1e8 * y
    shrunk = np.sign(Q.T @ targets) * np.maximum(np.abs(Q.T @ targets) - penalty / 2, 0)
    found = argmin(cp.sum_squares(Q @ w - targets) + penalty * cp.norm1(w))
    assert_allclose(found.point, shrunk, atol=1e-6, rtol=0)


@pytest.mark.parametrize("family", [families.absolute, families.huber, families.quantile])
def test_the_size_of_an_outlier_does_not_matter(family):
    rows, targets = np.random.default_rng(1).normal(size=(2, 41, 3))
    far, near = (argmin(family(w, rows, np.append(targets[1:, 0], out)).loss) for out in (1e9, 1e2))
    assert far.exact
    assert_allclose(far.point, near.point, atol=1e-13)


@pytest.mark.parametrize("bound", [1e9, 1e20, np.inf])
def test_far_bounds_cost_no_digits(bound):
    learner = icl.IdealLearner(w, domain=[w >= -bound, w <= bound])
    assert learner.learn(cp.norm1(w - y[:3]) + cp.sum_squares(w) / 100).dim == 0
    assert_allclose(learner.point, y[:3], atol=1e-14)


def test_a_singular_gram_matrix_is_convex():
    rows, v = rng.normal(size=(150, 200)), cp.Variable(200)
    found = argmin(cp.quad_form(v, rows.T @ rows) - 2 * rows.sum(axis=0) @ v)
    assert found.dim == 50
    assert_allclose(rows @ found.point, 1)


@pytest.mark.parametrize("family", [families.least_squares, families.absolute, families.huber])
@pytest.mark.parametrize(
    "rows, dim",
    [
        (X[:, [0, 0, 1]], 1),
        (X * [1, 0, 1], 1),
        (np.vstack([X[:2], np.zeros(3)]), 1),
        (X[:1], 2),
        (0 * X, 3),
    ],
)
def test_degenerate_rows_and_columns(family, rows, dim):
    task = family(w, rows, rows @ np.ones(3))
    assert [step.dim for step in icl.IdealLearner(w).learn_all([task, task])] == [dim, dim]


def test_steps_that_change_nothing():
    learner = icl.IdealLearner(w, on_conflict="ignore")
    assert (learner.learn(cp.Constant(2)).dim, learner.history[0].value) == (3, 2)
    learner.learn(cp.sum_squares(w - 1))
    steps = learner.learn_all(
        [cp.exp(w[0]), cp.sum(w), cp.norm1(w - 1), cp.sum(cp.xexp(cp.abs(w - 1)))]
    )
    assert [step.conflict for step in steps] == [True, True, False, False]
    assert [step.optimum for step in steps[:2]] == [0, -np.inf] and steps[-1].exact
    assert_allclose(learner.point, 1)


def test_a_loss_that_overflows_at_the_only_point_is_a_conflict():
    learner = icl.IdealLearner(w, on_conflict="ignore")
    assert learner.learn_all([cp.sum_squares(w - 1000), cp.exp(w[0]) - w[0]])[1].conflict


@pytest.mark.slow
def test_a_python_sum_of_many_terms():
    v = cp.Variable(5)
    found = argmin(sum(cp.square(v[i % 4] - i) for i in range(1000)))
    assert found.dim == 1
    assert_allclose(found.point, [498, 499, 500, 501, 0])


def nested(depth):
    expression = w[0]
    for _ in range(depth):
        expression = -expression
    return cp.abs(expression - 1)


@pytest.mark.parametrize("form", ["exact", "value"])
def test_an_expression_two_hundred_deep_works(form):
    learner = icl.IdealLearner(w, form=form)
    learner.learn_all([nested(200)] * 2)
    assert learner.point[0] == pytest.approx(1)


WRONG = {
    "NaN": (lambda: cp.sum_squares(X @ w - np.where(y > 0, np.nan, y)), "NaN"),
    "infinity": (lambda: cp.norm1(sp.csr_array([[np.inf, 0, 1]]) @ w), "infinity"),
    "made of constants": (lambda: cp.sum_squares(w - cp.log(cp.Constant(0))), "infinity"),
    "division by zero": (lambda: cp.sum_squares(w / 0), "zero"),
    "column of targets": (lambda: cp.sum_squares(X @ w - y[:, None]), r"\(6,\) and \(6, 1\)"),
    "column of labels": (lambda: cp.sum(cp.pos(cp.multiply(y[:, None], X @ w))), r"\(6, 1\)"),
    "concave": (lambda: cp.sqrt(w[0]), r"concave.*w\[0\]"),
    "not DCP": (lambda: cp.norm1(w) + w[0] * w[1], r"DCP: w\[0\] . w\[1\]\."),
    "vector": (lambda: cp.square(w), r"scalar.*\(3,\)"),
    "indefinite": (lambda: cp.quad_form(w, cp.psd_wrap(np.diag([1, -1e-6, 1]))), "semidefinite"),
    "foreign": (lambda: cp.abs(w[0] - cp.Variable(name="other")), "other"),
    "integer": (lambda: cp.abs(cp.Variable(integer=True)), "integer"),
    "boolean": (lambda: cp.abs(cp.Variable(boolean=True)), "boolean"),
    "complex": (lambda: cp.abs(cp.Variable(complex=True)), "complex"),
    "complex data": (lambda: cp.norm1(w - 1j), "complex"),
    "no value": (lambda: cp.abs(w[0] - cp.Parameter(name="p")), "p has no value"),
    "finite set": (lambda: cp.transforms.indicator([cp.FiniteSet(w, [1, 2])]), "not convex"),
    "too large": (lambda: cp.sum_squares(1e200 * X @ w), "magnitude"),
    "no expression": (lambda: "loss", "got str"),
}
ENTRIES = {
    "ideal": lambda loss: icl.IdealLearner(w).learn(loss),
    "relaxed": lambda loss: icl.RelaxedLearner(w, 1).learn(loss),
    "baseline": lambda loss: icl.baselines.Sequential(w).learn(loss),
    "compile": lambda loss: icl.IdealLearner(w).compile(loss),
    "constrained": lambda loss: icl.constrained(w, cp.sum_squares(w), [(loss, 1)]),
    "lexicographic": lambda loss: icl.lexicographic([loss]),
    "verify": lambda loss: icl.verify(w, [loss]),
}


@pytest.mark.parametrize(
    "entry, name",
    [(e, name) for e in ENTRIES for name in WRONG if (e, name) != ("lexicographic", "foreign")],
)
def test_a_wrong_loss_is_refused_with_its_cause(entry, name):
    declare, cause = WRONG[name]
    w.value = np.ones(3)
    with pytest.raises(icl.TaskError, match=f"(task|limit|objective) 1.*{cause}"):
        ENTRIES[entry](declare())
    assert_allclose(w.value, 1)


@pytest.mark.parametrize(
    "declare, cause",
    [
        (lambda f: f(w, np.where(np.arange(6)[:, None] > 3, np.nan, X), y), "X holds NaN.*row 4"),
        (lambda f: f(w, sp.csr_array([[0, 0, 0], [0, np.inf, 0]]), y[:2]), "X holds NaN.*row 1"),
        (lambda f: f(w, X, pd.Series([1, 2, None, 4, 5, 6], dtype="Int64")), "y holds NaN.*row 2"),
        (lambda f: f(w, X, np.ma.masked_less(np.arange(6), 1)), "y holds NaN.*row 0"),
        (lambda f: f(w, X, y[:5]), r"\(6, 3\).*\(5,\)"),
        (lambda f: f(w, X[:0], y[:0]), r"\(0, 3\).*\(0,\)"),
        (lambda f: f(w, X[:, :2], y), r"\(6, 2\).*\(3,\)"),
        (lambda f: f(w, X, X), r"\(6, 3\).*\(6,\)"),
        (lambda f: f(w, X, list("abcdef")), "y must hold real numbers"),
        (lambda f: f(w, X, y, sample_weight=-np.ones(6)), "nonnegative"),
        (lambda f: f(w, X, y, penalty=-cp.norm1(w)), "DCP"),
        (lambda f: f(w, X, y, tua=1), "tua"),
        (lambda f: f(w, X, y).subset([9]), "rows"),
    ],
)
def test_wrong_data_are_refused_with_their_place(declare, cause):
    with pytest.raises(icl.TaskError, match=f"'march'.*{cause}"):
        declare(lambda *data, **more: families.least_squares(*data, name="march", **more))


@pytest.mark.parametrize("family", [families.logistic, families.hinge, families.poisson])
def test_labels_outside_the_familys_range_are_refused(family):
    with pytest.raises(icl.TaskError, match="row 1"):
        family(w, X[:2], [1, -2])


def separable(overlap, extra_rows):
    """One direction separates, unless two points overlap; the other rows do not separate."""
    rows = [[-2, 0, 0], [-1, 0, 0], [1, 0, 0], [2, 0, 0], [overlap, 0, 0]]
    rows += [[0, 1, 1], [0, 1, 1], [0, 2, -1], [0, 2, -1]][:extra_rows]
    turn = np.linalg.qr(X[:3])[0]
    return families.logistic(w, np.array(rows) @ turn, [0, 0, 1, 1, 0, 0, 1, 0, 1][: len(rows)])


@pytest.mark.parametrize(
    "task, infimum",
    [
        (lambda: separable(-1, 0), 0),
        (lambda: separable(-1, 4), 4 * np.log(2) / 9),
        (lambda: families.poisson(w, np.eye(3), [0, 1, 1]), 2 / 3),
        (lambda: families.softmax(cp.reshape(w, (1, 3), order="C"), [[1], [1]], [0, 1]), np.log(2)),
        (lambda: cp.exp(w[0]) + 1, 1),
        (lambda: cp.inv_pos(w[0]), 0),
        (lambda: cp.max(cp.exp(w)), 0),
        (lambda: cp.quad_over_lin(1, w[0]), 0),
        (lambda: cp.inv_prod(w[:2]), 0),
        (lambda: icl.Task(w[0], constraints=[cp.bmat([[w[0], 1], [1, w[1]]]) >> 0]), 0),
        (lambda: icl.Task(w[0], constraints=[cp.square(w[0]) <= w[1]]), -np.inf),
        (lambda: -cp.log_det(cp.diag(w)), -np.inf),
        (lambda: cp.sum(w), -np.inf),
        (lambda: cp.abs(w[0]) + cp.square(w[1]) + 2 * w[0], -np.inf),
        (lambda: cp.norm(w) + 2 * w[0], -np.inf),
        (lambda: -cp.log(w[0]), -np.inf),
    ],
)
@pytest.mark.slow
def test_a_loss_with_no_minimizer(task, infimum):
    with pytest.raises(icl.NoMinimizerError, match=r"task 1.*bounded domain") as raised:
        icl.IdealLearner(w).learn(task())
    assert raised.value.infimum == pytest.approx(infimum, abs=1e-5)


@pytest.mark.parametrize("overlap", [1e-2, 1e-6])
def test_classes_that_barely_overlap_have_a_minimizer(overlap):
    learner = icl.IdealLearner(w)
    assert learner.learn(separable(overlap, 4)).dim == 0
    slope, x = np.linalg.qr(X[:3])[0][0] @ learner.point, np.array([1, 2, 1, 2, -overlap])
    assert abs(x @ (1 / (1 + np.exp(slope * x)))) < 1e-7 * overlap


def test_minimizers_that_are_far_away_are_not_taken_for_none():
    x, Y = cp.Variable(2), cp.Variable((2, 2), PSD=True)
    with warnings.catch_warnings(action="ignore", category=icl.InexactWarning):
        soft = argmin(cp.log_sum_exp(x) - np.array([1 - 1e-9, 1e-9]) @ x)
        parabola = icl.argmin(cp.Problem(cp.Minimize(Y[1, 1] - 1e4 * Y[0, 1]), [Y[0, 0] == 1]))
    assert soft.point @ [1, -1] == pytest.approx(np.log(1e9), rel=1e-5)
    assert parabola.point[0, 1] == pytest.approx(5e3, rel=1e-3)


def test_a_bounded_domain_is_a_remedy():
    x = cp.Variable(bounds=[-5, 5])
    assert argmin(families.logistic(x, [-2, -1, 1, 2], [0, 0, 1, 1]).loss).point == pytest.approx(5)


@pytest.mark.parametrize(
    "domain",
    [
        [w >= 1, w <= 0],
        [w == 1, w[0] == 2],
        [cp.norm(w) <= 1, w[0] >= 1 + 1e-9],
        [cp.geo_mean(w) >= 1, w <= 0.5],
    ],
)
def test_an_empty_domain(domain):
    with pytest.raises(icl.InfeasibleError, match="the domain"):
        icl.IdealLearner(w, domain=domain)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: icl.IdealLearner(w, form="best"), "'exact', 'value'"),
        (lambda: icl.IdealLearner(w, on_conflict=None), "'warn', 'raise'"),
        (lambda: icl.IdealLearner(w, solver="FAST"), "CLARABEL"),
        (lambda: icl.IdealLearner(w, form="multitask", weights=[1, 0]), "above 0"),
        (
            lambda: icl.IdealLearner(w, form="multitask", weights=[1]).learn_all([0, 0]),
            "task 2.*weights",
        ),
        (lambda: icl.IdealLearner(w + 1), "Variable"),
        (lambda: icl.IdealLearner([w, w]), "twice"),
        (lambda: icl.IdealLearner(w, domain=[True]), "constraints"),
        (lambda: icl.IdealLearner(w, domain=[cp.norm(w) >= 1]), "domain.*DCP"),
        (lambda: icl.IdealLearner(w).learn(icl.Task(cp.norm1(w), local=[w])), "cannot be local"),
        (lambda: icl.IdealLearner(w).learn_all(cp.norm1(w)), "list of tasks"),
        (lambda: icl.argmin(cp.norm1(w)), "cp.Problem"),
        (lambda: argmin(cp.norm1(w)).bounds(cp.abs(w)), "affine"),
        (lambda: argmin(cp.norm1(w)).project([1, 2]), r"\(3,\)"),
        (lambda: argmin(cp.norm1(w)).sample(-1), "whole number"),
    ],
)
def test_a_wrong_argument_is_refused_with_what_is_accepted(call, cause):
    with pytest.raises(icl.TaskError, match=cause):
        call()


def test_too_large_a_basis_is_refused_before_it_is_allocated():
    v = cp.Variable(300_000)
    with pytest.raises(icl.TaskError, match=r"task 1.*GiB"):
        icl.IdealLearner(v, form="svd").learn(cp.sum_squares(cp.diff(v)))


def test_a_float32_argument_is_taken_in_silence_unless_it_is_infinite():
    w = cp.Variable(2)
    assert icl.baselines.Regularized(w, np.float32(0.5)).strength == 0.5
    with pytest.raises(icl.TaskError, match="strength must be a finite number"):
        icl.baselines.Regularized(w, np.float32("inf"))
