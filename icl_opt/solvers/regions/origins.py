"""Finding rows by where they came from: their step, their constraint and their entry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program


def with_step(program: Program, step: int, known: int = -1) -> Program:
    """The program with the step's number in each origin, but for those of steps up to `known`."""

    def stamp(rows: Rows) -> Rows:
        origin = rows.origins().copy()
        origin[origin[:, 0] > known, 0] = step
        return replace(rows, origin=origin)

    return program.with_rows(stamp)


def steps_of(block: Block) -> Array:
    """The step that brought each group of a block."""
    return block.rows.origins()[:: block.atom.width, 0]


def keys_of(rows: Rows, step: int) -> Array:
    """For each row of a step, one number that sorts by its constraint and then by its entry."""
    origin = rows.origins()
    origin = origin[origin[:, 0] == step].astype(np.int64)
    return (origin[:, 1] << 32) + origin[:, 2]


def keys_in(blocks: Iterable[Block], step: int) -> Array:
    return np.concatenate([np.zeros(0, dtype=int), *(keys_of(b.rows, step) for b in blocks)])


def by_origin(block: Block, size: int) -> dict[tuple[int, ...], list[int]]:
    """The groups of a block that hold no extra coordinate, by their origin."""
    width, probe = block.atom.width, (np.arange(block.rows.main.shape[1]) >= size) * 1.0
    plain = np.flatnonzero(~block.groups_with(Rows.terms, probe))
    result: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for group, key in zip(
        plain.tolist(), block.rows.origins()[plain * width].tolist(), strict=True
    ):
        result[tuple(key)].append(group)
    return result


def without(program: Program, unwanted: Callable[[tuple[int, ...]], bool], curved: bool) -> Program:
    """The program without some inequalities and cones on w; with `curved`, only curved ones."""
    blocks = []
    for block in program.blocks:
        if block.is_curved or not (curved or block.is_equality):
            found = by_origin(block, program.size)
            groups = [group for key in filter(unwanted, found) for group in found[key]]
            block = block.take(np.delete(np.arange(len(block.rows) // block.atom.width), groups))
        blocks.append(block)
    return program.with_blocks(blocks)
