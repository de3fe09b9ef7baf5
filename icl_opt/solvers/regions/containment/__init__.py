"""Deciding whether one region lies in another."""

from icl_opt.solvers.regions.containment.extent import Excess, Extent
from icl_opt.solvers.regions.containment.inclusion import Inclusion

__all__ = ["Excess", "Extent", "Inclusion"]
