import copy

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import icl_opt as icl
from tests import planted

FORMS = ("exact", "value", "gradient", "multitask", "intersection", "svd")
STREAMS = {kind: [kind] * 4 for kind in planted.KINDS} | {"mix": planted.KINDS[2:]}


def learned(data, scales=None, **options):
    w = cp.Variable(data[0][1].shape[1])
    learner = icl.IdealLearner(w, **options)
    for (kind, X, y), scale in zip(
        data, np.ones(len(data)) if scales is None else scales, strict=True
    ):
        assert not learner.learn(scale * planted.loss(kind, w, X, y)).conflict
    return learner


def assert_planted(learner, truth, data, tolerance):
    target = np.linspace(-2, 2, len(truth))
    expected, dim = planted.projection(truth, data, target)
    assert learner.solutions.dim == (None if learner.form == "value" else dim)
    assert_allclose(learner.solutions.project(target), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "form, kinds",
    [(form, ["squares"] * 4) for form in FORMS]
    + [(form, ["logistic", "poisson", "squares", "huber"]) for form in FORMS[:5]]
    + [
        (form, ["absolute", "norm2", "absolute"]) for form in ("value", "multitask", "intersection")
    ],
)
@pytest.mark.slow
def test_every_form_holds_the_planted_set(form, kinds):
    truth, data = planted.stream(kinds)
    learner = learned(data, form=form, weights=[3, 0.1, 20, 1])
    assert_planted(learner, truth, data, 1e-2 if form == "value" else 1e-11)
    assert all(step.optimum != 0 and step.multipliers is None for step in learner.history)
    assert bool(learner.past) == (form in ("value", "gradient", "multitask"))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", STREAMS)
def test_scaled_repeated_and_overlapping_tasks_agree_yet_1e6_is_seen(name, seed):
    rng = np.random.default_rng(seed)
    truth, data = planted.stream(STREAMS[name], seed)
    kind, overlap = data[0][0], np.vstack([data[0][1][:20], data[1][1][:20]])
    data += [data[1], (kind, overlap, planted.targets(kind, rng, overlap, truth))]
    learner = learned(data, 10.0 ** rng.permutation([-6, 6, -3, 3, 0, 1]))
    assert_planted(learner, truth, data, 1e-11)

    X, shift = data[0][1], data[0][1][0] * 1e-6 / np.abs(data[0][1] @ data[0][1][0]).max()
    with pytest.warns(icl.ConflictWarning):
        learner.learn(
            planted.loss(kind, learner.w, X, planted.targets(kind, rng, X, truth + shift))
        )
        step = learner.learn(cp.sum_squares(learner.w - 1))
    assert step.dim == 0 and learner.history[-2].conflict
    assert_allclose(learner.point, planted.projection(truth, data, np.ones(30))[0], atol=1e-11)


@pytest.mark.parametrize("name", STREAMS)
def test_the_units_of_features_change_no_decision(name):
    truth, data = planted.stream(STREAMS[name])
    units = 10 ** np.random.default_rng(0).uniform(-4, 4, 30)
    learner = learned([(kind, X * units, y) for kind, X, y in data + data[:1]])
    assert learner.solutions.dim == 10
    for _, X, _ in data:
        assert_allclose(X @ (units * learner.point), X @ truth, atol=1e-10)


def test_rounding_at_hubers_threshold_is_no_conflict():
    w = cp.Variable()
    tasks = [cp.huber(w - (1 - 7e-16)) + cp.huber(w + 4), cp.pos(-w)]
    assert not icl.IdealLearner(w).learn_all(tasks)[1].conflict


def test_a_small_disagreement_shows_beside_a_large_residual():
    truth, [(_, X, y)] = planted.stream(["squares"])
    y, w = X @ truth + 1e6 * (y - X @ truth), cp.Variable(30)
    learner = icl.IdealLearner(w, on_conflict="ignore")
    steps = learner.learn_all(
        [cp.sum_squares(X @ w - y - e * np.sign(X[:, 0])) for e in (0, 0, 1e-6)]
    )
    assert [step.conflict for step in steps] == [False, False, True]


@pytest.mark.parametrize("form", FORMS)
def test_example_1_is_a_conflict_and_the_set_stays(form):
    w = cp.Variable(2)
    learner = icl.IdealLearner(w, form=form)
    learner.learn(cp.square(w[0] - 1))
    before, second = learner.solutions, icl.Task(cp.square(w[0] - 3), name="second")
    if form in ("exact", "svd"):
        with pytest.warns(icl.ConflictWarning, match="'second'.* 4 above") as caught:
            step = learner.learn(second)
        assert (step.conflict, step.dim, step.value, step.optimum) == (True, 1, 4, 0)
        assert caught[0].filename == __file__ and learner.solutions.gap(before, seed=0) == 0
    else:
        with pytest.raises(icl.ConflictError, match="'second'") as raised:
            learner.learn(second)
        assert raised.value.excess == pytest.approx(4) and learner.solutions is before


def test_a_conflict_at_a_single_point_points_to_the_relaxed_learner():
    w = cp.Variable(2)
    learner = icl.IdealLearner(w, on_conflict="raise")
    learner.learn(cp.sum_squares(w - 1))
    with pytest.raises(icl.ConflictError, match=r"single point.*RelaxedLearner"):
        learner.learn(cp.sum_squares(w))


@pytest.mark.parametrize("form", FORMS)
def test_plain_cvxpy_solves_the_compiled_step(form):
    _, data = planted.stream(["squares"] * 3, size=12, rows=8, rank=3)
    learner = learned(data[:2], form=form)
    before, w = learner.solutions, learner.w
    problem = learner.compile(planted.loss("squares", w, *data[2][1:]))
    assert learner.solutions is before and len(learner.history) == 2
    problem.solve("CLARABEL", tol_feas=1e-7) if form != "value" else problem.solve("SCS", eps=1e-7)
    for _, X, y in data:
        assert_allclose(X.T @ (X @ w.value - y), 0, atol=1e-3)
    assert len(problem.constraints) == {
        "value": 2,
        "gradient": 2,
        "intersection": 2,
        "multitask": 0,
    }.get(form, 1)


@pytest.mark.parametrize(
    "form, loss, domain",
    [
        ("gradient", cp.norm1, None),
        ("gradient", cp.norm, None),
        ("gradient", cp.sum_squares, cp.NonNeg),
        ("svd", cp.sum_squares, cp.NonNeg),
        ("svd", lambda w: cp.sum(cp.huber(w)), None),
    ],
)
def test_unmet_needs_are_not_applicable(form, loss, domain):
    w = cp.Variable(2)
    with pytest.raises(icl.NotApplicableError, match=form):
        icl.IdealLearner(w, form=form, domain=[domain(w)] if domain else []).learn(loss(w))


def test_a_softmax_task_that_is_constant_on_the_set_is_an_exact_conflict():
    W, X = cp.Variable((2, 3)), np.array([[1, 0]] * 3)
    learner = icl.IdealLearner(W, on_conflict="ignore")
    steps = learner.learn_all([icl.families.softmax(W, X, y) for y in ([0, 1, 2], [0, 1, 1])])
    assert (steps[1].conflict, steps[1].dim, steps[1].value) == (True, 4, pytest.approx(np.log(3)))


def test_the_svd_form_takes_a_quadratic_form():
    w, X = cp.Variable(3), np.array([[1.0, 2, 0], [0, 1, 1]])
    learner = icl.IdealLearner(w, form="svd")
    step = learner.learn(cp.quad_form(w, X.T @ X) - 2 * np.array([1, 2]) @ X @ w)
    assert (step.dim, step.value) == (1, pytest.approx(-5))
    assert learner.learn(cp.Constant(3)).dim == 1
    assert_allclose(learner.point, np.linalg.pinv(X) @ [1, 2])


@pytest.mark.slow
def test_random_features_of_the_digits_equal_the_batch_fit():
    rng, (images, labels) = np.random.default_rng(0), load_digits(return_X_y=True)
    order = rng.permutation(len(labels))
    features, labels = (
        np.maximum(images[order] / 16 @ rng.normal(size=(64, 4000)), 0),
        labels[order],
    )
    X, Y, W = features[:1200], np.eye(10)[labels[:1200]], cp.Variable((4000, 10))
    learner = icl.IdealLearner(W)
    for pair in range(5):
        rows = labels[:1200] // 2 == pair
        learner.learn(icl.families.least_squares(W, X[rows], Y[rows]))
    batch = np.linalg.lstsq(X, Y)[0]
    assert_allclose(learner.point, batch, atol=1e-10 * np.abs(batch).max(), rtol=0)
    assert np.mean((features[1200:] @ learner.point).argmax(axis=1) == labels[1200:]) > 0.97
    assert learner.solutions.dim == 28_000 and learner.solutions.nbytes < 2 * 8 * 4000 * 1200
    assert_allclose(learner.solutions.bounds(X[:3] @ W), [Y[:3], Y[:3]], atol=1e-9)


def test_an_affine_set_stays_small_and_accurate_row_by_row():
    rng, size = np.random.default_rng(0), 200
    X, truth, w = rng.normal(size=(size, size)), rng.normal(size=size), cp.Variable(size)
    learner = icl.IdealLearner(w)
    for rank, row in enumerate(X, 1):
        assert learner.learn(cp.square(row @ w - row @ truth)).dim == size - rank
        assert learner.solutions.nbytes <= 8 * size * (2 * min(rank, size - rank) + 14)
    assert_allclose(learner.point, truth, atol=1e-11)


@pytest.mark.parametrize("seed", range(10))
def test_rank_in_an_ill_conditioned_stream_with_mixed_units(seed):
    rng, w = np.random.default_rng(seed), cp.Variable(25)
    units, truth = 10 ** rng.uniform(-3, 3, 25), rng.normal(size=25)
    spans = rng.normal(size=(3, 4, 25))
    weak = [rng.normal(size=(9, 4)) * 10.0 ** -np.arange(0, 8, 2) @ span for span in spans]
    learner = icl.IdealLearner(w)
    for X in [*weak, *spans, rng.normal(size=(5, 12)) @ spans.reshape(12, 25)]:
        learner.learn(cp.sum_squares(X * units @ w - X @ truth))
    assert [step.dim for step in learner.history] == [21, 17, 13, 13, 13, 13, 13]


def test_a_deep_copy_goes_its_own_way_on_the_same_variable():
    w = cp.Variable(2)
    learner = icl.IdealLearner(w, form="multitask", domain=[w >= 0])
    learner.learn(cp.square(w[0] - 1))
    twin = copy.deepcopy(learner)
    twin.learn(cp.square(w[1] - 2))
    assert_allclose([learner.point, twin.point], [[1, 0], [1, 2]], atol=1e-14)


def test_history_prints_as_a_table_with_names_as_text():
    w = cp.Variable()
    learner = icl.IdealLearner(w)
    learner.learn(icl.Task(cp.abs(w), name="<b>$x$"))
    assert "<b>$x$" in str(learner.history) and "&lt;b&gt;" in learner.history._repr_html_()
    assert learner.history.to_dict()["steps"][0]["dim"] == 0
    assert repr(learner) == "IdealLearner(form='exact', steps=1, dim=0)"
