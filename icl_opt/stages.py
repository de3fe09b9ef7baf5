"""Logging the size and the time of each stage of a step."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from icl_opt.deadline import time_left

logger = logging.getLogger(__name__)


@contextmanager
def stage(name: str, unknowns: int, rows: int) -> Iterator[None]:
    """Run a stage, unless the time is up."""
    time_left()
    began = time.perf_counter()
    try:
        yield
    finally:
        seconds = time.perf_counter() - began
        logger.debug("%s, %d unknowns, %d rows: %.3f s", name, unknowns, rows, seconds)
