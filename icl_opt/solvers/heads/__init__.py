"""Large smooth losses on `X @ W`, with bounds on a few more of them.

Such a program is solved on the matrix W, by products with X. Neither the Hessian of all the
unknowns nor a Kronecker product is formed. The answer goes through the same check as any other.
"""

from icl_opt.solvers.heads.head import head_over, suits
from icl_opt.solvers.heads.minimizers import least_margin, minimizers

__all__ = ["head_over", "least_margin", "minimizers", "suits"]
