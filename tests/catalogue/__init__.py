"""Convex models of the kinds that people write in CVXPY, with seeded data, one module a kind.

`MODELS` maps each name to its `Model`. Every third model of a module is held out: it measures the
core, which is not to be tuned on it. Add new models at the end of a module, so that none changes
sides.
"""

from tests.catalogue import (
    control,
    design,
    estimation,
    filters,
    finance,
    geometry,
    kernels,
    semidefinite,
    transport,
)
from tests.catalogue.registry import MODELS, PARTS, Model, part

__all__ = [
    "MODELS",
    "PARTS",
    "Model",
    "control",
    "design",
    "estimation",
    "filters",
    "finance",
    "geometry",
    "kernels",
    "part",
    "semidefinite",
    "transport",
]
