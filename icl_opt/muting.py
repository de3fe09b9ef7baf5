"""Sending what one thread prints to a log, while the other threads print as before."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Output:
    """Stands in for `sys.stdout`."""

    stream: Any = None
    thread: int | None = None

    def __init__(self) -> None:
        self.held: list[str] = []

    def write(self, text: str) -> int:
        if threading.get_ident() != self.thread:
            return self.stream.write(text)
        self.held.append(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


# It is never freed, since another thread may be in the middle of a `print` to it.
_OUTPUT = _Output()


@contextmanager
def printing_to(logger: logging.Logger) -> Iterator[None]:
    """Log what this thread writes to `sys.stdout`. Only one thread may be inside at a time."""
    before, outer = sys.stdout, _OUTPUT.thread
    if before is None:
        yield
        return
    try:
        if before is not _OUTPUT:
            _OUTPUT.stream = before
        _OUTPUT.thread, sys.stdout = threading.get_ident(), _OUTPUT
        yield
    finally:
        _OUTPUT.thread = outer
        if sys.stdout is _OUTPUT:
            sys.stdout = before
        text, _OUTPUT.held = "".join(_OUTPUT.held).strip(), []
        if text:
            logger.debug("the solver printed: %s", text)
