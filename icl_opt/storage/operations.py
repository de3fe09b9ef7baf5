"""The arguments and settings of each operation in a state file, by its name in the registry."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import StateFileError
from icl_opt.modeling.lowering.own_atoms import RiskSetsAtom
from icl_opt.modeling.lowering.quadratic import Root
from icl_opt.modeling.lowering.registry import class_names, name_saved_as, plain_name, saved_name
from icl_opt.modeling.lowering.trees import Node, kinds, mean_weights, show
from icl_opt.storage.document import Document, Field, Json, optional
from icl_opt.storage.limits import MAX_AXES, MAX_LENGTH


class Setting(NamedTuple):
    """How to take one setting from a node, and how to read it back for a node with these `args`."""

    write: Callable[[Node, Document], Json]
    read: Callable[[Field, list[Node]], Any]


class Operation(NamedTuple):
    """An atom or a constraint.

    Attributes:
        arity: The number of its arguments; `None` for any.
        build: Makes it from the arguments and then the settings; by default the class does.
        implied: The bytes that making it takes, where a short entry can ask for many.
    """

    arity: int | None = 1
    settings: Mapping[str, Setting] = {}
    build: Callable[..., Node] | None = None
    implied: Callable[[Field, list[Node]], int] | None = None


@cache
def cvxpy_class(name: str) -> type:
    """The class with this name in the registry. CVXPY exports few of them, and moves them."""
    pending = [cp.Expression, cp.Constraint]
    while pending:
        kind = pending.pop()
        if class_names(kind)[0] == name:
            return kind
        pending += kind.__subclasses__()
    raise StateFileError(f"it needs the atom {name}, which CVXPY {cp.__version__} does not have.")


def _plain(get: Callable[[Node], Json], read: Callable[[Field], Any]) -> Setting:
    return Setting(lambda node, _: get(node), lambda field, _: read(field))


def _signed(field: Field) -> int:
    return field.integer(-MAX_LENGTH)


def _axes(axes: Any) -> Json:
    if axes is None or isinstance(axes, numbers.Integral):
        return optional(axes, int)
    return [int(axis) for axis in axes]


def _read_axes(field: Field) -> Any:
    if isinstance(field.raw, list):
        return tuple(axis.integer(-MAX_AXES, MAX_AXES) for axis in field.items())
    return field.optional(lambda axis: axis.integer(-MAX_AXES, MAX_AXES))


def _exact(value: Any) -> Json:
    """CVXPY takes integers and fractions as they are, and approximates floats."""
    if isinstance(value, Fraction):
        return [int(value.numerator), int(value.denominator)]
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _read_exact(field: Field) -> Any:
    if isinstance(field.raw, list):
        top, bottom = field.items(2)
        return Fraction(_signed(top), bottom.integer(1))
    return _signed(field) if isinstance(field.raw, int) else field.finite()


def _fixed(setting: cp.Expression) -> Any:
    if setting.parameters():
        raise StateFileError(f"it holds the parameter {show(setting)}, whose value may change.")
    return setting.value


def _slices(node: Node) -> Json:
    key = node.get_data()[1]
    return [
        [optional(end, int) for end in (part.start, part.stop, part.step)]
        if isinstance(part, slice)
        else int(part)
        for part in (key if isinstance(key, tuple) else (key,))
    ]


def _read_slices(field: Field) -> tuple[Any, ...]:
    return tuple(
        slice(*(end.optional(_signed) for end in part.items(3)))
        if isinstance(part.raw, list)
        else _signed(part)
        for part in field.items()
    )


def _write_positions(node: Any, document: Document) -> Json:
    positions = node._select_mat  # noqa: SLF001 (CVXPY has no public form of them)
    return document.array(positions, np.int64)


def _read_positions(field: Field, args: list[Node]) -> Any:
    shape = args[0].shape
    # CVXPY numbers all entries of the argument before it picks some.
    field.allowance.require(8 * math.prod(shape), f"indexing an expression of shape {shape}")
    positions = field.indices(None, 0, math.prod(shape) - 1)
    field.allowance.spend(8 * positions.size * (len(shape) + 1), field.place)
    if not shape:
        field.require(positions.size == 1, "one position")
        return (None,) * positions.ndim or ...
    return tuple(np.asarray(index) for index in np.unravel_index(positions, shape, order="F"))


def _weights(node: Node, _: Document) -> Json:
    return [_exact(weight) for weight in mean_weights(node)]


def _read_weights(field: Field, _: list[Node]) -> list[Any]:
    return [_read_exact(item) for item in field.items()]


def _cone_tree(field: Field, _: list[Node]) -> int:
    """CVXPY builds a cone for each bit of each weight, with a tuple of all weights in each."""
    return 32 * len(field["p"].items()) ** 2 * field["max_denom"].integer(1).bit_length()


def _ones(_: Field, args: list[Node]) -> int:
    """CVXPY broadcasts by products with vectors of ones."""
    shapes = {arg.shape for arg in args if not arg.is_scalar()}
    return 16 * sum(map(sum, shapes)) if len(shapes) > 1 else 0


def _geo_mean(name: str) -> Operation:
    def build(x: Node, *settings: Any) -> Node:
        weights, _, axis, _ = settings
        axes = range(x.ndim) if axis is None else np.atleast_1d(axis)
        if len(weights) != math.prod(x.shape[k] for k in axes):
            raise ValueError("geo_mean needs one weight for each entry")
        return cvxpy_class(name_saved_as(name))(x, *settings)

    return Operation(1, {"p": Setting(_weights, _read_weights), **_DENOM, **_REDUCTION}, build)


def _read_alpha(field: Field, args: list[Node]) -> Any:
    # CVXPY would spread a single number over an argument of any size.
    return field.array(args[0].shape or (None,))


def _root(node: Node, document: Document) -> Json:
    root = getattr(node, "icl_root", None)
    if root is None:
        return None
    rows = document.numbers(root.rows)
    return {"rows": rows, "grain": float(root.relative_error), "doubts": list(root.doubts)}


def _read_root(field: Field, args: list[Node]) -> Root | None:
    if field.raw is None:
        return None
    rows = field["rows"].matrix(None, args[0].shape[-1])
    return Root(rows, field["grain"].positive(), field["doubts"].texts())


def _psd_wrap(matrix: Node, root: Root | None) -> Node:
    wrap = cp.psd_wrap(matrix)
    if root is not None:
        wrap.icl_root = root
    return wrap


def _quad_form(x: Node, matrix: Node) -> Node:
    # Without a root, CVXPY would test convexity by an eigendecomposition of any size.
    if not hasattr(matrix, "icl_root"):
        raise StateFileError("it holds a quad_form that is not part of a task or of the domain.")
    return cvxpy_class("QuadForm")(x, matrix)


def _add(*terms: Node) -> Node:
    # CVXPY flattens nested sums, so sums of sums would double in length at every level.
    if any("AddExpression" in kinds(term) for term in terms):
        raise ValueError("a term of a sum is a sum itself")
    return cvxpy_class("AddExpression")(terms)


_AXIS = {"axis": _plain(lambda node: _axes(node.axis), _read_axes)}
_REDUCTION = _AXIS | {"keepdims": _plain(lambda node: bool(node.keepdims), Field.flag)}
_DENOM = {"max_denom": _plain(lambda node: int(node.max_denom), lambda field: field.integer(1))}
_K = {"k": _plain(lambda node: _exact(node.k), _read_exact)}
_OFFSET = {"k": _plain(lambda node: int(node.k), _signed)}
_TARGET = {"shape": _plain(lambda node: _axes(node.shape), Field.shape)}
_ORDER = {"order": _plain(lambda node: node.order, lambda field: field.choice(("C", "F")))}
_POWER = {"p": _plain(lambda node: float(_fixed(node.p)), Field.finite), **_DENOM}
_NORM = {"p": _plain(lambda node: _exact(node.original_p), _read_exact), **_REDUCTION, **_DENOM}
_THRESHOLD = {"M": _plain(lambda node: float(_fixed(node.M)), Field.finite)}
_QUADRATURE = {"quad_approx": _plain(lambda node: _axes(node.quad_approx), Field.shape)}
_NODES = {
    "m": _plain(lambda node: int(node.m), Field.integer),
    "k": _plain(lambda node: int(node.k), Field.integer),
}
_ALPHA = {"alpha": Setting(lambda node, document: document.array(_fixed(node.alpha)), _read_alpha)}
# The key of an index is the caller's own array, which may have been refilled since.
_POSITIONS = {"positions": Setting(_write_positions, _read_positions)}

OPERATIONS: dict[str, Operation] = {
    # Affine
    "add": Operation(None, build=_add),
    "neg": Operation(),
    "matmul": Operation(2),
    "multiply": Operation(2, implied=_ones),
    "divide": Operation(2, implied=_ones),
    "kron": Operation(2),
    "conv": Operation(2),
    "convolve": Operation(2),
    "sum": Operation(1, _REDUCTION),
    "cumsum": Operation(1, _AXIS),
    "trace": Operation(),
    "slice": Operation(1, {"key": _plain(_slices, _read_slices)}),
    "take": Operation(1, _POSITIONS),
    "reshape": Operation(1, _TARGET | _ORDER),
    "promote": Operation(1, _TARGET),
    "broadcast_to": Operation(1, _TARGET),
    "transpose": Operation(1, {"axes": _plain(lambda n: _axes(n.axes), _read_axes)}),
    "hstack": Operation(None),
    "vstack": Operation(None),
    "concatenate": Operation(None, _AXIS),
    "diag_vec": Operation(1, _OFFSET),
    "diag_mat": Operation(1, _OFFSET),
    "upper_tri": Operation(),
    "real": Operation(),
    "imag": Operation(),
    "conj": Operation(),
    "nonneg_wrap": Operation(),
    "nonpos_wrap": Operation(),
    "psd_wrap": Operation(1, {"root": Setting(_root, _read_root)}, _psd_wrap),
    "nsd_wrap": Operation(),
    "symmetric_wrap": Operation(),
    "hermitian_wrap": Operation(),
    "skew_symmetric_wrap": Operation(),
    # Entrywise
    "abs": Operation(),
    "entr": Operation(),
    "exp": Operation(),
    "huber": Operation(1, _THRESHOLD, cp.huber),
    "kl_div": Operation(2),
    "log": Operation(),
    "log1p": Operation(),
    "logistic": Operation(),
    "maximum": Operation(None),
    "minimum": Operation(None),
    "power": Operation(1, _POWER),
    "power_approx": Operation(1, _POWER),
    "rel_entr": Operation(2),
    "xexp": Operation(),
    # Of vectors
    "cummax": Operation(1, _AXIS),
    "dotsort": Operation(2),
    "geo_mean": _geo_mean("geo_mean"),
    "geo_mean_approx": _geo_mean("geo_mean_approx")._replace(implied=_cone_tree),
    "log_sum_exp": Operation(1, _REDUCTION),
    "max": Operation(1, _REDUCTION),
    "min": Operation(1, _REDUCTION),
    "norm1": Operation(1, _REDUCTION),
    "norm_inf": Operation(1, _REDUCTION),
    "pnorm": Operation(1, _NORM),
    "pnorm_approx": Operation(1, _NORM),
    "quad_form": Operation(2, build=_quad_form),
    "quad_over_lin": Operation(2, _REDUCTION),
    "sum_largest": Operation(1, _K | _REDUCTION),
    # Of matrices
    "lambda_max": Operation(),
    "lambda_sum_largest": Operation(1, _K),
    "log_det": Operation(),
    "matrix_frac": Operation(2),
    "norm_nuc": Operation(),
    "quantum_rel_entr": Operation(2, _QUADRATURE),
    "sigma_max": Operation(),
    "tr_inv": Operation(),
    "von_neumann_entr": Operation(1, _QUADRATURE),
    # Constraints
    "equality": Operation(2, implied=_ones),
    "inequality": Operation(2, implied=_ones),
    "zero": Operation(),
    "nonneg": Operation(),
    "nonpos": Operation(),
    "psd": Operation(),
    "soc": Operation(2, _AXIS),
    "risk_sets": Operation(2, build=RiskSetsAtom),
    "rsoc": Operation(3, _AXIS),
    "exp_cone": Operation(3),
    "pow_cone_3d": Operation(3, _ALPHA),
    "pow_cone_3d_approx": Operation(3, _ALPHA),
    "pow_cone_nd": Operation(2, _ALPHA | _AXIS),
    "rel_entr_cone_quad": Operation(3, _NODES),
    "op_rel_entr_cone_quad": Operation(3, _NODES),
}


def name_of(node: Node) -> str:
    """The format's name for a node's operation."""
    name = saved_name(node)
    if name is None or name not in OPERATIONS:
        raise StateFileError(
            f"it holds the atom {plain_name(node)}, which the format does not know: "
            f"{show(node)}. Write that term with atoms of CVXPY, or give it a canonical form."
        )
    return name
