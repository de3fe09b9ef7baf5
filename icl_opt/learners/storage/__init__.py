"""Saving and loading learners. The file format is that of `icl_opt.modeling.storage`."""

from icl_opt.learners.storage.files import load, save_learner

__all__ = ["load", "save_learner"]
