"""The price of exactness, counted in iterations and not by the clock, so that results repeat.

An iteration is one factorization: a step of a conic solver, of Newton's method or of a refinement.
Once the price is spent, each of those stops at once, and its caller fails as if it had not
converged. What is left is the inexact answer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from icl_opt.deadline import time_left
from icl_opt.tolerances import FREE_ITERATIONS, PRICE


@dataclass
class _Effort:
    spent: int = 0
    allowed: float = math.inf
    has_answer: Callable[[], bool] = lambda: True
    is_spent: bool = False


_CURRENT: ContextVar[_Effort | None] = ContextVar("icl_opt_effort", default=None)


@contextmanager
def counted() -> Iterator[None]:
    """Count the block's iterations by themselves. They have no limit until `set_price`."""
    token = _CURRENT.set(_Effort())
    try:
        yield
    finally:
        _CURRENT.reset(token)


def set_price(has_answer: Callable[[], bool] = lambda: True) -> None:
    """Take the iterations so far for those of the first solve, and limit the rest by them. The
    limit is doubled for as long as there is no inexact answer to fall back on."""
    if (effort := _CURRENT.get()) is not None and effort.allowed == math.inf:
        effort.allowed, effort.has_answer = PRICE * effort.spent + FREE_ITERATIONS, has_answer


def afford(iterations: int = 1) -> bool:
    """Count some iterations, and tell whether they may be taken."""
    time_left()
    if (effort := _CURRENT.get()) is None:
        return True
    if effort.spent >= effort.allowed and not effort.is_spent:
        effort.allowed, effort.is_spent = 2 * effort.allowed, effort.has_answer()
    effort.spent += iterations
    return not effort.is_spent
