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
from icl_opt.certificates.solution import Solution
from icl_opt.errors import SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick
from icl_opt.program import Block, Program
from icl_opt.solvers.engines import backend
from icl_opt.solvers.faces.sensitivity import with_drift
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.reductions.presolve import has_large_matrices
from icl_opt.solvers.reductions.scaling import scale, uniform
from icl_opt.tolerances import NONZERO, SOLVER

# A solver leaves a zero on the diagonal at the square root of its accuracy, or at a higher root.
_SHARES = (SOLVER**0.25, SOLVER**0.1)


def compressed_solutions(program: Program, solver: str | None) -> Iterator[Solution]:
    """Optimal multipliers of relaxations, as the program's own. The points need not be feasible."""
    if not any(isinstance(block.atom, Semidefinite) for block in program.blocks):
        return
    if has_large_matrices(program):
        return
    scaling = scale(program := uniform(program))
    scaled, heights = scaling.apply(program), {program.height}
    if (guess := backend.by_cvxpy(scaled, backend.candidates(solver)[0], SOLVER)) is None:
        return
    for share in _SHARES:
        parts = [_compressed(*pair, share) for pair in zip(scaled.blocks, guess.ys, strict=True)]
        relaxed = scaled.with_blocks(block for block, _ in parts)
        if relaxed.height in heights:
            continue
        heights.add(relaxed.height)
        try:
            found = solve(relaxed, solver, feasible=True)
        except SolverError:
            continue
        if found.singular or found.is_ill_conditioned:
            continue
        ys, noises = (
            _padded(parts, found.scaling.multipliers(v)) for v in (found.ys, found.y_noise)
        )
        (x, errors), noises = found.anchor, [np.abs(noise) for noise in noises]
        found, every = with_drift(found, NONZERO), np.arange(len(x))
        yield Solution(program, scaling, x, ys, noises, errors, 0 * x, every, relaxed=found)


def _padded(parts: list[tuple[Block, Pick]], values: list[Array]) -> list[Array]:
    rest = iter(values)
    return [pick.adjoint(next(rest) if len(pick) else np.zeros(0)) for _, pick in parts]


def _compressed(block: Block, y: Array, share: float) -> tuple[Block, Pick]:
    """A block on the rows in which its multiplier's diagonal is not 0, and the map to those."""
    if not isinstance(block.atom, Semidefinite):
        return block, Pick(len(y))
    diagonal = -y[:: block.atom.order + 1]
    kept = np.flatnonzero(diagonal > share * max(mx.largest(diagonal), share))
    entries = (len(diagonal) * kept[:, None] + kept).ravel()
    if len(kept) > 1:
        return Block(Semidefinite(len(entries)), block.rows.take(entries)), Pick(len(y), entries)
    pick = Pick(len(y), entries, -np.ones(len(entries)))
    return Block.inequalities(block.rows.mapped(pick)), pick
