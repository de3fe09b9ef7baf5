"""The witness that linear inequalities are tight on a whole set."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.identity import require, require_implied
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge, is_positive
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program
from icl_opt.tolerances import EPS


class Cancellation(NamedTuple):
    """A step of linear facial reduction: multipliers y ≥ 0 and z under which inequalities and
    equations add up to 0. Every inequality with a multiplier is then tight on the whole set.

    Attributes:
        tight: Those of which that is claimed.
        x: A point of the set.
    """

    inequalities: Rows
    y: Array
    equations: Rows
    z: Array
    tight: Array
    x: Array

    def has_width(self, judge: Judge) -> bool:
        """Whether the weighted slack, which is the same at every point, is more than rounding."""
        pairs = (self.inequalities, self.y), (self.equations, self.z)
        width = -sum(y @ rows.at(self.x) for rows, y in pairs)
        noise = sum(np.abs(y) @ rows.rounding(self.x) for rows, y in pairs)
        return bool(judge.positive(np.array(width), noise, "the width of the set"))

    def applied(self, known: Program, judge: Judge) -> Program:
        """The known constraints, and the tight rows as equations."""
        blocks = Block.inequalities(self.inequalities), Block.equations(self.equations)
        require_implied(blocks, known.rules, self.x, judge)
        gradient, terms = check.lagrangian_gradient(
            replace(known, blocks=blocks), self.x, [self.y, self.z]
        )
        cancels = self.y.min() >= 0 and mx.largest(mx.ratios(gradient, terms)) <= check.ROUNDING
        rows = self.inequalities.take(self.tight).expanded()
        shares = self.y[self.tight] * mx.row_maxima(
            mx.scale_columns(rows.sizes, 1 / mx.nonzero(terms))
        )
        counts = is_positive(shares, EPS) | (rows.norms == 0)
        require(cancels and counts.all() and not self.has_width(judge), "a tight row has no proof")
        return known.with_blocks([*known.blocks, Block.equations(rows)])
