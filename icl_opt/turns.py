"""Making the threads that use one learner take turns."""

from __future__ import annotations

import threading
from contextlib import ContextDecorator
from typing import Any


class Turn(ContextDecorator, threading.Condition):
    """A lock that its holder may take again. `turn(function)` holds it during each call.

    A copy or a pickle of it is a new lock, which nobody holds.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return Turn, ()
