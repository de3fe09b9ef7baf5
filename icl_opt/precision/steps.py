"""Minimizing over a region and restricting it, with the data read at their precision."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from icl_opt.errors import InfeasibleError, SolverError, TimeLimitError, miss_of, warn_of_data
from icl_opt.geometry.matrices import Array
from icl_opt.precision.errors import Data, Precision, coarser
from icl_opt.precision.misses import nearest_feasible, without_computed_zeros
from icl_opt.precision.ranks import at_precision, new_equations
from icl_opt.precision.span import Span
from icl_opt.program import Program
from icl_opt.solvers.regions.region import Outline, Region
from icl_opt.tolerances import COMPUTED_ZERO, DATA_NONZERO

T = TypeVar("T")


class Reading:
    """Some data over a region that has this `precision`."""

    def __init__(
        self, data: Data, region: Region, precision: Precision | None, solver: str | None
    ) -> None:
        self._given, self._region, self._precision, self._solver = data, region, precision, solver
        self.is_precise = data.errors is None and precision is None

    @cached_property
    def _span(self) -> Span:
        return Span.of(self._region, self._precision)

    @cached_property
    def _read(self) -> tuple[Data, float]:
        return (self._given, 0.0) if self.is_precise else at_precision(self._given, self._span)

    @property
    def program(self) -> Program:
        """The program with the ranks that its data really have."""
        return self._read[0].program

    def precision(self, point: Array) -> Precision | None:
        """That of the set that the data cut out, which has this point. Data whose rounding has
        shown to be larger than their type's, as after a layer norm, are known no better."""
        if (own := self._given.precision(point)) is not None:
            factor = 2 * max(self._read[1], 1.0)
            own = Precision(factor * own.slopes, factor * own.values)
        return coarser(self._precision, own)

    def solved(self, solve: Callable[[Region, Program], T]) -> T:
        """What `solve` makes of the program; or, if that is infeasible by no more than the error
        of its data, of the nearest feasible one."""
        try:
            return solve(self._region, self.program)
        except TimeLimitError:
            raise
        except (InfeasibleError, SolverError) as error:
            miss = miss_of(error)
            if not self.is_precise and self.program.constraints:
                moved = nearest_feasible(self._read[0], self._region, self._span, self._solver)
                if moved is not None:
                    return solve(self._region, moved)
            if miss is not None and miss.amount > DATA_NONZERO * COMPUTED_ZERO:
                raise
            region, program, origins = self._without_computed_zeros()
            with suppress(InfeasibleError, SolverError):
                if len(origins):
                    result = solve(region, program)
                    _warn_of_zeros(origins)
                    return result
            raise

    def met(self, solve: Callable[[Region, Program], T]) -> T:
        """`solved`, for the constraints of another set. If those are equations that agree with the
        region, only the new ones are kept. The others would pass for more evidence."""
        blocks = self.program.blocks
        if not (self.is_precise or self.program.extra) and [b.is_equality for b in blocks] == [
            True
        ]:
            moved = nearest_feasible(self._read[0], self._region, self._span, self._solver)
            if moved is not None:
                return solve(
                    self._region, new_equations(self._read[0]._replace(program=moved), self._span)
                )
            return solve(self._region, self.program)
        return self.solved(solve)

    def _without_computed_zeros(self) -> tuple[Region, Program, Array]:
        region, (program, origins) = self._region, without_computed_zeros(self.program)
        if isinstance(region, Outline) and not region.is_met:  # it is still as it was declared
            constraints, more = without_computed_zeros(region.constraints)
            region, origins = replace(region, constraints=constraints), np.vstack([origins, more])
        return region, program, origins


def _warn_of_zeros(origins: Array) -> None:
    _, constraint, entry = origins[0]
    others = f", and {len(origins) - 1} more" if len(origins) > 1 else ""
    warn_of_data(
        f"the constraints have no point as they stand, but have one if some constants below "
        f"{COMPUTED_ZERO:g} are computed zeros: entry {entry} of constraint {constraint}{others}. "
        "They were read as 0. If they are real, declare them in a constraint of their own."
    )
