"""Each way to solve H dx + Aᵀ dy = −g and A dx = r gives the same step, and the same rays."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from icl_opt.atoms import Norm
from icl_opt.geometry.rows import Pick, Rows
from icl_opt.solvers import kkt
from icl_opt.solvers.kkt.basic import BasicSystem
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


def test_a_basis_gives_the_step_and_the_rays_of_a_system_with_no_hessian():
    def step(A, g, r):
        g, r = np.outer(g, [1.0, 0.0]), np.outer(r, [1.0, 0.0])
        right = kkt.Right(g, r, g[:, 0], 0 * g[:, 0], 0 * r[:, 0])
        return BasicSystem(array(A)).solve(right)

    vertex = step([[1, 2], [3, 1]], [-1, -1], [4, 6])
    assert_allclose([vertex.dx[:, 0], vertex.dy[:, 0]], [[1.6, 1.2], [0.4, 0.2]])
    assert vertex.descent is None and vertex.farkas is None
    descent = step([[1, 1]], [1, 0], [0]).descent
    assert_allclose(descent / descent[1], [-1, 1])
    assert descent[1] > 0
    farkas = step([[1, 1], [2, 2]], [0, 0], [1, 1]).farkas
    assert_allclose(farkas / farkas[1], [-2, 1])
    assert farkas[1] > 0


def test_rounding_goes_to_the_rows_whose_terms_are_large():
    A, truth = array([[1, 1], [1, 0], [0, 1]]), array([1e8, 1e-3])
    rough = truth + np.array([0, 1e-8])
    values = kkt.shared(A, A @ (rough - truth), A @ truth, rough)
    assert_allclose(values, truth, rtol=1e-15)


def test_roundings_that_add_up_over_many_rows_are_no_contradiction():
    """Each of 2,000 unknowns is off by one noise, and a last row holds their sum."""
    A = sp.vstack([sp.eye_array(2000), np.ones((1, 2000))], format="csr")
    noise, zeros = np.full(2001, EPS), np.zeros((2000, 2))

    def farkas(miss):
        r = np.column_stack([np.append(noise[1:], -miss), 0 * noise])
        return BasicSystem(A).solve(kkt.Right(zeros, r, zeros[:, 0], zeros[:, 0], noise)).farkas

    assert farkas(0.0) is None
    assert_along(farkas(1e-9), np.append(-np.ones(2000), 1))


def test_long_rows_that_depend_on_one_another_share_their_rounding():
    """The margins of a table disagree in total, so each of the 80 bears an 80th of that."""
    ones, identity = np.ones((1, 40)), sp.eye_array(40)
    A = sp.vstack([sp.kron(identity, ones), sp.kron(ones, identity)], format="csr")
    misses, table = 8e-9 * np.eye(80)[0], np.ones(1600)
    moved = kkt.shared(A, misses, np.full(80, 80.0), table)
    assert_allclose(misses + A @ (moved - table), np.repeat([1e-10, -1e-10], 40), rtol=1e-3)


@pytest.mark.parametrize("kept", [None, np.arange(5, 200)])
def test_the_outer_product_of_a_wide_norm_stays_apart_from_sparse_rows(kept):
    random = np.random.default_rng(0)
    z, rows = random.normal(size=200), Rows.declared(sp.eye_array(200, format="csr"), np.zeros(200))
    hessian = kkt.Hessian([(Norm(2.0, 200).curvature(z, np.ones(1)), rows)], 200, kept)
    H = (np.eye(200) - np.outer(z, z) / (z @ z)) / np.linalg.norm(z)
    H = H if kept is None else H[np.ix_(kept, kept)]
    A, dx, dy = (random.normal(size=shape) for shape in [(2, len(H)), (len(H), 2), (2, 2)])
    g = -H @ dx - A.T @ dy
    step = SparseSystem(hessian, A).solve(kkt.Right(g, A @ dx, g[:, 0], 0 * g[:, 0], np.zeros(2)))
    assert_allclose(np.vstack([step.dx, step.dy]), np.vstack([dx, dy]), atol=1e-11)
    assert sum(part.nnz for part in hessian.lifted) <= 601
