"""A task's data, read by evaluating its CVXPY expressions, with no help from the lowering."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.atom import Atom

from icl_opt.deadline import time_left
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.lowering.trees import Node
from icl_opt.modeling.lowering.twins import coarsest
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task
from icl_opt.tolerances import EPS
from icl_opt.verification.margins import MAX_DATA_WORK

# A slope is read as (f(step·e) − f(0)) / step. With so large a step the rounding of f(0) does not
# reach the slope, and division by a power of two is exact.
_STEP = 2.0**600

# Visiting a node takes about as long as multiplying this many entries of data.
_NODE_WORK = 3000

_EASY = {"AffAtom", "Pnorm", "huber", "quad_over_lin"}


class Affine(NamedTuple):
    """An affine expression as `matrix @ w + Σ local[v.id] @ v + shift`, all flattened by rows."""

    node: cp.Expression
    matrix: sp.csr_array
    local: dict[int, sp.csr_array]
    shift: Array


class TaskData:
    """A loss and its constraints, with the matrices of their largest affine parts.

    Attributes:
        constraints: With every inequality as `e ≤ 0` and every equation as `e == 0`.
        local: The variables that are not those of `space`.
        error: The largest relative error of its data; 0 for doubles.
    """

    def __init__(
        self, space: Space, loss: cp.Expression, constraints: Sequence[cp.Constraint]
    ) -> None:
        self.space, self.error = space, coarsest([loss, *constraints])
        self.loss, *rules = trees.rewrite([loss, *constraints], _without_forms)
        self.constraints = [_one_sided(rule) for rule in rules]
        self.local = [v for v in trees.variables_in([loss, *rules]) if v.id not in space.offsets]

    @staticmethod
    def of(space: Space, task: Task) -> TaskData:
        return TaskData(space, task.loss, [*task.constraints, *attribute_constraints(task.local)])

    @cached_property
    def parts(self) -> tuple[list[Affine], list[Affine]] | None:
        """The affine parts of the loss and of the constraints; `None` if they are too large."""
        sides = _affine_parts([self.loss]), _affine_parts(self.constraints)
        if sum(map(_work, sides[0] + sides[1])) > MAX_DATA_WORK:
            return None
        in_loss, in_constraints = ([_read(node, self.space) for node in side] for side in sides)
        return in_loss, in_constraints

    @cached_property
    def cones(self) -> int:
        """About how many exponential or power cones a solver is given."""
        nodes = [n for n in trees.walk([self.loss, *self.constraints]) if isinstance(n, Atom)]
        hard = [n for n in nodes if not _EASY & set(trees.kinds(n)) and not n.is_pwl()]
        sizes = [
            (n.args[0].size, "RiskSets" in trees.kinds(n)) for n in hard if _squared_part(n) is None
        ]
        # Each of n risk sets is a sum of up to log₂ n blocks, and each block takes a cone.
        return sum(size * (4 + size.bit_length() if is_nested else 1) for size, is_nested in sizes)

    def least_squares(self) -> tuple[Array, Array] | None:
        """X and y with the loss equal to ‖Xw − y‖² plus a constant, if it is written so."""
        if self.parts is None or self.constraints or self.local:
            return None
        squared: dict[int, tuple[cp.Variable, Affine]] = {}
        known = {id(part.node): part for part in self.parts[0]}

        def name_squares(node: Node, _: list[Node]) -> Node:
            base = _squared_part(node)
            if id(base) not in known:
                return None
            squares = cp.Variable(base.shape)
            squared[squares.id] = squares, known[id(base)]
            if "quad_over_lin" in trees.kinds(node):
                return cp.sum(squares, axis=node.axis, keepdims=node.keepdims) / node.args[1]
            return squares if base is node.args[0] else cp.sum(squares)

        (outer,) = trees.rewrite([self.loss], name_squares)
        used = trees.variables_in([outer])
        if not used or not outer.is_affine() or any(v.id not in squared for v in used):
            return None
        rows, targets = [], []
        for key, weights in _read(outer, self.space).local.items():
            roots, part = np.sqrt(weights.toarray()[0]), squared[key][1]
            rows.append(roots[:, None] * part.matrix.toarray())
            targets.append(-roots * part.shift)
        return np.vstack(rows), np.concatenate(targets)


def _squared_part(node: Node) -> Node:
    """The expression whose entries `node` squares, or `None`."""
    names = trees.kinds(node)
    if "quad_over_lin" in names and node.args[1].is_constant():
        return node.args[0]
    if "Power" not in names or node.p.value != 2:
        return None
    (base,) = node.args
    is_length = "Pnorm" in trees.kinds(base) and base.p == 2 and base.shape == ()
    return base.args[0] if is_length else base


def _one_sided(constraint: cp.Constraint) -> cp.Constraint:
    names = trees.kinds(constraint)
    if "Inequality" in names:
        return constraint.expr <= 0
    return constraint.expr == 0 if "Equality" in names else constraint


def _without_forms(node: Node, args: list[Node]) -> Node:
    """A quadratic form as a sum of squares, so that its matrix shows as an affine part."""
    if "QuadForm" not in trees.kinds(node) or not args[0].is_affine():
        return None
    matrix = args[1].value
    if matrix.shape[0] ** 3 > MAX_DATA_WORK:
        return None
    matrix = trees.as_array(matrix)
    units = np.sqrt(np.abs(matrix.diagonal()))
    divisors = np.where(units > 0, units, 1.0)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(divisors, divisors))
    values = np.where(values > 10 * len(values) * EPS * values[-1], values, 0.0)
    root = (np.sqrt(values) * vectors).T[-max(int(np.count_nonzero(values)), 1) :] * units
    return cp.sum_squares(root @ cp.vec(args[0], order="C"))


def _affine_parts(roots: Sequence[Node]) -> list[cp.Expression]:
    def is_affine(node: Node) -> bool:
        return isinstance(node, cp.Expression) and node.is_affine()

    below = [arg for node in trees.walk(roots) if not is_affine(node) for arg in node.args]
    parts = (node for node in (*roots, *below) if is_affine(node) and not node.is_constant())
    return list({id(node): node for node in parts}.values())


def _work(expression: cp.Expression) -> float:
    nodes = trees.walk([expression])
    unknowns = sum(node.size for node in nodes if isinstance(node, cp.Variable))
    entries = sum(np.size(n.value) if isinstance(n, cp.Constant) else n.size for n in nodes)
    return unknowns * (entries + _NODE_WORK * len(nodes))


def _read(expression: cp.Expression, space: Space) -> Affine:
    variables = trees.variables_in([expression])
    values = {variable.id: np.zeros(variable.shape) for variable in variables}

    def evaluate() -> Array:
        return trees.as_array(trees.evaluate(expression, values)).flatten()

    shift, matrices = evaluate(), {}
    for variable in variables:
        entries, places, slopes = values[variable.id].reshape(-1), [], []
        for entry in range(variable.size):
            time_left()
            entries[entry] = _STEP
            column = (evaluate() - shift) / _STEP
            entries[entry] = 0.0
            places.append(np.flatnonzero(column))
            slopes.append(column[places[-1]])
        arrays = np.concatenate(slopes), np.concatenate(places), np.cumsum([0, *map(len, places)])
        matrices[variable.id] = sp.csc_array(arrays, shape=(len(shift), variable.size)).tocsr()
    blocks = [matrices.pop(v.id, sp.csr_array((len(shift), v.size))) for v in space.variables]
    return Affine(expression, sp.hstack(blocks, format="csr"), matrices, shift)
