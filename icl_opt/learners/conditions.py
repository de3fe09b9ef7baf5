"""The points that meet a program's optimality (KKT) conditions, with no use of the face rules.

Given optimal multipliers, a feasible point is a minimizer exactly when it is complementary to them
and every smooth term that counts has the gradient that it has at one minimizer (Burke and Ferris,
"Characterization of solution sets of convex programs", Operations Research Letters 10, 1991). That
is read here from the atoms' derivatives alone. Nothing is reduced, and no rank is decided.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from icl_opt.atoms import Kink, SecondOrder, Semidefinite, Smooth
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.state import jacobian
from icl_opt.errors import NotApplicableError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Pick, Rows, group_rows, members
from icl_opt.program import Block, Program, Term
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.regions.region import Outline
from icl_opt.tolerances import CURVED_ZERO, EPS, MAX_MAGNITUDE, NONZERO


def minimizer(domain: Program, program: Program) -> Solution:
    """One checked minimizer of a program over the domain, with its multipliers."""
    return solve(domain.joined(program), None, for_face=False, feasible=True)


def common_minimizers(domain: Program, solutions: Sequence[Solution], start: Array) -> Outline:
    """The points that meet the conditions of each `minimizer`, with `start` as a first guess."""
    size, shared = domain.size, np.arange(domain.width)
    extra = domain.extra + sum(each.program.extra - domain.extra for each in solutions)
    blocks: list[Block] = []
    point = [start, solutions[0].point[size : domain.width]]
    for solution in solutions:
        program, first = solution.program, sum(map(len, point))
        point.append(solution.point[domain.width :])
        places = np.append(shared, first + np.arange(len(point[-1])))
        own = program.with_blocks(_conditions(solution, len(domain.blocks)))
        blocks += own.placed(places, size, extra).blocks
    # A sum of multipliers of the domain is complementary to the points that each one is.
    for index, block in enumerate(domain.blocks):
        units = solutions[0].scaling.rows[index]
        pairs = [
            np.array(_multipliers(each, index)) / each.scaling.rows[index] for each in solutions
        ]
        y, noise = units * np.sum(pairs, axis=0)
        own = domain.with_blocks(_complementary(block, units, y, noise))
        blocks += own.placed(shared, size, extra).blocks
    return Outline(Program(size, extra, tuple(blocks)), np.concatenate(point), size, doubts=())


def _multipliers(solution: Solution, index: int) -> tuple[Array, Array]:
    """A block's scaled multipliers, and their noise."""
    return solution.ys[index], solution.y_noise[index]


def _conditions(solution: Solution, shared: int) -> Iterator[Block]:
    """Those of one program, but for complementarity with its first `shared` blocks."""
    for index, block in enumerate(solution.program.blocks):
        (y, noise), units = _multipliers(solution, index), solution.scaling.rows[index]
        if index >= shared:
            is_kink = isinstance(block.atom, Kink)
            atom = solution.scaled.blocks[index].atom if is_kink else block.atom
            yield from _complementary(replace(block, atom=atom), units, y, noise)
        if block.terms:
            is_active = np.ones(len(y), dtype=bool) if block.is_sum else y > NONZERO * noise
            yield from _stationary(block.take(np.flatnonzero(is_active)), solution.anchor)


def _complementary(block: Block, units: Array, y: Array, noise: Array) -> Iterator[Block]:
    """The arguments of a block at which y, for its rows divided by `units`, is a subgradient."""
    atom, noise = block.atom, NONZERO * noise
    if block.is_sum:
        return
    if isinstance(atom, Kink):
        is_low, is_high = y - atom.low <= noise, atom.high - y <= noise
        if block.terms:
            yield block.take(np.flatnonzero(is_low))
            return
        yield Block.equations(block.rows.take(np.flatnonzero(~is_low & ~is_high)))
        yield Block.inequalities(block.rows.take(np.flatnonzero(is_low & ~is_high)))
        yield Block.inequalities(block.rows.take(np.flatnonzero(is_high & ~is_low)).negated())
        return
    if not isinstance(atom, SecondOrder | Semidefinite):
        raise NotApplicableError(f"the conditions of {type(atom).__name__} are not written down")
    scaled = Block(atom, block.rows.expanded().scaled(1 / units))
    on_cone = _on_second_order if isinstance(atom, SecondOrder) else _on_semidefinite
    yield from on_cone(scaled, -y, noise)


def _on_second_order(block: Block, dual: Array, noise: Array) -> Iterator[Block]:
    """(t, x) is 0 where (s, v) is inside the cone, and has x = −t·v/s where it is on the edge."""
    width, rows = block.atom.width, block.rows
    groups, noise = dual.reshape(-1, width), noise.reshape(-1, width).max(axis=1)
    floor = np.maximum(noise, CURVED_ZERO)
    is_inside, is_zero = block.atom.margin(dual) > floor, groups[:, 0] <= floor
    yield block.take(np.flatnonzero(is_zero))
    yield Block.equations(rows.take(members(np.flatnonzero(is_inside), width)))
    if len(edge := np.flatnonzero(~is_inside & ~is_zero)):
        slopes = (groups[edge, 1:] / mx.row_norms(groups[edge, 1:])[:, None]).reshape(-1, 1)
        tails = members(edge, width).reshape(-1, width)[:, 1:].ravel()
        ray = group_rows(slopes, tails - tails % width, len(rows))
        ray = Mix(ray + group_rows(np.ones_like(slopes), tails, len(rows)))
        error = 1 + mx.largest(noise[edge] / groups[edge, 0]) / (NONZERO * EPS)
        yield Block.equations(rows.turned(ray, width, error))
        yield Block.inequalities(rows.take(edge * width).negated())


def _on_semidefinite(block: Block, dual: Array, noise: Array) -> Iterator[Block]:
    """Z is 0 on the range of the dual matrix, and semidefinite on its null space."""
    assert isinstance(block.atom, Semidefinite)
    order, width = block.atom.order, block.atom.width
    values, vectors = np.linalg.eigh(dual.reshape(order, order))
    is_positive = values > max(noise.max(), CURVED_ZERO)
    if not is_positive.any():
        yield block
        return
    error = order + noise.max() / values[is_positive].min() / (NONZERO * EPS)
    seen, free = vectors[:, is_positive].T, vectors[:, ~is_positive].T
    yield Block.equations(block.rows.turned(Mix(np.kron(seen, vectors.T)), width, error))
    if len(free):
        yield Block.semidefinite(block.rows.turned(Mix(np.kron(free, free)), width, error))


def _stationary(block: Block, at: Anchor) -> Iterator[Block]:
    """The points at which a block's terms keep their gradients, and a constraint stays tight."""
    if not len(block.rows):
        return
    for term in block.terms:
        yield from _same_gradient(
            term.take(np.flatnonzero(term.pull(np.ones(len(block.rows))))), at
        )
    if not block.is_sum:
        block = block.with_rows(Rows.expanded)
        slopes = [term.atom.gradient(term.rows.at(at.x)) for term in block.terms]
        yield _held(jacobian(block, slopes), at)


def _same_gradient(term: Term, at: Anchor) -> Iterator[Block]:
    atom, rows = term.atom, term.rows
    z = rows.at(at.x)
    if atom.width > 1:
        count = len(z) // atom.width
        yield _held(rows.mapped(atom.curvature(z, np.ones(count))), at)
        if atom.degree == 1:  # the gradient is constant on a ray, and not on its line
            along = group_rows(-z.reshape(count, -1), np.arange(count), len(z))
            yield Block.inequalities(rows.mapped(Mix(sp.csr_array(along))))
        return
    is_curved = np.ones(len(z), dtype=bool)
    for side in () if atom.strict else (-1.0, 1.0):
        edge = _edge(atom, side)
        if edge is not None:
            is_flat = side * (z - edge) >= -NONZERO * at.noise(rows)
            flat = rows.mapped(Pick(len(z), np.flatnonzero(is_flat), np.full(is_flat.sum(), -side)))
            shift, noise = flat.shift + side * edge, flat.noise + EPS * abs(edge)
            yield Block.inequalities(replace(flat, shift=shift, noise=noise))
            is_curved &= ~is_flat
    yield _held(rows.take(np.flatnonzero(is_curved)), at)


def _held(rows: Rows, at: Anchor) -> Block:
    return Block.equations(rows.through(at.x, at.noise(rows)))


@functools.lru_cache
def _edge(atom: Smooth, side: float) -> float | None:
    """Where the gradient of an entrywise atom becomes constant towards one side, by bisection."""

    def gradient(z: float) -> float:
        return float(atom.gradient(np.array([z]))[0])

    outer, inner = side * MAX_MAGNITUDE, -side * MAX_MAGNITUDE
    slope = gradient(outer)
    if not np.isfinite(slope) or slope != gradient(2 * outer):
        return None
    while (middle := (outer + inner) / 2) not in (outer, inner):
        outer, inner = (middle, inner) if gradient(middle) == slope else (outer, middle)
    # A power's gradient underflows to 0 a little before its argument does.
    return 0.0 if abs(gradient(inner)) < np.finfo(float).tiny else outer
