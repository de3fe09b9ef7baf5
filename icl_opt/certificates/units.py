"""A change of units by powers of two, which leaves a program the same, with no rounding."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from icl_opt.atoms import GeometricMean, Kink
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program, Term


@dataclass(frozen=True)
class Scaling:
    """x = `columns` · x′; each block's rows are divided by `rows`, and the cost by `cost`."""

    columns: Array
    rows: tuple[Array, ...]
    cost: float

    @staticmethod
    def none(program: Program, cost: float = 1.0) -> Scaling:
        """The units as declared, but for that of the cost."""
        rows = tuple(np.full(len(b.rows), cost if b.is_sum else 1.0) for b in program.blocks)
        return Scaling(np.ones(program.width), rows, cost)

    def apply(self, program: Program) -> Program:
        blocks = []
        for block, unit in zip(program.blocks, self.rows, strict=True):
            block, atom = block.with_rows(lambda rows: rows.in_units(self.columns)), block.atom
            if isinstance(atom, Kink) and not atom.is_constraint:
                atom = atom.scaled(unit / self.cost)
            terms = [Term(t.atom, t.rows, mx.scale_rows(1 / unit, t.weights)) for t in block.terms]
            terms = [_balanced(t) if isinstance(t.atom, GeometricMean) else t for t in terms]
            blocks.append(Block(atom, block.rows.scaled(1 / unit), tuple(terms)))
        metric = None if program.metric is None else program.metric.in_units(self.columns)
        return replace(program, blocks=tuple(blocks), metric=metric)

    def multipliers(self, ys: list[Array]) -> list[Array]:
        """Those of the program as it was, from those of the scaled one."""
        return [y * self.cost / unit for y, unit in zip(ys, self.rows, strict=True)]


def _balanced(mean: Term) -> Term:
    """The same geometric means, with the unit of each entry moved into the weights."""
    lengths = mean.rows.norms
    units = power_of_two(np.where(lengths > 0, lengths, np.abs(mean.rows.shift)))
    weights = mx.scale_columns(mean.weights, -mean.atom.value(units))
    return Term(mean.atom, mean.rows.scaled(1 / units), weights)
