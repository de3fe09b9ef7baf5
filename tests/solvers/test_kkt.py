"""Each way to solve H dx + Aᵀ dy = −g and A dx = r gives the same step, and the same rays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt.geometry.rows import Pick
from icl_opt.solvers import kkt
from icl_opt.solvers.kkt.dense import DenseSystem
from icl_opt.solvers.kkt.sparse import SparseSystem
from icl_opt.tolerances import EPS
from tests.solvers.build import array, rows

SYSTEMS = {
    "dense": lambda hessian, A: DenseSystem(hessian, A, np.abs(A), 0.0),
    "sparse": SparseSystem,
    "bounds": lambda hessian, A: kkt.factor(hessian, A, np.abs(A), np.ones(len(A), bool), 0.0),
}


@pytest.fixture(params=SYSTEMS)
def solve(request):
    def run(root, A, g, r):
        """The step for H = rootᵀ root."""
        A, g, r = array(A), array(g), array(r)
        hessian = kkt.Hessian([(Pick(len(root)), rows(root))], len(g))
        g_columns, r_columns = (np.column_stack([v, EPS * v]) for v in (g, r))
        right = kkt.Right(g_columns, r_columns, g, EPS * np.abs(g), EPS * np.abs(r))
        step = SYSTEMS[request.param](hessian, A).solve(right)
        return step._replace(dx=step.dx[:, 0], dy=step.dy[:, 0])

    return run


def assert_along(vector, expected):
    expected = array(expected)
    assert_allclose(vector / np.abs(vector).max(), expected / np.abs(expected).max(), atol=1e-9)


def test_a_planted_step(solve):
    random = np.random.default_rng(0)
    root, A = random.normal(size=(5, 6)), random.normal(size=(3, 6))
    A[0] = [0, 0, 3, 0, 0, 0]
    dx, dy = random.normal(size=6), random.normal(size=3)
    step = solve(root, A, -root.T @ root @ dx - A.T @ dy, A @ dx)
    assert_allclose(step.dx, dx, atol=1e-11)
    assert_allclose(step.dy, dy, atol=1e-11)
    assert step.descent is None and step.farkas is None and not step.null.any()


def test_dependent_rows_that_agree(solve):
    A = array([[1, 0, 0], [0, 1, 1], [1, 1, 1]])
    step = solve(np.eye(3), A, [0, 0, 0], [1, 4, 5])
    assert_allclose(step.dx, [1, 2, 2], atol=1e-11)
    assert_allclose(A.T @ step.dy, [-1, -2, -2], atol=1e-11)
    assert step.farkas is None


def test_dependent_rows_that_disagree_give_a_farkas_ray(solve):
    step = solve(np.eye(3), [[1, 0, 0], [0, 1, 1], [1, 1, 1]], [0, 0, 0], [1, 4, 6])
    assert_along(step.farkas, [1, 1, -1])
    assert step.descent is None


def test_a_singular_hessian_gives_a_null_vector(solve):
    step = solve([[0, 1, 1]], [[2, 0, 0]], [1, -3, -3], [4])
    assert_allclose([step.dx[0], step.dx[1] + step.dx[2], *step.dy], [2, 3, -0.5], atol=1e-11)
    assert_along(step.null * step.null[1], [0, 1, -1])
    assert step.descent is None


def test_a_gradient_along_the_null_vector_gives_a_descent_ray(solve):
    step = solve([[0, 1, 1]], [[2, 0, 0]], [1, -3, -2], [4])
    assert_along(step.descent, [0, 1, -1])
    assert step.farkas is None


def test_both_rays_at_once(solve):
    step = solve([[0, 1, 1]], [[2, 0, 0], [1, 0, 0]], [1, -3, -2], [4, 3])
    assert_along(step.descent, [0, 1, -1])
    assert_along(step.farkas, [1, -2])
