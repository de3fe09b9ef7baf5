"""A robot's stack of tasks near a singular pose: nearly dependent, degenerate, and planted.

The unknowns are 100 joint velocities. All data are dyadic fractions, so the plant is exact.
"""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl

JOINTS = 100
SIGMA = 2.0**-26  # 1.5e-8


class Robot:
    def __init__(self, seed, penalty):
        rng = np.random.default_rng(seed)
        self.q = q = cp.Variable(JOINTS)
        self.truth = truth = rng.integers(-6, 7, JOINTS) / 8
        saturated = rng.choice(JOINTS, 10, replace=False)  # at a limit, with no multiplier
        truth[saturated] = rng.choice([-1, 1], 10)
        rows = rng.integers(-2, 3, (72, JOINTS)) * (rng.random((72, JOINTS)) < 0.4) / 8
        # Independent rows leave each set room to move off the limits, so ranks give dimensions.
        assert np.linalg.svd(np.vstack([rows, np.eye(JOINTS)[saturated]]))[1][-1] > 0.03
        contacts, balance, left, right, gaze, obstacles = np.split(rows, 6)

        def error(J):
            return J @ q - J @ truth

        def near(new, old):
            return np.vstack([old[:3] + SIGMA * new[:3], new[3:]])

        left_hand, right_hand = near(left, contacts), near(right, balance)
        self.stacked = np.vstack([contacts, balance, left_hand, right_hand])
        self.domain = [q >= -1, q <= 1, error(np.vstack([contacts, contacts[:4]])) == 0]
        pull = rng.integers(-2, 3, 60) / 4 @ rows[:60]  # normal to all that is fixed by then
        # Each level, with its least value and the dimension that it leaves.
        self.levels = [
            # Twelve inequalities whose sum is opposed by a thirteenth are twelve equations.
            (cp.sum(cp.pos(error(np.vstack([balance, -balance.sum(0)])))), 0, 76),
            (cp.sum_squares(cp.pos(error(obstacles) - np.arange(12) % 2 / 4)), 0, 76),
            (penalty(error(left_hand)), 0, 64),
            (penalty(error(np.vstack([right_hand, right_hand[-2:], contacts[-2:]]))), 0, 52),
            (penalty(error(gaze)) + penalty(error(balance[-4:]) - 1), 4, 40),
            (cp.sum_squares(q - truth - pull), pull @ pull, 0),
        ]


@pytest.mark.parametrize(("seed", "penalty"), [(0, cp.sum_squares), (1, cp.norm1)])
@pytest.mark.slow
def test_level_by_level(seed, penalty):
    robot = Robot(seed, penalty)
    assert 1e-9 < np.linalg.svd(robot.stacked)[1][-1] < 2e-8
    learner = icl.IdealLearner(robot.q, domain=robot.domain, on_conflict="ignore")
    for number, (loss, value, dim) in enumerate(robot.levels):
        step = learner.learn(loss)
        assert (step.exact, step.dim, step.conflict) == (True, dim, number >= 4)
        assert step.value == pytest.approx(value, rel=1e-5, abs=1e-10)
    assert_allclose(learner.point, robot.truth, atol=1e-5)


@pytest.mark.parametrize(("seed", "penalty"), [(2, cp.sum_squares), (3, cp.norm1)])
@pytest.mark.slow
def test_all_levels_at_once(seed, penalty):
    robot = Robot(seed, penalty)
    losses, values, _ = zip(*robot.levels, strict=True)
    found = icl.lexicographic(list(losses), robot.domain)
    assert found.exact and found.dim == 0
    assert_allclose(found.values, values, rtol=1e-5, atol=1e-10)
    assert_allclose(found.point, robot.truth, atol=1e-5)
    assert np.abs(found.point).max() <= 1 + 1e-12
    assert_allclose(robot.stacked @ (found.point - robot.truth), 0, atol=1e-11)
