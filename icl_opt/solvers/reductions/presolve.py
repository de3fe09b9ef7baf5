"""Smaller and better conditioned forms of a program, each with its way back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import lsmr

from icl_opt.atoms import Semidefinite
from icl_opt.certificates.records import ScaledGuess
from icl_opt.certificates.solution import Anchor
from icl_opt.certificates.state import Guess, State
from icl_opt.certificates.substitution import substituted
from icl_opt.certificates.units import Scaling
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.reduction import Reduction
from icl_opt.geometry.rows import Pick, Rows, stack_rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.reductions.scaling import (
    RANGE,
    adds_up,
    is_large_and_sparse,
    scale,
)
from icl_opt.tolerances import DEPENDENT, EPS

# Beyond this many unknowns, a dense basis of a sparse program costs more than it saves.
DENSE = 600


def _balanced_rows(program: Program) -> tuple[mx.Matrix, mx.Matrix]:
    """All rows of the program, and their magnitudes, each divided by the length of the latter."""
    rows = stack_rows(list(program.all_rows()))
    weights = mx.row_weights(rows.main, rows.sizes)
    return mx.scale_rows(weights, rows.main), mx.scale_rows(weights, rows.sizes)


def independent_columns(program: Program) -> Array:
    """Entries of x that can give all rows any values that x can. The others may stay at 0.

    A task of rank r in n unknowns is thus solved in r of them, on its own data.
    """
    used, bounded = program.used(), np.zeros(program.width, dtype=bool)
    for rows in program.all_rows():
        bounded |= (1.0 * (mx.row_counts(rows.main) == 1)) @ rows.absolute > 0
    if np.count_nonzero(used & ~bounded) > np.count_nonzero(used) // 2:
        main, sizes = _balanced_rows(program)
        time_left()
        if mx.is_dense(main) or len(used) <= DENSE:
            matrix = mx.triangle(main) if main.shape[0] > 3 * len(used) else mx.dense(main)
            matrix = matrix / mx.nonzero(mx.column_norms(sizes))
            return np.sort(Reduction(matrix, np.ones(len(used))).basic)
    return np.flatnonzero(used)


def with_columns(program: Program, kept: Array) -> Program:
    """The program in the entries `kept` of x, with the others at 0."""
    if len(kept) == program.width:
        return program
    return program.with_rows(
        lambda rows: rows.with_matrices(lambda m: mx.cheapest(m[:, kept])), size=len(kept), extra=0
    )


def with_fixed(program: Program, x: Array, moving: Array) -> Program:
    """Constraints in the entries `moving` of x, with the others at their values there.

    Linear rows that hold no such entry are left out. So are dependent equations, which the errors
    of the fixed entries could set at odds.
    """
    is_fixed, at = ~np.isin(np.arange(len(x)), moving), Anchor(x, np.zeros((len(x), 1)))
    small = with_columns(substituted(program.expanded(), is_fixed, at), moving)
    small = small.with_blocks(
        block if block.is_curved else block.take(np.flatnonzero(block.rows.norms))
        for block in small.blocks
    )
    return Constraints.of(small).independent(Judge()).program(small)


def equivalent(program: Program, narrow: Program, x: Array) -> Array:
    """The point of a program `with_columns` at which its rows have the values that x gives."""
    main, part = (mx.stack([rows.main for rows in p.all_rows()]) for p in (program, narrow))
    if np.count_nonzero(used := program.used()) == narrow.width:
        return x[used]
    weights = 1 / mx.nonzero(mx.row_norms(main))
    return np.linalg.lstsq(weights[:, None] * mx.dense(part), weights * (main @ x), rcond=EPS)[0]


def best_center(program: Program, points: list[Array]) -> Array:
    """Of some points and a least-squares one, that at which the rows of the costs and the
    equations are nearest to 0."""
    aimed = [term.rows for term in program.terms]
    aimed += [
        b.rows for b in program.blocks if b.is_equality or not (b.is_sum or b.atom.is_constraint)
    ]
    every = aimed or [block.rows for block in program.constraints]
    if not every:
        return points[0]
    rows = stack_rows(every)
    rows = rows.scaled(1 / mx.nonzero(rows.norms))
    fitted = points[-1]
    for _ in range(3):  # reweighted, since far bounds and outliers say nothing of the center
        values = np.abs(rows.at(fitted))
        weights = 1 / mx.nonzero(np.maximum(values, np.median(values)))
        weights /= weights.max()
        matrix = mx.scale_rows(weights, rows.main)
        fitted = (
            fitted + lsmr(matrix, -weights * rows.at(fitted), atol=EPS, btol=EPS, maxiter=200)[0]
        )

    def size(x: Array) -> float:
        values = np.abs(rows.at(x))
        return float(np.quantile(values, 0.75)) if np.isfinite(values).all() else np.inf

    # A solver's point knows more than a fit, unless it is much further from the data.
    least = min(size(x) for x in (*points, fitted))
    return next(x for x in (*points, fitted) if size(x) <= RANGE**0.5 * least)


class _Source(NamedTuple):
    """The block that a model's block came from, its rows there, and what they were divided by."""

    block: int
    rows: Array
    units: Array


@dataclass(frozen=True)
class Model:
    """A program as a solver gets it, in coordinates a with x = `center + axes @ a`.

    Each inequality is loosened by its own rounding, which would otherwise make a degenerate
    program infeasible.
    """

    source: Program
    program: Program
    center: Array
    axes: Array | None = None
    sources: tuple[_Source, ...] = ()

    @staticmethod
    def centered(program: Program, center: Array) -> Model:
        """The program in the moves away from a point, without the bounds that are far from it.

        A solver could end on one of those, where all digits of the real data are lost.
        """
        moved = _moved(program, center)

        def near(block: Block) -> Block:
            far = (block.rows.shift < -RANGE / 2) & block.atom.is_constraint
            if block.is_curved or block.is_equality or not far.any():
                return block
            main = mx.scale_rows(1.0 * ~far, block.rows.main)
            return Block.inequalities(Rows.declared(main, np.where(far, -1.0, block.rows.shift)))

        return Model(program, moved.with_blocks(map(near, moved.blocks)), center)

    @staticmethod
    def reduced(program: Program, center: Array) -> Model:
        """The program on the null space of its equations, with orthonormal columns.

        Rows that are nearly dependent on the equations, or on each other, are then plain to see.
        """
        equations = Constraints.of(program).equations
        weights = mx.row_weights(equations.main, equations.sizes)
        matrix = weights[:, None] * mx.dense(equations.main)
        left, values, right = mx.svd(matrix, full=len(matrix) < program.width)
        rank = int(np.sum(values > DEPENDENT * EPS))
        errors = left[:, :rank].T @ (weights * equations.at(center))
        center, axes = center - right[:rank].T @ (errors / values[:rank]), right[rank:].T
        leak = right[:rank].T / values[:rank]

        def restricted(rows: Rows) -> Rows:
            main = rows.main @ axes
            noise = EPS * (mx.row_norms(rows.sizes) + mx.row_norms(rows.main @ leak))
            moves = mx.row_norms(main) > DEPENDENT * noise
            return Rows.normwise(main * moves[:, None], rows.shift, 1, noise / EPS)

        moved = _moved(program, center)
        places = [place for place, block in enumerate(program.blocks) if not block.is_equality]
        inner = moved.with_blocks(moved.blocks[place] for place in places)
        inner = inner.with_rows(restricted, size=axes.shape[1], extra=0)
        whitening = _whitening(inner)
        inner = inner.with_rows(
            lambda r: Rows.declared(r.main @ whitening, r.shift), size=whitening.shape[1]
        )
        blocks, sources = [], []
        for place, block in zip(places, inner.blocks, strict=True):
            rows, units = np.arange(len(block.rows)), np.ones(len(block.rows))
            if block.atom.is_constraint and not block.is_curved:
                rows = np.flatnonzero(block.rows.norms)
                units = np.maximum(block.rows.norms, np.abs(block.rows.shift) / RANGE)[rows]
                block = Block.inequalities(block.rows.take(rows).scaled(1 / units))
            if len(rows):
                blocks.append(block)
                sources.append(_Source(place, rows, units))
        return Model(program, inner.with_blocks(blocks), center, axes @ whitening, tuple(sources))

    def restore(self, guess: Guess) -> Guess:
        """A guess for the model as one for the program that it came from."""
        if self.axes is None:
            return guess._replace(x=self.center + guess.x)
        start = Guess.at(self.source, self.center + self.axes @ guess.x)
        ys, held = start.ys, [np.zeros(len(y), dtype=bool) for y in start.ys]
        for index, (place, rows, units) in enumerate(self.sources):
            ys[place][rows] = guess.ys[index] / units
            if guess.held is not None:
                held[place][rows] = guess.held[index]
        gradient = np.nan_to_num(State(self.source, start.x).gradient(ys))
        y = np.linalg.lstsq(mx.dense(Constraints.of(self.source).equations.main).T, -gradient)[0]
        ys = list(map(np.add, ys, self.source.by_block(y, lambda block: block.is_equality)))
        return Guess(start.x, ys, None if guess.held is None else held)


def _moved(program: Program, center: Array) -> Program:
    blocks = []
    for block in program.blocks:
        noise = block.rows.rounding(center)
        if center.any():
            block = block.with_rows(lambda rows: replace(rows, shift=rows.at(center)))
        if block.atom.is_constraint and not block.is_equality and not block.is_curved:
            block = replace(block, rows=replace(block.rows, shift=block.rows.shift - 3 * noise))
        blocks.append(block)
    return replace(program, blocks=tuple(blocks))


def _whitening(program: Program) -> Array:
    """Axes in which the rows have orthogonal columns, and a typical row keeps its length."""
    if not program.blocks or not program.width:
        return np.zeros((program.width, 0))
    main, _ = _balanced_rows(program)
    _, values, right = mx.svd(mx.shortened(main))
    seen = values > DEPENDENT * EPS * math.sqrt(main.shape[0])
    return right[seen].T * (np.linalg.norm(values) / math.sqrt(len(values)) / values[seen])


@dataclass
class Presolved:
    """A program in scaled units, and in a basis of its columns, with the way there and back."""

    program: Program
    scaling: Scaling
    basis: Array | None = None

    @cached_property
    def scaled(self) -> Program:
        return self.scaling.apply(self.program)

    @cached_property
    def kept(self) -> Pick:
        basis = independent_columns(self.scaled) if self.basis is None else self.basis
        return Pick(self.program.width, basis)

    @cached_property
    def small(self) -> Program:
        assert self.kept.index is not None
        return with_columns(self.scaled, self.kept.index)

    def sized(self, point: Array | None) -> Presolved:
        """The same; or, if a point shows that a chain of equations needs it, with larger units."""
        program = self.program
        if point is None or program.is_linear or not is_large_and_sparse(program):
            return self
        if not adds_up(program, self.scaling, point):
            return self
        return Presolved(program, scale(program, point=point))

    def point(self, guess: Guess) -> Array:
        """A guess for the small program, as a point of the whole one in its own units."""
        return self.scaling.columns * self.kept.adjoint(guess.x)

    def widened(self, guess: Guess) -> ScaledGuess:
        return ScaledGuess(self.scaling, self.kept.adjoint(guess.x), guess.ys)

    def placed(self, point: Array) -> Array:
        """A point of the small program at which all rows have the same values as at `point`."""
        x = point / self.scaling.columns
        if len(self.kept) == len(x) or np.array_equal(self.kept.adjoint(self.kept(x)), x):
            return self.kept(x)
        return equivalent(self.scaled, self.small, x)


def has_large_matrices(program: Program) -> bool:
    """Whether it is semidefinite, and one step of a refinement costs as much as a whole solve."""
    is_semidefinite = any(isinstance(block.atom, Semidefinite) for block in program.blocks)
    return is_semidefinite and program.width > DENSE
