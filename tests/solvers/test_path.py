"""The central path's end, on programs that are not strictly complementary, solved by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt.atoms import SecondOrder, Semidefinite
from icl_opt.certificates import check
from icl_opt.program import Block, Program
from icl_opt.solvers.engines import backend
from icl_opt.solvers.refinement.path.follow import path_ends
from icl_opt.solvers.refinement.path.pairs import pairs_near
from icl_opt.tolerances import SOLVER
from tests.solvers.build import absolute, at_most, equal, linear, rows, squares


def end_of(width, *blocks):
    """A solver's point, and the first end of the path from there that passes the check."""
    program = Program(width).with_blocks(blocks)
    guess = backend.by_cvxpy(program, "CLARABEL", SOLVER)
    with np.errstate(all="ignore"):
        ends = path_ends(program, guess)
        passed = (end for end in ends if check.optimality(program, *end[:2]) <= check.ROUNDING)
        return guess.x, next(passed).x


def shrunk(size, center):
    """‖x − c‖ + ‖x − c − u/2‖² for a unit vector u, over (t, x). The square's pull is just 1."""
    pull = np.ones(size) / np.sqrt(size)
    cone = Block(SecondOrder(size + 1), rows(np.eye(size + 1), [0, *[center] * size]))
    return cone, linear(np.eye(size + 1)[0]), squares(np.eye(size + 1)[1:], center + pull / 2)


@pytest.mark.parametrize("center", [0.0, 1.0])
@pytest.mark.parametrize("size", [1, 4, 256])
def test_a_norm_that_just_holds_its_argument_at_zero(size, center):
    rough, x = end_of(size + 1, *shrunk(size, center))
    assert np.abs(rough[1:] - center).max() > 1e-9
    assert_allclose(x, [0, *[center] * size], rtol=0, atol=1e-13 * center)


def test_kinks_and_equations_go_along():
    """Beside such a norm: (a − 1)² under a ≤ 1, 2|b − 1| + (b − 2)², and c = 3 with a cost."""
    cone, _, _ = shrunk(1, 1.0)
    unit = np.eye(5)
    blocks = [
        Block(cone.atom, rows(unit[:2], [0, 1])),
        linear([1, 0, 0, 0, 7]),
        squares(unit[1:4], [1.5, 1, 2]),
        at_most(unit[2:3], 1),
        absolute(2 * unit[3:4], 2),
        equal(2 * unit[4:], 6),
    ]
    assert_allclose(end_of(5, *blocks)[1], [0, 1, 1, 1, 3], rtol=0, atol=1e-13)


def test_a_matrix_goes_along():
    """The least a with [[a, 2], [2, 1]] ⪰ 0 is 4."""
    unit, entries = np.eye(3), np.outer([1, 0, 0, 0], [0, 0, 1])
    blocks = [
        Block(SecondOrder(2), rows(unit[:2], [0, 1])),
        Block(Semidefinite(4), rows(entries, [0, -2, -2, -1])),
        linear([1, 0, 1]),
        squares(unit[1:2], 1.5),
    ]
    assert_allclose(end_of(3, *blocks)[1], [0, 1, 4], rtol=0, atol=1e-13)


def test_a_pair_keeps_a_gap_far_below_the_rounding_of_its_entries():
    """(5, 3, 4) and (5, −3, −4) are on the edge, and each is raised by 1e-24 / 10."""
    z = np.array([5.0, 3, 4])
    (pairs,) = pairs_near(SecondOrder(3), z, z * [-1, 1, 1], 1e-24)
    for _ in range(5):
        pairs = pairs.moved(pairs.s, pairs.v)
    assert_allclose([pairs.slack, pairs.dual], [z, z * [1, -1, -1]], rtol=1e-14)
    assert_allclose([pairs.s, pairs.v], [[[1e-12, 0, 0]]] * 2, rtol=0, atol=2e-14)
