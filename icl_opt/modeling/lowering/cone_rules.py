"""The exact rule of each kind of constraint.

The exponential and the power cone are written as inequalities on homogeneous atoms. Every entry
then keeps its own unit and its own digits, which a projection onto the cone would mix.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from icl_opt import atoms
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering.affine import Affine, interleave
from icl_opt.modeling.lowering.builder import Builder
from icl_opt.modeling.lowering.rules import geometric_means, relative_entropy, symmetric_part
from icl_opt.modeling.lowering.trees import Node, as_array


def _flat(values: Affine) -> Affine:
    return values.reshaped((values.size,))


def _by_rows(cone: Node, values: Affine, count: int) -> Affine:
    """An argument with one row for each of `count` cones."""
    places = values.positions()
    return values.gather((places if cone.axis else places.T).reshape(count, -1))


def _second_order(builder: Builder, cone: Node, number: int, top: Affine, rest: Affine) -> None:
    groups = interleave(_flat(top), _by_rows(cone, rest, top.size))
    builder.in_cone(atoms.SecondOrder(groups.shape[1]), groups, number)


def _rotated(builder: Builder, cone: Node, number: int, t: Affine, u: Affine, x: Affine) -> None:
    """‖x‖² ≤ 2tu is the cone ‖(√2·x, t − u)‖ ≤ t + u."""
    t, u = _flat(t), _flat(u)
    groups = interleave(t.plus(u), t.minus(u), _by_rows(cone, x, t.size).times(2**0.5))
    builder.in_cone(atoms.SecondOrder(groups.shape[1]), groups, number)


def _semidefinite(builder: Builder, cone: Node, number: int, x: Affine) -> None:
    for places in x.positions().reshape(-1, *x.shape[-2:]):
        builder.in_cone(atoms.Semidefinite(places.size), symmetric_part(x.gather(places)), number)


def _exponential(builder: Builder, cone: Node, _: int, x: Affine, y: Affine, z: Affine) -> None:
    """y·exp(x/y) ≤ z, and the closure of that."""
    if y.pieces or not np.all(y.shift > 0):
        builder.at_most_zero(x.plus(relative_entropy(builder, y, z)))
    else:
        growth = builder.apply(atoms.Exponential(), x.times(1 / y.shift))
        builder.at_most_zero(growth.times(y.shift).minus(z))


def _power(builder: Builder, rows: Affine, shares: Array, z: Affine) -> None:
    """The geometric mean of each row is at least |z|."""
    means = geometric_means(builder, rows, shares)
    for sign in (1.0, -1.0):
        builder.at_most_zero(_flat(z).times(sign).minus(means))


def _power_3d(builder: Builder, cone: Node, _: int, x: Affine, y: Affine, z: Affine) -> None:
    share = as_array(cone.alpha.value).ravel()
    _power(builder, interleave(_flat(x), _flat(y)), np.column_stack([share, 1 - share]), z)


def _power_nd(builder: Builder, cone: Node, _: int, x: Affine, z: Affine) -> None:
    shares = _by_rows(cone, Affine.constant(as_array(cone.alpha.value)), z.size)
    _power(builder, _by_rows(cone, x, z.size), shares.shift.reshape(shares.shape), z)


# Each is called as rule(builder, constraint, its number, *lowered arguments).
CONE_RULES: dict[str, Callable[..., None]] = {
    "Inequality": lambda builder, _, number, x, y: builder.at_most_zero(x.minus(y), number),
    "NonPos": lambda builder, _, number, x: builder.at_most_zero(x, number),
    "NonNeg": lambda builder, _, number, x: builder.at_most_zero(x.times(-1.0), number),
    "Equality": lambda builder, _, number, x, y: builder.zero(x.minus(y), number),
    "Zero": lambda builder, _, number, x: builder.zero(x, number),
    "SOC": _second_order,
    "RSOC": _rotated,
    "PSD": _semidefinite,
    "ExpCone": _exponential,
    "PowCone3D": _power_3d,
    "PowConeND": _power_nd,
}
