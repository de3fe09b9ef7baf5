"""Variants that choose their point, and keep less than all of their past."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.baselines import GEM, OGD, Rehearsal, Sequential
from icl_opt.families import absolute, least_squares
from tests import planted


class Alone(icl.Learner):
    def compile(self, task):
        return cp.Problem(cp.Minimize(task.loss), self.domain)


class Nearest(Alone):
    def choose(self, solutions):
        return solutions.project(self.point)

    def remember(self, records):
        return []


class Window(icl.Learner):
    def compile(self, task):
        rules = [rule for record in self.past for rule in record.solutions.constraints()]
        return cp.Problem(cp.Minimize(task.loss), self.domain + rules)

    def remember(self, records):
        return records[-2:]


def stream(w, count=4, rows=2):
    random = np.random.default_rng(0)
    data = [(random.normal(size=(rows, w.size)), random.normal(size=rows)) for _ in range(count)]
    return data, [least_squares(w, X, y) for X, y in data]


def test_a_variant_matches_sequential_in_point_and_memory():
    w = cp.Variable(5)
    data, tasks = stream(w)
    result = icl.compare({"ours": Nearest(w), "theirs": Sequential(w), "all": Alone(w)}, tasks)
    point = np.zeros(5)
    for (X, y), found in zip(data, result["ours"].path[1:], strict=True):
        point = point + np.linalg.pinv(X) @ (y - X @ point)
        assert_allclose(found, point, atol=1e-13)
    assert result["ours"].nbytes == result["theirs"].nbytes == 40
    assert result["all"].nbytes >= 40 + 4 * 8 * (10 + 2)


@pytest.mark.parametrize("kind", ["squares", "logistic", "absolute", "huber", "norm2"])
@pytest.mark.parametrize("radius", [None, 50.0])
@pytest.mark.slow
def test_a_sliding_window_is_exact_at_every_step(kind, radius):
    _, data = planted.stream([kind] * 5, size=8, rows=9, rank=3)
    w = cp.Variable(8)
    domain = [] if radius is None else [cp.norm(w) <= radius]
    tasks = [planted.loss(kind, w, X, y) for kind, X, y in data]
    learner = Window(w, domain=domain)
    for t, task in enumerate(tasks, 1):
        step = learner.learn(task)
        recent = icl.IdealLearner(w, domain=domain)
        recent.learn_all(tasks[max(t - 3, 0) : t])
        assert step.exact and not step.conflict and step.dim == recent.solutions.dim
        assert_allclose(learner.point, recent.point, atol=1e-10)
    assert len(learner.past) == 2


def test_a_records_constraints_serve_in_part_and_in_plain_cvxpy():
    class Partial(icl.Learner):
        def compile(self, task):
            rules = [record.solutions.constraints()[0] for record in self.past]
            return cp.Problem(cp.Minimize(task.loss), rules)

    w = cp.Variable(2)
    learner = Partial(w)
    learner.learn_all([cp.square(w[0] - 1) + cp.pos(w[1]), cp.sum_squares(w - 3)])
    assert_allclose(learner.point, [1, 3])
    cp.Problem(cp.Maximize(cp.sum(w)), learner.past[0].solutions.constraints()).solve()
    assert_allclose(w.value, [1, 0], atol=1e-7)


def test_a_record_with_a_smaller_task_has_that_tasks_optimum():
    w = cp.Variable(1)
    learner = Alone(w)
    learner.learn(absolute(w, np.ones((3, 1)), [0.0, 2.0, 9.0]))
    (record,) = learner.past
    small = record.replace(task=record.task.subset([0, 1]))
    assert (record.optimum, small.optimum) == pytest.approx((3.0, 1.0))
    assert_allclose([record.solutions.bounds(w[0]), small.solutions.bounds(w[0])], [[2, 2], [0, 2]])
    assert_array_equal(small.point, record.point)
    with pytest.raises(icl.TaskError, match=r"task 1.*not the learner's"):
        record.replace(task=cp.square(cp.Variable()))


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_tasks_data_are_read_only_and_saved(tmp_path, form):
    w, X, y = cp.Variable(2), np.array([[1.0, 0], [3, 4]]), np.array([0.0, 1])
    learner = Alone(w)
    learner.learn(icl.families.hinge(w, form(X), y))
    learner.save(tmp_path / "a.npz")
    for each in (learner, icl.load(tmp_path / "a.npz", into=Alone(w))):
        rows, targets = each.past[0].task.data
        assert type(rows) is type(form(X)) and not (rows != form(X)).sum()
        assert_array_equal(targets, y)
        for array in (rows, targets):
            with pytest.raises(ValueError, match="read-only"):
                array *= 2
    with pytest.raises(icl.TaskError, match="keeps no data"):
        _ = icl.Task(cp.sum_squares(w)).data


def test_saving_and_copying_follow_the_point_and_the_records(tmp_path):
    class Both(Window):
        choose = Nearest.choose

        def remember(self, records):
            X, y = records[-1].task.data
            return [*records[-2:-1], records[-1].replace(task=least_squares(self.w, X[:1], y[:1]))]

    w = cp.Variable(6)
    _, tasks = stream(w, 5)
    learner = Both(w)
    learner.learn_all(tasks[:3])
    learner.save(tmp_path / "a.npz")
    twins = [icl.load(tmp_path / "a.npz", into=Both(w)), copy.copy(learner), copy.deepcopy(learner)]
    learner.learn_all(tasks[3:])
    for twin in twins:
        twin.learn_all(tasks[3:])
        assert_allclose(twin.point, learner.point, atol=1e-13)
        assert [record.task.samples for record in twin.past] == [1, 1]


def test_a_learner_that_has_used_its_records_sets_can_be_pickled():
    w = cp.Variable(5)
    learner = Window(w)
    learner.learn_all(stream(w, 2)[1])
    twin = pickle.loads(pickle.dumps(learner))
    assert twin.learn(cp.square(twin.w[0] - 1)).dim == 0


@pytest.mark.parametrize(
    ("name", "method", "error", "message"),
    [
        ("choose", lambda self, s: s.point + 1, icl.TaskError, "task 3: choose.*away from"),
        ("choose", lambda self, s: None, icl.TaskError, "choose must return a point"),
        ("remember", lambda self, r: None, icl.TaskError, "list of records"),
        ("remember", lambda self, r: [r[0].task], icl.TaskError, "must return records"),
        ("remember", lambda self, r: r.clear() or 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_step_whose_method_fails_changes_nothing(name, method, error, message):
    class Later(Window):
        pass

    w = cp.Variable(7)
    _, tasks = stream(w)
    learner = Later(w)
    learner.learn_all(tasks[:2])
    past, point = learner.past, learner.point
    setattr(Later, name, method)
    with pytest.raises(error, match=message):
        learner.learn(tasks[2])
    assert learner.past == past and len(learner.history) == 2
    assert_array_equal([learner.point, w.value], [point, point])


def test_dropped_records_come_back_if_the_step_is_undone(monkeypatch):
    w = cp.Variable(7)
    _, tasks = stream(w)
    learner = Window(w)
    learner.learn_all(tasks[:2])
    past = learner.past

    def interrupt(*_):
        raise KeyboardInterrupt

    class History(list):
        append = interrupt

    monkeypatch.setattr(Window, "_history", property(lambda self: History()))
    with pytest.raises(KeyboardInterrupt):
        learner.learn(tasks[2])
    assert learner.past == past


@pytest.mark.parametrize("base", [icl.IdealLearner, Sequential, Rehearsal, GEM, OGD, Alone])
def test_any_learner_can_choose_its_point(base):
    class Chooser(base):
        def choose(self, solutions):
            return solutions.project([0.0, 7.0])

    w = cp.Variable(2)
    learner = Chooser(w)
    assert learner.learn(cp.square(w[0] - 1) + 2).value == pytest.approx(2)
    assert_allclose([learner.point, w.value], [[1, 7]] * 2)


def test_a_choice_by_a_solver_is_put_on_the_set():
    class Rough(Alone):
        def choose(self, solutions):
            return solutions.point + 1e-6

    w = cp.Variable(2)
    learner = Rough(w)
    learner.learn(cp.square(w[0] - 1))
    assert_allclose(learner.point, [1, 1e-6], rtol=1e-14)


def test_built_in_learners_go_by_the_records_that_are_kept():
    def last(base):
        return type("Last", (base,), {"remember": lambda self, records: records[-1:]})

    w = cp.Variable()
    tasks = [cp.square(w - target) for target in (0.0, 2.0, 10.0)]
    # The second task's slack is 1, so that the last step stops at 3. The first one's is dropped.
    for learner, point in [
        (last(Rehearsal)(w), 6),
        (last(icl.RelaxedLearner)(w, [np.inf, 1.0]), 3),
        (last(GEM)(w), 4),
    ]:
        learner.learn_all(tasks)
        assert learner.point == pytest.approx(point)
    with pytest.raises(icl.TaskError, match="forgets nothing"):
        last(icl.IdealLearner)(w).learn(tasks[0])


def test_memory_counts_what_a_variant_keeps_in_containers():
    class Hoarder(Nearest):
        def remember(self, records):
            self.kept = [*getattr(self, "kept", []), {"data": records[-1].task.data}]
            return []

    w = cp.Variable(5)
    assert icl.compare({0: Hoarder(w)}, stream(w)[1])[0].nbytes == 40 + 4 * 8 * (10 + 2)


def test_a_chosen_point_is_a_minimizer_beside_a_huge_entry():
    class Off(Alone):
        def choose(self, solutions):
            return solutions.point + np.array([0, 0.5])

    w = cp.Variable(2)
    assert Off(w).learn(cp.square(w[0] - 1e9) + cp.square(w[1])).value < 1e-12
