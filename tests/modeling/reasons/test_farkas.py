import pytest

from icl_opt.modeling.reasons.farkas import is_circuit
from tests.solvers.build import at_most, program


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[1, 0], [0, 1], [-1, -1]], True),
        ([[1, 0], [-1, 0], [0, 1]], False),
        ([[1, 0], [2, 0], [-1, 0]], False),
    ],
    ids=["a triangle", "a row with no part", "two combinations"],
)
def test_a_circuit_has_one_combination_that_cancels_and_no_spare_row(rows, expected):
    assert is_circuit(program(at_most(rows, -1)), 3) == expected
