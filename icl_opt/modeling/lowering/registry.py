"""The atoms and constraints of CVXPY that the package knows: names, scalings and domains.

An entry is found by its class's name, whatever the case, the underscores and a final "Atom". That
is how CVXPY renames a class: `huber` to `HuberAtom`, say. A class from outside CVXPY has no entry,
whatever it is called and whatever it inherits from, since it may compute anything.

`RULES` in `rules.py` and `LINEAR_RULES` in `linear_rules.py` are keyed by the names of the entries.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

# The class that writes an atom with second-order cones has this ending, and the atom's entry.
APPROX = "Approx"


class Scaling(Enum):
    """How the fallback takes a factor s > 0 out of an atom's arguments."""

    HOMOGENEOUS = auto()  # f(sx, sy) = s·f(x, y)
    LINEAR_IN_FIRST = auto()  # f(sx, y) = s·f(x, y)
    QUADRATIC_IN_FIRST = auto()  # f(sx, y) = s²·f(x, y)
    POWER = auto()  # f(sx) = sᵖ·f(x)
    HUBER = auto()  # f(sx; M) = s²·f(x; M/s)
    LOG = auto()  # f(sx) = f(x) + log s
    LOG_DET = auto()  # f(sX) = f(X) + n·log s
    UNITLESS = auto()  # the argument has no unit, and is near 1 whatever its constant part
    RIGID = auto()  # the atom holds variables outside its arguments, so nothing is scaled


class Domain(Enum):
    """Where an atom is finite, if its `numeric` method does not say so."""

    NONNEGATIVE = auto()  # every argument
    SYMMETRIC = auto()  # the last argument
    SEMIDEFINITE = auto()  # the last argument, which is symmetric too


@dataclass(frozen=True)
class Entry:
    """An atom or a constraint.

    Attributes:
        name: What this package calls it: its class's name in CVXPY.
        saved_as: Its name in a state file, whose settings are in `storage/operations.py`.
    """

    name: str
    saved_as: str | None = None
    scaling: Scaling | None = None
    domain: Domain | None = None


_KNOWN = (
    # Affine
    Entry("AddExpression", "add"),
    Entry("NegExpression", "neg"),
    Entry("MulExpression", "matmul"),
    Entry("multiply", "multiply"),
    Entry("DivExpression", "divide"),
    Entry("kron", "kron"),
    Entry("conv", "conv"),
    Entry("convolve", "convolve"),
    Entry("Sum", "sum"),
    Entry("cumsum", "cumsum"),
    Entry("Trace", "trace"),
    Entry("index", "slice"),
    Entry("special_index", "take"),
    Entry("reshape", "reshape"),
    Entry("Promote", "promote"),
    Entry("broadcast_to", "broadcast_to"),
    Entry("transpose", "transpose"),
    Entry("Hstack", "hstack"),
    Entry("Vstack", "vstack"),
    Entry("Concatenate", "concatenate"),
    Entry("diag_vec", "diag_vec"),
    Entry("diag_mat", "diag_mat"),
    Entry("upper_tri", "upper_tri"),
    Entry("real", "real"),
    Entry("imag", "imag"),
    Entry("conj", "conj"),
    Entry("nonneg_wrap", "nonneg_wrap"),
    Entry("nonpos_wrap", "nonpos_wrap"),
    Entry("psd_wrap", "psd_wrap"),
    Entry("nsd_wrap", "nsd_wrap"),
    Entry("symmetric_wrap", "symmetric_wrap"),
    Entry("hermitian_wrap", "hermitian_wrap"),
    Entry("skew_symmetric_wrap", "skew_symmetric_wrap"),
    # Entrywise
    Entry("abs", "abs", Scaling.HOMOGENEOUS),
    Entry("entr", "entr", domain=Domain.NONNEGATIVE),
    Entry("exp", "exp", Scaling.UNITLESS),
    Entry("huber", "huber", Scaling.HUBER),
    Entry("kl_div", "kl_div", Scaling.HOMOGENEOUS, Domain.NONNEGATIVE),
    Entry("log", "log", Scaling.LOG, Domain.NONNEGATIVE),
    Entry("log1p", "log1p", Scaling.UNITLESS),
    Entry("logistic", "logistic", Scaling.UNITLESS),
    Entry("maximum", "maximum", Scaling.HOMOGENEOUS),
    Entry("minimum", "minimum", Scaling.HOMOGENEOUS),
    Entry("Power", "power", Scaling.POWER),
    Entry("rel_entr", "rel_entr", Scaling.HOMOGENEOUS, Domain.NONNEGATIVE),
    Entry("xexp", "xexp", Scaling.UNITLESS, Domain.NONNEGATIVE),
    # Of vectors
    Entry("cummax", "cummax"),
    Entry("dotsort", "dotsort", Scaling.LINEAR_IN_FIRST),
    Entry("GeoMean", "geo_mean", Scaling.HOMOGENEOUS, Domain.NONNEGATIVE),
    Entry("log_sum_exp", "log_sum_exp", Scaling.UNITLESS),
    Entry("max", "max", Scaling.HOMOGENEOUS),
    Entry("min", "min", Scaling.HOMOGENEOUS),
    Entry("norm1", "norm1", Scaling.HOMOGENEOUS),
    Entry("norm_inf", "norm_inf", Scaling.HOMOGENEOUS),
    Entry("Pnorm", "pnorm", Scaling.HOMOGENEOUS),
    Entry("QuadForm", "quad_form", Scaling.QUADRATIC_IN_FIRST),
    Entry("quad_over_lin", "quad_over_lin", Scaling.QUADRATIC_IN_FIRST),
    Entry("RiskSets", "risk_sets", Scaling.UNITLESS),
    Entry("sum_largest", "sum_largest", Scaling.HOMOGENEOUS),
    # Of matrices
    Entry("lambda_max", "lambda_max", Scaling.HOMOGENEOUS, Domain.SYMMETRIC),
    Entry("lambda_sum_largest", "lambda_sum_largest", Scaling.HOMOGENEOUS, Domain.SYMMETRIC),
    Entry("log_det", "log_det", Scaling.LOG_DET),
    Entry("MatrixFrac", "matrix_frac", domain=Domain.SEMIDEFINITE),
    Entry("normNuc", "norm_nuc", Scaling.HOMOGENEOUS),
    Entry("quantum_rel_entr", "quantum_rel_entr"),
    Entry("sigma_max", "sigma_max", Scaling.HOMOGENEOUS),
    Entry("tr_inv", "tr_inv", domain=Domain.SEMIDEFINITE),
    Entry("von_neumann_entr", "von_neumann_entr", domain=Domain.SEMIDEFINITE),
    # With a function or a set among their settings
    Entry("perspective", scaling=Scaling.RIGID),
    Entry("SuppFuncAtom", scaling=Scaling.RIGID),
    # Constraints
    Entry("Equality", "equality"),
    Entry("Inequality", "inequality"),
    Entry("Zero", "zero"),
    Entry("NonNeg", "nonneg"),
    Entry("NonPos", "nonpos"),
    Entry("PSD", "psd"),
    Entry("SOC", "soc"),
    Entry("RSOC", "rsoc"),
    Entry("ExpCone", "exp_cone"),
    Entry("PowCone3D", "pow_cone_3d"),
    Entry("PowConeND", "pow_cone_nd"),
    Entry("RelEntrConeQuad", "rel_entr_cone_quad"),
    Entry("OpRelEntrConeQuad", "op_rel_entr_cone_quad"),
)


@cache
def _key(name: str) -> str:
    return name.replace("_", "").lower().removesuffix("atom")


_ENTRIES = {_key(entry.name): entry for entry in _KNOWN}
_NOTHING = Entry("")


def is_trusted(kind: type) -> bool:
    """Whether a class is CVXPY's or this package's, and so computes what its name says."""
    return kind.__module__.startswith(("cvxpy.", "icl_opt."))


@cache
def _class_key(kind: type) -> str | None:
    return _key(kind.__name__.replace(APPROX, "")) if is_trusted(kind) else None


def _entry(kind: type) -> Entry:
    key = _class_key(kind)
    return _NOTHING if key is None else _ENTRIES.get(key, _NOTHING)


def entry_of(node: object) -> Entry:
    """The entry of a node's very class; an empty one if nothing is known of it."""
    return _entry(type(node))


def plain_name(node: object) -> str:
    """What messages and rules call a node's class, in any release of CVXPY."""
    return entry_of(node).name or type(node).__name__.removesuffix(APPROX)


@cache
def class_names(kind: type) -> tuple[str, ...]:
    """This package's names for a class and its bases.

    A class from outside CVXPY goes by its full name, and no atom is counted among its bases.
    """
    names = []
    for base in kind.__mro__:
        known = _entry(base).name
        if not is_trusted(base):
            names.append(f"{base.__module__}.{base.__qualname__}")
        elif not known:
            names.append(base.__name__)
        elif is_trusted(kind):
            names.append(known + APPROX if APPROX in base.__name__ else known)
    return tuple(names)


def names_with(scaling: Scaling) -> frozenset[str]:
    return frozenset(entry.name for entry in _KNOWN if entry.scaling is scaling)


def saved_name(node: object) -> str | None:
    """The name of a node's operation in a state file."""
    name = entry_of(node).saved_as
    return f"{name}_approx" if name and APPROX in type(node).__name__ else name


@cache
def name_saved_as(saved: str) -> str:
    """The name of the class that a state file calls `saved`."""
    exact = saved.removesuffix("_approx")
    name = next(entry.name for entry in _KNOWN if entry.saved_as == exact)
    return name if exact == saved else name + APPROX
