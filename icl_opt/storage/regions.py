"""Sets that are held exactly: as a dense basis, or as blocks of constraints over arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from icl_opt import atoms
from icl_opt.errors import StateFileError
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program, Term
from icl_opt.solvers.regions.region import DenseRegion, PlacedRegion, Region, RowRegion
from icl_opt.storage.document import Document, Field, Json, optional

# The format fixes these. A release that samples rounding differently must convert on reading.
PROBES, _DRIFTS = 8, 4


def _within(low: float, high: float) -> Callable[[Field], float]:
    def read(field: Field) -> float:
        field.require(low < field.finite() < high, f"between {low} and {high}")
        return field.finite()

    return read


def _width(field: Field) -> int:
    return field.integer(1)


def _triangle(field: Field) -> int:
    width = field.integer(3)
    field.require(math.comb(math.isqrt(2 * width) + 1, 2) == width, "the size of a triangle")
    return width


def _risks(field: Field) -> tuple[float, ...]:
    shares = tuple(item.finite() for item in field.items())
    field.require(len(shares) > 1 and min(shares) >= 0 and shares[-1], "nonnegative shares")
    return shares


def _shares(field: Field) -> tuple[float, ...]:
    shares = tuple(item.positive() for item in field.items())
    field.require(len(shares) > 1 and math.isclose(sum(shares), 1), "shares that add up to 1")
    return shares


# Each function's class, and a reader for each argument of its constructor.
_FUNCTIONS: dict[str, tuple[type, dict[str, Callable[[Field], Any]]]] = {
    "decreasing": (atoms.Decreasing, {"p": _within(-math.inf, 1)}),
    "entropy": (atoms.Entropy, {}),
    "exponential": (atoms.Exponential, {}),
    "geometric_mean": (atoms.GeometricMean, {"shares": _shares}),
    "huber": (atoms.Huber, {"threshold": Field.positive, "one_sided": Field.flag}),
    "log_det": (atoms.LogDet, {"width": _triangle}),
    "log_sum_exp": (atoms.LogSumExp, {"width": _width}),
    "logistic": (atoms.Logistic, {}),
    "norm": (atoms.Norm, {"p": _within(1, math.inf), "width": _width}),
    "power": (atoms.Power, {"p": _within(1, math.inf), "one_sided": Field.flag}),
    "relative_entropy": (atoms.RelativeEntropy, {}),
    "risk_sets": (atoms.RiskSets, {"shares": _risks}),
    "x_exp": (atoms.XExp, {}),
}
_FUNCTION_NAMES = {kind: name for name, (kind, _) in _FUNCTIONS.items()}


def write_region(region: Region, document: Document) -> Json:
    facts = {
        "doubts": list(region.doubts),
        "steps": region.steps,
        "residual": float(region.residual),
    }
    if isinstance(region, PlacedRegion):
        places = document.array(region.places, np.int64)
        return facts | {
            "kind": "placed",
            "places": places,
            "inner": write_region(region.inner, document),
        }
    if isinstance(region, DenseRegion):
        affine = region.affine
        return facts | {
            "kind": "basis",
            "origin": document.array(affine.origin),
            "frame": optional(affine.basis.frame, document.array),
            "fixed": document.array(affine.basis.inner),
            "units": document.array(affine.units),
            "probes": document.array(affine.probes),
            "drift": document.array(affine.drift),
        }
    return facts | {
        "kind": "rows",
        "dim": int(region.dim),
        "inside": document.array(region.inside),
        "blocks": [_write_block(block, document) for block in region.program.blocks],
    }


def read_region(field: Field, size: int) -> Region:
    facts: dict[str, Any] = {
        "doubts": field["doubts"].texts(),
        "steps": field["steps"].integer(0, 2**30),
        "residual": field["residual"].finite(),
    }
    if field["kind"].text() == "placed":
        places, inner = field["places"].indices((None,), 0, size - 1), field["inner"]
        field["places"].require(0 < len(places) == len(np.unique(places)), "different unknowns")
        inner["kind"].choice(("basis", "rows"))
        return PlacedRegion(read_region(inner, len(places)), places, size, **facts)
    if field["kind"].text() == "basis":
        return DenseRegion(read_affine_set(field, size), **facts)
    inside = field["inside"].array((None,))
    field["inside"].require(len(inside) >= size, f"an array of at least {size} entries")
    width = len(inside)
    blocks = [read_block(b, lambda rows: _read_rows(rows, width)) for b in field["blocks"].items()]
    program = Program(size, width - size, tuple(blocks))
    return RowRegion(program, inside, field["dim"].integer(0, size), **facts)


def read_affine_set(field: Field, size: int) -> AffineSet:
    origin = field["origin"].array((None, None))
    field["origin"].require(origin.size == size, f"an array of {size} entries")
    height, columns = origin.shape
    return AffineSet(
        origin,
        read_basis(field, height),
        field["units"].array((height,)),
        field["probes"].array((height, PROBES)),
        field["drift"].array((height, columns * _DRIFTS)),
    )


def read_basis(field: Field, height: int) -> Basis:
    frame = field["frame"].optional(lambda rows: rows.array((None, height)))
    width = height if frame is None else len(frame)
    fixed = field["fixed"].array((None, width))
    field.require(len(fixed) <= width <= height, "a set with no more directions than unknowns")
    return Basis(height, frame, fixed)


def _write_block(block: Block, document: Document) -> Json:
    return {
        "cone": _cone_name(block.atom),
        "width": int(block.atom.width),
        "rows": _write_rows(block.rows, document),
        "terms": [_write_term(term, document) for term in block.terms],
    }


def _cone_name(atom: atoms.Nonsmooth) -> str:
    if type(atom) is atoms.SecondOrder:
        return "second_order"
    if type(atom) is atoms.Semidefinite:
        return "semidefinite"
    if type(atom) is atoms.Kink and atom.is_constraint and (atom.is_equality or not atom.low.any()):
        return "zero" if atom.is_equality else "nonpositive"
    raise StateFileError(f"it holds a {type(atom).__name__} block, which the format does not know.")


def read_block(field: Field, read_rows: Callable[[Field], Rows]) -> Block:
    rows = read_rows(field["rows"])
    count = len(rows)
    name = field["cone"].choice(("zero", "nonpositive", "second_order", "semidefinite"))
    atom: atoms.Nonsmooth
    if name == "second_order":
        atom = atoms.SecondOrder(field["width"].integer(2))
    elif name == "semidefinite":
        atom = atoms.Semidefinite(field["width"].integer(count, count))
        field["width"].require(math.isqrt(count) ** 2 == count, "a square")
    else:
        atom = atoms.Kink.zero(count) if name == "zero" else atoms.Kink.nonpositive(count)
    field["rows"].require(count and not count % atom.width, f"whole groups of {atom.width}")
    terms = tuple(_read_term(term, count, read_rows) for term in field["terms"].items())
    field["terms"].require(name == "nonpositive" or not terms, "empty for this cone")
    return Block(atom, rows, terms)


def _write_term(term: Term, document: Document) -> Json:
    name = _FUNCTION_NAMES.get(type(term.atom))
    if name is None:
        kind = type(term.atom).__name__
        raise StateFileError(f"it holds the function {kind}, which the format does not know.")
    return {
        "function": name,
        **{key: np.asarray(getattr(term.atom, key)).tolist() for key in _FUNCTIONS[name][1]},
        "rows": _write_rows(term.rows, document),
        "weights": document.numbers(term.weights),
    }


def _read_term(field: Field, count: int, read_rows: Callable[[Field], Rows]) -> Term:
    kind, settings = _FUNCTIONS[field["function"].choice(_FUNCTIONS)]
    atom = kind(**{key: read(field[key]) for key, read in settings.items()})
    rows = read_rows(field["rows"])
    field["rows"].require(not len(rows) % atom.width, f"whole groups of {atom.width}")
    field["rows"].require(not atom.is_single or len(rows) == atom.width, "one group")
    weights = field["weights"].matrix(count, len(rows) // atom.width)
    entries = weights.data if sp.issparse(weights) else weights
    field["weights"].require(np.all(entries >= 0), "nonnegative")
    return Term(atom, rows, weights)


def _write_rows(rows: Rows, document: Document) -> Json:
    return {
        "main": document.numbers(rows.main),
        "columns": int(rows.columns),
        "shift": document.array(rows.shift),
        "noise": document.numbers(rows.noise),
        "magnitude": optional(rows.magnitude, document.numbers),
        "origin": optional(rows.origin, lambda origin: document.array(origin, np.int64)),
    }


def read_values(field: Field, width: int) -> Rows:
    """The part of some rows that every version writes."""
    shift, columns = field["shift"].array((None,)), field["columns"].integer(1)
    count = len(shift)
    field["columns"].require(not (width % columns or count % columns), "a divisor of both sizes")
    main = field["main"].matrix(count // columns, width // columns)
    return Rows(main, shift, columns, field["noise"].numbers((count,)), None)


def _read_rows(field: Field, width: int) -> Rows:
    rows = read_values(field, width)
    magnitude = field["magnitude"].optional(lambda matrix: matrix.matrix(*rows.main.shape))
    origin = field["origin"].optional(lambda table: table.indices((len(rows), 3), -(2**30), 2**30))
    return replace(rows, magnitude=magnitude, origin=origin)
