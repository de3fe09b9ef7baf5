"""A learner that grew is the one that had all its variables from the start."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import families
from icl_opt.baselines import GEM, OGD, Regularized, Rehearsal, Sequential
from icl_opt.learners.forms import FORMS

pytestmark = pytest.mark.filterwarnings("ignore::icl_opt.ConflictWarning")


class Protecting(icl.Learner):
    def compile(self, task):
        rules = [rule for record in self.past for rule in record.solutions.constraints()]
        return cp.Problem(cp.Minimize(task.loss), [*rules, *self.domain])


FREE = {
    "gradient": lambda w, **more: icl.IdealLearner(w, form="gradient", **more),
    "svd": lambda w, **more: icl.IdealLearner(w, form="svd", **more),
    "truncated": lambda w, **more: icl.TruncatedLearner(w, 20, **more),
    "ogd": OGD,
}
BOUNDED = {
    **{
        form: lambda w, form=form, **more: icl.IdealLearner(w, form=form, **more)
        for form in FORMS
        if form not in FREE
    },
    "relaxed": lambda w, **more: icl.RelaxedLearner(w, 0.0, **more),
    "sequential": Sequential,
    "rehearsal": Rehearsal,
    "gem": GEM,
    "identity": lambda w, **more: Regularized(w, 0.5, **more),
    "hessian": lambda w, **more: Regularized(w, 0.5, metric="hessian", **more),
    "variant": Protecting,
}
LEARNERS = FREE | BOUNDED


def stream(shape=()):
    """Three tasks that agree. The first is on `old` alone."""
    rng = np.random.default_rng(0)
    old, new = cp.Variable((4, *shape)), cp.Variable((3, *shape))
    truth, rows = rng.uniform(size=(7, *shape)), rng.normal(size=(5, 7))
    rows[:2, 4:] = 0
    both = cp.vstack([old, new]) if shape else cp.hstack([old, new])
    tasks = [families.least_squares(old, rows[:2, :4], rows[:2] @ truth)]
    tasks += [families.least_squares(both, X, X @ truth) for X in (rows[2:4], rows[4:])]
    return old, new, tasks, rows, rows @ truth


def flat(point):
    return np.concatenate([np.ravel(part) for part in point])


def assert_alike(grown, whole):
    exact = whole.solutions.exact
    assert_allclose(flat(grown.point), flat(whole.point), atol=1e-9 if exact else 1e-3)
    assert (grown.solutions.exact, grown.solutions.dim) == (exact, whole.solutions.dim)
    assert [s.conflict for s in grown.history] == [s.conflict for s in whole.history]
    if exact:
        assert grown.solutions.issubset(whole.solutions)
        assert whole.solutions.issubset(grown.solutions)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_that_grew_is_one_that_had_all_variables(name, shape, tmp_path):
    old, new, tasks, rows, targets = stream(shape)
    grown, whole = LEARNERS[name](old), LEARNERS[name]([old, new])
    for learner in (grown, whole):
        learner.learn(tasks[0])
    grown.extend(new)
    assert_alike(grown, whole)
    grown.save(tmp_path / "grown.npz")
    grown = icl.load(tmp_path / "grown.npz", into=LEARNERS[name]([old, new]))
    for learner in (grown, whole):
        learner.learn_all(tasks[1:])
    assert_alike(grown, whole)
    if name not in ("sequential", "identity", "hessian", "value"):
        assert_allclose(flat(grown.point), np.ravel(np.linalg.pinv(rows) @ targets), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("has_domain", [False, True])
@pytest.mark.parametrize("name", ["exact", "multitask", "relaxed", "gem", "variant"])
def test_new_variables_bring_their_domain(name, has_domain):
    old, new = cp.Variable(2), cp.Variable(2, nonneg=True)
    first, later = [cp.norm(old) <= 5] * has_domain, [cp.norm(new) <= 1]
    tasks = [cp.pos(cp.norm(old - [1, 0]) - 1), cp.square(old[0] - 2), -new[0] + new[1]]
    grown, whole = BOUNDED[name](old, domain=first), BOUNDED[name]([old, new], domain=first + later)
    for learner in (grown, whole):
        learner.learn(tasks[0])
    grown.extend(new, domain=later)
    assert grown.solutions.dim == 4
    assert_allclose(grown.solutions.bounds(new), [[0, 0], [1, 1]], atol=1e-9)
    for learner in (grown, whole):
        learner.learn_all(tasks[1:])
    assert_alike(grown, whole)
    assert_allclose(flat(grown.point), [2, 0, 1, 0], atol=1e-9)
    assert len(grown.domain) == 1 + has_domain


@pytest.mark.parametrize("form", ["exact", "svd"])
def test_a_conflict_with_a_task_from_before_is_found(form):
    W, b = cp.Variable((2, 2)), cp.Variable()
    learner = icl.IdealLearner(W, form=form)
    learner.learn(families.least_squares(W, [[1, 2]], [[3, 4]]))
    learner.extend(b)  # it does not fill a row of W
    step = learner.learn(cp.square(W[0, 0] + 2 * W[1, 0] - 5) + cp.square(b - 1))
    assert (step.conflict, step.dim, step.value) == (True, 2, pytest.approx(4))
    assert_allclose(flat(learner.point), [0.6, 0.8, 1.2, 1.6, 1])


def test_the_history_and_the_records_are_kept():
    old, new, tasks, *_ = stream()
    learner = Rehearsal(old)
    step, point = learner.learn(tasks[0]), learner.point
    learner.extend([new])
    (record,) = learner.past
    assert learner.history == [step] == [record.step] and learner.w == [old, new]
    assert_allclose(flat(record.point), [*point, 0, 0, 0])
    assert record.solutions.dim == 5 and not new.value.any()
    assert pickle.loads(pickle.dumps(learner)).solutions.dim == 5


def test_a_copy_does_not_grow_with_the_original():
    old, new, tasks, *_ = stream()
    learner = Rehearsal(old)
    learner.learn(tasks[0])
    twin = copy.copy(learner)
    learner.extend(new)
    assert twin.w is old and twin.point.shape == twin.past[0].point.shape == (4,)


@pytest.mark.parametrize(
    ("name", "variable", "domain", "error", "words"),
    [
        ("exact", lambda old: old, lambda old, new: [], icl.TaskError, "already"),
        ("exact", lambda old: 3, lambda old, new: [], icl.TaskError, "Variable"),
        ("exact", None, lambda old, new: [new <= old[0]], icl.TaskError, "only the new"),
        ("exact", None, lambda old, new: [new <= 0, new >= 1], icl.InfeasibleError, "domain"),
        *[
            (name, None, lambda old, new: [new <= 1], icl.NotApplicableError, "whole")
            for name in FREE
        ],
    ],
)
def test_a_refused_extension_changes_nothing(name, variable, domain, error, words):
    old, new, tasks, *_ = stream()
    learner = LEARNERS[name](old)
    learner.learn(tasks[0])
    before = dict(vars(learner))
    with pytest.raises(error, match=words):
        learner.extend(variable(old) if variable else new, domain=domain(old, new))
    assert vars(learner).keys() == before.keys() and learner.w is old
    assert learner.solutions.dim == 2 and learner.domain == [] and new.value is None


def test_an_earlier_tasks_local_variable_is_refused():
    w, own = cp.Variable(), cp.Variable(name="own")
    learner = Rehearsal(w)
    learner.learn(icl.Task(cp.square(w - own) + cp.square(own), local=[own], name="mon"))
    with pytest.raises(icl.TaskError, match="own is a local one of task 'mon'"):
        learner.extend(own)


def test_verify_and_equivalent_follow_a_stream_that_grows():
    old, new, tasks, *_ = stream()
    forms = {"mine": Protecting(old), "forgetful": Sequential(old)}
    report = icl.verify(old, tasks, forms=forms)
    failed = [name for name, check in report.checks.items() if check.status != "holds"]
    assert failed == ["forgetful"] and forms["mine"].w == [old, new] and new.value is None
    assert icl.equivalent(icl.IdealLearner(old), Rehearsal(old), tasks)


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"identity", "hessian", "sequential"}))
def test_the_point_is_the_one_nearest_to_start(name, tmp_path):
    old, new, tasks, rows, targets = stream()
    start = np.arange(7.0)
    learner = LEARNERS[name](old, start=start[:4])
    assert_allclose(learner.point, start[:4])
    learner.learn(tasks[0])
    learner.extend(new, start=start[4:])
    learner.save(tmp_path / "started.npz")
    learner = icl.load(tmp_path / "started.npz", into=LEARNERS[name]([old, new]))
    learner.learn_all(tasks[1:])
    nearest = start + np.linalg.pinv(rows) @ (targets - rows @ start)
    assert_allclose(flat(learner.point), nearest, atol=1e-3 if name == "value" else 1e-9)


def test_a_penalty_draws_towards_start():
    w = cp.Variable(2)
    learner = Regularized(w, 1.0, start=[4, 3])
    learner.learn(cp.square(w[0]))
    assert_allclose(learner.point, [2, 3])


def test_a_start_outside_the_domain_still_draws_the_point():
    w = cp.Variable(2, nonneg=True)
    learner = icl.IdealLearner(w, start=[-1, 1])
    assert_allclose(learner.point, [0, 1], atol=1e-12)
    learner.learn(cp.square(cp.sum(w) - 4))
    assert_allclose(learner.point, [1, 3])
    assert_allclose(learner.solutions.point, [2, 2])


@pytest.mark.parametrize("start", [[1, 2, 3], [1, np.nan], "ab"])
def test_a_bad_start_is_named(start):
    with pytest.raises(icl.TaskError, match="start"):
        icl.IdealLearner(cp.Variable(2), start=start)
