"""Reverse-mode differentiation of a frozen loss, with CVXPY expressions as its values.

A node's *adjoint* is the loss's derivative in the node's entries (Griewank and Walther, "Evaluating
Derivatives", 2008, chapter 3). It stays an array for as long as it is constant, so the gradient of
a quadratic loss comes out affine.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import NotApplicableError
from icl_opt.modeling.calculus.adjoints import Adjoint, affine_adjoints, narrowed, times
from icl_opt.modeling.calculus.derivatives import RULES, Share
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.registry import is_trusted, plain_name
from icl_opt.modeling.lowering.trees import Node

# Where one of these is 0, so is the entry of its argument that it was made of.
_KEEP_ZEROS = {
    *("NegExpression", "multiply", "DivExpression", "index", "special_index", "transpose"),
    *("reshape", "Promote", "broadcast_to", "Hstack", "Vstack", "Concatenate", "nonneg_wrap"),
}


def gradients(loss: cp.Expression, variables: Sequence[cp.Variable]) -> list[cp.Expression]:
    """∇loss in each variable, inside the loss's domain.

    Raises:
        NotApplicableError: If the loss is not differentiable there.
    """
    adjoints = _adjoints(trees.rewrite([loss], _in_shape)[0])
    return [_within_attributes(v, adjoints.get(v.id, np.zeros(v.shape))) for v in variables]


def _in_shape(node: Node, args: list[Node]) -> Node | None:
    """CVXPY gives `upper_tri` a value of another shape than its own, which would broadcast."""
    is_misshapen = plain_name(node) == "upper_tri"
    return cp.reshape(trees.rebuild(node, args), node.shape, order="F") if is_misshapen else None


def _adjoints(root: cp.Expression) -> dict[int, Adjoint]:
    """Those of the variables, by id, for a scalar root."""
    shares: dict[int, list[Share]] = defaultdict(list, {id(root): [Share(root, np.ones(()))]})
    found: dict[int, list[Adjoint]] = defaultdict(list)
    for node in reversed(trees.walk([root])):
        if node.is_constant() or not (own := shares.pop(id(node), None)):
            continue
        total = functools.reduce(operator.add, (share.adjoint for share in own))
        if isinstance(node, cp.Variable):
            found[node.id].append(total)
        elif isinstance(total, cp.Expression) or total.any():
            for share in _passed_on(Share(node, total, all(share.vanishes for share in own))):
                if not share.node.is_constant():
                    adjoint = narrowed(share.adjoint, share.node.shape)
                    shares[id(share.node)].append(share._replace(adjoint=adjoint))
    return {key: functools.reduce(operator.add, parts) for key, parts in found.items()}


def _passed_on(share: Share) -> Iterator[Share]:
    node, name = share.node, plain_name(share.node)
    is_known = is_trusted(type(node))
    if is_known and name == "perspective":
        yield from _of_perspective(share)
    elif is_known and name in RULES and (shares := RULES[name](share)) is not None:
        yield from shares
    elif is_known and "AffAtom" in trees.kinds(node):
        vanishes = share.vanishes and name in _KEEP_ZEROS
        yield from (Share(*pair, vanishes) for pair in affine_adjoints(node, share.adjoint))
    else:
        raise NotApplicableError(
            f"the loss is not known to be differentiable: {name} has no derivative in "
            f"{trees.show(node)}. The square of abs, pos or norm2 has one, as has huber."
        )


def _of_perspective(share: Share) -> Iterator[Share]:
    """s·f(x/s) has the derivative ∇f(x/s) in x, and f(x/s) − ⟨∇f(x/s), x/s⟩ in s."""
    (scale, *variables), f = share.node.args, trees.functions_of(share.node)[0]
    ratios = {v.id: v / scale for v in variables}
    parts: list[Any] = gradients(f, variables)
    value, *slopes = trees.substitute([f, *parts], ratios)
    for variable, slope in zip(variables, slopes, strict=True):
        yield Share(variable, times(share.adjoint, slope))
        value = value - cp.sum(cp.multiply(slope, ratios[variable.id]))
    yield Share(scale, times(share.adjoint, cp.reshape(value, scale.shape, order="C")))


def _within_attributes(variable: Node, adjoint: Adjoint) -> cp.Expression:
    """The part of a gradient along which a symmetric, diagonal or sparse variable can move."""
    if variable.attributes["diag"]:
        adjoint = times(adjoint, np.eye(variable.shape[0]))
    elif variable.sparse_idx is not None:
        pattern = np.zeros(variable.shape)
        pattern[variable.sparse_idx] = 1.0
        adjoint = times(adjoint, pattern)
    result = cp.Expression.cast(adjoint)
    if any(variable.attributes[kind] for kind in ("symmetric", "PSD", "NSD")):
        return (result + cp.swapaxes(result, -1, -2)) / 2
    return result
