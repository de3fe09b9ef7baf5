"""Published problems with known answers."""

import json

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from tests import programs

PROGRAMS = ["netlib/adlittle", "netlib/afiro", "netlib/sc50a", "qp/hs52", "qp/qafiro", "qp/tame"]


def test_every_small_program_is_listed(shared_data):
    files = [*shared_data.glob("netlib/*.json"), *shared_data.glob("qp/*.json")]
    assert sorted(f"{path.parent.name}/{path.stem}" for path in files) == PROGRAMS


@pytest.mark.parametrize("name", ["netlib/afiro", "netlib/sc50a"])
def test_reference_dimension_agrees_with_the_published_one(shared_data, name):
    program = programs.read(shared_data / f"{name}.json")
    assert programs.dimension(program) == program.dim


@pytest.mark.parametrize(("spread", "seed"), [(0, 0), (3, 0), (9, 0), (9, 1), (9, 2)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_in_any_units(shared_data, name, spread, seed):
    program, rng = programs.read(shared_data / f"{name}.json"), np.random.default_rng(seed)
    rows, columns = (10 ** rng.uniform(-spread, spread, size) for size in program.A.shape)
    v = cp.Variable(len(columns))
    x = cp.multiply(columns, v)
    values = cp.multiply(rows, program.A @ x)
    constraints = [values >= rows * program.lower, values <= rows * program.upper]
    found = icl.argmin(cp.Problem(cp.Minimize(program.cost(x)), constraints))
    assert found.values[0] == pytest.approx(program.optimum, rel=1e-9, abs=1e-9)
    assert found.exact
    assert found.dim == (program.dim if program.P is None else programs.dimension(program))
    for point in [found.point, *found.sample(2, seed=0)]:
        program.assert_optimal(columns * point)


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
