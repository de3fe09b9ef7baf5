import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import icl_opt as icl

TARGET = np.array([3.0, 4.0])


@pytest.mark.parametrize(
    ("loss", "point", "multiplier"),
    [
        (cp.sum_squares, [0.6, 0.8], 4),
        (cp.norm2, [0.6, 0.8], 8),
        (cp.norm1, [0, 1], 6),
        (cp.norm_inf, [1, 1], 10),
        (cp.sum, [0, 1], 6),
    ],
)
def test_projections_by_hand(loss, point, multiplier):
    w = cp.Variable(2)
    limits = [(cp.Constant(1), 2), (loss(w), 1), (-w[1], -0.5)]
    result = icl.constrained(w, cp.sum_squares(w - TARGET), limits)
    assert_allclose(result.point, point, atol=1e-12)
    assert_array_equal(w.value, result.point)
    assert_allclose(result.value, np.sum((point - TARGET) ** 2))
    assert_allclose(result.losses, [1, 1, -point[1]])
    assert_allclose(result.multipliers, [0, multiplier, 0], atol=1e-10)


def test_the_domain_takes_no_place_among_the_multipliers():
    a, b = cp.Variable(), cp.Variable(nonpos=True)
    objective = cp.square(a - 3) + cp.square(b - 4)
    result = icl.constrained([a, b], objective, [(cp.square(a), 4)], domain=[b <= -1])
    assert_allclose(result.point, [2, -1])
    assert_allclose(result.multipliers, [0.5])


def test_limits_that_name_one_local_variable_each_have_their_own():
    w, u = cp.Variable(), cp.Variable(bounds=[-5, 5])
    limits = [(icl.Task(cp.abs(w + u - centre), local=[u]), 1) for centre in (0, 10)]
    result = icl.constrained(w, cp.square(w), limits)
    assert_allclose([result.point, *result.losses], [4, 0, 1], atol=1e-12)
    assert_allclose(result.multipliers, [0, 8], atol=1e-12)


def test_a_bound_with_no_room_has_no_multiplier():
    w = cp.Variable(2)
    result = icl.constrained(w, cp.sum_squares(w - TARGET), [(cp.square(w[0]), 0)])
    assert_allclose(result.point, [0, 4], atol=1e-12)
    assert result.multipliers is None


@pytest.mark.parametrize(
    ("limits", "least"),
    [
        (lambda w: [(cp.sum_squares(w), 1), (cp.sum_squares(w - TARGET), 1)], 5.25),
        (lambda w: [(cp.exp(w[0]), -2)], 2),
        (lambda w: [(cp.exp(w[0]), 0)], 0),
        (lambda w: [(icl.Task(w[0], constraints=[w >= 1, w <= 0]), 9)], math.inf),
    ],
)
@pytest.mark.slow
def test_bounds_that_cannot_be_met_say_by_how_much(limits, least):
    w = cp.Variable(2, value=TARGET)
    with pytest.raises(icl.InfeasibleError, match="no point meets all the bounds") as caught:
        icl.constrained(w, cp.sum_squares(w), limits(w))
    assert caught.value.min_slack == pytest.approx(least, abs=1e-10)
    assert_array_equal(w.value, TARGET)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        (lambda w: w, "a pair"),
        (lambda w: (w, math.nan), "the bound must be a finite number"),
        (lambda w: (-cp.square(w), 1), "convex"),
        (lambda w: (cp.Variable(name="stray"), 1), "stray"),
    ],
)
def test_a_bad_limit_is_named(limit, message):
    w = cp.Variable()
    with pytest.raises(icl.TaskError, match=f"limit 2: .*{message}"):
        icl.constrained(w, cp.square(w), [(w, 1), limit(w)])


@pytest.fixture
def adult(shared_data):
    """The census data of Becker and Kohavi, with a mask for each sex and each race."""
    table = pd.read_csv(shared_data / "adult.csv.gz")
    y = (table.pop("income-per-year") == ">50K").to_numpy()
    numbers = table.select_dtypes("number")
    categories = pd.get_dummies(table.drop(columns=numbers.columns))
    X = np.hstack([(numbers - numbers.mean()) / numbers.std(), categories, np.ones((len(y), 1))])
    groups = pd.get_dummies(table[["sex", "race"]]).to_numpy().T
    assert X.shape == (32561, 109) and len(groups) == 7
    return sp.csr_array(X), y, groups


@pytest.mark.slow
def test_every_group_of_the_census_meets_its_bound(adult):
    X, y, groups = adult
    w = cp.Variable(X.shape[1])
    objective = icl.families.logistic(w, X, y, penalty=1e-4 * cp.sum_squares(w))
    bounds = np.array([0.18, 0.39, 0.21, 0.35, 0.19, 0.17, 0.34])
    tasks = [icl.families.logistic(w, X[rows], y[rows]) for rows in groups]
    result = icl.constrained(w, objective, list(zip(tasks, bounds, strict=True)))

    # The optimality conditions, from NumPy alone.
    z, means = X @ result.point, groups / groups.sum(axis=1, keepdims=True)
    losses, weights = means @ (np.logaddexp(0, z) - y * z), 1 / len(y) + result.multipliers @ means
    assert_allclose(result.losses, losses, atol=1e-12)
    assert (losses <= bounds + 1e-12).all()
    assert result.multipliers.min() >= 0 and np.count_nonzero(result.multipliers) >= 3
    assert_allclose(result.multipliers * (bounds - losses), 0, atol=1e-11)
    assert_allclose(X.T @ (weights * (expit(z) - y)) + 2e-4 * result.point, 0, atol=1e-11)


@pytest.mark.slow
def test_the_census_cannot_give_both_sexes_a_low_loss(adult):
    X, y, groups = adult
    w = cp.Variable(X.shape[1])
    penalty = 1e-4 * cp.sum_squares(w)
    tasks = [icl.families.logistic(w, X[rows], y[rows], penalty=penalty) for rows in groups[:2]]
    with pytest.raises(icl.InfeasibleError) as caught:
        icl.constrained(w, icl.families.logistic(w, X, y), [(task, 0.3) for task in tasks])

    # No point does better for the men than their own fit, and there the women do better.
    men = groups[1]
    fit = LogisticRegression(
        C=1 / (2e-4 * men.sum()), fit_intercept=False, solver="newton-cholesky", tol=1e-10
    ).fit(X[men], y[men])
    losses = [task.value(fit.coef_[0]) for task in tasks]
    assert np.argmax(losses) == 1
    assert caught.value.min_slack == pytest.approx(losses[1] - 0.3, abs=1e-9)
