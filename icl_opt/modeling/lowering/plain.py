"""The short way for `sum_squares(X @ w - y)` and `square(x @ w - y)`.

In a long stream of small tasks, walking and checking the trees costs as much as the linear algebra.
These two spellings are convex on their face, and hold their rows as they are.
"""

from __future__ import annotations

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.atoms import SQUARE, Kink
from icl_opt.geometry.matrices import Array, without_dust
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.lowering.copies import check_data, own_constant
from icl_opt.modeling.lowering.trees import Node, kinds
from icl_opt.modeling.lowering.variables import check_variable
from icl_opt.program import Block, Program, Term

_SUM = Kink.linear()


class PlainSquares(NamedTuple):
    """Such a loss, with checked copies of its data."""

    matrix: Array
    w: cp.Variable
    targets: Array
    summed: bool

    def program(self) -> Program:
        rows = Rows(without_dust(self.matrix.reshape(-1, self.w.size)), -self.targets.ravel())
        term = Term(SQUARE, rows, np.ones((1, len(rows))))
        block = Block(_SUM, Rows(np.zeros((1, self.w.size)), np.zeros(1)), (term,))
        return Program(self.w.size, 0, (block,))

    def loss(self) -> cp.Expression:
        """The loss over the copies. Most steps never need it."""
        residual = own_constant(self.matrix) @ self.w - own_constant(self.targets)
        return cp.sum_squares(residual) if self.summed else cp.square(residual)


def plain_squares(loss: cp.Expression) -> PlainSquares | None:
    """The parts of such a loss; `None` for any other."""
    residual = _squared(loss)
    if residual is None or kinds(residual)[0] != "AddExpression" or len(residual.args) != 2:
        return None
    product, offset = residual.args
    if kinds(product)[0] != "MulExpression" or kinds(offset)[0] != "NegExpression":
        return None
    (matrix, w), targets = product.args, offset.args[0]
    if not (_is_array(matrix) and _is_array(targets) and type(w) is cp.Variable):
        return None
    if w.ndim != 1 or matrix.ndim not in (1, 2) or targets.shape != product.shape:
        return None
    main, values = check_data(matrix.value, matrix), check_data(targets.value, targets)
    summed = kinds(loss)[0] == "quad_over_lin"
    return PlainSquares(main.copy(), check_variable(w), values.copy(), summed)


def _squared(loss: Node) -> Node | None:
    name = kinds(loss)[0]
    if name == "quad_over_lin" and _is_array(loss.args[1]) and loss.args[1].value == 1:
        return loss.args[0]
    if name == "PowerApprox" and _is_array(loss.p) and loss.p.value == 2:
        return loss.args[0]
    return None


def _is_array(node: Node) -> bool:
    return type(node) is cp.Constant and isinstance(node.value, np.ndarray | np.float64)
