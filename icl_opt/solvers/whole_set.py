"""All minimizers of a program over a region."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.certificates.face import conditions, spanning
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.substitution import lone_columns, substituted
from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError
from icl_opt.geometry.judge import NEARLY_FLAT, Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.engines.heads.head import head_over, suits
from icl_opt.solvers.faces.compression import compressed_solutions
from icl_opt.solvers.faces.feasibility import feasible_point, quick_point
from icl_opt.solvers.faces.interior import folded, forced_zeros, relative_interior
from icl_opt.solvers.faces.sensitivity import is_adrift
from icl_opt.solvers.faces.sublevel import Unchecked, near_optimum, sublevel_set, variation
from icl_opt.solvers.faces.tidy import tidy
from icl_opt.solvers.faces.tops import tops_of
from icl_opt.solvers.infeasibility.recession import interior_or_refute, solve_or_refute
from icl_opt.solvers.one_minimizer import Unrefined
from icl_opt.solvers.plan import is_large_and_sparse
from icl_opt.solvers.reductions.factors import shortened
from icl_opt.solvers.reductions.scaling import is_far, scale, uniform
from icl_opt.solvers.regions import bases
from icl_opt.solvers.regions.duals import duals_of
from icl_opt.solvers.regions.operations import (
    decided,
    outlined,
    region_from,
    start_in,
    suits_outline,
    with_basis,
    with_value,
)
from icl_opt.solvers.regions.origins import declared_keys, keys_in, with_step
from icl_opt.solvers.regions.region import Duals, Optimum, Outline, Region, RowRegion
from icl_opt.solvers.routes import heads, regression
from icl_opt.tolerances import CONFLICT, EPS, FAR_OUT, FEASIBILITY, SUBLEVEL, SURELY_NONZERO


def minimize(
    region: Region, program: Program, solver: str | None, last: bool = True, as_rows: bool = False
) -> Optimum:
    """All minimizers of the program over the region.

    Args:
        last: Whether it is the last of some ranked goals. If not, they may be an `Outline`.
        as_rows: Whether they serve only to cut another region, and so need no basis of their own.
    """
    # A penalty keeps a head's Gram matrix well conditioned. Plain least squares is safer by QR.
    heights = [len(term.rows) for term in program.terms]
    is_penalized = len(heights) > 1 and sum(heights) >= program.size
    if is_penalized and (found := _as_head(region, program, solver)) is not None:
        return found
    if (fit := bases.least_squares(region, program, region)) is not None:
        return fit.optimum
    if not is_penalized and (found := _as_head(region, program, solver)) is not None:
        return found
    if solver is None and (found := regression.minimizers(region, program)) is not None:
        return found if as_rows else with_basis(region, found)
    program = with_step(program, region.steps + 1)
    joined = region.program.joined(_narrowed(region, program).unshared())
    if isinstance(region, Outline) and not region.is_met:
        joined = replace(joined, constrained=True)
    short = shortened(joined)
    found = _minimize(region, short.program, program.doubts, solver, last)
    if short.is_faithful(found.region.inside[: joined.size]):
        return found
    return _minimize(region, joined, program.doubts, solver, last)


def _as_head(region: Region, program: Program, solver: str | None) -> Optimum | None:
    if solver is not None or not suits(program):
        return None
    program = with_step(program, region.steps + 1)
    if (head := head_over(region, program)) is None:
        return None
    if (found := heads.minimizers(region, head, solver, judge := Judge())) is None:
        return None
    (optimum, solution), doubts = found, region.doubts + program.doubts + judge.verdict()
    duals = duals_of(solution, region.steps + 1)
    multipliers = _multipliers(duals, program, region.steps + 1)
    held, point = replace(optimum.region, doubts=doubts), optimum.point if doubts else None
    return replace(optimum, region=held, multipliers=multipliers, point=point, duals=duals)


def _narrowed(region: Region, program: Program) -> Program:
    """A head without the rows of its unknowns that the region fixes, as a ridge penalty does."""
    if not (isinstance(region, RowRegion) and suits(program)):
        return program
    equations, columns = Constraints.of(region.program).equations, program.terms[0].rows.columns
    is_known = lone_columns(equations)[: program.size].reshape(-1, columns).all(axis=1)
    x = region.inside[: program.size]
    at = Anchor(x, (EPS * x)[:, None])
    return substituted(program, is_known.repeat(columns), at) if is_known.any() else program


def _minimize(
    region: Region, joined: Program, doubts: tuple[str, ...], solver: str | None, last: bool
) -> Optimum:
    """All minimizers of a region's program, joined with a task's that has these `doubts`."""
    step = region.steps + 1
    solved: list[Solution] = []
    is_last = last or bool(region.doubts + doubts)

    def run(judge: Judge) -> Optimum:
        try:
            ready, start, feasible = prepared(region, joined, solver, judge)
        except SolverError as error:
            judge.doubt(str(error))
            ready, start, feasible = joined, start_in(region, joined), False
        marked = keys_in((b for b in ready.blocks if b.is_equality), step)
        curved = keys_in((b for b in joined.constraints if b.terms), step)
        found = _unhindered(region, ready, start, solver, judge, is_last)
        if found is None:
            try:
                if ready is not joined or not solved:
                    solved[:] = [solve_or_refute(ready, solver, start, feasible=feasible)]
            except Unrefined as error:
                if (found := _by_compression(region, ready, solver, judge)) is not None:
                    return found
                x, gap = near_optimum(ready, error.guesses, start, solver)
                return _sublevel(region, ready, x, gap, error, judge)
            (solution,) = solved
            try:
                if solution.is_ill_conditioned or is_adrift(solution, judge.level):
                    if any(block.is_curved for block in ready.blocks):
                        raise SolverError("rounding hides the face of a curved constraint")
                    judge.doubt(NEARLY_FLAT)
                face, anchor = conditions(solution, judge)
                if not (is_last or judge.verdict()) and suits_outline(face):
                    return with_value(outlined(region, face, anchor.x), solution)
                face, anchor = relative_interior(face, anchor, solver, judge)
                if not solution.is_tied_with(anchor.x[: ready.width]):
                    raise SolverError("a point inside the face is no minimizer")
            except SolverError as error:
                if (found := _by_compression(region, ready, solver, judge)) is not None:
                    return found
                gap = (
                    SUBLEVEL * scale(solution.program, solution.point).cost
                    + CONFLICT * solution.cost_noise
                )
                rough = _sublevel(region, uniform(ready), solution.point, gap, error, judge)
                return replace(rough, resolution=solution.resolution)
            if not face.extra and all(block.is_equality for block in face.blocks):
                few = (Block.equations(spanning(solution, block.rows)) for block in face.blocks)
                face = face if region.dim < joined.size else face.with_blocks(few)
            found = region_from(region, face, anchor, judge, solution)
            duals = duals_of(solution, step)
            found = replace(found, multipliers=_multipliers(duals, joined, step), duals=duals)
        if np.isin(declared_keys(joined, step), marked).any():
            found = replace(found, multipliers=None)
        if np.isin(
            keys_in((b for b in joined.constraints if not b.is_equality), step), marked
        ).any():
            found = replace(found, duals=None)
        return replace(found, slater_fails=bool(np.isin(curved, marked).any()))

    return decided(run, region.doubts + doubts)


def _by_compression(
    region: Region, program: Program, solver: str | None, judge: Judge
) -> Optimum | None:
    """The minimizers, if some of those with compressed matrices meet all the constraints."""
    for solution in compressed_solutions(program, solver):
        trial = Judge(judge.level)
        with suppress(InfeasibleError, SolverError):
            face, anchor = conditions(solution, trial)
            face, anchor = relative_interior(face, anchor.x, solver, trial)
            found = region_from(region, face, anchor, trial, solution)
            if not trial.verdict() and solution.is_tied_with(anchor.x[: program.width]):
                return replace(found, point=anchor.x[: program.size])
    return None


def _sublevel(
    region: Region, program: Program, x: Array, gap: float, cause: SolverError, judge: Judge
) -> Optimum:
    """The points whose cost is at most `gap` above that of x, which is feasible."""
    # Far from the origin, a solver's accuracy can exceed all that the cost varies by nearby.
    if gap > variation(program, x):
        raise Unchecked(
            "no solver's answer is accurate enough to tell the minimizers from the points around "
            "them. Subtract any large offset from the variables."
        )
    judge.doubt(f"{cause}, so the set is held as a sublevel set")
    cost, (constraints, inside) = program.cost(x), sublevel_set(program, x, gap)
    constraints, inside, dim = tidy(constraints, inside, Judge(SURELY_NONZERO))
    residual = max(region.residual, FEASIBILITY)
    result = RowRegion(constraints, inside, dim, steps=region.steps + 1, residual=residual)
    value = program.value(cost)
    resolution = program.value(cost + 10 * gap) - value
    return Optimum(result, value, None, None, resolution=resolution, point=x[: program.size])


def prepared(
    region: Region, joined: Program, solver: str | None, judge: Judge
) -> tuple[Program, Array, bool]:
    """A region's program with a task's, in a form that has multipliers; a point to start from;
    and whether the constraints are known to have a point.

    Linear constraints always have them. Curved ones, and the domains of atoms, need an interior,
    which the cones of norms in the cost are sure to have.
    """
    start = start_in(region, joined)
    restricted = any(term.atom.restricted for term in joined.terms)
    if not joined.constrained:
        return joined, start, True
    if not restricted and (not any(b.is_curved for b in joined.blocks) or tops_of(joined)):
        return joined, start, False
    inner, anchor = interior_or_refute(joined, start, solver, judge)
    costs = joined.placed(np.arange(joined.width), joined.size, inner.extra)
    equations = Constraints.of(inner).equations
    if forced := forced_zeros(costs.costs, equations, anchor, judge):
        whole = costs.with_blocks([*inner.blocks, *forced, *costs.costs])
        return prepared(region, whole, solver, judge)
    rest = [folded(block, equations, anchor, judge) for block in costs.costs]
    return costs.with_blocks([*inner.blocks, *rest]), anchor.x, True


def _unhindered(
    region: Region, program: Program, start: Array, solver: str | None, judge: Judge, last: bool
) -> Optimum | None:
    """The minimizers, if the inequalities admit some that the cost has without them.

    Their multipliers are then 0. Newton's method would be slow on a curved one that is tight, and
    a solver would square the condition number of a sum of squares.
    """
    costs = program.with_blocks(program.costs)
    if not costs.terms or not costs.is_smooth or costs.used()[program.size :].any():
        return None
    if all(block.is_equality for block in program.constraints):
        return None
    squares = all(t.atom == SQUARE for t in costs.terms) and not costs.blocks[0].rows.norms.any()
    curved = any(block.is_curved for block in program.blocks)
    if not (curved or (squares and not is_large_and_sparse(program))):
        return None
    free = program.with_blocks([*(b for b in program.blocks if b.is_equality), *costs.blocks])
    if any(term.atom.restricted for term in free.terms):
        return None
    trial = Judge(judge.level)
    with suppress(InfeasibleError, NoMinimizerError, SolverError):
        solution = solve_or_refute(free, solver, start, feasible=True)
        if solution.is_unique and check.infeasibility(program, solution.point) > FEASIBILITY:
            return None
        if is_adrift(solution, trial.level):
            return None
        face, anchor = conditions(solution, trial)
        rest = program.with_blocks(b for b in program.constraints if not b.is_equality)
        face = face.beside(rest)
        x = quick_point(face, anchor.x) if face.is_linear else anchor.x
        if x is None:
            return None
        is_met = check.infeasibility(face, x) <= check.ROUNDING
        inside = anchor if is_met and x is anchor.x else x
        if face.is_linear and not (last or judge.verdict() or trial.verdict()):
            x = x if is_met else feasible_point(face, x, solver).x
            if not is_far(face, x, FAR_OUT**2):
                return with_value(outlined(region, face, x), solution)
        face, anchor = relative_interior(face, inside, solver, trial)
        found = region_from(region, face, anchor, trial, solution)
        if not trial.verdict():
            duals = duals_of(solution, region.steps + 1)
            return replace(found, point=anchor.x[: program.size], duals=duals)
    return None


def _multipliers(duals: Duals, joined: Program, step: int) -> dict[int, float]:
    declared = declared_keys(joined, step)
    known = np.isin(duals.keys, declared)
    numbers = np.searchsorted(declared, duals.keys[known], side="right") - 1
    return dict(zip(numbers.tolist(), duals.values[known].tolist(), strict=True))
