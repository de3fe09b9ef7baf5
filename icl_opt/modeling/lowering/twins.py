"""A declaration with each imprecise entry moved by its error, to show where errors end up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.modeling.lowering.copies import errors_of, factor_constant, roundings_of
from icl_opt.modeling.lowering.trees import Node, rewrite, walk
from icl_opt.modeling.number_types import has_binary_units


def coarsest(roots: Sequence[Node]) -> float:
    """The largest relative error of any constant."""
    found = (errors_of(node) for node in walk(roots) if not node.args)
    return max((float(e.max()) for e in found if e is not None), default=0.0)


def is_guessed(roots: Sequence[Node]) -> bool:
    """Whether every imprecise constant was only judged so by entries that may be exact: by a few,
    or beside an array in binary units."""
    constants = [node for node in walk(roots) if not node.args and errors_of(node) is not None]
    guesses = [getattr(node, "icl_is_guess", None) for node in constants if errors_of(node).any()]
    if None in guesses:  # its type or the user has said so
        return False
    return all(guesses) or any(has_binary_units(node.value) for node in constants)


def twins(roots: Sequence[Node]) -> list[Node]:
    def change(node: Node, args: list[Node]) -> Node:
        if (root := getattr(node, "icl_root", None)) is not None:
            # An error of the matrix turns a weak row of its root by more.
            share = coarsest(node.args) * root.relative_error
            wrap = cp.psd_wrap(node.args[0])
            wrap.icl_root = root._replace(rows=_moved(root.rows, share, root.relative_error > 1))
            return wrap
        if (errors := errors_of(node)) is None or not errors.any():
            return None
        roundings = roundings_of(node)
        return factor_constant(_moved(node.value, errors, roundings > 0), roundings)

    return rewrite(roots, change)


def _moved(values: Matrix, errors: Any, is_factor: bool) -> Matrix:
    """Equal entries move alike, as they round alike. A factor's error fills its columns."""
    if sp.issparse(values):
        values = values.tocoo()
        entries = _moved(values.data, errors[values.col] if np.ndim(errors) else errors, False)
        return sp.coo_array((entries, values.coords), values.shape).tocsc()
    values = np.asarray(values, dtype=float)
    if is_factor and values.ndim:
        sizes = np.sqrt(np.mean(values**2, axis=0))
        signs = np.sign(mx.gaussian(values.size, 1)).reshape(values.shape)
        return values + errors * sizes * signs
    return np.asarray(values * (1 + errors * _signs(values)))


def _signs(values: Array) -> Array:
    """±1 by a multiplicative hash of each magnitude."""
    bits = np.abs(np.atleast_1d(values)).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return np.where(bits.view(np.int64) < 0, 1.0, -1.0).reshape(values.shape)
