"""Objects with `partial_fit` in a comparison, against loops that call it directly."""

import json

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

import icl_opt as icl
from icl_opt.baselines import Rehearsal
from icl_opt.estimators import ContinualClassifier, ContinualRegressor
from icl_opt.families import least_squares
from icl_opt.scenarios import accuracy, split

Y = np.tile(np.arange(4), 15)
X = 2 * np.eye(4, 5)[Y] + np.random.default_rng(0).normal(size=(60, 5))
LABELS, ONE_HOT = split(X, Y), split(X, Y, labels="one-hot")


class NearestMean:
    def __init__(self):
        self.means = {}

    def partial_fit(self, X, y):
        self.means |= {label: X[y == label].mean(axis=0) for label in np.unique(y)}

    def predict(self, X):
        distances = [np.linalg.norm(X - mean, axis=1) for mean in self.means.values()]
        return np.array(list(self.means))[np.argmin(distances, axis=0)]


class Recorder:
    def __init__(self):
        self.calls = []

    def partial_fit(self, X, y, classes=None, sample_weight=None):
        self.calls.append((y, classes, sample_weight))


def scored(model, tasks, **options):
    return icl.compare({"m": model}, tasks, **{"metric": accuracy} | options)["m"]


@pytest.mark.parametrize(
    "model",
    [
        SGDClassifier(random_state=0),
        GaussianNB(),
        MLPClassifier(5, learning_rate_init=0.3, random_state=0),
        ContinualClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_classifier_gets_labels_and_classes(model):
    twin, expected = clone(model), []
    for index in (1, 0, 1):
        twin.partial_fit(*LABELS.data[index], classes=range(4))
        with np.errstate(divide="ignore"):
            expected.append([twin.score(*pair) for pair in LABELS.data])
    W = cp.Variable((5, 4))
    for tasks in (ONE_HOT.tasks(W), LABELS.tasks(W, icl.families.softmax), LABELS.data):
        assert_allclose(scored(clone(model), tasks, order=[1, 0, 1]).scores, expected)


def test_a_regressor_beside_a_learner_of_the_same_model():
    W = cp.Variable((5, 4))
    team = {"object": ContinualRegressor(fit_intercept=False), "learner": Rehearsal(W)}
    comparison = icl.compare(team, ONE_HOT.tasks(W), metric=accuracy, higher_is_better=True)
    best = (X @ np.linalg.lstsq(X, np.eye(4)[Y])[0]).argmax(axis=1)
    assert_allclose([run.final for run in comparison.values()], np.mean(best == Y))
    assert_allclose(comparison["object"].scores, comparison["learner"].scores)
    assert comparison["object"].nbytes >= 8 * 20


def test_a_users_own_class_on_text_labels():
    names = np.array(list("abcd"))
    comparison = icl.compare({"m": NearestMean()}, split(X, names[Y]).data, metric=accuracy)
    means = np.array([X[k == Y].mean(axis=0) for k in range(4)])
    nearest = np.linalg.norm(X[:, None] - means, axis=2).argmin(axis=1)
    run = comparison["m"]
    assert run.final == pytest.approx(np.mean(nearest == Y)) and run.scores[0, 1] == 0
    assert np.isnan([*run.initial, run.forward_transfer]).all() and np.isfinite(run.forgetting)
    assert run.nbytes == means.nbytes and run.path == run.history == [] and run.failed_at is None
    assert comparison.to_frame().status[0] == "ok"
    json.dumps(comparison.to_dict(), allow_nan=False)


def test_weights_and_classes_arrive_as_scikit_learn_passes_them():
    w, model = cp.Variable(5), Recorder()
    tasks = [
        least_squares(w, X[:2], [3, 7], sample_weight=[2, 6]),
        least_squares(w, sp.csr_array(X[:2]), [5, 3]),
    ]
    scored(model, tasks, metric=lambda task, fitted: fitted is model)
    (y, classes, weights), later = model.calls
    assert y.dtype.kind == "i" and later[1:] == (None, None)
    assert (list(y), list(classes), list(weights)) == ([3, 7], [3, 5, 7], [2, 6])


def test_several_labels_for_a_sample_stay_a_matrix():
    model, labels = Recorder(), np.array([[1, 1, 0], [0, 0, 1]])
    scored(model, [(X[:2], np.eye(3)[:2]), (X[:2], labels)], metric=lambda *_: 0)
    assert_array_equal(model.calls[1][0], labels)
    assert model.calls[0][0].shape == (2, 3)


def test_an_objects_failure_is_its_own():
    team = {"one output": SGDRegressor(), "bayes": GaussianNB()}
    comparison = icl.compare(team, ONE_HOT.data, metric=accuracy)
    assert [run.failed_at for run in comparison.values()] == [1, None]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: {"metric": None}, "no point"),
        (lambda w: {"metric": {"accuracy": accuracy, "loss": None}}, "no point"),
        (lambda w: {"model": GaussianNB().fit(X, Y)}, "fresh"),
        (lambda w: {"model": ContinualClassifier().fit(X, Y)}, "fresh"),
        (lambda w: {"model": GaussianNB}, "an instance"),
        (lambda w: {"tasks": [cp.sum_squares(w)]}, "Declare it with a family"),
        (lambda w: {"tasks": [lambda w: cp.sum_squares(w)]}, "loader"),
        (lambda w: {"tasks": [least_squares(w, X, Y, sample_weight=Y)]}, "no sample_weight"),
        (lambda w: {"model": GaussianNB(), "tasks": [(X, Y, Y)]}, "3 arrays"),
    ],
)
def test_bad_input(change, cause):
    with pytest.raises(icl.TaskError, match=cause):
        scored(**{"model": NearestMean(), "tasks": LABELS.data} | change(cp.Variable(5)))
