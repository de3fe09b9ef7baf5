"""The operations that make smaller sets: restricting, intersecting and projecting."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.errors import ICLError, InfeasibleError
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.faces.tidy import tidy, without_radii
from icl_opt.solvers.infeasibility.recession import interior_or_refute
from icl_opt.solvers.regions import bases
from icl_opt.solvers.regions.origins import by_origin, steps_of, with_step, without
from icl_opt.solvers.regions.ranges import without_redundant
from icl_opt.solvers.regions.region import (
    DenseRegion,
    Optimum,
    Outline,
    Region,
    RowRegion,
    whole_space,
)
from icl_opt.tolerances import SURELY_NONZERO, SURELY_ZERO

# From this many steps on, a stream's set is cleared of redundant rows.
_LONG = 16


def suits_outline(constraints: Program) -> bool:
    """Whether the constraints are linear, and some of them may be implicit equalities."""
    return constraints.is_linear and not all(block.is_equality for block in constraints.blocks)


def outlined(region: Region, constraints: Program, point: Array | None = None) -> Outline:
    """The `Outline` of constraints that were cut from `region`, and that `point` meets."""
    inside = start_in(region, constraints) if point is None else point
    facts: dict[str, Any] = {"steps": region.steps + 1, "residual": region.residual}
    return Outline(constraints, inside, constraints.size, point is not None, **facts)


def restrict(region: Region, constraints: Program, solver: str | None, known: int = -1) -> Region:
    """The part of the region that meets more constraints; `InfeasibleError` if there is none.

    Rows of the steps up to `known` are the region's own, and keep their numbers.
    """
    constraints = with_step(without_radii(constraints.unshared()), region.steps + 1, known)

    def run(judge: Judge) -> Optimum:
        if (found := _absorbed(region, constraints, judge)) is not None:
            return found
        joined = region.program.joined(constraints)
        program, anchor = interior_or_refute(joined, start_in(region, joined), solver, judge)
        return region_from(region, program, anchor, judge)

    return decided(run, region.doubts + constraints.doubts).region


def intersect(region: Region, other: Region, solver: str | None) -> Region:
    return _with_facts(restrict(region, replace(other.program, doubts=other.doubts), solver), other)


def meet(region: Region, own: Optimum, domain: Region, solver: str | None) -> Region:
    """The part of a region among a program's minimizers over a `domain` that holds the region."""
    if own.equations is not None:
        program = Program(len(own.region.inside)).with_blocks([Block.equations(own.equations)])
    else:
        program = own.region.program
        # Both hold the domain's constraints. One that either has a face of would be tangent to it.
        uncut = {key for b in program.blocks if b.is_curved for key in by_origin(b, program.size)}
        if isinstance(region, RowRegion):
            held = without(
                region.program, lambda key: 0 < key[0] <= domain.steps and key not in uncut, True
            )
            region = replace(region, constraints=held)
        program = without(program, lambda key: 0 < key[0] <= domain.steps, False)
    program = replace(program, doubts=own.region.doubts)
    return _with_facts(
        restrict(
            region, program, solver, domain.steps if own.equations is None and domain.steps else -1
        ),
        own.region,
    )


def projection(region: Region, kept: Array) -> Region:
    """The projection of a region onto the unknowns `kept`: the others become extra coordinates."""
    program = region.program
    order = np.concatenate([kept, np.delete(np.arange(program.width), kept)])
    opened = program.placed(np.argsort(order), len(kept), program.width - len(kept))
    anchor = Anchor(region.inside[order], np.zeros((program.width, 1)))
    start = replace(whole_space(len(kept)), steps=region.steps, residual=region.residual)
    return decided(lambda judge: region_from(start, opened, anchor, judge), region.doubts).region


def _absorbed(region: Region, constraints: Program, judge: Judge) -> Optimum | None:
    """The dense region that more equations make of one, if they suit it."""
    if not isinstance(region, DenseRegion) or constraints.extra:
        return None
    if not all(block.is_equality for block in constraints.blocks):
        return None
    equations, trial = Constraints.of(constraints).equations, Judge(judge.level)
    found = bases.absorb(region.affine, equations, trial)
    if found is None:
        return None
    judge.close += trial.close
    judge.doubts += trial.doubts
    residual = max(region.residual, found[1])
    return Optimum(
        DenseRegion(found[0], steps=region.steps + 1, residual=residual), np.nan, equations
    )


def region_from(
    region: Region, program: Program, anchor: Anchor, judge: Judge, solution: Solution | None = None
) -> Optimum:
    """The region of constraints that have an interior, and were cut from `region`."""
    found = None
    if isinstance(region, DenseRegion) and all(block.is_equality for block in program.blocks):
        # The region's own rows have the number 0.
        whole = region.affine.is_whole
        new = [b if whole else b.take(np.flatnonzero(steps_of(b))) for b in program.blocks]
        with suppress(InfeasibleError):
            found = _absorbed(region, program.with_blocks(new), judge)
    if found is None:
        program, x, dim = tidy(program, anchor.x, judge)
        held = RowRegion(program, x, dim, steps=region.steps + 1)
        # Whenever a stream has doubled, so that it costs no more than the steps between.
        if held.steps >= _LONG and held.steps.bit_count() == 1:
            held = without_redundant(held)
        found = Optimum(held, np.nan)
    residuals = [
        region.residual,
        found.region.residual,
        check.infeasibility(program, x) if found.equations is None else 0.0,
    ]
    result = replace(found.region, residual=max(residuals))
    if solution is None:
        return replace(found, region=result)
    return replace(with_value(result, solution), equations=found.equations)


def with_basis(region: Region, optimum: Optimum) -> Optimum:
    """Minimizers that independent equations cut from `region`, as a basis if that suits them."""
    rows, judge = optimum.region, Judge()
    found = _absorbed(region, rows.program, judge)
    if found is None or judge.verdict() or found.region.dim != rows.dim:
        return replace(optimum, equations=None)
    return replace(optimum, region=_with_facts(replace(found.region, doubts=rows.doubts), rows))


def with_value(region: Region, solution: Solution) -> Optimum:
    """The minimizers, with what one of them shows."""
    return Optimum(
        replace(region, residual=max(region.residual, solution.residual)),
        solution.program.value(solution.cost),
        resolution=solution.resolution,
        point=solution.point[: solution.program.size],
    )


def _with_facts(region: Region, other: Region) -> Region:
    return replace(region, residual=max(region.residual, other.residual))


def start_in(region: Region, joined: Program) -> Array:
    return np.append(region.inside, np.zeros(joined.width - len(region.inside)))


def decided(run: Callable[[Judge], Optimum], doubts: tuple[str, ...]) -> Optimum:
    """Run a step. After a close call, run it at both ends, and doubt it unless they agree."""
    judge = Judge()
    result = run(judge)
    if judge.close:
        with suppress(ICLError):
            ends = [Judge(SURELY_ZERO), Judge(SURELY_NONZERO)]
            # A sublevel set may have the same dimension by chance.
            if all(
                run(end).region.dim == result.region.dim and set(end.doubts) <= set(judge.doubts)
                for end in ends
            ):
                judge.close.clear()
    doubts = tuple(dict.fromkeys(doubts + judge.verdict()))
    point = result.point if doubts else None
    return replace(result, region=replace(result.region, doubts=doubts), point=point)
