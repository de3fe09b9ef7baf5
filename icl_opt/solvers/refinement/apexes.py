"""Refining a solution whose second-order cones are not strictly complementary.

Such a cone has its argument at the apex and its multiplier on the edge of the polar cone. A solver
leaves both about √ε away, and Newton's method is singular there. So the central path is followed
to its end, and a Newton step serves only to estimate the errors.
"""

from __future__ import annotations

import numpy as np

from icl_opt.atoms import Kink, SecondOrder
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program
from icl_opt.solvers.reductions.presolve import has_large_matrices
from icl_opt.solvers.refinement.active_set import Contradiction, Refined, refine
from icl_opt.solvers.refinement.errors import error_step
from icl_opt.solvers.refinement.path.follow import path_ends
from icl_opt.tolerances import BALANCED, CURVED_ZERO


def refine_with_apexes(
    program: Program, guess: Guess, pivots: int
) -> Refined | Contradiction | Guess:
    """`refine`, or else the end of the central path. That comes first if the guess, which is
    scaled, shows such cones."""
    cones = [k for k, block in enumerate(program.blocks) if isinstance(block.atom, SecondOrder)]
    if any(_is_degenerate(program.blocks[k], guess.x, guess.ys[k]) for k in cones):
        return _along_path(program, guess) or refine(program, guess, pivots)
    found = refine(program, guess, pivots)
    if cones and isinstance(found, Guess) and not has_large_matrices(program):
        return _along_path(program, guess) or found
    return found


def _is_degenerate(block: Block, x: Array, y: Array) -> bool:
    """Whether a cone's argument and the margin of its multiplier are small, and of a like size."""
    size, room = mx.group_maxima(np.abs(block.at(x)), block.atom.width), block.atom.margin(-y)
    return bool(np.any((BALANCED * size < room) & (BALANCED * room < size) & (size < BALANCED)))


def _along_path(program: Program, guess: Guess) -> Refined | None:
    """The checked end, with the errors that a Newton step shows, if that finds no way down."""
    for end in path_ends(program, guess):
        if check.optimality(program, end.x, end.ys) <= check.ROUNDING:
            is_plain = all(map(_is_plain, program.blocks, end.ys))
            found = error_step(program, end) if is_plain else None
            if found is None or found[0].descent is not None:
                return None
            move, noises = found
            return Refined(end.x, end.ys, noises, move.errors, move.null)
    return None


def _is_plain(block: Block, y: Array) -> bool:
    """Whether a kink's multipliers are at their ends or well inside. The slide of a cone's
    multiplier passes on to them, which no estimate of their noise shows."""
    if not isinstance(block.atom, Kink):
        return True
    low, high = block.atom.low, block.atom.high
    room = np.minimum(y - low, high - y)
    return not np.any((room > 0) & (room < CURVED_ZERO * np.minimum(high - low, 1.0)))
