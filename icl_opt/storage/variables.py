"""Variables with their attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.errors import StateFileError
from icl_opt.modeling.lowering.trees import as_array
from icl_opt.modeling.space import Space
from icl_opt.storage.document import Document, Field, Json

FLAGS = ("nonneg", "nonpos", "pos", "neg", "symmetric", "diag", "PSD", "NSD")

# Checking bounds, and projecting a value onto the attributes, each take a few dense arrays.
_BYTES_PER_ENTRY = 32


def write_variables(variables: Sequence[cp.Variable], document: Document) -> Json:
    ages = {key: age for age, key in enumerate(sorted(variable.id for variable in variables))}
    return [_write(variable, ages[variable.id], document) for variable in variables]


def _write(variable: cp.Variable, created: int, document: Document) -> Json:
    for name, value in variable.attributes.items():
        if name not in (*FLAGS, "sparsity", "bounds") and value:
            raise StateFileError(
                f"the variable {variable.name()} has the attribute {name}, which the format "
                "does not know."
            )
    pattern, bounds = _pattern(variable), _bounds(variable)
    return {
        "name": None if variable.name() == f"var{variable.id}" else variable.name(),
        "shape": [int(length) for length in variable.shape],
        "created": created,
        "flags": _flags(variable),
        "sparsity": None if pattern is None else document.array(pattern, np.int64),
        "bounds": None if bounds is None else [document.numbers(bound) for bound in bounds],
        "parametric": any(
            isinstance(b, cp.Expression) for b in variable.attributes["bounds"] or ()
        ),
    }


def _flags(variable: cp.Variable) -> list[str]:
    return [flag for flag in FLAGS if variable.attributes[flag]]


def _pattern(variable: cp.Variable) -> Any:
    index = variable.sparse_idx
    return None if index is None else np.ravel_multi_index(tuple(index), variable.shape)


def _bounds(variable: cp.Variable) -> list[Any] | None:
    """The two bounds as numbers, with any parameter as it is now."""
    if variable.attributes["bounds"] is None:
        return None
    result = []
    for bound in variable.attributes["bounds"]:
        value = bound.value if isinstance(bound, cp.Expression) else bound
        if value is None:
            raise StateFileError(f"a bound of the variable {variable.name()} has no value.")
        if not sp.issparse(value):
            value = np.asarray(value, dtype=float)
            value = value.flat[0] if value.size == 1 or not any(value.strides) else value
        result.append(value)
    return result


def read_variables(header: Field, given: Space | None) -> tuple[list[cp.Variable], Space]:
    """All variables and the space of the unknowns, which are those `given` or else new ones."""
    fields = header["variables"].items()
    count = header["unknowns"].integer(1, len(fields))
    # Programs order variables by id, so creating them in the saved order keeps the rounding.
    order = sorted(range(len(fields)), key=lambda index: fields[index]["created"].integer())
    made = {index: _read(fields[index]) for index in order}
    variables = [made[index] for index in range(len(fields))]
    saved = Space(variables[:count])
    if given is None:
        return variables, saved
    if saved.shapes != given.shapes:
        raise StateFileError(
            f"it is for variables of the shapes {saved.shapes}, and w has {given.shapes}."
        )
    for old, new in zip(saved.variables, given.variables, strict=True):
        _check_attributes(old, new)
    return [*given.variables, *variables[count:]], given


def _read(field: Field) -> cp.Variable:
    shape = field["shape"].shape()
    size = math.prod(shape)
    field["shape"].require(size, "a shape with at least one entry")
    field.allowance.spend(_BYTES_PER_ENTRY * size, f"a variable of shape {shape}")
    attributes: dict[str, Any] = {flag.choice(FLAGS): True for flag in field["flags"].items()}
    if field["sparsity"].raw is not None:
        attributes["sparsity"] = np.unravel_index(
            field["sparsity"].indices((None,), 0, size - 1), shape
        )
    if field["bounds"].raw is not None:
        bounds = [bound.numbers(shape, infinite=True) for bound in field["bounds"].items(2)]
        if field["parametric"].flag():
            # A parameter may have changed since the domain was fixed, and CVXPY would clip the
            # point to plain numbers. It leaves expressions alone.
            bounds = [cp.Constant(b) if np.isfinite(b).any() else None for b in bounds]
        attributes["bounds"] = [sp.coo_array(b) if sp.issparse(b) else b for b in bounds]
    return cp.Variable(shape, name=field["name"].optional(Field.text), **attributes)


def _check_attributes(saved: cp.Variable, given: cp.Variable) -> None:
    """The attributes are part of the domain, so other ones would describe another problem."""
    differing = sorted(set(_flags(saved)) ^ set(_flags(given)))
    if not np.array_equal(_pattern(saved), _pattern(given)):
        differing.append("sparsity")
    pairs = zip(*(_bounds(v) or (-np.inf, np.inf) for v in (saved, given)), strict=True)
    if not all(np.all(as_array(old) == as_array(new)) for old, new in pairs):
        differing.append("bounds")
    if differing:
        raise StateFileError(
            f"the variable {given.name()} differs from the saved one in its attributes: "
            f"{', '.join(differing)}. Declare it as it was, or let load make the variables."
        )
