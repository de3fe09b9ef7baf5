"""Continual learning for scikit-learn: each `partial_fit` is one task."""

from icl_opt.extras import require

require("sklearn", "sklearn")

from icl_opt.estimators.classifier import ContinualClassifier  # noqa: E402
from icl_opt.estimators.regressor import ContinualRegressor  # noqa: E402

__all__ = ["ContinualClassifier", "ContinualRegressor"]
