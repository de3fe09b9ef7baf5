"""The cone of positive semidefinite matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from icl_opt.atoms.base import Declared, Face, FaceSpan, Kept, Nonsmooth
from icl_opt.atoms.kink import Kink
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, require_room
from icl_opt.geometry.rows import Mix, Pick, Transform
from icl_opt.tolerances import CURVED_ZERO


@dataclass(frozen=True)
class Semidefinite(Nonsmooth):
    """The constraint Z ⪰ 0 on one symmetric matrix, given by all its `width` entries."""

    width: int

    @property
    def order(self) -> int:
        return math.isqrt(self.width)

    def _spectrum(self, u: Array) -> tuple[Array, Array]:
        matrix = u.reshape(self.order, self.order)
        return np.linalg.eigh((matrix + matrix.T) / 2)

    def _entries(self, vectors: Array, first: Array, second: Array) -> Array:
        """The rows that give these entries of VᵀZV, for the orthonormal columns V."""
        require_room(len(first), self.width)
        outer = np.einsum("ap,bp->pab", vectors[:, first], vectors[:, second])
        return (outer + outer.transpose(0, 2, 1)).reshape(len(first), self.width) / 2

    def project(self, u: Array) -> Array:
        values, vectors = self._spectrum(u)
        return ((vectors * np.minimum(values, 0)) @ vectors.T).ravel()

    def linearize(self, u: Array) -> tuple[Transform, Array]:
        values, vectors = self._spectrum(u)
        first, second = np.triu_indices(self.order)
        touching = values[first] < 0
        first, second = first[touching], second[touching]
        weights = values[first] / (values[first] - np.maximum(values[second], 0))
        lengths = np.where(first == second, 1.0, math.sqrt(2))[:, None]
        return Mix(lengths * self._entries(vectors, first, second)), weights

    def face(self, y: Array, noise: Array, judge: Judge) -> Face:
        values, vectors = self._spectrum(y)
        rank = int(judge.positive(-values, noise.max(), "a dual eigenvalue", CURVED_ZERO).sum())
        first, second = np.triu_indices(self.order)
        fixed = Mix(self._entries(vectors, first[first < rank], second[first < rank]))
        if not rank:
            return Face(fixed, untouched=np.arange(1))
        rest = self.order - rank
        block = self._entries(vectors, *(rank + np.indices((rest, rest)).reshape(2, -1)))
        cone = Semidefinite(rest**2) if rest > 1 else Kink.nonpositive(rest)
        sign, upper = (1.0 if rest > 1 else -1.0), np.triu_indices(rest)
        places = np.zeros((rest, rest), dtype=int)
        places[upper] = np.arange(len(upper[0]))
        layout = Pick(len(upper[0]), np.maximum(places, places.T).ravel(), np.full(rest**2, sign))
        basis = self._entries(vectors, rank + upper[0], rank + upper[1]).T
        basis *= np.where(upper[0] == upper[1], 1.0, 2.0)
        span = FaceSpan(np.arange(self.width), basis, Kept(cone, layout))
        return Face(fixed, (Kept(cone, Mix(sign * block)),), None, span)

    def declare(self, z: cp.Expression) -> Declared:
        cone = cp.reshape(z, (self.order, self.order), order="C") >> 0
        return Declared(0.0, [cone], lambda: -np.ravel(cone.dual_value))

    def units(self, count: int) -> tuple[Array, Array]:
        return np.divmod(np.arange(count), self.order)  # a congruence by a diagonal matrix

    def margin(self, z: Array) -> Array:
        return self._spectrum(z)[0][:1]

    def inward(self, count: int) -> Array:
        return np.eye(self.order).ravel()
