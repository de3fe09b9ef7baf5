"""What ends a long call early: its time limit, and Ctrl-C. Loops and solvers look at both."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from icl_opt.errors import TimeLimitError

_END: ContextVar[float] = ContextVar("icl_opt_deadline", default=math.inf)
_SIGNALS = tuple(int(n) for n in signal.valid_signals() if isinstance(n, signal.Signals))


class _Expired(BaseException):
    """Not a `SolverError`, which would be caught, and lead to another attempt or a rougher set."""


def time_left() -> float:
    """The seconds that are left. If there are none, this ends the work up to its `limited`."""
    left = _END.get() - time.monotonic()
    if left <= 0:
        raise _Expired
    return left


@contextmanager
def interrupts() -> Iterator[list[BaseException]]:
    """Collect what the handlers of Ctrl-C and other signals raise, and raise it at the end.

    An exception must not pass through a compiled solver, so its callback looks at the list.
    """
    raised: list[BaseException] = []
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}

    def collect(number: int, frame: FrameType | None) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            raised.append(error)

    try:
        for number in handlers:
            signal.signal(number, collect)
        yield raised
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is collect:  # a handler may have installed another
                signal.signal(number, handler)
        if raised:
            raise raised[0]


@contextmanager
def limited(seconds: float | None) -> Iterator[None]:
    """Raise `TimeLimitError` if the block takes longer. An outer limit holds inside it too."""
    end, outer = math.inf if seconds is None else time.monotonic() + seconds, _END.get()
    if end >= outer:
        yield
        return
    try:
        _END.set(end)
        yield
    except _Expired:
        raise TimeLimitError(
            f"no answer passed the check within time_limit={seconds:g} seconds. Allow more time."
        ) from None
    finally:
        _END.set(outer)
