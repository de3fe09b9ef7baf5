import numpy as np
import pytest

from icl_opt.certificates.multipliers import lost_in_check
from icl_opt.certificates.state import State
from tests.solvers.build import array, at_most, equal, linear, program


def signal_to_noise(cost, load):
    """Of x − y ≤ 0, whose multiplier `load` is balanced by that of y = 0 and those of x's cost."""
    problem = program(*(linear([part, 0]) for part in cost), at_most([[1, -1]]), equal([[0, 1]]))
    ys = [*(np.ones(1) for _ in cost), array([load]), array([load])]
    return load / lost_in_check(State(problem, np.zeros(2)), ys)[len(cost)][0]


def test_faint_multipliers_cannot_vouch_for_each_other():
    assert signal_to_noise([1, -1], 2 * np.finfo(float).eps) == pytest.approx(1)


def test_a_faint_cost_does_vouch_for_them():
    assert signal_to_noise([-1e-20], 1e-20) > 1e15
