"""Deciding whether one region lies in another."""

from icl_opt.solvers.containment.extent import Excess, Extent
from icl_opt.solvers.containment.inclusion import Inclusion

__all__ = ["Excess", "Extent", "Inclusion"]
