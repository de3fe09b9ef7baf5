"""The linear systems of Newton's method, dense or sparse, behind one interface."""

from icl_opt.solvers.kkt.bounds import DENSE_WIDTH, factor, suits_dense
from icl_opt.solvers.kkt.conjugate import conjugate_gradients
from icl_opt.solvers.kkt.preconditioner import preconditioner
from icl_opt.solvers.kkt.share import shared
from icl_opt.solvers.kkt.system import Hessian, Right, Step, System

__all__ = [
    "DENSE_WIDTH",
    "Hessian",
    "Right",
    "Step",
    "System",
    "conjugate_gradients",
    "factor",
    "preconditioner",
    "shared",
    "suits_dense",
]
