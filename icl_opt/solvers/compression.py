"""Relaxations that show the face of a semidefinite program with no strictly complementary solution.

There a multiplier can slide by √ε unseen, and the face with it. But where the multiplier's diagonal
is 0 its rows are too, so the principal submatrix on the other rows has the same multiplier, and
that smaller cone may well be strictly complementary. A relaxation's minimizers that meet the whole
program's constraints, if there are any, are exactly the minimizers of that program. This is
partial facial reduction of the dual (Permenter and Parrilo, Mathematical Programming 171, 2018).
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from icl_opt.atoms import Semidefinite
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick
from icl_opt.program import Block, Program
from icl_opt.solvers import backend
from icl_opt.solvers.attempts import solve
from icl_opt.solvers.scaling import scale, uniform
from icl_opt.solvers.solution import Solution
from icl_opt.tolerances import SOLVER

# A solver leaves a zero on the diagonal at the square root of its accuracy, or at a higher root.
_SHARES = (SOLVER**0.25, SOLVER**0.1)


def compressed_solutions(program: Program, solver: str | None) -> Iterator[Solution]:
    """Well-conditioned minimizers of the program with some rows of its matrices left out."""
    if not matrices_of(program).blocks:
        return
    program = uniform(program)
    guess = backend.by_cvxpy(scale(program).apply(program), backend.candidates(solver)[0], SOLVER)
    heights = {program.height}
    for share in _SHARES if guess is not None else ():
        assert guess is not None
        pairs = zip(program.blocks, guess.ys, strict=True)
        relaxed = program.with_blocks(_compressed(block, y, share) for block, y in pairs)
        if relaxed.height in heights:
            continue
        heights.add(relaxed.height)
        try:
            solution = solve(relaxed, solver, feasible=True)
        except SolverError:
            continue
        if solution is not None and not solution.is_ill_conditioned:
            yield solution


def matrices_of(program: Program) -> Program:
    """The constraints that a compression relaxes."""
    return program.with_blocks(b for b in program.blocks if isinstance(b.atom, Semidefinite))


def _compressed(block: Block, y: Array, share: float) -> Block:
    if not isinstance(block.atom, Semidefinite):
        return block
    order = block.atom.order
    diagonal = -y[:: order + 1]
    kept = np.flatnonzero(diagonal > share * max(mx.largest(diagonal), share))
    rows = block.rows.take((order * kept[:, None] + kept).ravel())
    if len(kept) > 1:
        return Block(Semidefinite(len(rows)), rows)
    return Block.inequalities(rows.mapped(Pick(len(rows), None, -np.ones(len(rows)))))
