"""Checking a declaration, and fixing it as it is now."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.deadline import time_left
from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering.copies import (
    check_data,
    copied,
    copied_node,
    factor_constant,
    own_constant,
    with_errors,
)
from icl_opt.modeling.lowering.quadratic import Root, square_root
from icl_opt.modeling.lowering.trees import (
    Node,
    as_array,
    constant_value,
    is_one_sided_power,
    kinds,
    rebuild,
    rewrite,
    show,
    substitute,
    variables_in,
    walk,
)
from icl_opt.modeling.lowering.twins import coarsest
from icl_opt.modeling.lowering.variables import check_variable, is_alias, is_same
from icl_opt.tolerances import COMPUTED_ZERO


@dataclass
class Frozen:
    """An expression and constraints with no parameter, indicator or inner problem left in them.

    Attributes:
        variables: All of them, in the order in which they were created.
        inner: Those that came from `partial_optimize`, to be minimized over.
    """

    expression: cp.Expression
    constraints: list[cp.Constraint] = field(default_factory=list)
    variables: list[cp.Variable] = field(default_factory=list)
    inner: list[cp.Variable] = field(default_factory=list)


def freeze(
    expression: cp.Expression,
    constraints: Sequence[cp.Constraint] = (),
    precision: float | None = None,
) -> Frozen:
    """Copy all data, those of parameters too, and refuse what has no meaning as a convex loss."""
    frozen = Frozen(expression)
    found: dict[int, cp.Variable] = {}

    def change(node: Node, args: list[Node]) -> Node:
        names = kinds(node)
        if isinstance(node, cp.Variable):
            first = found.setdefault(node.id, check_variable(node))
            if is_alias(first, node):  # it is the same variable, with the attributes of both
                frozen.constraints += substitute(copied(node.domain), {node.id: first})
                return first
            if not is_same(first, node):
                raise TaskError(
                    f"the variables {found[node.id].name()} and {node.name()} were made in "
                    "different processes, and CVXPY gave them one id. Make new variables after "
                    "unpickling the old ones."
                )
        elif isinstance(node, cp.Constant | cp.Parameter):
            return with_errors(copied_node(node, args), precision)
        elif "PartialProblem" in names:
            inner = {variable.id for variable in node.dont_opt_vars}
            frozen.inner += [v for v in node.args[0].variables() if v.id not in inner]
            frozen.constraints += args[1:]
            return args[0]
        elif "indicator" in names:
            frozen.constraints += args
            return cp.Constant(0.0)
        elif "perspective" in names and not all(isinstance(a, cp.Variable) for a in node.args):
            # A copy may have any affine arguments, and the atom's function takes only variables.
            own = [cp.Variable(arg.shape, nonneg=not place) for place, arg in enumerate(args)]
            frozen.inner += own
            frozen.constraints += [new == arg for new, arg in zip(own, args, strict=True)]
            found.update({variable.id: check_variable(variable) for variable in own})
            return copied_node(node.copy(own), own)
        elif "LogicExpression" in names and node.is_constant():
            return own_constant(constant_value(node))
        elif "QuadForm" in names:
            return _quadratic(node, args)
        elif "psd_wrap" in names and args[0].is_constant():
            if not hasattr(node, "icl_root") or args[0] is not node.args[0]:
                return _wrapped(_constant(args[0]), node, coarsest(args))
        elif "Power" in names:
            power = _with_one_exponent(copied_node(node, args))
            return rebuild(power, [cp.pos(args[0])]) if is_one_sided_power(power) else power
        elif "Pnorm" in names:
            return _with_one_exponent(copied_node(node, args))
        elif "cummax" in names and node.axis is None:
            raise TaskError(f"cummax needs an axis: {show(node)}. Give axis=, or flatten first.")
        elif len(node.shape if isinstance(node, cp.Expression) else ()) == 2:
            _check_broadcast(node)
        return copied_node(node, args)

    nodes = walk([expression, *constraints])
    roots = [expression, *_bounded(constraints)]
    if any(_holds_constraints(node) for node in nodes):
        roots = rewrite(roots, _bounded_inside)
    roots = rewrite(roots, change)
    if frozen.inner or frozen.constraints:
        # Minimizing over inner variables last is right only where the whole is convex.
        check_convex(Frozen(expression, list(constraints)))
    frozen.expression, frozen.constraints = roots[0], roots[1:] + frozen.constraints
    frozen.variables = [found[key] for key in sorted(found)]
    return frozen


def check_convex(frozen: Frozen) -> None:
    """Refuse a loss or a constraint that the rules of DCP cannot show to be convex."""
    # Children come first, so that CVXPY's cached recursion stays shallow.
    for node in filter(lambda node: node.args, walk([frozen.expression, *frozen.constraints])):
        time_left()
        if isinstance(node, cp.Constraint):
            sound = node.is_dcp() and "FiniteSet" not in kinds(node)
        else:
            sound = node.is_convex() or node.is_concave()
        if not sound:
            kind = "constraint" if isinstance(node, cp.Constraint) else "subexpression"
            raise TaskError(
                f"this {kind} is not convex by the rules of DCP: {show(node)}. Rewrite it "
                "with CVXPY's atoms; a loss that is truly not convex cannot be used."
            )
        if "Atom" in kinds(node) and not node.is_constant():
            _check_operands(node)
    if not frozen.expression.is_convex():
        raise TaskError(
            f"the loss is concave, not convex: {show(frozen.expression)}. A concave function "
            "can only be maximized, and a convex one only minimized."
        )


def _check_operands(node: Node) -> None:
    for arg in node.args:
        plain = not arg.args or ("NegExpression" in kinds(arg) and not arg.args[0].args)
        if not plain and arg.is_constant() and "Wrap" not in kinds(arg) and not arg.parameters():
            check_data(constant_value(arg), arg, bounded=False)
    if "DivExpression" in kinds(node) and not as_array(constant_value(node.args[1])).all():
        raise TaskError(f"this divides by zero: {show(node)}.")


def _constant(node: Node) -> Any:
    return check_data(constant_value(node), node)


def _infinite_side(constraint: cp.Constraint) -> tuple[int, Array] | None:
    """The side of an inequality that is a bound with infinite entries, and all its entries."""
    if "Inequality" not in kinds(constraint):
        return None
    for side, infinity in enumerate((-np.inf, np.inf)):
        bound = constraint.args[side]
        if bound.is_constant() and not variables_in([bound]) and _holds_infinity(bound):
            values = np.broadcast_to(as_array(constant_value(bound)), constraint.shape).ravel()
            if np.any(values == infinity):
                return side, values
    return None


def _holds_infinity(bound: Node) -> bool:
    values = [node.value for node in walk([bound]) if not node.args]
    return all(value is not None for value in values) and any(
        np.isinf(value.data if sp.issparse(value) else value).any() for value in values
    )


def finite_entries(constraint: cp.Constraint) -> Array | None:
    """The entries of a constraint that `freeze` keeps, if those are not all."""
    found = _infinite_side(constraint)
    return found and np.flatnonzero(found[1] != (np.inf if found[0] else -np.inf))


def _bounded(constraints: Sequence[cp.Constraint]) -> Iterator[cp.Constraint]:
    """The constraints without the entries whose bound is infinite, and so no bound."""
    for constraint in constraints:
        if (found := _infinite_side(constraint)) is None:
            yield constraint
        elif (kept := finite_entries(constraint)) is not None and len(kept):
            side, values = found
            entries = cp.vec(constraint.args[1 - side] + np.zeros(constraint.shape), order="C")
            rule = entries[kept] <= values[kept] if side else values[kept] <= entries[kept]
            yield rule.set_label(constraint.label)


def _holds_constraints(node: Node) -> bool:
    return "indicator" in (names := kinds(node)) or "PartialProblem" in names


def _bounded_inside(node: Node, args: list[Node]) -> Node | None:
    """An indicator or an inner problem with its constraints `_bounded`."""
    if _holds_constraints(node) and any(map(_infinite_side, args)):
        return rebuild(node, list(_bounded(args)))
    return None


def _with_one_exponent(node: Node) -> Node:
    """The power or norm with the exponent that was written, for its curvature and value too.

    CVXPY takes those from a nearby fraction: x**0.9999 would be affine. An exponent that is such
    a fraction up to rounding becomes that fraction.
    """
    is_norm = "Pnorm" in kinds(node)
    written, fraction = (node.original_p, node.p) if is_norm else (node.p.value, node.p_used)
    if float(written) == float(fraction):
        return node
    is_fraction = math.isclose(written, fraction, rel_tol=COMPUTED_ZERO)
    p = float(fraction if is_fraction else written)
    if is_norm:
        return cp.pnorm(node.args[0], p, node.axis, node.keepdims, approx=is_fraction)
    return rebuild(cp.power(node.args[0], p, approx=is_fraction), node.args)


def _wrapped(matrix: Any, node: Node, error: float) -> Node:
    root = square_root(sp.csr_array(matrix) if sp.issparse(matrix) else np.asarray(matrix), error)
    if root is None:
        raise TaskError(
            f"the matrix of {show(node)[:40]}…, of shape {matrix.shape}, is not positive "
            "semidefinite, so the loss is not convex. If it is a Gram matrix XᵀX, write "
            "sum_squares(X @ w). If its entries are rounded, give precision=."
        )
    wrap = cp.psd_wrap(factor_constant((matrix + matrix.T) / 2, 0.0, error))
    wrap.icl_root = root
    return wrap


def root_of(form: Node) -> Root:
    """The square root of a frozen quadratic form's matrix."""
    return form.args[1].icl_root


def _quadratic(node: Node, args: list[Node]) -> Node:
    """The form with its own test of convexity, since CVXPY's may not converge."""
    if hasattr(args[1], "icl_root"):
        return None
    matrix = _constant(args[1])
    sign = -1.0 if matrix.diagonal().sum() < 0 else 1.0
    form = type(node)(args[0], _wrapped(sign * matrix, node, coarsest(args[1:])))
    return form if sign > 0 else -form


def _stretched(node: Node) -> tuple[int, ...] | None:
    """The shape that CVXPY broadcast to make `node`, if it did."""
    names = kinds(node)
    if "broadcast_to" in names:
        return node.args[0].shape
    if "MulExpression" in names and "multiply" not in names and node.args[0].shape[-1:] == (1,):
        for ones, other in (node.args, node.args[::-1]):
            if isinstance(ones, cp.Constant) and np.all(as_array(ones.value) == 1):
                return other.shape
    return None


def _is_prediction(expression: Node) -> bool:
    """Whether unknowns are multiplied by an array of data in it, as in `X @ w`."""
    return any(
        factor.is_constant() and factor.size > 1 and "Promote" not in kinds(factor)
        for node in walk([expression])
        if "MulExpression" in kinds(node) and not node.is_constant() and _stretched(node) is None
        for factor in node.args
    )


def _check_broadcast(node: Node) -> None:
    """Refuse a column of data against a row of predictions, or the other way round."""
    count, names = node.shape[0], kinds(node)
    if (
        count == 1
        or node.shape[1] != count
        or {"AddExpression", "multiply", "Elementwise"}.isdisjoint(names)
    ):
        return
    args = [arg for arg in node.args if not arg.is_scalar() and "Promote" not in kinds(arg)]
    shapes = [_stretched(arg) or arg.shape for arg in args]
    if node.shape in shapes:
        return
    columns = [arg for arg, shape in zip(args, shapes, strict=True) if shape == (count, 1)]
    rows = [(arg, shape) for arg, shape in zip(args, shapes, strict=True) if shape != (count, 1)]
    if not columns or not rows or columns[0].is_constant() == rows[0][0].is_constant():
        return
    if _is_prediction(rows[0][0] if columns[0].is_constant() else columns[0]):
        raise TaskError(
            f"shapes {rows[0][1]} and {(count, 1)} are broadcast to {node.shape}, which pairs "
            "every prediction with every target. Flatten the column with .ravel()."
        )
