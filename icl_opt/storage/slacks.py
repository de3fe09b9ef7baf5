"""The slack of a relaxed learner."""

from __future__ import annotations

import math
from typing import Any

from icl_opt.learners.slack import BootstrapSlack, UniformSlack
from icl_opt.storage.document import Field, Json, real

_KINDS = ("number", "sequence", "uniform", "bootstrap", "function")


def write_slack(slack: Any) -> Json:
    if type(slack) is UniformSlack:
        return {
            "kind": "uniform",
            "lipschitz": real(slack.lipschitz),
            "radius": real(slack.radius),
            "delta": real(slack.delta),
            "constant": real(slack.constant),
        }
    if type(slack) is BootstrapSlack:
        numbers = {"delta": real(slack.delta), "draws": int(slack.draws), "seed": int(slack.seed)}
        return {"kind": "bootstrap", **numbers}
    if callable(slack):
        return {"kind": "function"}
    if isinstance(slack, list | tuple):
        return {"kind": "sequence", "values": [real(value) for value in slack]}
    return {"kind": "number", "value": real(slack)}


def read_slack(field: Field) -> Any:
    """The slack; `None` for the user's own function."""
    match field["kind"].choice(_KINDS):
        case "number":
            return _amount(field["value"])
        case "sequence":
            return [_amount(value) for value in field["values"].items()]
        case "uniform":
            numbers = (field[key].finite() for key in ("lipschitz", "radius", "delta"))
            return UniformSlack(*numbers, constant=field["constant"].finite())
        case "bootstrap":
            draws, seed = field["draws"].integer(1), field["seed"].integer(0, math.inf)
            return BootstrapSlack(field["delta"].finite(), draws=draws, seed=seed)
    return None


def same_slack(first: Any, second: Any) -> bool:
    """Whether two slacks agree, but for a seed."""
    return write_slack(first) | {"seed": None} == write_slack(second) | {"seed": None}


def _amount(field: Field) -> float:
    field.require(field.real() >= 0, "at least 0")
    return field.real()
