"""Streams in float32 have the sets of their twins in float64, through every learner."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families as F
from icl_opt.estimators import ContinualRegressor
from tests.precision.twins import SIZE, TARGETS, arrays, declared, planted_dim, variable

SHAPES = {
    "one task": {"rows": 200},
    "thirty tasks": {"tasks": 30, "own": 3},
    "thirty rows": {"tasks": 30, "own": 1, "rows": 1, "rank": 20},
}
LEARNERS = {
    **{
        form: partial(icl.IdealLearner, form=form)
        for form in ("exact", "gradient", "multitask", "intersection", "svd")
    },
    "relaxed": partial(icl.RelaxedLearner, slack=0),
    "truncated": partial(icl.TruncatedLearner, rank=25),
}


def learned(name, dtype, seed, make=icl.IdealLearner, **shape):
    w, (data, truth) = variable(name), arrays(name, dtype, seed, **shape)
    learner = make(w)
    return learner, learner.learn_all(declared(name, w, data)), data, truth


def accuracy(data, rank):
    """A hundred roundings of float32, times the condition number of the tasks that fix the set."""
    for count in range(1, len(data) + 1):
        values = np.linalg.svd(np.vstack([X for X, _ in data[:count]]), compute_uv=False)
        if len(values) >= rank and values[rank - 1] > 1e-10 * values[0]:
            return 100 * 2.0**-24 * values[0] / values[rank - 1]
    raise AssertionError("the stream does not have its planted rank")


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3))])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("name", TARGETS)
def test_twins(name, shape, seed):
    double, wanted, data, _ = learned(name, np.float64, seed, **shape)
    single, steps, _, truth = learned(name, np.float32, seed, **shape)
    rank = shape.get("rank", 10)
    assert [step.dim for step in steps] == [step.dim for step in wanted]
    assert steps[-1].dim == planted_dim(name, rank)
    assert single.solutions.contains(truth, tol=accuracy(data, rank) * np.linalg.norm(truth))
    assert all(step.exact and not step.conflict for step in steps)
    error = np.linalg.norm(single.point - double.point) / np.linalg.norm(double.point)
    assert error < accuracy(data, rank)


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("name", ["cox", "squared_hinge"])
@pytest.mark.slow
def test_twins_of_families_with_labels(name, count):
    """Each task has rows of its own span, and one set of labels that no line separates."""

    def run(dtype):
        rng, w = np.random.default_rng(0), cp.Variable(SIZE)
        X = arrays("least_squares", dtype, rows=80)[0][0][0]
        labels = [rng.uniform(size=80), np.ones(80)] if name == "cox" else [rng.random(80) < 0.5]
        learner = icl.IdealLearner(w)
        for factor in rng.uniform(0.5, 2, count):  # the same loss, rounded in another way
            learner.learn(getattr(F, name)(w, X * dtype(factor) / dtype(factor), *labels))
        return learner

    double, single = run(np.float64), run(np.float32)
    assert single.solutions.dim == double.solutions.dim == SIZE - 10
    error = np.linalg.norm(single.point - double.point) / np.linalg.norm(double.point)
    assert error < accuracy(arrays("least_squares", np.float64, rows=80)[0], 10)


@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.slow
def test_twins_of_a_graphical_model(count):
    samples = np.random.default_rng(0).normal(size=(50, 4))
    w = cp.Variable((4, 4), symmetric=True)
    learner = icl.IdealLearner(w)
    for seed in range(count):
        order = np.random.default_rng(seed).permutation(50)
        learner.learn(F.graphical(w, (samples[order] * (1 + 1e-8 * seed)).astype(np.float32)))
    assert learner.solutions.dim == 0
    assert_allclose(learner.point, np.linalg.inv(samples.T @ samples / 50), atol=1e-5)


@pytest.mark.parametrize("make", LEARNERS.values(), ids=LEARNERS)
def test_every_learner_and_its_file(make, tmp_path):
    shape = {"tasks": 8, "own": 3}
    wanted = learned("least_squares", np.float64, 0, **shape)[0].point
    w, (data, _) = cp.Variable(SIZE), arrays("least_squares", np.float32, **shape)
    learner = make(w)
    learner.learn_all(declared("least_squares", w, data[:2]))
    learner.save(tmp_path / "state")
    for each in (learner, icl.load(tmp_path / "state", w)):
        steps = each.learn_all(declared("least_squares", w, data[2:]))
        assert [step.dim for step in steps] == [21, 20, 20, 20, 20, 20]
        assert not any(step.conflict for step in steps)
        assert_allclose(each.point, wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["least_squares", "logistic"])
def test_workers(name):
    w, (data, _) = cp.Variable(SIZE), arrays(name, np.float32, tasks=8, own=3)
    loaders = [lambda v, pair=pair: declared(name, v, [pair])[0] for pair in data]
    learner = icl.IdealLearner(w)
    with ThreadPoolExecutor(2) as executor:
        steps = learner.learn_all(loaders, executor=executor)
    assert [step.dim for step in steps] == [27, 24, 21, 20, 20, 20, 20, 20]
    assert not any(step.conflict for step in steps)


@pytest.mark.parametrize("name", ["least_squares", "huber", "logistic"])
@pytest.mark.slow
def test_a_stream_in_a_box(name):
    def make(w):
        return icl.IdealLearner(w, domain=[cp.abs(w) <= 5])

    learner, steps, _, truth = learned(name, np.float32, 0, make, tasks=8, own=3)
    assert [step.dim for step in steps] == [27, 24, 21, 20, 20, 20, 20, 20]
    assert learner.solutions.contains(truth)


def test_a_later_set_lies_in_an_earlier_one():
    w, (data, _) = cp.Variable(SIZE), arrays("least_squares", np.float32, tasks=2)
    first, second = (icl.IdealLearner(w) for _ in data)
    first.learn(F.least_squares(w, *data[0]))
    second.learn(F.least_squares(w, *data[1]))
    assert first.solutions.issubset(second.solutions) and second.solutions.issubset(first.solutions)
    other = icl.IdealLearner(w)
    other.learn(F.least_squares(w, data[1][0], data[1][1] * np.float32(1.001)))
    assert not other.solutions.issubset(first.solutions)


@pytest.mark.parametrize("change", [1e-2, 1e-4])
def test_a_real_conflict_stays(change):
    w, (data, _) = cp.Variable(SIZE), arrays("least_squares", np.float32, tasks=2)
    learner = icl.IdealLearner(w)
    learner.learn(F.least_squares(w, *data[0]))
    with pytest.warns(icl.ConflictWarning):
        learner.learn(F.least_squares(w, data[1][0], data[1][1] * np.float32(1 + change)))


def test_verify():
    w, (data, _) = cp.Variable(SIZE), arrays("least_squares", np.float32, tasks=4, own=3)
    assert icl.verify(w, declared("least_squares", w, data)).ok


@pytest.mark.parametrize(
    "options", [{}, {"strategy": "ideal"}, {"strategy": "truncated", "rank": 25}, {"loss": "huber"}]
)
def test_an_estimator_and_its_pickle(options):
    def fitted(dtype):
        model = ContinualRegressor(**options)
        for X, y in arrays("least_squares", dtype, tasks=6, own=3)[0]:
            model = pickle.loads(pickle.dumps(model.partial_fit(X, y)))
        return model.coef_

    assert_allclose(fitted(np.float32), fitted(np.float64), atol=1e-4)


@pytest.mark.parametrize("representation", ["primal", "dual"])
def test_a_subspace(representation, tmp_path):
    rng = np.random.default_rng(0)
    draw = partial(rng.standard_normal, dtype=np.float32)
    basis, learner = draw((50, 12)), icl.SubspaceLearner(50, representation=representation)
    for _ in range(10):
        learner.learn(basis @ (draw((12, 3)) @ draw((3, 20))))
        learner.save(tmp_path / "state")
        learner = icl.load(tmp_path / "state")
    assert learner.rank == 12 and learner.exact


@pytest.mark.parametrize("family", [F.least_squares, F.huber])
def test_a_redundant_task_of_a_head(family):
    rng, W = np.random.default_rng(0), cp.Variable((3, 2))
    X, truth = rng.standard_normal((10, 3), np.float32), rng.standard_normal((3, 2), np.float32)
    learner = icl.IdealLearner(W)
    learner.learn_all([family(W, part, part @ truth) for part in (X[:5], X[5:])])
    assert_allclose(learner.point, truth, atol=1e-5)


def test_a_large_rounded_target_hides_no_conflict_in_another_unknown():
    w = cp.Variable(2)
    learner = icl.IdealLearner(w, on_conflict="ignore")
    learner.learn(F.least_squares(w[:1], np.float32([[1.1]]), np.float32([1234567.9])))
    step = learner.learn_all([cp.square(w[1] - 1), cp.square(w[1] - 1.001)])[1]
    assert step.conflict and step.value == pytest.approx(1e-6)


def test_a_long_stream_in_half_precision_still_sees_a_conflict():
    rng, w = np.random.default_rng(0), cp.Variable(20)
    X = rng.normal(size=(31, 20)).astype(np.float16)
    y = (X @ rng.normal(size=20) + (np.arange(31) == 30)).astype(np.float16)
    tasks = [F.least_squares(w, X[k : k + 1], y[k : k + 1]) for k in range(31)]
    with warnings.catch_warnings(action="ignore", category=icl.DataWarning):
        steps = icl.IdealLearner(w, on_conflict="ignore").learn_all(tasks)
    assert [step.conflict for step in steps] == [False] * 30 + [True]
    assert steps[-1].value == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("gap", [2e-6, 3e-6])
@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
def test_a_weakly_fixed_direction_does_not_excuse_a_plainly_new_one(loss, gap):
    """The last row is the difference of the first two, plus a fifth as much of something new."""
    rng, w = np.random.default_rng(0), cp.Variable(6)
    a, b, c = np.linalg.qr(rng.normal(size=(6, 3)))[0].T
    rows, truth = np.array([a, a + gap * b, b + c / 5], np.float32), 3 * c
    learner = icl.IdealLearner(w)
    with warnings.catch_warnings(action="ignore", category=icl.DataWarning):
        steps = [learner.learn(loss(X @ w - X @ truth)) for X in (rows[:2], rows[2:])]
    assert [(step.dim, step.conflict) for step in steps] == [(4, False), (3, False)]
    assert rows[2] @ learner.point == pytest.approx(0.6, rel=1e-5)
