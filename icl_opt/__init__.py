"""The Ideal Continual Learner on CVXPY: exact sets of minimizers of convex losses."""

import logging

from icl_opt import families
from icl_opt.errors import (
    ConflictError,
    ConflictWarning,
    ICLError,
    InexactWarning,
    InfeasibleError,
    NoMinimizerError,
    NotApplicableError,
    SolverError,
    StateFileError,
    TaskError,
)
from icl_opt.learners.base import Learner
from icl_opt.learners.constrained import constrained
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.records import Step
from icl_opt.learners.relaxed import RelaxedLearner
from icl_opt.learners.slack import BootstrapSlack, UniformSlack
from icl_opt.modeling.argmin import argmin, lexicographic
from icl_opt.modeling.family import family
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.task import Task

__version__ = "0.1.0"

__all__ = [
    "BootstrapSlack",
    "ConflictError",
    "ConflictWarning",
    "ICLError",
    "IdealLearner",
    "InexactWarning",
    "InfeasibleError",
    "Learner",
    "NoMinimizerError",
    "NotApplicableError",
    "RelaxedLearner",
    "SolutionSet",
    "SolverError",
    "StateFileError",
    "Step",
    "Task",
    "TaskError",
    "UniformSlack",
    "argmin",
    "constrained",
    "families",
    "family",
    "lexicographic",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())


def __getattr__(name: str) -> object:
    import importlib

    homes = {
        "verify": "checks.verify",
        "Report": "checks.report",
        "compare": "checks.compare",
        "Comparison": "checks.compare",
        "SubspaceLearner": "learners.subspace",
        "load": "learners.storage",
    }
    if name in homes:
        return getattr(importlib.import_module(f"icl_opt.{homes[name]}"), name)
    if name in ("baselines", "scenarios", "plots"):
        return importlib.import_module(f"icl_opt.{name}")
    raise AttributeError(name)
