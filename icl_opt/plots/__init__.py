"""Pictures of scores, steps and sets. They need matplotlib, from the extra `plot`.

Each function draws on `ax`, or on a new figure, and returns the axes. None shows or saves.
"""

from icl_opt.plots.curves import dims, losses, progress, scores
from icl_opt.plots.geometry import sets
from icl_opt.plots.tradeoffs import tradeoff

__all__ = ["dims", "losses", "progress", "scores", "sets", "tradeoff"]
