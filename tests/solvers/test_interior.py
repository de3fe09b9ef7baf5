import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt import InfeasibleError
from icl_opt.certificates import check
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.program import Constraints
from icl_opt.solvers.faces.feasibility import feasible_point
from icl_opt.solvers.faces.interior import relative_interior
from tests.solvers.build import Vertex, array, at_most, ball, equal, program


def reduced(*blocks):
    """The dimension, the constraints by kind, and an interior point."""
    judge = Judge()
    found, anchor, _ = relative_interior(program(*blocks), None, None, judge)
    assert not judge.verdict() and check.is_interior(found, anchor.x)
    parts = Constraints.of(found)
    main = mx.dense(parts.equations.main)
    return found.width - (np.linalg.matrix_rank(main) if len(main) else 0), parts, anchor.x


@pytest.mark.parametrize("width", [1e-20, 1, 1e20])
def test_a_triangle_of_any_size_has_an_interior(width):
    dim, parts, x = reduced(at_most([[-1, 0], [0, -1], [1, 1]], [0, 0, width]))
    assert (dim, len(parts.inequalities)) == (2, 3)
    assert x.min() > 0 and x.sum() < width


def test_a_cycle_of_inequalities_is_a_set_of_equations():
    """x ≤ y ≤ z ≤ x, and 0 ≤ x ≤ 1."""
    cycle = at_most([[1, -1, 0], [0, 1, -1], [-1, 0, 1]])
    dim, parts, x = reduced(cycle, at_most([[-1, 0, 0], [1, 0, 0]], [0, 1]))
    assert (dim, len(parts.inequalities)) == (1, 2)
    assert 0 < x[0] < 1 and x == pytest.approx(x[0])


def test_an_inequality_that_the_equations_settle_is_dropped():
    dim, parts, _ = reduced(equal([[1, 1]], 1), at_most([[2, 2]], 5))
    assert (dim, len(parts.inequalities)) == (1, 0)


def test_a_half_plane_that_cuts_a_disk_leaves_it_curved():
    dim, parts, x = reduced(ball([0, 0], 5), at_most([[-3, -4]], -24))
    assert (dim, len(parts.curved)) == (2, 1)
    assert np.linalg.norm(x) < 5 and x @ [3, 4] > 24


def test_a_half_plane_that_touches_a_disk_leaves_a_point():
    dim, parts, x = reduced(ball([0, 0], 5), at_most([[-3, -4]], -25))
    assert (dim, parts.curved) == (0, [])
    assert_allclose(x[:2], [3, 4], rtol=1e-12)


@pytest.mark.parametrize(
    "blocks",
    [
        [equal([[1, 1], [1, 1]], [1, 2])],
        [at_most([[1, 1], [-1, 0], [0, -1]], [2 - 1e-9, -1, -1])],
        [ball([0, 0], 1), ball([3, 0], 1)],
    ],
    ids=["equations", "inequalities", "disks"],
)
def test_an_empty_set_is_refused(blocks):
    with pytest.raises(InfeasibleError):
        reduced(*blocks)


@pytest.mark.parametrize("seed", range(3))
def test_a_feasible_point_in_any_units(seed):
    vertex = Vertex(decades=9, seed=seed)
    x = feasible_point(program(vertex.limits), vertex.point([7, 9]), None).x * vertex.down
    assert np.all(array([[1, 2], [3, 1], [1, 1]]) @ x <= array([4, 6, 5]) + 1e-12)
