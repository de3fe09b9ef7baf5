"""Checks of plain arguments. A message gives the argument, what it must be, and what it was."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import TaskError


def number(
    value: Any, name: str, *, low: float = 0.0, high: float = math.inf, strict: bool = False
) -> float:
    """A finite number from `low` to `high`; with `strict`, between them."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    try:
        real = real and math.isfinite(value)
    except OverflowError:  # a whole number too large for a float
        real = False
    if real and (low < value < high if strict else low <= value <= high):
        return float(value)
    limits = [f"{'above' if strict else 'at least'} {low:g}"] if low > -math.inf else []
    limits += [f"{'below' if strict else 'at most'} {high:g}"] if high < math.inf else []
    raise TaskError(
        f"{name} must be a finite number {' and '.join(limits)}".strip() + f"; got {value!r}."
    )


def time_limit(value: Any) -> float | None:
    return None if value is None else number(value, "time_limit", strict=True)


def count(value: Any, name: str, *, low: int = 1) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise TaskError(f"{name} must be a whole number, at least {low}; got {value!r}.")


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TaskError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def choice(value: Any, name: str, accepted: Collection[str]) -> str:
    if isinstance(value, str) and value in accepted:
        return value
    raise TaskError(f"{name} must be one of {', '.join(map(repr, accepted))}; got {value!r}.")


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise TaskError(
            f"seed must be None, a nonnegative integer or a Generator; got {seed!r}."
        ) from None


def listed(values: Any, name: str, what: str) -> list[Any]:
    if isinstance(values, cp.Expression | str | dict) or not isinstance(values, Iterable):
        raise TaskError(f"{name} must be a list of {what}; got {type(values).__name__}.")
    return list(values)


def constraint_list(values: Any, name: str) -> list[cp.Constraint]:
    if values is None or isinstance(values, cp.Constraint):
        return [] if values is None else [values]
    result = listed(values, name, "CVXPY constraints")
    for item in result:
        if not isinstance(item, cp.Constraint):
            raise TaskError(f"{name} must hold CVXPY constraints only; got {type(item).__name__}.")
    return result


def order(value: Any, tasks: int) -> list[int]:
    """The index of each step's task, among so many. `None` stands for each in turn."""
    if value is None:
        return list(range(tasks))
    indices = listed(value, "order", "indices of tasks")
    if not indices:
        raise TaskError("order is empty. Give the index of at least one task.")
    for index in indices:
        if count(index, "each entry of order", low=0) >= tasks:
            raise TaskError(f"order must hold indices from 0 to {tasks - 1}; got {index}.")
    return [int(index) for index in indices]
