"""A program in a chart's coordinates, scaled so that points and multipliers are near 1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.chart import Chart, shift_noise
from icl_opt.solvers.program import Block, Program, Term, plain_sum
from icl_opt.solvers.units import by_group, extra_sizes
from icl_opt.tolerances import NONZERO


@dataclass(frozen=True)
class Model:
    """What the kernels solve. Its unknown x is the chart's coordinates, then the extra ones.

    Attributes:
        program: The program in the user's coordinates, block for block and row for row.
        blocks: Rows over x alone. Each row's `noise` and `grain` include what it inherited.
        scales: What each entry of x stands for, in the chart's or the extra coordinate.
        row_units: What each block's rows were divided by.
        cost_unit: What the cost was divided by.
        finest: The shortest length in the data, at most 1. A smaller x is as good as 0.
        longest: The longest one.
        coarse: The length that the constraints alone suggest, as a second guess.
    """

    program: Program
    chart: Chart
    blocks: tuple[Block, ...]
    scales: Array
    row_units: tuple[Array, ...]
    cost_unit: float
    finest: float
    longest: float
    coarse: float

    @property
    def size(self) -> int:
        return len(self.scales)

    @property
    def terms(self) -> list[Term]:
        return [term for block in self.blocks for term in block.terms]

    @property
    def is_smooth(self) -> bool:
        return all(block.is_sum for block in self.blocks)

    @property
    def is_curved(self) -> bool:
        return any(block.is_curved for block in self.blocks) or any(
            term.atom.width > 1 and not term.atom.fades for term in self.terms
        )

    def point(self, x: Array) -> tuple[Array, Array]:
        """The unknowns and the extra coordinates at x."""
        values, rank = x * self.scales, self.chart.rank
        return self.chart.point(values[:rank]), values[rank : rank + self.program.extra]

    def cost(self, x: Array) -> float:
        return self.program.cost(*self.point(x))

    def with_margin(self) -> Model:
        """Minimize s ≥ −1, a last unknown by which every constraint is loosened."""

        def widen(rows: Rows, column: Array | None = None) -> Rows:
            column = np.zeros(len(rows)) if column is None else column
            return replace(rows, main=mx.beside(rows.main, mx.sparse(column[:, None])))

        blocks = [
            replace(b.with_rows(widen), rows=widen(b.rows, b.atom.inward(len(b.rows))))
            for b in self.blocks
        ]
        last = np.eye(1, self.size + 1, self.size)
        blocks.append(Block(Kink.nonpositive(1), Rows(-last, -np.ones(1))))
        blocks.append(plain_sum(self.size + 1, linear=last[0]))
        return replace(self, blocks=tuple(blocks), scales=np.append(self.scales, 1.0))


def make_model(program: Program, chart: Chart) -> Model:
    blocks = [block.with_rows(lambda rows: _restrict(rows, chart)) for block in program.blocks]
    length, shortest, longest, coarse = _length(blocks)
    length = chart.length or length
    sizes = [_sizes(block, length) for block in blocks]
    links = [
        (size, block.rows, block.atom.width) for size, block in zip(sizes, blocks, strict=True)
    ]
    links = [link for link, block in zip(links, blocks, strict=True) if not block.is_sum]
    links += [(length * t.rows.norms, t.rows, t.atom.width) for b in blocks for t in b.terms]
    extra = extra_sizes(program.extra, [link[:2] for link in links], [link[2] for link in links])

    def join(rows: Rows) -> Rows:
        main = rows.main * length
        if program.extra:
            tail = mx.zeros(len(rows), program.extra) if rows.extra is None else rows.extra
            main = mx.beside(main, mx.scale_columns(tail, extra))
        return replace(rows, main=main, extra=None)

    blocks = [block.with_rows(join) for block in blocks]
    sizes = [_sizes(block, 1.0) for block in blocks]
    slopes = [
        np.linalg.norm(size * np.maximum(np.abs(block.atom.low), np.abs(block.atom.high)))
        for block, size in zip(blocks, sizes, strict=True)
        if isinstance(block.atom, Kink) and not block.atom.is_constraint
    ]
    cost_unit = float(max(slopes, default=0.0)) or 1.0
    row_units = [
        np.full(1, cost_unit) if b.is_sum else mx.nonzero(s)
        for b, s in zip(blocks, sizes, strict=True)
    ]
    scaled = [_scale(b, unit, cost_unit) for b, unit in zip(blocks, row_units, strict=True)]
    scales = np.concatenate([np.full(chart.rank, length), extra])
    finest = min(1.0, shortest / length)
    return Model(
        program,
        chart,
        tuple(scaled),
        scales,
        tuple(row_units),
        cost_unit,
        finest,
        longest / length,
        coarse,
    )


def _restrict(rows: Rows, chart: Chart) -> Rows:
    flat, axes = chart.flat, chart.axes
    shared = rows.columns == flat.columns
    if shared:
        main = mx.cheapest(rows.main @ axes)
    else:  # the linear cost beside terms that treat all columns alike
        main = (axes.T @ mx.dense(rows.main).reshape(-1, flat.columns)).reshape(1, -1)
    grain = rows.grain
    if mx.is_dense(axes) and shared and chart.rank:
        # The errors of a product add up like a random walk, not in the worst way.
        reach = mx.row_norms(axes)
        error = np.sqrt(mx.squares(rows.main) @ reach**2)
        inherited = flat.amplification(rows.main) * np.linalg.norm(flat.units * reach)
        norms = mx.row_norms(main)
        growth = np.repeat(np.where(norms > 0, error / mx.nonzero(norms), 1.0), rows.columns)
        leak = np.repeat(np.where(norms > 0, inherited / mx.nonzero(norms), 0.0), rows.columns)
        grain = np.maximum(grain * growth + leak, 1.0)
    shift = rows.linear(chart.center) + rows.shift
    return Rows(main, shift, rows.extra, rows.columns, shift_noise(rows, flat, chart.center), grain)


def _sizes(block: Block, length: float) -> Array:
    """How much each row of a block changes over a move of `length`."""
    squares = (length * block.rows.norms) ** 2
    for term in block.terms:
        width = term.atom.width
        change = by_group(length * term.rows.norms, width)
        size = np.maximum(change, term.rows.shift) if term.atom.restricted else change
        change = (change * term.atom.steepness(mx.nonzero(size)))[::width]
        squares = squares + mx.squares(term.weights) @ change**2
    return by_group(np.sqrt(squares), block.atom.width)


def _scale(block: Block, unit: Array, cost_unit: float) -> Block:
    atom = block.atom
    if isinstance(atom, Kink) and not atom.is_constraint:
        atom = atom.scaled(unit / cost_unit)
    terms = tuple(replace(t, weights=mx.scale_rows(1 / unit, t.weights)) for t in block.terms)
    return replace(block, atom=atom, rows=block.rows.scaled(1 / unit), terms=terms)


def _distances(rows: Rows, width: int, floor: float = 1e-6) -> Array:
    """How far one must go for each group of rows to be 0, where that is more than rounding.

    Rows below the share `floor` of the longest hardly count in a loss, however far that is.
    """
    shift, norms = by_group(np.abs(rows.shift), width), by_group(rows.norms, width)
    usable = (norms > floor * mx.largest(norms)) & (shift > NONZERO * rows.noise)
    return shift[usable] / norms[usable]


def _lengths(block: Block) -> Iterator[Array]:
    """The lengths that a block suggests for the solution."""
    if not block.terms and not block.is_sum:
        yield _distances(block.rows, block.atom.width, 0.0 if block.atom.is_constraint else 1e-6)
    for term in block.terms:
        degree, norms = term.atom.degree, term.rows.norms
        if degree is None:
            yield 1 / norms[norms > 1e-6 * mx.largest(norms)]
            continue
        yield _distances(term.rows, term.atom.width)
        strength = term.weights @ mx.nonzero(norms[:: term.atom.width]) ** degree
        # Where the term balances a cost's slope, or reaches a constraint's bound.
        rival, power = (
            (block.rows.norms, degree - 1) if block.is_sum else (-block.rows.shift, degree)
        )
        usable = (strength > 0) & (rival > 0)
        if abs(power) >= 0.5 and norms.any():
            yield (rival[usable] / strength[usable]) ** (1 / power)


def _length(blocks: list[Block]) -> tuple[float, float, float, float]:
    """A guess at the solution's size, the data's shortest and longest length, a second guess."""
    costs, limits, shortest, longest, violation = [], [], np.inf, 0.0, 0.0
    for block in blocks:
        for lengths in filter(len, _lengths(block)):
            shortest, longest = min(shortest, lengths.min()), max(longest, lengths.max())
            if block.atom.is_constraint:  # far bounds often stand for no bound
                limits.append(np.sort(lengths)[len(lengths) // 4])
            else:
                costs.append(np.sort(lengths)[len(lengths) // 2])
        if block.atom.is_constraint and not block.is_curved and block.rows.extra is None:
            excess = block.rows.shift - NONZERO * block.rows.noise
            violation = max(violation, (excess / mx.nonzero(block.rows.norms)).max())
    guesses = sorted(costs or limits or [1.0])
    length = float(max(guesses[len(guesses) // 2], violation))
    coarse = float(np.median(limits or [length]))
    return length, float(min(shortest, length)), float(max(longest, length)), coarse
