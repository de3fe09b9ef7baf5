"""A learner as it comes out of a file, and the part of it that its user added."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from icl_opt.errors import StateFileError
from icl_opt.storage.document import Field, Json
from icl_opt.storage.values import ValueReader, ValueWriter, read_attributes, write_attributes


class Saved(NamedTuple):
    """A learner's attributes, by their names on the instance.

    Attributes:
        kind: The built-in class.
        settings: The constructor's arguments, with which `into` must agree.
        state: All that the built-in class holds.
        subclass: The name of the user's class, if it was one.
        attributes: What the user added.
        code: The attributes that are functions, and must come from `into`.
    """

    kind: type
    settings: dict[str, Any]
    state: dict[str, Any]
    subclass: str | None
    attributes: dict[str, Any]
    code: tuple[str, ...]


def write_additions(
    learner: Any, kind: type, own: Collection[str], writer: ValueWriter
) -> dict[str, Json]:
    """What a learner has beyond the attributes that the built-in `kind` calls its `own`."""
    name = type(learner).__name__
    if any(vars(base).get("__slots__") for base in type(learner).__mro__):
        raise StateFileError(f"{name} has __slots__, which are not saved. Use plain attributes.")
    added = {key: value for key, value in vars(learner).items() if key not in own}
    data = {key: value for key, value in added.items() if not callable(value)}
    return {
        "subclass": None if type(learner) is kind else name,
        "attributes": write_attributes(data, writer, name),
        "code": [key for key in added if key not in data],
    }


def read_saved(
    field: Field,
    kind: type,
    settings: Mapping[str, Any],
    state: Mapping[str, Any],
    reader: ValueReader,
    code: tuple[str, ...] = (),
) -> Saved:
    own = {*state, *code}
    added = field["code"].texts()
    field["code"].require(own.isdisjoint(added), "names of the user's attributes")
    return Saved(
        kind,
        dict(settings),
        dict(state),
        field["subclass"].optional(Field.text),
        read_attributes(field["attributes"], reader, kind, own),
        code + added,
    )
