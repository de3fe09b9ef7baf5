import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import icl_opt as icl
from tests import models, planted

pytestmark = pytest.mark.slow

LOADED_HERE = []


def loader(kind, X, y, w):
    LOADED_HERE.append(kind)
    if kind == "quad_form":
        return cp.quad_form(w, X.T @ X) - 2 * y @ X @ w
    if kind == "family":
        return icl.families.least_squares(w, X, y, name="family")
    return icl.Task(planted.loss(kind, w, X, y), name=kind)


def broken(w):
    raise OSError("no such file")


def dies_once(marker, w):
    if not marker.exists():
        marker.touch()
        os._exit(1)
    return cp.square(w[0] - 1)


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as connected:
        yield connected


def assert_same(make, loaders, executor):
    alone, helped = make(cp.Variable(30)), make(cp.Variable(30))
    expected = alone.learn_all(loaders)
    LOADED_HERE.clear()
    for step, wanted in zip(
        helped.learn_all(iter(loaders), executor=executor), expected, strict=True
    ):
        assert (step.name, step.conflict, step.dim) == (wanted.name, wanted.conflict, wanted.dim)
        assert (step.value, step.optimum) == pytest.approx((wanted.value, wanted.optimum), abs=1e-9)
    assert_allclose(helped.point, alone.point, atol=1e-10)
    return expected


@pytest.mark.parametrize("executor", ["pool", "client"])
@pytest.mark.parametrize("bounded", [False, True])
def test_only_a_conflict_that_is_not_quadratic_is_loaded_again(request, executor, bounded):
    truth, data = planted.stream(["absolute", "squares", "logistic", "squares", "huber"], rank=4)
    data[3] = ("quad_form", *data[3][1:])
    data += [("squares", data[0][1], data[0][2] + 1), ("huber", data[1][1], data[1][2] + 1)]

    def make(w):
        return icl.IdealLearner(w, domain=[w >= truth - 1] * bounded, on_conflict="ignore")

    steps = assert_same(
        make, [partial(loader, *task) for task in data], request.getfixturevalue(executor)
    )
    assert [step.conflict for step in steps] == [False] * 5 + [True] * 2
    assert LOADED_HERE == ["huber"]


def test_a_sparse_set_crosses_from_a_worker_as_one(client):
    sizes = []

    class Measuring(ThreadPoolExecutor):
        def submit(self, work, /, *arguments):
            future = client.submit(work, *arguments, pure=False)
            sizes.append(len(pickle.dumps(future.result())))
            return super().submit(future.result)

    learner = icl.IdealLearner(cp.Variable(4000))
    with Measuring(1) as executor:
        assert learner.learn_all([models.ramp], executor=executor)[0].dim == 2000
    assert_allclose(learner.point[:2001], np.arange(-1000, 1001), atol=1e-10)
    assert max(sizes) < 500 * 4000


@pytest.mark.parametrize(
    "slack, memory", [(0.3, None), (3.0, 60), (icl.BootstrapSlack(0.2, draws=15, seed=0), None)]
)
def test_the_relaxed_learner_needs_only_triangular_factors(pool, slack, memory):
    rng = np.random.default_rng(0)
    data = [
        ("family", X, X.sum(axis=1) + rng.normal(size=200)) for X in rng.normal(size=(3, 200, 30))
    ]
    make = partial(icl.RelaxedLearner, slack=slack, memory=memory, seed=0)
    assert_same(make, [partial(loader, *task) for task in data], pool)
    assert not LOADED_HERE


@pytest.mark.parametrize("executor", [None, "pool", "client"])
def test_a_loader_that_raises_is_named_and_earlier_steps_stay(request, executor):
    loaders = [partial(loader, *task) for task in planted.stream(["squares"] * 3)[1]]
    learner = icl.IdealLearner(cp.Variable(30))
    with pytest.raises(icl.TaskError, match=r"task 3.*OSError: no such file"):
        learner.learn_all(
            [*loaders[:2], broken, loaders[2]],
            executor=executor and request.getfixturevalue(executor),
        )
    assert [step.dim for step in learner.history] == [25, 20]


def test_a_worker_that_dies_costs_a_retry(client, tmp_path):
    learner = icl.IdealLearner(cp.Variable(2))
    learner.learn_all([partial(dies_once, tmp_path / "died")], executor=client)
    assert (tmp_path / "died").exists() and list(learner.point) == [1, 0]


def test_threads_take_closures_tasks_and_several_variables():
    w, b = cp.Variable(2), cp.Variable(nonneg=True)
    learner = icl.IdealLearner([w, b])
    items = [lambda v: cp.abs(v[1] - 3), cp.square(w[0] - 1), lambda _: cp.square(w[1] - 2)]
    with ThreadPoolExecutor(2) as threads:
        learner.learn_all(items, executor=threads)
    assert_allclose(np.hstack(learner.point), [1, 2, 3])


def test_a_loader_that_cannot_be_sent_is_named(pool):
    with pytest.raises(icl.TaskError, match=r"task 1.*picklable"):
        icl.IdealLearner(cp.Variable()).learn_all([lambda w: cp.abs(w)], executor=pool)


def test_progress_shows_only_when_asked_or_on_a_terminal(capsys):
    w = cp.Variable()
    icl.IdealLearner(w).learn_all([cp.abs(w)])
    assert capsys.readouterr() == ("", "")
    icl.IdealLearner(w).learn_all([cp.abs(w)], progress=True)
    assert "1/1" in capsys.readouterr().err
