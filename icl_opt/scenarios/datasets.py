"""The usual continual-learning streams, made of a user's data set."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from icl_opt import families
from icl_opt.errors import TaskError, naming
from icl_opt.geometry.matrices import Array, Matrix, dense
from icl_opt.modeling import arguments
from icl_opt.modeling.data import as_data, without_tensor
from icl_opt.modeling.task import Task, declaration_of

Data = tuple[Matrix, Array]


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """The data of a stream of tasks, from `split` or `permuted`.

    Attributes:
        names: One for each task.
        data: `(X, y)` for each task.
        held_out: The same for the rows that were set aside; empty if none were.
    """

    names: list[str]
    data: list[Data]
    held_out: list[Data]

    def __repr__(self) -> str:
        return f"Stream(names={self.names}, samples={[len(y) for _, y in self.data]})"

    def tasks(
        self, w: Any, family: Callable[..., Task] = families.least_squares, **settings: Any
    ) -> list[Task]:
        """The family's task on each part of `data`. It also gets the `settings`."""
        return self._declare(self.data, w, family, settings)

    def test_tasks(
        self, w: Any, family: Callable[..., Task] = families.least_squares, **settings: Any
    ) -> list[Task]:
        """The same on each part of `held_out`."""
        if not self.held_out:
            raise TaskError("no rows were held out. Make the stream with hold_out=0.25, say.")
        return self._declare(self.held_out, w, family, settings)

    def _declare(self, parts: list[Data], w: Any, family: Any, settings: Any) -> list[Task]:
        if not callable(family):
            raise TaskError(f"family must be one such as icl.families.hinge; got {family!r}.")
        return [
            family(w, X, y, name=name, **settings)
            for name, (X, y) in zip(self.names, parts, strict=True)
        ]


def split(
    X: Any,
    y: Any,
    classes: int | Sequence[Sequence[Any]] = 2,
    *,
    labels: str = "keep",
    hold_out: float = 0.0,
    seed: Any = None,
) -> Stream:
    """One task for each group of classes, as in split MNIST.

    Args:
        X: One row for each sample.
        y: The class of each: numbers or text.
        classes: How many classes make a task, taken in sorted order; or the groups themselves.
        labels: The tasks' targets. `"keep"`: y as it is. `"one-hot"`: one column for each class of
            y, in sorted order. `"local"`: the class's place in its group, from 0. `"sign"`: −1
            and +1, for groups of two.
        hold_out: The share of each class to set aside for testing.
        seed: For the rows that are set aside.
    """
    with naming("split"):
        labels = arguments.choice(labels, "labels", ("keep", "one-hot", "local", "sign"))
        share, random = _share(hold_out), arguments.generator(seed)
        y, known, codes = _classes(y)
        X, groups = _features(X, y), _groups(classes, known)
        if labels == "sign" and any(len(group) != 2 for group in groups):
            sizes = [len(group) for group in groups]
            raise TaskError(f"labels='sign' needs two classes in each task; they have {sizes}.")
        parts = [
            _parted(np.flatnonzero(codes == code), share, random, f"class {name!r}")
            for code, name in enumerate(known)
        ]

    def part(group: list[int], side: int) -> Data:
        rows = np.sort(np.concatenate([parts[code][side] for code in group]))
        if labels == "one-hot":
            return X[rows], (codes[rows, None] == np.arange(len(known))).astype(float)
        places = (codes[rows, None] == group).argmax(axis=1)
        return X[rows], {"keep": y[rows], "local": places, "sign": 2 * places - 1}[labels]

    names = ["/".join(str(known[code]) for code in group) for group in groups]
    held_out = [part(group, 1) for group in groups] if share else []
    return Stream(names, [part(group, 0) for group in groups], held_out)


def permuted(X: Any, y: Any, steps: int, *, hold_out: float = 0.0, seed: Any = None) -> Stream:
    """The same samples in every task, with the features in a new order, as in permuted MNIST.

    Args:
        X: One row for each sample. The first task has it as it is.
        y: The targets, which every task shares.
        steps: The number of tasks.
        hold_out: The share of the rows to set aside for testing, the same ones in every task.
        seed: For the orders and the rows that are set aside.
    """
    with naming("permuted"):
        steps, share = arguments.count(steps, "steps"), _share(hold_out)
        y, random = as_data(y, "y"), arguments.generator(seed)
        X = _features(X, y)
        kept, aside = _parted(np.arange(X.shape[0]), share, random, "X")
    width = X.shape[1]
    orders = [np.arange(width), *(random.permutation(width) for _ in range(steps - 1))]
    return Stream(
        [f"order {step}" for step in range(1, steps + 1)],
        [(X[kept][:, order], y[kept]) for order in orders],
        [(X[aside][:, order], y[aside]) for order in orders] if share else [],
    )


def accuracy(data: Data | Task, point: Any) -> float:
    """The share of `(X, y)` that a classifier gets right: a metric for `compare`.

    A matrix predicts the column with the highest score; y is then class numbers or one-hot. A
    vector predicts the sign of the score; y is then ±1, or 0 and 1. A tie earns what a guess would.

    Args:
        data: A pair `(X, y)`, or a family's task on such a pair. Every row counts alike.
        point: `W`; `[W, b]` with an intercept; matrices that stand side by side, as `[W1, W2, ...]`
            or `[W1, b1, W2, b2, ...]`; or an object with `predict`. That may give labels, or a
            score for each class, or, for y of ±1, one score.
    """
    with naming("accuracy"):
        X, y = _pair(data)
        if hasattr(point, "predict"):
            return _predicted_share(point, X, y)
        y = as_data(y, "y")
        X = _features(X, y)
        heads = _heads(point, X.shape[1])
        return _best_share(np.hstack([X @ weights + bias for weights, bias in heads]), y)


def _pair(data: Any) -> Sequence[Any]:
    has_data = isinstance(data, Task) and declaration_of(data).named_data
    pair = data.data if has_data else data
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TaskError(
            f"it scores a pair (X, y), or a family's task on one; got {type(data).__name__}. Give "
            "compare test=stream.held_out or test=stream.data."
        )
    return pair


def _heads(point: Any, features: int) -> list[tuple[Array, Array | float]]:
    """Each matrix of weights in a point, with its intercept."""
    parts = _parts(point, features)
    if parts[0].shape == (features,) and sum(part.size for part in parts[1:]) <= 1:
        parts[0] = parts[0][:, None]
    readings: list[list[tuple[Array, Array | float]]] = []
    if all(part.ndim == 2 and len(part) == features for part in parts):
        readings.append([(part, 0.0) for part in parts])
    pairs = list(zip(parts[::2], parts[1::2], strict=False))
    if 2 * len(pairs) == len(parts) and all(_is_head(*pair, features) for pair in pairs):
        readings.append(list(pairs))
    if len(readings) != 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        advice = (
            "That can be read in two ways. Give each intercept as a vector."
            if readings
            else "It must be W, [W, b], or matrices side by side, as [W1, W2, ...] or [W1, b1, W2, "
            "b2, ...]. Each W has a row for each feature, and each b an entry for each column of W."
        )
        raise TaskError(f"X has {features} features, and the point has shape {shapes}. {advice}")
    return readings[0]


def _is_head(weights: Array, bias: Array, features: int) -> bool:
    if weights.ndim != 2 or len(weights) != features:
        return False
    return bias.shape in ((), (1,), weights.shape[1:], (1, weights.shape[1]))


def _parts(point: Any, features: int) -> list[Array]:
    """The arrays of a point. A list of a number or a row for each feature is one array."""
    if not isinstance(point, list | tuple) or not point:
        return [dense(as_data(point, "the point"))]
    parts = [
        dense(as_data(part, "the point")) if sp.issparse(part) else as_data([part], "the point")[0]
        for part in point
    ]
    shape = parts[0].shape
    if len(parts) != features or len(shape) > 1 or any(part.shape != shape for part in parts):
        return parts
    if shape == (features,) and features > 1 and not isinstance(point[0], list | tuple):
        raise TaskError(
            f"the point is {features} vectors of {features} entries, which may be the rows or the "
            "columns of the weights. Give one matrix."
        )
    return [np.array(parts)]


def _predicted_share(model: Any, X: Any, y: Any) -> float:
    """The accuracy of an object that predicts labels or scores."""
    with np.errstate(divide="ignore"):  # naive Bayes takes the logarithm of an unseen class's prior
        predicted = _column_as_vector(model.predict(X))
    y = _column_as_vector(y)
    if not y.ndim or not len(y) or predicted.shape[:1] != y.shape[:1]:
        raise TaskError(f"predict gave shape {predicted.shape}, and y has shape {y.shape}.")
    if predicted.ndim > 1:
        return _best_share(as_data(predicted, "the prediction"), as_data(y, "y"))
    is_whole = predicted.dtype.kind != "f" or np.array_equal(predicted, np.rint(predicted))
    if not is_whole and not hasattr(model, "classes_"):
        if y.ndim > 1 or not np.isin(y, (-1, 1)).all():
            raise TaskError(
                "predict gave a score for each row, and no label. The labels must then be ±1."
            )
        return _best_share(as_data(predicted, "the prediction")[:, None], y)
    if y.ndim > 1:
        classes = np.arange(y.shape[1])
        if not np.isin(predicted, classes).all():
            raise TaskError(f"y is one-hot, so predict must give numbers from 0 to {classes[-1]}.")
        return _best_share(predicted[:, None] == classes, as_data(y, "y"))
    if isinstance(predicted[0], str) != isinstance(y[0], str):
        raise TaskError(f"predict gave labels such as {predicted[0]!r}, and y has {y[0]!r}.")
    return float(np.mean(predicted == y))


def _column_as_vector(values: Any) -> Array:
    array = values.toarray() if sp.issparse(values) else np.asarray(without_tensor(values))
    return array[:, 0] if array.shape[1:] == (1,) else array


def _best_share(scores: Array, y: Array) -> float:
    """The share of the rows whose class has the highest score. One column stands for two."""
    if scores.shape[1] == 1:
        scores = np.hstack([-scores, scores])
        y = (y + 1) / 2 if np.isin(y, (-1, 1)).all() else y
    classes = scores.shape[1]
    truth = y.reshape(-1, 1) == np.arange(classes) if y.size == len(y) else y == 1
    if truth.shape != scores.shape or np.any(truth.sum(axis=1) != 1):
        raise TaskError(f"y must give each row one of the point's {classes} classes.")
    best = scores == scores.max(axis=1, keepdims=True)
    return float(np.mean(best[truth] / best.sum(axis=1)))


def _share(hold_out: Any) -> float:
    return arguments.number(hold_out, "hold_out", high=1.0)


def _features(X: Any, y: Array) -> Matrix:
    X = as_data(X, "X")
    if X.ndim != 2 or sp.issparse(y) or X.shape[0] != len(y) or not len(y):
        raise TaskError(
            "X must be a matrix with one row for each entry of a dense y, and at least one: "
            f"X has shape {X.shape}, and y has shape {y.shape}."
        )
    return X


def _classes(y: Any) -> tuple[Array, list[Any], Array]:
    """The labels, the classes in order, and each label's place among them."""
    y = np.asarray(y)
    if y.ndim == 0 or y.size != len(y):
        raise TaskError(f"y must hold one class for each sample; got shape {y.shape}.")
    try:
        known, codes = np.unique(y.ravel(), return_inverse=True)
        if not np.any(known != known):
            return y.ravel(), known.tolist(), codes
    except TypeError:
        pass
    raise TaskError("y has missing labels, or mixes text with numbers. Drop or fill such rows.")


def _groups(classes: Any, known: list[Any]) -> list[list[int]]:
    if isinstance(classes, numbers.Number):
        size, codes = arguments.count(classes, "classes"), list(range(len(known)))
        return [codes[start : start + size] for start in range(0, len(codes), size)]
    listed = arguments.listed(classes, "classes", "groups of classes")
    groups = [arguments.listed(group, "each group", "classes") for group in listed]
    for group in groups or [[]]:
        if not group or any(name not in known or group.count(name) > 1 for name in group):
            raise TaskError(f"each group must list some of {known}, once each; got {group}.")
    return [[known.index(name) for name in group] for group in groups]


def _parted(rows: Array, share: float, random: np.random.Generator, what: str) -> list[Array]:
    """The rows to learn from, and those to set aside."""
    count = max(round(share * len(rows)), 1) if share else 0
    if count == len(rows):
        raise TaskError(f"hold_out={share:g} leaves {what} none of its {len(rows)} rows to learn.")
    return [np.sort(part) for part in np.split(random.permutation(rows), [len(rows) - count])]
