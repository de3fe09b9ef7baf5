"""The derivative of each differentiable atom. A rule gives `None` where the atom has a kink.

Those of the matrix functions are in Petersen and Pedersen, "The Matrix Cookbook", section 2.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.geometry.matrices import gaussian
from icl_opt.modeling.calculus.adjoints import Adjoint, array_of, shaped, spread, times
from icl_opt.modeling.calculus.functions import (
    Function,
    inverse,
    log_derivative,
    matrix_log,
    sign,
)
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.registry import plain_name
from icl_opt.modeling.lowering.trees import Node


class Share(NamedTuple):
    """What a node adds to the adjoint of one of its arguments.

    Attributes:
        vanishes: Whether it goes to 0 with the argument's own entry, as under a square. A kink
            at which the argument is 0 then leaves the loss differentiable.
    """

    node: Node
    adjoint: Adjoint
    vanishes: bool = False


Rule = Callable[[Share], list[Share] | None]


def _entrywise(*slopes: Callable[..., Any]) -> Rule:
    """The rule of an atom with these partial derivatives, as functions of its arguments."""

    def rule(share: Share) -> list[Share]:
        args = share.node.args
        pairs = zip(args, slopes, strict=True)
        return [
            Share(arg, times(share.adjoint, slope(*args)))
            for arg, slope in pairs
            if not arg.is_constant()
        ]

    return rule


def _of_square(x: Node, adjoint: Adjoint) -> list[Share]:
    """That of x². The square of `abs` or of a length is a square of its argument."""
    if plain_name(x) == "abs":
        return _of_square(x.args[0], adjoint)
    if plain_name(x) == "Pnorm" and x.p == 2:
        return _of_square(x.args[0], spread(adjoint, x))
    return [Share(x, times(2 * adjoint, x), True)]


def _power(share: Share) -> list[Share]:
    (x,), p = share.node.args, float(share.node.p.value)
    if p == 1:
        return [share._replace(node=x)]
    if p == 2:
        return _of_square(x, share.adjoint)
    slope = _signed_power(x, p - 1) if p > 1 else cp.power(x, p - 1, approx=False)
    return [Share(x, times(p * share.adjoint, slope), p > 1)]


def _signed_power(x: Node, p: float) -> Node:
    return x if p == 1 else cp.multiply(sign(x), cp.power(cp.abs(x), p, approx=False))


def _clipped(x: Node, atom: Node) -> Node:
    return cp.minimum(cp.maximum(x, -atom.M.value), atom.M.value)


def _huber(share: Share) -> list[Share]:
    (x,) = share.node.args
    return [Share(x, times(2 * share.adjoint, _clipped(x, share.node)), True)]


def _scaled_huber(share: Share) -> list[Share]:
    x, t = share.node.args
    ratio = _clipped(x / t, share.node)
    return [
        Share(x, times(2 * share.adjoint, ratio), True),
        Share(t, times(-share.adjoint, cp.square(ratio))),
    ]


def _magnitude(share: Share) -> list[Share] | None:
    """`abs`, and `norm1` of entries that have one sign."""
    (x,), is_sum = share.node.args, plain_name(share.node) == "norm1"
    adjoint = spread(share.adjoint, share.node) if is_sum else share.adjoint
    vanishes = share.vanishes and share.node.size == x.size
    if x.is_nonneg() or x.is_nonpos():
        return [Share(x, adjoint if x.is_nonneg() else -adjoint, vanishes)]
    return [Share(x, times(adjoint, sign(x)), True)] if vanishes else None


def _extreme(share: Share) -> list[Share] | None:
    """`maximum` or `minimum` of x and 0. Where that is not x, an adjoint that vanishes is 0."""
    others = [arg for arg in share.node.args if not arg.is_constant() or array_of(arg).any()]
    if len(others) > 1:
        return None
    (x,), is_maximum = others, plain_name(share.node) == "maximum"
    if share.vanishes and plain_name(x) == "AddExpression":
        # A kink behind a threshold, as in pos(|r| − ε), lies where the adjoint is 0.
        moving = [arg for arg in x.args if not arg.is_constant()]
        offset = sum(array_of(arg) for arg in x.args if arg.is_constant())
        if len(moving) == 1 and np.all(offset <= 0 if is_maximum else offset >= 0):
            return [share._replace(node=moving[0])]
    is_itself = x.is_nonneg() if is_maximum else x.is_nonpos()
    return [share._replace(node=x)] if share.vanishes or is_itself else None


def _norm(share: Share) -> list[Share] | None:
    node, (x,), p = share.node, share.node.args, float(share.node.p)
    if p > 1 and not (share.vanishes or _is_never_zero(node)):
        return None
    ratios = Function("ratio", _ratio, x.shape, x, spread(node, node))
    slope = _signed_power(ratios, p - 1) if p > 1 else cp.power(ratios, p - 1, approx=False)
    return [Share(x, times(spread(share.adjoint, node), slope), p > 1)]


def _ratio(top: Any, bottom: Any) -> Any:
    return top / np.where(bottom == 0, 1.0, bottom)


def _is_never_zero(norm: Node) -> bool:
    """Whether each group holds a constant that is not 0, as in ‖(x, 1)‖."""
    (x,), variables = norm.args, trees.variables_in([norm])
    points = [
        {v.id: gaussian(v.size, 1, 2 * k + seed).reshape(v.shape) for k, v in enumerate(variables)}
        for seed in (0, 1)
    ]
    first, second = (trees.as_array(trees.evaluate(x, point)) for point in points)
    return x.is_affine() and bool(np.any((first == second) & (first != 0), axis=norm.axis).all())


def _quad_over_lin(share: Share) -> list[Share]:
    x, y = share.node.args
    scaled = times(1 / array_of(y), share.adjoint) if y.is_constant() else share.adjoint / y
    shares = _of_square(x, spread(scaled, share.node))
    return shares if y.is_constant() else [*shares, Share(y, -times(scaled, share.node))]


def _quad_form(share: Share) -> list[Share]:
    x, matrix = share.node.args  # `freeze` has made it symmetric
    return [Share(x, times(2 * share.adjoint, matrix @ x))]


def _log_sum_exp(share: Share) -> list[Share]:
    (x,), node = share.node.args, share.node
    return [Share(x, times(spread(share.adjoint, node), cp.exp(x - spread(node, node))))]


def _geo_mean(share: Share) -> list[Share]:
    (x,), node = share.node.args, share.node
    kept = iter(node.w)
    weights = np.array([float(next(kept)) if own else 0.0 for own in trees.mean_weights(node)])
    axes = np.arange(x.ndim) if node.axis is None else np.atleast_1d(node.axis)
    table = np.zeros(x.shape)
    # CVXPY numbers the weights by columns.
    moved = np.moveaxis(table, axes[::-1], range(-len(axes), 0))
    moved[...] = weights.reshape(moved.shape[x.ndim - len(axes) :])
    ratios = Function("ratio", _ratio, x.shape, table, x)
    return [Share(x, times(spread(times(share.adjoint, node), node), ratios))]


def _risk_sets(share: Share) -> list[Share]:
    z = share.node.args[0]
    slopes = Function("risk_shares", share.node.function().gradient, z.shape, z)
    return [Share(z, times(share.adjoint, slopes))]


def _matrix_frac(share: Share) -> list[Share]:
    x, matrix = share.node.args
    solved = inverse(matrix) @ shaped(x, (matrix.shape[0], x.size // matrix.shape[0]))
    return [
        Share(x, times(2 * share.adjoint, solved)),
        Share(matrix, times(-share.adjoint, solved @ solved.T)),
    ]


def _log_slope(matrix: Node) -> Node:
    return matrix_log(matrix) + np.eye(matrix.shape[0])


RULES: dict[str, Rule] = {
    "exp": _entrywise(cp.exp),
    "log": _entrywise(cp.inv_pos),
    "log1p": _entrywise(lambda x: cp.inv_pos(1 + x)),
    "logistic": _entrywise(lambda x: cp.exp(-cp.logistic(-x))),
    "entr": _entrywise(lambda x: -cp.log(x) - 1),
    "xexp": _entrywise(lambda x: cp.multiply(1 + x, cp.exp(x))),
    "rel_entr": _entrywise(lambda x, y: cp.log(x / y) + 1, lambda x, y: -x / y),
    "kl_div": _entrywise(lambda x, y: cp.log(x / y), lambda x, y: 1 - x / y),
    "Power": _power,
    "huber": _huber,
    "HuberPerspectiveAtom": _scaled_huber,
    "abs": _magnitude,
    "norm1": _magnitude,
    "maximum": _extreme,
    "minimum": _extreme,
    "Pnorm": _norm,
    "quad_over_lin": _quad_over_lin,
    "QuadForm": _quad_form,
    "log_sum_exp": _log_sum_exp,
    "GeoMean": _geo_mean,
    "RiskSets": _risk_sets,
    "MatrixFrac": _matrix_frac,
    "log_det": _entrywise(inverse),
    "tr_inv": _entrywise(lambda x: -inverse(x) @ inverse(x)),
    "von_neumann_entr": _entrywise(lambda x: -_log_slope(x)),
    "quantum_rel_entr": _entrywise(
        lambda x, y: _log_slope(x) - matrix_log(y), lambda x, y: -log_derivative(y, x)
    ),
}
