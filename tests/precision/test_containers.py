"""Data frames are matched by name or refused, and tensors are read as they come."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families as F
from icl_opt.estimators import ContinualRegressor
from tests.precision.twins import low_rank


@pytest.fixture
def table():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=list("abc"))
    return X, X @ [1, 2, 3]


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("make", [icl.IdealLearner, icl.baselines.Sequential])
def test_columns_in_another_order(table, make, saved, tmp_path):
    (X, y), w = table, cp.Variable(3)
    learner = make(w)
    learner.learn(F.least_squares(w, X[:2], y[:2]))
    if saved:
        learner.save(tmp_path / "state")
        learner = icl.load(tmp_path / "state", w)
    with pytest.raises(icl.TaskError, match="column 'c' where an earlier one has 'a'"):
        learner.learn(F.least_squares(w, X[list("cab")], y))
    learner.learn(F.least_squares(w, X, y))
    assert_allclose(learner.point, [1, 2, 3])


def test_other_data_for_a_task_are_matched_by_name(table):
    (X, y), w = table, cp.Variable(3)
    assert F.least_squares(w, X, y).on(X[list("cab")], y).value([1, 2, 3]) < 1e-25


def test_rows_in_another_order(table):
    (X, y), w = table, cp.Variable(3)
    for call in (F.least_squares(w, X, y).on, ContinualRegressor().fit):
        with pytest.raises(icl.TaskError, match="another order"):
            call(X, y[::-1])
    with pytest.raises(icl.TaskError, match=r"y.loc\[X.index\]"):
        F.least_squares(w, X, y[::-1])
    assert F.least_squares(w, X[::-1], y[::-1]).value([1, 2, 3]) < 1e-25


def test_a_frame_with_columns_of_two_types():
    (X, y), w = low_rank(), cp.Variable(31)
    frame = pd.DataFrame(X.astype(np.float32)).assign(own=np.sqrt(np.arange(200)))
    assert icl.IdealLearner(w).learn(F.least_squares(w, frame, y)).dim == 20


@pytest.mark.parametrize("kind", ["float64", "float32", "float16", "bfloat16"])
def test_a_tensor_that_requires_a_gradient(kind):
    torch, (X, y), w = pytest.importorskip("torch"), low_rank(), cp.Variable(30)
    tensor = torch.tensor(X, requires_grad=True).to(getattr(torch, kind))
    learner = icl.IdealLearner(w)
    assert learner.learn(F.least_squares(w, tensor, torch.tensor(y))).dim == 20
    wanted = np.linalg.pinv(X) @ y
    assert_allclose(learner.point, wanted, atol=10 * torch.finfo(tensor.dtype).eps)
    model = ContinualRegressor(fit_intercept=False).fit(tensor, torch.tensor(y))
    assert_allclose(model.coef_, wanted, atol=10 * torch.finfo(tensor.dtype).eps)


@pytest.mark.parametrize(
    "holder",
    [list, lambda X: X.astype(">f4"), lambda X: pd.DataFrame(X).astype(pd.SparseDtype("f4", 0))],
)
def test_float32_in_any_container(holder):
    (X, y), w = low_rank(), cp.Variable(30)
    assert icl.IdealLearner(w).learn(F.least_squares(w, holder(X.astype("f4")), y)).dim == 20


def test_an_estimator_checks_every_order(table):
    X, y = table
    numbered, Y = X.set_axis([0, 1, 2], axis=1), pd.DataFrame({"p": y, "q": -y})
    model = ContinualRegressor().fit(numbered, Y)
    for call in (model.partial_fit, model.score):
        for data in ((numbered, Y[["q", "p"]]), (numbered[[2, 0, 1]], Y), (numbered, Y[::-1])):
            with pytest.raises(icl.TaskError, match="order"):
                call(*data)
    assert model.score(numbered, Y) == pytest.approx(1)
    assert_allclose(model.fit(numbered[[2, 0, 1]], y).coef_, [3, 1, 2])


def test_a_subspace_checks_the_order_of_its_features(table, tmp_path):
    learner = icl.SubspaceLearner(3)
    learner.learn(table[0][:2].T)
    learner.save(tmp_path / "state")
    with pytest.raises(icl.TaskError, match="order"):
        icl.load(tmp_path / "state").learn(table[0][list("cab")][:2].T)
