"""Walking, rebuilding and evaluating CVXPY's trees, without recursion."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import MAX_DEPTH

Node: TypeAlias = Any  # a CVXPY expression or constraint

# Atoms that are defined for nonnegative arguments only, whatever their `numeric` returns.
_NONNEGATIVE = {"entr", "log", "rel_entr", "kl_div", "GeoMean", "xexp"}


@cache
def _names(kind: type) -> tuple[str, ...]:
    return tuple(base.__name__ for base in kind.__mro__)


def kinds(node: Node) -> tuple[str, ...]:
    """The names of the node's class and its bases. CVXPY moves classes; it keeps their names."""
    return _names(type(node))  # type: ignore[arg-type]


def children(node: Node) -> Sequence[Node]:
    args = node.args
    if args and type(args[0]) is cp.Problem:  # partial_optimize
        return [args[0].objective.args[0], *args[0].constraints]
    return args


def walk(roots: Iterable[Node]) -> list[Node]:
    """Every node once, children before parents. Too deep a tree is refused."""
    order: list[Node] = []
    depths: dict[int, int] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, entered = pending.pop()
        if id(node) in depths:
            continue
        below = children(node)
        if not below:
            depths[id(node)] = 1
            order.append(node)
            continue
        if not entered:
            pending.append((node, True))
            pending += [(child, False) for child in reversed(below)]
            continue
        depths[id(node)] = depth = 1 + max([depths[id(child)] for child in below])
        if depth > MAX_DEPTH + 20:  # the package adds a few levels of its own
            raise TaskError(
                f"the expression is nested more than {MAX_DEPTH} levels deep. Build it with "
                "matrix operations, or add its terms in one flat sum."
            )
        order.append(node)
    return order


def variables_in(roots: Iterable[Node]) -> list[cp.Variable]:
    """The variables, in the order in which they were created."""
    found = {node.id: node for node in walk(roots) if isinstance(node, cp.Variable)}
    return [found[key] for key in sorted(found)]


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments, with any parameter in its settings as it is now."""
    names = kinds(node)
    if isinstance(node, cp.Constraint):
        return type(node)(*args, *node.get_data()[:-1])  # the last item is its identity
    if "norm1" in names or "norm_inf" in names:  # their `copy` drops `keepdims`
        return type(node)(args[0], axis=node.axis, keepdims=node.keepdims)
    if "huber" in names:
        return cp.huber(args[0], float(node.M.value))
    if "Power" in names:
        return type(node)(args[0], float(node.p.value), node.max_denom)
    return node.copy(list(args))


def rewrite(roots: Sequence[Node], change: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """The trees with `change(node, new children)` for each node; `None` means no change."""
    done: dict[int, Node] = {}
    for node in walk(roots):
        below = children(node)
        args = [done[id(child)] for child in below]
        new = change(node, args)
        if new is None:
            same = all(map(operator.is_, args, below))
            new = node if same else rebuild(node, args)
        done[id(node)] = new
    return [done[id(root)] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[int, cp.Expression]) -> list[Node]:
    """The trees with other expressions in place of the variables with these ids."""
    return rewrite(
        roots, lambda node, _: replacements.get(node.id) if isinstance(node, cp.Variable) else None
    )


def domain_constraints(expression: cp.Expression) -> list[cp.Constraint]:
    """The convex constraints that keep the expression finite."""
    return [constraint for constraint in expression.domain if constraint.is_dcp()]


def evaluate(expression: cp.Expression, values: Mapping[int, Array]) -> Any:
    """The value where variables, by id, have these values; NaN outside the domain."""
    done: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk([expression]):
            if isinstance(node, cp.Variable):
                done[id(node)] = values[node.id]
            elif not node.args:
                done[id(node)] = node.value
            else:
                done[id(node)] = _apply(node, [done[id(arg)] for arg in node.args])
    return done[id(expression)]


def constant_value(expression: cp.Expression) -> Any:
    """The value of a constant expression. It may hold variables, as x**0 does."""
    if not expression.args:
        return expression.value
    if "NegExpression" in kinds(expression):  # the usual form of the targets
        return -constant_value(expression.args[0])
    variables = expression.variables()
    return evaluate(expression, {variable.id: np.ones(variable.shape) for variable in variables})


def _apply(node: Node, args: list[Any]) -> Any:
    names = kinds(node)
    if "SuppFuncAtom" in names:  # it has no `numeric`, and solves a problem for its value
        return node._parent(cp.Constant(args[0])).value
    if "Power" in names:
        p = float(node.p.value)
        restricted = p not in (0, 1) and not is_even_power(p)
    else:
        restricted = not _NONNEGATIVE.isdisjoint(names) and "log1p" not in names
    if restricted:
        args = [_nonnegative(as_array(arg)) for arg in args]
    elif "quad_over_lin" in names:
        top, bottom = as_array(args[0]), _nonnegative(as_array(args[1]))
        args = [top, bottom + (not top.any())]  # its limit at 0/0 is 0
    elif "multiply" in names or "MulExpression" not in names:
        args = [
            as_array(arg) if sp.issparse(arg) and not node.is_constant() else arg for arg in args
        ]
    try:
        value = node.numeric(args)
    except (ValueError, np.linalg.LinAlgError):  # a matrix function of NaN, or outside its domain
        return np.full(node.shape, np.nan)
    # Some atoms return another shape than they declare, which the next operation would broadcast.
    misshapen = isinstance(value, np.ndarray) and value.size == node.size
    return value.reshape(node.shape) if misshapen else value


def is_even_power(p: float) -> bool:
    """Whether CVXPY defines x**p for negative x too: only for p = 2, 4, 8, …"""
    return p >= 2 and p == int(p) and int(p) & (int(p) - 1) == 0


def _nonnegative(values: Array) -> Array:
    rounding = 1e-12 * max(1.0, float(np.abs(values).max(initial=0.0)))
    return np.where(values < -rounding, np.nan, np.maximum(values, 0.0))


def as_array(value: Any) -> Array:
    return value.toarray() if sp.issparse(value) else np.asarray(value, dtype=float)


def show(node: Node) -> str:
    """The node in one line of an error message."""
    text = " ".join(str(node).split())
    return text if len(text) <= 200 else f"{text[:120]} … {text[-70:]}"
