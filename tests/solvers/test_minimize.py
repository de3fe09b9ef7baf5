from dataclasses import replace

import numpy as np
import pytest

from icl_opt.certificates import check
from icl_opt.solvers.regions.operations import restrict
from icl_opt.solvers.regions.region import whole_space
from icl_opt.solvers.whole_set import minimize
from tests.solvers.build import at_most, linear, program, squares


@pytest.mark.parametrize("sign", [1, -1])
def test_the_point_of_a_doubted_set_meets_its_inequalities(sign):
    """(x + y − 200)² is 0 on a line, of which bounds on x keep a short piece."""
    doubted = replace(whole_space(2), doubts=("a close call",))
    region = restrict(doubted, program(at_most([[sign, 0], [-sign, 0]], [6, -5])), None)
    found = minimize(region, program(squares([[1, 1]], 200)), None)
    assert 5 <= sign * found.point[0] <= 6 and found.point.sum() == pytest.approx(200)


def test_a_face_that_was_read_too_large_is_not_called_exact(monkeypatch):
    def every_feasible_point(solution, judge):
        return solution.program.with_blocks(solution.program.constraints), solution.anchor

    monkeypatch.setattr("icl_opt.solvers.routes.general.face_of", every_feasible_point)
    box = at_most([[1, 0], [0, 1], [-1, 0], [0, -1]], [2, 2, -1, -1])
    found = minimize(whole_space(2), program(linear([1, 0]), box), None)
    assert "no minimizer" in found.region.doubts[0] and found.point[0] == 1
    assert check.infeasibility(found.region.program, np.array([1, 1.5])) == 0
    assert check.infeasibility(found.region.program, np.array([1.001, 1.5])) > 1e-4
