"""The known methods that the ideal learner is set beside, in their convex forms.

Each is a `Learner` that starts from the point of the domain that is nearest to `start`, or to 0.
Where a step has many minimizers, `solutions` holds them all and `point` is the one nearest to the
last.
"""

from icl_opt.baselines.gem import GEM
from icl_opt.baselines.ogd import OGD
from icl_opt.baselines.regularized import Regularized
from icl_opt.baselines.rehearsal import Rehearsal
from icl_opt.baselines.sequential import Sequential

__all__ = ["GEM", "OGD", "Regularized", "Rehearsal", "Sequential"]
