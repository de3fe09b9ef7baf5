"""Streams of tasks, most of them with known answers.

A scenario holds data only. Its `tasks(w)` declares the tasks over your variable.
"""

from icl_opt.scenarios.alternating import Alternating
from icl_opt.scenarios.datasets import Stream, accuracy, permuted, split
from icl_opt.scenarios.latent import LatentModel
from icl_opt.scenarios.planted import Planted

__all__ = ["Alternating", "LatentModel", "Planted", "Stream", "accuracy", "permuted", "split"]
