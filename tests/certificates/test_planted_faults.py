"""The check can fail: a fault is planted in what each route hands in, and is never called exact.

Each test runs a learner's step twice. The first run shows that the route is taken and is exact. In
the second the route's claim is false, and the step must be inexact, refused, or put right by
another route.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt import families
from icl_opt.certificates import verdict
from icl_opt.certificates.records import FaceCertificate
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.rank import Extension
from icl_opt.geometry.rows import Rows
from icl_opt.geometry.truncation import Truncation
from icl_opt.learners import forms, truncated
from icl_opt.learners.svd_recursion import Recursion
from icl_opt.program import Block, Constraints
from icl_opt.solvers.regions import bases, operations
from icl_opt.solvers.routes import general, heads

RANDOM = np.random.default_rng(0)
X, TRUTH = RANDOM.normal(size=(3, 6)), RANDOM.normal(size=6)
TALL = RANDOM.normal(size=(20, 3)) @ X


def learned(learner, task):
    learner.learn(task)
    return learner.solutions


def polyhedron():
    """A square of minimizers: the first entry is 0, and the others lie in [0, 1]."""
    w = cp.Variable(3)
    return icl.argmin(cp.Problem(cp.Minimize(w[0]), [w >= 0, w <= 1]))


def ball():
    w = cp.Variable(3)
    return icl.argmin(cp.Problem(cp.Minimize(cp.square(w[0] - 1)), [cp.norm(w) <= 2]))


def implicit_equality():
    """A segment, whose one equation only facial reduction finds."""
    w = cp.Variable(2)
    return icl.IdealLearner(w, domain=[w >= 0, cp.sum(w) <= 1, cp.sum(w) >= 1]).solutions


def huber():
    w = cp.Variable(6)
    return icl.argmin(cp.Problem(cp.Minimize(cp.sum(cp.huber(TALL @ w - TALL @ TRUTH)))))


def head():
    """A Huber loss that fixes half the directions of a matrix, and a bound on the other half."""
    random, W = np.random.default_rng(1), cp.Variable((8, 4))
    A = random.normal(size=(7000, 4)) @ random.normal(size=(4, 8))
    loss = cp.sum(cp.huber(A @ W - A @ random.normal(size=(8, 4))))
    bound = cp.sum(cp.logistic(random.normal(size=(3000, 8)) @ W)) <= 1e6
    return icl.argmin(cp.Problem(cp.Minimize(loss), [bound]))


def squares(learner, **settings):
    def run():
        w = cp.Variable(6)
        return learned(learner(w, **settings), families.least_squares(w, X, X @ TRUTH))

    return run


def equations():
    w = cp.Variable(6)
    return icl.IdealLearner(w, domain=[X @ w == X @ TRUTH]).solutions


def without_first(rows):
    return rows.expanded().take(np.arange(1, len(rows)))


def rows_fault(fault, claim):
    """A false `FaceCertificate`. Its dimension is that of its rows, unless that is the fault."""
    program, x = claim.constraints, claim.inside.x
    parts, dim = Constraints.of(program), claim.dim
    if fault == "false equation":
        row = np.random.default_rng(2).normal(size=(1, len(x)))
        blocks, dim = [*program.blocks, Block.equations(Rows.declared(row, -row @ x))], dim - 1
    elif fault == "dropped equation":
        rows = parts.equations.expanded()
        rows = without_first(rows.take(NullSpace(rows, Judge()).independent))
        blocks, dim = parts._replace(equations=rows).program(program).blocks, dim + 1
    elif fault == "dropped inequality":
        blocks = program.equalities.blocks
    else:
        blocks, dim = program.blocks, dim + (1 if fault == "rank too low" else -1)
    return claim._replace(constraints=program.with_blocks(blocks), dim=dim)


def fixed_fault(fault, fixed):
    """False orthonormal rows for the fixed directions of a basis."""
    if fault in ("dropped equation", "rank too low"):
        return fixed[:-1]
    free = mx.complement(fixed)
    return np.vstack([fixed if fault == "rank too high" else fixed[:-1], free[:1]])


def basis_fault(fault, rows, point, extension):
    """The point, the fixed directions and the inverse that a route with this fault would give. A
    false equation takes the place of a true one, so that the count is right; and a dropped one is
    lost from the basis alone, where a wrong rank is in the inverse too."""
    fixed = fixed_fault(fault, extension.directions)
    if fault == "dropped equation":
        return point, fixed, extension
    _, values, right = np.linalg.svd(rows @ fixed.T)
    values = np.append(values, np.ones(len(fixed) - len(values)))
    weights = right.T / np.maximum(values, 1e-16)
    return fixed.T @ (fixed @ point), fixed, Extension(fixed, fixed, None, weights.__matmul__, 1.0)


def in_rows(module):
    def plant(monkeypatch, fault):
        real = module.region_from

        def faulty(region, program, claim, *rest):
            return real(region, program, rows_fault(fault, claim), *rest)

        monkeypatch.setattr(module, "region_from", faulty)

    return plant


def in_basis(monkeypatch, fault):
    real = AffineSet.fit

    def faulty(before, rows, *rest):
        affine, extension = real(before, rows, *rest)
        point, fixed, extension = basis_fault(fault, rows, affine.origin, extension)
        return replace(affine, origin=point, basis=Basis(len(point), None, fixed)), extension

    monkeypatch.setattr(AffineSet, "fit", faulty)


def in_recursion(monkeypatch, fault):
    real = Recursion.step

    def faulty(before, rows, targets):
        after, inverse = real(before, rows, targets)
        point, fixed, inverse = basis_fault(fault, rows, after.point, inverse)
        return after._replace(point=point, null=mx.complement(fixed).T), inverse

    monkeypatch.setattr(Recursion, "step", faulty)


def in_truncation(monkeypatch, fault):
    real = Truncation.extended

    def faulty(*arguments):
        kept = real(*arguments)
        axes = kept.axes[1:] if fault == "dropped equation" else fixed_fault(fault, kept.axes)
        places = np.arange(len(axes)) + (fault == "dropped equation")
        places = np.minimum(places, len(kept.values) - 1)
        return kept._replace(axes=axes, values=kept.values[places], targets=kept.targets[places])

    monkeypatch.setattr(Truncation, "extended", faulty)


class Route(NamedTuple):
    """A step, its dimension, the module that calls `certify` for it, and how to plant a fault."""

    run: Callable
    dim: int
    caller: object
    plant: Callable
    has_inequalities: bool = False


ROUTES = {
    "general, linear": Route(polyhedron, 2, operations, in_rows(general), True),
    "general, curved": Route(ball, 2, operations, in_rows(general), True),
    "facial reduction": Route(implicit_equality, 1, operations, in_rows(operations), True),
    "head": Route(head, 16, operations, in_rows(heads), True),
    "general, smooth": Route(huber, 3, operations, in_rows(general)),
    "least squares": Route(squares(icl.IdealLearner), 3, bases, in_basis),
    "equations": Route(equations, 3, bases, in_basis),
    "svd": Route(squares(icl.IdealLearner, form="svd"), 3, forms, in_recursion),
    "truncated": Route(squares(icl.TruncatedLearner, rank=5), 3, truncated, in_truncation),
}
FAULTS = ["false equation", "dropped equation", "rank too low", "rank too high"]
CASES = [(route, fault) for route in ROUTES for fault in FAULTS]
CASES += [(name, "dropped inequality") for name, route in ROUTES.items() if route.has_inequalities]


def watched(monkeypatch, module):
    """The calls that a module makes of `certify` for a set with equations, with their verdicts."""
    calls = []

    def certify(program, *rest):
        found = verdict.certify(program, *rest)
        if program.blocks:
            calls.append(((program, *rest), found))
        return found

    monkeypatch.setattr(module, "certify", certify)
    return calls


@pytest.mark.parametrize(("name", "fault"), CASES)
def test_a_planted_fault_is_never_called_exact(name, fault, monkeypatch):
    route = ROUTES[name]
    calls = watched(monkeypatch, route.caller)
    truth = route.run()
    assert truth.exact and truth.dim == route.dim and not calls[0][1].reasons

    calls.clear()
    route.plant(monkeypatch, fault)
    try:
        with warnings.catch_warnings(action="ignore", category=icl.InexactWarning):
            found = route.run()
    except icl.SolverError:
        found = None
    assert not calls[0][1].holds
    if found is not None and found.exact:  # another route has taken over
        assert found.dim == route.dim
        far = np.random.default_rng(4).normal(0, 100, np.shape(truth.point))
        np.testing.assert_allclose(found.project(far), truth.project(far), atol=1e-8)


@pytest.mark.parametrize("name", ROUTES)
def test_a_route_cannot_overlook_a_declared_inequality(name, monkeypatch):
    """The certificate of a step is shown for the program with one more inequality. That holds at
    the certificate's point, and cuts its set."""
    calls = watched(monkeypatch, ROUTES[name].caller)
    ROUTES[name].run()
    (program, claim, *within), found = calls[0]
    x = claim.inside.x if isinstance(claim, FaceCertificate) else claim.affine.point
    row = np.random.default_rng(3).normal(size=(1, len(x)))
    cut = Block.inequalities(Rows.declared(row, -row @ x - 0.01))
    assert found.holds
    assert not verdict.certify(program.with_blocks([*program.blocks, cut]), claim, *within).holds
