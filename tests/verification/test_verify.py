"""Claims that are true are reported as true, whatever the losses, the variables and the units."""

import json
import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import softmax

import icl_opt as icl
from icl_opt import deadline
from icl_opt.modeling.space import Space
from icl_opt.solvers.engines import backend
from icl_opt.verification import conditions, literal, reference_run, routes, task_data
from tests import planted
from tests.hard_streams.generator import generate
from tests.stress import verify_streams

pytestmark = pytest.mark.slow

NAMES = ["assumption-1", *(f"proposition-{number}" for number in (1, 2, 3, 4, 5, 6, 10))]
SQUARES, SMOOTH, CONVEX = set(), {5, 6}, {3, 5, 6}


def assert_holds(report, inapplicable, tolerance=1e-9):
    skipped = {f"proposition-{number}" for number in inapplicable}
    expected = {name: "n/a" if name in skipped else "holds" for name in NAMES}
    assert {name: check.status for name, check in report.checks.items()} == expected, report
    for check in report.checks.values():
        assert check.reason
        assert check.gap is None if check.status == "n/a" else 0 <= check.gap <= check.tolerance
        held = [route.tolerance for route in check.routes.values() if route.status == "holds"]
        assert check.witness is None and check.tolerance == min(held, default=None)
        assert check.status == "n/a" or check.tolerance <= tolerance, report
    assert report.ok


def stream(kinds, *, data=1.0, targets=1.0, loss=1.0, unit=1.0):
    _, found = planted.stream(kinds, size=6, rows=6, rank=2)
    w, units = cp.Variable(6), np.array([unit, 1, 1, 1, 1, 1])
    losses = [planted.loss(kind, w, data * X * units, data * targets * y) for kind, X, y in found]
    return w, [loss * losses[0], *losses[1:]]


@pytest.mark.parametrize(
    ("kinds", "inapplicable"),
    [
        (["squares"] * 2, SQUARES),
        (["logistic", "poisson"], SMOOTH),
        (["absolute", "huber"], CONVEX),
    ],
)
def test_planted_streams(kinds, inapplicable):
    assert_holds(icl.verify(*stream(kinds)), inapplicable)


@pytest.mark.parametrize(
    "scale", [{"data": 1e8}, {"targets": 1e-8}, {"loss": 1e-8}, {"unit": 1e6}], ids=str
)
def test_units_change_no_verdict(scale):
    report = icl.verify(*stream(["squares"] * 2, **scale))
    assert_holds(report, SQUARES)
    assert "SVD recursion, form='svd'" in report.checks["proposition-5"].reason


def segment():
    w = cp.Variable(2)
    return w, [cp.square(cp.sum(w) - 3) + 2 * cp.norm1(w)], [], CONVEX


def semidefinite_face():
    X = cp.Variable((3, 3), PSD=True)
    return X, [X[0, 0]], [cp.trace(X) == 1], CONVEX


def unbounded_with_intercept():
    w, b = cp.Variable(2), cp.Variable()
    return [w, b], [icl.families.hinge(w, np.eye(2), [1, -1], intercept=b)], [], CONVEX


def shared_local_variable():
    w, slack = cp.Variable(2), cp.Variable(nonneg=True)
    rules = [w[0] >= 1e6 - slack, w[1] - w[0] >= 1e6 - slack]
    return w, [icl.Task(slack, constraints=[rule], local=[slack]) for rule in rules], [], CONVEX


def matrix_variable():
    W, X = cp.Variable((3, 3)), np.array([[1.0, 2, 0], [0, 1, 1]])
    return W, [icl.families.softmax(W, X, softmax(X, axis=1))], [], SMOOTH


def norm_at_zero():
    w = cp.Variable(3)
    return w, [cp.pnorm(w[:2] - 1, 3)], [], CONVEX


def ball_cut_by_planes():
    w = cp.Variable(4)
    tasks = [cp.abs(w[0] + w[1] - 1), cp.pos(cp.norm(w[1:] - 1) - 2), cp.square(cp.pos(w[3]))]
    return w, tasks, [cp.norm(w) <= 3], CONVEX


def rays_of_two_norms():
    w = cp.Variable(4)
    between = cp.norm(w[:3] - np.array([1, 2, 2])) + cp.norm(w[:3] + np.array([1, 0, 1]))
    return w, [between, cp.huber(w[0] - 5) + cp.huber(w[0] + 5)], [], CONVEX


def two_semidefinite_tasks():
    X, V = cp.Variable((4, 4), PSD=True), np.array([[1.0, 2, 0, 1], [0, 1, 1, -1]])
    return X, [v @ X @ v for v in V], [cp.trace(X) == 1], CONVEX


def nested_atoms():
    w = cp.Variable(12)
    tasks = [cp.pos(cp.norm1(w - 1) - 5), cp.max(cp.abs(w[:3] - w[3:6]))]
    return w, tasks, [cp.norm1(w) <= 11], CONVEX


def flat_loss():
    w = cp.Variable(2)
    return w, [cp.power(w[0] + w[1] - 1, 4)], [], SMOOTH


@pytest.mark.parametrize(
    "case",
    [
        segment,
        semidefinite_face,
        unbounded_with_intercept,
        shared_local_variable,
        matrix_variable,
        norm_at_zero,
        ball_cut_by_planes,
        rays_of_two_norms,
        two_semidefinite_tasks,
        nested_atoms,
        flat_loss,
    ],
)
def test_other_kinds_of_sets(case):
    w, tasks, domain, inapplicable = case()
    report = icl.verify(w, tasks, domain=domain)
    assert_holds(report, inapplicable)
    for number in (1, 4):
        assert (
            report.checks[f"proposition-{number}"].routes["optimality conditions"].reason
            == "in full"
        )


def test_a_ridge_too_small_for_a_solver_is_no_failure():
    w = cp.Variable(3)
    report = icl.verify(w, [cp.square(cp.sum(w) - 3) + 1e-11 * cp.sum_squares(w)])
    assert "fails" not in {check.status for check in report.checks.values()}
    assert report.checks["proposition-5"].status == "holds"


def test_it_is_quiet_repeatable_and_leaves_the_value_alone(capsys):
    w = cp.Variable(2, value=[7.0, 8.0])
    tasks = [cp.square(w[0] - 1), lambda v: cp.square(v[0] - 2)]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first, second = (icl.verify(w, iter(tasks), seed=3) for _ in range(2))
    assert first.to_dict() == second.to_dict()
    assert w.value.tolist() == [7.0, 8.0]
    assert capsys.readouterr() == ("", "")


def test_a_report_as_text_html_and_json():
    w = cp.Variable()
    report = icl.verify(w, [cp.abs(w), icl.Task(cp.abs(w - 2), name="<b>")])
    lines = str(report).splitlines()
    assert lines[1].split()[:4] == ["assumption-1", "fails", "2.0e+00", "0"]
    assert lines[-1] == "NOT OK: 1 fails, 7 n/a"
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()
    facts = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert facts["ok"] is False and not report
    assert list(facts["checks"]) == NAMES
    assert facts["checks"]["assumption-1"]["gap"] == pytest.approx(2.0)


@pytest.mark.parametrize(
    ("module", "limit"), [(literal, "MAX_LITERAL_ENTRIES"), (task_data, "MAX_DATA_WORK")]
)
def test_a_route_that_is_too_large_is_named(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 0)
    report = icl.verify(*stream(["squares"] * 2))
    assert_holds(report, SQUARES, tolerance=1e-4)
    assert "not by literal program: too large" in report.checks["proposition-4"].reason


def test_a_long_stream_says_how_many_steps_were_taken(monkeypatch):
    monkeypatch.setattr(reference_run, "MAX_FULL_STEPS", 2)
    monkeypatch.setattr(reference_run, "SPOT_CHECKS", 2)
    report = icl.verify(*stream(["squares"] * 3))
    assert_holds(report, SQUARES)
    assert report.checks["proposition-2"].reason.count("2 of 3 steps") == 3


def test_a_solver_that_fails_leaves_undecided_what_no_other_route_decides(monkeypatch):
    monkeypatch.setattr(backend, "solve", lambda *_: cp.SOLVER_ERROR)
    report = icl.verify(*stream(["squares"] * 2))
    assert_holds(report, SQUARES)
    assert report.checks["proposition-2"].routes["literal program"].status == "undecided"
    monkeypatch.setattr(conditions, "MAX_CONDITIONS_WORK", 0)
    report = icl.verify(*stream(["squares"] * 2))
    holding = {name for name, check in report.checks.items() if check.status != "undecided"}
    assert holding == {"proposition-5", "proposition-6"}
    assert not report.ok


def test_columns_in_very_different_units_refute_nothing():
    w, X = cp.Variable(3), np.array([[1.0, 2, 3], [1, -1, 2]]) * [1e6, 1e-4, 1e-4]
    for tasks in ([X], X[:, None]):
        report = icl.verify(
            w, [icl.families.least_squares(w, x, x @ [1e-6, 1e4, 0]) for x in tasks]
        )
        statuses = {name: check.status for name, check in report.checks.items()}
        assert statuses.pop("proposition-6") in ("holds", "undecided")
        assert set(statuses.values()) == {"holds"}, report


def test_a_time_limit_keeps_what_was_found(monkeypatch):
    def stuck(*_):
        while True:
            deadline.time_left()

    w, tasks = stream(["squares"] * 2)
    monkeypatch.setattr(routes, "losses", stuck)
    report = icl.verify(w, tasks, time_limit=2)
    assert report.checks["proposition-1"].status == "holds"
    assert report.checks["proposition-1"].routes["losses"].reason == "time_limit ran out"
    assert report.checks["proposition-6"].status == "undecided"
    report = icl.verify(w, tasks, time_limit=1e-9, forms={"mine": icl.IdealLearner(w)})
    assert {check.status for check in report.checks.values()} == {"undecided"}
    assert "time_limit" in report.checks["mine"].reason and w.value is None


def test_it_shows_progress_when_asked(capsys):
    w = cp.Variable()
    icl.verify(w, [cp.abs(w)], progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "spell",
    [
        lambda r: 3 * cp.sum_squares(r),
        lambda r: 3 * cp.norm(r) ** 2,
        lambda r: 12 * cp.mean(cp.square(r)) + 5,
        lambda r: cp.quad_form(r, 3 * np.eye(4)),
    ],
)
def test_least_squares_data_are_read_from_cvxpy(spell):
    w, X, y = cp.Variable(3), np.arange(12.0).reshape(4, 3), 1e12 * np.arange(4.0)
    rows, targets = task_data.TaskData(Space(w), spell(X @ w - y), []).least_squares()
    np.testing.assert_allclose(rows.T @ rows, 3 * X.T @ X, rtol=1e-13)
    np.testing.assert_allclose(rows.T @ targets, 3 * X.T @ y, rtol=1e-13)


def test_bad_input_is_an_error_and_no_verdict():
    w, other = cp.Variable(2), cp.Variable(2)
    fit, used = [cp.sum_squares(w)], icl.IdealLearner(w)
    used.learn(fit[0])
    for tasks, options, error, message in [
        ([], {}, icl.TaskError, "empty"),
        (fit[0], {}, icl.TaskError, "list of tasks"),
        ([*fit, -cp.norm(w)], {}, icl.TaskError, "task 2.*convex"),
        ([w], {}, icl.TaskError, "scalar"),
        ([cp.sum_squares(w - np.nan)], {}, icl.TaskError, "NaN"),
        ([cp.sum_squares(other)], {}, icl.TaskError, "not the learner's"),
        ([cp.exp(w[0])], {}, icl.NoMinimizerError, "task 1"),
        (fit, {"domain": [w >= 1, w <= 0]}, icl.InfeasibleError, "domain"),
        (fit, {"seed": -1}, icl.TaskError, "seed"),
        (fit, {"forms": [used]}, icl.TaskError, "dict"),
        (fit, {"forms": {"a": icl.IdealLearner}}, icl.TaskError, "must be a learner"),
        (fit, {"forms": {"a": used}}, icl.TaskError, "fresh"),
        (fit, {"forms": {"a": icl.IdealLearner(other)}}, icl.TaskError, "same w"),
        (fit, {"forms": {"proposition-1": icl.IdealLearner(w)}}, icl.TaskError, "name"),
    ]:
        with pytest.raises(error, match=message):
            icl.verify(w, tasks, **options)


@pytest.mark.parametrize("seed", [57, 90, 113, 142, 164])
def test_big_m_rows_and_wild_units_refute_nothing(seed):
    assert verify_streams.outcome(generate(seed))[0] != "FAILS"


def test_a_line_that_touches_a_disc():
    w = cp.Variable(2)
    report = icl.verify(w, [cp.pos(cp.norm(w) - 1), cp.abs(w[0] - 1)])
    assert report.ok and report.checks["proposition-1"].tolerance <= 1e-8
