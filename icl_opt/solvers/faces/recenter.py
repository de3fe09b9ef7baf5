"""Another minimizer with the same multipliers, at which the face can be read more sharply.

All minimizers pass the check. But values that are summed from large terms have lost their digits,
and a face or a least value that is read from them keeps that loss.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Norm, SecondOrder
from icl_opt.certificates import check
from icl_opt.certificates.rays import doubtful_cones
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess
from icl_opt.certificates.units import Scaling
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Constraints, Program
from icl_opt.solvers.faces.projection import Projection
from icl_opt.solvers.faces.tidy import face_of
from icl_opt.solvers.one_minimizer import refined_from
from icl_opt.solvers.reductions.scaling import is_far
from icl_opt.tolerances import BALANCED, CONFLICT, EPS, FACE_ERROR, FAR_OUT, POINT_ERROR


def recentered(solution: Solution, scaling: Scaling, solver: str | None) -> Solution | None:
    """The solution of a program, or another with less cancellation.

    The result is `None` if the point or the multipliers are so large that rounding hides the least
    value. `scaling` is the program's own, around the origin.
    """
    if (program := solution.posed).is_smooth and solution.is_unique:
        return solution
    with suppress(SolverError, InfeasibleError):
        # A polyhedral face is read without arithmetic, and so needs fewer digits.
        if is_far(program, solution.point, FAR_OUT ** (1 + program.is_linear), scaling):
            solution = _nearer(program, solution, scaling.columns, solver)
        if _shortest_ray(solution) < BALANCED:
            solution = _outward(program, solution, solver)
    noise, size = solution.cost_noise, max(scaling.cost, abs(solution.cost))
    if CONFLICT * noise > size:
        return None
    return replace(solution, is_far=True) if noise > POINT_ERROR * size else solution


def _nearer(program: Program, far: Solution, units: Array, solver: str | None) -> Solution:
    """The minimizer nearest to the origin, if its rows have much smaller terms; or else `far`.

    That is marked `is_far` if there seems to be such a minimizer, and none can be confirmed.
    Far out, rounding can hide that the rows of a face disagree.
    """
    x, (face, anchor) = far.point, face_of(far, Judge())
    weights = np.append(1 / units, np.zeros(face.width - len(x)))
    target = np.append(np.zeros(len(x)), anchor.x[len(x) :])
    projection = Projection(face, anchor.x, target, weights, solver)
    point, is_nearest, _ = projection.nearest()
    for near in [point] if is_nearest else [point, *projection.guesses]:
        near = near[: len(x)]
        if np.any(_terms(far.program, near) < _terms(far.program, x) / np.sqrt(FAR_OUT)):
            return _moved(program, far, near) or replace(far, is_far=not is_nearest)
    return far


def _shortest_ray(solution: Solution) -> float:
    """The least distance from its apex, as a share of its terms, of a cone or a norm that is held
    on a ray. The direction of that ray has lost as many digits; at the apex, perhaps all."""
    if doubtful_cones(solution, FACE_ERROR).counts[0] and solution.is_ill_conditioned:
        return 0.0
    shares = [np.ones(1)]
    for index, block in enumerate(solution.scaled.blocks):
        y = solution.guide(index)
        groups = [
            (t.rows, t.atom.width, t.pull(y)) for t in block.terms if isinstance(t.atom, Norm)
        ]
        if isinstance(block.atom, SecondOrder):
            groups.append((block.rows, block.atom.width, y[:: block.atom.width]))
        for rows, width, loads in groups:
            pair = np.abs(rows.at(solution.x)), rows.rounding(solution.x) / EPS
            share = mx.ratios(*(mx.group_maxima(values, width) for values in pair))
            shares.append(share[(loads != 0) & (share > check.ROUNDING)])
    return float(np.concatenate(shares).min())


def _outward(program: Program, solution: Solution, solver: str | None) -> Solution:
    """A minimizer much further along its rays, if there is one. As far as the point is from the
    origin, they lose no digits."""
    face, anchor = face_of(solution, Judge())
    free = NullSpace(Constraints.of(face).equations, Judge()).unfixed
    if not len(free := free[free >= program.width]):
        return solution
    target = anchor.x.copy()
    target[free] = max(mx.largest(solution.x), 1.0)
    units = np.append(solution.scaling.columns, np.ones(face.width - program.width))
    x = Projection(face, anchor.x, target, 1 / units, solver).nearest().point
    found = _moved(program, solution, x[: program.width]) or solution
    is_longer = _shortest_ray(found) > FAR_OUT * _shortest_ray(solution)
    return (
        found if is_longer or found.is_ill_conditioned < solution.is_ill_conditioned else solution
    )


def _moved(program: Program, solution: Solution, x: Array) -> Solution | None:
    ys = solution.multipliers[: len(program.blocks)]
    found = refined_from(program, Guess(x, ys), 25)
    return found if found and found.is_ill_conditioned <= solution.is_ill_conditioned else None


def _terms(program: Program, x: Array) -> Array:
    return np.concatenate([rows.terms(x) + np.abs(rows.shift) for rows in program.all_rows()])
