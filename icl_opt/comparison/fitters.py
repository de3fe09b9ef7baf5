"""Objects with `partial_fit` in a comparison. It goes by scikit-learn's conventions, and does not
import scikit-learn."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.comparison.entrants import Entrant
from icl_opt.comparison.memory import held_bytes
from icl_opt.comparison.stream import Stream
from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.learners.records import History
from icl_opt.modeling.data import without_tensor
from icl_opt.modeling.task import Task, declaration_of, describe
from icl_opt.tolerances import EPS

Data = tuple[Any, ...]


class FitterEntrant(Entrant):
    """An object that is fed each task's data. It has no point, and is scored itself."""

    def __init__(self, model: Any, stream: Stream) -> None:
        self._model, self.path, self._is_fresh = model, [], True
        self._parameters = parameters = _parameters(model)
        self._data = [_data(task) for task in stream.tasks]
        self._weights = [_weights(task) for task in stream.tasks]
        self._classes: Array | None = None
        if "classes" in parameters or _is_classifier(model):
            self._data, self._classes = _labelled(self._data)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for index in () if takes_any or "sample_weight" in parameters else stream.order:
            if self._weights[index] is not None:
                raise TaskError(
                    f"task {stream.names[index]!r} has sample weights, and this partial_fit takes "
                    "no sample_weight."
                )

    def learn(self, index: int) -> None:
        options = {}
        if (weights := self._weights[index]) is not None:
            options["sample_weight"] = weights.copy()
        classes = self._parameters.get("classes")
        if classes is not None and (self._is_fresh or classes.default is classes.empty):
            assert self._classes is not None
            options["classes"] = self._classes.copy()
        self._model.partial_fit(*self._data[index], **options)
        self._is_fresh = False

    def observe(self) -> Any:
        return self._model

    @property
    def history(self) -> History:
        return History()

    @property
    def nbytes(self) -> int:
        return held_bytes(self._model)


def is_fitted(model: Any) -> bool:
    """Whether an estimator shows that it has learned. Other objects have no way to."""
    if hasattr(model, "__sklearn_is_fitted__"):
        return bool(model.__sklearn_is_fitted__())
    if not hasattr(model, "get_params"):
        return False
    settings = model.get_params()
    return any(
        name.endswith("_") and not name.startswith("__") and name not in settings
        for name, value in getattr(model, "__dict__", {}).items()
        if not _is_blank(value)
    )


def _is_blank(value: Any) -> bool:
    """Whether a constructor may have set the value, as a place for what is learned."""
    if isinstance(value, list | dict | set):
        return not value
    return value is None or (isinstance(value, int | float) and value == 0)


def _parameters(model: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(model.partial_fit).parameters
    except (TypeError, ValueError):  # a compiled method need not have a signature
        return {}


def _is_classifier(model: Any) -> bool:
    if hasattr(model, "__sklearn_tags__") and hasattr(model, "get_params"):
        return bool(model.__sklearn_tags__().estimator_type == "classifier")
    return getattr(model, "_estimator_type", None) == "classifier"


def _data(task: Task | Data) -> Data:
    if not isinstance(task, Task):
        return task
    source = declaration_of(task).source
    if source is None or not source.data or any(isinstance(a, cp.Expression) for a in source.data):
        raise TaskError(
            f"partial_fit needs arrays, and {describe(task.name)} keeps none, or has unknowns "
            "among them. Declare it with a family, such as icl.families.least_squares."
        )
    return task.data


def _weights(task: Task | Data) -> Array | None:
    """The sample weights as they were given."""
    source = declaration_of(task).source if isinstance(task, Task) else None
    if source is None:
        return None
    if source.recipe is None:
        raise TaskError(
            "this task from a state file does not tell its sample weights. Declare it again with "
            "its family."
        )
    return source.recipe.weights


def _labelled(data: list[Data]) -> tuple[list[Data], Array]:
    """The data with the targets that a classifier takes, and the classes of all tasks.

    One-hot rows become class numbers. Any other matrix stays, as several labels for each sample.
    """
    if lengths := {len(each) for each in data} - {2}:
        raise TaskError(f"a classifier takes X and y, and a task has {lengths.pop()} arrays.")
    targets = [y.toarray() if sp.issparse(y) else np.asarray(without_tensor(y)) for _, y in data]
    widths = [y.shape[1] if y.ndim == 2 else 1 for y in targets]
    if max(widths) == 1:
        targets = _whole([y.ravel() for y in targets])
        classes = np.unique(np.concatenate(targets))
    else:
        classes = np.arange(max(widths))
        if min(widths) > 1 and all(map(_is_one_hot, targets)):
            targets = [y.argmax(axis=1) for y in targets]
    return [(X, y) for (X, _), y in zip(data, targets, strict=True)], classes


def _is_one_hot(y: Array) -> bool:
    """Whether each row has one 1, and else 0 or else −1."""
    is_coded = np.isin(y, (0, 1)).all() or np.isin(y, (-1, 1)).all()
    return bool(is_coded and np.all((y == 1).sum(axis=1) == 1))


def _whole(labels: list[Array]) -> list[Array]:
    """Whole numbers as integers again: a task keeps them as floats."""
    if all(y.dtype.kind == "f" and np.all((y == np.rint(y)) & (abs(y) < 1 / EPS)) for y in labels):
        return [y.astype(np.int64) for y in labels]
    return labels
