"""The functions that losses are lowered to, one to a file."""

from icl_opt.atoms.base import Nonsmooth, Smooth
from icl_opt.atoms.decreasing import Decreasing
from icl_opt.atoms.entropy import Entropy
from icl_opt.atoms.exponential import Exponential
from icl_opt.atoms.geometric_mean import GeometricMean
from icl_opt.atoms.homogeneous import Homogeneous, OnOrthant
from icl_opt.atoms.huber import Huber
from icl_opt.atoms.kink import Kink
from icl_opt.atoms.log_det import LogDet
from icl_opt.atoms.log_sum_exp import LogSumExp
from icl_opt.atoms.logistic import Logistic
from icl_opt.atoms.norm import Norm
from icl_opt.atoms.power import SQUARE, Power
from icl_opt.atoms.relative_entropy import RelativeEntropy
from icl_opt.atoms.risk_sets import RiskSets
from icl_opt.atoms.second_order import SecondOrder
from icl_opt.atoms.semidefinite import Semidefinite
from icl_opt.atoms.x_exp import XExp

__all__ = [
    "SQUARE",
    "Decreasing",
    "Entropy",
    "Exponential",
    "GeometricMean",
    "Homogeneous",
    "Huber",
    "Kink",
    "LogDet",
    "LogSumExp",
    "Logistic",
    "Nonsmooth",
    "Norm",
    "OnOrthant",
    "Power",
    "RelativeEntropy",
    "RiskSets",
    "SecondOrder",
    "Semidefinite",
    "Smooth",
    "XExp",
]
