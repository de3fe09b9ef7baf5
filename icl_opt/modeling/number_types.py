"""The precision of an array: from its type, from its entries, or from `precision=`."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.modeling import arguments
from icl_opt.tolerances import EPS

_TYPES = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# Decisions allow for some dozens of roundings, as a computation in float32 makes them. Coarser data
# are mostly stored and not computed so, and a tenth of that allowance is enough.
_COARSE, _STORED = 1e-5, 0.1
# Numbers with no more binary digits than this, or binary places, may have been typed.
_TYPED, _PLACES, _PLAIN = 16, 10, 4
# So many powers of two, with either sign, make up only one in a hundred rounded numbers.
_POWERS = 5
# More binary digits than this do not agree by chance.
_CHANCE = 10
# Half of all rounded numbers use their last digit. So many exact ones may do so too.
_FEW = 2


def checked_precision(precision: Any) -> float | None:
    return None if precision is None else arguments.number(precision, "precision", high=0.1)


def of_type(value: Any) -> Array:
    """The precision of an array's or a tensor's type; of a data frame's, column by column."""
    if hasattr(value, "columns") and hasattr(value, "dtypes"):
        return np.array([_of_name(kind) for kind in value.dtypes])
    if isinstance(value, list | tuple) and value:  # of rows, or of numbers
        return np.asarray(of_type(value[0]).max())
    return np.array(_of_name(getattr(value, "dtype", "")))


def _of_name(kind: Any) -> float:
    found = re.search(r"b?float\d+", str(getattr(kind, "name", kind)).lower())
    return _TYPES.get(found[0], 0.0) if found else 0.0


def of_entries(values: Matrix) -> float:
    """That of float32 for an array that holds only such numbers. CVXPY does not keep the type."""
    entries = values.data if sp.issparse(values) else np.asarray(values)
    if entries.dtype.kind != "f":
        return 0.0
    with np.errstate(over="ignore"):
        if any(np.any(part != part.astype(np.float32)) for part in (entries.flat[:8], entries)):
            return 0.0
    return _TYPES["float32"] if _seem_rounded(entries[entries != np.rint(entries)]) else 0.0


def may_be_typed(values: Matrix) -> bool:
    """Whether an array's float32 numbers may be exact: they have few binary places, as 7000000.5
    has; or few use all digits, and none is a short decimal, as 0.1 is, that was rounded."""
    entries = values.data if sp.issparse(values) else np.asarray(values)
    irregular = _irregular(entries[entries != np.rint(entries)])
    if not _has_many_places(irregular):
        return True
    if np.count_nonzero(_significands(irregular) % 2) > _FEW:
        return False
    return not any(float(np.float32(f"{number:.3g}")) == number for number in irregular)


def has_binary_units(values: Matrix) -> bool:
    """Whether an array was scaled by powers of two, as a plain number with many places shows, such
    as 3·2⁻²⁰. Typed numbers in such units cannot be told from rounded ones."""
    entries = values.data if sp.issparse(values) else np.asarray(values)
    first = np.asarray(entries.flat[:1000], dtype=float)
    plain = first[(first != np.rint(first)) & ~_has_more_digits(first, _PLAIN)]
    return entries.size > 1 and _has_many_places(plain)


def _seem_rounded(fractions: Array) -> bool:
    """Whether numbers that fit in float32 were rounded to it. Typed ones fit too, as 0.375,
    2000000.5 and 1 + 2⁻¹⁷ do, but they have few digits or places, or sum few powers of two."""
    irregular = _irregular(fractions)
    digits = _significands(irregular)
    last = digits & -digits  # the value of each one's last digit 1
    if np.count_nonzero(last == 1) > _CHANCE:
        return True
    if not len(digits) or len(digits) * np.log2(last.min()) > _CHANCE:
        return False
    # Rounding leaves hardly any regular number. Those as plain as 0.375 occur in any data.
    regular = np.setdiff1d(_significands(fractions[_has_more_digits(fractions, _PLAIN)]), digits)
    return len(regular) <= len(digits) and _has_many_places(irregular)


def _has_many_places(numbers: Array) -> bool:
    return bool(np.any(np.ldexp(numbers, _PLACES) % 1))


def _has_more_digits(numbers: Array, count: int) -> Array:
    significands = np.ldexp(np.frexp(numbers)[0], count)
    return significands != np.rint(significands)


def _significands(numbers: Array) -> Array:
    """The distinct ones among the first thousand float32 numbers, as whole numbers."""
    return np.unique(np.ldexp(np.abs(np.frexp(numbers[:1000])[0]), 24).astype(int))


def _irregular(fractions: Array) -> Array:
    """Of the first thousand long numbers, those that are no short signed sum of powers of two."""
    long = fractions[_has_more_digits(fractions, _TYPED)][:1000]
    digits = np.ldexp(np.abs(np.frexp(long)[0]), 24).astype(int)
    return long[np.bitwise_count(digits ^ 3 * digits) > _POWERS]


def relative_errors(values: Matrix, precision: Array | float, is_type: bool = True) -> Array:
    """The error that decisions take for each column of a matrix, or for a whole vector.

    Whole numbers are exact, unless they are so large that their type skips some.
    """
    if not np.any(precision):
        return np.zeros(())
    precision = np.where(np.greater(precision, EPS), precision, 0.0)
    entries = values.data if sp.issparse(values) else np.asarray(values, dtype=float)
    is_rounded = entries != np.rint(entries)
    if is_type:
        is_rounded |= np.abs(entries) * (precision.max() if sp.issparse(values) else precision) > 1
    if sp.issparse(values) and values.ndim == 2:
        is_rounded = np.bincount(values.tocoo().col, is_rounded, values.shape[1]) > 0
    else:
        is_rounded = is_rounded.any(axis=0 if entries.ndim == 2 else None)
    errors = np.minimum(precision, np.maximum(_STORED * precision, _COARSE)) * is_rounded
    return np.asarray(errors) if errors.any() else np.zeros(())
