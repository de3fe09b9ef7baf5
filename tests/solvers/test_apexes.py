"""Second-order cones that are not strictly complementary, with answers worked out by hand."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.certificates import check
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.tolerances import EPS
from tests import degenerate_cones, models, total_variation
from tests.solvers.build import tidy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_depot_on_a_customer_whose_weight_just_holds_it(unit):
    """At the first customer the others pull with the force (3, 4), whose length is its weight."""
    x, places = cp.Variable(2), unit * (np.array([[0, 0], [3, 0], [0, 4]]) + 1.0)
    loss = sum(weight * cp.norm(x - place) for weight, place in zip((5, 3, 4), places, strict=True))
    found = icl.argmin(cp.Problem(cp.Minimize(loss)))
    assert found.dim == 0
    assert_allclose(found.point, places[0], rtol=1e-12)
    assert_allclose(found.values, 25 * unit, rtol=1e-12)


def test_a_ray_that_stays_open_is_kept():
    """The loss is 0 on the whole ray of (3, 4), and the bound cuts it off at length 10."""
    x = cp.Variable(2)
    found = icl.argmin(cp.Problem(cp.Minimize(5 * cp.norm(x) - [3, 4] @ x), [x[0] <= 6]))
    assert found.dim == 1
    assert_allclose(found.bounds(x), [[0, 0], [6, 8]], atol=1e-9)


def test_any_monotone_ramp_fills_the_gap_in_an_edge():
    """Each row must rise by 1. That is all the variation just if the rows are equal."""
    image = cp.Variable((6, 7))
    rules = [image[:, :2] == 0, image[:, 5:] == 1]
    found = icl.argmin(cp.Problem(cp.Minimize(cp.tv(image)), rules))
    assert found.dim == 3
    assert_allclose(found.values, 5, rtol=1e-12)
    assert_allclose(found.bounds(image[3, 2:5]), [[0] * 3, [1] * 3], atol=1e-9)
    assert_allclose(found.bounds(image[0, 3] - image[5, 3]), 0, atol=1e-9)


@pytest.mark.parametrize("seed", [0, 31])
def test_inpainting_is_exact_and_no_worse_than_a_solver(seed):
    (goal,), rules = models.inpainting(seed=seed)
    plain = cp.Problem(cp.Minimize(goal), rules).solve("CLARABEL")
    found = icl.lexicographic([goal], rules)
    assert found.exact
    assert_allclose(found.values, plain, rtol=1e-7)
    assert_allclose(goal.value, found.values, rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "seed", "largest"),
    [("patch", 35, 12), ("patch", 102, 12), ("patch", 111, 12), ("drawing", 9, 13)],
)
def test_inpainting_agrees_with_a_reference_in_130_digits(kind, seed, largest):
    """In that reference, a change of the rows by 1e-16 moves the second image by up to 8e-10."""
    image, known = getattr(total_variation, kind)(seed, largest)
    found = icl.argmin(total_variation.problem(image, known))
    center, dim = total_variation.reference(image, known)
    assert found.dim == dim
    assert_allclose(found.project(center), center, rtol=0, atol=3e-9 * image.max())


def test_inpainting_beside_a_semidefinite_matrix():
    (goal,), rules = models.inpainting(seed=7)
    alone, X = icl.lexicographic([goal], rules), cp.Variable((2, 2), PSD=True)
    cost = cp.sum(cp.multiply(np.array([[2, 1], [1, 2]]), X))  # its least eigenvalue is 1
    found = icl.lexicographic([goal + cost], [*rules, cp.trace(X) == 1])
    assert found.exact and found.dim == alone.dim
    assert_allclose(found.values, alone.values[0] + 1, rtol=1e-13)


# In 195 a ray is unbounded beside a short one. In 4106 all the terms of a cone are 0.
@pytest.mark.parametrize("seed", [4, 5, 9, 13, 15, 16, 17, 19, 195, 4106])
def test_planted_cones_at_and_just_off_their_apexes(seed):
    problem, x, dim = degenerate_cones.planted(seed)
    found = icl.argmin(problem)
    assert found.dim == dim
    assert_allclose(found.project(1.0 * x), x, rtol=0, atol=1e-10)


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
@pytest.mark.parametrize("seed", [372, 1049])
def test_a_ray_that_is_shorter_than_the_error_of_the_point_is_not_lost(seed):
    problem, x, dim = degenerate_cones.planted(seed)
    found = icl.argmin(problem)
    assert found.dim in (dim, None)
    assert found.contains(1.0 * x)


@pytest.mark.parametrize("tilt", [1e-9, 1e-13])
def test_a_ray_that_rounding_turns_onto_an_axis_keeps_its_point(tilt):
    """The rows a = s and b = 0·s hold (a, b) on a ray, whose second entry is known to `tilt`."""
    main, sizes = np.array([[1.0, 0, -1], [0, 1, 0]]), np.array([[1, 0, 1], [0, 1, tilt / EPS]])
    ray = Program(2, 1).with_blocks([Block.equations(Rows(main, np.zeros(2), 1, 0.0, sizes))])
    short, point, dim = tidy(ray, np.array([1.0, tilt, 1.0]))
    assert (short.extra, dim) == (0, 1)
    assert check.infeasibility(short, point) <= check.ROUNDING
    assert check.infeasibility(short, point * [1, 1e3]) > check.ROUNDING
