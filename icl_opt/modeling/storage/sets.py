"""Solution sets. Learners tell by identity whether a set is still the domain, so that is kept."""

from __future__ import annotations

from icl_opt.errors import StateFileError
from icl_opt.modeling.loose import Level, Loose
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.space import Space
from icl_opt.modeling.storage.document import Document, Field, Json, optional, real
from icl_opt.modeling.storage.expressions import ExpressionReader, ExpressionWriter
from icl_opt.modeling.storage.regions import read_region, write_region
from icl_opt.solvers.region import Region


class SetWriter:
    def __init__(self, document: Document, space: Space, expressions: ExpressionWriter) -> None:
        self._document, self._space, self._expressions = document, space, expressions
        self._numbers: dict[int, tuple[int, object]] = {}
        self._bodies: list[Json] = []
        self._sets: list[Json] = []

    def add(self, solutions: SolutionSet) -> int:
        if list(solutions._space.offsets) != list(self._space.offsets):
            raise StateFileError("it holds a set over other variables than w.")
        if id(solutions) not in self._numbers:
            entry = {
                "body": self._body(solutions._body),
                "values": [real(value) for value in solutions._values],
                "reasons": list(solutions._reasons),
                "solver": solutions._solver,
                "point": optional(solutions._known, self._document.array),
            }
            self._append(self._sets, solutions, entry)
        return self._numbers[id(solutions)][0]

    def fields(self) -> dict[str, Json]:
        return {"bodies": self._bodies, "sets": self._sets}

    def _append(self, table: list[Json], item: object, entry: Json) -> None:
        self._numbers[id(item)] = len(table), item
        table.append(entry)

    def _body(self, body: Region | Loose) -> int:
        if id(body) not in self._numbers:
            if isinstance(body, Region):
                entry = {"kind": "region", **write_region(body, self._document)}
            else:
                entry = {
                    "kind": "loose",
                    "region": optional(body.region, self._body),
                    "constraints": self._expressions.add_all(body.constraints),
                    "levels": [self._level(level) for level in body.levels],
                }
            self._append(self._bodies, body, entry)
        return self._numbers[id(body)][0]

    def _level(self, level: Level) -> Json:
        number = self._expressions.add(level.expression)
        return {"expression": number, "bound": real(level.bound), "unit": real(level.unit)}


def read_sets(header: Field, expressions: ExpressionReader) -> list[SolutionSet]:
    space = expressions.space
    bodies: list[Region | Loose] = []
    for field in header["bodies"].items():
        exact = field["kind"].choice(("region", "loose")) == "region"
        bodies.append(
            read_region(field, space.size) if exact else _read_loose(field, bodies, expressions)
        )
    return [_read_set(field, bodies, space) for field in header["sets"].items()]


def _read_loose(field: Field, bodies: list[Region | Loose], expressions: ExpressionReader) -> Loose:
    region = field["region"].optional(lambda number: number.entry(bodies))
    if isinstance(region, Loose):
        field["region"].refuse("the number of a region")
    levels = tuple(
        Level(expressions.loss(f["expression"]), f["bound"].finite(), f["unit"].positive())
        for f in field["levels"].items()
    )
    constraints = tuple(expressions.constraints(field["constraints"]))
    return Loose(expressions.space, region, constraints, levels)


def _read_set(field: Field, bodies: list[Region | Loose], space: Space) -> SolutionSet:
    body = field["body"].entry(bodies)
    if isinstance(body, Region):  # each set lists its region's doubts among its reasons
        field.allowance.spend(8 * len(body.doubts), field.place)
    return SolutionSet(
        space,
        body,
        values=[value.real() for value in field["values"].items()],
        solver=field["solver"].optional(Field.text),
        reasons=field["reasons"].texts(),
        vector=field["point"].optional(lambda point: point.array((space.size,))),
    )
