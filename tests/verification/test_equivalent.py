"""Two learners side by side."""

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt import baselines, families
from tests.variants import Minimax


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
def test_the_witness_is_in_one_set_and_not_in_the_other(scale):
    w = cp.Variable()
    tasks = [cp.abs(w), cp.abs(w - 2 * scale)]
    minimax, rehearsal = Minimax(w), baselines.Rehearsal(w)
    check = icl.equivalent(minimax, rehearsal, tasks)
    assert not check and check.status == "fails" and "after task 2" in check.reason
    # The sum is least on all of [0, 2], and the larger of the two at 1 alone.
    assert 0 <= check.witness / scale <= 2 and abs(check.witness / scale - 1) > 1e-3
    assert len(minimax.history) == len(rehearsal.history) == 2 and w.value is None


@pytest.mark.parametrize("count", [1, 2, 6])
@pytest.mark.parametrize("last", [5.0, 1.0])
def test_rounding_in_a_zero_entry_is_no_difference(last, count):
    X, truth = np.vander(np.linspace(0, last, 6), increasing=True), np.arange(6.0)
    w, y = cp.Variable(6), X @ truth
    tasks = [families.least_squares(w, X[rows], y[rows]) for rows in np.split(np.arange(6), count)]
    ideal, rehearsal = icl.IdealLearner(w), baselines.Rehearsal(w)
    check = icl.equivalent(ideal, rehearsal, tasks)
    for learner in (ideal, rehearsal):
        np.testing.assert_allclose(learner.point, truth, rtol=0, atol=1e-9)
    assert check.status == "holds", check.reason


def test_points_may_agree_where_sets_do_not():
    w = cp.Variable(2)
    tasks = [cp.square(w[0] - 1), cp.square(w[1] - 2)]
    on_points, on_sets = (
        icl.equivalent(baselines.Sequential(w), icl.IdealLearner(w), tasks, on=on)
        for on in ("point", "set")
    )
    assert on_points and on_points.tolerance <= 1e-8 and on_points.witness is None
    assert on_sets.status == "fails" and on_sets.witness[1] == pytest.approx(2)


def test_a_difference_at_an_early_step_is_not_forgotten():
    w = cp.Variable()
    tasks = [cp.pos(cp.abs(w) - 1), cp.abs(w)]
    check = icl.equivalent(icl.IdealLearner(w), icl.IdealLearner(w, domain=[w >= -0.999999]), tasks)
    assert check.status == "fails" and "after task 1" in check.reason
    assert -1 <= check.witness < -0.999999


@pytest.mark.slow
def test_errors_of_one_learner_and_of_both():
    w = cp.Variable()
    tasks = [cp.abs(w), cp.abs(w - 1)]
    strict, lax = (icl.IdealLearner(w, on_conflict=kind) for kind in ("raise", "ignore"))
    check = icl.equivalent(strict, lax, tasks)
    assert (check.status, check.gap) == ("fails", np.inf) and "only first raised" in check.reason
    assert icl.equivalent(Minimax(w), icl.IdealLearner(w), [cp.exp(w)]).status == "n/a"
    assert icl.equivalent(baselines.OGD(w), icl.IdealLearner(w), tasks).status == "n/a"


@pytest.mark.parametrize(
    ("family", "data", "dim"),
    [
        (families.absolute, [([[0, 0]], [-3]), ([[0, 0]], [-1])], 2),
        (families.least_squares, [([[0, 1], [1, 1]], [1, 1]), ([[0, 0]], [2])], 0),
        (families.least_squares, [([[1, 1], [1, 0], [0, 0]], [3, 0, 1])], 0),
        (
            families.squared_hinge,
            [([[0, 0]], [1]), ([[-1, 1], [-2, 0], [2, 0], [2, 0]], [1, 1, -1, 1])],
            1,
        ),
    ],
)
def test_minimax_is_ideal_where_rows_are_zero_or_on_a_kink(family, data, dim):
    w = cp.Variable(2)
    minimax = Minimax(w)
    assert icl.equivalent(minimax, icl.IdealLearner(w), [family(w, *own) for own in data])
    assert minimax.solutions.dim == dim


def test_bad_input():
    w, v = cp.Variable(2), cp.Variable(2)
    one, tasks = icl.IdealLearner(w), [cp.sum_squares(w)]
    for second, on in (
        (one, "set"),
        (icl.IdealLearner(v), "set"),
        (Minimax, "set"),
        (Minimax(w), 1),
    ):
        with pytest.raises(icl.TaskError, match="equivalent"):
            icl.equivalent(one, second, tasks, on=on)
    assert not one.history


def test_two_seconds_show_beside_a_unix_time():
    w = cp.Variable()
    tasks = [cp.abs(w - 1.7e9), cp.abs(w - 1.7e9 - 2)]
    for on in ("set", "point"):
        assert not icl.equivalent(icl.IdealLearner(w), baselines.Sequential(w), tasks, on=on)
    segment, point = (
        icl.argmin(cp.Problem(cp.Minimize(cp.pos(cp.abs(w - 1e9) - r)))) for r in (3e-3, 0)
    )
    assert point.issubset(segment) and not segment.issubset(point)
