"""A bound needs the curved constraints that are tied to its unknowns, and no others."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl

x = cp.Variable(5)
# A disc in x₀ and x₁, and a ball in x₂, x₃ and x₄.
BALLS = [cp.SOC(cp.Constant(5.0), x[:2]), cp.sum_squares(x[2:]) <= 1]


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    ("ties", "kept", "greatest"),
    [
        (lambda unit: [], 1, 5),
        (lambda unit: [unit * x[0] == 2 * unit * x[2]], 2, 2),
        (lambda unit: [unit * x[0] <= 3 * unit * x[2]], 2, 3),
        (lambda unit: [unit * (x[1] - x[2]) == 4 * unit], 2, 4),
        (lambda unit: [unit * (x[1] - x[2]) == 3.5 * unit, x[2] == 0.5], 1, 3),
    ],
    ids=["apart", "equation", "inequality", "chain", "fixed link"],
)
def test_only_tied_constraints_are_kept(ties, kept, greatest, unit):
    found = icl.argmin(cp.Problem(cp.Minimize(0), [*BALLS, *ties(unit)]), over=x)
    part = linked_part(found._set.body, np.arange(5) == 0)
    assert sum(block.is_curved for block in part.program.blocks) == kept
    assert_allclose(found.bounds(x[0])[1], greatest, rtol=1e-12)
