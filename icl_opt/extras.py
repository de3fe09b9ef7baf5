"""Importing the packages that only some features need."""

from __future__ import annotations

import importlib
from types import ModuleType

from icl_opt.errors import ICLError

_PACKAGES = {"plot": "matplotlib", "sklearn": "scikit-learn", "dask": '"dask[distributed]"'}


class MissingExtraError(ICLError, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the `extra` that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = _PACKAGES.get(extra, extra)
        raise MissingExtraError(
            f"this needs {module}, from the extra icl-opt[{extra}]. Install it with: "
            f'pip install {package} (or, in a clone of icl-opt: pip install ".[{extra}]")'
        ) from error
