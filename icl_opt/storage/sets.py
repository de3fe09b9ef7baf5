"""Solution sets. Learners tell by identity whether a set is still the domain, so that is kept."""

from __future__ import annotations

from dataclasses import replace

from icl_opt.errors import StateFileError
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.checked_solve import Level
from icl_opt.modeling.sets.constraint_system import ConstraintSystem
from icl_opt.modeling.sets.exact import Body, ExactSet, set_with
from icl_opt.modeling.space import Space
from icl_opt.precision.errors import Precision
from icl_opt.solvers.regions.region import Region
from icl_opt.storage import version_1
from icl_opt.storage.document import Document, Field, Json, optional, real
from icl_opt.storage.expressions import ExpressionReader, ExpressionWriter
from icl_opt.storage.regions import read_region, write_region


class SetWriter:
    def __init__(self, document: Document, space: Space, expressions: ExpressionWriter) -> None:
        self._document, self._space, self._expressions = document, space, expressions
        self._numbers: dict[int, tuple[int, object]] = {}
        self._bodies: list[Json] = []
        self._sets: list[Json] = []

    def add(self, solutions: ConvexSet) -> int:
        if list(solutions.space.offsets) != list(self._space.offsets):
            raise StateFileError("it holds a set over other variables than w.")
        if id(solutions) not in self._numbers:
            entry = {
                "body": self._body(solutions.body),
                "values": [real(value) for value in solutions.values],
                "reasons": list(solutions.reasons),
                "solver": solutions.solver,
                "point": optional(solutions.known, self._document.array),
                "precision": optional(solutions.precision, self._precision),
            }
            self._append(self._sets, solutions, entry)
        return self._numbers[id(solutions)][0]

    def fields(self) -> dict[str, Json]:
        return {"bodies": self._bodies, "sets": self._sets}

    def _append(self, table: list[Json], item: object, entry: Json) -> None:
        self._numbers[id(item)] = len(table), item
        table.append(entry)

    def _body(self, body: Body) -> int:
        if id(body) not in self._numbers:
            if isinstance(body, Region):
                entry = write_region(body, self._document)
            else:
                entry = {
                    "kind": "sublevel",
                    "residual": float(body.residual),
                    "region": optional(body.within, lambda within: self._body(within.body)),
                    "constraints": self._expressions.add_all(body.constraints),
                    "levels": [self._level(level) for level in body.levels],
                }
            self._append(self._bodies, body, entry)
        return self._numbers[id(body)][0]

    def _precision(self, precision: Precision) -> Json:
        return {
            "slopes": self._document.array(precision.slopes),
            "values": real(precision.values),
            "guess": precision.is_guess,
        }

    def _level(self, level: Level) -> Json:
        number = self._expressions.add(level.expression)
        return {"expression": number, "bound": real(level.bound), "unit": real(level.unit)}


def read_sets(header: Field, expressions: ExpressionReader) -> list[ConvexSet]:
    space, first = expressions.space, header["version"].integer(1) == 1
    bodies: list[Body] = []
    for field in header["bodies"].items():
        kinds = ("region", "loose") if first else ("basis", "rows", "placed", "sublevel")
        if field["kind"].choice(kinds) == kinds[-1]:
            system = _read_system(field, bodies, expressions)
            bodies.append(system if first else replace(system, residual=field["residual"].finite()))
        else:
            bodies.append((version_1.read_region if first else read_region)(field, space.size))
    version = header["version"].integer(1)
    return [_read_set(field, bodies, space, version) for field in header["sets"].items()]


def _read_system(
    field: Field, bodies: list[Body], expressions: ExpressionReader
) -> ConstraintSystem:
    region = field["region"].optional(lambda number: number.entry(bodies))
    if isinstance(region, ConstraintSystem):
        field["region"].refuse("the number of a region")
    levels = tuple(
        Level(expressions.loss(f["expression"]), f["bound"].finite(), f["unit"].positive())
        for f in field["levels"].items()
    )
    constraints = tuple(expressions.constraints(field["constraints"]))
    within = None if region is None else ExactSet(expressions.space, region)
    return ConstraintSystem(expressions.space, within, constraints, levels)


def _read_precision(field: Field, size: int) -> Precision:
    slopes, values = field["slopes"].array((size,)), field["values"].finite()
    field.require(min(slopes.min(), values) >= 0, "nonnegative")
    return Precision(slopes, values, bool(field["guess"].optional(Field.flag)))


def _read_set(field: Field, bodies: list[Body], space: Space, version: int) -> ConvexSet:
    body = field["body"].entry(bodies)
    if isinstance(body, Region):  # each set lists its region's doubts among its reasons
        field.allowance.spend(8 * len(body.doubts), field.place)
    return set_with(
        space,
        body,
        values=[value.real() for value in field["values"].items()],
        solver=field["solver"].optional(Field.text),
        reasons=field["reasons"].texts(),
        vector=field["point"].optional(lambda point: point.array((space.size,))),
        precision=field["precision"].optional(lambda own: _read_precision(own, space.size))
        if version >= 3
        else None,
    )
