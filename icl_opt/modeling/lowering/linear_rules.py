"""How each affine operation of CVXPY acts on lowered arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.modeling.lowering.affine import Affine, concatenate
from icl_opt.modeling.lowering.registry import plain_name
from icl_opt.modeling.lowering.trees import Node, as_array, constant_value

Lower = Callable[[Node], Affine]


def grouped(node: Node, argument: Affine) -> tuple[Affine, int]:
    """The argument of a reduction with each group's entries in a run, and the length of a run."""
    axis = getattr(node, "axis", None)
    width = argument.size // node.size
    if axis is None:
        return argument.reshaped((1, width)), width
    axes = np.atleast_1d(axis) % len(argument.shape)
    positions = np.moveaxis(argument.positions(), axes, range(-len(axes), 0))
    return argument.gather(positions.reshape(node.size, width)), width


def summed(node: Node, argument: Affine) -> Affine:
    groups, width = grouped(node, argument)
    return groups.group_sums(width, node.shape)


def _add(node: Node, lower: Lower) -> Affine:
    first, *rest = map(lower, node.args)
    return first.plus(*rest).reshaped(node.shape)


def _sum(node: Node, lower: Lower) -> Affine:
    if node.size == 1 and _holds_sums(node.args[0]):
        return _total(node.args[0], np.ones(()), lower).reshaped(node.shape)
    return summed(node, lower(node.args[0]))


def _holds_sums(node: Node) -> bool:
    """Whether a node adds up sums along an axis, as the losses of samples often do."""
    name = plain_name(node)
    if name in ("AddExpression", "NegExpression"):
        return any(arg.shape == node.shape and _holds_sums(arg) for arg in node.args)
    return name == "Sum" and node.size > 1 and not node.is_constant()


def _total(node: Node, weights: mx.Array, lower: Lower) -> Affine:
    """The weighted sum of a node's entries, without the matrix of any partial sums in it."""
    weights, name = np.broadcast_to(weights, node.shape), plain_name(node)
    if not _holds_sums(node):
        return lower(node).times(weights).total()
    if name == "NegExpression":
        return _total(node.args[0], -weights, lower)
    if name == "Sum":
        inner = weights if node.keepdims else np.expand_dims(weights, node.axis)
        return _total(node.args[0], inner, lower)
    first, *rest = (
        _total(arg, weights, lower)
        if arg.shape == node.shape
        else lower(arg).broadcast(node.shape).times(weights).total()
        for arg in node.args
    )
    return first.plus(*rest)


def _constant(node: Node) -> Any:
    value = constant_value(node)
    return (
        mx.sparse(value).astype(float) if sp.issparse(value) and value.ndim < 3 else as_array(value)
    )


def _multiply(node: Node, lower: Lower) -> Affine:
    factor, other = node.args if node.args[0].is_constant() else node.args[::-1]
    return _entrywise(lower(other), as_array(_constant(factor)), node.shape)


def _divide(node: Node, lower: Lower) -> Affine:
    return _entrywise(lower(node.args[0]), 1 / as_array(_constant(node.args[1])), node.shape)


def _entrywise(values: Affine, factors: mx.Array, shape: tuple[int, ...]) -> Affine:
    factors = factors.reshape(()) if factors.size == 1 else np.broadcast_to(factors, shape)
    return values.broadcast(shape).times(factors)


def _product(node: Node, lower: Lower) -> Affine:
    left, right = node.args
    if not left.ndim or not right.ndim:
        return _multiply(node, lower)
    if max(left.ndim, right.ndim) > 2:
        return probed(node, lower)
    if left.is_constant():
        matrix = _constant(left)
        if left.ndim == right.ndim == 1 and _holds_sums(right):
            return _total(right, as_array(matrix), lower)
        matrix = matrix.reshape(1, -1) if left.ndim == 1 else matrix
        return _times(matrix, lower(right), node.shape, right.shape[1] if right.ndim == 2 else 1)
    matrix, values = _constant(right), lower(left)
    matrix = matrix.reshape(1, -1) if right.ndim == 1 else matrix.T
    count = left.shape[0] if left.ndim == 2 else 1
    turned = _times(matrix, values.gather(values.positions().T), (matrix.shape[0], count), count)
    return turned.gather(turned.positions().T).reshaped(node.shape)


def _times(matrix: Any, values: Affine, shape: tuple[int, ...], columns: int) -> Affine:
    matrix = matrix if mx.is_dense(matrix) else mx.sparse(matrix)
    # A weighted sum of anything but a variable is cheaper without the matrix of the values.
    if matrix.shape[0] == columns == 1 and not all(piece.is_plain for piece in values.pieces):
        return values.times(mx.dense(matrix)).total().reshaped(shape)
    return values.mapped(matrix, shape, columns)


def _select(node: Node, lower: Lower) -> Affine:
    """An operation that only moves entries: run it on their numbers."""
    parts = [lower(arg) for arg in node.args]
    if len(parts) == 1:
        values, numbers = parts[0], [parts[0].positions()]
    else:
        starts = np.cumsum([0, *(part.size for part in parts)])
        values = concatenate(parts)
        numbers = [start + part.positions() for start, part in zip(starts, parts, strict=False)]
    return values.gather(np.asarray(node.numeric(numbers)).astype(int).reshape(node.shape))


def _diagonal_matrix(node: Node, lower: Lower) -> Affine:
    values = lower(node.args[0])
    places = as_array(node.numeric([values.positions() + 1.0])).astype(int).reshape(node.shape)
    return values.gather(np.maximum(places - 1, 0)).times(1.0 * (places > 0))


def _trace(node: Node, lower: Lower) -> Affine:
    values = lower(node.args[0])
    diagonal = values.gather(np.diagonal(values.positions(), axis1=-2, axis2=-1))
    return diagonal.group_sums(diagonal.shape[-1], node.shape)


def _convolve(node: Node, lower: Lower) -> Affine:
    kernel, values = as_array(_constant(node.args[0])).ravel(), lower(node.args[1])
    mx.require_room(int(np.count_nonzero(kernel)), values.size)
    taps, inputs = np.meshgrid(np.flatnonzero(kernel), np.arange(values.size))
    entries = kernel[taps].ravel(), ((taps + inputs).ravel(), inputs.ravel())
    return values.mapped(mx.cheapest(sp.csr_array(entries, (node.size, values.size))), node.shape)


def _kron(node: Node, lower: Lower) -> Affine:
    """Each entry is one of the data times one of the other factor."""
    place = int(node.args[0].is_constant())
    values, data = lower(node.args[place]), as_array(_constant(node.args[1 - place]))

    def spread(own: mx.Array, other: mx.Array) -> mx.Array:
        return (np.kron(other, own) if place else np.kron(own, other)).reshape(node.shape)

    picks = spread(values.positions(), np.ones(data.shape, dtype=int))
    return values.gather(picks).times(spread(np.ones(values.shape), data))


def probed(node: Node, lower: Lower) -> Affine:
    """Any affine operation: its matrix is what it makes of each unit vector."""
    moving = [place for place, arg in enumerate(node.args) if not arg.is_constant()]
    values = [
        np.zeros(arg.shape) if not arg.is_constant() else as_array(_constant(arg))
        for arg in node.args
    ]

    def result() -> mx.Array:
        return as_array(node.numeric([value.copy() for value in values])).reshape(-1)

    base = result()
    total = Affine.constant(base.reshape(node.shape))
    for place in moving:
        mx.require_room(node.size, values[place].size)
        matrix = np.empty((node.size, math.prod(values[place].shape)))
        for entry in range(matrix.shape[1]):
            values[place].flat[entry] = 1.0
            matrix[:, entry] = result() - base
            values[place].flat[entry] = 0.0
        total = total.plus(
            lower(node.args[place]).mapped(mx.cheapest(mx.sparse(matrix)), node.shape)
        )
    return total


SELECTIONS = (
    "index special_index transpose reshape Promote broadcast_to Hstack Vstack Concatenate "
    "diag_mat upper_tri"
)
_IDENTITIES = (
    "conj real nonneg_wrap nonpos_wrap psd_wrap nsd_wrap symmetric_wrap hermitian_wrap "
    "skew_symmetric_wrap"
)

LINEAR_RULES: dict[str, Callable[[Node, Lower], Affine]] = {
    "AddExpression": _add,
    "NegExpression": lambda node, lower: lower(node.args[0]).times(-1.0),
    "multiply": _multiply,
    "DivExpression": _divide,
    "MulExpression": _product,
    "Sum": _sum,
    "Trace": _trace,
    "diag_vec": _diagonal_matrix,
    "conv": _convolve,
    "convolve": _convolve,
    "kron": _kron,
    **dict.fromkeys(SELECTIONS.split(), _select),
    **dict.fromkeys(_IDENTITIES.split(), lambda node, lower: lower(node.args[0])),
}
