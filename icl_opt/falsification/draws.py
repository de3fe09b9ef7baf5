"""Small tasks, drawn from whole numbers so that they are full of ties."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from icl_opt import families
from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array, dense
from icl_opt.modeling.data import as_data

Data = tuple[Array, ...]
Sampler = Callable[[np.random.Generator, int, int], Any]

_CLASSES = 3


class Sizes(NamedTuple):
    """The most tasks, rows in a task, and unknowns, from some trial of a search on."""

    trial: int
    tasks: int
    rows: int
    unknowns: int


_SIZES = (Sizes(0, 2, 2, 1), Sizes(5, 3, 2, 2), Sizes(25, 3, 4, 3), Sizes(100, 4, 5, 4))


def sizes_at(trial: int) -> Sizes:
    return [sizes for sizes in _SIZES if sizes.trial <= trial][-1]


def _features(rng: np.random.Generator, m: int, n: int) -> Array:
    return rng.integers(-2, 3, (m, n))


def _regression(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m, n), rng.integers(-3, 4, m)


def _signs(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m, n), rng.choice([-1, 1], m)


def _counts(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m, n), rng.integers(0, 5, m)


# A few samples with hard labels are nearly always separable, and then there is no minimizer.
def _quarters(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m, n), rng.integers(1, 4, m) / 4


def _soft_classes(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m, n), (1 + np.eye(_CLASSES)[rng.integers(0, _CLASSES, m)]) / 4


def _amounts(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m, n), rng.integers(1, 5, m)


def _one_hot(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m, n), np.eye(_CLASSES, dtype=int)[rng.integers(0, _CLASSES, m)]


def _lifetimes(rng: np.random.Generator, m: int, n: int) -> Data:
    return _features(rng, m + 1, n), rng.integers(1, 3, m + 1), rng.choice([0, 1, 1, 1], m + 1)


def _spanning(rng: np.random.Generator, m: int, n: int) -> Data:
    return (np.vstack([np.eye(n, dtype=int), rng.integers(-1, 2, (m - 1, n))]),)


_DEFAULTS: dict[Any, Sampler] = {
    families.hinge: _signs,
    families.squared_hinge: _signs,
    families.logistic: _quarters,
    families.softmax: _soft_classes,
    families.poisson: _counts,
    families.tweedie: _amounts,
    families.multiclass_hinge: _one_hot,
    families.cox: _lifetimes,
    families.graphical: _spanning,
}


def default_sampler(family: Any) -> Sampler:
    """That of a ready family, with any settings; for all others, the X and y of a regression."""
    while isinstance(family, functools.partial):
        family = family.func
    return next((draw for ready, draw in _DEFAULTS.items() if ready is family), _regression)


def drawn(sampler: Sampler, rng: np.random.Generator, m: int, n: int) -> Data:
    """One task's data. Whole numbers stay so, since a family may index with them."""
    data = sampler(rng, m, n)
    if not isinstance(data, tuple | list | np.ndarray) or not len(data):
        raise TaskError(f"data(rng, m, n) must return a tuple of arrays; got {data!r}.")
    arrays = []
    for place, given in enumerate([data] if isinstance(data, np.ndarray) else data, 1):
        is_whole = np.asarray(given).dtype.kind in "iu"
        array = dense(as_data(given, f"array {place} of data(rng, m, n)"))
        arrays.append(np.array(array, dtype=int if is_whole else float))
    return tuple(arrays)
