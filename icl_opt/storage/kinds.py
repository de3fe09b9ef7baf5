"""What each built-in learner holds beyond the base class. A new one is a row of `KINDS`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from icl_opt.baselines.gem import GEM
from icl_opt.baselines.ogd import OGD, Directions
from icl_opt.baselines.regularized import Curvature, Regularized
from icl_opt.baselines.rehearsal import Rehearsal
from icl_opt.baselines.sequential import Sequential
from icl_opt.errors import StateFileError
from icl_opt.geometry.affine_set import DRIFTS
from icl_opt.geometry.truncation import Truncation
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.buffer import SELECTIONS, Buffer
from icl_opt.learners.forms import FORMS, IdealState
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.relaxed import ON_INFEASIBLE, RelaxedLearner
from icl_opt.learners.svd_recursion import Recursion
from icl_opt.learners.truncated import TruncatedLearner
from icl_opt.storage.document import Field, Json, optional, real
from icl_opt.storage.regions import PROBES, read_basis
from icl_opt.storage.slacks import read_slack, write_slack
from icl_opt.storage.state import Reader, Writer


class Setting(NamedTuple):
    """An argument of the constructor. Its field has the name of its attribute.

    Attributes:
        before_3: Its value in a file of an earlier version, if such a file lacks the field.
    """

    write: Callable[[Any], Json]
    read: Callable[[Field], Any]
    before_3: Any = None


class Kind(NamedTuple):
    """A built-in learner.

    Attributes:
        attributes: A reader for each public attribute that is no setting.
        write: Gives the fields of those attributes, and of what the learner's state carries.
        read: Gives back what it carries.
    """

    cls: type[Learner]
    settings: Mapping[str, Setting] = {}
    attributes: Mapping[str, Callable[[Field], Any]] = {}
    write: Callable[[Any, Writer], Json] = lambda learner, writer: {}
    read: Callable[[Field, Reader], Any] = lambda field, reader: ()


def _or_none(setting: Setting) -> Setting:
    return Setting(lambda v: optional(v, setting.write), lambda f: f.optional(setting.read))


def _one_of(*names: str) -> Setting:
    return Setting(str, lambda field: field.choice(names))


def _up_to(high: float) -> Setting:
    def read(field: Field) -> float:
        field.require(0 <= field.finite() <= high, f"from 0 to {high}")
        return field.finite()

    return Setting(real, read)


_COUNT = Setting(int, lambda field: field.integer(1, math.inf))
_WEIGHTS = Setting(lambda v: [real(x) for x in v], lambda f: [x.positive() for x in f.items()])
SHARE = _or_none(_up_to(1.0))


def _write_ideal(learner: IdealLearner, writer: Writer) -> Json:
    def recursion(held: Recursion) -> Json:
        array = writer.document.array
        arrays = {"point": held.point, "null": held.null, "probes": held.probes}
        numbers = {"error": real(held.error), "reach": writer.document.numbers(held.reach)}
        return {name: array(value) for name, value in arrays.items()} | numbers

    carried: IdealState = state_of(learner).carried
    return {
        "ideal": writer.sets.add(carried.ideal),
        "recursion": optional(carried.recursion, recursion),
    }


def _read_ideal(field: Field, reader: Reader) -> IdealState:
    def recursion(held: Field) -> Recursion:
        point = held["point"].array((None, None))
        held["point"].require(point.size == reader.space.size, "one entry for each unknown")
        null = held["null"].array((len(point), None))
        held["null"].require(null.shape[1] <= len(point), "no wider than it is high")
        if reader.version < 3:
            return Recursion.at(point, null, held["error"].positive())
        probes = held["probes"].array((len(point), PROBES + DRIFTS))
        reach = held["reach"].numbers(point.shape[1:])
        return Recursion(point, null, held["error"].positive(), probes, reach)

    return IdealState(field["ideal"].entry(reader.sets), field["recursion"].optional(recursion))


def _write_seed(learner: Any, _: Writer) -> Json:
    return {"seed": int(learner.seed)}


def _write_ogd(learner: OGD, writer: Writer) -> Json:
    array, seen = writer.document.array, state_of(learner).carried
    return {
        "frame": optional(seen.frame, array),
        "fixed": array(seen.fixed),
        "units": array(seen.units),
        "probes": array(seen.probes),
        "iterations": int(learner.iterations),
        "doubt": seen.doubt,
    }


def _read_ogd(field: Field, reader: Reader) -> Directions:
    units = field["units"].array((None,))
    _check_height(field["units"], len(units), reader)
    basis = read_basis(field, len(units))
    probes = field["probes"].array((len(units), PROBES))
    return Directions(basis.frame, basis.inner, units, probes, field["doubt"].optional(Field.text))


def _write_factor(learner: Regularized, writer: Writer) -> Json:
    return {"factor": writer.document.numbers(state_of(learner).carried.factor)}


def _read_factor(field: Field, reader: Reader) -> Curvature:
    factor = field["factor"].matrix(None, None)
    _check_height(field["factor"], factor.shape[1], reader)
    return Curvature(factor)


def _write_truncation(learner: TruncatedLearner, writer: Writer) -> Json:
    kept: Truncation = state_of(learner).carried
    names = ("axes", "values", "targets", "rest")
    arrays = {name: writer.document.array(getattr(kept, name)) for name in names}
    arrays |= {name: writer.document.numbers(getattr(kept, name)) for name in ("errors", "misfit")}
    return {**arrays, "lost": real(kept.lost), "samples": int(kept.samples)}


def _read_truncation(field: Field, reader: Reader) -> Truncation:
    rest, values = field["rest"].array((None, None)), field["values"].array((None,))
    field["rest"].require(rest.size == reader.space.size, "one entry for each unknown")
    field["values"].require(len(values) <= len(rest) and all(values > 0), "singular values")
    return Truncation(
        field["axes"].array((len(values), len(rest))),
        values,
        field["targets"].array((len(values), rest.shape[1])),
        rest,
        _up_to(math.inf).read(field["lost"]),
        field["samples"].integer(0, math.inf),
        field["errors"].numbers((len(rest),)) if reader.version >= 3 else 0.0,
        field["misfit"].numbers(rest.shape[1:]) if reader.version >= 3 else 0.0,
    )


def _write_rank(rank: float) -> Json:
    return {"count": rank} if isinstance(rank, int) else {"fraction": real(rank)}


def _read_rank(field: Field) -> float:
    if "count" in field.names():
        return _COUNT.read(field["count"])
    field["fraction"].require(field["fraction"].positive() <= 1, "at most 1")
    return field["fraction"].positive()


def _check_height(field: Field, height: int, reader: Reader) -> None:
    field.require(height and not reader.space.size % height, "as long as a column of the unknowns")


def _write_memory(memory: int | Buffer) -> Json:
    if not isinstance(memory, Buffer):
        return int(memory)
    return {"total": memory.total, "select": None if callable(memory.select) else memory.select}


def _read_memory(field: Field) -> int | Buffer:
    if not isinstance(field.raw, dict):
        return _COUNT.read(field)
    select = field["select"].optional(lambda name: name.choice(SELECTIONS))
    return Buffer(_COUNT.read(field["total"]), select=select or users_function)


def users_function(record: Any, count: int) -> Any:
    """What stands for a buffer's own `select`, until `into` brings that."""
    raise StateFileError("a file holds no code, and the buffer's select must come from into=.")


_MEMORY = {"memory": _or_none(Setting(_write_memory, _read_memory))}
_SEED = ({"seed": lambda field: field.integer(0, math.inf)}, _write_seed)

KINDS: dict[str, Kind] = {
    "ideal": Kind(
        IdealLearner,
        {
            "form": _one_of(*FORMS),
            "on_conflict": _one_of("warn", "raise", "ignore"),
            "weights": _or_none(_WEIGHTS),
        },
        write=_write_ideal,
        read=_read_ideal,
    ),
    "relaxed": Kind(
        RelaxedLearner,
        {
            "slack": Setting(write_slack, read_slack),
            **_MEMORY,
            "on_infeasible": _one_of(*ON_INFEASIBLE)._replace(before_3="raise"),
        },
        *_SEED,
    ),
    "truncated": Kind(
        TruncatedLearner,
        {"rank": Setting(_write_rank, _read_rank)},
        write=_write_truncation,
        read=_read_truncation,
    ),
    "sequential": Kind(Sequential),
    "rehearsal": Kind(Rehearsal, _MEMORY, *_SEED),
    "gem": Kind(GEM, _MEMORY, *_SEED),
    "regularized": Kind(
        Regularized,
        {"strength": _up_to(math.inf), "metric": _one_of("identity", "hessian")},
        write=_write_factor,
        read=_read_factor,
    ),
    "ogd": Kind(
        OGD,
        {"threshold": SHARE, "max_iterations": _COUNT},
        {"iterations": Field.integer},
        _write_ogd,
        _read_ogd,
    ),
    "base": Kind(Learner),
}


def kind_name(cls: type) -> str:
    """The format's name for the nearest built-in class."""
    return next(name for base in cls.__mro__ for name, kind in KINDS.items() if kind.cls is base)
