"""Functions that gradients need and CVXPY lacks. They have a value, and no curvature."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from cvxpy.atoms.atom import Atom
from scipy.special import exprel

from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering.trees import Node, as_array


class Function(Atom):
    """A function of arrays, applied to expressions."""

    def __init__(
        self, title: str, function: Callable[..., Array], shape: tuple[int, ...], *args: Any
    ) -> None:
        self.title, self._function, self._result_shape = title, function, shape
        super().__init__(*args)

    def copy(self, args: Any = None, id_objects: Any = None) -> Function:
        return Function(self.title, self._function, self.shape, *(args or self.args))

    def name(self) -> str:
        return f"{self.title}({', '.join(arg.name() for arg in self.args)})"

    def numeric(self, values: list[Any]) -> Array:
        return self._function(*map(as_array, values))

    def shape_from_args(self) -> tuple[int, ...]:
        return self._result_shape

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_convex(self) -> bool:
        return False

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False

    def _grad(self, values: list[Any]) -> list[None]:
        return [None] * len(values)


def sign(x: Node) -> Node:
    return Function("sign", np.sign, x.shape, x)


def inverse(matrix: Node) -> Node:
    """That of the symmetric part."""
    return Function("inverse", _inverse, matrix.shape, matrix)


def matrix_log(matrix: Node) -> Node:
    return Function("logm", _logarithm, matrix.shape, matrix)


def log_derivative(matrix: Node, direction: Node) -> Node:
    """The derivative of the matrix logarithm along a direction."""
    return Function("dlogm", _log_derivative, matrix.shape, matrix, direction)


def _inverse(matrix: Array) -> Array:
    return np.linalg.inv((matrix + matrix.T) / 2)


def _logarithm(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.log(values) @ vectors.T


def _log_derivative(matrix: Array, direction: Array) -> Array:
    """By Daleckii and Krein's formula (Higham, "Functions of Matrices", 2008, theorem 3.11)."""
    values, vectors = np.linalg.eigh(matrix)
    differences = 1 / (values * exprel(np.log(values[:, None] / values)))
    return vectors @ (differences * (vectors.T @ direction @ vectors)) @ vectors.T
