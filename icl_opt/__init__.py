"""The Ideal Continual Learner on CVXPY: exact sets of minimizers of convex losses."""

import importlib
import logging
from typing import TYPE_CHECKING

from icl_opt.errors import (
    ConflictError,
    ConflictWarning,
    DataWarning,
    ICLError,
    InexactWarning,
    InfeasibleError,
    NoMinimizerError,
    NotApplicableError,
    SolverError,
    StateFileError,
    TaskError,
    TimeLimitError,
)

__version__ = "0.1.0"

__all__ = [
    "BootstrapSlack",
    "Buffer",
    "Comparison",
    "ConflictError",
    "ConflictWarning",
    "DataWarning",
    "ICLError",
    "IdealLearner",
    "InexactWarning",
    "InfeasibleError",
    "Learner",
    "NoMinimizerError",
    "NotApplicableError",
    "RelaxedLearner",
    "Report",
    "SolutionSet",
    "SolverError",
    "StateFileError",
    "Step",
    "SubspaceLearner",
    "Task",
    "TaskError",
    "TimeLimitError",
    "TruncatedLearner",
    "UniformSlack",
    "argmin",
    "baselines",
    "compare",
    "constrained",
    "diagnose",
    "equivalent",
    "experiment",
    "falsify",
    "families",
    "family",
    "frontier",
    "lexicographic",
    "load",
    "plots",
    "scenarios",
    "verify",
]

# These are imported on first use, which keeps `import icl_opt` quick.
_LAZY = {
    "BootstrapSlack": "learners.slack",
    "Buffer": "learners.buffer",
    "Comparison": "comparison.result",
    "IdealLearner": "learners.ideal",
    "Learner": "learners.base",
    "RelaxedLearner": "learners.relaxed",
    "Report": "verification.report",
    "SolutionSet": "modeling.solution_set",
    "Step": "learners.records",
    "SubspaceLearner": "learners.subspace",
    "Task": "modeling.task",
    "TruncatedLearner": "learners.truncated",
    "UniformSlack": "learners.slack",
    "argmin": "modeling.argmin",
    "compare": "comparison.compare",
    "constrained": "learners.constrained",
    "diagnose": "modeling.reasons.diagnosis",
    "equivalent": "verification.equivalence",
    "experiment": "comparison.experiment",
    "falsify": "falsification.falsify",
    "family": "modeling.family",
    "frontier": "tradeoffs.frontier",
    "lexicographic": "modeling.argmin",
    "load": "storage",
    "verify": "verification.verify",
}
_SUBMODULES = ("baselines", "estimators", "families", "plots", "scenarios")

if TYPE_CHECKING:
    from icl_opt import baselines, families, plots, scenarios
    from icl_opt.comparison.compare import compare
    from icl_opt.comparison.experiment import experiment
    from icl_opt.comparison.result import Comparison
    from icl_opt.falsification.falsify import falsify
    from icl_opt.learners.base import Learner
    from icl_opt.learners.buffer import Buffer
    from icl_opt.learners.constrained import constrained
    from icl_opt.learners.ideal import IdealLearner
    from icl_opt.learners.records import Step
    from icl_opt.learners.relaxed import RelaxedLearner
    from icl_opt.learners.slack import BootstrapSlack, UniformSlack
    from icl_opt.learners.subspace import SubspaceLearner
    from icl_opt.learners.truncated import TruncatedLearner
    from icl_opt.modeling.argmin import argmin, lexicographic
    from icl_opt.modeling.family import family
    from icl_opt.modeling.reasons.diagnosis import diagnose
    from icl_opt.modeling.solution_set import SolutionSet
    from icl_opt.modeling.task import Task
    from icl_opt.storage import load
    from icl_opt.tradeoffs.frontier import frontier
    from icl_opt.verification.equivalence import equivalent
    from icl_opt.verification.report import Report
    from icl_opt.verification.verify import verify
else:

    def __getattr__(name: str) -> object:
        if name in _LAZY:
            return getattr(importlib.import_module(f"icl_opt.{_LAZY[name]}"), name)
        if name in _SUBMODULES:
            return importlib.import_module(f"icl_opt.{name}")
        raise AttributeError(f"module 'icl_opt' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, "__version__"])


logging.getLogger(__name__).addHandler(logging.NullHandler())
