"""What is left where no face can be read. The minimizers are x₀ = x₁ in offset + [1, 3]."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.atoms import SecondOrder
from icl_opt.certificates.verdict import cost_range
from icl_opt.program import Block
from icl_opt.solvers.reductions.scaling import variation
from tests.solvers.build import absolute, linear, program, rows


@pytest.fixture(autouse=True)
def unreadable(monkeypatch):
    def fail(*_):
        raise icl.SolverError("no face")

    monkeypatch.setattr("icl_opt.solvers.routes.general.face_of", fail)


def segment(x, offset):
    return cp.Problem(cp.Minimize(cp.norm1(x[0] - offset - np.array([1, 3])) + cp.abs(x[1] - x[0])))


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_sublevel_set_holds_all_minimizers_and_little_more(offset):
    x = cp.Variable(2)
    with pytest.warns(icl.InexactWarning, match="sublevel"):
        found = icl.argmin(segment(x, offset))
    low, high = np.array(found.bounds(x)) - offset
    assert (found.exact, found.dim) == (False, None)
    assert np.all(low <= 1) and np.all(high >= 3)
    assert_allclose([low, high], [[1, 1], [3, 3]], atol=1e-3)


def test_a_sublevel_set_that_would_be_mostly_other_points_is_refused():
    with pytest.raises(icl.SolverError, match="large offset"):
        icl.argmin(segment(cp.Variable(2), 1e15))


def test_a_solver_s_rounding_in_many_flat_parts_is_no_large_offset():
    """Ten cones ‖(w, 0)‖ ≤ t are 1e-10 from their apexes, and one has the length 1."""
    targets = np.append(np.zeros(10), 1)
    tails = (np.eye(12)[[k + 1, 0, 0]] * [[1], [1], [0]] for k in range(11))
    cones = [Block(SecondOrder(3), rows(m, [0, b, 0])) for m, b in zip(tails, targets, strict=True)]
    distances = program(linear(np.append(0, np.ones(11))), *cones, extra=11)
    assert 1e-3 < variation(distances, np.append(0, targets) + 1e-10) < 10


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_the_range_of_a_loss_does_not_depend_on_the_units_of_its_unknowns(unit):
    """At their zeros, |ux − 1| and |y/u − 1| each have two terms of size 1."""
    loss = program(absolute([[unit, 0], [0, 1 / unit]], 1))
    assert cost_range(loss, np.array([1 / unit, unit])) == pytest.approx(4)
