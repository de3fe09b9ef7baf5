"""Taking out the unknowns that are alone in an equation, which would only add to the fill."""

from __future__ import annotations

import numpy as np

from icl_opt.certificates.solution import Anchor
from icl_opt.certificates.state import Guess, State
from icl_opt.certificates.substitution import substituted
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program


class Fixed:
    """Such unknowns of a program.

    Attributes:
        x: The point given, with these at their values.
        rest: The program with those values among its constants.
    """

    def __init__(self, program: Program, x: Array) -> None:
        self._program, self.x = program.expanded(), x.copy()
        self._bounds: list[tuple[int, Array, Array, Array]] = []
        is_known = np.zeros(len(x), dtype=bool)
        for index, block in enumerate(self._program.blocks):
            if block.is_equality:
                rows = np.flatnonzero(mx.row_counts(block.rows.main) == 1)
                entries = mx.without_zeros(mx.sparse(block.rows.main[rows]))
                first = np.unique(entries.indices, return_index=True)[1]
                first = first[~is_known[entries.indices[first]]]
                rows, columns, slopes = rows[first], entries.indices[first], entries.data[first]
                self.x[columns], is_known[columns] = -block.rows.shift[rows] / slopes, True
                self._bounds.append((index, rows, columns, slopes))
        at = Anchor(self.x, np.zeros((len(x), 1)))
        self.rest = substituted(self._program, is_known, at) if is_known.any() else self._program

    def balanced(self, guess: Guess) -> Guess:
        """A guess for the rest, in which those equations bear what is left of the gradient."""
        ys = [y.copy() for y in guess.ys]
        for index, rows, _, _ in self._bounds:
            ys[index][rows] = 0.0
        gradient = State(self._program, guess.x).gradient(ys)
        for index, rows, columns, slopes in self._bounds:
            ys[index][rows] = -gradient[columns] / slopes
        return Guess(guess.x, ys)
