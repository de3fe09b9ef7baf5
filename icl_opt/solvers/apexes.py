"""Refining a solution whose second-order cones are not strictly complementary.

Such a cone has its argument at the apex and its multiplier on the edge of the polar cone. An
interior-point method leaves both about √ε away, and Newton's method is singular there. So the cones
are sorted first (Mohammad-Nezhad and Terlaky, Optimization Methods and Software 34, 2019), and the
point comes from a program that holds the apexes by equations. At that point, Newton's method on the
cones' barrier brings the guess's multipliers into balance (Boyd and Vandenberghe, "Convex
Optimization", section 10.3). That needs no interior to end in.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from icl_opt import check
from icl_opt.atoms import Kink, SecondOrder
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Pick, members
from icl_opt.program import Block, Program
from icl_opt.solvers import kkt
from icl_opt.solvers.refine import Contradiction, Floor, Refined, refine
from icl_opt.solvers.state import Guess, State
from icl_opt.tolerances import BALANCED, EPS, SOLVER, SURELY_ZERO

_STEPS = 50
# The shares of the imbalance that a step may take away, and of the rest that go into centering.
_SHARES = (0.97, 0.9, 0.8, 0.65, 0.5, 0.3, 0.15)
_CENTERING = (1.0, 0.3, 0.1)


def refine_with_apexes(
    program: Program, guess: Guess, pivots: int, floor: Floor
) -> Refined | Contradiction | Guess:
    """`refine`, which holds cones at their apexes if a scaled guess shows that some are such."""
    apexes, is_degenerate = [], False
    for block, y in zip(program.blocks, guess.ys, strict=True):
        apexes.append(np.zeros(len(y) // block.atom.width, dtype=bool))
        if isinstance(block.atom, SecondOrder):
            size, room = _sizes(block, guess.x), block.atom.margin(-y)
            apexes[-1] = (BALANCED * size < room) & (size < BALANCED)
            is_degenerate |= bool(np.any(apexes[-1] & (BALANCED * room < size)))
    if is_degenerate and (found := _held(program, guess, guess.ys, apexes, pivots, floor)):
        return found
    rough = refine(program, guess, pivots, floor)
    if not (is_degenerate and isinstance(rough, Refined)):
        return rough
    # Some are truly off their apexes, by less than the guess could show.
    pairs = zip(program.blocks, apexes, strict=True)
    fewer = [marks & (_sizes(block, rough.x) < SOLVER) for block, marks in pairs]
    return _held(program, Guess(rough.x, rough.ys), guess.ys, fewer, pivots, floor) or rough


def _sizes(block: Block, x: Array) -> Array:
    return np.abs(block.at(x)).reshape(-1, block.atom.width).max(axis=1)


def _entries(block: Block, groups: Array) -> Pick:
    return Pick(len(block.rows), members(np.flatnonzero(groups), block.atom.width))


def _held(
    program: Program,
    guess: Guess,
    inner: list[Array],
    apexes: list[Array],
    pivots: int,
    floor: Floor,
) -> Refined | None:
    """The solution with the marked cones at their apexes, for which `inner` lie inside them."""
    parts, picks = [], [_entries(*pair) for pair in zip(program.blocks, apexes, strict=True)]
    for index, (block, marks) in enumerate(zip(program.blocks, apexes, strict=True)):
        parts.append((index, _entries(block, ~marks), block.take(np.flatnonzero(~marks))))
        parts.append((index, picks[index], Block.equations(block.rows.mapped(picks[index]))))
    parts = [part for part in parts if len(part[1])]
    start = Guess(guess.x, [pick(guess.ys[index]) for index, pick, _ in parts])
    found = refine(program.with_blocks(block for _, _, block in parts), start, pivots, floor)
    if not isinstance(found, Refined):
        return None
    ys, noises = ([np.zeros(len(y)) for y in inner] for _ in range(2))
    for (index, pick, _), y, noise in zip(parts, found.ys, found.y_noise, strict=True):
        ys[index] += pick.adjoint(pick(inner[index]) if pick is picks[index] else y)
        noises[index] += pick.adjoint(noise)
    for balanced in _balancing(State(program, found.x), ys, picks):
        if check.optimality(program, found.x, balanced, floor(found.x)) <= check.ROUNDING:
            is_plain = all(map(_is_plain, program.blocks, balanced))
            return found._replace(ys=balanced, y_noise=noises) if is_plain else None
    return None


def _is_plain(block: Block, y: Array) -> bool:
    """Whether a kink's multipliers are at their ends or well inside. Balancing passes the slide of
    a cone's multiplier on to them, which no estimate of their noise shows."""
    if not isinstance(block.atom, Kink):
        return True
    low, high = block.atom.low, block.atom.high
    room = np.minimum(y - low, high - y)
    return not np.any((room > 0) & (room < BALANCED * np.minimum(high - low, 1.0)))


def _balancing(state: State, ys: list[Array], apexes: list[Pick]) -> Iterator[list[Array]]:
    """Where each full step ends. The steps themselves stop short, inside the cones at `apexes`."""
    blocks, ends = state.program.blocks, np.cumsum([len(y) for y in ys])[:-1]
    rows = mx.stack([mx.sparse(state.jacobian(index).main) for index in range(len(ys))])

    def rooms(y: Array) -> Array:
        triples = zip(blocks, apexes, np.split(y, ends), strict=True)
        found = [block.atom.margin(-pick(part)) for block, pick, part in triples if len(pick)]
        return np.concatenate([np.zeros(0), *found])

    firm = [_firm(*each) for each in zip(blocks, ys, state.z, apexes, strict=True)]
    fixed, starts = mx.sparse(sp.block_diag(firm)), np.append(0, ends)
    y = np.concatenate(ys)
    for _ in range(_STEPS):
        time_left()
        ys = np.split(y, ends)
        parts, steps = [fixed], [np.zeros(fixed.shape[0])]
        for block, pick, part, start in zip(blocks, apexes, ys, starts, strict=True):
            if isinstance(block.atom, SecondOrder) and len(pick):
                own, step = block.atom.barrier_root(pick(part))
                parts.append(mx.spread_columns(own, start + pick.index, len(y)))
                steps.append(step)
        root, inward, imbalance = mx.sparse_stack(parts), np.concatenate(steps), state.gradient(ys)
        size = max(mx.largest(imbalance), EPS)
        sides = np.zeros((len(inward) + len(imbalance), 2))
        sides[len(inward) :, 0], sides[: len(inward), 1] = -imbalance, size * inward
        try:
            solve = kkt.augmented_inverse(root @ rows, size, (SURELY_ZERO * EPS) ** 2 / size)
        except RuntimeError:  # SuperLU's word for a singular matrix
            return
        step, centering = (root.T @ solve(sides)[: len(inward)]).T
        yield [
            b.atom.project(part) for b, part in zip(blocks, np.split(y + step, ends), strict=True)
        ]
        trials = ((y + a * step + c * (1 - a) * centering, a) for a in _SHARES for c in _CENTERING)
        least = rooms(y) / 2
        found = next((new for new, a in trials if np.all(rooms(new) >= (1 - a) * least)), None)
        if found is None or size <= EPS:
            return
        y = found


def _firm(block: Block, y: Array, z: Array, apexes: Pick) -> Matrix:
    """Rows that span the ways in which the other multipliers can change while z stays."""
    turn, weights = block.atom.linearize((y + z) * (1 - apexes.adjoint(np.ones(len(apexes)))))
    return mx.sparse(turn(mx.diagonal(np.ones(len(y)))))[weights == 1]
