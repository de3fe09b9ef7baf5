"""Constraints that contradict each other by no more than their data's error."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE, Power
from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge, is_zero
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import LOSS, Rows, stack_rows
from icl_opt.precision.errors import Data
from icl_opt.precision.span import KnownSpan
from icl_opt.program import Block, Program, Term, plain_sum
from icl_opt.solvers.infeasibility.refute import solve_or_refute
from icl_opt.solvers.reductions.scaling import scale
from icl_opt.solvers.regions.operations import start_in
from icl_opt.solvers.regions.region import DenseRegion, Region
from icl_opt.tolerances import COMPUTED_ZERO, CONFLICT, EPS


class Moved(NamedTuple):
    """A program with other constants, and the largest move in units of its error."""

    program: Program
    level: float


def nearest_feasible(
    data: Data, region: Region, span: KnownSpan, solver: str | None
) -> Moved | None:
    """The program with its linear constraints moved until they have a point in the region; `None`
    if that takes more than their errors, and those that they inherit from the region.

    The moves are a weighted least-squares fit. The weights depend on the point, so it is repeated.
    """
    program, errors = data.program, {id(rows): own for rows, own in data.pairs()}
    blocks = [block for block in program.constraints if not block.is_curved]
    inherited = [span.noise(block.rows) for block in blocks]

    def allowed(x: Array) -> list[Array]:
        own = (errors[id(block.rows)] for block in blocks)
        return [e.terms(x) + e.shift + noise for e, noise in zip(own, inherited, strict=True)]

    x = np.pad(region.inside[: program.size], (0, program.extra))
    limits = allowed(x if x.any() else scale(program.rules).columns)
    for _ in range(2 if any(limit.any() for limit in limits) else 0):
        if (found := _least_misses(program, blocks, limits, region, solver)) is None:
            return None
        x, limits = found, allowed(found)
        misses = [b.rows.at(x) if b.is_equality else np.maximum(b.rows.at(x), 0) for b in blocks]
        triples = list(zip(blocks, misses, limits, strict=True))
        level = max(mx.largest(mx.ratios(m, limit + b.rows.rounding(x))) for b, m, limit in triples)
        if is_zero(level, 1.0):
            moved = {
                id(b.rows): _moved(b.rows, miss * (limit > 0), x) for b, miss, limit in triples
            }
            return Moved(data.with_mains(moved).program, level)
    return None


def _moved(rows: Rows, misses: Array, x: Array) -> Rows:
    noise = rows.noise + EPS * rows.terms(x) * (misses != 0)
    return replace(rows, shift=rows.shift - misses, noise=noise)


def _least_misses(
    program: Program, blocks: list[Block], limits: list[Array], region: Region, solver: str | None
) -> Array | None:
    """The point of the region at which the blocks miss least, beside their limits. Rows with no
    limit must hold."""
    pairs = list(zip(blocks, limits, strict=True))
    is_affine = len(blocks) == len(program.constraints) and all(b.is_equality for b in blocks)
    is_loose = is_affine and not program.extra and all(limit.all() for limit in limits)
    if isinstance(region, DenseRegion) and is_loose:
        rows = stack_rows([b.rows.scaled(1 / mx.by_group(t, b.rows.columns)) for b, t in pairs])
        rows = rows if region.affine.shares(rows.columns) else rows.expanded()
        affine, targets = region.affine.with_columns(rows.columns), -rows.shift
        sizes = mx.column_norms(rows.sizes)
        fit = affine.fit(mx.dense(rows.main), targets.reshape(-1, rows.columns), Judge(), sizes)
        return fit[0].point
    firm, terms = [block for block in program.constraints if block.is_curved], []
    for block, limit in pairs:
        block, loose = block.with_rows(Rows.expanded), np.flatnonzero(limit)
        firm.append(block.take(np.flatnonzero(limit == 0)))
        if len(loose):
            rows = block.rows.take(loose).scaled(1 / limit[loose])
            atom = SQUARE if block.is_equality else Power(2.0, True)
            terms.append(Term(atom, rows, np.ones((1, len(rows)))))
    elastic = program.with_blocks([*firm, plain_sum(program.width, *terms)])
    joined = region.program.joined(replace(elastic, root=None))
    with suppress(InfeasibleError, NoMinimizerError, SolverError):
        start = start_in(region, joined)
        x = solve_or_refute(joined, solver, start, feasible=False, for_face=False).point
        return np.delete(x, np.arange(program.size, region.program.width))
    return None


def without_computed_zeros(program: Program) -> tuple[Program, Array]:
    """The program with 0 for the constants of linear constraints that seem to be computed zeros,
    and the origins of those rows. An array that has one is known no better in its other entries."""
    found, mains = [np.zeros((0, 3), dtype=int)], {}
    for block in program.constraints:
        rows, sizes = block.rows, np.abs(block.rows.shift)
        if block.is_curved or not np.any((sizes > 0) & (sizes < COMPUTED_ZERO)):
            continue
        arrays = rows.origins()[:, 1]
        numbers, maxima = np.unique(arrays, return_inverse=True)[1], np.zeros(len(rows))
        np.maximum.at(maxima, numbers, sizes)
        floors = COMPUTED_ZERO * np.minimum(maxima[numbers], 1.0) * (arrays > LOSS)
        if (is_tiny := (sizes > 0) & (sizes < floors)).any():
            noise = rows.noise + floors / CONFLICT * np.isin(numbers, numbers[is_tiny])
            mains[id(rows)] = replace(rows, shift=rows.shift * ~is_tiny, noise=noise)
            found.append(rows.origins()[is_tiny])
    return Data(program).with_mains(mains).program, np.vstack(found)
