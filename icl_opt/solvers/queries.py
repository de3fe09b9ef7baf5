"""Questions about a region: its nearest point, its extent, and its form in CVXPY."""

from __future__ import annotations

from dataclasses import replace

import cvxpy as cp
import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.errors import NoMinimizerError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.chart import Chart, agree, make_chart, prune
from icl_opt.solvers.interior import is_inside
from icl_opt.solvers.locate import locate, search
from icl_opt.solvers.model import make_model
from icl_opt.solvers.newton import Guess
from icl_opt.solvers.program import Program, Term, plain_sum
from icl_opt.solvers.region import Region
from icl_opt.solvers.units import Units
from icl_opt.tolerances import EPS


def seen_chart(region: Region) -> Chart:
    """The free directions that the region's constraints see."""
    return make_chart(region.program, region.flat, Judge())


def satisfies(program: Program, point: Array) -> bool:
    """Whether the point plainly meets the constraints, with no extra coordinates to choose."""
    return not program.extra and all(
        np.all(block.atom.margin(block.at(point)) >= 0) for block in program.constraints
    )


def nearest(region: Region, chart: Chart, point: Array, solver: str | None) -> Array:
    """The point of the region nearest to `point`, which lies on its flat."""
    if not chart.rank:
        return point
    rows = Rows(chart.directions, -(chart.directions @ point))
    distance = plain_sum(len(point), Term(SQUARE, rows, np.ones((1, len(rows)))))
    program = region.program.with_blocks([*region.program.blocks, distance])
    upright = chart.directions.T if mx.is_dense(chart.axes) else mx.sparse(chart.directions.T)
    try:
        solution = locate(make_model(program, replace(chart, axes=upright)), solver)
    except SolverError:
        solution = locate(make_model(program, chart), solver)
    offset = point - chart.center
    unseen = offset - chart.directions.T @ (chart.directions @ offset)
    return solution.model.point(solution.x)[0] + (unseen if chart.rank < region.flat.dim else 0.0)


def tidied(region: Region, point: Array) -> Array:
    """The point with 0 for what is only rounding, since −1e-17 is outside the domain of a root."""
    tiny = np.abs(point) <= 10 * EPS * mx.largest(point)
    if region.is_affine and tiny.any():  # an unknown in small units is tiny, and no rounding
        tiny &= np.abs(point) <= 10 * mx.rms(region.flat.drift.reshape(len(point), -1))
    elif tiny.any():
        sizes = np.abs(point) * Units.of(region.program, region.flat.units).main
        tiny &= sizes <= 10 * EPS * sizes.max()
    return np.where(tiny, 0.0, point)


def inner_point(region: Region, chart: Chart, solver: str | None) -> Array | None:
    """A point of the region's relative interior; `None` if no solver finds one."""
    model, found = make_model(region.program, chart), []

    def enough(guess: Guess) -> bool:
        found.append(guess.x[:-1])
        return guess.x[-1] < -0.5

    try:
        solution = search(model.with_margin(), solver, enough)
    except SolverError:
        return None
    x = found[-1] if solution is None else solution.x[:-1]
    return model.point(x)[0] if is_inside(model, x) else None


def varies(region: Region, rows: Rows, judge: Judge) -> Array:
    """Which of `rows` are not constant on the region."""
    flat = region.flat
    if flat.columns == rows.columns:
        return np.repeat(flat.moves(rows.main, 1.0, judge), rows.columns)
    parts = [rows.matrix[:, column :: flat.columns] for column in range(flat.columns)]
    return np.any([flat.moves(part, 1.0, judge) for part in parts], axis=0)


def least_value(region: Region, program: Program, solver: str | None) -> float:
    """The infimum over the region of a program whose constraints leave an interior."""
    judge = Judge()
    joined, flat = agree(region.program.joined(program), region.flat)
    joined = prune(joined, flat, judge).trimmed()
    try:
        solution = locate(make_model(joined, make_chart(joined, flat, judge)), solver)
    except NoMinimizerError as error:
        return error.infimum
    return program.value(solution.model.cost(solution.x))


def as_constraints(region: Region, w: cp.Expression) -> list[cp.Constraint]:
    """The region as constraints on the vector `w`, perhaps with variables of their own."""
    flat, constraints = region.flat, []
    matrix = cp.reshape(w, flat.origin.shape, order="C")
    if not flat.dim:
        constraints.append(w == flat.point)
    elif 2 * flat.dim < flat.size:
        free = flat.basis.free(flat.units)
        weights = cp.Variable((len(free), flat.columns))
        constraints.append(matrix == flat.origin + free.T @ weights)
    elif not flat.is_whole:
        fixed = flat.basis.fixed(flat.units)
        constraints.append(fixed @ matrix == fixed @ flat.origin)
    extra = cp.Variable(region.program.extra) if region.program.extra else None
    for block in region.program.blocks:
        constraints += block.atom.declare(block.expression(w, extra)).constraints
    return constraints
