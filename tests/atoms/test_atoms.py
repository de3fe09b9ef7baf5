"""Each atom's derivatives, against finite differences; and its CVXPY form, against its value."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt import atoms

SMOOTH = [
    atoms.SQUARE,
    atoms.Power(1.5),
    atoms.Power(3, one_sided=True),
    atoms.Huber(0.7),
    atoms.Huber(0.7, one_sided=True),
    atoms.Logistic(),
    atoms.Exponential(),
    atoms.Entropy(),
    atoms.RelativeEntropy(),
    atoms.LogSumExp(3),
    atoms.Norm(3, 4),
    atoms.GeometricMean((0.2, 0.3, 0.5)),
    atoms.XExp(),
    atoms.LogDet(6),
    atoms.RiskSets((0, 0.2, 0, 0, 0.5, 0.1, 0.2)),
    *map(atoms.Decreasing, (-1, 0, 0.5)),
]
NONSMOOTH = [
    atoms.Kink(-np.ones(36), np.ones(36) / 2),
    atoms.SecondOrder(3),
    atoms.Semidefinite(36),
]


def derivative(function, z):
    steps = 1e-6 * np.eye(len(z))
    return np.array([function(z + step) - function(z - step) for step in steps]) / 2e-6


@pytest.mark.parametrize("atom", SMOOTH, ids=repr)
def test_smooth_atom(atom):
    rng = np.random.default_rng(0)
    size = atom.width if atom.is_single else 12
    z = (
        rng.uniform(0.3, 2, size)
        if atom.restricted or atom == atoms.XExp()
        else rng.normal(size=size)
    )
    z = z + 5 * np.array([1, 0, 0, 1, 0, 1]) if isinstance(atom, atoms.LogDet) else z
    weights = rng.uniform(1, 2, size // atom.width)
    spread = np.repeat(weights, atom.width)
    assert_allclose(
        spread * atom.gradient(z), derivative(lambda v: weights @ atom.value(v), z), atol=1e-7
    )
    root = atom.curvature(z, weights)(np.eye(size))
    assert_allclose(atom.curvature(z, weights).adjoint(np.eye(len(root))), root.T, atol=1e-14)
    assert_allclose(root.T @ root, derivative(lambda v: spread * atom.gradient(v), z), atol=1e-6)
    assert_allclose(atom.expression(cp.Constant(z), 7.0).value, atom.value(z), atol=1e-13)


@pytest.mark.parametrize("atom", NONSMOOTH, ids=lambda atom: type(atom).__name__)
def test_nonsmooth_atom(atom):
    u = np.random.default_rng(1).normal(size=(6, 6))
    u = (u + u.T).ravel()
    frame, weights = atom.linearize(u)
    rows = frame(np.eye(36))
    assert_allclose(rows.T * weights @ rows, derivative(atom.project, u), atol=1e-7)
    # Moreau: the nearest multipliers are those of the problem min h(z) + ‖z − u‖²/2.
    z = cp.Variable(36)
    declared = atom.declare(z)
    cp.Problem(cp.Minimize(declared.cost + cp.sum_squares(z - u) / 2), declared.constraints).solve(
        "CLARABEL"
    )
    assert_allclose(declared.multipliers(), atom.project(u), atol=1e-3)
