"""The latent-space model of Goldfarb and Hand."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt import families
from icl_opt.errors import naming
from icl_opt.geometry.matrices import Array, require_room, triangle
from icl_opt.modeling import arguments
from icl_opt.modeling.space import Point, Space
from icl_opt.modeling.task import Task


class LatentModel:
    """One draw of two regression tasks: A = (X, y), and B = (XOᵀ, y) for a random rotation O.

    A sample is x = Wz + u with y = zᵀθ, for standard normal z and u, WᵀW = pγI and ‖θ‖ = 1. O is
    never formed, so the memory is that of the n × p data.

    Args:
        d: The number of latent features.
        n: The number of samples.
        p: The number of observed features, at least d.
        gamma: γ, the strength of the signal in each of them.
        seed: For the model and its samples.

    Attributes:
        W: The p × d map from latent to observed features.
        theta: θ.
        data: `(X, y)` for A and for B.
        null_risk: The risk of 0, which is ‖θ‖² = 1.
    """

    def __init__(self, d: int, n: int, p: int, *, gamma: float = 1.0, seed: Any = None) -> None:
        with naming(type(self).__name__):
            self.d, self.n = arguments.count(d, "d"), arguments.count(n, "n")
            self.p = arguments.count(p, "p", low=self.d)
            self.gamma = arguments.number(gamma, "gamma", strict=True)
            random = arguments.generator(seed)
            require_room(max(self.n, self.d), self.p)
        self.W = math.sqrt(p * self.gamma) * _random_frame(random, p, d)
        self.theta = _random_frame(random, d, 1)[:, 0]
        self.null_risk = 1.0
        latent = random.normal(size=(n, d))
        X, y = latent @ self.W.T + random.normal(size=(n, p)), latent @ self.theta
        # With Xᵀ = QR, XOᵀ is Rᵀ(OQ)ᵀ, and OQ is a uniformly random frame.
        factor = triangle(X.T)
        self.data = [(X, y), (factor.T @ _random_frame(random, p, len(factor)).T, y)]

    def __repr__(self) -> str:
        return f"LatentModel(d={self.d}, n={self.n}, p={self.p}, gamma={self.gamma:g})"

    def tasks(self, w: cp.Expression) -> list[Task]:
        """The least-squares tasks "A" and "B", over a variable of shape (p,)."""
        return [
            families.least_squares(w, X, y, name=name)
            for name, (X, y) in zip("AB", self.data, strict=True)
        ]

    def risk(self, point: Point) -> float:
        """The expected squared error on a new sample of A, exactly: ‖Wᵀb − θ‖² + ‖b‖²."""
        with naming(type(self).__name__):
            b = Space(cp.Variable(self.p)).flatten(point)
        bias = self.W.T @ b - self.theta
        return float(bias @ bias + b @ b)


def _random_frame(random: np.random.Generator, size: int, count: int) -> Array:
    """Uniformly random orthonormal columns. LAPACK's choice of signs alone would bias them."""
    q, r = np.linalg.qr(random.normal(size=(size, count)))
    return q * np.sign(r.diagonal())
