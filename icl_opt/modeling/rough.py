"""A minimizer at a solver's accuracy and speed, for `exact=False`.

CVXPY solves the program as it was declared, and its answer is checked on the conic form. One that
fails is found again in the usual way.
"""

from __future__ import annotations

import math

import cvxpy as cp
import numpy as np

from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.checked_solve import Level, scalar
from icl_opt.modeling.sets.constraint_system import ConstraintSystem
from icl_opt.modeling.sets.sublevel import SublevelSet
from icl_opt.modeling.solving import Minimum
from icl_opt.modeling.space import values_kept
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.solvers.engines import backend
from icl_opt.solvers.engines.heads.head import suits
from icl_opt.tolerances import FEASIBILITY, SUBLEVEL

REASON = "it was solved with exact=False"


def rough_minimum(
    current: ConvexSet, task: Task, slack: float = 0.0, share: float = 0.0
) -> Minimum | None:
    """The points of a set whose loss is at most `slack + share·|least|` above a solver's least;
    `None` if the usual way is as quick, or the solver's answer does not pass."""
    solvers = backend.conic(current.solver)
    if current.solver not in (None, *solvers) or _is_quick(current, task):
        return None
    space, rules = current.space, [trees.rebuild(rule, rule.args) for rule in task.constraints]
    variables = [*space.variables, *task.local]
    # A variable that nothing mentions needs a value too.
    used = {variable.id for variable in declaration_of(task).variables}
    idle = [0 * cp.sum(variable) for variable in space.variables if variable.id not in used]
    outer = [] if current.is_whole_space else current.constraints()
    problem = cp.Problem(cp.Minimize(sum(idle, task.loss)), [*rules, *outer])
    with values_kept(variables):
        status, answer = backend.solve_conic(problem, solvers[0], SUBLEVEL, FEASIBILITY)
        if status not in backend.SOLVED or answer is None:
            return None
        values = {v.id: trees.as_array(v.value) for v in variables if v.value is not None}
    residual, value = answer.unscaled_residual(), scalar(task.loss, values)
    if not (residual <= FEASIBILITY and math.isfinite(value)):
        return None
    level = Level(task.loss, value + slack + share * abs(value), answer.cost_terms or 1.0)
    own = (*outer, *task.constraints, *attribute_constraints(space.variables))
    body = ConstraintSystem(space, None, own, (level,), residual)
    point = np.concatenate([values[variable.id].ravel() for variable in space.variables])
    solutions = SublevelSet.cut_from(current, body, [value], [REASON], point)
    return Minimum(solutions, value, None, [_duals(rule) for rule in rules])


def _is_quick(current: ConvexSet, task: Task) -> bool:
    """Whether the task is smooth, or a large head. Newton's method then beats a conic solver."""
    if current.is_point:
        return True
    if any(variable.num_attributes for variable in current.space.variables):
        return False
    if not current.is_affine or any(
        rule.size > 1 or rule.args[0].is_affine() for rule in task.constraints
    ):
        return False
    program = declaration_of(task).cheapest.program
    return program is not None and (program.is_smooth or suits(program))


def _duals(rule: cp.Constraint) -> list[Array] | None:
    values = [variable.value for variable in rule.dual_variables]
    return None if any(value is None for value in values) else list(map(trees.as_array, values))


def as_rough(solutions: ConvexSet) -> ConvexSet:
    """The set, which says that it is not exact however it was found."""
    return solutions.restated(solutions.values, [REASON], solutions.known)
