"""Learners over CVXPY variables."""

from __future__ import annotations

from icl_opt.learners.base import Learner
from icl_opt.learners.storage.kinds import KINDS, kind_name
from icl_opt.learners.storage.records import (
    AttributeReader,
    AttributeWriter,
    read_record,
    read_step,
    write_record,
    write_step,
)
from icl_opt.learners.storage.saved import Saved, read_saved, write_additions
from icl_opt.modeling.space import Space
from icl_opt.modeling.storage.document import Document, Field, Json, optional
from icl_opt.modeling.storage.state import Reader, Writer

_COMMON = (
    *("w", "domain", "solver"),
    *("_space", "_domain", "_solutions", "_point", "_history", "_past", "_own"),
)


def write_learner(learner: Learner, document: Document) -> dict[str, Json]:
    writer, name = Writer(document, learner._space), kind_name(type(learner))
    kind, solutions = KINDS[name], learner._solutions
    own = {*_COMMON, *kind.settings, *kind.held}
    fields = {
        "class": name,
        "listed": isinstance(learner.w, list),
        "solver": learner.solver,
        # The set that needs its point comes first, since it may be one of the others too.
        "solutions": (writer.solved if learner._point is None else writer.sets.add)(solutions),
        "point": optional(learner._point, document.array),
        "domain": writer.sets.add(learner._domain),
        "constraints": writer.expressions.add_all(learner.domain),
        "history": [write_step(step, document) for step in learner._history],
        "past": [write_record(record, writer) for record in learner._past],
        "settings": {key: s.write(getattr(learner, key)) for key, s in kind.settings.items()},
        "state": kind.write(learner, writer),
        **write_additions(learner, kind.cls, own, AttributeWriter(writer)),
    }
    return {"learner": fields, **writer.fields()}


def read_learner(header: Field, given: Space | None) -> Saved:
    reader, field = Reader(header, given), header["learner"]
    kind, space = KINDS[field["class"].choice(KINDS)], reader.space
    listed = field["listed"].flag()
    field["listed"].require(listed or len(space.variables) == 1, "true for several variables")
    point = field["point"].optional(lambda point: point.array((space.size,)))
    solutions = field["solutions"]
    state = {
        "w": list(space.variables) if listed else space.variables[0],
        "domain": reader.expressions.constraints(field["constraints"]),
        "solver": field["solver"].optional(Field.text),
        "_space": space,
        "_domain": field["domain"].entry(reader.sets),
        "_solutions": reader.solved(solutions) if point is None else solutions.entry(reader.sets),
        "_point": point,
        "_history": [read_step(step) for step in field["history"].items()],
        "_past": [read_record(record, reader) for record in field["past"].items()],
        "_own": None,
        **kind.read(field["state"], reader),
    }
    settings = {key: setting.read(field["settings"][key]) for key, setting in kind.settings.items()}
    code: tuple[str, ...] = ()
    if "slack" in settings and settings["slack"] is None:
        del settings["slack"]
        code = ("slack",)
    return read_saved(field, kind.cls, settings, state, AttributeReader(reader), code)
