"""Published problems with known answers."""

import json

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import icl_opt as icl


def matrix(entries):
    return sp.csr_array((entries["value"], (entries["row"], entries["col"])), entries["shape"])


@pytest.mark.parametrize("spread", [0, 3])
@pytest.mark.parametrize(
    "name", ["netlib/adlittle", "netlib/afiro", "netlib/sc50a", "qp/hs52", "qp/qafiro", "qp/tame"]
)
def test_programs_in_any_units(shared_data, name, spread):
    data, rng = json.loads((shared_data / f"{name}.json").read_text()), np.random.default_rng(0)
    A, v = matrix(data["A"]), cp.Variable(len(data["q"]))
    rows, columns = (10 ** rng.uniform(-spread, spread, size) for size in A.shape)
    low = np.nan_to_num(np.array(data["lower"], dtype=float), nan=-np.inf)
    high = np.nan_to_num(np.array(data["upper"], dtype=float), nan=np.inf)
    x = cp.multiply(columns, v)
    cost = np.array(data["q"]) @ x + data["r"]
    cost += cp.quad_form(x, matrix(data["P"])) / 2 if "P" in data else 0
    values = cp.multiply(rows, A @ x)
    found = icl.argmin(cp.Problem(cp.Minimize(cost), [values >= rows * low, values <= rows * high]))
    assert found.values[0] == pytest.approx(data["optimum"], rel=1e-9, abs=1e-9)
    assert found.exact and found.dim == data.get("dim", found.dim)
    for v.value in found.sample(3, seed=0):
        assert cost.value == pytest.approx(data["optimum"], rel=1e-8, abs=1e-8)
        assert max((low - A @ x.value).max(), (A @ x.value - high).max()) < 1e-8


@pytest.mark.parametrize("name", ["filip", "longley", "pontius", "wampler1"])
def test_nist_regressions_within_a_digit_of_a_scaled_batch_solve(shared_data, name):
    data = json.loads((shared_data / "nist" / f"{name}.json").read_text())
    X, y, certified = (np.array(data[key]) for key in ("X", "y", "certified"))
    norms = np.linalg.norm(X, axis=0)
    batch = np.linalg.lstsq(X / norms, y, rcond=1e-15)[0] / norms
    w = cp.Variable(len(certified))
    learner = icl.IdealLearner(w)
    assert learner.learn(icl.families.least_squares(w, X, y)).dim == 0
    assert np.abs(learner.point / certified - 1).max() <= 10 * np.abs(batch / certified - 1).max()


def test_stackloss(shared_data):
    data = np.loadtxt(shared_data / "stackloss.csv", delimiter=",", skiprows=1)
    b, w = cp.Variable(), cp.Variable(3)
    learner = icl.IdealLearner([b, w])
    assert learner.learn(icl.families.absolute(w, data[:, 1:], data[:, 0], intercept=b)).dim == 0
    expected = [-39.68985507, 0.83188406, 0.57391304, -0.06086957]
    np.testing.assert_allclose(np.hstack(learner.point), expected, atol=5e-9, rtol=0)
