"""A program's constraints, sorted by kind."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.rows import Rows, stack_rows
from icl_opt.program import Block, Program


class Constraints(NamedTuple):
    """The linear equations and inequalities, each as one stack of rows, and the curved blocks."""

    equations: Rows
    inequalities: Rows
    curved: list[Block]

    @staticmethod
    def of(program: Program) -> Constraints:
        def stacked(blocks: list[Block]) -> Rows:
            parts = [block.rows for block in blocks]
            return stack_rows(parts or [Rows(np.zeros((0, program.width)), np.zeros(0))])

        linear = [block for block in program.constraints if not block.is_curved]
        return Constraints(
            stacked([block for block in linear if block.is_equality]),
            stacked([block for block in linear if not block.is_equality]),
            [block for block in program.constraints if block.is_curved],
        )

    @property
    def linear(self) -> Constraints:
        return self._replace(curved=[])

    def independent(self, judge: Judge) -> Constraints:
        """The same constraints without the equations that others imply.

        Rounding can make dependent equations look independent. Their multipliers are then huge,
        and a row that they leave free seems stuck.
        """
        kept = NullSpace(self.equations, judge).independent
        return self._replace(equations=self.equations.take(kept))

    def program(self, like: Program) -> Program:
        blocks = Block.equations(self.equations), Block.inequalities(self.inequalities)
        return Program(like.size, like.extra).with_blocks([*blocks, *self.curved])
