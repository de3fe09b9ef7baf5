"""What a step knows: duals by label, its own variables, and multipliers that follow the task."""

import json

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import baselines
from icl_opt import families as F

GOAL = np.array([3.0, 4.0])


def variant(rules, **options):
    """A learner over two unknowns whose constraints are `rules(learner)`."""

    class Variant(icl.Learner):
        def compile(self, task):
            return cp.Problem(cp.Minimize(task.loss), [*rules(self), *self.domain])

    return Variant(cp.Variable(2, name="w"), **options)


def two_steps(learner):
    learner.learn(icl.Task(cp.sum_squares(learner.w) + 5, name="first"))
    return learner.learn(cp.sum_squares(learner.w - GOAL))


def bounds(learner):
    return [record.task.loss - record.optimum <= 1 for record in learner.past]


@pytest.mark.parametrize(
    "rules, multipliers",
    [
        (bounds, (4,)),
        (lambda own: [cp.norm(own.w) <= 9, own.w >= -7, *bounds(own)], (4,)),
        (lambda own: [cp.norm(own.w) <= 0.5, *bounds(own)], (0,)),
        (lambda own: [cp.norm(own.w - own.point) <= 1], None),
        (lambda own: [(cp.norm(own.w) <= 1).set_label("first")], (8,)),
        (lambda own: [own.w <= [np.inf, 9], *bounds(own)], (4,)),
    ],
)
def test_multipliers_follow_the_task(rules, multipliers):
    assert two_steps(variant(rules)).multipliers == (multipliers and pytest.approx(multipliers))


def test_multipliers_in_any_order_and_beside_a_protected_task():
    def rules(own):
        exactly = own.past[0].solutions.constraints() if own.past else []
        return [*(record.task.loss <= 1 for record in own.past[:0:-1]), *exactly]

    learner = variant(rules)
    w = learner.w
    learner.learn_all([cp.square(w[0]), cp.square(w[1]), cp.square(w[1] / 9)])
    assert learner.learn(cp.sum_squares(w - GOAL)).multipliers == pytest.approx((0, 3, 0))


def test_duals_are_cvxpys():
    def rules(own):
        S = cp.Variable((2, 2), symmetric=True, name="S")
        found = {
            "box": own.w <= [9, 1],
            "link": cp.diag(S) == own.w,
            "corner": S[0, 1] >= 1.9,
            "cone": S >> 0,
            "ball": cp.SOC(cp.Constant(9), own.w),
        }
        return [rule.set_label(label) for label, rule in found.items()]

    learner = variant(rules)
    task = cp.sum_squares(learner.w - GOAL)
    problem, step = learner.compile(task), learner.learn(task)
    problem.solve(cp.CLARABEL)
    assert list(step.duals) == [rule.label for rule in problem.constraints]
    for rule in problem.constraints[:4]:
        assert np.shape(step.duals[rule.label]) == rule.shape
        assert_allclose(step.duals[rule.label], rule.dual_value, atol=1e-3)
    assert_allclose(step.variables["S"], [[3.61, 1.9], [1.9, 1]], atol=1e-7)
    assert len(step.duals["ball"]) == 2 and json.dumps(step.to_dict())


@pytest.mark.parametrize(
    "make",
    [
        icl.IdealLearner,
        lambda w, **options: icl.RelaxedLearner(w, 1, **options),
        baselines.Sequential,
        baselines.Rehearsal,
        baselines.GEM,
    ],
)
def test_the_labels_of_a_domain_and_of_a_task(make, tmp_path):
    w, u = cp.Variable(2), cp.Variable(name="u")
    make(w, domain=[(w[0] <= 1).set_label("cap")]).save(tmp_path / "state")
    rules = [(u == w[1] - 4).set_label("gap"), (u <= -1).set_label("least")]
    task = icl.Task(cp.square(w[0] - 3) + cp.square(u), constraints=rules, local=[u])
    step = icl.load(tmp_path / "state", w).learn(task)
    assert step.duals == pytest.approx({"gap": 0, "least": 2, "cap": 4})
    assert step.variables == pytest.approx({"u": -1})


def test_bounds_have_the_names_of_their_tasks():
    w = cp.Variable(2)
    assert two_steps(icl.RelaxedLearner(w, 1)).duals == pytest.approx({"first": 4})
    limits = [(icl.Task(w[0], name="left"), 1), (cp.norm1(w), 9)]
    result = icl.constrained(
        w, cp.sum_squares(w - GOAL), limits, domain=[(w <= 2).set_label("box")]
    )
    assert list(result.duals) == ["left", "box"] and result.duals["left"] == pytest.approx(4)
    assert_allclose(result.duals["box"], [0, 4], atol=1e-12)


class Worst(icl.Learner):
    def compile(self, task):
        t = cp.Variable(name="t")
        losses = cp.hstack([*(record.task.loss for record in self.past), task.loss])
        return cp.Problem(cp.Minimize(t), [(losses <= t).set_label("worst")])

    def remember(self, records):
        self.seen = records[-1].step.variables["t"]
        if records[-1].step.name == "bad":
            raise RuntimeError
        return [record.replace(task=record.task) for record in records]


def test_a_variant_sees_its_step_and_keeps_it(tmp_path):
    x = cp.Variable()
    learner = Worst(x)
    learner.learn_all([cp.square(x), 4 * cp.square(x - 3)])
    with pytest.raises(RuntimeError):
        learner.learn(icl.Task(cp.square(x - 30), name="bad"))
    learner.save(tmp_path / "state")
    for each in (learner, icl.load(tmp_path / "state", into=Worst(x))):
        assert [record.step for record in each.past] == each.history and each.seen == pytest.approx(
            4
        )
        for step in (each.history[-1], each.past[-1].step):
            assert step.variables == pytest.approx({"t": 4})
            assert_allclose(step.duals["worst"], [2 / 3, 1 / 3])


@pytest.mark.parametrize(
    "make",
    [
        icl.IdealLearner,
        lambda w: icl.RelaxedLearner(w, 1e-12, memory=6, seed=0),
        lambda w: baselines.Rehearsal(w, memory=6, seed=0),
    ],
)
def test_a_family_with_an_intercept_for_each_task(make):
    rng, w, b = np.random.default_rng(0), cp.Variable(2), cp.Variable(name="b")
    learner = make(w)
    for offset in (5, -1, 2):
        X = rng.normal(size=(10, 2))
        task = F.least_squares(w, X, X @ GOAL + offset, intercept=b, local=[b])
        assert task.samples == 10 and task.subset([0, 1]).local == [b] and len(task.data) == 2
        assert learner.learn(task).variables == pytest.approx({"b": offset}, abs=1e-4)
    assert_allclose(learner.point, GOAL, atol=1e-4)
