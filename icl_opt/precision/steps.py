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
from icl_opt.precision.errors import Data, Precision
from icl_opt.precision.misses import nearest_feasible, without_computed_zeros
from icl_opt.precision.ranks import at_precision, new_equations
from icl_opt.precision.span import KnownSpan
from icl_opt.program import Program
from icl_opt.solvers.regions.region import Outline, Region
from icl_opt.tolerances import COMPUTED_ZERO, DATA_NONZERO

T = TypeVar("T")
# A miss of more than so many times its error is a close call. Streams that agree reach 1.6.
_CLOSE = 2.0
# Up to this share of float32's error, a change may be no more than the rounding of doubles.
_ROUNDING = 1e-4


class Reading:
    """Some data over a region that has this `precision`."""

    def __init__(
        self, data: Data, region: Region, precision: Precision | None, solver: str | None
    ) -> None:
        self._given, self._region, self._precision, self._solver = data, region, precision, solver
        self.is_precise = data.errors is None and precision is None
        self._is_guess = all(each.is_guess for each in (data.errors and data, precision) if each)

    @cached_property
    def _span(self) -> KnownSpan:
        return KnownSpan.of(self._region, self._precision)

    @cached_property
    def _read(self) -> tuple[Data, float]:
        if self.is_precise:
            return self._given, 0.0
        data, level = at_precision(self._given, self._span)
        if self._is_guess and level > _ROUNDING:
            warn_of_guess("a direction")
        return data, level

    def _moved(self) -> Program | None:
        """The nearest feasible program, if that is within the data's error."""
        found = nearest_feasible(self._read[0], self._region, self._span, self._solver)
        if found and self._is_guess and found.level > _ROUNDING:
            warn_of_guess("a miss between tasks or constraints")
        elif found and found.level > _CLOSE:
            warn_of_data(
                f"some tasks or constraints miss each other by {found.level:.1f} times the error "
                "that the data's precision gives. That was read as rounding. For the other "
                "reading, give precision=0."
            )
        return found and found.program

    @property
    def program(self) -> Program:
        """The program with the ranks that its data really have."""
        return self._read[0].program

    def precision(self, point: Array) -> Precision | None:
        """What a set that has this point inherits of the data. Data whose rounding has shown to be
        larger than their type's, as after a layer norm, are known no better."""
        own, factor = self._given.precision(point), 2 * max(self._read[1], 1.0)
        return own and own._replace(slopes=factor * own.slopes, values=factor * own.values)

    def solved(self, solve: Callable[[Region, Program], T]) -> T:
        """What `solve` makes of the program; or, if that is infeasible by no more than the error
        of its data, of the nearest feasible one."""
        try:
            return solve(self._region, self.program)
        except TimeLimitError:
            raise
        except (InfeasibleError, SolverError) as error:
            miss = miss_of(error)
            if not self.is_precise and self.program.constraints and (moved := self._moved()):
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
        are_equations = [block.is_equality for block in self.program.blocks] == [True]
        if self.is_precise or self.program.extra or not are_equations:
            return self.solved(solve)
        if (moved := self._moved()) is None:
            return solve(self._region, self.program)
        return solve(self._region, new_equations(self._read[0]._replace(program=moved), self._span))

    def _without_computed_zeros(self) -> tuple[Region, Program, Array]:
        region, (program, origins) = self._region, without_computed_zeros(self.program)
        if isinstance(region, Outline) and not region.is_met:  # it is still as it was declared
            constraints, more = without_computed_zeros(region.constraints)
            region, origins = replace(region, constraints=constraints), np.vstack([origins, more])
        return region, program, origins


def warn_of_guess(what: str) -> None:
    warn_of_data(
        "a few numbers in the data fit in float32, too few to tell whether they were rounded to "
        f"it. They were taken to be, so {what} was read as rounding. Give precision=0 if they "
        "are exact, and precision=1e-7 if they are not."
    )


def _warn_of_zeros(origins: Array) -> None:
    _, constraint, entry = origins[0]
    others = f", and {len(origins) - 1} more" if len(origins) > 1 else ""
    warn_of_data(
        f"the constraints have no point as they stand, but have one if some constants below "
        f"{COMPUTED_ZERO:g} are computed zeros: entry {entry} of constraint {constraint}{others}. "
        "They were read as 0. If they are real, declare them in a constraint of their own."
    )
