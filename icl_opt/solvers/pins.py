"""Holding an argument at a point where its atom is singular, so that Newton's method can work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, stack_rows
from icl_opt.program import Block, Program, Term
from icl_opt.solvers.scaling import Scaling, in_units
from icl_opt.solvers.solution import Solution
from icl_opt.solvers.state import Guess

# How near its singular point, in scaled units, a solver may leave an argument that belongs there.
_NEAR = (1e-3, 1e-7, 3e-2)


class Pinned(NamedTuple):
    """A program in which `pins`, the last blocks, stand for some groups of the cost's terms."""

    program: Program
    scaling: Scaling
    guess: Guess
    pins: list[Term]

    def holds(self, solution: Solution) -> bool:
        """Whether the pins' multipliers are subgradients at the singular points, and only there."""
        start = len(self.program.blocks) - len(self.pins)
        ys = self.scaling.multipliers(solution.ys)[start:]
        noises = self.scaling.multipliers(solution.y_noise)[start:]
        for pin, y, noise in zip(self.pins, ys, noises, strict=True):
            weights = np.repeat(pin.pull(np.ones(1)), pin.atom.width)
            if not pin.atom.pin_holds(y / weights, noise / weights):
                return False
        return True


def pinnings(program: Program, scaling: Scaling, guess: Guess) -> Iterator[Pinned]:
    """Each way to pin the arguments that a scaled guess has near a singular point; then none."""
    seen = {0}
    singular = any(t.atom.singular(*np.ones((2, t.atom.width))) is not None for t in program.terms)
    for near in _NEAR if singular else ():
        blocks, pins = [], []
        for block in program.blocks:
            terms = []
            for term in block.terms:
                rows = in_units(term.rows, scaling.columns)
                found = term.atom.singular(rows.at(guess.x), near * rows.norms)
                if block.is_sum and found is not None and found.any():
                    pins.append(term.take(np.flatnonzero(found)))
                    term = term.take(np.flatnonzero(~found))
                terms += [term] if len(term.rows) else []
            blocks.append(replace(block, terms=tuple(terms)))
        if (count := sum(len(pin.rows) for pin in pins)) not in seen:
            seen.add(count)
            yield _pinned(replace(program, blocks=tuple(blocks)), scaling, guess, pins)
    yield Pinned(program, scaling, guess, [])


def released(program: Program, guess: Guess) -> Iterator[Guess]:
    """The guess with no multipliers for the constraints that have a term near the edge of its
    domain, if there are any. On the edge the slope is infinite, and the multiplier must be 0."""
    ys = list(guess.ys)
    for index, block in enumerate(program.blocks):
        for term in block.terms:
            if term.atom.restricted and not block.is_sum:
                near = term.rows.at(guess.x) <= _NEAR[0] * term.rows.norms
                groups = near.reshape(-1, term.atom.width).any(axis=1)
                ys[index] = ys[index] * (term.weights @ (1.0 * groups) == 0)
    if not all(map(np.array_equal, ys, guess.ys)):
        yield guess._replace(ys=ys)


def _pinned(program: Program, scaling: Scaling, guess: Guess, pins: list[Term]) -> Pinned:
    new = [Block(pin.atom.pin(len(pin.rows)), pin.rows.expanded()) for pin in pins]
    units = [power_of_two(in_units(block.rows, scaling.columns).norms) for block in new]
    blocks, ys = list(program.blocks), list(guess.ys)
    if equations := [block.rows for block in new if block.is_equality]:
        # An atom's domain bounds the same rows as its pin. If it took a share of the multipliers,
        # the pin's own would not show whether the singular point is optimal.
        for place, block in enumerate(blocks):
            if block.atom.is_constraint and not block.is_curved and not block.is_equality:
                idle = _idle(stack_rows(equations), block.rows)
                main = mx.scale_rows(1.0 * ~idle, block.rows.main)
                blocks[place] = replace(
                    block, rows=replace(block.rows, main=main, shift=block.rows.shift * ~idle)
                )
                ys[place] = ys[place] * ~idle
    program = replace(program, blocks=(*blocks, *new)).with_rows(Rows.expanded)
    ys += [np.full(len(block.rows), 0.0 if block.is_equality else 1e-9) for block in new]
    return Pinned(program, replace(scaling, rows=(*scaling.rows, *units)), Guess(guess.x, ys), pins)


def _idle(pins: Rows, rows: Rows) -> Array:
    """The inequalities that are 0 wherever the pins are."""

    def homogeneous(part: Rows) -> Rows:
        return Rows(mx.beside(part.main, part.shift[:, None]), np.zeros(len(part)))

    asked = homogeneous(rows)
    return ~NullSpace(homogeneous(pins), Judge(), asked.sizes).moves(asked, Judge())
