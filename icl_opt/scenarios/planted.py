"""Streams built around a point, so that every set of minimizers is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.special import expit, softmax

from icl_opt import families
from icl_opt.errors import TaskError, naming
from icl_opt.geometry.matrices import Array, largest, require_room
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Point, Space
from icl_opt.modeling.task import Task


class Planted:
    """Tasks whose minimizers are exactly `truth + null(X)`, each at a loss that is not 0.

    Args:
        family: A ready family or its name, other than `cox`, `graphical`, `multiclass_hinge` and
            `tweedie`; or a list of them, which the tasks take in turns.
        n: The number of features.
        steps: The number of tasks.
        samples: The rows of each task, at least twice `rank`.
        rank: The rank of each task's X, at most n.
        classes: For `softmax`, the columns of w. Its minimizers may also shift all columns alike.
        tau: For `quantile`.
        seed: For the point and the data.

    Attributes:
        shape: That of the variable: (n,), or (n, classes) for `softmax`.
        truth: A point that minimizes every task.
        data: `(X, y)` for each task.
        dims: The dimension of K_t after each step.
    """

    def __init__(
        self,
        family: Any = "least_squares",
        *,
        n: int = 20,
        steps: int = 3,
        samples: int = 30,
        rank: int = 4,
        classes: int = 3,
        tau: float = 0.5,
        seed: Any = None,
    ) -> None:
        with naming(type(self).__name__):
            kinds = _kinds(family)
            rank, steps = arguments.count(rank, "rank"), arguments.count(steps, "steps")
            n = arguments.count(n, "n", low=rank)
            samples = arguments.count(samples, "samples", low=2 * rank)
            classes = arguments.count(classes, "classes", low=2)
            self._tau = arguments.number(tau, "tau", high=1.0, strict=True)
            random = arguments.generator(seed)
            require_room(steps * samples, n)
        self._kinds = [kinds[step % len(kinds)] for step in range(steps)]
        self.shape = (n, classes) if "softmax" in kinds else (n,)
        self.truth = random.normal(size=self.shape)
        self._spans = [np.linalg.qr(random.normal(size=(n, rank)))[0].T for _ in range(steps)]
        self.data: list[tuple[Array, Array]] = []
        for kind, span in zip(self._kinds, self._spans, strict=True):
            rows, y = _RECIPES[kind](_Draw(random, span @ self.truth, samples, self._tau))
            self.data.append((rows @ span, y))
        fixed = classes - 1 if "softmax" in kinds else 1
        self.dims = [self.truth.size - fixed * min(n, t * rank) for t in range(1, steps + 1)]

    def __repr__(self) -> str:
        kinds = ", ".join(dict.fromkeys(self._kinds))
        return f"Planted({kinds}: shape={self.shape}, steps={len(self.data)})"

    def tasks(self, w: cp.Expression) -> list[Task]:
        """The tasks over a variable of shape `shape`."""
        settings = {"quantile": {"tau": self._tau}}
        return [
            getattr(families, kind)(w, X, y, name=f"{kind} {t}", **settings.get(kind, {}))
            for t, (kind, (X, y)) in enumerate(zip(self._kinds, self.data, strict=True), 1)
        ]

    @property
    def point(self) -> Array:
        """The least-norm point that minimizes every task."""
        return self.project(np.zeros(self.shape))

    def project(self, point: Point) -> Array:
        """The nearest point that minimizes every task."""
        with naming(type(self).__name__):
            start = Space(cp.Variable(self.shape)).flatten(point).reshape(self.shape)
        seen = np.linalg.qr(np.vstack(self._spans).T)[0]
        move = seen @ (seen.T @ (self.truth - start))
        return start + move - (move.mean(axis=1, keepdims=True) if move.ndim == 2 else 0.0)


def _kinds(family: Any) -> list[str]:
    names = {getattr(families, name): name for name in _RECIPES}
    listed = family if isinstance(family, list | tuple) and family else [family]
    kinds = [
        arguments.choice(names.get(each, each) if callable(each) else each, "family", _RECIPES)
        for each in listed
    ]
    if "softmax" in kinds and set(kinds) != {"softmax"}:
        raise TaskError(
            "softmax needs a matrix w, so it cannot share a stream with other families."
        )
    return kinds


class _Draw(NamedTuple):
    """One task in the coordinates of its row space, where `truth` must be the only minimizer."""

    random: np.random.Generator
    truth: Array
    samples: int
    tau: float

    def rows(self, count: int) -> Array:
        return self.random.normal(size=(count, len(self.truth))) / np.sqrt(len(self.truth))


def _smooth(mean: Callable[[Array], Array], room: Callable[[Array], float]) -> Any:
    """Targets that differ from their `mean` by noise which no gradient sees, within `room`."""

    def recipe(draw: _Draw) -> tuple[Array, Array]:
        rows = draw.rows(draw.samples)
        fitted, basis = mean(rows @ draw.truth), np.linalg.qr(rows)[0]
        noise = draw.random.normal(size=fitted.shape)
        noise -= basis @ (basis.T @ noise)
        noise -= noise.mean(axis=1, keepdims=True) if noise.ndim == 2 else 0.0
        return rows, fitted + 0.9 * room(fitted) * noise / largest(noise)

    return recipe


def _pinball(draw: _Draw) -> tuple[Array, Array]:
    """Rows that are fitted exactly, and shorter copies as outliers, too weak to pull them off."""
    outliers = draw.samples // 2
    fitted = draw.rows(draw.samples - outliers)
    shares = min(draw.tau, 1 - draw.tau) * draw.random.uniform(0.2, 0.8, (outliers, 1))
    rows = np.vstack([fitted, shares * fitted[:outliers]])
    errors = np.append(np.zeros(len(fitted)), draw.random.normal(size=outliers))
    return rows, rows @ draw.truth + errors


def _margins(squared: bool) -> Any:
    """Pairs of rows with the signed margins a·z and −b·z, whose summed loss is least at z = 1."""

    def recipe(draw: _Draw) -> tuple[Array, Array]:
        rows, truth = draw.rows(draw.samples // 2), draw.truth
        unit = rows + np.outer(1 - rows @ truth, truth) / (truth @ truth)
        b = draw.random.uniform(0.05, 0.2, (len(unit), 1))
        # The squared hinge is stationary at 1 where a − b = a² + b².
        a = 0.5 + np.sqrt(0.5 - (b + 0.5) ** 2) if squared else 1.0
        signed = np.vstack([a * unit, -b * unit, 2 * unit[: draw.samples % 2]])
        labels = draw.random.choice([-1.0, 1.0], draw.samples)
        return labels[:, None] * signed, labels

    return recipe


_RECIPES: dict[str, Callable[[_Draw], tuple[Array, Array]]] = {
    "least_squares": _smooth(np.asarray, lambda fitted: 1.0),
    "absolute": _pinball,
    "quantile": _pinball,
    "huber": _smooth(np.asarray, lambda fitted: 1.0),
    "logistic": _smooth(expit, lambda fitted: min(fitted.min(), 1 - fitted.max())),
    "softmax": _smooth(lambda z: softmax(z, axis=1), np.min),
    "hinge": _margins(squared=False),
    "squared_hinge": _margins(squared=True),
    "poisson": _smooth(np.exp, np.min),
}
