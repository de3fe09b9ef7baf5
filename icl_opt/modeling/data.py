"""A family's data as float64 arrays of its own."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array, Matrix, dense
from icl_opt.modeling.number_types import of_type, relative_errors
from icl_opt.tolerances import EPS


class Rounded(NamedTuple):
    """Float64 data, with the `relative_errors` that they had as they came."""

    values: Matrix
    errors: Array


def as_rounded(value: Any, name: str, precision: float | None) -> Rounded:
    """`as_data`, with the errors that `precision` gives, or else the data's own type."""
    if isinstance(value, Rounded):
        return value._replace(values=as_data(value.values, name))
    data = as_data(value, name)
    own = of_type(value) if precision is None else precision
    return Rounded(data, relative_errors(data, own, is_type=precision is None))


def without_tensor(value: Any) -> Any:
    """A PyTorch tensor as an array, wherever it lives and whatever its gradient; else the value."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "to_dense"):
        return list(map(without_tensor, value))
    if not (hasattr(value, "detach") and hasattr(value, "to_dense")):
        return value
    value = value.detach().cpu().to_dense()
    return (value.double() if value.is_floating_point() else value).numpy()


def as_data(value: Any, name: str) -> Matrix:
    """A finite copy with samples on axis 0. Sparse data stay sparse."""
    value = without_tensor(value)
    if isinstance(value, cp.Expression):
        if value.value is None:
            raise TaskError(f"{name} is a parameter with no value. Set its .value first.")
        value = value.value
    data: Matrix = (
        _sparse(value, name) if sp.issparse(value) and value.ndim == 2 else _dense(value, name)
    )
    if not data.ndim:
        raise TaskError(
            f"{name} must have one row for each sample; got a single {type(value).__name__}. "
            "Pass settings by keyword."
        )
    entries = data.data if sp.issparse(data) else data
    if entries.size and not np.isfinite([entries.min(), entries.max()]).all():
        bad = np.argwhere(~np.isfinite(entries))
        row = (
            np.searchsorted(data.indptr, bad[0, 0], side="right") - 1
            if sp.issparse(data)
            else bad[0, 0]
        )
        raise TaskError(
            f"{name} holds NaN or infinity, first in row {row}. Drop or fill such rows."
        )
    return data


def as_integers(value: Any, name: str) -> Array:
    """The same as a dense array of integers."""
    data = dense(as_data(value, name))
    if len(bad := np.argwhere((data != np.round(data)) | (np.abs(data) > 1 / EPS))):
        raise TaskError(f"{name} must hold whole numbers; row {bad[0, 0]} is {data[bad[0, 0]]}.")
    return data.astype(np.int64)


def _sparse(value: Any, name: str) -> Matrix:
    _check_real(value.dtype, name)
    data = sp.csr_array(value.astype(float), copy=True)
    data.sum_duplicates()
    return data


def _dense(value: Any, name: str) -> Array:
    if sp.issparse(value):
        value = value.toarray()
    try:
        if np.ma.isMaskedArray(value):
            value = np.ma.filled(value.astype(float), np.nan)
        data = np.asarray(value)
        _check_real(data.dtype, name)
        if data.dtype == object and hasattr(value, "isna"):  # pandas has its own missing values
            data = np.where(np.asarray(value.isna()), np.nan, data)
        return np.array(data, dtype=float, order="C")
    except TaskError:
        raise
    except (TypeError, ValueError) as error:
        raise TaskError(
            f"{name} must be a rectangular array of numbers ({error}). Encode text as numbers."
        ) from None


def _check_real(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "biufO" and dtype.name != "bfloat16":
        raise TaskError(f"{name} must hold real numbers; got {dtype}. Encode it as numbers.")


def as_weights(value: Any, samples: int) -> Array:
    """Sample weights, as given."""
    weights = as_data(value, "sample_weight")
    if sp.issparse(weights) or weights.shape not in ((samples,), (samples, 1)):
        raise TaskError(f"sample_weight must have shape {(samples,)}; got {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise TaskError("sample_weight must be nonnegative, and not all zero.")
    return weights.ravel()


def as_rows(rows: Any, samples: int) -> Array:
    """The numbers of the rows that indices, a mask or a slice pick."""
    try:
        picked = np.arange(samples)[rows if isinstance(rows, slice) else np.asarray(rows)]
    except (IndexError, TypeError, ValueError) as error:
        raise TaskError(
            f"rows must be indices, a mask or a slice of {samples} samples ({error})."
        ) from None
    return picked.ravel()


def read_only(array: Any) -> Any:
    """A view through which a task's own copy cannot be changed."""
    if sp.issparse(array):
        view = copy.copy(array)
        view.data, view.indices, view.indptr = map(
            read_only, (view.data, view.indices, view.indptr)
        )
        return view
    if not isinstance(array, np.ndarray):
        return array
    view = array.view()
    view.flags.writeable = False
    return view
