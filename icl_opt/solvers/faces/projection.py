"""The point of a set that is nearest to a target."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.certificates.records import Optimality
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess
from icl_opt.certificates.units import Scaling
from icl_opt.certificates.verdict import certify
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program, Term, plain_sum
from icl_opt.solvers.engines.dual_active_set import SMALL, nearest_guess
from icl_opt.solvers.faces.feasibility import feasible_point
from icl_opt.solvers.faces.sublevel import feasible_near
from icl_opt.solvers.one_minimizer import Search, refined_from
from icl_opt.solvers.reductions.presolve import DENSE, with_fixed
from icl_opt.solvers.reductions.scaling import RANGE, scale
from icl_opt.tolerances import BALANCED, CONTAINS, FEASIBILITY, NULL_SLOPE, POINT_ERROR

_FEW = 20


class Nearest(NamedTuple):
    """A point of a set, and whether it passed the check as the nearest one.

    Attributes:
        gap: If it did not, a distance within which the set is known to have no point.
    """

    point: Array
    is_checked: bool = True
    gap: float = 0.0


class Projection:
    """Minimize ‖weights · (x − target)‖ under constraints that the point `inside` meets.

    Attributes:
        guesses: What the methods have come to so far.
    """

    def __init__(
        self, program: Program, inside: Array, target: Array, weights: Array, solver: str | None
    ) -> None:
        self.declared = program.expanded()
        self.inside, self.target, self.weights, self.solver = inside, target, weights, solver
        self.guesses: list[Array] = []
        self.parts = Constraints.of(self.declared)
        self.hull = NullSpace(self.parts.equations, Judge())
        seen = np.flatnonzero(weights)
        rows = Rows.declared(mx.cheapest(mx.diagonal(weights)[seen]), -(weights * target)[seen])
        self._cost = plain_sum(len(weights), Term(SQUARE, rows, np.ones((1, len(seen)))))

    def _with_distance(self, blocks: Iterable[Block]) -> Program:
        metric = Rows.declared(np.where(self.weights > 0, self.weights, self.weights.max())[None])
        return replace(self.program.with_blocks([*blocks, self._cost]), metric=metric)

    @cached_property
    def program(self) -> Program:
        """The constraints without the equations that others imply."""
        few = self.parts.equations.take(self.hull.independent)
        return self.parts._replace(equations=few).program(self.declared)

    @np.errstate(all="ignore")
    def nearest(self) -> Nearest:
        """The first point that passes the check; or else the best that lies in the set."""
        if not self.weights.any():
            return Nearest(self.inside)
        if len(self.inside) > SMALL:
            moving = self.hull.unfixed
            if 0 < len(moving) < 0.9 * len(self.inside):
                return self._among(moving)
            if not len(moving):
                return Nearest(self.inside)
        gap, furthest = 0.0, self._distance(self.inside) + self._length(self.inside)
        for found, error in self._minimizers():
            if not self._distance(found) <= furthest:
                continue
            x = self._on_all_rows(found)
            if check.infeasibility(self.declared, x) <= check.ROUNDING:
                error = max(error, self._length(x - found))
                allowed = POINT_ERROR * (self._length(x) + self._length(self.target))
                if error <= allowed or not allowed:
                    return Nearest(self._with_light_entries(x) if error else x)
            self.guesses.append(x)
            gap = max(gap, self._distance(found) - np.sqrt(len(x)) * error)
        return self._best_guess(gap)

    def _best_guess(self, gap: float) -> Nearest:
        latest = (self.inside, self.target, *self.guesses[:2], *self.guesses[2:][-8:])
        finite = [x for x in latest if np.isfinite(x).all()]
        points = list(feasible_near(self.declared, finite, self.inside, self.solver))
        if not points:
            raise SolverError("no point of the set passed the check")
        return Nearest(min(points, key=self._distance), False, gap)

    def _among(self, moving: Array) -> Nearest:
        """`nearest`, where the equations fix all entries but these."""

        def placed(part: Array) -> Array:
            x = self.inside.copy()
            x[moving] = part
            return x

        inside, target, weights = (v[moving] for v in (self.inside, self.target, self.weights))
        small = with_fixed(self.declared, self.inside, moving)
        inner = Projection(small, inside, target, weights, self.solver)
        found = inner.nearest()
        x = self._on_all_rows(placed(found.point))
        self.guesses = [x, *map(placed, inner.guesses)]
        if check.infeasibility(self.declared, x) <= check.ROUNDING:
            return found._replace(point=x)
        return self._best_guess(found.gap)

    def _length(self, move: Array) -> float:
        return mx.largest(self.weights * move)

    def _distance(self, x: Array) -> float:
        return float(np.linalg.norm(self.weights * (x - self.target)))

    def _on_all_rows(self, x: Array) -> Array:
        """The point with the rounding shared among all equations, the dependent ones too."""
        linear = self.parts.linear.program(self.declared)
        with suppress(SolverError, InfeasibleError):
            if check.infeasibility(linear, x) > check.ROUNDING:
                return feasible_point(linear, x, self.solver).x
        return x

    def _with_light_entries(self, x: Array) -> Array:
        """The point with those entries at their best too that weigh too little for the check.

        The dual active-set method finds them, while the curved constraints are held as they are.
        """
        weights = (self.weights * scale(self.program, self.inside).columns)[self.weights > 0]
        if weights.min() > BALANCED * weights.max():  # the check has seen them all
            return x
        curved = (rows for block in self.parts.curved for rows in block.all_rows())
        held = [Block.equations(rows.through(x, rows.rounding(x))) for rows in curved]
        linear = [block for block in self.program.blocks if not block.is_curved]
        with suppress(np.linalg.LinAlgError):
            if found := self._guess(self.program.with_blocks([*linear, *held])):
                other = self._on_all_rows(found[0].x)
                size = self._length(x) + self._length(self.target)
                is_near = self._length(other - x) <= CONTAINS * size
                is_near &= self._distance(other) <= self._distance(x) + check.ROUNDING * size
                if is_near and check.infeasibility(self.declared, other) <= check.ROUNDING:
                    return other
        return x

    def _minimizers(self) -> Iterator[tuple[Array, float]]:
        """Checked minimizers under the constraints or under some of them, each with its error."""
        ways = [self._by_dual_active_set(), self._by_solver()]
        # Cuts close in on a curved constraint more slowly the more unknowns it has.
        is_slow = self.program.is_curved and self.program.width > _FEW
        return itertools.chain(*(ways[::-1] if is_slow else ways))

    def _by_solver(self) -> Iterator[tuple[Array, float]]:
        every = self.program.blocks
        linear = tuple(block for block in every if not block.is_curved)
        # The linear constraints are far easier, and often enough.
        for blocks in (linear, every)[len(linear) == len(every) :]:
            program = self._with_distance(blocks)
            search = Search(program, self.solver, self.inside, feasible=True, stays_near=True)
            solution = next((s for each in search.attempts() for s in search.solutions(each)), None)
            self.guesses += [guess.point for guess in search.failure.guesses]
            if solution is not None:
                self.guesses.append(solution.point)
                yield solution.point, self._error(solution)

    def _error(self, solution: Solution) -> float:
        """That of a minimizer, with what it would gain along a direction that passed for flat."""
        null = mx.chopped(solution.null, np.array(NULL_SLOPE * mx.largest(solution.null)))
        null = self.weights * solution.scaling.columns * null
        gain = abs(null @ (self.weights * (solution.point - self.target)))
        error = self._length(np.abs(solution.anchor.errors).max(axis=1))
        return max(error, float(gain / (np.linalg.norm(null) or 1.0)))

    def _guess(self, program: Program) -> tuple[Guess, Scaling] | None:
        """The dual active-set method's answer, if it suits the program; and the scaling of the
        program with the distance."""
        if program.width > DENSE:
            return None
        scaling = scale(program, self.inside)
        units, weights = scaling.columns, self.weights * scaling.columns
        lightest, heaviest = weights[weights > 0].min(), weights.max()
        if program.width > SMALL and lightest > FEASIBILITY * heaviest:
            return None
        weights = np.where(weights > 0, weights, lightest / RANGE) / heaviest
        x, ys, held = nearest_guess(scaling.apply(program), self.target / units, weights)
        cost = 2 * heaviest**2
        scaling = Scaling(units, (*scaling.rows, np.full(1, cost)), cost)
        ys, held = scaling.multipliers([*ys, np.ones(1)]), [*(held or ()), np.zeros(1, dtype=bool)]
        return Guess(units * x, ys, held), scaling

    def _by_dual_active_set(self) -> Iterator[tuple[Array, float]]:
        with suppress(np.linalg.LinAlgError, InfeasibleError):
            if (found := self._guess(self.program)) is None:
                return
            (x, ys, _), scaling = found
            ready = self._with_distance(self.program.blocks)
            # The check is relative, and huge multipliers would let any point pass it.
            distance = self._distance(x)
            size = distance + self._length(self.target) + self._length(scaling.columns)
            is_sharp = check.cost_noise(ready, x, ys) <= POINT_ERROR * distance * size
            if is_sharp and certify(ready, Optimality(x, ys)).holds:
                yield x, 0.0
                return
            self.guesses.append(x)
            if (better := refined_from(ready, found[0], 25, scaling)) is not None:
                # The guess takes for 0 what cancels, so rounding cannot have misled it alike.
                yield better.point, min(self._error(better), self._length(better.point - x))
