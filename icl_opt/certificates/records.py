"""The certificates: what a route claims, with the witnesses that let `certify` test it."""

from __future__ import annotations

from typing import NamedTuple

from icl_opt.certificates.linear import Cancellation
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.units import Scaling
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rank import Extension
from icl_opt.program import Program


class Margin(NamedTuple):
    """A step of facial reduction on curved constraints: the solution of the program that loosens
    them by a last unknown s and minimizes that. If s is 0, its minimizers are the whole set."""

    solution: Solution

    @property
    def least(self) -> tuple[Array, Array]:
        """s, and its noise."""
        solution = self.solution
        return solution.point[-1:], solution.cost_noise + mx.rms(solution.anchor.errors[-1:])


class Edges(NamedTuple):
    """A use of `domains.on_edges`."""

    of_costs: bool
    anchor: Anchor


# One link of a proof, which leads from known constraints to others with the same minimizers. A
# `Solution` replaces the costs by their face.
ProofStep = Solution | Cancellation | Margin | Edges


class FaceCertificate(NamedTuple):
    """That some constraints hold just the minimizers of a program, or all its points if it has no
    cost.

    Attributes:
        steps: They lead from the program to constraints from which these were chosen.
        inside: A point that is strictly inside all but the equations.
        dim: That of the set of w. `None` claims neither that, nor that `inside` is strictly so.
        judge: The route's doubts and close calls, and the level at which it decided.
    """

    steps: tuple[ProofStep, ...]
    constraints: Program
    inside: Anchor
    dim: int | None
    judge: Judge


class BasisCertificate(NamedTuple):
    """That an affine set holds just the minimizers of squares, or the solutions of equations,
    within another.

    Attributes:
        extension: A right inverse of the weighted rows on the directions that they newly fix.
        weights: For equations, the weight of each one's square in that.
    """

    affine: AffineSet
    extension: Extension
    judge: Judge
    weights: Array | None = None


class ScaledGuess(NamedTuple):
    """A solver's point and multipliers, in the units in which it worked."""

    scaling: Scaling
    x: Array
    ys: list[Array]

    @property
    def point(self) -> Array:
        return self.scaling.columns * self.x


class Approximation(NamedTuple):
    """That x is feasible, and its cost at most `gap` above the least.

    Attributes:
        witness: Multipliers that bound the least cost from below.
    """

    x: Array
    gap: float
    witness: Solution | ScaledGuess


class Optimality(NamedTuple):
    """That x is a minimizer, for a bound or a projection.

    Attributes:
        reach: If only the value is wanted, the sizes that x has elsewhere on the set.
    """

    x: Array
    ys: list[Array]
    reach: Array | None = None


class Orthogonality(NamedTuple):
    """That a point is the projection of a target onto an affine set."""

    point: Array
    target: Array


class Emptiness(NamedTuple):
    """That a program has no point: after the steps, `part` of its constraints has the Farkas
    multipliers `ys` at x. With no `part`, the last step finds a term that is infinite."""

    part: Program | None
    x: Array
    ys: list[Array]
    steps: tuple[ProofStep, ...] = ()


Certificate = (
    FaceCertificate | BasisCertificate | Approximation | Optimality | Orthogonality | Emptiness
)
