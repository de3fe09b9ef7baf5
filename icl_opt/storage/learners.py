"""Learners over CVXPY variables."""

from __future__ import annotations

import math

from icl_opt.errors import warn
from icl_opt.geometry.matrices import Array
from icl_opt.learners.base import Learner, state_attributes, state_of
from icl_opt.learners.buffer import Buffer
from icl_opt.learners.records import Record, describe_record
from icl_opt.learners.state import LearnerState
from icl_opt.modeling.reasons.declared import paired
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import declaration_of
from icl_opt.storage.document import Document, Field, Json, optional, real
from icl_opt.storage.expressions import saveable
from icl_opt.storage.kinds import KINDS, kind_name, users_function
from icl_opt.storage.recipes import is_saved
from icl_opt.storage.records import (
    AttributeReader,
    AttributeWriter,
    read_record,
    read_step,
    write_record,
    write_step,
)
from icl_opt.storage.saved import Saved, read_saved, write_additions
from icl_opt.storage.state import Reader, Writer

_COMMON = ("w", "domain", "solver", "time_limit")


def write_learner(learner: Learner, document: Document) -> dict[str, Json]:
    state = state_of(learner)
    writer, name = Writer(document, state.space), kind_name(type(learner))
    kind, solutions = KINDS[name], state.current
    own = {*_COMMON, *kind.settings, *kind.attributes, *state_attributes(state)}
    if isinstance(getattr(learner, "memory", None), Buffer) and "memory" in kind.settings:
        _warn_of_families(state.past)
    fields = {
        "class": name,
        "listed": isinstance(learner.w, list),
        "solver": learner.solver,
        "time_limit": optional(learner.time_limit, real),
        # The set that needs its point comes first, since it may be one of the others too.
        "solutions": (writer.solved if state.point is None else writer.sets.add)(solutions),
        "point": optional(state.point, document.array),
        "start": optional(state.start, document.array),
        "exact": state.exact,
        "domain": writer.sets.add(state.domain),
        "constraints": writer.expressions.add_all(saveable(learner.domain)),
        "history": [write_step(step, document) for step in state.history],
        "past": [write_record(record, writer) for record in state.past],
        "labels": [[*key, label] for key, label in state.labels.items()],
        "settings": {key: s.write(getattr(learner, key)) for key, s in kind.settings.items()},
        "state": kind.write(learner, writer),
        **write_additions(learner, kind.cls, own, AttributeWriter(writer)),
    }
    return {"learner": fields, **writer.fields()}


def _warn_of_families(past: list[Record]) -> None:
    for record in past:
        source = declaration_of(record.task).source
        if source is None or not is_saved(source.recipe):
            return warn(
                f"save: a file cannot hold the family of {describe_record(record)}, so a learner "
                "loaded from it fails once its Buffer must shrink that task. To go on learning, "
                "pickle the learner, or use a ready family.",
                UserWarning,
            )


def read_learner(header: Field, given: Space | None) -> Saved:
    reader, field = Reader(header, given), header["learner"]
    kind, space = KINDS[field["class"].choice(KINDS)], reader.space
    listed = field["listed"].flag()
    field["listed"].require(listed or len(space.variables) == 1, "true for several variables")

    def read_point(key: str) -> Array | None:
        return field[key].optional(lambda point: point.array((space.size,)))

    point = read_point("point")
    domain = reader.expressions.constraints(field["constraints"])
    own = {
        "w": list(space.variables) if listed else space.variables[0],
        "domain": domain,
        "solver": field["solver"].optional(Field.text),
        **{key: read(field["state"][key]) for key, read in kind.attributes.items()},
    }
    solutions = field["solutions"]
    history = [read_step(step) for step in field["history"].items()]
    state = LearnerState(
        space,
        field["domain"].entry(reader.sets),
        reader.solved(solutions) if point is None else solutions.entry(reader.public_sets),
        point,
        history,
        [read_record(record, reader, history) for record in field["past"].items()],
        kind.read(field["state"], reader),
        declared=paired(domain, domain, "domain"),
        labels=dict(map(_read_label, field["labels"].items())) if reader.version >= 3 else {},
        start=read_point("start") if "start" in field.names() else None,
        exact=field["exact"].flag() if "exact" in field.names() else True,
    )
    settings = {
        key: (reader.version < 3 and setting.before_3) or setting.read(field["settings"][key])
        for key, setting in kind.settings.items()
    }
    code: tuple[str, ...] = ()
    if "slack" in settings and settings["slack"] is None:
        del settings["slack"]
        code = ("slack",)
    if getattr(settings.get("memory"), "select", None) is users_function:
        code += ("memory",)
    own = state_attributes(state) | own | settings
    saved = read_saved(field, kind.cls, settings, own, AttributeReader(reader, history), code)
    limit = field["time_limit"].optional(Field.positive) if "time_limit" in field.names() else None
    return _with_time_limit(saved, limit)


def _read_label(field: Field) -> tuple[tuple[int, int], str]:
    axis, place, label = field.items(3)
    return (axis.integer(0, 1), place.integer(-math.inf, math.inf)), label.text()


def _with_time_limit(saved: Saved, limit: float | None) -> Saved:
    """Add the limit for a step to the state.

    A file of an earlier release may hold a user's attribute `time_limit` as well, which limited
    nothing. That one gets another name.
    """
    saved = saved._replace(state=saved.state | {"time_limit": limit})
    taken = {*saved.attributes, *saved.code}
    if "time_limit" not in taken:
        return saved
    name = "own_time_limit"
    while name in taken:
        name += "_"
    warn(
        f"load: the file's attribute time_limit is loaded as {name}, since learner.time_limit is "
        "the limit for a step.",
        UserWarning,
    )
    renamed = {"time_limit": name}
    return saved._replace(
        attributes={renamed.get(key, key): value for key, value in saved.attributes.items()},
        code=tuple(renamed.get(key, key) for key in saved.code),
    )
