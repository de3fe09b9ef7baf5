"""Atoms that CVXPY lacks. Each has a canonical form too, so that plain CVXPY can solve it."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.atom import Atom
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone

from icl_opt import atoms
from icl_opt.geometry.matrices import Array


class RiskSetsAtom(Atom):
    """Σ shares[k]·log Σ exp(z[:k + 1]), for the arguments z and constant `shares`."""

    def function(self) -> atoms.RiskSets:
        return atoms.RiskSets(tuple(self.args[1].value.tolist()))

    def validate_arguments(self) -> None:
        z, shares = self.args
        is_data = isinstance(shares, cp.Constant) and z.ndim == 1 and z.shape == shares.shape
        if not (is_data and z.size > 1 and shares.value.min() >= 0 and shares.value[-1]):
            raise ValueError("risk sets need a vector, and nonnegative shares whose last is not 0.")

    def shape_from_args(self) -> tuple[int, ...]:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return True

    def is_decr(self, idx: int) -> bool:
        return False

    def numeric(self, values: list[Array]) -> Any:
        return self.function().value(np.asarray(values[0]))[0]

    def _grad(self, values: list[Array]) -> list[Any]:
        return [sp.csc_array(self.function().gradient(np.asarray(values[0]))[:, None]), None]


def _canonical(atom: RiskSetsAtom, args: list[Any], solver_context: Any = None) -> Any:
    z = cp.Variable(args[0].shape)
    problem = cp.Problem(cp.Minimize(atom.function().expression(z, 1.0)[0]))
    conic = Dcp2Cone(solver_context=solver_context).apply(problem)[0]
    return conic.objective.expr, [z == args[0], *conic.constraints]


CANON_METHODS[RiskSetsAtom] = _canonical
