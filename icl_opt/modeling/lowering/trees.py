"""Walking, rebuilding and evaluating CVXPY's trees, without recursion."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.deadline import time_left
from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import domains
from icl_opt.modeling.lowering.registry import Domain, class_names, entry_of
from icl_opt.tolerances import EPS, FEASIBILITY, MAX_DEPTH

Node: TypeAlias = Any  # a CVXPY expression or constraint

# CVXPY asks its questions of a tree by recursion, which is safe to this depth.
SHALLOW = 40


def kinds(node: Node) -> tuple[str, ...]:
    """The names of the node's class and its bases, as the registry has them."""
    return class_names(type(node))  # type: ignore[arg-type]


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
    if max(depths.values(), default=0) > SHALLOW:
        for node in order:
            classified(node)
    return order


def classified(node: Node) -> Node:
    """The node, with CVXPY's answers about it cached, so that its parent's need no recursion."""
    if node.args and isinstance(node, cp.Expression) and not hasattr(node, "icl_classified"):
        node.icl_classified = True
        for answer in (
            node.is_constant,
            node.is_nonneg,
            node.is_nonpos,
            node.is_convex,
            node.is_concave,
        ):
            answer()
    return node


def variables_in(roots: Iterable[Node]) -> list[cp.Variable]:
    """The variables, in the order in which they were created."""
    found = {node.id: node for node in walk(roots) if isinstance(node, cp.Variable)}
    return [found[key] for key in sorted(found)]


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other arguments, with any parameter in its settings as it is now."""
    names = kinds(node)
    if isinstance(node, cp.Constraint):
        settings = node.get_data()[:-1]  # the last item is its identity
        return type(node)(*args, *settings).set_label(node.label)
    if "norm1" in names or "norm_inf" in names:  # their `copy` drops `keepdims`
        return type(node)(args[0], axis=node.axis, keepdims=node.keepdims)
    if "huber" in names:
        return cp.huber(args[0], _number(node.M))
    if "HuberPerspectiveAtom" in names:
        return type(node)(*args, _number(node.M))
    if "Power" in names:
        return type(node)(args[0], _number(node.p), node.max_denom)
    if "GeoMean" in names:  # its `copy` drops the weights of 0
        return type(node)(args[0], mean_weights(node), *node.get_data()[1:])
    if "perspective" in names:
        replacements = {old.id: new for old, new in zip(node.args, args, strict=True)}
        return perspective_of(substitute(functions_of(node), replacements), args[0])
    if "SuppFuncAtom" in names:
        return support_function(node)(args[0])
    if "indicator" in names:
        return type(node)(list(args), node.err_tol)
    if "PartialProblem" in names:
        problem = cp.Problem(type(node.args[0].objective)(args[0]), list(args[1:]))
        return type(node)(problem, *node.get_data())
    return node.copy(list(args))


def _number(setting: cp.Expression) -> float:
    """An integer where it can be one: CVXPY takes x**2.0, unlike x**2, to need x ≥ 0."""
    value = as_array(setting.value).item()
    return int(value) if value.is_integer() and abs(value) < 1 / EPS else value


def mean_weights(mean: Node) -> list[Any]:
    """The weights of a `geo_mean`, with those of 0."""
    kept = iter(mean.p)
    flags = mean._keep  # noqa: SLF001 (CVXPY has no public record of the weights of 0)
    return [next(kept) if keep else 0 for keep in flags]


def functions_of(perspective: Node) -> list[cp.Expression]:
    """The function of a `perspective`, and its recession function if it has one."""
    functions = [f for f in (perspective.f, perspective.f_recession) if f is not None]
    pairs = zip(perspective.f.variables(), perspective.args[1:], strict=True)
    # A copy on other variables keeps the function as it was.
    others = {old.id: new for old, new in pairs if old is not new}
    return substitute(functions, others) if others else functions


def perspective_of(functions: Sequence[cp.Expression], scale: cp.Variable) -> Node:
    return cp.perspective(functions[0], scale, *functions[1:])


def support_function(node: Node) -> Any:
    """The `cp.suppfunc` that made a node."""
    return node._parent  # noqa: SLF001 (CVXPY has no public form of it)


def rewrite(roots: Sequence[Node], change: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """The trees with `change(node, new children)` for each node; `None` means no change."""
    done: dict[int, Node] = {}
    for node in walk(roots):
        time_left()
        below = children(node)
        args = [done[id(child)] for child in below]
        new = change(node, args)
        if new is None:
            same = all(map(operator.is_, args, below))
            new = node if same else rebuild(node, args)
        done[id(node)] = classified(new) if hasattr(node, "icl_classified") else new
    return [done[id(root)] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[int, cp.Expression]) -> list[Node]:
    """The trees with other expressions in place of the variables with these ids."""
    return rewrite(
        roots, lambda node, _: replacements.get(node.id) if isinstance(node, cp.Variable) else None
    )


def domain_constraints(expression: cp.Expression) -> list[cp.Constraint]:
    """The convex constraints that keep the expression finite."""
    found = []
    for node in walk([expression]):
        # A variable's attributes are in the set or the task, as they were declared.
        if "Atom" not in kinds(node) or node.is_constant():
            continue
        if "Power" in kinds(node) and is_even_power(float(node.p.value)):
            continue
        found += node._domain()  # noqa: SLF001 (the public `domain` has the arguments' too)
        last = node.args[-1]
        if entry_of(node).domain is Domain.SEMIDEFINITE and not last.is_symmetric():
            found.append(last == last.T)
    return [constraint for constraint in found if constraint.is_dcp()]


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
    variables = variables_in([expression])
    return evaluate(expression, {variable.id: np.ones(variable.shape) for variable in variables})


def _apply(node: Node, args: list[Any]) -> Any:
    try:
        value = _numeric(node, args)
    except (ValueError, np.linalg.LinAlgError):  # a matrix function of NaN, or outside its domain
        return np.full(node.shape, np.nan)
    # Some atoms return another shape than they declare, which the next operation would broadcast.
    misshapen = isinstance(value, np.ndarray) and value.size == node.size
    return value.reshape(node.shape) if misshapen else value


def _numeric(node: Node, args: list[Any]) -> Any:
    """The atom as CVXPY's solvers see it. Its `numeric` method ignores most domains."""
    names, domain = kinds(node), entry_of(node).domain
    if "multiply" in names or {"MulExpression", "QuadForm"}.isdisjoint(names):
        args = [
            as_array(arg) if sp.issparse(arg) and not node.is_constant() else arg for arg in args
        ]
    if "SuppFuncAtom" in names:  # it has no `numeric`, and solves a problem for its value
        return support_function(node)(cp.Constant(args[0])).value
    if "perspective" in names:
        return _perspective(node, args)
    if "Power" in names:
        p = float(node.p.value)
        if is_one_sided_power(node):
            args = [np.maximum(as_array(args[0]), 0.0)]
        elif p not in (0, 1) and not is_even_power(p):
            domain = Domain.NONNEGATIVE
    elif "HuberPerspectiveAtom" in names:  # at t = 0 its canonical form has the limit
        t = domains.nonnegative(as_array(args[1]))
        return np.where(t == 0, 2 * node.M.value * np.abs(args[0]), node.numeric([args[0], t]))
    elif "Pnorm" in names and node.p < 1:
        domain = Domain.NONNEGATIVE
    elif "quad_over_lin" in names:
        top, bottom = as_array(args[0]), domains.nonnegative(as_array(args[1]))
        args = [top, bottom + (not top.any())]  # its limit at 0/0 is 0
    if domain is not None:
        args = domains.restricted(domain, [as_array(arg) for arg in args])
    return domains.matrix_fraction(*args) if "MatrixFrac" in names else node.numeric(args)


def _perspective(node: Node, args: list[Any]) -> Array:
    """s·f(x/s), and its limit at s = 0. CVXPY's `numeric` writes to the variables."""
    point = {variable.id: as_array(arg) for variable, arg in zip(node.args, args, strict=True)}

    def at(f: cp.Expression, s: float) -> Array:
        return s * as_array(evaluate(f, {key: value / s for key, value in point.items()}))

    scale = domains.nonnegative(as_array(args[0])).item()
    if scale != 0:
        return at(node.f, scale)
    if node.f_recession is not None:
        return at(node.f_recession, 1.0)
    size = max(float(np.abs(value).max()) for value in point.values()) or 1.0
    near, nearer = at(node.f, size * EPS**2), at(node.f, size * EPS**3)
    has_converged = np.allclose(near, nearer, rtol=FEASIBILITY, atol=size * EPS)
    return nearer if has_converged else np.full(node.shape, np.nan)


def is_even_power(p: float) -> bool:
    """Whether CVXPY defines x**p for negative x too: only for p = 2, 4, 8, …"""
    return p >= 2 and p == int(p) and int(p) & (int(p) - 1) == 0


def is_one_sided_power(power: Node) -> bool:
    """Whether x**p stands for pos(x)**p: DCP takes it to increase, and x is convex of any sign."""
    base = power.args[0]
    if float(power.p.value) <= 1 or base.is_affine() or base.is_nonneg():
        return False
    return bool(base.is_convex() and power.is_incr(0))


def given_name(leaf: Node) -> str | None:
    """The name that a variable, a parameter or a constant was given, and not CVXPY's own."""
    # A constant's `name()` prints its data if it has none.
    name = leaf._name if isinstance(leaf, cp.Constant) else leaf.name()  # noqa: SLF001
    return None if name is None or re.fullmatch(r"(var|param)\d+", name) else name


def as_array(value: Any) -> Array:
    return value.toarray() if sp.issparse(value) else np.asarray(value, dtype=float)


def show(node: Node) -> str:
    """The node in one line of an error message, without CVXPY's suffixes and defaults."""
    text = re.sub(r"(Approx|Atom)(?=\()|, None, False(?=\))", "", " ".join(str(node).split()))
    return text if len(text) <= 200 else f"{text[:120]} … {text[-70:]}"
