import copy
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import icl_opt as icl
from icl_opt.estimators import ContinualClassifier, ContinualRegressor

ROOT = Path(__file__).resolve().parents[2]
STRATEGIES = ["joint", "ideal", "relaxed"]
conflicts_allowed = pytest.mark.filterwarnings("ignore::icl_opt.ConflictWarning")


def regressions(sizes, features=3, outputs=(), seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(features, *outputs))
    inputs = [rng.normal(size=(m, features)) for m in sizes]
    return [(X, X @ truth + 2 + rng.normal(size=(len(X), *outputs))) for X in inputs]


def classifications(groups, m=24, features=3, seed=0):
    """One task for each group of labels, with classes that overlap."""
    rng = np.random.default_rng(seed)
    centres = {k: rng.normal(size=features) for k in sorted({k for g in groups for k in g})}
    labels = [np.resize(list(group), m) for group in groups]
    return [(np.array([centres[k] for k in y]) + rng.normal(size=(m, features)), y) for y in labels]


def fed(estimator, tasks, **options):
    for X, y in tasks:
        estimator.partial_fit(X, y, **options)
    return estimator


def pooled(tasks):
    """All samples, with the weights that give each task the same say."""
    weights = np.concatenate([np.full(len(y), 1 / len(y)) for _, y in tasks])
    return np.vstack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks]), weights


def ones(X):
    return np.column_stack([X, np.ones(len(X))])


def assert_same_fit(found, expected, tol=1e-9):
    assert_allclose(found.coef_, expected.coef_, atol=tol)
    assert_allclose(found.intercept_, expected.intercept_, atol=tol)


@conflicts_allowed
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        ContinualRegressor(),
        ContinualClassifier(),
        ContinualRegressor(weighting="sample"),
        ContinualClassifier(weighting="sample"),
        ContinualRegressor(strategy="ideal", loss="huber"),
        ContinualClassifier(strategy="ideal"),
        ContinualRegressor(strategy="relaxed", slack=0.1),
        ContinualClassifier(strategy="relaxed", slack=0.1, loss="logistic", alpha=0.01),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_scikit_learns_own_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 50


@pytest.mark.parametrize("outputs", [(), (1,), (2,)])
@pytest.mark.parametrize("features", [3, 200])
def test_joint_squares_are_the_least_norm_fit_of_all_tasks(outputs, features):
    tasks = regressions([30, 2, 11], features, outputs)
    X, y, weights = pooled(tasks)
    roots = np.diag(np.sqrt(weights))
    expected = np.linalg.lstsq(roots @ ones(X), roots @ y)[0]
    model = fed(ContinualRegressor(), tasks)
    assert_allclose(model.coef_, expected[:-1].T, atol=1e-10, strict=True)
    assert_allclose(model.intercept_, expected[-1], atol=1e-10, strict=True)
    assert model.predict(X).shape == y.shape and model.n_tasks_ == 3


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("features", [3, 200])
def test_each_task_brings_its_own_ridge_penalty(features, fit_intercept):
    tasks = regressions([30, 2, 11], features, (2,))
    model = fed(ContinualRegressor(alpha=0.1, fit_intercept=fit_intercept), tasks)
    assert_same_fit(model, Ridge(0.3, fit_intercept=fit_intercept).fit(*pooled(tasks)))


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"loss": "absolute"}, QuantileRegressor(alpha=0)),
        ({"loss": "quantile", "tau": 0.8}, QuantileRegressor(quantile=0.8, alpha=0)),
        ({"loss": "poisson", "alpha": 0.2}, PoissonRegressor(alpha=0.4, tol=1e-12)),
    ],
)
def test_regression_losses_agree_with_scikit_learn(options, reference):
    tasks = [(X, np.abs(y)) for X, y in regressions([31, 18])]
    model, reference = fed(ContinualRegressor(**options), tasks), reference.fit(*pooled(tasks))
    assert_same_fit(model, reference, 1e-6)
    assert_allclose(model.predict(tasks[0][0]), reference.predict(tasks[0][0]), atol=1e-5)


def test_the_huber_fit_has_no_gradient():
    tasks = regressions([31, 18])
    X, y, weights = pooled(tasks)
    residuals = fed(ContinualRegressor(loss="huber", threshold=0.4), tasks).predict(X) - y
    assert_allclose(ones(X).T @ (weights * residuals.clip(-0.4, 0.4)), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "groups", "reference"),
    [
        ("logistic", ["ab", "ab"], LogisticRegression(C=2.5, tol=1e-12)),
        ("softmax", ["bc", "ab"], LogisticRegression(C=2.5, tol=1e-12)),
        ("hinge", ["ab", "ab"], SVC(kernel="linear", C=2.5, tol=1e-10)),
        ("squared_hinge", ["bc", "ab"], LinearSVC(C=2.5, tol=1e-12, fit_intercept=False)),
    ],
)
def test_classification_losses_agree_with_scikit_learn(loss, groups, reference):
    tasks = classifications(groups, m=25)
    X, y, weights = pooled(tasks)
    model = ContinualClassifier(loss=loss, alpha=0.1, fit_intercept=loss != "squared_hinge")
    fed(model, tasks)
    reference.fit(X, y, sample_weight=weights)  # C = 1 / (2 · tasks · alpha)
    assert_same_fit(model, reference, 1e-5)
    assert_array_equal(model.predict(X), reference.predict(X))
    assert hasattr(model, "predict_proba") == (loss in ("logistic", "softmax"))
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-5)


def test_the_logistic_loss_sets_each_class_against_the_rest():
    X, y = classifications(["abc"])[0]
    fits = [LogisticRegression(C=5 / len(y), tol=1e-12).fit(X, y == k) for k in "abc"]
    odds = np.column_stack([fit.predict_proba(X)[:, 1] for fit in fits])
    model = ContinualClassifier(loss="logistic", alpha=0.1).fit(X, y)
    assert_allclose(model.predict_proba(X), odds / odds.sum(axis=1, keepdims=True), atol=1e-5)


def test_the_ideal_strategy_lets_the_earlier_task_win():
    (X1, y1), (X2, y2) = regressions([3, 20], features=6)
    first, free = np.linalg.lstsq(ones(X1), y1)[0], la.null_space(ones(X1))
    expected = first + free @ np.linalg.lstsq(ones(X2) @ free, y2 - ones(X2) @ first)[0]
    model = ContinualRegressor(strategy="ideal").partial_fit(X1, y1)
    with pytest.warns(icl.ConflictWarning, match="batch 2"):
        model.partial_fit(X2, y2)
    assert_allclose([*model.coef_, model.intercept_], expected, atol=1e-10)


def test_the_ideal_strategy_keeps_a_whole_interval_of_medians():
    model = ContinualRegressor(loss="absolute", strategy="ideal", fit_intercept=False)
    model.partial_fit(np.ones((4, 1)), [1, 2, 5, 9]).partial_fit(np.ones((2, 1)), [3, 4])
    assert_allclose(model.coef_, [3])
    with pytest.warns(icl.ConflictWarning):
        assert_allclose(pickle.loads(pickle.dumps(model)).partial_fit([[1]], [7]).coef_, [4])


def test_the_relaxed_strategy_solves_the_program_of_the_paper():
    tasks, slacks = regressions([40, 30, 20], outputs=(2,)), [0.3, 0.5, 0.0]
    w = cp.Variable((4, 2))
    losses = [
        cp.sum_squares(ones(X) @ w - y) / len(y) + 0.01 * cp.sum_squares(w[:3]) for X, y in tasks
    ]
    rules = [
        loss <= cp.Problem(cp.Minimize(loss)).solve(solver="CLARABEL") + slack
        for loss, slack in zip(losses[:2], slacks, strict=False)
    ]
    cp.Problem(cp.Minimize(losses[2]), rules).solve(solver="CLARABEL")
    assert max(rule.dual_value for rule in rules) > 0.1
    model = fed(ContinualRegressor(strategy="relaxed", slack=slacks, alpha=0.01), tasks)
    assert_allclose(model.coef_, w.value[:3].T, atol=1e-4)


@pytest.mark.parametrize(
    "slack", [icl.BootstrapSlack(0.3, draws=10, seed=1), icl.UniformSlack(0.1, 1, 0.1)], ids=repr
)
def test_slacks_mean_what_they_mean_to_the_learner(slack):
    tasks, w = regressions([40, 30, 5]), cp.Variable(4)
    learner = icl.RelaxedLearner(w, slack)
    learner.learn_all([icl.families.least_squares(w, ones(X), y) for X, y in tasks])
    assert max(learner.history[-1].multipliers) > 0
    model = fed(ContinualRegressor(strategy="relaxed", slack=slack), tasks)
    assert_allclose([*model.coef_, model.intercept_], learner.point, atol=1e-9)


@conflicts_allowed
@pytest.mark.parametrize(
    ("loss", "strategy"),
    [
        (loss, strategy)
        for loss in ("squared", "logistic", "softmax", "hinge", "squared_hinge")
        for strategy in STRATEGIES
        if strategy != "ideal" or loss not in ("logistic", "softmax")
    ],
)
@pytest.mark.slow
def test_late_classes_are_as_if_declared(loss, strategy):
    smooth = loss in ("logistic", "softmax")
    tasks = classifications(["bd", "ab", "cd"], m=6, features=14)
    model = ContinualClassifier(loss=loss, strategy=strategy, slack=0.9, alpha=0.05 * smooth)
    late, declared = fed(clone(model), tasks), fed(clone(model), tasks, classes=list("abcd"))
    assert list(late.classes_) == list("abcd")
    assert_same_fit(late, declared, 1e-7)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_late_classes_get_their_own_one_hot_column(strategy):
    tasks = classifications(["d", "bd", "ab", "cd"], m=4, features=20)
    X, y, _ = pooled(tasks)
    model = fed(ContinualClassifier(strategy=strategy, slack=0), tasks)
    expected = np.linalg.lstsq(ones(X), y[:, None] == np.array(list("abcd")))[0]
    assert_allclose(np.vstack([model.coef_.T, model.intercept_]), expected, atol=1e-10)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_a_class_with_no_sample_yet_has_no_probability(loss, classes):
    first, second = classifications(["b", "ab"])
    model = ContinualClassifier(loss=loss, alpha=0.1).partial_fit(*first, classes=list(classes))
    assert_array_equal(model.predict_proba(first[0][:1])[0], [k == "b" for k in classes])
    assert set(model.predict(second[0])) == {"b"}
    X, y, weights = pooled([first, second])
    reference = LogisticRegression(C=5 if loss == "softmax" else 2.5, tol=1e-12)
    expected = reference.fit(X, y, sample_weight=weights).predict_proba(X)
    assert_allclose(model.partial_fit(*second).predict_proba(X)[:, :2], expected, atol=1e-5)


@conflicts_allowed
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_weights_and_containers_change_nothing(strategy, loss):
    tasks, counts = regressions([12, 12]), np.arange(12) % 3
    model = ContinualRegressor(strategy=strategy, loss=loss, slack=0.1)
    repeated = fed(clone(model), [(X.repeat(counts, 0), y.repeat(counts)) for X, y in tasks])
    for wrap in (sp.csc_matrix, lambda X: pd.DataFrame(X, columns=list("abc"))):
        wrapped = [(wrap(X), pd.Series(y)) for X, y in tasks]
        assert_same_fit(fed(clone(model), wrapped, sample_weight=7 * counts), repeated)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_the_caller_may_refill_its_arrays(loss):
    tasks, X, y = regressions([3, 3]), np.empty((3, 3)), np.empty(3)
    model = ContinualRegressor(loss=loss, fit_intercept=False)
    for X[:], y[:] in tasks:
        model.partial_fit(X, y)
    assert_same_fit(model, fed(clone(model), tasks))


@conflicts_allowed
@pytest.mark.parametrize(("strategy", "factors"), [("joint", 1), ("ideal", 1), ("relaxed", 4)])
def test_the_squared_loss_keeps_only_triangular_factors(strategy, factors):
    model = fed(ContinualRegressor(strategy=strategy, slack=1.0), regressions([5000] * 4, 20))
    assert len(pickle.dumps(model)) < factors * 8 * 23**2 + 2000


@conflicts_allowed
@pytest.mark.slow
def test_a_pickle_goes_on_in_another_process(tmp_path):
    tasks = classifications(["bc", "bc", "bc", "ab"], m=4, features=12)
    models = [
        fed(ContinualClassifier(strategy=strategy, loss=loss, slack=0.5), tasks[:2])
        for strategy in STRATEGIES
        for loss in ("squared", "hinge")
    ]
    file = tmp_path / "models.pickle"
    file.write_bytes(pickle.dumps((models, tasks[2:])))
    assert b"cvxpy" not in file.read_bytes()
    script = (
        "import pathlib, pickle, sys\n"
        "file = pathlib.Path(sys.argv[1])\n"
        "models, tasks = pickle.loads(file.read_bytes())\n"
        "[model.partial_fit(*task) for model in models for task in tasks]\n"
        "file.write_bytes(pickle.dumps(models))"
    )
    subprocess.run([sys.executable, "-c", script, file], check=True, cwd=ROOT)
    for theirs, model in zip(pickle.loads(file.read_bytes()), models, strict=True):
        assert_same_fit(theirs, fed(model, tasks[2:]))


def test_a_shallow_copy_learns_apart():
    first, second, third = regressions([2, 2, 2], features=8)
    model = ContinualRegressor(strategy="ideal").partial_fit(*first)
    copy.copy(model).partial_fit(*second)
    assert_same_fit(model.partial_fit(*third), fed(clone(model), [first, third]))


def test_fit_starts_afresh():
    first, second = classifications(["ab", "cde"])
    model = ContinualClassifier().partial_fit(*first).fit(*second)
    assert list(model.classes_) == list("cde") and model.n_tasks_ == 1
    assert_same_fit(model, ContinualClassifier().fit(*second))


def test_an_infeasible_step_can_be_retried_with_more_slack():
    model = ContinualRegressor(strategy="relaxed", slack=1.0, fit_intercept=False)
    before = pickle.dumps(fed(model, [([[1]], [0]), ([[1]], [6])]))
    with pytest.raises(icl.InfeasibleError, match="batch 3") as caught:
        model.partial_fit([[1]], [10])
    assert caught.value.min_slack == pytest.approx(9) and pickle.dumps(model) == before
    assert_allclose(model.set_params(slack=16).partial_fit([[1]], [10]).coef_, [4])


def test_a_refused_task_leaves_no_class_and_no_trace():
    first, second = classifications(["ab", "ac"], m=6, features=5)
    model = ContinualClassifier(strategy="ideal").partial_fit(*first)
    before = pickle.dumps(model)
    with warnings.catch_warnings(), pytest.raises(icl.ConflictWarning):
        warnings.simplefilter("error")
        model.partial_fit(*second)
    with pytest.raises(ValueError, match="Unknown label type"):
        model.fit(np.eye(3), [0.5, 0.1, 0.7])
    assert pickle.dumps(model) == before


def test_separable_classes_need_a_penalty():
    model = ContinualClassifier(loss="logistic")
    with pytest.raises(icl.NoMinimizerError, match="alpha > 0"):
        model.partial_fit([[-2], [-1], [1], [2]], [0, 0, 1, 1])
    with pytest.raises(NotFittedError):
        model.predict([[0]])


def test_the_ideal_strategy_cannot_add_a_class_to_a_likelihood():
    model = ContinualClassifier(loss="softmax", strategy="ideal", alpha=0.1)
    with pytest.raises(icl.NoMinimizerError, match=r"batch 2 .* an intercept"):
        fed(model, classifications(["ab", "bc"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "loss must be one of 'squared', 'absolute'"),
        ({"strategy": "greedy"}, "strategy must be one of 'joint'"),
        ({"strategy": "relaxed"}, "needs a slack"),
        ({"slack": -1}, "slack"),
        ({"alpha": -1}, "alpha must be"),
        ({"fit_intercept": "no"}, "fit_intercept must be"),
        ({"tau": 1}, "tau must be"),
        ({"loss": "poisson"}, "nonnegative.*row 1"),
    ],
)
def test_a_bad_parameter_is_named(options, message):
    with pytest.raises(icl.TaskError, match=f"ContinualRegressor: .*{message}"):
        ContinualRegressor(**options).fit([[0], [1]], [1, -1])


def test_later_tasks_must_fit_the_earlier_ones():
    X, y = regressions([9])[0]
    model = ContinualRegressor().fit(X, y)
    with pytest.raises(icl.TaskError, match="2 outputs, and the earlier tasks had 1"):
        model.partial_fit(X, X[:, :2])
    with pytest.raises(icl.TaskError, match="sample_weight must be nonnegative"):
        model.partial_fit(X, y, sample_weight=-np.ones(9))
    with pytest.raises(icl.TaskError, match="learned with loss='squared'"):
        model.set_params(loss="huber").partial_fit(X, y)
    with pytest.raises(ValueError, match="Mix of label"):
        ContinualClassifier().fit(X, y > 2).partial_fit(X, ["a"] * 9)


def test_a_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), ContinualClassifier(alpha=0.003))
    grid = {"continualclassifier__loss": ["squared", "softmax"]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise")
    search.fit(*load_iris(return_X_y=True))
    assert search.best_params_ == {"continualclassifier__loss": "softmax"}
    assert search.best_score_ > 0.93


@pytest.mark.slow
def test_digits_two_classes_at_a_time():
    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    features = np.maximum(images / 16 @ rng.normal(size=(64, 4000)) / 8, 0)
    train, test = np.split(rng.permutation(len(labels)), [1200])
    parts = [train[labels[train] // 2 == pair] for pair in range(5)]
    model = fed(ContinualClassifier(), [(features[rows], labels[rows]) for rows in parts])
    assert model.score(features[test], labels[test]) >= 0.97
