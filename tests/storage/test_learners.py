"""Saving and loading in the middle of a stream changes nothing."""

import collections
import datetime as dt
import enum
import subprocess
import sys
import uuid
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.baselines import GEM, OGD, Regularized, Rehearsal, Sequential
from icl_opt.families import least_squares
from icl_opt.learners.base import state_of
from icl_opt.learners.forms import FORMS
from tests import planted
from tests.storage import forge, samples

LEARNERS = {
    **{form: lambda w, form=form: icl.IdealLearner(w, form=form) for form in FORMS},
    "weights": lambda w: icl.IdealLearner(w, form="multitask", weights=[1, 5, 2]),
    "ball": lambda w: icl.IdealLearner(w, domain=[cp.norm(w) <= 50], solver="CLARABEL"),
    "slack 0": lambda w: icl.RelaxedLearner(w, 0),
    "memory": lambda w: icl.RelaxedLearner(w, [0.5, np.inf, 1], memory=5, seed=1),
    "uniform": lambda w: icl.RelaxedLearner(w, icl.UniformSlack(1, 1, 0.1)),
    "bootstrap": lambda w: icl.RelaxedLearner(w, icl.BootstrapSlack(0.5, draws=6, seed=0)),
    "sequential": Sequential,
    "ogd": lambda w: OGD(w, threshold=1e-3),
    "rehearsal": lambda w: Rehearsal(w, memory=4, seed=1),
    "gem": GEM,
    "hessian": lambda w: Regularized(w, 2.0, metric="hessian"),
    "identity": lambda w: Regularized(w, 2.0),
}


def reloaded(state, tmp_path, w=None):
    state.save(tmp_path / "state")
    return icl.load(tmp_path / "state", w)


@pytest.mark.parametrize("name", LEARNERS)
def test_the_stream_goes_on_bit_for_bit(name, tmp_path):
    _, data = planted.stream(["squares"] * 3, size=8, rows=10, rank=2)
    original = LEARNERS[name](cp.Variable(8))
    copy = original
    for _, X, y in data:
        copy = reloaded(copy, tmp_path)
        for learner in (original, copy):
            learner.learn(least_squares(learner.w, X, y))
        assert_array_equal(copy.point, original.point)
    assert copy.history == original.history
    assert (type(copy), vars(copy).keys()) == (type(original), vars(original).keys())
    # An attribute of our own that the codec does not name would become part of the format unseen.
    assert forge.unpack(tmp_path / "state")[0]["learner"]["attributes"] == {}


def test_mixed_losses_reach_the_planted_set(tmp_path):
    truth, data = planted.stream(planted.KINDS, size=16, rows=12, rank=2)
    original = copy = icl.IdealLearner(cp.Variable(16))
    for kind, X, y in data:
        copy = reloaded(copy, tmp_path)
        for learner in (original, copy):
            learner.learn(planted.loss(kind, learner.w, X, y))
    point, dim = planted.projection(truth, data, np.zeros(16))
    assert_allclose(copy.w.value, point, atol=1e-8)
    assert_array_equal(copy.point, original.point)
    assert copy.solutions.dim == dim


@pytest.mark.parametrize("name", samples.NAMES)
def test_a_loaded_state_saves_to_the_same_bytes(name, tmp_path):
    samples.load(name).save(tmp_path / "first")
    samples.load(name, tmp_path / "first").save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("name", [n for n in samples.NAMES if n.startswith("set")])
def test_sets_answer_as_before(name, tmp_path):
    original = samples.build(name)
    copy = reloaded(original, tmp_path)
    facts = [(s.dim, s.exact, s.reasons, s.values) for s in (original, copy)]
    assert facts[0] == facts[1]
    assert_array_equal(copy.point, original.point)
    assert_array_equal(copy.project(copy.point + 3), original.project(original.point + 3))


def test_shared_columns_and_several_variables(tmp_path):
    W, b = cp.Variable((4, 2), name="W"), cp.Variable(2, name="b")
    learner = icl.IdealLearner([b, W])
    learner.learn(least_squares(W, np.eye(4)[:1], np.array([[2.0, 4]]), intercept=b))
    given = (cp.Variable(2), cp.Variable((4, 2)))
    copy = reloaded(learner, tmp_path, given)
    assert [v.id for v in copy.w] == [v.id for v in given] and copy.solutions.dim == 8
    assert_allclose(given[0].value, [1, 2])
    copy.learn(cp.sum_squares(given[0]))
    assert_allclose(given[1].value[0], [2, 4])


def test_a_fresh_learner_still_knows_that_its_set_is_the_domain(tmp_path):
    w = cp.Variable(2)
    copy = reloaded(icl.IdealLearner(w, domain=[w >= 1]), tmp_path)
    state = state_of(copy)
    assert state.current is state.domain is state.carried.ideal
    assert_allclose(copy.w.value, [1, 1])


def test_an_inexact_domain(tmp_path, fallback):
    w = cp.Variable(3)
    learner = icl.IdealLearner(w, domain=[cp.abs(w[2]) <= cp.geo_mean(w[:2]), w[:2] <= [1, 4]])
    copy = reloaded(learner, tmp_path)
    with pytest.warns(icl.InexactWarning):
        copy.learn(-copy.w[2])
    assert_allclose(copy.point, [1, 4, 2], atol=1e-4)


def test_a_bound_whose_parameter_has_changed_does_not_clip_the_point(tmp_path):
    low = cp.Parameter(value=1.0)
    learner = icl.IdealLearner(cp.Variable(2, bounds=[low, None]))
    low.value = 5.0
    assert_allclose(reloaded(learner, tmp_path).w.value, [1, 1])


def test_loaded_tasks_have_losses_and_attributes_but_no_family_of_the_users(tmp_path):
    w = cp.Variable(1)
    learner, task = icl.RelaxedLearner(w, 1), icl.family(lambda w, y: cp.abs(w - y))(w, [0, 1, 5])
    task.priority = 3
    learner.learn(task)
    task = reloaded(learner, tmp_path, w).past[0].task
    assert (task.samples, task.priority) == (3, 3)
    assert_allclose(task.losses.value, [1, 0, 4], atol=1e-12)
    with pytest.raises(icl.TaskError, match="from a state file"):
        task.subset([0])


@pytest.mark.parametrize("representation", ["auto", "primal", "dual"])
def test_subspace_goes_on_bit_for_bit(representation, tmp_path):
    random = np.random.default_rng(0)
    original = copy = icl.SubspaceLearner(7, representation=representation)
    for _ in range(3):
        copy, Y = reloaded(copy, tmp_path), planted.low_rank(random, 7, 5, 2)
        assert original.learn(Y) == copy.learn(Y) == 2
        assert_array_equal(copy.basis, original.basis)
    assert vars(copy).keys() == vars(original).keys()
    assert forge.unpack(tmp_path / "state")[0]["subspace"]["attributes"] == {}


def _names_after_loading(names, tmp_path):
    learner = icl.IdealLearner(cp.Variable())
    for name in names:
        learner.learn(icl.Task(cp.square(learner.w), name=name))
    return [step.name for step in reloaded(learner, tmp_path).history]


def test_names_come_back_with_their_types(tmp_path):
    names = [
        *(None, True, 10**30, -np.inf, "März \ud800", b"\0\xff", (1, ("a", 2.5)), {"site": [1]}),
        *(dt.date(2020, 2, 29), dt.datetime(2020, 1, 1, 8, tzinfo=dt.UTC), dt.timedelta(-1, 5)),
        *(np.int8(3), np.float32(0.1), np.True_, np.datetime64("2020-01"), frozenset({1})),
        *(Fraction(1, 3), uuid.UUID(int=5), tmp_path),
    ]
    loaded = _names_after_loading(names, tmp_path)
    assert loaded == names and list(map(type, loaded)) == list(map(type, names))


def test_other_names_come_back_equal_or_as_text(tmp_path):
    pd = pytest.importorskip("pandas")
    pair, colour = collections.namedtuple("pair", "a b"), enum.StrEnum("colour", "red")
    names = [pd.Timestamp("2020-01-02 03:04"), pair(1, 2), colour.red, np.str_("a")]
    assert _names_after_loading(names, tmp_path) == names
    with pytest.warns(UserWarning, match="Period is saved as its text"):
        assert _names_after_loading([pd.Period("2020-03")], tmp_path) == ["2020-03"]


@pytest.mark.slow
def test_another_process_goes_on(tmp_path):
    samples.build("ideal-exact").save(tmp_path / "state")
    code = (
        "import sys, icl_opt as icl; learner = icl.load(sys.argv[1]); "
        "learner.learn((learner.w[2] - 3) ** 2); learner.save(sys.argv[1])"
    )
    root = samples.FILES.parents[2]
    subprocess.run([sys.executable, "-c", code, tmp_path / "state"], check=True, cwd=root)
    assert_allclose(icl.load(tmp_path / "state").point, [1, 2, 3])


def test_every_function_that_a_constraint_may_hold(tmp_path):
    w = cp.Variable(2)
    x, y = w[0], w[1]
    bounded = [-cp.log(x), -cp.sqrt(x), cp.inv_pos(y), -cp.entr(x), cp.exp(x), cp.huber(x, 0.5)]
    bounded += [cp.huber(cp.pos(y)), cp.log_sum_exp(w), cp.logistic(x), cp.pnorm(w, 3)]
    bounded += [cp.square(cp.pos(x)), cp.power(y, 4), cp.rel_entr(x, y)]
    learner = icl.IdealLearner(w, domain=[x >= 1, y >= 1, *(f <= 16 for f in bounded)])
    copy = reloaded(learner, tmp_path)
    blocks = forge.unpack(tmp_path / "state")[0]["bodies"][0]["blocks"]
    assert len({term["function"] for block in blocks for term in block["terms"]}) == 9
    atoms = [
        [t.atom for b in state_of(x).domain.body.program.blocks for t in b.terms]
        for x in (copy, learner)
    ]
    assert atoms[0] == atoms[1]
    assert_allclose(copy.solutions.project([0.0, 5.0]), [1, 2], atol=1e-8)
