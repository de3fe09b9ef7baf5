import sys

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import ConvexHull

import icl_opt as icl
from icl_opt import plots
from icl_opt.baselines import Sequential
from icl_opt.modeling.solution_set import set_of
from icl_opt.plots.outline import outline

SCORES = np.array([[0.0, 1, 9], [1, 0, 4], [9, 4, 2]])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def minimizers(loss, w):
    return icl.argmin(cp.Problem(cp.Minimize(loss)), over=w)


def test_the_curves_hold_the_scores():
    ax = plt.subplots()[1]
    assert plots.scores(SCORES, ax=ax) is ax
    assert_array_equal(ax.images[0].get_array(), SCORES)
    assert_array_equal(plots.losses(SCORES).lines[2].get_xydata(), [[2, 0], [3, 4]])
    assert_array_equal(plots.progress({"a": SCORES}).lines[0].get_ydata(), [0, 0.5, 5])


def test_dims():
    w = cp.Variable(20)
    learner = icl.IdealLearner(w)
    learner.learn_all(icl.scenarios.Planted(seed=0).tasks(w))
    assert_array_equal(plots.dims(learner).lines[0].get_ydata(), [20, 16, 12, 8])


def test_the_tradeoff_in_closed_form():
    # Both earlier tasks can stay within a slack of 1 or more. The third gets up to √slack.
    w = cp.Variable()
    tasks = [cp.square(w), cp.square(w - 2), cp.square(w - 5)]
    first, _, last, infeasible = plots.tradeoff(w, tasks, [9, 0.5, 4]).lines
    assert_allclose(first.get_ydata(), [np.nan, 4, 9])
    assert_allclose(last.get_ydata(), [np.nan, 9, 4])
    assert list(infeasible.get_xdata()) == [0.5] and w.value is None


def test_a_name_stays_text():
    w, name = cp.Variable(2, name=r"$\no$"), r"_$\nothing{$"  # as a formula, it cannot be drawn
    tasks = [icl.Task(cp.square(w[0] - 1), name=name)]
    learner = Sequential(w)
    comparison = icl.compare({name: learner}, tasks)
    drawn = [
        comparison.plot(),
        plots.losses([[1]], names=[name], label=name),
        plots.sets({name: learner.solutions}, {name: comparison[name].path}),
    ]
    for ax in drawn:
        ax.figure.canvas.draw()
        assert ax.get_legend().get_texts()[0].get_text() == name.replace("$", r"\$")


@pytest.mark.parametrize(
    ("size", "loss", "dim", "measure"),
    [
        (2, lambda w: cp.pos(cp.norm(w) - 1), 2, np.pi),
        (2, lambda w: cp.pos(w[0] + w[1]), 2, 8),
        (2, lambda w: cp.square(w[0] - w[1]), 1, 4 * np.sqrt(2)),
        (3, lambda w: cp.norm(w) + cp.norm(w - 1), 1, np.sqrt(3)),
        (3, lambda w: cp.pos(cp.norm1(w) - 1), 3, 4 / 3),
    ],
)
def test_an_outline_has_the_size_of_its_set(size, loss, dim, measure):
    w = cp.Variable(size)
    found, corners = outline(
        set_of(minimizers(loss(w), w)), np.full(size, -2.0), np.full(size, 2.0)
    )
    points = corners.reshape(-1, size)
    extent = np.linalg.norm(points[0] - points[1]) if dim == 1 else ConvexHull(points).volume
    assert found == dim and extent == pytest.approx(measure, rel=5e-3)


def test_sets_and_paths_in_three_dimensions():
    w = cp.Variable(3)
    losses = [cp.square(w[2] - 1), cp.pos(cp.norm_inf(w) - 1), cp.sum_squares(w - 9)]
    shown, path = [minimizers(loss, w) for loss in losses], [[0, 0, 0], [0, 0, 1]]
    w.value = np.ones(3)
    ax = plots.sets(shown, {"path": path}, limits=[(-2, 2)] * 3)
    ax.figure.canvas.draw()
    labels = [label.get_text() for label in ax.get_legend().get_texts()]
    assert labels == ["set 1", "set 2", "set 3 (out of view)", "path"]
    assert_array_equal(np.transpose(ax.lines[-1].get_data_3d()), path)
    assert_array_equal(w.value, np.ones(3))


def test_a_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(icl.ICLError, match=r"icl-opt\[plot\]"):
        plots.scores(SCORES)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: plots.scores(np.ones((2, 3))), "square"),
        (lambda s: plots.losses(SCORES, names=["a"]), "each of 3"),
        (lambda s: plots.scores(SCORES, ax="left"), "matplotlib axes"),
        (lambda s: plots.dims([3, 2]), "learner"),
        (lambda s: plots.tradeoff(s.variables, [0.0], [-1]), "slack"),
        (lambda s: plots.sets([]), "at least one"),
        (lambda s: plots.sets(icl.IdealLearner(cp.Variable(4)).solutions), "2 or 3"),
        (lambda s: plots.sets(s, limits=[(1, 0), (0, 1)]), "low < high"),
        (lambda s: plots.sets(s, {"path": [[1, 2, 3]]}), "shape"),
        (lambda s: plots.sets(s, ax=plt.subplot(projection="3d")), "without projection"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(icl.TaskError, match=cause):
        call(icl.IdealLearner(cp.Variable(2)).solutions)
