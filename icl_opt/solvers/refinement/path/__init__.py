"""An interior-point method that goes on where a solver stopped, until only rounding is left."""

from icl_opt.solvers.refinement.path.follow import path_ends

__all__ = ["path_ends"]
