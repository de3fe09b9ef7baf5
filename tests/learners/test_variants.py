import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl


class Minimax(icl.Learner):
    def compile(self, task):
        worst = task.loss - self.optimum(task)
        for record in self.past:
            worst = cp.maximum(worst, record.task.loss - record.optimum)
        return cp.Problem(cp.Minimize(worst), self.domain)


def variant(program, base=icl.Learner):
    """The learner whose step, once there is a past, is `program(task, past)`."""

    class Variant(base):
        def compile(self, task):
            return program(task, self.past) if self.past else cp.Problem(cp.Minimize(task.loss))

    return Variant


def test_the_worst_excess_is_least_at_the_centre_of_the_smallest_circle():
    w = cp.Variable(2)
    learner = Minimax(w)
    for offset, centre in enumerate([[0, 0], [6, 0], [0, 8]]):
        step = learner.learn(cp.sum_squares(w - np.array(centre)) + offset)
    assert_allclose(learner.point, [3, 4], atol=1e-7)
    assert_allclose([step.value, step.optimum], [27, 2], atol=1e-6)
    assert step.conflict
    assert_allclose([record.point for record in learner.past[:2]], [[0, 0], [3, 0]], atol=1e-12)


def test_a_variant_has_all_its_minimizers_within_the_domain():
    w = cp.Variable(2)
    learner = Minimax(w, domain=[w[1] >= 1, w[1] <= 7])
    learner.learn_all([cp.abs(w[0]), cp.abs(w[0] - 4)])
    assert_allclose(learner.solutions.bounds(w), [[2, 1], [2, 7]])
    assert [step.dim for step in learner.history] == [1, 1]


@pytest.mark.parametrize(("price", "point", "multiplier"), [(1.0, 2.5, 1), (9.0, 1, 4)])
def test_slack_is_bought_while_it_is_worth_its_price(price, point, multiplier):
    def program(task, past):
        bought = cp.Variable(nonneg=True)
        rule = past[0].task.loss <= past[0].optimum + 1 + bought
        return cp.Problem(cp.Minimize(task.loss + price * bought), [rule])

    w = cp.Variable()
    learner = variant(program)(w)
    step = learner.learn_all([cp.square(w), cp.square(w - 5)])[-1]
    assert_allclose([learner.point, *step.multipliers], [point, multiplier])
    assert_allclose(step.value, (5 - point) ** 2)


@pytest.mark.parametrize("base", [icl.Learner, icl.RelaxedLearner])
def test_a_bound_on_the_worst_samples(base):
    def program(task, past):
        return cp.Problem(cp.Minimize(task.loss), [cp.cvar(past[0].task.losses, 0.5) <= 26])

    w = cp.Variable(1)
    learner = variant(program, base)(w, *([] if base is icl.Learner else [1.0]))
    learner.learn(icl.families.least_squares(w, np.ones((4, 1)), [0, 2, 4, 6]))
    step = learner.learn(cp.sum_squares(w - 16))
    assert_allclose([*learner.point, *step.multipliers], [6, 2])  # (6² + 4²) / 2 = 26


@pytest.mark.parametrize(
    ("program", "error"),
    [
        (lambda task, _: cp.Problem(cp.Minimize(0), [task.loss <= -1]), icl.InfeasibleError),
        (lambda task, _: cp.Problem(cp.Maximize(task.loss)), icl.TaskError),
        (lambda task, _: task.loss, icl.TaskError),
    ],
)
def test_a_failed_step_is_named_and_rolled_back(program, error):
    w = cp.Variable()
    learner = variant(program)(w)
    learner.learn(cp.square(w - 2))
    with pytest.raises(error, match="task 2"):
        learner.learn(cp.square(w))
    assert len(learner.history) == len(learner.past) == 1
    assert_allclose([w.value, learner.point], 2)


def test_compare_takes_a_variant():
    w = cp.Variable()
    result = icl.compare({"mine": Minimax(w)}, [cp.square(w), cp.square(w - 4)])["mine"]
    assert_allclose(result.scores, [[0, 16], [4, 4]], atol=1e-10)


def test_verify_tells_a_true_conjecture_from_a_false_one():
    w = cp.Variable(3)
    forgetful = variant(lambda task, _: cp.Problem(cp.Minimize(task.loss)))
    tasks = [cp.abs(w[0] - 1), cp.abs(w[0] + w[1])]
    checks = icl.verify(w, tasks, forms={"true": Minimax(w), "false": forgetful(w)}).checks
    assert (checks["true"].status, checks["false"].status) == ("holds", "fails")
