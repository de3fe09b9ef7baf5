"""The adjoints of affine operations, on arrays and on expressions alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.lower import lower_affine
from icl_opt.modeling.lowering.registry import plain_name
from icl_opt.modeling.lowering.trees import Node

Adjoint: TypeAlias = Any  # an expression, or an array where it is constant


def _library(value: Adjoint) -> Any:
    return cp if isinstance(value, cp.Expression) else np


def shaped(value: Adjoint, shape: tuple[int, ...]) -> Adjoint:
    return value if value.shape == shape else _library(value).reshape(value, shape, order="C")


def widened(value: Adjoint, shape: tuple[int, ...]) -> Adjoint:
    return value if value.shape == shape else _library(value).broadcast_to(value, shape)


def narrowed(value: Adjoint, shape: tuple[int, ...]) -> Adjoint:
    """The adjoint of broadcasting from a shape."""
    if value.size == np.prod(shape):
        return shaped(value, shape)
    padded = (1,) * (value.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(value.shape) if length != padded[axis])
    return shaped(_library(value).sum(value, axis=axes if len(axes) > 1 else axes[0]), shape)


def spread(value: Adjoint, reduction: Node) -> Adjoint:
    """A value for each entry of a reduction, repeated for the entries that it was made of."""
    shape, axis = reduction.args[0].shape, getattr(reduction, "axis", None)
    axes = range(len(shape)) if axis is None else np.atleast_1d(axis) % len(shape)
    kept = tuple(1 if place in axes else length for place, length in enumerate(shape))
    return widened(shaped(value, kept), shape)


def times(first: Adjoint, second: Adjoint) -> Adjoint:
    """The entrywise product. An array of equal entries counts as one number."""
    if isinstance(first, cp.Expression) and not isinstance(second, cp.Expression):
        first, second = second, first
    if not isinstance(second, cp.Expression):
        return np.asarray(first * second)
    shape = np.broadcast_shapes(first.shape, second.shape)
    if not isinstance(first, cp.Expression) and np.all(first == (factor := float(first.flat[0]))):
        return widened(second if factor == 1 else factor * second, shape)
    return cp.multiply(widened(first, shape), widened(second, shape))


def array_of(node: Node) -> Adjoint:
    """A node's value if that is constant, and else the node."""
    return trees.as_array(trees.constant_value(node)) if node.is_constant() else node


def affine_adjoints(node: Node, adjoint: Adjoint) -> Iterator[tuple[Node, Adjoint]]:
    """Each argument with its adjoint, which may still have the shape that it was broadcast to."""
    name, args = plain_name(node), node.args
    if name in ("AddExpression", "Promote", "broadcast_to"):
        yield from ((arg, adjoint) for arg in args)
    elif name == "NegExpression":
        yield args[0], -adjoint
    elif name == "Sum":
        yield args[0], spread(adjoint, node)
    elif name == "DivExpression":
        yield args[0], times(1 / array_of(args[1]), adjoint)
    elif name == "multiply":
        factor, other = args if args[0].is_constant() else args[::-1]
        yield other, times(array_of(factor), adjoint)
    elif name == "MulExpression" and {arg.ndim for arg in args} <= {1, 2}:
        yield _of_product(node, adjoint)
    else:
        yield from _by_jacobian(node, adjoint)


def _of_product(node: Node, adjoint: Adjoint) -> tuple[Node, Adjoint]:
    left, right = node.args
    data, other = (left, right) if left.is_constant() else (right, left)
    data = data if isinstance(adjoint, cp.Expression) else trees.constant_value(data)
    if data.ndim == 1 and other.ndim == 1:
        return other, times(adjoint, data if _library(data) is cp else trees.as_array(data))
    if data.ndim == 1:
        pair = (data, adjoint) if other is right else (adjoint, data)
        return other, shaped(pair[0], (pair[0].size, 1)) @ shaped(pair[1], (1, pair[1].size))
    return other, data.T @ adjoint if other is right else adjoint @ data.T


def _by_jacobian(node: Node, adjoint: Adjoint) -> Iterator[tuple[Node, Adjoint]]:
    """Any affine operation, by the matrix that it has on new variables."""
    moving = {k: cp.Variable(arg.shape) for k, arg in enumerate(node.args) if not arg.is_constant()}
    alone = trees.rebuild(node, [moving.get(k, arg) for k, arg in enumerate(node.args)])
    matrix, start = mx.sparse(lower_affine(alone, list(moving.values())).matrix), 0
    for place, variable in moving.items():
        part, start = matrix[:, start : start + variable.size], start + variable.size
        yield node.args[place], shaped(part.T @ shaped(adjoint, (node.size,)), variable.shape)
