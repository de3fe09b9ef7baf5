"""A point that meets linear constraints, or a certificate that none does."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates import check
from icl_opt.certificates.records import Emptiness
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.state import Guess
from icl_opt.certificates.verdict import UNPROVED, refuse_if_proved
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge, is_positive
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows
from icl_opt.program import Block, Constraints, Program, plain_sum
from icl_opt.solvers.engines.backend import by_cvxpy, candidates
from icl_opt.solvers.engines.dual_active_set import SMALL, nearest_guess
from icl_opt.solvers.engines.least_distance import least_distance
from icl_opt.solvers.one_minimizer import refined_from, solve
from icl_opt.solvers.reductions.scaling import RANGE, is_far, is_large_and_sparse, scale
from icl_opt.tolerances import FAR_OUT, FEASIBILITY, NONZERO, SUBLEVEL


def feasible_point(linear: Program, start: Array | None, solver: str | None) -> Anchor:
    """A point that meets linear constraints to rounding; else `InfeasibleError`."""
    near = start = np.zeros(linear.width) if start is None else start
    if not linear.blocks:
        return Anchor(start, np.zeros((len(start), 1)))
    equations, solution = linear.equalities, None
    if equations.blocks:
        solution = refined_from(equations, start, 6)
        near = start if solution is None else solution.point
        # Far from the data, rounding hides that the equations contradict each other.
        if solution is None or is_far(equations, near, FAR_OUT**2, solution.scaling):
            _refuse_if_inconsistent(equations)
    if len(equations.blocks) == len(linear.blocks):
        return (solution or solve(linear, solver, start)).anchor
    if (solution or not equations.blocks) and (solution := _nearest_feasible(linear, near)):
        return solution.anchor
    relaxed = solve(with_margin(linear, start), solver, np.append(start, 0.0))
    refuse_if_empty(linear, relaxed)
    if relaxed.point[-1] <= max(relaxed.cost_noise, FEASIBILITY):
        solution = refined_from(linear, relaxed.point[:-1], 50)
        if not _hides_gap(linear, near, far := (solution or solve(linear, solver, start)).anchor):
            return far
    raise SolverError(UNPROVED)


def _hides_gap(linear: Program, near: Array, far: Anchor) -> bool:
    """Whether a point may meet the inequalities only by lying so far out that the error which the
    equations leave in it is comparable to the most by which a near point misses them."""
    rows, equations = Constraints.of(linear).inequalities, linear.equalities
    if equations.blocks and (free := refined_from(equations, far.x, 0)):
        far = free.anchor
    units = mx.nonzero(rows.terms(scale(linear).columns))
    gaps = np.maximum(rows.at(near), 0) / units
    noise = mx.largest((far.noise(rows) / units)[gaps > FEASIBILITY])
    return bool(noise and not is_positive(gaps.max(), noise))


def central_guess(program: Program, start: Array | None) -> Array | None:
    """A point near the middle of large sparse constraints; or else `start`.

    With no cost, an interior-point method ends inside the set. From a vertex, the way there would
    take many pivots for each row.
    """
    rules = program.rules.expanded()
    if not is_large_and_sparse(rules) or all(block.is_equality for block in rules.blocks):
        return start
    if start is not None and check.infeasibility(rules, start) <= check.ROUNDING:
        return start
    found = by_cvxpy(rules, candidates(None)[0], SUBLEVEL)
    return start if found is None else found.x


def seems_empty(linear: Program, start: Array) -> bool:
    """Whether a quick guess finds that linear constraints have no point, which proves nothing."""
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        scaling = scale(linear := linear.expanded())
        units = scaling.columns
        return least_distance(scaling.apply(linear), start / units, np.ones(len(units))) is None
    return False


def _nearest_feasible(linear: Program, start: Array) -> Solution | None:
    """A feasible point near `start`, where a solver would give a vertex that may be far away."""
    linear, guess = linear.expanded(), Guess.at(linear, start)
    scaling = scale(linear)
    if linear.width <= SMALL and check.infeasibility(linear, start) > check.ROUNDING:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            units = scaling.columns
            x, _, held = nearest_guess(scaling.apply(linear), start / units, np.ones(len(units)))
            guess = Guess(units * x, guess.ys, held)
    solution = refined_from(linear, guess, 6, scaling)
    # Far enough away, rows that contradict each other are met to rounding.
    reach = RANGE * max(mx.largest(start / scaling.columns), 1.0)
    return solution if solution is not None and mx.largest(solution.x) <= reach else None


def _refuse_if_inconsistent(program: Program) -> None:
    """An equation that the others imply with another value has a Farkas certificate: its
    multipliers, when it is taken as a cost over them."""
    parts = Constraints.of(program.expanded())
    rows, few = parts.equations, Block.equations(parts.independent(Judge()).equations)
    part = program.with_blocks([few])
    if (met := refined_from(part, np.zeros(program.width), 0)) is None:
        return
    worst = rows.take(mx.ratios(rows.at(met.point), rows.rounding(met.point)).argsort()[-1:])
    signs = np.sign(worst.at(met.point))
    cost = Block(Kink.linear(), worst.mapped(Pick(1, None, signs)))
    part = program.with_blocks([few, cost])
    if (found := refined_from(part, met.point, 0)) is not None:
        ys = [*found.multipliers[:-1], signs]
        part = program.with_blocks([few, Block.equations(worst)])
        refuse_if_proved(program, Emptiness(part, found.point, ys))


def with_margin(program: Program, center: Array, least: Sequence[Array] = ()) -> Program:
    """Minimize s ≥ −1, a last unknown by which each inequality and cone is loosened.

    Args:
        least: For each block, the least unit in which its rows are loosened.
    """
    program = program.expanded()
    width, units = program.width + 1, scale(program, center).rows
    units = tuple(map(np.maximum, units, least)) if least else units
    wide = program.placed(np.arange(program.width), program.size, program.extra + 1)
    blocks = []
    for block, unit in zip(wide.blocks, units, strict=True):
        if not block.is_equality:
            rows, inward = block.rows, (unit * block.atom.inward(len(unit)))[:, None]
            column = mx.spread_columns(inward, np.array([width - 1]), width)
            magnitude = None if rows.magnitude is None else mx.add(rows.magnitude, abs(column))
            block = replace(
                block, rows=replace(rows, main=mx.add(rows.main, column), magnitude=magnitude)
            )
        blocks.append(block)
    last = np.eye(1, width, width - 1)
    floor = Block.inequalities(Rows.declared(-last, -np.ones(1)))
    return wide.with_blocks([*blocks, floor, plain_sum(width, linear=last[0])])


def refuse_if_empty(program: Program, relaxed: Solution) -> None:
    """The multipliers of a positive margin are a Farkas certificate."""
    ys = relaxed.multipliers[: len(program.blocks)]
    certificate = Emptiness(program, relaxed.point[:-1], ys)
    refuse_if_proved(program, certificate, binding_rows(program, relaxed))


def binding_rows(program: Program, relaxed: Solution) -> Array:
    """The origins of the rows that have a multiplier in the program `with_margin`."""
    found = zip(program.blocks, relaxed.ys, relaxed.y_noise, strict=False)
    return np.vstack([b.rows.origins()[np.abs(y) > NONZERO * noise] for b, y, noise in found])
