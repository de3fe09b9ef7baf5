"""The CVXPY atoms and constraints that the format knows. A new one is a row of `OPERATIONS`."""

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
from icl_opt.modeling.lowering.quadratic import Root
from icl_opt.modeling.lowering.trees import Node, kinds, show
from icl_opt.storage.document import Document, Field, Json, optional
from icl_opt.storage.limits import MAX_AXES, MAX_LENGTH


class Setting(NamedTuple):
    """How to take one setting from a node, and how to read it back for a node with these `args`."""

    write: Callable[[Node, Document], Json]
    read: Callable[[Field, list[Node]], Any]


class Operation(NamedTuple):
    """An atom or a constraint.

    Attributes:
        kind: The name of its class in CVXPY.
        arity: The number of its arguments; `None` for any.
        build: Makes it from the arguments and then the settings; by default the class does.
        implied: The bytes that making it takes, where a short entry can ask for many.
    """

    kind: str
    arity: int | None = 1
    settings: Mapping[str, Setting] = {}
    build: Callable[..., Node] | None = None
    implied: Callable[[Field, list[Node]], int] | None = None


@cache
def cvxpy_class(name: str) -> type:
    """CVXPY moves classes between modules and exports few of them, but it keeps their names."""
    pending = [cp.Expression, cp.Constraint]
    while pending:
        kind = pending.pop()
        if kind.__name__ == name and kind.__module__.startswith("cvxpy."):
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
    kept = iter(node.p)
    flags = node._keep  # noqa: SLF001 (CVXPY has no public record of the weights of 0)
    return [_exact(next(kept)) if keep else 0 for keep in flags]


def _read_weights(field: Field, _: list[Node]) -> list[Any]:
    return [_read_exact(item) for item in field.items()]


def _cone_tree(field: Field, _: list[Node]) -> int:
    """CVXPY builds a cone for each bit of each weight, with a tuple of all weights in each."""
    return 32 * len(field["p"].items()) ** 2 * field["max_denom"].integer(1).bit_length()


def _ones(_: Field, args: list[Node]) -> int:
    """CVXPY broadcasts by products with vectors of ones."""
    shapes = {arg.shape for arg in args if not arg.is_scalar()}
    return 16 * sum(map(sum, shapes)) if len(shapes) > 1 else 0


def _geo_mean(kind: str) -> Operation:
    def build(x: Node, *settings: Any) -> Node:
        weights, _, axis, _ = settings
        axes = range(x.ndim) if axis is None else np.atleast_1d(axis)
        if len(weights) != math.prod(x.shape[k] for k in axes):
            raise ValueError("geo_mean needs one weight for each entry")
        return cvxpy_class(kind)(x, *settings)

    return Operation(
        kind, 1, {"p": Setting(_weights, _read_weights), **_DENOM, **_REDUCTION}, build
    )


def _read_alpha(field: Field, args: list[Node]) -> Any:
    # CVXPY would spread a single number over an argument of any size.
    return field.array(args[0].shape or (None,))


def _root(node: Node, document: Document) -> Json:
    root = getattr(node, "icl_root", None)
    if root is None:
        return None
    rows = document.numbers(root.rows)
    return {"rows": rows, "grain": float(root.grain), "doubts": list(root.doubts)}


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
    "add": Operation("AddExpression", None, build=_add),
    "neg": Operation("NegExpression"),
    "matmul": Operation("MulExpression", 2),
    "multiply": Operation("multiply", 2, implied=_ones),
    "divide": Operation("DivExpression", 2, implied=_ones),
    "kron": Operation("kron", 2),
    "conv": Operation("conv", 2),
    "convolve": Operation("convolve", 2),
    "sum": Operation("Sum", 1, _REDUCTION),
    "cumsum": Operation("cumsum", 1, _AXIS),
    "trace": Operation("Trace"),
    "slice": Operation("index", 1, {"key": _plain(_slices, _read_slices)}),
    "take": Operation("special_index", 1, _POSITIONS),
    "reshape": Operation("reshape", 1, _TARGET | _ORDER),
    "promote": Operation("Promote", 1, _TARGET),
    "broadcast_to": Operation("broadcast_to", 1, _TARGET),
    "transpose": Operation("transpose", 1, {"axes": _plain(lambda n: _axes(n.axes), _read_axes)}),
    "hstack": Operation("Hstack", None),
    "vstack": Operation("Vstack", None),
    "concatenate": Operation("Concatenate", None, _AXIS),
    "diag_vec": Operation("diag_vec", 1, _OFFSET),
    "diag_mat": Operation("diag_mat", 1, _OFFSET),
    "upper_tri": Operation("upper_tri"),
    "real": Operation("real"),
    "imag": Operation("imag"),
    "conj": Operation("conj"),
    "nonneg_wrap": Operation("nonneg_wrap"),
    "nonpos_wrap": Operation("nonpos_wrap"),
    "psd_wrap": Operation("psd_wrap", 1, {"root": Setting(_root, _read_root)}, _psd_wrap),
    "nsd_wrap": Operation("nsd_wrap"),
    "symmetric_wrap": Operation("symmetric_wrap"),
    "hermitian_wrap": Operation("hermitian_wrap"),
    "skew_symmetric_wrap": Operation("skew_symmetric_wrap"),
    # Entrywise
    "abs": Operation("abs"),
    "entr": Operation("entr"),
    "exp": Operation("exp"),
    "huber": Operation("huber", 1, _THRESHOLD, cp.huber),
    "kl_div": Operation("kl_div", 2),
    "log": Operation("log"),
    "log1p": Operation("log1p"),
    "logistic": Operation("logistic"),
    "maximum": Operation("maximum", None),
    "minimum": Operation("minimum", None),
    "power": Operation("Power", 1, _POWER),
    "power_approx": Operation("PowerApprox", 1, _POWER),
    "rel_entr": Operation("rel_entr", 2),
    "xexp": Operation("xexp"),
    # Of vectors
    "cummax": Operation("cummax", 1, _AXIS),
    "dotsort": Operation("dotsort", 2),
    "geo_mean": _geo_mean("GeoMean"),
    "geo_mean_approx": _geo_mean("GeoMeanApprox")._replace(implied=_cone_tree),
    "log_sum_exp": Operation("log_sum_exp", 1, _REDUCTION),
    "max": Operation("max", 1, _REDUCTION),
    "min": Operation("min", 1, _REDUCTION),
    "norm1": Operation("norm1", 1, _REDUCTION),
    "norm_inf": Operation("norm_inf", 1, _REDUCTION),
    "pnorm": Operation("Pnorm", 1, _NORM),
    "pnorm_approx": Operation("PnormApprox", 1, _NORM),
    "quad_form": Operation("QuadForm", 2, build=_quad_form),
    "quad_over_lin": Operation("quad_over_lin", 2, _REDUCTION),
    "sum_largest": Operation("sum_largest", 1, _K | _REDUCTION),
    # Of matrices
    "lambda_max": Operation("lambda_max"),
    "lambda_sum_largest": Operation("lambda_sum_largest", 1, _K),
    "log_det": Operation("log_det"),
    "matrix_frac": Operation("MatrixFrac", 2),
    "norm_nuc": Operation("normNuc"),
    "quantum_rel_entr": Operation("quantum_rel_entr", 2, _QUADRATURE),
    "sigma_max": Operation("sigma_max"),
    "tr_inv": Operation("tr_inv"),
    "von_neumann_entr": Operation("von_neumann_entr", 1, _QUADRATURE),
    # Constraints
    "equality": Operation("Equality", 2, implied=_ones),
    "inequality": Operation("Inequality", 2, implied=_ones),
    "zero": Operation("Zero"),
    "nonneg": Operation("NonNeg"),
    "nonpos": Operation("NonPos"),
    "psd": Operation("PSD"),
    "soc": Operation("SOC", 2, _AXIS),
    "exp_cone": Operation("ExpCone", 3),
    "pow_cone_3d": Operation("PowCone3D", 3, _ALPHA),
    "pow_cone_3d_approx": Operation("PowCone3DApprox", 3, _ALPHA),
    "pow_cone_nd": Operation("PowConeND", 2, _ALPHA | _AXIS),
    "rel_entr_cone_quad": Operation("RelEntrConeQuad", 3, _NODES),
    "op_rel_entr_cone_quad": Operation("OpRelEntrConeQuad", 3, _NODES),
}

_NAMES = {operation.kind: name for name, operation in OPERATIONS.items()}


def name_of(node: Node) -> str:
    """The format's name for a node's operation."""
    kind = type(node)
    if kind.__name__ not in _NAMES or not kind.__module__.startswith("cvxpy."):
        raise StateFileError(
            f"it holds the atom {kind.__name__}, which the format does not know: {show(node)}. "
            "Write that term with other atoms of CVXPY."
        )
    return _NAMES[kind.__name__]
