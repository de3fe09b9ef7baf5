"""CVXPY constraints with bounds on losses, and minimizing over them by a solver."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError, no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.rescale import Scales
from icl_opt.modeling.sets.checked_solve import Level, ScaledProblem, scalar
from icl_opt.modeling.space import Space, values_kept
from icl_opt.tolerances import FEASIBILITY, SUBLEVEL


class Enclosure(Protocol):
    """What a system needs of the exact set that it lies in."""

    body: Any

    @property
    def body_nbytes(self) -> int: ...

    def constraints(self) -> list[cp.Constraint]: ...

    def renamed(self, space: Space) -> Enclosure: ...


class Answer(NamedTuple):
    """A checked point, the objective's value there, and how much the objective varies nearby."""

    point: Array
    value: float
    unit: float
    residual: float


@dataclass(frozen=True)
class ConstraintSystem:
    """The points of the exact set `within` that meet `constraints`, and `levels` to a tolerance."""

    space: Space
    within: Enclosure | None = None
    constraints: tuple[cp.Constraint, ...] = ()
    levels: tuple[Level, ...] = ()
    residual: float = 0.0

    @property
    def nbytes(self) -> int:
        data = [node.value for node in trees.walk(self._roots()) if isinstance(node, cp.Constant)]
        held = sum(mx.nbytes(mx.sparse(v) if hasattr(v, "nnz") else np.asarray(v)) for v in data)
        return held + (0 if self.within is None else self.within.body_nbytes)

    def all_constraints(self, slack: float = SUBLEVEL) -> list[cp.Constraint]:
        exact = [] if self.within is None else self.within.constraints()
        return [*exact, *self.constraints, *(level.constraint(slack) for level in self.levels)]

    def renamed(self, space: Space, replacements: dict[int, cp.Variable]) -> ConstraintSystem:
        """The same set over `space`, with other variables in place of those with these ids."""
        roots = trees.substitute(self._roots(), replacements)
        count = len(self.constraints)
        levels = [
            old._replace(expression=new)
            for old, new in zip(self.levels, roots[count:], strict=True)
        ]
        within = None if self.within is None else self.within.renamed(space)
        return ConstraintSystem(space, within, tuple(roots[:count]), tuple(levels), self.residual)

    def detached(self) -> ConstraintSystem:
        """The same set with new extra variables, so that it shares none with another."""
        extra = [v for v in trees.variables_in(self._roots()) if v.id not in self.space.offsets]
        return self.renamed(self.space, {v.id: cp.Variable(v.shape, **v.attributes) for v in extra})

    def _roots(self) -> list[cp.Expression | cp.Constraint]:
        return [*self.constraints, *(level.expression for level in self.levels)]

    def minimizers(
        self, objective: cp.Expression, constraints: Sequence[cp.Constraint], solver: str | None
    ) -> tuple[ConstraintSystem, Answer]:
        """The sublevel set of the least value, and a point of it."""
        answer = self.solve(objective, constraints, solver)
        level = Level(objective, answer.value, answer.unit)
        result = replace(self, constraints=(*self.constraints, *constraints))
        start = Scales([objective, *constraints]).variation(objective, {})
        if result.runs_away(level._replace(unit=max(start, answer.unit)), solver):
            raise _no_minimizer_nearby(
                answer.value if abs(answer.value) > FEASIBILITY * start else 0.0
            )
        residual = max(self.residual, answer.residual)
        return replace(result, levels=(*self.levels, level), residual=residual), answer

    def infimum(
        self, objective: cp.Expression, constraints: Sequence[cp.Constraint], solver: str | None
    ) -> float:
        try:
            return self.solve(objective, constraints, solver).value
        except NoMinimizerError as error:
            return error.infimum

    def nearest(self, point: Array, solver: str | None) -> Array:
        return self.solve(cp.norm(self.space.vector() - point), (), solver).point

    def solve(
        self, objective: cp.Expression, constraints: Sequence[cp.Constraint], solver: str | None
    ) -> Answer:
        """Minimize by each solver in turn, with more slack each time, until an answer checks."""
        hard = [*replace(self, levels=()).all_constraints(), *constraints]
        losses = [objective, *(level.expression for level in self.levels)]
        scales = Scales([*losses, *hard], self.space.variables)
        scaled, fresh = scales.posed([*losses, *hard])
        levels = [v._replace(expression=e) for v, e in zip(self.levels, scaled[1:], strict=False)]
        unit = scales.variation(objective, {})
        problem = ScaledProblem(
            scaled[0] / unit, scaled[len(losses) :], levels, list(fresh.values()), solver
        )
        try:
            with values_kept(scales.variables):
                value, found, residual = problem.minimum(may_be_empty=bool(constraints))
        except NoMinimizerError as error:
            raise _no_minimizer_nearby(error.infimum * unit) from None
        values = {key: scales.sizes[key] * x for key, x in zip(fresh, found, strict=True)}
        if any(_misses(rule, scales, values) for rule in self.constraints):
            raise SolverError(
                "no solver's answer met the constraints. Move the origin near to the solution, or "
                "bound a norm in place of its square."
            )
        point = np.concatenate([np.ravel(values[v.id]) for v in self.space.variables])
        there = scalar(objective, values)  # not finite if rounding left the objective's domain
        value = there if math.isfinite(there) else value * unit
        return Answer(point, value, scales.variation(objective, values), residual)

    def runs_away(self, level: Level, solver: str | None) -> bool:
        """Whether the least point of a sublevel set keeps moving out as the level comes down.

        Near a minimizer its moves shrink with the slack. Along an asymptote they do not.
        """
        sizes = []
        for slack in (1e-2, 1e-3, 1e-4, 1e-5, 1e-6):
            lowered = level._replace(bound=level.bound + slack * level.unit)
            try:
                point = replace(self, levels=(*self.levels, lowered)).nearest(
                    np.zeros(self.space.size), solver
                )
            except (SolverError, InfeasibleError):
                break
            sizes.append(float(np.linalg.norm(point)))
            steps = np.diff(sizes)
            if len(steps) > 1 and not (
                steps[-1] > 0.8 * steps[-2] and steps[-1] > 0.03 * sizes[-1]
            ):
                return False
        return len(sizes) > 2


def _misses(rule: cp.Constraint, scales: Scales, values: dict[int, Array]) -> bool:
    """Whether an inequality fails as declared, by more than a small move of the point explains.

    The scaled form can hide that: with a tolerance of ε, x² ≤ 0 admits |x| up to √ε.
    """
    if "Inequality" not in trees.kinds(rule):
        return False

    def at(expression: cp.Expression, point: dict[int, Array]) -> Array:
        return trees.as_array(trees.evaluate(expression, point))

    excess, sides = at(rule.expr, values), (mx.largest(at(side, values)) for side in rule.args)
    allowed = FEASIBILITY * max(1.0, *sides)
    if not np.any(excess > allowed):
        return False
    share = 10 * FEASIBILITY
    nearby = (scales.nearby(values, share, seed) for seed in range(8))
    moved = [at(rule.expr, point) for point in nearby]
    with np.errstate(invalid="ignore"):
        return bool(np.any(excess > allowed + np.abs(np.array(moved) - excess).max(axis=0)))


def _no_minimizer_nearby(infimum: float) -> NoMinimizerError:
    """The error, with the caveat that no direction of escape was checked."""
    caveat = "(A solver judged this; a minimizer 1e4 times further out than the data looks alike.)"
    return NoMinimizerError(f"{no_minimizer(infimum)} {caveat}", infimum)
