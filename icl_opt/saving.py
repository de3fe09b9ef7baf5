"""The way from a `save` method to `storage`, which lies above the classes that it saves.

The package's `__init__` registers the writer, so that no class has to import it.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeAlias

FilePath: TypeAlias = "str | os.PathLike[str]"

_writer: Callable[[Any, FilePath], None]


def register(writer: Callable[[Any, FilePath], None]) -> None:
    global _writer
    _writer = writer


def save(state: Any, path: FilePath) -> None:
    """Write a learner or a solution set to one file."""
    _writer(state, path)
