"""Tasks that disagree, wrong forms, and a core that is broken on purpose are all caught."""

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt.atoms import Huber, SecondOrder
from icl_opt.atoms.base import Face, Smooth
from icl_opt.atoms.kink import Kink
from icl_opt.atoms.log_sum_exp import LogSumExp
from icl_opt.certificates import verdict
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.geometry import affine_set
from icl_opt.geometry.rows import Pick, Rows
from icl_opt.learners import base, ideal
from icl_opt.learners.step_program import StepProgram
from icl_opt.modeling.solving import Advance, minimize_over
from icl_opt.program import Block
from icl_opt.solvers.routes import general
from icl_opt.verification.claims import Claims
from icl_opt.verification.conditions import Conditions
from icl_opt.verification.findings import Role
from icl_opt.verification.reference_run import ReferenceRun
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
    assert check.witness[0] == pytest.approx(1) and statuses(report, 1, 2, 3, 4, 10) == {"n/a"}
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
    monkeypatch.setattr(verdict, "check_basis", lambda *_: 0.0)  # or it would catch the fault
    w, tasks = squares()
    report = icl.verify(w, tasks[:1])
    assert statuses(report, 1, 2, 3, 4, 5, 6, 10) == {"fails"}, str(report)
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
    # Either of these would doubt the set.
    monkeypatch.setattr(Solution, "is_ill_conditioned", False)
    monkeypatch.setattr("icl_opt.certificates.row_sets.can_drift", lambda *_: False)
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
        return step._replace(solutions=StepProgram(step.solutions, w, []).minimized().solutions)

    monkeypatch.setattr(ideal, "advance", too_small)
    report = icl.verify(w, [cp.norm1(w - np.array([2, 5])), cp.square(w - 4)])
    assert report.checks["assumption-1"].status == "undecided"
    assert statuses(report, 1) == {"fails"}


def test_a_conflict_that_the_learner_misses(monkeypatch):
    def blind(current, domain, task):
        solutions, value, *_ = minimize_over(current, task)
        return Advance(solutions, value, value)

    monkeypatch.setattr(ideal, "advance", blind)
    w = cp.Variable(2)
    check = icl.verify(w, [cp.square(w[0] - 1), cp.square(w[0] - 1.001)]).checks["assumption-1"]
    assert check.status == "fails"
    assert "task 2" in check.reason and "1e-06" in check.reason


def adding(rules):
    class Form(icl.Learner):
        def compile(self, task):
            protected = [rule for record in self.past for rule in record.solutions.constraints()]
            return cp.Problem(cp.Minimize(task.loss), protected + rules)

    return Form


@pytest.mark.parametrize("size", [2, 3])
def test_a_small_fault_beside_a_large_unknown(size):
    w = cp.Variable(size)
    tasks = [cp.square(w[1] - 1), cp.square(w[0] - 1e9) + cp.square(w[1] - 2)]
    check = icl.verify(w, tasks, forms={"mine": icl.baselines.Sequential(w)}).checks["mine"]
    assert check.status == "fails"
    assert icl.Task(tasks[0]).value(check.witness) == pytest.approx(1)


@pytest.mark.parametrize("depth", [1e-5, 1e-6])
def test_a_form_that_lacks_one_corner(depth):
    w = cp.Variable(30)
    task = icl.Task(cp.sum(cp.pos(cp.abs(w) - 1)))
    forms = {"cut": adding([cp.sum(w) <= 30 - depth])(w), "whole": adding([cp.sum(w) <= 30])(w)}
    checks = icl.verify(w, [task], forms=forms).checks
    assert (checks["whole"].status, checks["whole"].tolerance) == ("holds", 1e-11)
    assert checks["cut"].status == "fails" and "too small" in checks["cut"].reason
    assert task.value(checks["cut"].witness) <= 1e-12
    assert checks["cut"].witness.sum() > 30 - depth / 2


@pytest.mark.parametrize("place", [0, 17, 29])
def test_a_form_that_is_off_in_one_of_thirty_directions(place):
    class Shifted(icl.Learner):
        def compile(self, task):
            return cp.Problem(cp.Minimize(cp.sum_squares(X @ (w - truth - shift))))

    random, w = np.random.default_rng(place), cp.Variable(40)
    X, truth = random.normal(size=(30, 40)), random.normal(size=40)
    shift, task = 1e-6 * X[place] / np.linalg.norm(X[place]), cp.sum_squares(X @ (w - truth))
    check = icl.verify(w, [task], forms={"mine": Shifted(w)}).checks["mine"]
    assert check.status == "fails"
    assert icl.Task(task).value(check.witness) == pytest.approx(np.sum((X @ shift) ** 2), rel=1e-5)


def test_a_face_rule_that_loses_a_corner_is_caught_by_the_conditions_alone(monkeypatch):
    w, conditions = cp.Variable(30), general.face_of

    def cut(solution, judge):
        face, center = conditions(solution, judge)[0], np.zeros(30)
        row = Rows.declared(np.ones((1, 30)), np.array([1e-3 - 30]))
        return face.with_blocks([*face.blocks, Block.inequalities(row)]), Anchor(
            center, center[:, None]
        )

    monkeypatch.setattr(general, "face_of", cut)
    monkeypatch.setattr(verdict, "check_face", lambda *_: 0.0)  # or it would catch the fault
    task = icl.Task(cp.sum(cp.pos(w - 1) + cp.pos(-w - 1)))
    report = icl.verify(w, [task])
    assert statuses(report, 1, 2, 4, 10) == {"fails"}, str(report)
    check = report.checks["proposition-1"]
    assert check.routes["optimality conditions"].status == "fails"
    assert task.value(check.witness) <= 1e-12 and check.witness.sum() > 30 - 1e-3


def test_the_conditions_call_no_face_rule(monkeypatch):
    w = cp.Variable(4)
    tasks = [
        cp.pos(cp.norm(w[:3]) - 1),
        cp.huber(w[0] + w[3]) + cp.abs(w[1]),
        cp.logistic(w[2]) - w[2] / 2,
    ]
    learner = icl.IdealLearner(w, domain=[w >= -2])
    run = ReferenceRun(learner, list(map(icl.Task, tasks)), np.random.default_rng(0))
    assert all(each.vector is not None for each in run.sets)
    for kind in (Kink, Smooth, SecondOrder, Huber):
        monkeypatch.setattr(kind, "face", None)
    findings = list(Conditions(run).of_each_task())
    assert len(findings) == 6 and max(finding.gap for finding in findings) < 1e-12


FACES = {
    "forgets an inequality": (Huber, lambda face: lambda *args: Face(face(*args).fixed)),
    "fixes too much": (Huber, lambda _: lambda self, z, *rest: Face(Pick(len(z)))),
    "fixes a shift": (LogSumExp, lambda _: lambda self, z, *rest: Face(Pick(len(z)))),
}


@pytest.mark.parametrize("fault", FACES)
def test_the_gradient_form_notices_a_broken_face_rule(fault, monkeypatch):
    kind, broken = FACES[fault]
    monkeypatch.setattr(kind, "face", broken(kind.face))
    # Any of these would catch the fault sooner.
    monkeypatch.setattr(verdict, "check_face", lambda *_: 0.0)
    monkeypatch.setattr(Solution, "is_ill_conditioned", False)
    monkeypatch.setattr("icl_opt.certificates.row_sets.can_drift", lambda *_: False)
    w = cp.Variable(3)
    loss = cp.huber(w[0] - 5) + cp.huber(w[0] + 5) + cp.square(w[1])
    if kind is LogSumExp:
        loss = cp.log_sum_exp(w) - np.array([0.2, 0.3, 0.5]) @ w
    routes = icl.verify(w, [loss]).checks["proposition-3"].routes
    assert routes["form='gradient'"].status == "fails", routes


def test_every_route_notices_some_wrong_set():
    w, tasks = squares()
    kinks, anchor = [cp.pos(part - 1) for part in w[:2]], cp.sum_squares(w - 3)
    names, noticed = set(), set()
    for right, wrong in (
        (tasks, [tasks[0], anchor]),
        (tasks, tasks[:1]),
        (kinks, [*kinks, anchor]),
    ):
        run = ReferenceRun(
            icl.IdealLearner(w), list(map(icl.Task, right)), np.random.default_rng(0)
        )
        other = icl.IdealLearner(w, on_conflict="ignore")
        other.learn_all(wrong)
        run.sets[1] = base.state_of(other).current
        for route in {route for own in Claims(run).routes.values() for route in own}:
            names.add(route.name)
            is_firm = route.take(run.space).status == "fails" or route.role is Role.ESSENTIAL
            noticed |= {route.name} if is_firm and route.check.status != "holds" else set()
    # That one is about the tasks, and fails in the test of a conflict that the learner misses.
    assert len(names) >= 13 and names - noticed == {"a common minimizer"}
