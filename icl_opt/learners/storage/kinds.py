"""What each built-in learner holds beyond the base class. A new one is a row of `KINDS`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from icl_opt.learners.base import Learner
from icl_opt.learners.gem import GEM
from icl_opt.learners.ideal import FORMS, IdealLearner
from icl_opt.learners.ogd import OGD
from icl_opt.learners.regularized import Regularized
from icl_opt.learners.rehearsal import Rehearsal
from icl_opt.learners.relaxed import RelaxedLearner
from icl_opt.learners.sequential import Sequential
from icl_opt.learners.storage.slacks import read_slack, write_slack
from icl_opt.learners.svd_recursion import Recursion
from icl_opt.modeling.storage.document import Field, Json, optional, real
from icl_opt.modeling.storage.regions import PROBES, read_basis
from icl_opt.modeling.storage.state import Reader, Writer

Attributes = dict[str, Any]


class Setting(NamedTuple):
    """An argument of the constructor. Its field has the name of its attribute."""

    write: Callable[[Any], Json]
    read: Callable[[Field], Any]


class Kind(NamedTuple):
    """A built-in learner.

    Attributes:
        held: The names of the attributes that `write` takes and `read` gives back.
    """

    cls: type[Learner]
    settings: Mapping[str, Setting] = {}
    held: tuple[str, ...] = ()
    write: Callable[[Any, Writer], Json] = lambda learner, writer: {}
    read: Callable[[Field, Reader], Attributes] = lambda field, reader: {}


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
        return {"point": array(held.point), "null": array(held.null), "error": real(held.error)}

    return {
        "ideal": writer.sets.add(learner._ideal),
        "recursion": optional(learner._recursion, recursion),
    }


def _read_ideal(field: Field, reader: Reader) -> Attributes:
    def recursion(held: Field) -> Recursion:
        point = held["point"].array((None, None))
        held["point"].require(point.size == reader.space.size, "one entry for each unknown")
        null = held["null"].array((len(point), None))
        held["null"].require(null.shape[1] <= len(point), "no wider than it is high")
        return Recursion(point, null, held["error"].positive())

    return {
        "_ideal": field["ideal"].entry(reader.sets),
        "_recursion": field["recursion"].optional(recursion),
    }


def _write_seed(learner: Any, _: Writer) -> Json:
    return {"seed": int(learner.seed)}


def _read_seed(field: Field, _: Reader) -> Attributes:
    return {"seed": field["seed"].integer(0, math.inf)}


def _write_ogd(learner: OGD, writer: Writer) -> Json:
    array = writer.document.array
    return {
        "frame": optional(learner._frame, array),
        "fixed": array(learner._fixed),
        "units": array(learner._units),
        "probes": array(learner._probes),
        "iterations": int(learner.iterations),
        "doubt": learner._doubt,
    }


def _read_ogd(field: Field, reader: Reader) -> Attributes:
    units = field["units"].array((None,))
    _check_height(field["units"], len(units), reader)
    basis = read_basis(field, len(units))
    return {
        "_frame": basis.frame,
        "_fixed": basis.inner,
        "_units": units,
        "_probes": field["probes"].array((len(units), PROBES)),
        "iterations": field["iterations"].integer(),
        "_doubt": field["doubt"].optional(Field.text),
    }


def _write_factor(learner: Regularized, writer: Writer) -> Json:
    return {"factor": writer.document.numbers(learner._factor)}


def _read_factor(field: Field, reader: Reader) -> Attributes:
    factor = field["factor"].matrix(None, None)
    _check_height(field["factor"], factor.shape[1], reader)
    return {"_factor": factor}


def _check_height(field: Field, height: int, reader: Reader) -> None:
    field.require(height and not reader.space.size % height, "as long as a column of the unknowns")


_MEMORY = {"memory": _or_none(_COUNT)}
_SEED = (("seed",), _write_seed, _read_seed)

KINDS: dict[str, Kind] = {
    "ideal": Kind(
        IdealLearner,
        {
            "form": _one_of(*FORMS),
            "on_conflict": _one_of("warn", "raise", "ignore"),
            "weights": _or_none(_WEIGHTS),
        },
        ("_ideal", "_recursion"),
        _write_ideal,
        _read_ideal,
    ),
    "relaxed": Kind(RelaxedLearner, {"slack": Setting(write_slack, read_slack), **_MEMORY}, *_SEED),
    "sequential": Kind(Sequential),
    "rehearsal": Kind(Rehearsal, _MEMORY, *_SEED),
    "gem": Kind(GEM, _MEMORY, *_SEED),
    "regularized": Kind(
        Regularized,
        {"strength": _up_to(math.inf), "metric": _one_of("identity", "hessian")},
        ("_factor",),
        _write_factor,
        _read_factor,
    ),
    "ogd": Kind(
        OGD,
        {"threshold": SHARE, "max_iterations": _COUNT},
        ("_frame", "_fixed", "_units", "_probes", "iterations", "_doubt"),
        _write_ogd,
        _read_ogd,
    ),
    "base": Kind(Learner),
}


def kind_name(cls: type) -> str:
    """The format's name for the nearest built-in class."""
    return next(name for base in cls.__mro__ for name, kind in KINDS.items() if kind.cls is base)
