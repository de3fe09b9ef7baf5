"""Sets that are held exactly: a flat, and blocks of constraints over arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from icl_opt import atoms
from icl_opt.errors import StateFileError
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.flat import Flat
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.program import Block, Program, Term
from icl_opt.solvers.region import Region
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


# Each function's class, and a reader for each argument of its constructor.
_FUNCTIONS: dict[str, tuple[type, dict[str, Callable[[Field], Any]]]] = {
    "decreasing": (atoms.Decreasing, {"p": _within(-math.inf, 1)}),
    "entropy": (atoms.Entropy, {}),
    "exponential": (atoms.Exponential, {}),
    "huber": (atoms.Huber, {"threshold": Field.positive, "one_sided": Field.flag}),
    "log_sum_exp": (atoms.LogSumExp, {"width": _width}),
    "logistic": (atoms.Logistic, {}),
    "norm": (atoms.Norm, {"p": _within(1, math.inf), "width": _width}),
    "power": (atoms.Power, {"p": _within(1, math.inf), "one_sided": Field.flag}),
    "relative_entropy": (atoms.RelativeEntropy, {}),
}
_FUNCTION_NAMES = {kind: name for name, (kind, _) in _FUNCTIONS.items()}


def write_region(region: Region, document: Document) -> Json:
    flat, program = region.flat, region.program
    return {
        "origin": document.array(flat.origin),
        "frame": optional(flat.basis.frame, document.array),
        "fixed": document.array(flat.basis.inner),
        "units": document.array(flat.units),
        "probes": document.array(flat.probes),
        "drift": document.array(flat.drift),
        "extra": int(program.extra),
        "blocks": [_write_block(block, document) for block in program.blocks],
        "doubts": list(region.doubts),
    }


def read_region(field: Field, size: int) -> Region:
    origin = field["origin"].array((None, None))
    field["origin"].require(origin.size == size, f"an array of {size} entries")
    height, columns = origin.shape
    flat = Flat(
        origin,
        read_basis(field, height),
        field["units"].array((height,)),
        field["probes"].array((height, PROBES)),
        field["drift"].array((height, columns * _DRIFTS)),
    )
    extra = field["extra"].integer()
    field.allowance.spend(8 * extra, field["extra"].place)
    blocks = tuple(_read_block(block, size, extra) for block in field["blocks"].items())
    return Region(flat, Program(size, extra, blocks), field["doubts"].texts())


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
        "labels": optional(block.labels, lambda labels: document.array(labels, np.int64)),
        "inherited": bool(block.inherited),
    }


def _cone_name(atom: atoms.Nonsmooth) -> str:
    if type(atom) is atoms.SecondOrder:
        return "second_order"
    if type(atom) is atoms.Semidefinite:
        return "semidefinite"
    if type(atom) is atoms.Kink and atom.is_constraint and (atom.is_equality or not atom.low.any()):
        return "zero" if atom.is_equality else "nonpositive"
    raise StateFileError(f"it holds a {type(atom).__name__} block, which the format does not know.")


def _read_block(field: Field, size: int, extra: int) -> Block:
    rows = _read_rows(field["rows"], size, extra)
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
    terms = tuple(_read_term(term, count, size, extra) for term in field["terms"].items())
    field["terms"].require(name == "nonpositive" or not terms, "empty for this cone")
    labels = field["labels"].optional(lambda labels: labels.indices((count,), -1, 2**62))
    return Block(atom, rows, terms, labels, field["inherited"].flag())


def _write_term(term: Term, document: Document) -> Json:
    name = _FUNCTION_NAMES.get(type(term.atom))
    if name is None:
        kind = type(term.atom).__name__
        raise StateFileError(f"it holds the function {kind}, which the format does not know.")
    return {
        "function": name,
        **{key: np.asarray(getattr(term.atom, key)).item() for key in _FUNCTIONS[name][1]},
        "rows": _write_rows(term.rows, document),
        "weights": document.numbers(term.weights),
    }


def _read_term(field: Field, count: int, size: int, extra: int) -> Term:
    kind, settings = _FUNCTIONS[field["function"].choice(_FUNCTIONS)]
    atom = kind(**{key: read(field[key]) for key, read in settings.items()})
    rows = _read_rows(field["rows"], size, extra)
    field["rows"].require(not len(rows) % atom.width, f"whole groups of {atom.width}")
    weights = field["weights"].matrix(count, len(rows) // atom.width)
    entries = weights.data if sp.issparse(weights) else weights
    field["weights"].require(np.all(entries >= 0), "nonnegative")
    return Term(atom, rows, weights)


def _write_rows(rows: Rows, document: Document) -> Json:
    return {
        "main": document.numbers(rows.main),
        "columns": int(rows.columns),
        "extra": optional(rows.extra, document.numbers),
        "shift": document.array(rows.shift),
        "noise": document.numbers(rows.noise),
        "grain": document.numbers(rows.grain),
    }


def _read_rows(field: Field, size: int, extra: int) -> Rows:
    shift, columns = field["shift"].array((None,)), field["columns"].integer(1)
    count = len(shift)
    field["columns"].require(not (size % columns or count % columns), "a divisor of both sizes")
    main = field["main"].matrix(count // columns, size // columns)
    more = field["extra"].optional(lambda matrix: matrix.matrix(count, extra))
    field["extra"].require(more is None or sp.issparse(more), "sparse")
    noise, grain = field["noise"].numbers((count,)), field["grain"].numbers((count,))
    return Rows(main, shift, more, columns, noise, grain)
