"""Sparse equations of known rank: a network's balances lose one for each of its parts."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace, _SparseCore
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.rows import Rows
from icl_opt.geometry.sparse_basis import SparseBasis


def network(nodes, arcs, parts=1, seed=0):
    """An incidence matrix, and its rank."""
    rng = np.random.default_rng(seed)
    tails = rng.integers(0, nodes, arcs)
    heads = (tails + parts * rng.integers(1, nodes // parts, arcs)) % nodes
    places = np.append(tails, heads), np.tile(np.arange(arcs), 2)
    matrix = sp.csr_array((np.repeat([1.0, -1.0], arcs), places), shape=(nodes, arcs))
    return matrix, nodes - connected_components(matrix @ matrix.T)[0]


def hull_of(matrix):
    return NullSpace(Rows.declared(sp.csr_array(matrix), np.zeros(matrix.shape[0])), Judge())


def test_a_basis_has_the_rank_and_solves_both_ways():
    matrix, rank = network(60, 200, parts=3)
    basis, random = SparseBasis(matrix), mx.gaussian(200, 2)
    assert basis.rank == rank == 57
    assert_allclose(matrix @ basis.meet(matrix @ random), matrix @ random, atol=1e-13)
    slopes = matrix.T @ random[:60]
    assert_allclose(matrix.T @ basis.bear(slopes), slopes, atol=1e-13)
    null = basis.null(random)
    assert_allclose(matrix @ null, 0, atol=1e-13)
    assert_array_equal(np.delete(null, basis.basic, 0), np.delete(random, basis.basic, 0))


@pytest.mark.parametrize("decades", [0, 9])
def test_a_large_network_has_its_rank_in_any_units(decades):
    (matrix, rank), rng = network(900, 4000, parts=3), np.random.default_rng(1)
    across, down = (10 ** rng.uniform(-decades, decades, count) for count in matrix.shape)
    hull = hull_of(mx.scale_rows(across, mx.scale_columns(matrix, down)))
    assert isinstance(hull._factors, _SparseCore)
    assert hull.rank == rank == hull_of(matrix[hull.independent]).rank == len(hull.independent)


@pytest.mark.parametrize("gain", [1e-3, 1e-6, 1e-9])
def test_one_arc_with_a_faint_gain_makes_the_balances_independent(gain):
    matrix, rank = network(400, 2000)
    matrix.data[0] *= 1 + gain
    assert hull_of(matrix).rank == rank + 1


def test_the_flow_over_a_bridge_is_fixed():
    (left, _), (right, _) = network(300, 2000), network(300, 2000, seed=1)
    bridge = sp.csr_array(([1.0, -1.0], ([0, 300], [0, 0])), shape=(600, 1))
    hull = hull_of(sp.hstack([sp.block_diag([left, right]), bridge]))
    assert_array_equal(hull.unfixed, np.arange(4000))
