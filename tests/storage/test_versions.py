"""Files of every format version must open, and give these answers, in every release."""

import datetime as dt
import json
import math
import re

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.learners.forms import FORMS
from icl_opt.modeling.lowering.copies import roundings_of
from icl_opt.storage.document import VERSION
from tests.storage import forge, samples
from tests.storage.samples import row_task


@pytest.fixture(params=range(1, VERSION + 1), ids="v{}".format)
def version(request):
    return request.param


@pytest.fixture
def load(version):
    return lambda name: samples.load(name, samples.file(name, version))


def test_every_sample_has_a_file(version):
    paths = list(samples.file("any", version).parent.iterdir())
    assert {path.stem for path in paths} == set(samples.names(version))
    for path in paths:
        with np.load(path) as arrays:
            assert json.loads(arrays["header"].tobytes())["version"] == version


@pytest.mark.parametrize(
    ("name", "point", "ends"),
    [
        ("affine", [1, 1], (-math.inf, math.inf)),
        ("polyhedral", [1, 1], (0, 2)),
        ("extra", [0.5, 0], (-3, 3)),
        ("curved", [0.5, 0], (-math.log(2), math.log(2))),
        ("second-order", [0.5, 0], (-1.2, 1.2)),
    ],
)
def test_lines_and_segments(load, name, point, ends):
    solutions = load(f"set-{name}")
    (w,) = solutions.variables
    assert (solutions.dim, solutions.exact, w.name()) == (1, True, "w")
    assert_allclose(w.value, point, atol=1e-9)
    assert_allclose(solutions.bounds(w[1]), ends, atol=1e-9)


def test_face_of_the_semidefinite_cone(load):
    solutions = load("set-semidefinite")
    assert solutions.dim == 2 and solutions.variables[0].attributes["PSD"]
    assert_allclose(solutions.point, np.diag([0, 0.5, 0.5]), atol=1e-9)
    assert_allclose(solutions.project(np.diag([1.0, 3, 0])), np.diag([0, 1, 0]), atol=1e-8)


def test_close_call_stays_inexact(load):
    solutions = load("set-close-call")
    assert (solutions.exact, solutions.dim) == (False, None) and solutions.reasons
    assert_allclose(solutions.point, 0, atol=1e-9)


def test_sublevel_set(load):
    solutions = load("set-inexact")
    assert not solutions.exact and "tr_inv" in solutions.reasons[0]
    assert_allclose(solutions.values, [3], atol=1e-6)
    assert_allclose(solutions.project(np.diag([3.0, 0, 0])), np.eye(3), atol=2e-3)


@pytest.mark.parametrize("name", [*(f"ideal-{form}" for form in FORMS), "ogd", "gem", "rehearsal"])
def test_third_equation(load, name):
    learner = load(name)
    assert [step.name for step in learner.history] == [dt.date(2020, 1, 31), ("site", 2)]
    learner.learn(row_task(learner.w, [1, 1, 1], [6, 6]))
    assert_allclose(learner.point, [1, 2, 3], atol=5e-3 if name == "ideal-value" else 1e-8)


def test_sequential(load):
    learner = load("sequential")
    assert_allclose(learner.w.value, [2, 1, 0], atol=1e-12)
    learner.learn(row_task(learner.w, [1, 1, 1], [6]))
    assert_allclose(learner.point, [3, 2, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "reached"),
    [
        ("relaxed-number", 1.5),
        ("relaxed-sequence", 4),
        ("relaxed-uniform", 1 + math.sqrt(0.5 * math.sqrt(3 * math.log(2) * math.log(12) / 2))),
        ("relaxed-bootstrap", 2),
        ("relaxed-memory", 2),
        ("relaxed-function", 3),
        ("subclass", 3),
        ("regularized", 3),
    ],
)
def test_pull_from_one_towards_five(load, name, reached):
    learner = load(name)
    learner.learn(row_task(learner.w, [1, 0, 0], [5, 5]))
    assert_allclose(learner.point, [reached, 0, 0], atol=1e-7)


def test_local_variable_domain_and_bounds(load):
    learner = load("ideal-local")
    w = learner.w
    assert learner.past[0].task.value([5.0, 0, 0]) == pytest.approx(3)
    learner.learn(cp.square(w[2] - 10))
    assert_allclose(learner.solutions.bounds(w), [[0, -1, 7], [2, math.sqrt(32), 7]], atol=1e-7)


@pytest.mark.parametrize("representation", ["primal", "dual"])
def test_subspace(load, representation):
    learner = load(f"subspace-{representation}")
    assert isinstance(learner, icl.SubspaceLearner) and learner.representation == representation
    assert learner.learn(np.array([[3.0], [3], [0]])) == 0
    assert learner.learn(np.array([[1.0], [1], [1]])) == 1
    assert_allclose(np.abs(learner.complement.ravel()), [0.5**0.5, 0.5**0.5, 0], atol=1e-12)


@pytest.mark.parametrize("since", range(samples.FIRST_VERSION["truncated"], VERSION + 1))
def test_truncated(since):
    learner = icl.load(samples.file("truncated", since))
    learner.learn(cp.square(3 * learner.w[1]))
    assert_allclose(learner.point, [0, 5 / 9], atol=1e-15)
    assert learner.truncated == pytest.approx(5 / 14)


def test_version_1_file_that_overflows_in_migration_is_refused(tmp_path):
    header, arrays = forge.unpack(samples.FILES / "v1" / "set-inexact.npz")
    arrays["a0"] = np.full_like(arrays["a0"], 1e308)
    forge.put(tmp_path / "state", forge.packed(header, arrays))
    assert "overflow" in forge.refusal(tmp_path / "state")[0]


def factor_errors(learner):
    (record,) = learner.past
    return {
        roundings_of(constant) for constant in record.task.loss.constants() if constant.ndim == 2
    }


@pytest.mark.parametrize("written", [2, VERSION])
def test_a_tasks_factor_is_not_taken_for_data_after_loading(written, tmp_path):
    """Version 2 has no field for its error, and tells a factor by its form."""
    w, X = cp.Variable(2), np.array([[-2.0, 0], [0, 0], [0, 0], [-3, 2], [1, 1]])
    learner = icl.RelaxedLearner(w, 0)
    learner.learn(icl.families.least_squares(w, X, X @ [1, 0]))
    learner.save(tmp_path / "state.npz")
    header, arrays = forge.unpack(tmp_path / "state.npz")
    if written == 2:
        header = json.loads(re.sub(r', "roundings": [\d.e+]+', "", json.dumps(header)))
    forge.put(tmp_path / "state.npz", forge.packed({**header, "version": written}, arrays))
    loaded = icl.load(tmp_path / "state.npz")
    assert min(factor_errors(learner)) >= 1 and min(factor_errors(loaded)) >= 1
    loaded.learn(icl.families.least_squares(loaded.w, [[0, 2]], [0]))
    assert_allclose(loaded.point, [1, 0], atol=1e-14)
