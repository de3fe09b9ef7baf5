"""Showing that cones stay at their apexes, where their multipliers alone leave a ray open.

A multiplier on the edge of the polar cone can slide along it by √ε and pass the check, which turns
its ray by as much. So each ray is widened to a thin polyhedral cone that is sure to hold the true
one. If the other conditions leave no room even in those, no minimizer is off the apexes.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import SecondOrder
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Rows, group_rows, members
from icl_opt.program import Block
from icl_opt.solvers.faces import conditions
from icl_opt.solvers.interior import relative_interior
from icl_opt.solvers.solution import Anchor, Solution
from icl_opt.tolerances import BALANCED, CURVED_ZERO, SURELY_NONZERO, SURELY_ZERO


def settled(solution: Solution, solver: str | None) -> Solution:
    """The solution, with such cones marked if they all stay at their apexes."""
    loose = {
        index: groups
        for index, block in enumerate(solution.scaled.blocks)
        if isinstance(block.atom, SecondOrder) and len(groups := _loose(solution, index))
    }
    if not loose:
        return solution
    program, judge = solution.program, Judge()
    thin = [_thin(program.blocks[k], solution.ys[k], groups) for k, groups in loose.items()]
    with suppress(InfeasibleError, SolverError):
        face, anchor = conditions(_marked(solution, loose, 0.0), judge)
        face = face.with_blocks(block for block in face.blocks if not block.is_curved)
        face = face.beside(program.with_blocks(map(Block.inequalities, thin)))
        inner = relative_interior(face, anchor, solver, judge)[1]
        inner = Anchor(*(part[: program.width] for part in inner))
        is_stuck = all(np.all(-r.at(inner.x) <= SURELY_ZERO * inner.noise(r)) for r in thin)
        if is_stuck and not judge.verdict():
            return _marked(solution, loose, 1.0)
    return solution


def _loose(solution: Solution, index: int) -> Array:
    """The cones at their apexes whose multipliers are plainly not 0, and not plainly inside."""
    block, y = solution.scaled.blocks[index], solution.ys[index]
    z, z_noise, size, noise = (
        mx.by_group(np.abs(v), block.atom.width)[:: block.atom.width]
        for v in (solution.state.z[index], solution.noise(block.rows), y, solution.y_noise[index])
    )
    least = np.maximum(CURVED_ZERO, SURELY_NONZERO * noise)
    is_sure = BALANCED * size > least
    return np.flatnonzero((z <= SURELY_ZERO * z_noise) & is_sure & (block.atom.margin(-y) <= least))


def _thin(block: Block, y: Array, groups: Array) -> Rows:
    """Rows that are at most 0 in a thin cone around the ray of each group's multiplier."""
    width = block.atom.width
    tails = y.reshape(-1, width)[groups, 1:]
    along = (tails / mx.row_norms(tails)[:, None]).ravel()
    heads = np.repeat(groups * width, width - 1)
    entries = members(groups, width).reshape(-1, width)[:, 1:].ravel()
    signs = np.repeat([1.0, -1.0], len(heads))[:, None]
    slopes = -signs * np.tile(along, 2)[:, None] - BALANCED
    mixture = group_rows(signs, np.tile(entries, 2), len(y))
    return block.rows.mapped(Mix(mixture + group_rows(slopes, np.tile(heads, 2), len(y))))


def _marked(solution: Solution, loose: dict[int, Array], size: float) -> Solution:
    """The solution whose face is read from multipliers of this size, central in their cones."""
    signs = [y.copy() for y in solution.ys]
    for index, groups in loose.items():
        atom = solution.scaled.blocks[index].atom
        entries = members(groups, atom.width)
        signs[index][entries] = -size * atom.inward(len(entries))
    return replace(solution, guides=signs)
