"""Orders and several metrics, on a stream whose scores are known by hand."""

import json

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import plots
from icl_opt.baselines import OGD, Sequential

ORDER = [1, 0, 2, 0, 1]
SCORES = [[1, 0, 4, 64], [0, 1, 9, 81], [9, 4, 0, 36], [0, 1, 9, 81], [1, 0, 4, 64]]


def compared(**options):
    """Sequential training goes to each task's target: 1, 2, 4 or 10."""
    w = cp.Variable()
    tasks = [
        icl.Task(cp.square(w - k), name=name) for k, name in zip((1, 2, 4, 10), "abcd", strict=True)
    ]
    return icl.compare({"s": Sequential(w)}, tasks, **options)


def reward(task, point):
    return 10 - task.value(point)


@pytest.fixture
def axes():
    return pytest.importorskip("matplotlib.figure").Figure().subplots(1, 3)


def test_the_measures_under_an_order():
    comparison = compared(order=iter(ORDER))
    run = comparison["s"]
    assert_allclose(run.scores, SCORES, atol=1e-13)
    assert_allclose(run.path, [0, 2, 1, 4, 1, 2])
    assert_allclose([run.final, run.average], [5 / 3, (0 + 1 / 2 + 13 / 3 + 10 / 3 + 5 / 3) / 5])
    assert_allclose([run.forgetting, run.forward_transfer], [(1 + 4) / 2, (0 + 7) / 2])
    assert comparison.to_dict()["order"] == ORDER and "order" not in compared().to_dict()


def test_one_task_over_and_over_has_no_transfer():
    run = compared(order=np.array([2, 2]))["s"]
    assert np.isnan([run.forgetting, run.forward_transfer]).all() and run.final < 1e-28


def test_a_failure_is_counted_in_steps():
    w = cp.Variable()
    run = icl.compare({"o": OGD(w)}, [cp.abs(w), cp.square(w - 1)], order=[1, 1, 0, 1])["o"]
    assert run.failed_at == 3 and np.isnan(run.scores).all(axis=1).tolist() == [0, 0, 1, 1]


def test_plots_under_an_order(axes):
    comparison = compared(order=ORDER)
    comparison.plot(axes[0])
    assert_allclose(axes[0].lines[0].get_ydata(), [0, 1 / 2, 13 / 3, 10 / 3, 5 / 3], atol=1e-13)
    assert axes[0].get_xticklabels()[0].get_text() == "1 (task b)"
    assert plots.scores(SCORES, order=ORDER, ax=axes[1]).images[0].get_array().shape == (5, 4)
    lines = plots.losses(SCORES, order=ORDER, ax=axes[2]).lines
    assert [list(line.get_xdata()) for line in lines[::2]] == [
        [2, 3, 4, 5],
        [1, 2, 3, 4, 5],
        [3, 4, 5],
        [],
    ]
    axes[2].figure.draw_without_rendering()
    with pytest.raises(icl.TaskError, match=r"order=comparison\.order"):
        plots.losses(SCORES)


def test_a_repeated_task_is_scored_once_for_each_step():
    w, calls = cp.Variable(), []

    def counted(task, point):
        calls.append(task)
        return task.value(point)

    cycle = [cp.square(w - 1), icl.Task(cp.square(w - 3))] * 3
    run = icl.compare({"s": Sequential(w)}, cycle, metric=counted)["s"]
    assert_allclose(run.scores, [[0, 4] * 3, [4, 0] * 3] * 3, atol=1e-13)
    assert len(calls) == 2 * 7


def test_a_loader_may_give_one_expression_with_new_parameters():
    w, target = cp.Variable(), cp.Parameter(value=0.0)
    loss = cp.square(w - target)

    def loader(_):
        target.value = target.value + 1
        return loss

    assert_allclose(icl.compare({"s": Sequential(w)}, [loader] * 3)["s"].path, [0, 1, 2, 3])


def test_a_metric_may_read_the_learner_while_the_point_stays():
    w = cp.Variable(2)
    learner, tasks = icl.IdealLearner(w), [cp.square(w[0]), cp.square(w[1])]
    comparison = icl.compare({"i": learner}, tasks, metric=lambda *_: learner.solutions.dim)
    assert_allclose(comparison["i"].scores[:, 0], [1, 0])


@pytest.mark.parametrize("gains", [True, {"reward": True}])
def test_several_metrics_come_from_one_run(gains):
    both = compared(order=ORDER, metric={"reward": reward, "cost": None}, higher_is_better=gains)
    assert both.metrics == ["reward", "cost"] and both["s"] is both.by("reward")["s"]
    assert_allclose(both.by("cost")["s"].scores, SCORES, atol=1e-13)
    assert_allclose(both["s"].scores, 10 - np.array(SCORES), atol=1e-13)
    assert_allclose(both.to_frame().set_index("metric").forgetting[["cost", "reward"]], 2.5)
    assert "final reward" in str(both) and "final cost" in both._repr_html_()
    facts = json.loads(json.dumps(both.to_dict(), allow_nan=False))["metrics"]
    assert [facts[name]["higher_is_better"] for name in both.metrics] == [True, False]
    with pytest.raises(icl.TaskError, match="no metric 'loss'"):
        both.by("loss")


def test_the_loss_and_the_accuracy_share_their_test_data():
    w, X = cp.Variable(2), np.eye(2)
    task, pair = icl.families.least_squares(w, X, [1, -1]), (X, [1, 1])
    metrics = {"loss": None, "accuracy": icl.scenarios.accuracy}
    for test in (pair, task.on(*pair)):
        both = icl.compare({"s": Sequential(w)}, [task], test=[test], metric=metrics)
        assert_allclose([both.by(name)["s"].final for name in metrics], [2, 0.5])


def test_an_experiment_over_orders_and_metrics(axes):
    orders, metrics = [[0, 1, 0], [2, 0, 1]], {"loss": None, "reward": reward}
    result = icl.experiment(
        lambda seed: compared(order=orders[seed], metric=metrics, higher_is_better=True), range(2)
    )
    assert_allclose(result["s"].final, [1 / 2, 5 / 3])
    assert_allclose(result.by("reward")["s"].forgetting, [1, 5 / 2])
    assert result["s"].scores.shape == (2, 3, 4) and len(result.to_frame()) == 4
    assert result.to_dict()["metrics"]["reward"]["order"] == orders and "reward" in str(result)
    means = result.plot(axes[0]).lines[0].get_ydata()
    assert_allclose(means, [0, (1 / 2 + 9 / 2) / 2, (1 / 2 + 5 / 3) / 2], atol=1e-13)


def test_the_runs_of_an_experiment_must_match():
    with pytest.raises(icl.TaskError, match="same number of steps"):
        icl.experiment(lambda seed: compared(order=[0] * seed), [1, 2])
    with pytest.raises(icl.TaskError, match="same metric"):
        icl.experiment(lambda name: compared(metric={"loss": None, name: reward}), ["a", "b"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"order": []}, "order is empty"),
        ({"order": 3}, "list of indices"),
        ({"order": [0, 4]}, "from 0 to 3; got 4"),
        ({"order": [-1]}, "at least 0"),
        ({"order": [True]}, "whole number"),
        ({"metric": {}}, "empty dict"),
        ({"metric": {1: None}}, "must be text"),
        ({"metric": {"a": "accuracy"}}, "function"),
        ({"metric": {"a": None, "b": lambda *_: "x"}}, "'b' must return one number"),
        ({"metric": {"a": reward}, "higher_is_better": {"b": True}}, "names 'b'"),
        ({"metric": {"a": reward}, "higher_is_better": {"a": "yes"}}, "True or False"),
        ({"metric": {"a": reward, "b": None}, "higher_is_better": {"b": True}}, "is a loss"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(icl.TaskError, match=cause):
        compared(**options)
