"""A JSON header with arrays beside it: writing one, and reading one with every field checked."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp

from icl_opt.errors import StateFileError
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.storage.limits import MAX_AXES, MAX_LENGTH, Allowance, check_size

FORMAT = "icl-opt"
VERSION = 3

Json: TypeAlias = Any
Shape: TypeAlias = Sequence[int | None]  # `None` stands for any length
T = TypeVar("T")


def real(value: Any) -> Json:
    """A float for JSON, which has no infinity or NaN."""
    value = float(value)
    return value if math.isfinite(value) else str(value)


def optional(value: T | None, write: Callable[[T], Json]) -> Json:
    return None if value is None else write(value)


class Document:
    """The arrays of a file that is being written."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def array(self, values: Any, dtype: Any = float) -> str:
        """Add an array, and return its name."""
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise StateFileError("it holds complex numbers.")
        array = array.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            array = array.copy(order="K")  # the order in memory decides how BLAS rounds
        name = f"a{len(self._arrays)}"
        self._arrays[name] = array
        return name

    def numbers(self, values: Any) -> Json:
        """A number, a dense array or a sparse matrix."""
        if not sp.issparse(values):
            inline = np.ndim(values) == 0 and not np.iscomplexobj(values)
            return real(values) if inline else self.array(values)
        matrix = values if values.format in ("csr", "csc") else sp.csr_array(values)
        return {
            "layout": matrix.format,
            "shape": [int(length) for length in matrix.shape],
            "data": self.array(matrix.data[: matrix.nnz]),
            "indices": self.array(matrix.indices[: matrix.nnz], matrix.indices.dtype),
            "indptr": self.array(matrix.indptr, matrix.indptr.dtype),
        }

    def members(self, fields: Mapping[str, Json]) -> dict[str, Array]:
        """All arrays of the file, with a header of these fields."""
        header = {"format": FORMAT, "version": VERSION, **fields}
        text = json.dumps(header, allow_nan=False, separators=(",", ":"))
        return {"header": np.frombuffer(text.encode("ascii"), dtype=np.uint8), **self._arrays}


def open_document(members: Mapping[str, Array]) -> Field:
    """The header of a file with these arrays."""
    arrays = dict(members)
    held = sum(array.nbytes for array in arrays.values())
    text = arrays.pop("header", np.zeros(0))
    check_size(held, text.nbytes)
    try:
        fields = json.loads(text.tobytes().decode("ascii"))
    except (ValueError, RecursionError):
        raise StateFileError("it is damaged: its header is not JSON.") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise StateFileError("it is not a state file of icl-opt.")
    header = Field(fields, "header", arrays, Allowance(held))
    version = header["version"].integer(1)
    if version > VERSION:
        raise StateFileError(
            f"it has format version {version}, from a newer release; this one reads up to "
            f"version {VERSION}. Upgrade icl-opt."
        )
    return header


class Field:
    """A place in the header. Each method gives its value as one type, or refuses the file."""

    __slots__ = ("_arrays", "allowance", "place", "raw")

    def __init__(
        self, raw: Json, place: str, arrays: dict[str, Array], allowance: Allowance
    ) -> None:
        self.raw, self.place, self._arrays, self.allowance = raw, place, arrays, allowance

    def refuse(self, wanted: str) -> NoReturn:
        raise StateFileError(f"it is damaged: {self.place} must be {wanted}.")

    def require(self, condition: Any, wanted: str) -> None:
        if not condition:
            self.refuse(wanted)

    def __getitem__(self, key: str) -> Field:
        if not isinstance(self.raw, dict) or key not in self.raw:
            self.refuse(f"an object with the field {key!r}")
        return Field(self.raw[key], f"{self.place}.{key[:40]}", self._arrays, self.allowance)

    def names(self) -> list[str]:
        self.require(isinstance(self.raw, dict), "an object")
        return list(self.raw)

    def items(self, count: int | None = None) -> list[Field]:
        self.require(isinstance(self.raw, list), "a list")
        self.require(count in (None, len(self.raw)), f"a list of {count}")
        self.allowance.require(len(self.raw) * (160 + len(self.place)), self.place)
        return [
            Field(item, f"{self.place}[{index}]", self._arrays, self.allowance)
            for index, item in enumerate(self.raw)
        ]

    def optional(self, read: Callable[[Field], T]) -> T | None:
        return None if self.raw is None else read(self)

    def flag(self) -> bool:
        self.require(isinstance(self.raw, bool), "true or false")
        return self.raw

    def text(self) -> str:
        self.require(isinstance(self.raw, str), "text")
        return self.raw

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def choice(self, accepted: Collection[str]) -> str:
        if self.text() not in accepted:
            self.refuse(f"a name that the format knows, not {self.raw[:40]!r}")
        return self.raw

    def integer(self, low: float = 0, high: float = MAX_LENGTH) -> int:
        if type(self.raw) is not int or not low <= self.raw <= high:
            self.refuse(f"a whole number from {low} to {high}")
        return self.raw

    def real(self) -> float:
        """Any float, finite or not."""
        self.require(
            type(self.raw) in (int, float) or self.raw in ("inf", "-inf", "nan"), "a number"
        )
        return float(self.raw)

    def finite(self) -> float:
        value = self.real()
        self.require(math.isfinite(value), "finite")
        return value

    def positive(self) -> float:
        value = self.finite()
        self.require(value > 0, "positive")
        return value

    def shape(self) -> tuple[int, ...]:
        lengths = self.items()
        self.require(len(lengths) <= MAX_AXES, f"a shape of at most {MAX_AXES} axes")
        return tuple(length.integer() for length in lengths)

    def entry(self, table: Sequence[T]) -> T:
        """The entry of `table` that has this number."""
        return table[self.integer(0, len(table) - 1)]

    def any_array(self) -> Array:
        # Each array is handed out once, so that none can be made to fill memory with its copies.
        self.require(self.text() in self._arrays, "the name of an array that nothing else uses")
        return self._arrays.pop(self.raw)

    def array(self, shape: Shape | None = None, *, infinite: bool = False) -> Array:
        array = self.any_array()
        self.require(array.dtype == np.float64, "an array of float64")
        self._check_shape(array.shape, shape)
        self._check_entries(array, infinite)
        return array

    def indices(self, shape: Shape | None, low: int, high: int) -> Array:
        array = self.any_array()
        self.require(array.dtype in (np.int32, np.int64), "an array of int32 or int64")
        self._check_shape(array.shape, shape)
        if array.size and not low <= array.min() <= array.max() <= high:
            self.refuse(f"an array of numbers from {low} to {high}")
        return array

    def numbers(self, shape: Shape | None = None, *, infinite: bool = False) -> Any:
        """A number, or a dense or sparse array of this shape."""
        if isinstance(self.raw, dict):
            return self._sparse(shape, infinite)
        if isinstance(self.raw, str) and self.raw not in ("inf", "-inf", "nan"):
            return self.array(shape, infinite=infinite)
        value = self.real()
        self._check_entries(np.asarray(value), infinite)
        return value

    def matrix(self, rows: int | None, columns: int | None) -> Matrix:
        matrix = self.numbers((rows, columns))
        self.require(not isinstance(matrix, float), "a matrix")
        return matrix

    def _sparse(self, wanted: Shape | None, infinite: bool) -> Matrix:
        shape, by_rows = self["shape"].shape(), self["layout"].choice(("csr", "csc")) == "csr"
        self._check_shape(shape, (None, None))
        self._check_shape(shape, wanted)
        outer, inner = shape if by_rows else shape[::-1]
        # Converting between CSR and CSC allocates a pointer for each row or column.
        self.allowance.require(16 * inner, f"the sparse matrix {self.place}")
        data = self["data"].array((None,), infinite=infinite)
        indices = self["indices"].indices(data.shape, 0, inner - 1)
        pointers = self["indptr"].indices((outer + 1,), 0, len(data))
        rising = pointers[0] == 0 and pointers[-1] == len(data) and np.all(np.diff(pointers) >= 0)
        self["indptr"].require(rising, "rising from 0 to the number of entries")
        return (sp.csr_array if by_rows else sp.csc_array)((data, indices, pointers), shape=shape)

    def _check_shape(self, shape: tuple[int, ...], wanted: Shape | None) -> None:
        if wanted is not None and (
            len(shape) != len(wanted)
            or any(want not in (None, got) for got, want in zip(shape, wanted, strict=True))
        ):
            self.refuse(f"of shape {tuple(wanted)}, not {shape}".replace("None", "any"))

    def _check_entries(self, array: Array, infinite: bool) -> None:
        if infinite:
            self.require(not np.isnan(array).any(), "free of NaN")
        else:
            self.require(np.isfinite(array).all(), "finite")
