"""Refining a solution whose second-order cones are not strictly complementary.

Such a cone has its argument at the apex and its multiplier on the edge of the polar cone. A solver
leaves both about √ε away, and Newton's method is singular there. So the central path is followed
to its end, and a Newton step serves only to estimate the errors.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt import check
from icl_opt.atoms import Kink, SecondOrder
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, members
from icl_opt.program import Block, Program
from icl_opt.solvers.path import path_ends
from icl_opt.solvers.plan import has_large_matrices
from icl_opt.solvers.refine import Contradiction, Floor, Refined, refine, with_check_noise
from icl_opt.solvers.state import Guess, State
from icl_opt.solvers.step import Stepper
from icl_opt.tolerances import BALANCED, CURVED_ZERO


def refine_with_apexes(
    program: Program, guess: Guess, pivots: int, floor: Floor
) -> Refined | Contradiction | Guess:
    """`refine`, or else the end of the central path. That comes first if the guess, which is
    scaled, shows such cones."""
    cones = [k for k, block in enumerate(program.blocks) if isinstance(block.atom, SecondOrder)]
    if any(_is_degenerate(program.blocks[k], guess.x, guess.ys[k]) for k in cones):
        return _along_path(program, guess, floor) or refine(program, guess, pivots, floor)
    found = refine(program, guess, pivots, floor)
    if cones and isinstance(found, Guess) and not has_large_matrices(program):
        return _along_path(program, guess, floor) or found
    return found


def _is_degenerate(block: Block, x: Array, y: Array) -> bool:
    """Whether a cone's argument and the margin of its multiplier are small, and of a like size."""
    size, room = _sizes(block, block.at(x)), block.atom.margin(-y)
    return bool(np.any((BALANCED * size < room) & (BALANCED * room < size) & (size < BALANCED)))


def _sizes(block: Block, values: Array) -> Array:
    return np.abs(values).reshape(-1, block.atom.width).max(axis=1)


def _along_path(program: Program, guess: Guess, floor: Floor) -> Refined | None:
    for end in path_ends(program, guess):
        if check.optimality(program, end.x, end.ys, floor(end.x)) <= check.ROUNDING:
            is_plain = all(map(_is_plain, program.blocks, end.ys))
            return _with_errors(program, end) if is_plain else None
    return None


def _is_plain(block: Block, y: Array) -> bool:
    """Whether a kink's multipliers are at their ends or well inside. The slide of a cone's
    multiplier passes on to them, which no estimate of their noise shows."""
    if not isinstance(block.atom, Kink):
        return True
    low, high = block.atom.low, block.atom.high
    room = np.minimum(y - low, high - y)
    return not np.any((room > 0) & (room < CURVED_ZERO * np.minimum(high - low, 1.0)))


class _Part(NamedTuple):
    """A block that stands for some entries of another.

    Attributes:
        gain: How many times larger the errors of those entries' multipliers may be than its own.
    """

    block: Block
    owner: int
    entries: Pick
    gain: Array | float = 1.0


def _regular_parts(block: Block, owner: int, x: Array, y: Array) -> list[_Part]:
    """The block in a form for which Newton's system is regular.

    Equations hold the cones at their apexes. A cone that is just off its apex bends so sharply
    that it would drown the others, so its argument is lengthened along its ray.
    """
    if not isinstance(block.atom, SecondOrder):
        return [_Part(block, owner, Pick(len(y)))]
    width = block.atom.width
    size, terms, load = (_sizes(block, v) for v in (*check.argument(block, x), y))
    is_apex = (size <= check.ROUNDING * terms) & (load > 0)
    longer = np.maximum(CURVED_ZERO * terms - size, 0) * (load > 0)
    rays = y * (1 - 2 * block.atom.inward(len(y))) / mx.nonzero(load).repeat(width)
    rows = replace(block.rows, shift=block.rows.shift + longer.repeat(width) * rays)
    others, gains = np.flatnonzero(~is_apex), (1 + longer / mx.nonzero(size)).repeat(width)
    held, bent = (Pick(len(y), members(g, width)) for g in (np.flatnonzero(is_apex), others))
    parts = [
        _Part(Block.equations(block.rows.mapped(held)), owner, held),
        _Part(replace(block, rows=rows).take(others), owner, bent, bent(gains)),
    ]
    return [part for part in parts if len(part.entries)]


def _with_errors(program: Program, end: Guess) -> Refined | None:
    """A checked answer with the errors that a Newton step shows, if that finds no way down."""
    pairs = enumerate(zip(program.blocks, end.ys, strict=True))
    parts = [part for k, (block, y) in pairs for part in _regular_parts(block, k, end.x, y)]
    regular = program.with_blocks(part.block for part in parts)
    ys = [part.entries(end.ys[part.owner]) for part in parts]
    stepper = Stepper()
    stepper.is_blunt = False
    held = list(map(_held_rows, regular.blocks, ys))
    move = stepper.step(State(regular, end.x), ys, held, fresh=True, calm=True)
    if move is None or move.descent is not None:
        return None
    noises, ends = [np.zeros(len(y)) for y in end.ys], np.cumsum([len(y) for y in ys])[:-1]
    for part, noise in zip(parts, np.split(move.y_noise, ends), strict=True):
        noises[part.owner] += part.entries.adjoint(part.gain * noise)
    errors = np.column_stack([move.errors, move.dx])
    return with_check_noise(program, Refined(end.x, end.ys, noises, errors, move.null))


def _held_rows(block: Block, y: Array) -> Array:
    if not isinstance(block.atom, Kink):
        return np.zeros(len(y), dtype=bool)
    return (block.atom.low < y) & (y < block.atom.high)
