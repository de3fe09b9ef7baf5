"""Plain Python values: the names of tasks, and the attributes that users add."""

from __future__ import annotations

import datetime as dt
import math
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from icl_opt.errors import StateFileError, warn
from icl_opt.storage.container import is_storable
from icl_opt.storage.document import Document, Field, Json, real
from icl_opt.storage.limits import MAX_NESTING


class _Text(NamedTuple):
    """A type whose values are written as text."""

    kind: type
    write: Callable[[Any], str]
    read: Callable[[str], Any]


_TEXTS = {
    "bytes": _Text(bytes, bytes.hex, bytes.fromhex),
    "date": _Text(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "datetime": _Text(dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "time": _Text(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "path": _Text(type(Path()), PurePath.as_posix, Path),
    "uuid": _Text(uuid.UUID, str, uuid.UUID),
}
# Files of earlier releases may hold attributes of a user's under the names of these members.
_LATER_MEMBERS = ("choose", "remember", "data", "extend", "formulate", "gradient", "latex")
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_TAGS = {text.kind: tag for tag, text in _TEXTS.items()} | {v: k for k, v in _COLLECTIONS.items()}


class ValueWriter:
    """Writes values of the listed types only: a subclass may behave in another way."""

    def __init__(self, document: Document) -> None:
        self.document = document

    def write(self, value: Any, depth: int = 0) -> Json:
        if depth > MAX_NESTING:
            raise StateFileError(f"it is nested more than {MAX_NESTING} levels deep")
        kind, tag = type(value), _TAGS.get(type(value))
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": real(value)}
        if tag in _TEXTS:
            return {tag: _TEXTS[tag].write(value)}
        if tag in _COLLECTIONS:
            return {tag: [self.write(item, depth + 1) for item in value]}
        if kind is dict:
            return {"dict": [[self.write(v, depth + 1) for v in pair] for pair in value.items()]}
        if kind is deque:
            return {"deque": [[self.write(item, depth + 1) for item in value], value.maxlen]}
        if kind is Fraction:
            return {"fraction": [int(value.numerator), int(value.denominator)]}
        if kind is dt.timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if kind is np.str_:
            return str(value)
        if (kind is np.ndarray or isinstance(value, np.generic)) and is_storable(value.dtype):
            return {
                "array" if kind is np.ndarray else "scalar": self.document.array(value, value.dtype)
            }
        if kind in (sp.csr_array, sp.csc_array) and value.dtype == float and value.ndim == 2:
            return {"sparse": self.document.numbers(value)}
        return self.other(value, depth)

    def other(self, value: Any, depth: int) -> Json:
        detail = f" of {value.dtype}" if isinstance(value, np.ndarray) else ""
        raise StateFileError(f"the format has no place for the type {type(value).__name__}{detail}")


class NameWriter(ValueWriter):
    """Writes any value, because a label is no reason to refuse a state."""

    def other(self, value: Any, depth: int) -> Json:
        for base, convert in (
            (tuple, tuple),
            (int, int),
            (float, float),
            (str, str.__str__),
            (dt.datetime, lambda moment: dt.datetime.combine(moment.date(), moment.timetz())),
        ):
            if isinstance(value, base) and (plain := _equal(value, convert)) is not None:
                return self.write(plain, depth + 1)
        warn(
            f"a task's name of type {type(value).__name__} is saved as its text, since a state "
            "file holds no classes.",
            UserWarning,
        )
        return str(value)


def _equal(value: Any, convert: Callable[[Any], Any]) -> Any:
    try:
        plain = convert(value)
    except ValueError:  # pandas's missing time has no date
        return None
    return plain if plain == value else None


class ValueReader:
    def read(self, field: Field, depth: int = 0) -> Any:
        if not isinstance(field.raw, dict | list):
            return field.raw
        field.require(depth <= MAX_NESTING, f"nested at most {MAX_NESTING} levels deep")
        field.require(len(field.names()) == 1, "an object with one field")
        (tag,) = field.names()
        body = field[tag]

        def each(items: Field, count: int | None = None) -> list[Any]:
            return [self.read(item, depth + 1) for item in items.items(count)]

        if tag in _TEXTS:
            return _TEXTS[tag].read(body.text())
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](each(body))
        match tag:
            case "float":
                return body.real()
            case "dict":
                return dict(each(pair, 2) for pair in body.items())
            case "deque":
                items, longest = body.items(2)
                return deque(each(items), longest.optional(Field.integer))
            case "fraction":
                top, bottom = body.items(2)
                return Fraction(top.integer(-math.inf, math.inf), bottom.integer(1, math.inf))
            case "timedelta":
                return dt.timedelta(*(part.integer(-math.inf) for part in body.items(3)))
            case "array":
                return body.any_array()
            case "scalar":
                return body.any_array().reshape(())[()]
            case "sparse":
                return body.numbers(infinite=True)
        return self.other(tag, body)

    def other(self, tag: str, body: Field) -> Any:
        body.refuse("of a type that the format knows")


def write_attributes(values: Mapping[str, Any], writer: ValueWriter, owner: str) -> Json:
    written = {}
    for name, value in values.items():
        try:
            written[name] = writer.write(value)
        except StateFileError as error:
            raise StateFileError(
                f"the attribute {name!r} of {owner} cannot be written: {str(error).rstrip('.')}. "
                "Keep it as numbers, text, arrays, lists and dicts, or on the class."
            ) from None
    return written


def read_attributes(field: Field, reader: ValueReader, owner: type, taken: Any) -> dict[str, Any]:
    """Attributes for an instance of `owner`. None may hide a member, or have a `taken` name."""
    for name in field.names():
        free = name not in taken and (name in _LATER_MEMBERS or not hasattr(owner, name))
        field[name].require(free, f"an attribute that {owner.__name__} does not have itself")
    return {name: reader.read(field[name]) for name in field.names()}
