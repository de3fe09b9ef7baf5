"""The trade-off curve against closed forms and direct solves, and the learner that stretches."""

import json
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt import families as F
from icl_opt.estimators import ContinualRegressor

w, GOAL = cp.Variable(2), np.array([3.0, 4.0])


def circle(**options):
    return icl.frontier(w, cp.sum_squares(w - GOAL), [cp.sum_squares(w)], **options)


@pytest.mark.parametrize("tol", [1e-3, pytest.param(1e-5, marks=pytest.mark.slow)])
def test_two_sums_of_squares(tol):
    curve = circle(tol=tol)
    assert_allclose(curve.slacks[[0, -1]], [0, 25], atol=1e-12)
    assert_allclose(curve.values, (5 - curve.slacks**0.5) ** 2, atol=1e-9)
    assert_allclose(curve.multipliers[1:, 0], 5 / curve.slacks[1:] ** 0.5 - 1, atol=1e-8)
    assert_allclose(curve.losses[:, 0], curve.slacks, atol=1e-9)
    assert 0 < curve.gap <= 25 * tol and (np.diff(curve.slacks) > 0).all()
    for slack in np.linspace(0, 5, 400) ** 2:
        point = curve.at(slack)
        assert point @ point <= slack + 1e-9
        assert np.sum((point - GOAL) ** 2) <= (5 - slack**0.5) ** 2 + curve.gap


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_piecewise_linear_losses_give_just_the_corners(unit):
    objective = cp.abs(w[0] - 3) + 2 * cp.abs(w[1] - 4)
    curve = icl.frontier(w, objective / unit, [unit * cp.norm1(w)])
    assert_allclose(curve.slacks / unit, [0, 4, 7], atol=1e-12)
    assert_allclose(curve.values * unit, [11, 3, 0], atol=1e-12)
    assert_allclose(curve.points, [[0, 0], [0, 4], [3, 4]], atol=1e-12)
    assert curve.gap == 0 and curve.multipliers[0] * unit**2 == pytest.approx(2)


def apart(**options):
    """The earlier tasks need a slack of 1. The last then reaches min(√slack, 5)."""
    x = cp.Variable()
    return icl.frontier(x, cp.square(x - 5), [cp.square(x), cp.square(x - 2)], **options)


def test_the_curve_starts_at_the_least_feasible_slack():
    curve = apart()
    assert_allclose(curve.slacks[[0, -1]], [1, 25])
    assert_allclose(curve.points, curve.slacks**0.5)
    assert curve.at(99) == pytest.approx(5)
    with pytest.raises(icl.InfeasibleError) as raised:
        curve.at(0.5)
    assert raised.value.min_slack == pytest.approx(1)


def test_given_slacks():
    curve = apart(slacks=[9, 0.5, 1, 4, 4])
    assert curve.slacks.tolist() == [1, 4, 9] and curve.infeasible == [0.5]
    assert_allclose(curve.values, [16, 9, 4])
    assert curve.best(lambda x: -abs(x - 2.1)) == pytest.approx((4, 2))
    assert list(curve.to_frame()["loss 2"]) == pytest.approx([1, 0, 1])
    assert json.dumps(curve.to_dict(), allow_nan=False) and "multiplier 1" in str(curve)
    assert curve.plot().get_xlabel() == "slack"
    with pytest.raises(icl.TaskError, match="from 1 to 9"):
        curve.at(10)
    with pytest.raises(icl.InfeasibleError, match="least that does is 1"):
        apart(slacks=[0.1])


def test_tasks_that_agree_give_one_point():
    curve = icl.frontier(w, cp.abs(w[0] - 1), [cp.square(w[1] - 2)])
    assert curve.slacks.tolist() == [0] and curve.gap == 0
    assert_allclose(curve.at(3), [1, 2])


def test_a_curve_with_an_open_end():
    x = cp.Variable()
    with pytest.raises(icl.NoMinimizerError, match="slacks="):
        icl.frontier(x, -x, [cp.square(x)])
    assert_allclose(icl.frontier(x, -x, [cp.square(x)], slacks=[0, 4]).values, [0, -2])
    curve = icl.frontier(x, cp.square(x), [cp.exp(-x)])
    assert_allclose(curve.points, -np.log(curve.slacks), atol=1e-9)


def test_a_task_that_is_finite_only_on_a_half_line():
    x = cp.Variable()
    curve = icl.frontier(x, cp.square(x + 1), [cp.power(x, 3) - 3 * x], tol=0.05)
    assert_allclose([curve.slacks[[0, -1]], curve.values[[0, -1]]], [[0, 2], [4, 1]], atol=1e-9)


def random_tasks(name, seed):
    rng, is_matrix = np.random.default_rng(seed), name in ("softmax", "multiclass_hinge")
    v = cp.Variable((2, 3) if is_matrix else 3)
    v = cp.Variable((3, 3), symmetric=True) if name == "graphical" else v
    tasks = []
    for _ in range(3):
        X = rng.normal(size=(30, v.shape[0]))
        data = [rng.integers(3 if is_matrix else 2, size=30)]
        data = [rng.random(30), *data] if name == "cox" else [] if name == "graphical" else data
        tasks.append(getattr(F, name)(v, X, *data, **{"power": 1.5} if name == "tweedie" else {}))
    return v, tasks


@pytest.mark.slow
@pytest.mark.parametrize("name", F.__all__)
def test_every_family_against_a_direct_solve(name):
    v, (objective, *tasks) = random_tasks(name, 0)
    curve = icl.frontier(v, objective, tasks)
    assert curve.gap <= 1e-3 * np.ptp(curve.values)
    optima = [cp.Problem(cp.Minimize(task.loss)).solve(cp.CLARABEL) for task in tasks]
    for share in (0.003, 0.1, 0.45, 0.9):
        slack = curve.slacks[0] + share * np.ptp(curve.slacks)
        point, pairs = curve.at(slack), list(zip(tasks, np.add(optima, slack), strict=True))
        assert all(task.value(point) <= bound + 1e-7 for task, bound in pairs)
        direct = cp.Problem(cp.Minimize(objective.loss), [t.loss <= bound for t, bound in pairs])
        assert -1e-5 <= objective.value(point) - direct.solve(cp.CLARABEL) <= curve.gap + 1e-5


def test_a_domain_local_variables_and_float32():
    u = cp.Variable(2)
    near = icl.Task(cp.sum_squares(u), constraints=[u == w], local=[u])
    goal = np.float32([3.1, 4.1])
    for target in (goal, GOAL + 0.1):
        curve = icl.frontier(w, cp.square(w[1] - target[1]), [near], domain=[w[0] >= 1], tol=0.02)
        assert_allclose(curve.values, (4.1 - curve.slacks**0.5) ** 2, atol=1e-5)


@pytest.mark.parametrize(
    "kind", [ThreadPoolExecutor, pytest.param(ProcessPoolExecutor, marks=pytest.mark.slow)]
)
def test_an_executor_changes_nothing(kind):
    w.value = None
    with kind(2) as executor:
        curve = circle(executor=executor)
    assert_array_equal(curve.values, circle().values)
    assert w.value is None


@pytest.mark.slow
def test_dask():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        assert_array_equal(circle(executor=client).values, circle().values)


def test_a_time_limit_and_progress(capsys):
    with pytest.raises(icl.TimeLimitError):
        circle(time_limit=1e-4)
    circle(tol=0.1, progress=True)
    assert "slack" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{"tol": 0}, {"slacks": []}, {"slacks": [-1]}, {"executor": 2}])
def test_bad_arguments(options):
    with pytest.raises(icl.TaskError, match="frontier"):
        circle(**options)


@pytest.mark.parametrize("slack, stretched", [(0.25, (1, 1)), (0, (1, 1)), ([0, 2], (0.25, 2.25))])
def test_a_stretch_is_the_least_and_lasts_one_step(slack, stretched, tmp_path):
    learner = icl.RelaxedLearner(w, slack, on_infeasible="stretch")
    learner.learn_all([cp.square(w[0]), cp.square(w[0] - 2)])
    learner.save(tmp_path / "state")
    learner = icl.load(tmp_path / "state", w)
    step = learner.learn(cp.sum_squares(w - GOAL))
    assert step.exact and step.slacks == pytest.approx(stretched) and learner.slack == slack
    assert_allclose(learner.point, [stretched[0] ** 0.5, 4])
    assert learner.history[1].slacks == tuple(np.ravel(slack)[:1])


def test_no_stretch_mends_a_contradiction():
    learner = icl.RelaxedLearner(w, 1, on_infeasible="stretch")
    learner.learn(icl.Task(w[0], constraints=[w[0] >= 1]))
    with pytest.raises(icl.InfeasibleError, match="No slack would help"):
        learner.learn(icl.Task(-w[0], constraints=[w[0] <= 0]))


@pytest.mark.slow
@pytest.mark.parametrize("family", [F.least_squares, F.absolute])
def test_a_noisy_stream_runs_to_its_end(family):
    rng, v, t = np.random.default_rng(0), cp.Variable(4), cp.Variable()
    learner = icl.RelaxedLearner(v, 1e-3, memory=10, seed=0, on_infeasible="stretch")
    for _ in range(50):
        X, past = rng.normal(size=(30, 4)), learner.past
        step = learner.learn(family(v, X, X.sum(axis=1) + rng.normal(size=30)))
        rules = [record.task.loss <= record.optimum + t for record in past]
        least = cp.Problem(cp.Minimize(t), [*rules, t >= 1e-3]).solve(cp.CLARABEL)
        assert step.slacks == pytest.approx([least] * len(past), abs=1e-6)
        assert all(r.task.value(learner.point) <= r.optimum + least + 1e-6 for r in past)
    assert least > 0.1


def test_an_estimator_stretches():
    model = ContinualRegressor(strategy="relaxed", slack=0.1, on_infeasible="stretch")
    for target in (0, 2, 5):
        model = pickle.loads(pickle.dumps(model.partial_fit([[0.0]], [target])))
    assert model.intercept_ == pytest.approx(1)


def test_a_held_out_loss_without_the_penalty():
    task = F.least_squares(w, np.eye(2), GOAL, penalty=cp.sum_squares(w))
    options = [{}, {"penalty": None}, {"penalty": cp.sum(w)}]
    assert [task.on(np.eye(2), GOAL, **own).value(GOAL) for own in options] == [25, 0, 7]
