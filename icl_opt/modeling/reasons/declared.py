"""A user's constraint as a list of entries. Each cone of a conic constraint is one entry."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import TaskError, printable
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.freeze import finite_entries
from icl_opt.modeling.lowering.registry import plain_name

# For each kind of elementwise constraint, the sign with which its `expr` is at most 0.
ELEMENTWISE = {"Inequality": 1, "NonPos": 1, "NonNeg": -1, "Equality": 1, "Zero": 1}


class _Cone(NamedTuple):
    """A kind of cone.

    Attributes:
        wide: Which argument has several entries for each cone.
        sides: The two sides of each cone's inequality, lesser first, given arguments by rows.
    """

    wide: int | None
    sides: Callable[..., tuple[Array, Array]]


def _power(rule: Any, x: Array, z: Array) -> tuple[Array, Array]:
    shares = trees.as_array(rule.alpha.value)
    shares = (shares if rule.axis else shares.T).reshape(x.shape)
    return np.abs(z), np.prod(np.maximum(x, 0) ** shares, axis=1)


def _power_3d(rule: Any, x: Array, y: Array, z: Array) -> tuple[Array, Array]:
    share = trees.as_array(rule.alpha.value).ravel()
    return np.abs(z), np.maximum(x, 0) ** share * np.maximum(y, 0) ** (1 - share)


def _spectrum(_: Any, x: Array) -> tuple[Array, Array]:
    values = np.linalg.eigvalsh((x + x.swapaxes(1, 2)) / 2)
    return values[:, -1] - values[:, 0], values[:, -1]


_CONES = {
    "SOC": _Cone(1, lambda _, t, x: (np.linalg.norm(x, axis=1), t)),
    "RSOC": _Cone(2, lambda _, t, u, x: (np.sum(x**2, axis=1), 2 * t * u)),
    "PSD": _Cone(None, _spectrum),
    "ExpCone": _Cone(None, lambda _, x, y, z: (np.where(y > 0, y * np.exp(x / y), 0.0), z)),
    "PowCone3D": _Cone(None, _power_3d),
    "PowConeND": _Cone(0, _power),
}


@dataclass(frozen=True, eq=False)
class Declared:
    """A constraint, and its frozen copy.

    Attributes:
        name: Its label, or else its place in the user's list.
        frozen: `None` if all its bounds are infinite.
        finite: The entries of `given` that `frozen` has, if those are not all.
    """

    given: cp.Constraint
    name: str
    frozen: Any
    finite: Array | None

    def __deepcopy__(self, memo: dict[int, Any]) -> Declared:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # The user's own constraint may hold what cannot be pickled, such as a callback.
        if self.frozen is None:
            return Declared, (cp.Constant(0.0) <= np.inf, self.name, None, self.finite)
        return Declared, (self.frozen, self.name, self.frozen, None)

    @property
    def kind(self) -> str:
        return plain_name(self.given)

    @property
    def has_entries(self) -> bool:
        """Whether its kind is known. Any other is one entry, of which nothing can be told."""
        return self.kind in ELEMENTWISE or self.kind in _CONES

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the entries of `given`."""
        if self.kind in ELEMENTWISE:
            return self.given.shape
        if self.kind == "PSD":
            return self.given.args[0].shape[:-2]
        return self.given.args[self.kind == "PowConeND"].shape if self.has_entries else ()

    @property
    def count(self) -> int:
        """The number of entries of `frozen`."""
        return math.prod(self.shape) if self.finite is None else len(self.finite)

    def spread(self, values: Array) -> Array:
        """A value for each entry of `frozen`, as one for each of `given`, with 0 for the others."""
        if self.finite is None:
            return values.reshape(self.shape)
        result = np.zeros(self.shape, dtype=values.dtype)
        result.flat[self.finite] = values
        return result

    def places(self) -> list[Array]:
        """For each argument of a cone, the numbers of its entries, with one row for each cone."""
        found = []
        for place, arg in enumerate(self.frozen.args):
            own = np.arange(arg.size).reshape(arg.shape)
            if place == _CONES[self.kind].wide:
                found.append((own if self.frozen.axis else own.T).reshape(self.count, -1))
            else:
                cone_shape = arg.shape[-2:] if self.kind == "PSD" else ()
                found.append(own.reshape(self.count, *cone_shape))
        return found

    def sides(self, values: Mapping[int, Array]) -> tuple[Array, Array]:
        """The two sides of each entry at a point."""
        if not self.has_entries:
            raise TaskError(f"a constraint of the class {self.kind} has no sides to compare.")
        args = [trees.as_array(trees.evaluate(arg, values)) for arg in self.frozen.args]
        if self.kind in ELEMENTWISE:
            left, right, *_ = np.broadcast_arrays(*args, 0.0)
            return left.ravel(), right.ravel()
        with np.errstate(all="ignore"):
            by_rows = (arg.ravel()[own] for arg, own in zip(args, self.places(), strict=True))
            return _CONES[self.kind].sides(self.frozen, *by_rows)

    def part(self, entries: Array) -> list[cp.Constraint]:
        """Some entries of `frozen`, as constraints."""
        if len(entries) == self.count:
            return [self.frozen]
        if self.kind in ELEMENTWISE:
            own = _entries(self.frozen.expr, entries)
            is_equality = self.kind in ("Equality", "Zero")
            return [
                own == 0 if is_equality else own <= 0 if ELEMENTWISE[self.kind] > 0 else own >= 0
            ]
        pairs = zip(self.frozen.args, self.places(), strict=True)
        args = [_entries(arg, own[entries]) for arg, own in pairs]
        if self.kind == "PSD":
            return [args[0][k] >> 0 for k in range(len(entries))]
        if self.kind.startswith("PowCone"):
            shares, own = trees.as_array(self.frozen.alpha.value), self.places()[0]
            args.append(np.broadcast_to(shares, self.frozen.args[0].shape).ravel()[own[entries]])
        axis = {} if _CONES[self.kind].wide is None else {"axis": 1}
        return [type(self.frozen)(*args, **axis)]


def _entries(expression: cp.Expression, places: Array) -> cp.Expression:
    """Some entries. An elementwise atom is taken of those alone, without the others' domains."""
    is_elementwise = not {
        "Elementwise",
        "AddExpression",
        "NegExpression",
        "multiply",
        "DivExpression",
    }.isdisjoint(trees.kinds(expression))
    if is_elementwise and not expression.is_affine():
        args = []
        for arg in expression.args:
            own = np.broadcast_to(np.arange(arg.size).reshape(arg.shape), expression.shape)
            args.append(_entries(arg, own.ravel()[places]))
        return trees.rebuild(expression, args)
    picked = cp.vec(expression, order="C")[places.ravel()]
    return picked if places.ndim == 1 else cp.reshape(picked, places.shape, order="C")


def paired(
    given: Sequence[cp.Constraint],
    frozen: Sequence[cp.Constraint],
    name: str = "constraints",
    first: int = 0,
) -> list[Declared]:
    """The constraints of the list `name`, each with its copy among those that `freeze` gave."""
    copies, result = iter(frozen), []
    for place, rule in enumerate(given, first):
        finite, label = finite_entries(rule), getattr(rule, "label", None)
        own = next(copies) if finite is None or len(finite) else None
        result.append(Declared(rule, printable(label or f"{name}[{place}]"), own, finite))
    return result
