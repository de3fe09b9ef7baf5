"""The fallback: sets held as CVXPY constraints, to a solver's tolerance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError, no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.space import Space, values_kept
from icl_opt.solvers import backend
from icl_opt.solvers.queries import as_constraints
from icl_opt.solvers.region import Region
from icl_opt.tolerances import EPS, LOOSE_FEASIBILITY, SUBLEVEL


class Level(NamedTuple):
    """The constraint `expression ≤ bound`, for an expression that varies by about `unit`."""

    expression: cp.Expression
    bound: float
    unit: float

    def constraint(self, slack: float) -> cp.Constraint:
        slack += 100 * EPS * abs(self.bound) / self.unit
        return (self.expression - self.bound) / self.unit <= slack


class Answer(NamedTuple):
    """A checked point, the objective's value there, and how much the objective varies nearby."""

    point: Array
    value: float
    unit: float


@dataclass(frozen=True)
class Loose:
    """The points of `region` that meet `constraints`, and `levels` within a tolerance."""

    space: Space
    region: Region | None = None
    constraints: tuple[cp.Constraint, ...] = ()
    levels: tuple[Level, ...] = ()

    def all_constraints(self, slack: float = SUBLEVEL) -> list[cp.Constraint]:
        exact = [] if self.region is None else as_constraints(self.region, self.space.vector())
        return [*exact, *self.constraints, *(level.constraint(slack) for level in self.levels)]

    def renamed(self, space: Space, replacements: dict[int, cp.Variable]) -> Loose:
        """The same set over `space`, with other variables in place of those with these ids."""
        roots = trees.substitute(self._roots(), replacements)
        count = len(self.constraints)
        levels = [
            old._replace(expression=new)
            for old, new in zip(self.levels, roots[count:], strict=True)
        ]
        return Loose(space, self.region, tuple(roots[:count]), tuple(levels))

    def detached(self) -> Loose:
        """The same set with new extra variables, so that it shares none with another."""
        extra = [v for v in trees.variables_in(self._roots()) if v.id not in self.space.offsets]
        return self.renamed(self.space, {v.id: cp.Variable(v.shape, **v.attributes) for v in extra})

    def _roots(self) -> list[cp.Expression | cp.Constraint]:
        return [*self.constraints, *(level.expression for level in self.levels)]

    def minimizers(
        self, objective: cp.Expression, constraints: Sequence[cp.Constraint], solver: str | None
    ) -> tuple[Loose, Answer]:
        """The sublevel set of the least value, and a point of it."""
        answer = self.solve(objective, constraints, solver)
        level = Level(objective, answer.value, answer.unit)
        result = replace(self, constraints=(*self.constraints, *constraints))
        if result._runs_away(level, solver):
            raise no_minimizer(answer.value if abs(answer.value) > SUBLEVEL * answer.unit else 0.0)
        return replace(result, levels=(*self.levels, level)), answer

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
        variables = trees.variables_in([objective, *constraints, *self._roots()])
        unit, statuses = variation(objective, {}), []
        with values_kept([*variables, *self.space.variables]):
            for name in backend.candidates(solver):
                for slack, accuracy in (
                    (SUBLEVEL, 1e-10),
                    (10 * SUBLEVEL, 1e-8),
                    (LOOSE_FEASIBILITY, 1e-8),
                ):
                    rules = [*self.all_constraints(slack), *constraints]
                    status, answer = self._attempt(objective, unit, rules, name, accuracy)
                    if answer is not None and not 1e-2 < answer.unit / unit < 1e2:
                        answer = (
                            self._attempt(objective, answer.unit, rules, name, accuracy)[1]
                            or answer
                        )
                    if answer is not None:
                        return answer
                    statuses.append(status)
                if statuses[-1] in (cp.INFEASIBLE, cp.UNBOUNDED):
                    break
        if cp.UNBOUNDED in statuses:
            raise no_minimizer(-math.inf)
        if statuses[-1] == cp.INFEASIBLE:
            raise InfeasibleError("no point meets all the constraints.")
        raise SolverError(
            f"no solver's answer passed the check (they said: {', '.join(dict.fromkeys(statuses))}). "
            "Bring the data to a common scale, or install another solver and name it in solver=."
        )

    def _attempt(
        self,
        objective: cp.Expression,
        unit: float,
        rules: list[cp.Constraint],
        solver: str,
        accuracy: float,
    ) -> tuple[str, Answer | None]:
        problem = cp.Problem(cp.Minimize(objective / unit), rules)
        for variable in self.space.variables:
            variable._value = None
        solver = "HIGHS" if solver == "CLARABEL" and accuracy < 1e-9 and problem.is_lp() else solver
        status = backend.solve(problem, solver, accuracy, LOOSE_FEASIBILITY)
        # Only Clarabel's "almost" comes with a stated accuracy.
        if status != cp.OPTIMAL and (status not in backend.SOLVED or solver != "CLARABEL"):
            return status, None
        values = {
            v.id: trees.as_array(v._value) for v in problem.variables() if v._value is not None
        }
        if len(values) < len(problem.variables()):
            return status, None
        value = _value(objective, values)
        reported = float(problem.solution.opt_val) * unit
        if not math.isfinite(value):  # the point is a rounding outside the objective's domain
            value = reported
        spread = variation(objective, values)
        # The solver's bound on the objective must be what the objective really is there.
        if not abs(value - reported) <= 100 * LOOSE_FEASIBILITY * max(spread, unit):
            return "inaccurate", None
        if not all(_holds(rule, values) for rule in rules):
            return "inaccurate", None
        return status, Answer(self.space.read(), value, spread)

    def _runs_away(self, level: Level, solver: str | None) -> bool:
        """Whether the least point of a sublevel set keeps moving out as the level comes down.

        Near a minimizer it settles, by steps that shrink. Towards an asymptote they do not.
        """
        sizes = []
        for slack in (1e-3, 1e-5, 1e-7):
            rules = [level.constraint(slack)]
            try:
                point = self.solve(cp.norm(self.space.vector()), rules, solver).point
            except (SolverError, InfeasibleError):
                return False
            sizes.append(float(np.linalg.norm(point)))
        first, second = np.diff(sizes)
        return bool(second > 0.8 * first and second > 0.05 * sizes[-1] and first > 0)


def _value(expression: cp.Expression, values: dict[int, Array]) -> float:
    return float(trees.as_array(trees.evaluate(expression, values)).max())


def variation(expression: cp.Expression, values: dict[int, Array]) -> float:
    """How much an expression changes near a point: over small moves, and halfway to 0."""
    random, changes = np.random.default_rng(0), []
    variables = trees.variables_in([expression])
    center = {v.id: values.get(v.id, np.zeros(v.shape)) for v in variables}
    # A solver may wander far along a flat direction, so the point's size is no guide above 1.
    radius = max(map(mx.largest, center.values()), default=0.0)
    radius = radius if 1e-4 < radius < 1 else 1.0

    def moved(share: float) -> float:
        point = {}
        for variable in variables:
            step = random.uniform(size=variable.shape)  # positive, to stay in most domains
            if variable.ndim == 2 and variable.shape[0] == variable.shape[1]:
                step = step @ step.T / len(step) + np.eye(len(step))
            point[variable.id] = center[variable.id] + share * radius * step
        return _value(expression, point)

    changes = [abs(moved(0.5) - moved(0.05)) for _ in range(3)]
    usable = [change for change in changes if 0 < change < math.inf]
    halved = {key: value / 2 for key, value in center.items()}
    inward = abs(_value(expression, halved) - _value(expression, center))
    near = float(np.median(usable)) if usable else 0.0
    return max(near, inward if math.isfinite(inward) else 0.0) or 1.0


def _holds(constraint: cp.Constraint, values: dict[int, Array]) -> bool:
    """Whether a constraint holds, to the loose tolerance, at the variables' present values."""
    with np.errstate(all="ignore"):
        try:
            violation = mx.largest(np.asarray(constraint.violation(), dtype=float))
        except (ValueError, NotImplementedError):
            return False
        sizes = [mx.largest(trees.as_array(trees.evaluate(arg, values))) for arg in constraint.args]
    if math.isnan(violation):  # outside an atom's domain, which rounding alone may cause
        domain = [rule for arg in constraint.args for rule in arg.domain]
        return bool(domain) and all(_holds(rule, values) for rule in domain)
    reach = 1e-3 * max(map(mx.largest, values.values()), default=0.0)
    return violation <= LOOSE_FEASIBILITY * max(1.0, reach, *sizes)
