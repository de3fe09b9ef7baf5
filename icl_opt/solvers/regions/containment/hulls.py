"""A region's affine hull as a point and random directions, each with samples of its error.

An affine function that is 0 at the point and along a random direction is 0 on the whole hull, with
probability 1 (Freivalds, "Fast probabilistic algorithms", 1979).
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.solution import Anchor
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Constraints, Program
from icl_opt.solvers.faces.feasibility import feasible_point
from icl_opt.solvers.one_minimizer import solve
from icl_opt.tolerances import EPS

SAMPLES = 4


class Hull(ABC):
    """The solutions of some equations.

    Attributes:
        anchor: One that meets the region's other constraints too.
    """

    anchor: Anchor

    def __init__(self, program: Program) -> None:
        self._equations = rows = Constraints.of(program).equations
        self._width, self._height = program.width, program.width // rows.columns

    def directions(self, count: int = SAMPLES) -> Anchor:
        """Random directions as columns, and an error for each."""
        random = mx.gaussian(self._height, self._equations.columns * count, 3)
        return Anchor(*(part.reshape(self._width, count) for part in self._along(random)))

    @abstractmethod
    def _along(self, random: Array) -> tuple[Array, Array]:
        """The same for one column of the unknowns."""

    def _per_column(self, units: Array) -> Array:
        return units.reshape(self._height, -1).max(axis=1)


class OrthogonalHull(Hull):
    """The equations of a dense region, which are orthogonal once each unknown has its unit.

    Args:
        units: How much each unknown counts in the rows that will be asked about.
    """

    def __init__(self, program: Program, point: Array, units: Array) -> None:
        super().__init__(program)
        rows = self._equations
        own = mx.column_norms(rows.sizes[:1] if rows.magnitude is not None else rows.main)
        self._units = np.where(own > 0, own, mx.nonzero(self._per_column(units)))
        self._weights = 1 / mx.row_norms(mx.scale_columns(rows.main, 1 / self._units)) ** 2
        noise = rows.rounding(point)[:, None] * mx.gaussian(len(rows), SAMPLES, 4)
        errors = self._solved(noise.reshape(rows.main.shape[0], rows.columns * SAMPLES))
        self.anchor = Anchor(point, errors.reshape(len(point), SAMPLES))

    def normal(self, point: Array) -> Rows:
        """The combination of the equations that a point misses most plainly.

        An unknown that is right has no part in it, and so cannot drown a small one that is wrong.
        """
        rows = self._equations
        y = np.repeat(self._weights, rows.columns) * rows.at(point)
        y = y / (mx.largest(y) or 1.0)
        shift, noise = y @ rows.shift, np.abs(y) @ (rows.noise + EPS * np.abs(rows.shift))
        return Rows(rows.adjoint(y)[None], np.array([shift]), 1, noise, rows.adjoint_terms(y)[None])

    def _solved(self, values: Array) -> Array:
        moves = self._equations.main.T @ (self._weights[:, None] * values)
        return moves / self._units[:, None] ** 2

    def _along(self, random: Array) -> tuple[Array, Array]:
        rows, moves = self._equations, random / self._units[:, None]
        for _ in range(2):
            moves = moves - self._solved(rows.main @ moves)
        noise = EPS * (rows.sizes @ np.abs(moves))
        left = rows.main @ moves  # all that there is, in the unknowns that the equations fix
        return moves, self._solved(noise * mx.gaussian(len(noise), noise.shape[1], 5) + left)


class RowHull(Hull):
    """Equations as they were declared.

    Raises:
        SolverError: If no point is found that meets them to rounding.
    """

    def __init__(self, program: Program, point: Array, units: Array, solver: str | None) -> None:
        super().__init__(program)
        rows = self._equations
        self._null = NullSpace(rows.of_one_column, Judge(), self._per_column(units)[None])
        try:
            if check.infeasibility(program, point) > check.ROUNDING:
                self.anchor = solve(program, solver, point, for_face=False, feasible=True).anchor
            else:
                self.anchor = feasible_point(program.equalities, point, solver)
        except InfeasibleError:
            raise SolverError("no point of a set met its equations to rounding") from None

    def _along(self, random: Array) -> tuple[Array, Array]:
        return self._null.samples(random)
