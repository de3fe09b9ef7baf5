"""The operations that make smaller sets: restricting, intersecting and projecting."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.certificates.elimination import simplified, without_radii
from icl_opt.certificates.records import FaceCertificate
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.verdict import certify
from icl_opt.errors import ICLError, InfeasibleError, SolverError
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import LOSS
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.faces.tidy import Interior, described
from icl_opt.solvers.infeasibility.refute import interior_or_refute
from icl_opt.solvers.regions import bases
from icl_opt.solvers.regions.origins import by_origin, keys_of, steps_of, with_step, without
from icl_opt.solvers.regions.region import (
    DenseRegion,
    Duals,
    Optimum,
    Outline,
    Region,
    RowRegion,
    checked,
    whole_space,
)
from icl_opt.tolerances import SURELY_NONZERO, SURELY_ZERO


def suits_outline(constraints: Program) -> bool:
    """Whether the constraints are linear, and some of them may be implicit equalities."""
    return constraints.is_linear and not all(block.is_equality for block in constraints.blocks)


def outlined(region: Region, constraints: Program) -> Outline:
    """The `Outline` of declared constraints on the whole space, which may have no point."""
    inside = start_in(region, constraints)
    return Outline(constraints, inside, constraints.size, False, steps=region.steps + 1, doubts=())


def restrict(region: Region, constraints: Program, solver: str | None, known: int = -1) -> Region:
    """The part of the region that meets more constraints; `InfeasibleError` if there is none.

    Rows of the steps up to `known` are the region's own, and keep their numbers.
    """
    constraints = with_step(without_radii(constraints.unshared()), region.steps + 1, known)

    def run(judge: Judge) -> Optimum:
        if (found := _absorbed(region, constraints, judge)) is not None:
            return found
        joined = region.program.joined(constraints)
        interior = interior_or_refute(joined, start_in(region, joined), solver, judge)
        return region_from(region, joined, described(interior, judge))

    return decided(run, region, constraints.doubts).region


class Meeting(NamedTuple):
    """The arguments of `restrict` that intersect two regions."""

    region: Region
    constraints: Program
    known: int = -1


def meeting(region: Region, own: Optimum, domain: Region) -> Meeting:
    """That of a region and of a program's minimizers over a `domain` that holds the region."""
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
    known = domain.steps if own.equations is None and domain.steps else -1
    return Meeting(region, replace(program, doubts=own.region.doubts), known)


def projection(region: Region, kept: Array) -> Region:
    """The projection of a region onto the unknowns `kept`: the others become extra coordinates."""
    program = region.program
    order = np.concatenate([kept, np.delete(np.arange(program.width), kept)])
    opened = program.placed(np.argsort(order), len(kept), program.width - len(kept))
    anchor = Anchor(region.inside[order], np.zeros((program.width, 1)))
    start = replace(whole_space(len(kept)), steps=region.steps, residual=region.residual)

    def run(judge: Judge) -> Optimum:
        return region_from(start, opened, described(Interior(opened, anchor, ()), judge))

    return decided(run, start, region.doubts).region


def _absorbed(region: Region, constraints: Program, judge: Judge) -> Optimum | None:
    """The dense region that more equations make of one, if they suit it."""
    is_affine = not constraints.extra and all(block.is_equality for block in constraints.blocks)
    if not (isinstance(region, DenseRegion) and is_affine):
        return None
    return bases.absorb(region.affine, Constraints.of(constraints).equations, judge)


def region_from(region: Region, program: Program, certificate: FaceCertificate) -> Optimum:
    """The part of a region that a certificate for a program claims, as a basis if that suits it.

    Raises:
        SolverError: If the certificate does not hold.
    """
    if not (verdict := certify(program, certificate)).holds:
        raise SolverError(verdict.flaw)
    face, x, dim = certificate.constraints, certificate.inside.x, certificate.dim
    if dim is None:
        return Optimum(Outline(face, x, face.size), np.nan, verdict=verdict)
    if isinstance(region, DenseRegion):
        # The region's own rows have the step 0.
        own = (block.take(np.flatnonzero(steps_of(block))) for block in face.blocks)
        new = face if region.affine.is_whole else face.with_blocks(own)
        with suppress(InfeasibleError):
            found = _absorbed(region, new, Judge(verdict.judge.level))
            if found and found.verdict and not found.verdict.reasons and found.region.dim == dim:
                residual = max(verdict.residual, found.verdict.residual)
                return replace(found, verdict=verdict._replace(residual=residual))
    return Optimum(RowRegion(*simplified(face, x, dim), dim), np.nan, verdict=verdict)


def with_value(found: Optimum, solution: Solution) -> Optimum:
    """The minimizers, with what one of them shows."""
    program, cost = solution.program, solution.cost
    value, resolution = program.value(cost), program.rise(cost, solution.gap)
    return replace(found, value=value, resolution=resolution, point=solution.point[: program.size])


def duals_of(solution: Solution, step: int) -> Duals:
    """Those of the rows that a step declared. A row that the solution lacks has 0."""
    program, keys, values = solution.program, [np.zeros(0, dtype=int)], [np.zeros(0)]
    for block, y in zip(program.blocks, solution.multipliers, strict=True):
        if block.atom.is_constraint:
            own = keys_of(block.rows, step)
            keys.append(own[own >> 32 > LOSS])
            values.append(y[block.rows.origins()[:, 0] == step][own >> 32 > LOSS])
    order = np.argsort(np.concatenate(keys), kind="stable")
    slope = program.value_slope(solution.cost) if len(order) else 1.0
    return Duals(np.concatenate(keys)[order], slope * np.concatenate(values)[order])


def start_in(region: Region, joined: Program) -> Array:
    return np.append(region.inside, np.zeros(joined.width - len(region.inside)))


def decided(run: Callable[[Judge], Optimum], within: Region, doubts: tuple[str, ...]) -> Optimum:
    """Run a step. After a close call, run it at both ends too, and doubt it unless they agree.
    That is of no use if the set is in doubt already."""
    found = run(Judge())
    if found.verdict is not None and found.verdict.judge.close and not (doubts or within.doubts):
        with suppress(ICLError):
            ends = (run(Judge(level)).verdict for level in (SURELY_ZERO, SURELY_NONZERO))
            found = replace(found, verdict=found.verdict.confirmed_by(filter(None, ends)))
    return checked(found, within, doubts)
