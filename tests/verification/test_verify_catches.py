"""Tasks that disagree, wrong forms, and a core that is broken on purpose are all caught."""

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt.atoms.base import Face
from icl_opt.atoms.kink import Kink
from icl_opt.atoms.log_sum_exp import LogSumExp
from icl_opt.geometry import affine_set
from icl_opt.geometry.rows import Pick
from icl_opt.learners import base, ideal
from icl_opt.modeling.solving import Advance, minimize_over
from tests import planted


def statuses(report, *numbers):
    return {report.checks[f"proposition-{number}"].status for number in numbers}


def squares(scale=1.0):
    _, data = planted.stream(["squares"] * 2, size=6, rows=6, rank=2)
    w = cp.Variable(6)
    return w, [scale * planted.loss(kind, w, X, y) for kind, X, y in data]


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
def test_tasks_that_disagree_by_a_thousandth(scale):
    w = cp.Variable(3)
    losses = [cp.square(w[0] - 1), cp.square(w[1]), cp.square(w[0] - 1.001), cp.square(w[1] - 5)]
    report = icl.verify(
        w, [icl.Task(scale * f, name=n) for f, n in zip(losses, "abcd", strict=True)]
    )
    check = report.checks["assumption-1"]
    assert check.status == "fails" and not report.ok
    assert check.gap == pytest.approx(scale * 1e-6, rel=1e-6)
    assert "task 'c' (step 3)" in check.reason and f"{scale * 1e-6:.3g}" in check.reason
    assert statuses(report, 1, 2, 3, 4, 10) == {"n/a"}
    assert statuses(report, 5, 6) == {"holds"}


def test_a_task_that_is_infinite_on_the_earlier_set():
    w = cp.Variable()
    report = icl.verify(w, [cp.abs(w), icl.Task(cp.abs(w), constraints=[w >= 1])])
    assert (report.checks["assumption-1"].status, report.checks["assumption-1"].gap) == (
        "fails",
        np.inf,
    )


class Bounded(icl.Learner):
    """Proposition 2, as a user would write it."""

    def bounds(self):
        return [record.task.loss <= record.optimum for record in self.past]

    def compile(self, task):
        return cp.Problem(cp.Minimize(task.loss), self.domain + self.bounds())


class Dropped(Bounded):
    def bounds(self):
        return super().bounds()[1:]


class WrongOptimum(Bounded):
    def bounds(self):
        return [record.task.loss <= 1.001 * record.optimum for record in self.past]


class Pinned(Bounded):
    def bounds(self):
        return [*super().bounds(), self.w[0] == 0]


class Broken(Bounded):
    def bounds(self):
        return [1 / 0]


class Stuck(Bounded):
    def bounds(self):
        raise icl.SolverError("no answer")


@pytest.mark.parametrize("scale", [1.0, 1e-8])
def test_a_users_forms(scale):
    w, tasks = squares(scale)
    forms = {
        kind.__name__: kind(w) for kind in (Bounded, Dropped, WrongOptimum, Pinned, Broken, Stuck)
    }
    report = icl.verify(w, tasks, forms=forms)
    for name, status, words in [
        ("Bounded", "holds", "after each step"),
        ("Dropped", "fails", "too large after task 2"),
        ("WrongOptimum", "fails", "too large after task 2"),
        ("Pinned", "fails", "too small after task 1"),
        ("Broken", "fails", "ZeroDivisionError at step 1"),
        ("Stuck", "undecided", "no answer"),
    ]:
        assert report.checks[name].status == status, name
        assert words in report.checks[name].reason
    assert not forms["Bounded"].solutions.exact
    assert w.value is None


def test_a_users_forms_where_no_set_is_exact():
    w = cp.Variable(4)
    tasks = [cp.pnorm(w[1:3] - 1, 3) + 10, cp.abs(w[3] - w[1])]
    forms = {kind.__name__: kind(w) for kind in (Bounded, WrongOptimum, Pinned)}
    checks = icl.verify(w, tasks, forms=forms).checks
    assert [checks[name].status for name in forms] == ["holds", "fails", "fails"]


@pytest.mark.parametrize("fault", ["drops a direction", "takes rounding for a direction"])
def test_a_wrong_rank_decision(monkeypatch, fault):
    extend = affine_set.extend

    def wrong(basis, rows, *rest):
        left, values, right = np.linalg.svd(rows, full_matrices=False)
        values[1:3] = 0 if fault == "drops a direction" else values[1]
        return extend(basis, left * values @ right, *rest)

    monkeypatch.setattr(affine_set, "extend", wrong)
    monkeypatch.setattr("icl_opt.check.optimality", lambda *_: 0.0)  # or it would catch the fault
    w, tasks = squares()
    report = icl.verify(w, tasks[:1])
    assert statuses(report, 1, 2, 3, 4, 5, 10) == {"fails"}
    assert report.checks["assumption-1"].status == "holds"


def test_a_face_rule_that_forgets_its_inequalities(monkeypatch):
    face = Kink.face
    monkeypatch.setattr(Kink, "face", lambda *args: Face(face(*args).fixed))
    w = cp.Variable()
    report = icl.verify(w, [cp.norm1(w - np.array([1, 2, 5, 9]))])
    assert statuses(report, 1, 2, 4, 10) == {"fails"}
    assert "excess loss" in report.checks["proposition-1"].reason


def test_a_face_rule_that_fixes_too_much(monkeypatch):
    monkeypatch.setattr(LogSumExp, "face", lambda self, z, *_: Face(Pick(len(z))))
    w = cp.Variable(3)
    # The minimizers are the line log p + s·1, along which the atom's argument does change.
    loss = cp.log_sum_exp(w) - np.array([0.2, 0.3, 0.5]) @ w
    report = icl.verify(w, [loss], domain=[cp.sum(w) <= 5])
    assert statuses(report, 1, 2, 4, 10) == {"fails"}
    assert "lacks a solution" in report.checks["proposition-4"].reason


def test_a_conflict_with_a_wrong_set_is_not_blamed_on_the_tasks(monkeypatch):
    w, advance = cp.Variable(), ideal.advance

    def too_small(current, domain, task):
        step = advance(current, domain, task)
        return step._replace(solutions=base.solve_program(step.solutions, w, []).solutions)

    monkeypatch.setattr(ideal, "advance", too_small)
    report = icl.verify(w, [cp.norm1(w - np.array([2, 5])), cp.square(w - 4)])
    assert report.checks["assumption-1"].status == "undecided"
    assert statuses(report, 1) == {"fails"}


def test_a_conflict_that_the_learner_misses(monkeypatch):
    def blind(current, domain, task):
        solutions, value, _ = minimize_over(current, task)
        return Advance(solutions, value, value)

    monkeypatch.setattr(ideal, "advance", blind)
    w = cp.Variable(2)
    check = icl.verify(w, [cp.square(w[0] - 1), cp.square(w[0] - 1.001)]).checks["assumption-1"]
    assert check.status == "fails"
    assert "task 2" in check.reason and "1e-06" in check.reason
