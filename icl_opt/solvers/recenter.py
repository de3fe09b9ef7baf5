"""A minimizer near the origin, in place of one that a solver found far along the face.

Both pass the check. But values that are summed from large terms have lost their digits, and a face
or a least value that is read from them keeps that loss.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.attempts import refined_from
from icl_opt.solvers.faces import conditions
from icl_opt.solvers.projection import Projection
from icl_opt.solvers.scaling import Scaling
from icl_opt.solvers.solution import Solution
from icl_opt.solvers.state import Guess
from icl_opt.tolerances import FAR_OUT, POINT_ERROR


def recentered(
    program: Program, solver: str | None, solution: Solution, scaling: Scaling
) -> Solution | None:
    """The solution of a program, or another with the same multipliers and less cancellation.

    The result is `None` if the point or the multipliers are so large that rounding hides the least value. `scaling` is the program's own, around the origin.
    """
    x = solution.point
    is_unique = program.is_smooth and len(solution.basis) == len(x) and not solution.null.any()
    if is_unique:
        return solution
    if mx.largest(x / scaling.columns) > FAR_OUT and _cancels(solution.program, x):
        with suppress(SolverError, InfeasibleError):
            solution = _nearer(program, solution, scaling.columns, solver) or solution
    is_lost = solution.cost_noise > POINT_ERROR * max(scaling.cost, abs(solution.cost))
    return None if is_lost else solution


def _nearer(program: Program, far: Solution, units: Array, solver: str | None) -> Solution | None:
    x, (face, anchor) = far.point, conditions(far, Judge())
    weights = np.append(1 / units, np.zeros(face.width - len(x)))
    target = np.append(np.zeros(len(x)), anchor.x[len(x) :])
    near = Projection(face, anchor.x, target, weights, solver).nearest().point[: len(x)]
    if np.all(_terms(far.program, near) >= _terms(far.program, x) / np.sqrt(FAR_OUT)):
        return None
    ys = far.scaling.multipliers(far.ys)[: len(program.blocks)]
    found = refined_from(program, Guess(near, ys), 25)
    return found if found and found.is_ill_conditioned <= far.is_ill_conditioned else None


def _terms(program: Program, x: Array) -> Array:
    return np.concatenate([rows.terms(x) + np.abs(rows.shift) for rows in program.all_rows()])


def _cancels(program: Program, x: Array) -> bool:
    return any(
        np.any(rows.terms(x) > FAR_OUT * (np.abs(rows.shift) + np.abs(rows.at(x))))
        for rows in program.all_rows()
    )
