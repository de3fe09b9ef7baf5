"""A user's own code comes back through `into=`."""

import collections
import logging

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.modeling.space import Space
from tests.storage import forge, samples
from tests.storage.samples import WorstCase, by_step


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


def test_a_subclass_takes_its_state_and_attributes(path):
    w, v = cp.Variable(), cp.Variable()
    learner = WorstCase(w, domain=[w <= 2.5])
    learner.learn(icl.Task(cp.square(w - 1), name="a"))
    learner.save(path)
    into = WorstCase(v, domain=[v <= 2.5])
    assert icl.load(path, v, into=into) is into
    assert into.seen == ["a"] and v.value == pytest.approx(1)
    into.learn(cp.square(v - 5))
    assert into.point == pytest.approx(17.75 / 8)  # (w − 1)² = (w − 5)² − 2.5²


def test_what_a_variant_may_keep(path):
    w = cp.Variable(2)
    learner = WorstCase([w, cp.Variable()])
    step = learner.learn(cp.sum_squares(w - 1))
    learner.random, learner.scale = np.random.default_rng(5), abs
    learner.random.integers(9, dtype=np.uint32)
    learner.kept = {1: collections.deque([np.eye(2, dtype=np.float32)], 3), "nan": np.nan}
    learner.ours = step, learner.past[0], learner.solutions, learner.point, cp.norm1(w)
    learner.save(path)
    into = WorstCase([cp.Variable(2), cp.Variable()])
    with pytest.raises(icl.StateFileError, match="its scale was a function"):
        icl.load(path, into=into)
    into.scale = abs
    icl.load(path, into=into)
    assert_array_equal(*(x.random.integers(99, size=5, dtype=np.uint32) for x in (into, learner)))
    assert into.kept[1].maxlen == 3 and into.kept[1][0].dtype == np.float32
    assert np.isnan(into.kept["nan"])
    loaded, record, solutions, point, norm = into.ours
    assert loaded == step and record.task is into.past[0].task and solutions is into.solutions
    assert record.task.value(point) == pytest.approx(0) and norm.value == pytest.approx(2)


def _cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (logging.getLogger(), "RootLogger"),
        (collections.defaultdict(list), "defaultdict"),
        (np.array([None]), "ndarray of object"),
        ([abs], "builtin_function"),
        (_cycle(), "nested more than"),
        (cp.Parameter(name="rate"), "parameter rate"),
    ],
)
def test_other_attributes_are_refused_by_name(value, reason, path):
    learner = WorstCase(cp.Variable())
    learner.odd = value
    with pytest.raises(icl.StateFileError, match=f"'odd' of WorstCase.*{reason}"):
        learner.save(path)
    assert not list(path.parent.iterdir())


def test_slots_and_subclasses_of_task_are_refused(path):
    class Slotted(icl.IdealLearner):
        __slots__ = ("rate",)

    class Special(icl.Task):
        pass

    w = cp.Variable()
    with pytest.raises(icl.StateFileError, match="__slots__"):
        Slotted(w).save(path)
    learner = icl.RelaxedLearner(w, 1)
    learner.learn(Special(cp.square(w)))
    with pytest.raises(icl.StateFileError, match="is a Special"):
        learner.save(path)


def test_a_differing_argument_of_a_subclass_is_reported(path):
    WorstCase(cp.Variable(), margin=2.0).save(path)
    with pytest.warns(UserWarning, match="margin=0.0, and the file has margin=2.0"):
        assert icl.load(path, into=WorstCase(cp.Variable())).margin == 2


@pytest.mark.parametrize("name", ["subclass", "relaxed-function"])
def test_code_is_asked_for(name):
    with pytest.raises(icl.StateFileError, match=r"into=(WorstCase|RelaxedLearner)\("):
        icl.load(samples.file(name))


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("subclass", icl.IdealLearner, "into of class IdealLearner"),
        ("ideal-exact", WorstCase, "into of class WorstCase"),
        ("subclass", lambda w: WorstCase([w, cp.Variable()]), "shapes"),
        ("subclass", lambda w: WorstCase(w, domain=[w <= 1]), "domain"),
        ("subclass", lambda w: WorstCase(w, solver="SCS"), "solver=None"),
        ("ideal-svd", icl.IdealLearner, "form='svd'"),
        ("relaxed-number", lambda w: icl.RelaxedLearner(w, 1), "slack=0.25"),
        ("relaxed-number", lambda w: icl.RelaxedLearner(w, by_step), "slack=0.25"),
        ("relaxed-function", lambda w: icl.RelaxedLearner(w, 1), "function of your own"),
        ("relaxed-function", lambda w: icl.RelaxedLearner(w, icl.BootstrapSlack(0.1)), "function"),
        ("relaxed-function", lambda w: icl.RelaxedLearner(w, by_step, memory=3), "memory=None"),
        ("set-affine", icl.IdealLearner, "solution set"),
        ("subspace-dual", icl.IdealLearner, "SubspaceLearner"),
        ("subspace-dual", lambda w: icl.SubspaceLearner(3), "representation='dual'"),
    ],
)
def test_a_mismatch_leaves_everything_as_it_was(name, make, reason):
    w = cp.Variable(3)
    into, w.value = make(w), np.full(3, 7.0)
    before = dict(vars(into))
    with pytest.raises(icl.StateFileError, match=reason):
        icl.load(samples.file(name), into=into)
    assert vars(into).keys() == before.keys()
    assert all(vars(into)[key] is value for key, value in before.items())
    assert_array_equal(w.value, 7)


def test_domains_are_compared_by_value(path):
    w = cp.Variable(2)
    WorstCase(w, domain=[cp.sum(w) <= 1000]).save(path)
    assert icl.load(path, into=WorstCase(w, domain=[w[0] + w[1] <= 1000])).solutions.dim == 2
    for other in (cp.sum(w) <= 1000.001, cp.sum(w) == 1000, w[0] <= 1000):
        with pytest.raises(icl.StateFileError, match="domain"):
            icl.load(path, into=WorstCase(w, domain=[other]))


def test_seeds_come_from_the_file():
    into = icl.RelaxedLearner(cp.Variable(3), icl.BootstrapSlack(0.5, draws=12))
    icl.load(samples.file("relaxed-bootstrap"), into=into)
    assert (into.seed, into.slack.seed) == (0, 1)


def test_a_solver_that_is_not_installed_is_passed_over(path):
    header, arrays = forge.unpack(samples.file("subclass"))
    for entry in (header["learner"], *header["sets"]):
        entry["solver"] = "ELSEWHERE"
    path.write_bytes(forge.packed(header, arrays))
    learner = samples.load("subclass", path)
    learner.learn(cp.abs(learner.w[0] - 7))
    assert_allclose(learner.point, [3, 0, 0], atol=1e-8)


def test_an_interrupt_at_the_last_moment_undoes_the_load(monkeypatch):
    def interrupted(space, vector):
        space.variables[0].value = vector
        raise KeyboardInterrupt

    into = WorstCase(cp.Variable(3))
    monkeypatch.setattr(Space, "assign", interrupted)
    with pytest.raises(KeyboardInterrupt):
        icl.load(samples.file("subclass"), into=into)
    assert (into.history, into.seen, into.w.value) == ([], [], None)


def test_wrong_arguments():
    file, w = samples.file("subclass"), cp.Variable(3)
    for arguments, reason in (
        ({"into": samples.build("subclass")}, "fresh learner, and this one has taken 1"),
        ({"into": WorstCase}, "got the class WorstCase"),
        ({"into": WorstCase(w), "w": cp.Variable(3)}, "different variables"),
        ({"w": np.zeros(3)}, "must be a CVXPY Variable"),
    ):
        with pytest.raises(icl.TaskError, match=reason):
            icl.load(file, **arguments)
