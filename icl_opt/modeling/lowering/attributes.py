"""A variable's attributes, as constraints."""

from __future__ import annotations

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from icl_opt.modeling.lowering.freeze import freeze


def attribute_constraints(variables: Sequence[cp.Variable]) -> list[cp.Constraint]:
    """What the variables' attributes require, with any parameter as it is now."""
    result = []
    for variable in variables:
        result += variable.domain
        free = np.ones(variable.shape, dtype=bool)
        if variable.attributes["diag"]:
            free = np.broadcast_to(np.eye(variable.shape[-1], dtype=bool), variable.shape)
        elif variable.sparse_idx is not None:
            free = ~free
            free[tuple(variable.sparse_idx)] = True
        elif variable.size > 1 and variable.is_symmetric():
            places = np.arange(variable.size).reshape(variable.shape)
            turned, entries = np.swapaxes(places, -1, -2), cp.vec(variable, order="C")
            result.append(entries[places[places < turned]] == entries[turned[places < turned]])
        if not free.all():
            result.append(cp.vec(variable, order="C")[np.flatnonzero(~free)] == 0)
    return freeze(cp.Constant(0.0), result).constraints if result else []
