"""The one scaling: a program in units in which its points and multipliers are near 1.

The columns come from Curtis and Reid's least squares on the logarithms of all the data together:
matrices, right-hand sides, bounds and costs. So they do not depend on the units given. Then a
penalty may shorten a column, and each row is divided by its largest entry. Every factor is a power
of two, so the scaled program is the same program, with no rounding.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE, GeometricMean, Kink, LogDet, SecondOrder
from icl_opt.certificates.units import Scaling
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import Ties, column_scales, power_of_two
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows, members
from icl_opt.program import Block, Program, Term
from icl_opt.tolerances import BALANCED, CONFLICT, FAR_OUT, SOLVER

# The weight of what only limits a size from above: a bound that is met, or a penalty.
_WEAK = 1e-3
# No row's constant, and no cost, is left more than this many times the rest.
RANGE = 2.0**20
# From this many unknowns on, sparsity is worth more than a start.
MANY = 200


def _offset(rows: Rows, center: Array) -> Array:
    """The values at the center, with 0 for what is only rounding."""
    if not center.any():
        return np.where(np.abs(rows.shift) > CONFLICT * rows.noise, rows.shift, 0.0)
    values = rows.at(center)
    return np.where(np.abs(values) > CONFLICT * rows.rounding(center), values, 0.0)


def _without_negligible(sizes: Matrix) -> Matrix:
    """The entries of one cost, without those that are negligible in both row and column.

    A fit of logarithms heeds a tiny entry as much as a large one, so the tails of a kernel would
    drag it far from the entries that make the loss.
    """
    across, down = BALANCED**2 * mx.row_maxima(sizes), BALANCED**2 * mx.column_maxima(sizes)
    if mx.is_dense(sizes):
        return sizes * ((sizes >= across[:, None]) | (sizes >= down))
    sizes = mx.sparse(sizes)
    is_kept = sizes.data >= np.minimum(across[mx.entry_rows(sizes)], down[sizes.indices])
    return mx.with_entries(sizes, sizes.data * is_kept)


class _Cost(NamedTuple):
    """Rows that cost `weights · |value| ** degree`, with their `values` at the center."""

    sizes: Matrix
    values: Array
    weights: Array
    degree: float


class _Evidence:
    """What the data say about sizes. Unit 0 is that of the cost."""

    def __init__(self, program: Program, center: Array, point: Array | None) -> None:
        self.center, self.point, self.units = center, point, 1
        self.matrices: list[Matrix] = []
        self.ties: list[tuple[Array, ...]] = []
        self.links = [np.zeros((0, 5))]
        self.costs: list[_Cost] = []
        self.limits: list[tuple[int, Array]] = []
        self.forced = np.zeros(program.width, dtype=bool)
        self.slopes, self.bends = np.zeros((2, len(self.forced)))
        for block in program.blocks:
            if block.is_sum:
                self._sum(block)
            elif isinstance(block.atom, Kink) and not block.atom.is_constraint:
                slopes = np.maximum(-block.atom.low, block.atom.high)
                self._cost(block.rows, slopes, 1.0, penalty=True)
            else:
                self._constraint(block)

    def _add(
        self, sizes: Matrix, pair: tuple[Array, Array], values: Array, trust: Array, offsets: Array
    ) -> None:
        self.matrices.append(sizes)
        targets = np.log2(mx.nonzero(np.abs(values)))
        self.ties.append((*pair, offsets, targets, trust * (values != 0)))
        self.units = max(self.units, 1 + int(pair[0].max()))

    def _sum(self, block: Block) -> None:
        sizes, zeros = block.rows.sizes, np.zeros(1)
        self.slopes += np.ones(1) @ sizes
        self._add(sizes, (zeros.astype(int),) * 2, zeros, zeros, zeros)
        for term in block.terms:
            weights = np.repeat(term.pull(np.ones(len(block.rows))), term.atom.width)
            rows = term.rows
            if isinstance(term.atom, LogDet):
                self._determinant(rows, weights[0])
                continue
            if isinstance(term.atom, GeometricMean):
                self._mean(term, np.zeros(1, dtype=int))
                continue
            if term.atom == SQUARE and not _offset(rows, self.center).any():
                # A quadratic form has many roots. All they share is the length of each column.
                lengths = np.sqrt(mx.squares(rows.main).T @ weights)
                self.bends += lengths**2
                if mx.row_counts(rows.main).max() > 1:
                    main = mx.cheapest(mx.diagonal(lengths)[lengths > 0])
                    rows, weights = Rows.declared(main), np.ones(main.shape[0])
            self._cost(rows, weights, term.atom.degree, not term.atom.restricted)

    def _determinant(self, rows: Rows, weight: float) -> None:
        """Its rows have the units of a congruence, and its weight is a unit of the cost."""
        first, second = self.units + np.array(np.triu_indices(math.isqrt(2 * len(rows))))
        values = _offset(rows, self.center)
        self._add(
            rows.significant, (first, second), values, np.ones(len(rows)), np.zeros(len(rows))
        )
        self.links.append(np.array([[first[0], 0, 0, np.log2(weight), len(rows)]]))

    def _mean(self, term: Term, units: Array) -> None:
        """Each entry of a geometric mean has its own unit. Weak links make their mean that of
        the block's row, whose `units` these are, and yet leave them free to differ."""
        assert isinstance(term.atom, GeometricMean)
        rows, width, entries = term.rows, term.atom.width, mx.sparse(term.weights).tocoo()
        own, ones = self.units + np.arange(len(rows)), np.ones(len(rows))
        places, row = members(entries.col, width), entries.row.repeat(width)
        logs = np.log2(mx.nonzero(entries.data)).repeat(width)
        shares = _WEAK**2 * np.tile(term.atom.shares, entries.nnz)
        self.links.append(np.column_stack([own[places], ones[places], units[row], logs, shares]))
        self._add(rows.significant, (own, own), _offset(rows, self.center), ones, 0 * ones)

    def _cost(self, rows: Rows, weights: Array, degree: float | None, penalty: bool) -> None:
        """Rows of one cost share a unit, but for what their weights say."""
        values = np.ones(len(rows)) if degree is None else np.abs(_offset(rows, self.center))
        logs, unit = np.log2(mx.nonzero(weights)), self.units
        level = float(logs.mean())
        offsets = (level - logs) / degree if degree and degree >= 1 else np.zeros(len(logs))
        self._add(
            _without_negligible(rows.significant),
            (np.full(len(logs), unit),) * 2,
            values,
            np.ones(len(logs)),
            offsets,
        )
        self.links.append(np.array([[unit, degree or 0, 0, level, 1 if values.any() else _WEAK]]))
        if penalty:
            self.costs.append(_Cost(rows.sizes, values, weights, degree or 0.0))

    def _constraint(self, block: Block) -> None:
        rows, width = block.rows, block.atom.width
        first, second = (self.units + units for units in block.atom.units(len(rows)))
        values = _offset(rows, self.center)
        met = np.repeat(block.atom.margin(values) > 0, width) & (not block.is_curved)
        if self.point is not None and block.is_equality:
            values = np.abs(values) + rows.terms(self.point)
        if not block.is_curved:
            self.limits.append((sum(len(tie[0]) for tie in self.ties), met))
        self._add(
            rows.significant,
            (first, second),
            values,
            np.where(met, _WEAK, 1.0),
            np.zeros(len(rows)),
        )
        self.forced |= rows.adjoint_terms(values * ~met) > 0
        for term in block.terms:
            if isinstance(term.atom, GeometricMean):
                self._mean(term, first)
                continue
            degree, count = term.atom.degree, len(term.rows)
            entries = mx.sparse(term.weights).tocoo()
            own = self.units + np.arange(count) // term.atom.width
            ones = np.ones(entries.nnz)
            logs = np.log2(mx.nonzero(entries.data))
            shares = (entries.data > 0) / np.bincount(entries.row)[entries.row]
            link = (
                self.units + entries.col,
                (degree or 0) * ones,
                first[entries.row],
                logs,
                shares,
            )
            self.links.append(np.column_stack(link))
            values = np.ones(count) if degree is None else _offset(term.rows, self.center)
            self._add(term.rows.significant, (own, own), values, np.ones(count), np.zeros(count))

    def columns(self) -> Array:
        ties = Ties(*map(np.concatenate, zip(*self.ties, strict=True)), np.vstack(self.links))  # type: ignore[call-arg]
        sizes = mx.stack(self.matrices)
        scales = column_scales(sizes, ties)
        # A fit takes up a part of what is far off, so that is judged by a fit that hardly heeds it.
        if self._negligible(sizes, ties, scales, SOLVER**0.5).any():
            plain = column_scales(sizes, ties._replace(trust=_WEAK * ties.trust))
            if (negligible := self._negligible(sizes, ties, plain, SOLVER)).any():
                scales = column_scales(sizes, ties._replace(trust=ties.trust * ~negligible))
        return np.minimum(scales, self._affordable())

    def _negligible(self, sizes: Matrix, ties: Ties, scales: Array, share: float) -> Array:
        """The linear constraints whose constants are this small a share of one that forces a move.

        Computed data have 1e-16 where 0 is meant, and that says nothing of any size.
        """
        known, forcing = np.zeros((2, len(ties.trust)), dtype=bool)
        for start, met in self.limits:
            known[start : start + len(met)], forcing[start : start + len(met)] = True, ~met
        known &= ties.trust > 0
        if not (known & forcing).any():
            return known & forcing
        entries = mx.row_maxima(mx.scale_columns(sizes, scales))
        moves = np.where(known & (entries > 0), np.exp2(ties.targets) / mx.nonzero(entries), 0.0)
        reach = mx.largest(moves[forcing])
        if self.slopes.any() and self.bends.any():
            # A slope beside a square asks for a move too, as far as the bounds allow.
            slope, bend = (
                np.median(v[v > 0]) for v in (self.slopes * scales, self.bends * scales**2)
            )
            reach = max(reach, min(slope / bend, mx.largest(moves)))
        return known & (moves < share * reach)

    def _affordable(self) -> Array:
        """How far each unknown can go before a penalty outweighs the cost at the center.

        A feature of size 1e-30 would need a weight of 1e30 to count, and a penalty forbids that.
        """
        limits = np.full(len(self.forced), np.inf)
        costs = [(c.weights * c.values**c.degree)[c.values > 0] for c in self.costs]
        known = np.concatenate([np.zeros(0), *costs])
        for sizes, values, weights, degree in self.costs if len(known) else ():
            if degree >= 1 and not values.any():
                reach = (len(known) * np.median(known) / mx.nonzero(weights)) ** (1 / degree)
                steepest = mx.column_maxima(mx.scale_rows(1 / mx.nonzero(reach), sizes))
                limits = np.minimum(limits, np.where(steepest, 1 / power_of_two(steepest), np.inf))
        return np.where(self.forced, np.inf, limits)


def adds_up(program: Program, scaling: Scaling, point: Array) -> bool:
    """Whether the equations have far larger terms at a point than their data suggest.

    In a long chain of them, such as the steps of a motion, small terms add up to large ones.
    """
    equations = [block.rows for block in program.blocks if block.is_equality]
    shares = [mx.ratios(rows.terms(point), rows.terms(scaling.columns)) for rows in equations]
    return bool(shares) and bool(FAR_OUT**0.5 < np.mean(np.concatenate(shares)) < RANGE)


def scale(program: Program, center: Array | None = None, point: Array | None = None) -> Scaling:
    """The scaling of a program, for moves away from `center`.

    Each equation gets the size of its terms at `point`, if one is given.
    """
    if not program.blocks:
        return Scaling.none(program)
    program, center = program.expanded(), np.zeros(program.width) if center is None else center
    columns = _Evidence(program, center, point).columns()

    def largest(rows: Rows) -> Array:
        return mx.row_maxima(mx.scale_columns(rows.absolute, columns))

    def changes(term: Term) -> Array:
        """How much each group of a term changes over a move of one unit."""
        width = term.atom.width
        if isinstance(term.atom, GeometricMean):
            moves = largest(term.rows)
            return -term.atom.value(np.where(moves > 0, moves, np.abs(term.rows.shift)))
        move = mx.by_group(largest(term.rows), width)
        size = np.maximum(move, mx.by_group(np.abs(_offset(term.rows, center)), width))
        return (move * term.atom.steepness(mx.nonzero(size)))[::width]

    units, costs = [], [np.zeros(0)]
    for block in program.blocks:
        if block.is_sum:
            ones = np.ones(len(block.rows))
            costs.append(block.rows.adjoint_terms(ones) * columns)
            costs += [term.pull(ones) * changes(term) for term in block.terms]
            units.append(ones)
            continue
        sizes = largest(block.rows)
        for term in block.terms:
            sizes = np.maximum(sizes, mx.row_maxima(mx.scale_columns(term.weights, changes(term))))
        if isinstance(block.atom, Kink) and not block.atom.is_constraint:
            costs.append(np.maximum(-block.atom.low, block.atom.high) * sizes)
        units.append(_row_units(block, sizes, np.abs(_offset(block.rows, center))))
    known = np.concatenate(costs)
    known = known[known > 0] if known.any() else np.ones(1)
    cost = float(power_of_two(np.maximum(np.median(known), known.max() / RANGE**0.5)))
    units = [cost * u if b.is_sum else u for b, u in zip(program.blocks, units, strict=True)]
    return Scaling(columns, tuple(units), cost)


def is_far(program: Program, x: Array, factor: float, scaling: Scaling | None = None) -> bool:
    """Whether a point is so many of its units from the origin, and some row or the margin of
    some cone cancels by as much."""
    if scaling is not None and mx.largest(x / scaling.columns) <= factor:
        return False
    cones = (block for block in program.blocks if block.atom.curved)
    margins = ((b.rows, b.atom.margin(b.at(x)).repeat(b.atom.width)) for b in cones)
    values = itertools.chain(((rows, rows.at(x)) for rows in program.all_rows()), margins)
    cancels = any(np.any(r.terms(x) > factor * (np.abs(r.shift) + np.abs(z))) for r, z in values)
    return cancels and mx.largest(x / (scaling or scale(program)).columns) > factor


def _row_units(block: Block, sizes: Array, offsets: Array) -> Array:
    """What to divide a block's rows by, so that its atom stays the same."""
    if not block.atom.curved:
        return power_of_two(np.maximum(sizes, offsets / RANGE))
    first, second = block.atom.units(len(sizes))
    units, own = np.zeros(first.max() + 1), first == second
    np.maximum.at(units, first[own], np.maximum(sizes, offsets)[own])
    units = np.where(units > 0, units, mx.largest(sizes) or 1.0)
    roots = power_of_two(np.sqrt(units))
    return roots[first] * roots[second]


def is_large_and_sparse(program: Program) -> bool:
    """Whether a solver's whole run costs no more than a few changes of the active set."""
    if program.width <= MANY or program.has_determinant:
        return False
    entries = sum(mx.row_counts(rows.main).sum() for rows in program.all_rows())
    return bool(entries < program.width**2 / 8)


def variation(program: Program, x: Array) -> float:
    """About how much the cost varies near a solver's point.

    The scaling around x goes by typical values of the rows, and a solver leaves 1e-9 where 0 is
    meant. The mean of the rows in kinks and norms is not misled, but overstates it along a ray.
    """
    scaling = scale(program)
    pairs = zip(program.blocks, scaling.rows, strict=True)
    values = [
        np.abs(block.rows.at(x)) / unit
        for block, unit in pairs
        if isinstance(block.atom, SecondOrder) or not (block.is_sum or block.atom.is_constraint)
    ]
    mean = float(np.concatenate(values).mean()) if values else 0.0
    return max(scale(program, x).cost, min(scaling.cost * mean, abs(program.cost(x))))
