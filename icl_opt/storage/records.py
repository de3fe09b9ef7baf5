"""Steps, records of earlier tasks, and the other objects that a user's attribute may hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.learners.protection import OwnMinimizers
from icl_opt.learners.records import Provenance, Record, Step, known_optimum, provenance_of
from icl_opt.modeling.solution_set import SolutionSet, set_of
from icl_opt.modeling.space import PointList
from icl_opt.modeling.task import Task
from icl_opt.storage.document import Document, Field, Json, optional, real
from icl_opt.storage.state import Reader, Writer
from icl_opt.storage.values import NameWriter, ValueReader, ValueWriter


def write_step(step: Step, document: Document) -> Json:
    return {
        "name": NameWriter(document).write(step.name),
        "value": real(step.value),
        "optimum": real(step.optimum),
        "conflict": bool(step.conflict),
        "dim": optional(step.dim, int),
        "exact": bool(step.exact),
        "multipliers": optional(step.multipliers, lambda values: [real(v) for v in values]),
        "condition": optional(step.condition, real),
        "duals": ValueWriter(document).write(step.duals),
        "variables": ValueWriter(document).write(step.variables),
        "slacks": optional(step.slacks, lambda values: [real(v) for v in values]),
    }


def _read_reals(field: Field) -> tuple[float, ...]:
    return tuple(value.real() for value in field.items())


def _read_by_name(step: Field, key: str) -> dict[str, Any]:
    if key not in step.names():
        return {}
    values = ValueReader().read(step[key])
    step[key].require(isinstance(values, dict), "a dict")
    return values


def read_step(field: Field) -> Step:
    return Step(
        ValueReader().read(field["name"]),
        field["value"].real(),
        field["optimum"].real(),
        field["conflict"].flag(),
        field["dim"].optional(Field.integer),
        field["exact"].flag(),
        field["multipliers"].optional(_read_reals),
        field["condition"].optional(Field.real) if "condition" in field.names() else None,
        _read_by_name(field, "duals"),
        _read_by_name(field, "variables"),
        field["slacks"].optional(_read_reals) if "slacks" in field.names() else None,
    )


def write_record(record: Record, writer: Writer) -> Json:
    array, provenance = writer.document.array, provenance_of(record)
    return {
        "task": writer.task(record.task),
        "optimum": optional(known_optimum(record), real),
        "point": optional(record.point, lambda point: array(writer.space.flatten(point))),
        "domain": writer.sets.add(provenance.domain),
        "step": int(provenance.step),
        "draws": optional(provenance.draws, array),
        "taken": optional(provenance.taken, lambda step: write_step(step, writer.document)),
    }


def read_record(field: Field, reader: Reader, history: Sequence[Step]) -> Record:
    space, optimum = reader.space, field["optimum"].optional(Field.real)
    field["optimum"].require(optimum is None or optimum < np.inf, "finite, or minus infinity")
    draws = field["draws"].optional(lambda values: values.array((None,), infinite=True))
    field["draws"].require(draws is None or (len(draws) and draws.min() >= 0), "excesses")
    number = field["step"].integer(1)
    taken = field["taken"].optional(read_step) if "taken" in field.names() else None
    if taken is None and number <= len(history):
        taken = history[number - 1]
    return Record(
        field["task"].entry(reader.tasks),
        optimum,
        field["point"].optional(lambda point: space.point(point.array((space.size,)))),
        Provenance(field["domain"].entry(reader.sets), number, draws, taken),
    )


class AttributeWriter(ValueWriter):
    """Plain values, and the objects that a variant has at hand."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(writer.document)
        self._writer = writer

    def other(self, value: Any, depth: int) -> Json:
        writer = self._writer
        if isinstance(value, cp.Expression | cp.Constraint):
            return {"node": writer.expressions.add(value)}
        if isinstance(value, Task):
            return {"task": writer.task(value)}
        if type(value) in (SolutionSet, OwnMinimizers):
            return {"solutions": writer.sets.add(set_of(value))}
        if type(value) is Record:
            return {"record": write_record(value, writer)}
        if type(value) is Step:
            return {"step": write_step(value, self.document)}
        if type(value) is PointList:
            return {"point": self.document.array(writer.space.flatten(value))}
        if type(value) is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
            state = value.bit_generator.state
            inner = state["state"]
            return {"pcg64": [inner["state"], inner["inc"], state["has_uint32"], state["uinteger"]]}
        return super().other(value, depth)


class AttributeReader(ValueReader):
    def __init__(self, reader: Reader, history: Sequence[Step]) -> None:
        self._reader, self._history = reader, history

    def other(self, tag: str, body: Field) -> Any:
        reader = self._reader
        match tag:
            case "node":
                return reader.expressions.node(body)
            case "task":
                return body.entry(reader.tasks)
            case "solutions":
                return body.entry(reader.public_sets)
            case "record":
                return read_record(body, reader, self._history)
            case "step":
                return read_step(body)
            case "point":
                return reader.space.point(body.array((reader.space.size,)))
            case "pcg64":
                return _generator(*(part.integer(0, 2**128 - 1) for part in body.items(4)))
        return super().other(tag, body)


def _generator(state: int, increment: int, pending: int, half: int) -> np.random.Generator:
    bits = np.random.PCG64()
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": state, "inc": increment},
        "has_uint32": pending,
        "uinteger": half,
    }
    return np.random.Generator(bits)
