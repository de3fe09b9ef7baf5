"""Another minimizer with the same multipliers, at which the face can be read more sharply.

All minimizers pass the check. But values that are summed from large terms have lost their digits,
and a face or a least value that is read from them keeps that loss.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.face import conditions
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.faces.projection import Projection
from icl_opt.solvers.one_minimizer import refined_from
from icl_opt.solvers.reductions.scaling import Scaling, is_far
from icl_opt.tolerances import CONFLICT, EPS, FAR_OUT, POINT_ERROR


def recentered(
    program: Program, solver: str | None, solution: Solution, scaling: Scaling
) -> Solution | None:
    """The solution of a program, or another with less cancellation.

    The result is `None` if the point or the multipliers are so large that rounding hides the least
    value. `scaling` is the program's own, around the origin.
    """
    if program.is_smooth and solution.is_unique:
        return solution
    with suppress(SolverError, InfeasibleError):
        # A polyhedral face is read without arithmetic, and so has more digits to spare.
        if is_far(program, solution.point, FAR_OUT ** (1 + program.is_linear), scaling):
            solution = _nearer(program, solution, scaling.columns, solver)
        if max(_shortness(solution), solution.blur / EPS) > FAR_OUT**2:
            solution = _along_rays(program, solution, solver) or solution
    noise, size = solution.cost_noise, max(scaling.cost, abs(solution.cost))
    if CONFLICT * noise > size:
        return None
    return replace(solution, is_blurred=True) if noise > POINT_ERROR * size else solution


def _nearer(program: Program, far: Solution, units: Array, solver: str | None) -> Solution:
    """The minimizer nearest to the origin, if its rows have much smaller terms; or else `far`.

    That counts as blurred if there seems to be such a minimizer, and none can be confirmed.
    Far out, rounding can hide that the rows of a face disagree.
    """
    x, (face, anchor) = far.point, conditions(far, Judge())
    weights = np.append(1 / units, np.zeros(face.width - len(x)))
    target = np.append(np.zeros(len(x)), anchor.x[len(x) :])
    projection = Projection(face, anchor.x, target, weights, solver)
    point, is_nearest, _ = projection.nearest()
    for near in [point] if is_nearest else [point, *projection.guesses]:
        near = near[: len(x)]
        if np.any(_terms(far.program, near) < _terms(far.program, x) / np.sqrt(FAR_OUT)):
            return _moved(program, far, near) or replace(far, is_blurred=not is_nearest)
    return far


def _along_rays(program: Program, short: Solution, solver: str | None) -> Solution | None:
    """A minimizer as far from each cone's apex as the apex is from the origin, or as it can be.

    Rounding turns a ray by the noise in its argument over that argument's length. At the apex,
    only the multiplier shows its direction.
    """
    width, (face, anchor) = len(short.x), conditions(short, Judge())
    own = np.arange(face.width) >= width
    if not own.any():
        return None
    cones = (block for block in short.scaled.blocks if block.atom.curved)
    reach = max((mx.largest(check.argument_terms(block, short.x)) for block in cones), default=0.0)
    stretch, lengths = _shortness(short), np.abs(anchor.x)
    # A ray that is long already stays so: further out, the other rows would lose digits.
    longest = np.maximum(reach, lengths)
    far = np.clip(stretch * anchor.x, -longest, longest) if stretch > FAR_OUT**2 else reach
    target = np.where(own, far, anchor.x)
    projection = Projection(face, anchor.x, target, 1.0 * own, solver)
    if not own[projection.hull.unfixed].any():
        return None
    x = projection.nearest().point
    if np.all((np.abs(x) <= FAR_OUT * (lengths + mx.rms(anchor.errors) + EPS * reach))[own]):
        return None
    found = _moved(program, short, x[:width])
    return found if found and found.blur < short.blur else None


def _moved(program: Program, solution: Solution, x: Array) -> Solution | None:
    ys = solution.scaling.multipliers(solution.ys)[: len(program.blocks)]
    found = refined_from(program, Guess(x, ys), 25)
    return found if found and found.is_ill_conditioned <= solution.is_ill_conditioned else None


def _terms(program: Program, x: Array) -> Array:
    return np.concatenate([rows.terms(x) + np.abs(rows.shift) for rows in program.all_rows()])


def _shortness(solution: Solution) -> float:
    """How many times shorter than its terms the argument of a cone with a multiplier is."""
    most = 0.0
    for index, block in enumerate(solution.scaled.blocks):
        if block.atom.curved and (y := solution.guide(index)).any():
            z, terms = check.argument(block, solution.x)
            sizes = mx.by_group(np.abs(z), block.atom.width)
            seen = (sizes > CONFLICT * EPS * terms) & (y != 0)
            most = max(most, mx.largest(terms[seen] / sizes[seen]))
    return most
