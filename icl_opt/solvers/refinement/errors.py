"""A Newton step from a checked answer, which serves only to show what rounding does to it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Kink, SecondOrder
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, members
from icl_opt.program import Block, Program
from icl_opt.solvers.refinement.step import Move, Stepper
from icl_opt.tolerances import CURVED_ZERO


def error_step(program: Program, answer: Guess) -> tuple[Move, list[Array]] | None:
    """The step, and the noise in each block's multipliers; `None` where a slope is not finite.

    It holds the rows of kinks whose multipliers are not at an end of their ranges. The step is
    not taken, and so counts among its own errors.
    """
    pairs = enumerate(zip(program.blocks, answer.ys, strict=True))
    parts = [part for k, (block, y) in pairs for part in _regular_parts(block, k, answer.x, y)]
    regular = program.with_blocks(part.block for part in parts)
    ys = [part.entries(answer.ys[part.owner]) for part in parts]
    stepper = Stepper(truncates=False)
    held = list(map(_held_rows, regular.blocks, ys))
    move = stepper.step(State(regular, answer.x), ys, held, fresh=True, skips_noise=True)
    if move is None:
        return None
    noises, ends = [np.zeros(len(y)) for y in answer.ys], np.cumsum([len(y) for y in ys])[:-1]
    for part, noise in zip(parts, np.split(move.y_noise, ends), strict=True):
        noises[part.owner] += part.entries.adjoint(part.gain * noise)
    return move._replace(errors=np.column_stack([move.errors, move.dx])), noises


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
    size, terms, load = (mx.group_maxima(np.abs(v), width) for v in (*check.argument(block, x), y))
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


def _held_rows(block: Block, y: Array) -> Array:
    if not isinstance(block.atom, Kink):
        return np.zeros(len(y), dtype=bool)
    return (block.atom.low < y) & (y < block.atom.high)
