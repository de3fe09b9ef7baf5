"""The exact rule of each nonlinear atom of CVXPY. A concave atom is minus a convex one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

from icl_opt import atoms
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.modeling.lowering.affine import Affine, concatenate, interleave
from icl_opt.modeling.lowering.builder import Builder, Slopes
from icl_opt.modeling.lowering.copies import roundings_of
from icl_opt.modeling.lowering.freeze import root_of
from icl_opt.modeling.lowering.linear_rules import grouped, summed
from icl_opt.modeling.lowering.trees import Node, is_even_power, mean_weights, walk
from icl_opt.tolerances import EPS, NONZERO

Rule = Callable[..., Affine]  # called as rule(builder, node, *lowered arguments)

# Up to this length, running sums are rows of a triangular matrix. Extra coordinates would pile up
# in a stream, where each task brings its own.
_SHORT = 1000


class NoRule(Exception):
    """Something has no exact rule. The argument names it."""


def _number(value: float) -> Affine:
    return Affine.constant(np.array(float(value)))


def _magnitude(builder: Builder, node: Node, x: Affine) -> Affine:
    if node.args[0].is_nonneg() and not node.args[0].is_affine():
        return x
    return builder.apply(Slopes(-1.0, 1.0), x)


def _maximum(builder: Builder, node: Node, *args: Affine) -> Affine:
    best, *rest = sorted((arg.broadcast(node.shape) for arg in args), key=lambda a: len(a.pieces))
    if len(rest) == 1:
        return builder.apply(Slopes(0.0, 1.0), rest[0].minus(best)).plus(best)
    return _top(builder, interleave(*(arg.reshaped((node.size,)) for arg in (best, *rest))), node)


def _top(builder: Builder, groups: Affine, node: Node) -> Affine:
    """The largest entry of each row."""
    builder.differentiable = False
    top = builder.fresh((node.size, 1))
    builder.at_most_zero(groups.minus(top))
    return top.reshaped(node.shape)


def _max(builder: Builder, node: Node, x: Affine) -> Affine:
    return _top(builder, grouped(node, x)[0], node)


def _norm_inf(builder: Builder, node: Node, x: Affine) -> Affine:
    groups = grouped(node, x)[0]
    return _top(builder, interleave(groups, groups.times(-1.0)), node)


def _sum_largest(builder: Builder, node: Node, x: Affine) -> Affine:
    groups, width = grouped(node, x)
    if node.k >= width:
        return groups.group_sums(width, node.shape)
    level = builder.fresh((node.size, 1))
    excess = builder.apply(Slopes(0.0, 1.0), groups.minus(level)).group_sums(width, node.shape)
    return excess.plus(level.reshaped(node.shape).times(float(node.k)))


def _mirrored(rule: Rule) -> Rule:
    """The rule of x ↦ −f(−x)."""
    return lambda builder, node, *args: rule(builder, node, *(a.times(-1.0) for a in args)).times(
        -1.0
    )


def _even(builder: Builder, x: Affine, make: Callable[[bool], atoms.Smooth]) -> Affine:
    """An even atom of x. Of `abs` or `pos` of something, it is a smooth atom of that."""
    found = builder.origin(x)
    if found is not None and isinstance(found[0].atom, Slopes):
        inner, one_sided = found[0].argument.reshaped(x.shape), found[0].atom.low == 0
        return builder.apply(make(one_sided), inner.times(abs(found[1])))
    return builder.apply(make(False), x)


def _cleaned_triangle(matrix: Matrix) -> Matrix:
    """A user's own triangular factor, with zeros for the entries below the rounding of QR.

    Any other matrix stays as it is: a small row of data is a row in small units.
    """
    if not mx.is_dense(matrix) or len(matrix) < 2 or matrix[-1, 0] or np.tril(matrix, -1).any():
        return matrix
    return mx.chopped(matrix, NONZERO * EPS * mx.column_norms(matrix))


def _raised(builder: Builder, x: Affine, p: float) -> Affine:
    """|x|**p."""
    found = builder.origin(x)
    if found is not None and isinstance(found[0].atom, atoms.Norm) and found[0].atom.p == p:
        powers = _raised(builder, found[0].argument, p).group_sums(found[0].atom.width, x.shape)
        return powers.times(abs(found[1]) ** p)
    if p == 2:
        x = x._replace(
            pieces=tuple(part._replace(base=_cleaned_triangle(part.base)) for part in x.pieces)
        )
    return _even(builder, x, lambda one_sided: atoms.Power(p, one_sided))


def _power(builder: Builder, node: Node, x: Affine) -> Affine:
    p = float(node.p.value)
    if p == 1:
        return x
    if p < 1:
        builder.nonnegative(x)
        return builder.apply(atoms.Decreasing(p), x).times(1.0 if p < 0 else -1.0)
    if is_even_power(p) or node.args[0].is_nonneg():
        return _raised(builder, x, p)
    if not node.args[0].is_affine():
        return builder.apply(atoms.Power(p, True), x)
    builder.nonnegative(x)
    return _raised(builder, x, p)


def _huber(builder: Builder, node: Node, x: Affine) -> Affine:
    threshold = float(node.M.value)
    if threshold == 0:
        return Affine.constant(np.zeros(node.shape))
    return _even(builder, x, lambda one_sided: atoms.Huber(threshold, one_sided))


def _quad_over_lin(builder: Builder, node: Node, x: Affine, y: Affine) -> Affine:
    if not y.pieces and y.shift[0] > 0:
        roundings = max(map(roundings_of, walk([node.args[0]])))
        squares = (
            builder.apply(atoms.SQUARE, x, roundings) if roundings else _raised(builder, x, 2.0)
        )
        return summed(node, squares).times(1 / y.shift[0])
    if not x.pieces and y.pieces:
        builder.nonnegative(y)
        total = summed(node, Affine(x.shape, (), x.shift**2)).shift
        return builder.apply(atoms.Decreasing(-1.0), y).broadcast(node.shape).times(total)
    # ‖x‖² ≤ t·y is the cone ‖(2x, t − y)‖ ≤ t + y.
    builder.constrained = True
    groups, width = grouped(node, x)
    top, y = builder.fresh((node.size,)), y.reshaped(())
    cone = interleave(top.plus(y), top.minus(y), groups.times(2.0))
    builder.in_cone(atoms.SecondOrder(width + 2), cone)
    return top.reshaped(node.shape)


def _quad_form(builder: Builder, node: Node, x: Affine, _: None) -> Affine:
    root = root_of(node)
    builder.doubts += root.doubts
    if not root.rows.shape[0]:
        return _number(0)
    rotated = x.mapped(root.rows, (root.rows.shape[0],))
    # Cholesky's factor of a definite matrix is the exact one of a matrix within rounding of it.
    roundings = root.relative_error if root.relative_error > 1 else 0.0
    return builder.apply(atoms.SQUARE, rotated, roundings).total()


def _pnorm(builder: Builder, node: Node, x: Affine) -> Affine:
    p = float(node.original_p)
    groups, width = grouped(node, x)
    if p < 1:
        return _concave_norm(builder, groups, p).reshaped(node.shape)
    atom = Slopes(-1.0, 1.0) if width == 1 else atoms.Norm(p, width)
    return builder.apply(atom, groups).reshaped(node.shape)


def _concave_norm(builder: Builder, x: Affine, p: float) -> Affine:
    """(Σ xᵖ)^(1/p) of each row, by power cones (MOSEK Modeling Cookbook, section 4.2)."""
    if x.shape[1] == 1:
        builder.nonnegative(x)
        return x
    low = builder.fresh((x.shape[0], 1))
    each = low.broadcast(x.shape)
    if p > 0:
        parts = _mean_of_two(builder, x, each, p)
        builder.at_most_zero(low.minus(parts.group_sums(x.shape[1], low.shape)))
    else:
        parts = builder.fresh(x.shape)
        builder.at_most_zero(each.minus(_mean_of_two(builder, x, parts, p / (p - 1))))
        builder.at_most_zero(parts.group_sums(x.shape[1], low.shape).minus(low))
    return low


def _mean_of_two(builder: Builder, x: Affine, y: Affine, share: float) -> Affine:
    pairs = interleave(x.reshaped((x.size,)), y.reshaped((x.size,)))
    return geometric_means(builder, pairs, np.array([share, 1 - share])).reshaped(x.shape)


def geometric_means(builder: Builder, rows: Affine, shares: Array) -> Affine:
    """Π xᵢ**shares[i] for each row x. The shares are one row for all, or one for each."""
    builder.nonnegative(rows)
    if rows.shape[1] == 1:
        return rows.reshaped((rows.size,))
    shares = np.broadcast_to(shares / shares.sum(axis=-1, keepdims=True), rows.shape)
    kinds, which = np.unique(shares, axis=0, return_inverse=True)
    means = [
        builder.apply(
            atoms.GeometricMean(tuple(own.tolist())), rows.gather(rows.positions()[which == kind])
        )
        for kind, own in enumerate(kinds)
    ]
    order = np.argsort(np.argsort(which, kind="stable"))
    return (means[0] if len(means) == 1 else concatenate(means).gather(order)).times(-1.0)


def _geo_mean(builder: Builder, node: Node, x: Affine) -> Affine:
    axes = np.arange(len(x.shape)) if node.axis is None else np.atleast_1d(node.axis)
    # CVXPY numbers the weights by columns.
    places = np.moveaxis(x.positions(), axes[::-1], range(-len(axes), 0)).reshape(node.size, -1)
    shares = np.array([float(share) for share in node.w])
    places = places[:, np.flatnonzero(mean_weights(node))][:, shares > 0]
    return geometric_means(builder, x.gather(places), shares[shares > 0]).reshaped(node.shape)


def _xexp(builder: Builder, node: Node, x: Affine) -> Affine:
    x = builder.bound(x)
    builder.nonnegative(x)
    return builder.apply(atoms.XExp(), x)


def _log_det(builder: Builder, node: Node, x: Affine) -> Affine:
    builder.constrained = True
    upper = symmetric_part(x).gather(x.positions()[np.triu_indices(x.shape[0])])
    if upper.size == 1:
        return _on_positive(atoms.Decreasing(0.0))(builder, node, upper).reshaped(node.shape)
    return builder.apply(atoms.LogDet(upper.size), upper).times(-1.0).reshaped(node.shape)


def _log_sum_exp(builder: Builder, node: Node, x: Affine) -> Affine:
    groups, width = grouped(node, x)
    values = groups if width == 1 else builder.apply(atoms.LogSumExp(width), groups)
    return values.reshaped(node.shape)


def _on_positive(atom: atoms.Smooth, shift: float = 0.0) -> Rule:
    """The rule of the concave −atom(x + shift)."""

    def rule(builder: Builder, node: Node, x: Affine) -> Affine:
        x = x.plus(_number(shift))
        builder.nonnegative(x)
        return builder.apply(atom, x).times(-1.0)

    return rule


def _rel_entr(builder: Builder, node: Node, x: Affine, y: Affine) -> Affine:
    return relative_entropy(builder, x.broadcast(node.shape), y.broadcast(node.shape))


def relative_entropy(builder: Builder, x: Affine, y: Affine) -> Affine:
    for side in (x, y):
        if side.pieces or side.shift.min() < 0:
            builder.nonnegative(side)
    if not x.pieces:
        logs = builder.apply(atoms.Decreasing(0.0), y).times(x.shift)
        return logs.plus(Affine(x.shape, (), xlogy(x.shift, np.abs(x.shift))))
    if not y.pieces:
        if not y.shift.all():
            builder.at_most_zero(x.times(1.0 * (y.shift == 0)))
        slope = np.log(np.where(y.shift > 0, y.shift, 1.0))
        return builder.apply(atoms.Entropy(), x).minus(x.times(slope))
    pairs = interleave(x.reshaped((x.size,)), y.reshaped((x.size,)))
    return builder.apply(atoms.RelativeEntropy(), pairs).reshaped(x.shape)


def _kl_div(builder: Builder, node: Node, x: Affine, y: Affine) -> Affine:
    return _rel_entr(builder, node, x, y).minus(x).plus(y)


def _cumsum(builder: Builder, node: Node, x: Affine) -> Affine:
    """Long running sums are extra coordinates, whose differences are the entries."""
    places = x.positions().ravel() if node.axis is None or not x.shape else x.positions()
    places = np.moveaxis(places, node.axis or 0, 0) if x.shape else places
    length, order = len(places), np.argsort(places.ravel()).reshape(node.shape)
    if length <= _SHORT or not builder.may_add:
        mx.require_room(length, length)
        return x.gather(places).mapped(np.tri(length), places.shape, x.size // length).gather(order)
    sums, builder.has_added = builder.fresh(places.shape), True
    before = sums.gather(np.roll(sums.positions(), 1, axis=0))
    builder.zero(
        sums.minus(before.times(1.0 * (sums.positions() >= x.size // length))).minus(
            x.gather(places)
        )
    )
    return sums.gather(order)


def symmetric_part(x: Affine) -> Affine:
    return x.plus(x.gather(x.positions().T)).times(0.5)


def _identity(scalar: Affine, order: int) -> Affine:
    return scalar.broadcast((order, order)).times(np.eye(order))


def _lambda_max(builder: Builder, node: Node, x: Affine) -> Affine:
    largest = builder.fresh((node.size,))
    for place, entries in enumerate(x.positions().reshape(-1, *x.shape[-2:])):
        matrix = x.gather(entries)
        if not node.args[0].is_symmetric():  # CVXPY defines it for symmetric matrices only
            builder.constrained = True
            upper = np.triu_indices(len(entries), 1)
            builder.zero(x.gather(entries[upper]).minus(x.gather(entries.T[upper])))
        top = _identity(largest.gather(np.array(place)), len(entries))
        builder.in_cone(atoms.Semidefinite(matrix.size), top.minus(symmetric_part(matrix)))
    return largest.reshaped(node.shape)


def _bordered(builder: Builder, upper: Affine, x: Affine, lower: Affine) -> None:
    """Require [[upper, x], [xᵀ, lower]] ⪰ 0."""
    middle = upper.size + x.positions()
    places = np.block(
        [[upper.positions(), middle], [middle.T, upper.size + x.size + lower.positions()]]
    )
    builder.in_cone(atoms.Semidefinite(places.size), concatenate([upper, x, lower]).gather(places))


def _sigma_max(builder: Builder, node: Node, x: Affine) -> Affine:
    top = builder.fresh(())
    _bordered(builder, _identity(top, x.shape[0]), x, _identity(top, x.shape[1]))
    return top


def _nuclear(builder: Builder, node: Node, x: Affine) -> Affine:
    upper, lower = map(builder.symmetric, x.shape)
    _bordered(builder, upper, x, lower)
    first, second = (part.gather(part.positions().diagonal()).total() for part in (upper, lower))
    return first.plus(second).times(0.5)


RULES: dict[str, Rule] = {
    "abs": _magnitude,
    "norm1": lambda builder, node, x: summed(node, _magnitude(builder, node, x)),
    "maximum": _maximum,
    "minimum": _mirrored(_maximum),
    "max": _max,
    "min": _mirrored(_max),
    "norm_inf": _norm_inf,
    "sum_largest": _sum_largest,
    "Power": _power,
    "huber": _huber,
    "quad_over_lin": _quad_over_lin,
    "QuadForm": _quad_form,
    "Pnorm": _pnorm,
    "logistic": lambda builder, node, x: builder.apply(atoms.Logistic(), x),
    "exp": lambda builder, node, x: builder.apply(atoms.Exponential(), x),
    "log_sum_exp": _log_sum_exp,
    "log": _on_positive(atoms.Decreasing(0.0)),
    "log1p": _on_positive(atoms.Decreasing(0.0), shift=1.0),
    "entr": _on_positive(atoms.Entropy()),
    "rel_entr": _rel_entr,
    "kl_div": _kl_div,
    "cumsum": _cumsum,
    "GeoMean": _geo_mean,
    "xexp": _xexp,
    "RiskSets": lambda builder, node, x, _: builder.apply(node.function(), x).reshaped(()),
    "log_det": _log_det,
    "lambda_max": _lambda_max,
    "sigma_max": _sigma_max,
    "normNuc": _nuclear,
}
