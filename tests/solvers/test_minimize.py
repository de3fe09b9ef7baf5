from dataclasses import replace

import pytest

from icl_opt.solvers.minimize import minimize
from icl_opt.solvers.operations import restrict
from icl_opt.solvers.region import whole_space
from tests.solvers.build import at_most, program, squares


@pytest.mark.parametrize("sign", [1, -1])
def test_the_point_of_a_doubted_set_meets_its_inequalities(sign):
    """(x + y − 200)² is 0 on a line, of which bounds on x keep a short piece."""
    doubted = replace(whole_space(2), doubts=("a close call",))
    region = restrict(doubted, program(at_most([[sign, 0], [-sign, 0]], [6, -5])), None)
    found = minimize(region, program(squares([[1, 1]], 200)), None)
    assert 5 <= sign * found.point[0] <= 6 and found.point.sum() == pytest.approx(200)
