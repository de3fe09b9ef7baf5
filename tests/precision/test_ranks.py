"""Rounding is not read as rank or as curvature, and what is really small stays."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families as F
from icl_opt.modeling.number_types import of_entries
from tests.precision.twins import least, low_rank


def fit(X, y, **options):
    w = cp.Variable(X.shape[1])
    learner = icl.IdealLearner(w)
    learner.learn(F.least_squares(w, X, y, **options))
    return learner


@pytest.mark.parametrize("norm", [cp.sum_squares, cp.norm1, cp.norm2, cp.norm_inf])
def test_a_bare_expression(norm):
    X, y = low_rank()
    assert least(norm(X.astype(np.float32) @ cp.Variable(30) - y)).dim == 20


@pytest.mark.parametrize("holder", [np.asarray, sp.csr_array])
def test_the_least_squares_point(holder):
    X, y = low_rank()
    assert_allclose(fit(holder(X.astype(np.float32)), y).point, np.linalg.pinv(X) @ y, atol=1e-6)


@pytest.mark.parametrize("norm", [cp.sum_squares, cp.norm1, cp.norm2])
def test_a_chain_with_a_state_that_nothing_enters(norm):
    """That state's row of P.T − I has one entry, and the others are dependent only with it."""
    P, x = np.float32([[0.9, 0.1, 0], [0.2, 0.8, 0], [0.5, 0.5, 0]]), cp.Variable(3)
    learner = icl.IdealLearner(x)
    assert learner.learn(norm(P.T @ x - x)).dim == 1
    assert not learner.learn(cp.square(cp.sum(x) - 1)).conflict
    assert_allclose(learner.point, [2 / 3, 1 / 3, 0], atol=1e-6)


@pytest.mark.parametrize("family", [F.least_squares, F.huber, F.logistic, F.poisson])
@pytest.mark.parametrize("last", [[0, 0, 0, 1], [0, 0, 0, 0.3], [0, 0, 2, -1]])
def test_rows_that_are_dependent_only_with_a_row_whose_direction_is_exact(family, last):
    rng, w = np.random.default_rng(0), cp.Variable(4)
    basis = np.vstack([rng.normal(size=(2, 4)) * [1, 1, 0, 0], last])
    basis[1] = basis[0] / 3
    X, y = np.vstack([rng.normal(size=(2, 3)) @ basis, last]), np.array([0.3, 0.6, 0.4])
    twins = [icl.IdealLearner(w) for _ in range(2)]
    for learner, dtype in zip(twins, (float, np.float32), strict=True):
        assert learner.learn(family(w, X.astype(dtype), y)).dim == 2
    assert_allclose(twins[1].point, twins[0].point, atol=1e-5)


def test_a_penalty_on_some_unknowns_leaves_the_rank_of_the_other_columns():
    rng, w = np.random.default_rng(0), cp.Variable(12)
    X = np.hstack([rng.normal(size=(6, 2)) @ rng.normal(size=(2, 5)), rng.normal(size=(6, 7))])
    loss = cp.sum_squares(X.astype(np.float32) @ w - np.arange(6)) + cp.sum_squares(w[5:])
    assert least(loss).dim == 3


def test_residuals_as_variables():
    (X, y), w, r = low_rank(), cp.Variable(30), cp.Variable(200)
    assert least(cp.sum_squares(r), [r == X.astype(np.float32) @ w - y]).dim == 20


def test_a_declared_precision():
    X, y = low_rank()
    assert fit(X.astype(np.float32), y, precision=0).solutions.dim == 0
    assert fit(X.round(6), y).solutions.dim == 0
    assert fit(X.round(6), y, precision=1e-6).solutions.dim == 20


@pytest.mark.parametrize("precision", [-1e-6, 1.0, np.nan, "float32"])
def test_a_bad_precision(precision):
    with pytest.raises(icl.TaskError, match="precision"):
        fit(*low_rank(), precision=precision)


def test_features_after_a_layer_norm():
    rng = np.random.default_rng(0)
    H = 3 * rng.standard_normal((500, 64), dtype=np.float32) + 1
    H = (H - H.mean(axis=1, keepdims=True)) / H.std(axis=1, keepdims=True)
    H = H * rng.uniform(0.5, 1.5, 64).astype(np.float32) + rng.standard_normal(64, np.float32)
    w, b = cp.Variable(64), cp.Variable()
    learner = icl.IdealLearner([w, b])
    learner.learn(F.least_squares(w, H, rng.normal(size=500), intercept=b))
    assert learner.solutions.dim == 1 and np.abs(learner.point[0]).max() < 1


def test_a_year_and_its_square():
    year = np.arange(1990, 2025)
    X = np.column_stack([np.ones(35), year, year**2]).astype(np.float32)
    learner = fit(X, (0.01 * (year - 2000) ** 2).astype(np.float32))
    assert learner.solutions.dim == 0
    assert_allclose(learner.point, [40_000, -40, 0.01], rtol=1e-5)


def test_a_small_column_is_no_rounding():
    X = (np.random.default_rng(0).normal(size=(50, 3)) * [1, 1e-12, 1e9]).astype(np.float32)
    truth = np.array([1, 1e12, 1e-9])
    assert_allclose(fit(X, X @ truth).point, truth, rtol=1e-9)


def test_a_close_call_is_told():
    X, y = low_rank(rank=29)
    X[:, 0] += 2e-5 * np.random.default_rng(1).normal(size=200) * np.linalg.norm(X[:, 0]) / 14
    with pytest.warns(icl.DataWarning, match="nearly dependent.*precision="):
        fit(X.astype(np.float32), y)


def test_a_gram_matrix_is_convex():
    rng, v = np.random.default_rng(0), cp.Variable(30)
    M = rng.standard_normal((30, 5), dtype=np.float32)
    form = cp.quad_form(v, cp.psd_wrap(M @ M.T))
    assert least(form).dim == 25
    assert least(form - 2 * (M @ M.T @ rng.standard_normal(30, np.float32)) @ v).dim == 25
    with pytest.raises(icl.TaskError, match="not positive semidefinite"):
        least(cp.quad_form(v, cp.psd_wrap(M @ M.T - np.float32(0.01) * np.eye(30, dtype="f"))))


def test_a_column_of_computed_zeros_is_named():
    t = np.arange(120)
    X = np.column_stack([np.ones(120), np.cos(np.pi * t / 6), np.sin(np.pi * t)])
    with pytest.warns(icl.DataWarning, match=r"column of \w+\[2\]"):
        fit(X, np.random.default_rng(0).normal(size=120))


def test_banking77_keeps_its_rank(shared_data):
    data = np.load(shared_data / "banking77.npz")
    X, y = data["X_train"], data["y_train"]
    assert X.dtype == np.float32
    doubles = fit(X, y, precision=0)
    assert fit(X, y).solutions.dim == doubles.solutions.dim
    assert_allclose(fit(X, y).point, doubles.point)


@pytest.mark.parametrize(
    "typed",
    [
        [0.375, 3],
        [1, 1 + 2.0**-20],
        [1 - 2.0**-24],
        [2097151.5, 2097152.5],
        1 + 2.0 ** -np.arange(17, 20),
        [0.375, 0.375 + 9 * 2.0**-24, 0.875],
        [*np.arange(65, 256) / 64, 1 + 0x5A5A5 * 2.0**-20],
    ],
)
def test_typed_numbers_that_fit_in_float32_are_doubles(typed):
    assert of_entries(np.array(typed)) == 0


@pytest.mark.parametrize("typed", [[0.1], [0.5, 0.25, 0.375, 0.625, 0.2, 0.8], [0.5, 0.75, 1 / 3]])
def test_a_few_typed_fractions_that_were_cast_are_float32(typed):
    assert of_entries(np.float32(typed).astype(float)) == 2.0**-24


@pytest.mark.parametrize("unit", [1e-9, 1, 1e5])
def test_rounded_numbers_are_known_by_their_digits(unit):
    arrays = (unit * np.random.default_rng(0).normal(size=(100, 60))).astype(np.float32)
    assert {of_entries(array.astype(float)) for array in arrays} == {2.0**-24}
