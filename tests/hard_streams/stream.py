"""A planted stream as plain arrays, and the NumPy arithmetic that reads it.

There are three systems of coordinates. The user declares x = units * z. The *planted* coordinates
are d = z - center, in which every row is made of small dyadic fractions. In the *hidden* ones,
u = basis @ d, each set of minimizers is a box, cut by rows and cones that keep its dimension.
"""

import math
from dataclasses import dataclass

import numpy as np

EPS = np.finfo(float).eps
MARGIN = 0.25  # No planted slack, multiplier or disagreement lies between 0 and this.
TAU = 0.25

LOSSES = {
    "linear": np.sum,
    "absolute": lambda r: np.abs(r).sum(),
    "hinge": lambda r: np.maximum(r, 0).sum(),
    "quantile": lambda r: np.maximum(TAU * r, (TAU - 1) * r).sum(),
    "norm_inf": lambda r: np.abs(r).max(),
    "squares": lambda r: r @ r,
    "squared_hinge": lambda r: (np.maximum(r, 0) ** 2).sum(),
    "huber": lambda r: np.where(np.abs(r) <= 1, r**2, 2 * np.abs(r) - 1).sum(),
    "logistic": lambda r: np.logaddexp(0, r).sum(),
    "exp": lambda r: np.exp(np.minimum(r, 600)).sum(),
    "norm": np.linalg.norm,
    "inverse": lambda r: (1 / r).sum(),
    "minus_log": lambda r: -np.log(r).sum(),
}


@dataclass
class Block:
    """A loss or a constraint of the given kind, on the vector A @ d + c.

    `unit` multiplies a constraint's rows, or a loss's value, when it is declared.
    """

    kind: str
    A: np.ndarray
    c: np.ndarray
    weight: float = 1.0
    unit: np.ndarray | float = 1.0

    def loss(self, d):
        return self.weight * float(LOSSES[self.kind](self.A @ d + self.c))

    def excess(self, d, error=0.0):
        """By how much d violates the constraint, beyond what `error` in each entry explains."""
        r, allowed = self.A @ d + self.c, np.abs(self.A) @ np.broadcast_to(error, d.shape)
        if self.kind in ("zero", "nonpos"):
            return ((np.abs(r) if self.kind == "zero" else r) - allowed).max()
        if self.kind == "psd":
            side = math.isqrt(len(r))
            return -np.linalg.eigvalsh(r.reshape(side, side))[0] - allowed.sum()
        return np.linalg.norm(r[1:]) - r[0] - allowed.sum()


@dataclass
class Task:
    """A sum of blocks, with the answer after its step. Values are those before scaling."""

    terms: list
    value: float
    optimum: float | None  # over the domain alone; None where it is not planted
    conflict: bool
    low: np.ndarray  # the box, in hidden coordinates
    high: np.ndarray
    cuts: list  # constraints that the tasks so far have added to the box
    scale: float = 1.0

    @property
    def dim(self):
        return int((self.low < self.high).sum())

    def loss(self, d):
        return sum(term.loss(d) for term in self.terms)

    @property
    def slope(self):
        """A bound on the loss's change for a small unit change in every entry of d."""
        return sum(t.weight * (2 + 2 * np.abs(t.c)) @ np.abs(t.A).sum(1) for t in self.terms)


@dataclass
class Stream:
    seed: int
    entry: str  # "learner", "lexicographic" or "argmin"
    hardships: list
    kinds: list
    refusal: str | None  # "infeasible", or "unbounded" or "unattained" for the last task
    domain: list
    tasks: list
    basis: np.ndarray
    center: np.ndarray
    units: np.ndarray
    big: np.ndarray  # each variable's big-M coefficient, and 1 for an ordinary variable
    sigma: float  # the planted small singular value, or 1
    row_norm: float  # the largest 1-norm of a row, without its big-M coefficient
    conic: np.ndarray  # which hidden coordinates belong to a cone of the domain
    anchor: np.ndarray  # a point of every set, in planted coordinates
    member: np.ndarray  # a point near the boundary of the last set, in planted coordinates
    sparse: bool

    def planted(self, x):
        return np.asarray(x, dtype=float) / self.units - self.center

    def declared(self, d):
        return (d + self.center) * self.units

    def rounding(self, d):
        """The rounding of a row's value, at the larger of d and the anchor."""
        size = 1 + max(np.abs(self.center).max(), np.abs(self.center + d).max())
        return EPS * self.row_norm * size

    def __str__(self):
        head = (
            f"seed {self.seed}: {self.entry}, {len(self.units)} unknowns, "
            f"refusal {self.refusal}, sigma {self.sigma:.1e}, "
            f"offset {np.abs(self.center).max():.1e}, big M {self.big.max():.1e}, "
            f"units {self.units.min():.1e} to {self.units.max():.1e}"
        )
        lines = [head, f"hardships: {self.hardships}", f"kinds: {self.kinds}"]
        lines.append(f"domain: {[(block.kind, len(block.c)) for block in self.domain]}")
        lines += [
            f"task {number}: {[(term.kind, len(term.c)) for term in task.terms]} times "
            f"{task.scale:.1e}, value {task.value:.6g}, dim {task.dim}, conflict {task.conflict}"
            for number, task in enumerate(self.tasks, 1)
        ]
        return "\n".join(lines)
