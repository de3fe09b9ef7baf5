import json

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.baselines import OGD, Rehearsal, Sequential


@pytest.fixture
def w():
    return cp.Variable()


@pytest.fixture
def tasks(w):
    """Sequential training goes 0, 1, 2, 4 on these."""
    return [cp.square(w - target) for target in (1, 2, 4)]


def test_the_measures_by_hand(w, tasks):
    run = icl.compare({"s": Sequential(w)}, iter(tasks))["s"]
    assert_allclose(run.scores, [[0, 1, 9], [1, 0, 4], [9, 4, 0]], atol=1e-14)
    assert_allclose(run.path, [0, 1, 2, 4])
    assert_allclose(run.initial, [1, 4, 16])
    assert_allclose([run.forgetting, run.backward_transfer], [6.5, -6.5])
    assert_allclose([run.forward_transfer, run.final], [(3 + 12) / 2, 13 / 3])
    assert run.seconds > 0 and run.nbytes == 8 and run.failed_at is None


def test_a_gain_has_the_signs_of_a_loss(w, tasks):
    def reward(task, point):
        return 10 - task.value(point)

    comparison = icl.compare({"s": Sequential(w)}, tasks, metric=reward, higher_is_better=True)
    assert_allclose([comparison["s"].forgetting, comparison["s"].forward_transfer], [6.5, 7.5])
    assert "final reward" in str(comparison)


def test_held_out_tasks_and_plain_data(w, tasks):
    held_out = icl.compare({"s": Sequential(w)}, tasks, test=[cp.abs(w - k) for k in range(3)])
    plain = icl.compare({"s": Sequential(w)}, tasks, test=range(3), metric=lambda k, x: abs(x - k))
    for comparison in (held_out, plain):
        assert_allclose(comparison["s"].scores, [[1, 0, 1], [2, 1, 0], [4, 3, 2]], atol=1e-14)


def test_a_failure_is_reported_and_the_others_go_on(w):
    class Broken(icl.Learner):
        def compile(self, task):
            return 1 / 0

    learners = {"ogd": OGD(w), "broken": Broken(w), "other": Sequential(cp.Variable())}
    comparison = icl.compare(
        learners | {"s": Sequential(w)}, [cp.square(w - 1), lambda v: cp.abs(w - 3)]
    )
    assert [run.failed_at for run in comparison.values()] == [2, 1, 1, None]
    assert_allclose(comparison["ogd"].scores, [[0, 2], [np.nan, np.nan]], atol=1e-14)
    assert np.isnan(comparison["ogd"].forward_transfer) and not comparison.ok
    assert comparison["s"].forgetting == pytest.approx(4)
    assert "failed at step 2" in str(comparison) and "ZeroDivisionError" in str(comparison)
    facts = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    assert facts["learners"]["ogd"]["error"].startswith("NotApplicableError: task 2")
    assert facts["learners"]["ogd"]["forgetting"] is None and facts["ok"] is False


def test_the_variable_is_left_alone_even_on_an_interrupt(w, tasks):
    def interrupt(task, point):
        raise KeyboardInterrupt

    assert icl.compare({"s": Sequential(w)}, tasks).ok and w.value is None
    w.value = 7.0
    with pytest.raises(KeyboardInterrupt):
        icl.compare({"s": Sequential(w)}, tasks, metric=interrupt)
    assert_array_equal(w.value, 7.0)


def test_one_task_has_no_transfer(w, tasks):
    run = icl.compare({"s": Sequential(w)}, tasks[:1])["s"]
    assert np.isnan([run.forgetting, run.forward_transfer]).all() and run.final < 1e-28


def test_memory_counts_the_stored_samples():
    w = cp.Variable(20)
    tasks = icl.scenarios.Planted(seed=0).tasks(w)
    run = icl.compare({"r": Rehearsal(w, memory=5, seed=0)}, tasks)["r"]
    assert run.nbytes == pytest.approx(8 * (3 * 5 * 21 + 20), rel=0.05)


def test_a_name_stays_text(w, tasks):
    assert "&lt;b&gt;" in icl.compare({"<b>": Sequential(w)}, tasks)._repr_html_()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: {"learners": [Sequential(w)]}, "dict of name"),
        (lambda w: {"learners": {}}, "at least one"),
        (lambda w: {"learners": {"s": Sequential}}, "must be an icl.Learner"),
        (lambda w: {"learners": dict.fromkeys("ab", Sequential(w))}, "twice"),
        (lambda w: {"learners": {1: Sequential(w), "1": Sequential(w)}}, "differ as text"),
        (lambda w: {"tasks": []}, "at least one"),
        (lambda w: {"tasks": cp.square(w)}, "list of tasks"),
        (lambda w: {"tasks": [cp.square(w), cp.sqrt(w)]}, "task 2"),
        (lambda w: {"test": [cp.square(w)]}, "each of the 3 tasks"),
        (lambda w: {"test": [cp.square(cp.Variable())] * 3}, "test task 1.*not the learner's"),
        (lambda w: {"metric": "accuracy"}, "function"),
        (lambda w: {"metric": lambda task, point: None}, "one number"),
        (lambda w: {"higher_is_better": True}, "needs a metric"),
    ],
)
def test_bad_input(w, tasks, change, cause):
    with pytest.raises(icl.TaskError, match=cause):
        icl.compare(**{"learners": {"s": Sequential(w)}, "tasks": tasks} | change(w))


def test_a_used_learner_is_refused(w, tasks):
    learners = {"s": Sequential(w)}
    icl.compare(learners, tasks)
    with pytest.raises(icl.TaskError, match="fresh"):
        icl.compare(learners, tasks)
