"""Two lines in the plane, on which sequential training is alternating projections."""

from __future__ import annotations

import math

import cvxpy as cp
import numpy as np

from icl_opt import families
from icl_opt.errors import naming
from icl_opt.modeling import arguments
from icl_opt.modeling.task import Task


class Alternating:
    """Two one-row least-squares tasks in turns, as in Lemma 9 of Evron et al. (2022).

    The rows are x = (0, 1) and x = (−sin φ, cos φ), and the targets are x·(1, 0).

    Args:
        angle: φ, in radians.
        steps: The length of the stream.

    Attributes:
        truth: (1, 0), where the two lines meet.
    """

    def __init__(self, angle: float, steps: int = 2) -> None:
        with naming(type(self).__name__):
            self.angle = arguments.number(angle, "angle (in radians)", high=math.pi)
            self.steps = arguments.count(steps, "steps")
        self.truth = np.array([1.0, 0.0])

    def __repr__(self) -> str:
        return f"Alternating(angle={self.angle:g}, steps={self.steps})"

    def tasks(self, w: cp.Expression) -> list[Task]:
        """The tasks "A", "B", "A", … over a variable of shape (2,)."""
        rows = {"A": [[0.0, 1.0]], "B": [[-math.sin(self.angle), math.cos(self.angle)]]}
        pair = [families.least_squares(w, X, X @ self.truth, name=k) for k, X in rows.items()]
        return [pair[step % 2] for step in range(self.steps)]

    def loss(self, step: int) -> float:
        """The mean of the two losses after k steps of `Sequential`: ½·sin²φ·(cos²φ)^(k−1)."""
        with naming(type(self).__name__):
            k = arguments.count(step, "step")
        return math.sin(self.angle) ** 2 * math.cos(self.angle) ** (2 * k - 2) / 2
