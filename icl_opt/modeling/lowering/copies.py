"""Trees whose data are the package's own, so that nothing the caller does later reaches them.

What CVXPY copies depends on its release and on the type of the data: it keeps a view of a pandas
object, and the indices of a sparse matrix. So every array is copied here, once. A copy is marked,
and a tree that is built of marked parts comes back as it is.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.errors import TaskError
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.registry import is_trusted
from icl_opt.modeling.lowering.trees import Node, kinds, show
from icl_opt.modeling.lowering.variables import stand_in
from icl_opt.modeling.number_types import may_be_typed, of_entries, relative_errors
from icl_opt.tolerances import MAX_MAGNITUDE, MIN_MAGNITUDE


def copied(roots: Sequence[Node]) -> list[Node]:
    """The trees with checked copies of all data, and with each parameter as it is now."""
    return trees.rewrite(roots, copied_node)


def copied_node(node: Node, args: list[Node]) -> Node:
    """The node on these arguments, with copies of any data that it holds besides."""
    if not args:
        return node if isinstance(node, cp.Variable) else _copied_leaf(node)
    same = all(map(operator.is_, args, trees.children(node)))
    if same and _is_marked(node):
        return node
    result = _with_copied_settings(node, args)
    if result is None:
        result = node if same else trees.rebuild(node, args)
    if isinstance(node, cp.Constraint):
        # Solving a compiled step leaves the multipliers in the caller's constraint.
        result.dual_variables = node.dual_variables
        result.label = node.label
    return result


def is_copy(own: cp.Constraint, other: cp.Constraint) -> bool:
    """Whether `own` is `other`, or a copy of it that no parameter can have made out of date."""
    return own is other or (own.dual_variables is other.dual_variables and not other.parameters())


def own_constant(value: Any, name: str | None = None) -> cp.Constant:
    """The constant of an array that nobody will write to, with no further copy."""
    # CVXPY would copy an array, and takes a buffer as it is.
    data = value if sp.issparse(value) else np.asarray(value, dtype=float).data
    return _marked(cp.Constant(data, name))


def factor_constant(
    value: Any, roundings: float, errors: Any = 0.0, name: str | None = None
) -> cp.Constant:
    """`own_constant`, with the error that the array has as a `Rows.factor`; 0 for declared data.

    Without it, the lowering would take the factor for data, and its rounding for information.
    """
    constant = own_constant(value, name)
    constant.icl_roundings, constant.icl_errors = roundings, np.asarray(errors)
    return constant


def errors_of(node: Node) -> Any:
    """The `relative_errors` of a constant; `None` if nothing has been said of them yet."""
    return getattr(node, "icl_errors", None)


def with_errors(constant: Node, precision: float | None) -> Node:
    """A copied constant that knows its errors: by `precision`, or else as it knew them, or else by
    its entries."""
    value = constant.value
    if precision is not None:
        errors = relative_errors(value, precision, is_type=False)
        return factor_constant(value, roundings_of(constant), errors, trees.given_name(constant))
    if errors_of(constant) is None:
        constant.icl_errors = relative_errors(value, of_entries(value))
        constant.icl_is_guess = bool(constant.icl_errors.any()) and may_be_typed(value)
    return constant


def roundings_of(node: Node) -> float:
    """The error of a `factor_constant`, and 0 for any other node."""
    return getattr(node, "icl_roundings", 0.0)


def with_own_attributes(variable: cp.Variable) -> cp.Variable:
    """The variable; or, if arrays or parameters describe it, one with their present values."""
    bounds = variable.bounds or ()
    if _is_marked(variable) or (variable.sparse_idx is None and all(map(_is_number, bounds))):
        return variable
    changes: dict[str, Any] = {}
    if bounds:
        changes["bounds"] = [_copied_bound(bound) for bound in bounds]
    if variable.sparse_idx is not None:
        changes["sparsity"] = tuple(np.array(index) for index in variable.sparse_idx)
    return _marked(stand_in(variable, changes))


def check_data(value: Any, node: Node, bounded: bool = True) -> Any:
    """`value`, which is that of `node`, if it is real, finite and of a usable size."""
    entries = value.data if sp.issparse(value) else np.asarray(value)
    if entries.dtype.kind == "c":
        raise TaskError(f"the data are complex: {show(node)}. Split real and imaginary parts.")
    if entries.dtype == object:
        raise TaskError(
            "the data are not an array of numbers. CVXPY makes such data of a sparse matrix "
            "that meets more than two axes: use .toarray()."
        )
    if 0 in getattr(value, "shape", ()):
        raise TaskError(f"the data are empty, of shape {np.shape(value)}. Give at least one row.")
    size = _magnitude(entries)
    if not math.isfinite(size):
        where = (
            "" if sp.issparse(value) else np.argwhere(~np.isfinite(entries))[:1].ravel().tolist()
        )
        raise TaskError(
            f"the data of shape {np.shape(value)} hold NaN or infinity"
            f"{f', first at {where}' if where else ''}. Drop or fill those entries."
        )
    if bounded and size and not MIN_MAGNITUDE < size < MAX_MAGNITUDE:
        raise TaskError(
            f"the data of shape {np.shape(value)} have magnitude {size:.1e}, outside "
            f"{MIN_MAGNITUDE:g} to {MAX_MAGNITUDE:g}. Change their units."
        )
    return value


def _magnitude(entries: np.ndarray[Any, Any]) -> float:
    """The largest size among the entries, or NaN; with no copy of them."""
    if entries.dtype == bool:
        return 1.0
    if not entries.ndim:
        return abs(float(entries))
    return max(float(entries.max(initial=0)), -float(entries.min(initial=0)))


def _marked(node: Node) -> Node:
    node.icl_frozen = True
    return node


def _is_marked(node: Node) -> bool:
    return hasattr(node, "icl_frozen")


def _value_of(parameter: cp.Parameter) -> Any:
    if parameter.value is None:
        raise TaskError(f"the parameter {parameter.name()} has no value. Set its .value first.")
    value = parameter.value
    return value if sp.issparse(value) else np.asarray(value)


def _copied_leaf(leaf: Node) -> Node:
    if not isinstance(leaf, cp.Constant | cp.Parameter):
        return leaf
    if isinstance(leaf, cp.Parameter):
        return own_constant(check_data(_value_of(leaf), leaf).copy(), trees.given_name(leaf))
    check_data(leaf.value, leaf)
    if _is_marked(leaf):
        return leaf
    return own_constant(leaf.value.copy(), trees.given_name(leaf))


def _is_number(bound: Any) -> bool:
    """Whether a bound was given as one number, of which CVXPY makes an array of its own."""
    return isinstance(bound, np.ndarray) and not bound.ndim and bound.base is None


def _copied_bound(bound: Any) -> Any:
    if not isinstance(bound, cp.Expression):
        return bound.copy()
    for parameter in bound.parameters():
        _value_of(parameter)
    return own_constant(trees.as_array(bound.value).copy())


def _with_copied_settings(node: Node, args: list[Node]) -> Node | None:
    """The node, if it is of a kind that holds data outside its arguments."""
    names = kinds(node)
    if "special_index" in names:  # CVXPY reads the caller's index array at every evaluation
        positions = node._select_mat.copy()  # noqa: SLF001 (CVXPY has no public form of them)
        return _marked(type(node)(args[0], np.unravel_index(positions, args[0].shape, order="F")))
    if not {"huber", "HuberPerspectiveAtom", "Power"}.isdisjoint(names):
        if "Power" in names and type(node.get_data()[0]) is int:
            return None
        setting = node.p if "Power" in names else node.M
        if isinstance(setting, cp.Constant):
            check_data(setting.value, setting)
        else:
            copied([setting])  # for its checks
        return _marked(trees.rebuild(node, args))
    if "perspective" in names:
        return _marked(trees.perspective_of(copied(trees.functions_of(node)), args[0]))
    if "SuppFuncAtom" in names:
        return _marked(_copied_support(trees.support_function(node))(args[0]))
    if "PowCone3D" in names or "PowConeND" in names or not is_trusted(type(node)):
        settings = list(node.get_data() or ())[: -1 if isinstance(node, cp.Constraint) else None]
        if any(isinstance(item, cp.Expression | np.ndarray) for item in settings):
            return _marked(type(node)(*args, *map(_copied_setting, settings)))
    return None


def _copied_setting(setting: Any) -> Any:
    if isinstance(setting, cp.Expression):
        return copied([setting])[0]
    return setting.copy() if isinstance(setting, np.ndarray) else setting


def _copied_support(support: Any) -> Any:
    """The same function of a set in new variables, since evaluating it writes to them."""
    if _is_marked(support):
        return support
    roots = [support.x, *support.constraints]
    fresh = {
        v.id: with_own_attributes(cp.Variable(v.shape, **v.attributes))
        for v in trees.variables_in(roots)
    }
    x, *constraints = trees.substitute(copied(roots), fresh)
    return _marked(cp.suppfunc(x, constraints))
