"""The call of a ready family, from which a task can be declared again on other rows."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt import families
from icl_opt.geometry.matrices import Matrix
from icl_opt.modeling.family import Recipe
from icl_opt.modeling.lowering.registry import saved_name
from icl_opt.modeling.lowering.trees import walk
from icl_opt.storage.document import Document, Field, Json, optional, real
from icl_opt.storage.expressions import ExpressionReader, ExpressionWriter

_READY = {name: getattr(families, name).__wrapped__ for name in families.__all__}


def is_saved(recipe: Recipe | None) -> bool:
    """Whether a file can hold the call: its family is a ready one, and its parts are plain."""
    if recipe is None or recipe.function not in _READY.values():
        return False
    parts = [part for part in _parts(recipe).values() if isinstance(part, cp.Expression)]
    is_plain = all(not node.args or saved_name(node) for node in walk(parts))
    return is_plain and not any(isinstance(array, cp.Expression) for array in recipe.data)


def _parts(recipe: Recipe) -> dict[str, Any]:
    return {"w": recipe.w, "penalty": recipe.penalty, **recipe.settings}


def write_recipe(recipe: Recipe, document: Document, expressions: ExpressionWriter) -> Json:
    def part(value: Any) -> Json:
        if isinstance(value, cp.Expression):
            return {"node": expressions.add(value)}
        return {"numbers": document.numbers(np.asarray(value, dtype=float))}

    return {
        "name": recipe.function.__name__,
        "parts": {key: optional(value, part) for key, value in _parts(recipe).items()},
        "local": [expressions.variable(variable) for variable in recipe.local],
        "precision": optional(recipe.precision, real),
        "weights": optional(recipe.weights, document.array),
        "errors": [document.numbers(errors) for errors in recipe.errors],
        "columns": [optional(own, list) for own in recipe.columns],
    }


def read_recipe(
    field: Field, expressions: ExpressionReader, name: Any, data: Sequence[Matrix]
) -> Recipe:
    def part(own: Field) -> Any:
        if "node" in own.names():
            return expressions.expression(own["node"])
        value = own["numbers"].numbers()
        return value if np.ndim(value) else float(value)

    function = _READY[field["name"].choice(_READY)]
    parameters = list(inspect.signature(function).parameters.values())[1:]
    names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    field.require(len(names) == len(data), "a family that takes the task's data")
    settings = {
        p.name: field["parts"][p.name].optional(part)
        for p in parameters
        if p.kind is p.KEYWORD_ONLY and p.name in field["parts"].names()
    }
    errors = zip(field["errors"].items(len(data)), data, strict=True)
    return Recipe(
        function,
        part(field["parts"]["w"]),
        names,
        settings,
        field["parts"]["penalty"].optional(part),
        name,
        precision=field["precision"].optional(Field.finite),
        local=[number.entry(expressions.variables) for number in field["local"].items()],
        data=data,
        weights=field["weights"].optional(lambda own: own.array(data[0].shape[:1])),
        errors=[np.asarray(own.numbers(array.shape[1:])) for own, array in errors],
        columns=[own.optional(Field.texts) for own in field["columns"].items(len(data))],
    )
