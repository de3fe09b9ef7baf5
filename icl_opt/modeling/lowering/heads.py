"""Finding the matrix of unknowns that data multiply, however it is spelled.

Rows are shared between the columns of unknowns that lie in order, as those of one variable do. A
slice, a transpose or a stack does not, and its rows would be written out for each column. So the
trees are written again over one new matrix variable.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.geometry.matrices import SMALL, Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.linear_rules import SELECTIONS
from icl_opt.modeling.lowering.registry import entry_of
from icl_opt.modeling.lowering.trees import Node

_MOVES = frozenset(SELECTIONS.split())


class Rewritten(NamedTuple):
    """Trees over a new `variable`. Its `entries` are those of the old variables, in a row."""

    roots: list[Node]
    variable: cp.Variable
    entries: Array


def shared_columns(variables: Sequence[cp.Variable]) -> int:
    """The number of columns that the variables have as they lie."""
    size = sum(variable.size for variable in variables)
    return next((v.shape[1] for v in variables if v.ndim == 2 and size % v.shape[1] == 0), 1)


def over_one_matrix(roots: Sequence[Node], variables: Sequence[cp.Variable]) -> Rewritten | None:
    """The trees over their head; `None` if they have no large one, or are over it already."""
    nodes = trees.walk(roots)
    if not any(_factor(node) is not None for node in nodes):
        return None
    numbers = _numbers(nodes, variables)
    outermost = {
        id(arg): numbers[id(arg)]
        for node in nodes
        if id(node) not in numbers
        for arg in trees.children(node)
        if id(arg) in numbers
    }
    heads = [own[:1] for own in outermost.values() if _is_intercept(own)]
    for node in nodes:
        if (side := _factor(node, 0)) is not None and id(node.args[side]) in numbers:
            own = numbers[id(node.args[side])]
            heads.append(own if side else own.T)
    size = int(sum(variable.size for variable in variables))
    entries = _layout(heads, list(outermost.values()), size) if heads else None
    if entries is None or _lies_in_order(entries, heads, shared_columns(variables)):
        return None
    variable, places = cp.Variable(entries.shape), np.zeros(size, dtype=int)
    places[entries] = np.arange(entries.size).reshape(entries.shape)
    parts = {key: _entries_of(variable, places[own]) for key, own in outermost.items()}
    return Rewritten(
        trees.rewrite(roots, lambda node, _: parts.get(id(node))), variable, entries.ravel()
    )


def _factor(node: Node, least: int = SMALL) -> int | None:
    """In a product of data and a matrix with over `least` multiplications, the matrix's side."""
    if entry_of(node).name != "MulExpression" or any(arg.ndim != 2 for arg in node.args):
        return None
    if node.size * node.args[0].shape[1] <= least or node.is_constant():
        return None
    side = int(node.args[0].is_constant())
    return side if node.shape[side] > 1 else None


def _numbers(nodes: Sequence[Node], variables: Sequence[cp.Variable]) -> dict[int, Array]:
    """For each node that only moves unknowns about, their places among the variables."""
    starts = np.cumsum([0, *(variable.size for variable in variables)])
    offsets = {variable.id: at for variable, at in zip(variables, starts, strict=False)}
    numbers: dict[int, Array] = {}
    for node in nodes:
        if isinstance(node, cp.Variable):
            numbers[id(node)] = offsets[node.id] + np.arange(node.size).reshape(node.shape)
        elif entry_of(node).name in _MOVES and all(id(arg) in numbers for arg in node.args):
            moved = node.numeric([numbers[id(arg)] for arg in node.args])
            numbers[id(node)] = np.asarray(moved).astype(int).reshape(node.shape)
    return numbers


def _is_intercept(numbers: Array) -> bool:
    """Whether they are one row of different unknowns, repeated."""
    if numbers.ndim != 2 or min(numbers.shape) == 1 or numbers[0, 0] == numbers[0, 1]:
        return False
    return bool(np.all(numbers == numbers[0]))


def _layout(heads: list[Array], used: list[Array], size: int) -> Array | None:
    """The rows of the widest heads, and then the other unknowns in use, if those fill rows."""
    columns = max(head.shape[1] for head in heads)
    rows = np.unique(np.vstack([head for head in heads if head.shape[1] == columns]), axis=0)
    is_left = np.zeros(size, dtype=bool)
    for own in used:
        is_left[own] = True
    is_left[rows] = False
    if np.bincount(rows.ravel()).max() > 1 or is_left.sum() % columns:
        return None
    return np.vstack([rows, np.flatnonzero(is_left).reshape(-1, columns)])


def _lies_in_order(entries: Array, heads: list[Array], columns: int) -> bool:
    if any(head.shape[1] != columns for head in heads):
        return False
    return bool(np.all(entries == entries[:, :1] // columns * columns + np.arange(columns)))


def _entries_of(variable: cp.Variable, places: Array) -> cp.Expression:
    if places.shape == variable.shape and np.array_equal(places.ravel(), np.arange(places.size)):
        return variable
    if _is_intercept(places):
        return cp.broadcast_to(_entries_of(variable, places[:1]), places.shape)
    return cp.reshape(cp.vec(variable, order="C")[places.ravel()], places.shape, order="C")
