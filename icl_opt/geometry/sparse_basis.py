"""Variable reduction for sparse equations: a square part that has their rank, and its LU factors.

The part is chosen by Gaussian elimination with Markowitz's ordering and threshold pivoting (Suhl
and Suhl, ORSA Journal on Computing 2, 1990), which HiGHS does to mend a basis. That is no rank
decision: a caller must test the part, and the rows that it leaves out.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import highspy
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.tolerances import EPS


@contextmanager
def own_scheduler() -> Iterator[None]:
    """Let HiGHS start afresh, before and after.

    Its first run in a thread fixes the number of workers, and a run that asks for another fails.
    """
    highspy.Highs.resetGlobalScheduler(True)
    try:
        yield
    finally:
        highspy.Highs.resetGlobalScheduler(True)


def highs_model(
    cost: Array, matrix: Matrix, bounds: tuple[Array, Array], limits: tuple[Array, Array]
) -> Any:
    """A silent HiGHS that holds: minimize `cost @ x`, x within `bounds`, rows within `limits`."""
    columns, (height, width), model = mx.sparse(matrix.T), matrix.shape, highspy.Highs()
    model.setOptionValue("output_flag", False)
    model.setOptionValue("threads", 1)
    model.setOptionValue("small_matrix_value", 1e-12)
    pattern = columns.indptr.astype(np.int32), columns.indices.astype(np.int32), columns.data
    sizes, continuous = (width, height, columns.nnz), np.zeros(width, dtype=np.int32)
    model.passModel(*sizes, 1, 1, 0.0, cost, *bounds, *limits, *pattern, continuous)
    return model


def basic_in(model: Any) -> tuple[Array, Array]:
    """Which unknowns and which rows are basic in a HiGHS model."""
    width, height = model.getNumCol(), model.getNumRow()
    marks = np.zeros(width + height, dtype=bool)
    if model.getNumNz():
        numbers = model.getBasicVariables()[1]
        marks[np.where(numbers >= 0, numbers, width - 1 - numbers)] = True
    else:
        marks[width:] = True
    return marks[:width], marks[width:]


def _pivots(matrix: Matrix) -> tuple[Array, Array]:
    (height, width), basis = matrix.shape, highspy.HighsBasis()
    zeros = np.zeros(width), np.zeros(height)
    model = highs_model(zeros[0], matrix, (zeros[0], zeros[0] + 1), (zeros[1], zeros[1]))
    basis.col_status = [highspy.HighsBasisStatus.kBasic] * width
    basis.row_status = [highspy.HighsBasisStatus.kLower] * height
    basis.alien = True
    model.setBasis(basis)
    columns, is_dependent = basic_in(model)
    return np.flatnonzero(~is_dependent), np.flatnonzero(columns)


class SparseBasis:
    """`matrix[rows][:, basic]` is square and factored, and the other rows seem to follow from it.

    Args:
        matrix: With columns in units that suit them.

    Raises:
        LinAlgError: If the part is singular after all.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix = mx.sparse(matrix)
        sizes = abs(matrix)
        self.rows, self.basic = _pivots(
            mx.scale_rows(1 / power_of_two(mx.row_maxima(sizes)), matrix)
        )
        # Divided by its sum, a long row is seldom the pivot, and so does not fill the others in.
        self._weights = 1 / power_of_two(sizes @ np.ones(matrix.shape[1]))[:, None]
        balanced = mx.scale_rows(self._weights[:, 0], matrix)
        self.rank = len(self.rows)
        try:
            self._solve = splu(sp.csc_array(balanced[self.rows][:, self.basic])).solve
        except (RuntimeError, ValueError) as error:
            raise np.linalg.LinAlgError(str(error)) from None

    def meet(self, values: Array) -> Array:
        """Moves of the basic unknowns that change the `rows` by each column of `values`."""
        moves = np.zeros((self.matrix.shape[1], values.shape[1]))
        for _ in range(2):
            left = self._weights * (values - self.matrix @ moves)
            moves[self.basic] += self._solve(left[self.rows])
        return moves

    def bear(self, slopes: Array) -> Array:
        """Multipliers of the `rows` that give the basic unknowns each column of `slopes`."""
        y = np.zeros((self.matrix.shape[0], slopes.shape[1]))
        for _ in range(2):
            left = slopes - self.matrix.T @ y
            y[self.rows] += self._weights[self.rows] * self._solve(left[self.basic], "T")
        return y

    def null(self, random: Array) -> Array:
        """The null vectors that agree with the columns of `random` but in the basic entries."""
        directions = random.copy()
        directions[self.basic] = 0.0
        return directions - self.meet(self.matrix @ directions)

    def errors(self, moves: Array, sizes: Matrix, values: Array | float = 0.0) -> Array:
        """Random errors of moves that were to give the rows these values, if each entry of the
        matrix is known to EPS times its size."""
        noise = EPS * (sizes @ np.abs(moves)) * mx.gaussian(sizes.shape[0], moves.shape[1], 1)
        return self.meet(noise + self.matrix @ moves - values)
