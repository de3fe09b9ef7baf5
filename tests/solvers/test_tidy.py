from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal

from icl_opt.atoms import SecondOrder
from icl_opt.certificates.elimination import without_caps, without_radii
from icl_opt.geometry import matrices as mx
from icl_opt.program import Block, Constraints
from tests.solvers.build import at_most, equal, program, rows, tidy


def tidied(x, *blocks, extra=0):
    found, point, dim = tidy(program(*blocks, extra=extra), x)
    assert_array_equal(point[: found.size], x[: found.size])
    parts = Constraints.of(found)
    return dim, len(parts.equations), len(parts.inequalities), found.extra


def test_many_copies_of_an_equation_become_one():
    copies = np.arange(1.0, 8.0)
    assert tidied([1, 0, 0], equal(np.outer(copies, [1, 2, 3]), copies)) == (2, 1, 0, 0)


def test_declared_equations_stay_beside_computed_ones_that_imply_them():
    declared = [[1, 1, 0], [1, 1 + 2.0**-26, 0]]
    computed = replace(rows([[1, 0, 0], [0, 1, 0], [1, -1, 0]]), noise=np.full(3, 1e-7))
    found, _, dim = tidy(program(equal(declared), Block.equations(computed)), [0, 0, 1])
    assert dim == 1
    assert_array_equal(mx.dense(Constraints.of(found).equations.main)[:2], declared)


def test_a_single_point_needs_no_inequalities():
    assert tidied([1, 2], equal(np.eye(2), [1, 2]), at_most([[1, 1]], 5)) == (0, 2, 0, 0)


def test_an_extra_coordinate_that_can_always_be_met_goes():
    above = at_most([[1, 0, -1], [-1, 0, -1]])
    assert tidied([0, 0, 1], above, extra=1) == (2, 0, 0, 0)
    assert tidied([0, 0, 0], equal([[1, 1, -1]]), extra=1) == (2, 0, 0, 0)


def test_the_dimension_is_that_of_the_projection():
    """The ray (u, 2u) with u ≥ 0."""
    ray = equal([[1, 0, -1], [0, 1, -2]]), at_most([[0, 0, -1]])
    assert tidied([1, 2, 1], *ray, extra=1) == (1, 2, 1, 1)


def test_a_cap_on_an_extra_coordinate_passes_to_what_that_bounds():
    capped = at_most([[1, 0, -1], [-1, 1, -2], [0, 0, 2]], [0, 1, 6])
    (block,) = without_caps(program(capped, extra=1)).blocks
    assert_array_equal(mx.dense(block.rows.main), [[1, 0, 0], [-1, 1, 0]])
    assert_array_equal(block.rows.shift, [-3, -7])


def test_an_extra_coordinate_with_two_caps_keeps_them():
    capped = program(at_most([[1, -1], [0, 1], [1, 1]], [0, 3, 4]), extra=1)
    assert without_caps(capped) is capped


CONE = Block(SecondOrder(3), rows([[0, 0, 1], [1, 0, 0], [0, 1, 0]]))


def test_a_bound_on_a_norm_becomes_its_radius():
    (block,) = without_radii(program(CONE, at_most([[0, 0, 2]], 6), extra=1)).blocks
    assert_array_equal(mx.dense(block.rows.main), [[0, 0, 0], [1, 0, 0], [0, 1, 0]])
    assert_array_equal(block.rows.shift, [3, 0, 0])


def test_a_norm_with_two_bounds_keeps_them():
    bounds = at_most([[0, 0, 2], [1, 0, 1]], 6)
    found = Constraints.of(without_radii(program(CONE, bounds, extra=1)))
    assert_array_equal(mx.dense(found.inequalities.main), bounds.rows.main)
    assert_array_equal(mx.dense(found.curved[0].rows.main), CONE.rows.main)
