"""Polishing at the points where an atom is singular, by holding its argument there."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.solvers.model import Model, make_model
from icl_opt.solvers.newton import Guess, multiplier_rounds
from icl_opt.solvers.polish import Solution, polish
from icl_opt.solvers.program import Block
from icl_opt.solvers.state import State


def polish_with_pins(model: Model, guess: Guess) -> Solution | None:
    """Polish, first with the arguments that are near a singular point pinned to it."""
    if len(model.blocks) == len(model.program.blocks):
        for near in (1e-3, 1e-7, 3e-2):
            solution = _polish_pinned(model, guess, near)
            if solution is not None:
                return solution
    return polish(model, guess)


def _polish_pinned(model: Model, guess: Guess, near: float) -> Solution | None:
    if all(
        term.atom.singular(np.zeros(term.atom.width), np.ones(1)) is None for term in model.terms
    ):
        return None
    state, blocks, pins = State(model, guess.x), [], []
    for index, block in enumerate(model.program.blocks):
        terms = []
        for term, (scaled, z, _) in zip(block.terms, state.terms(index), strict=True):
            found = term.atom.singular(z, near * state.extent * scaled.rows.norms)
            if block.is_sum and found is not None and found.any():
                pins.append(term.take(np.flatnonzero(found)))
                term = term.take(np.flatnonzero(~found))
            if len(term.rows):
                terms.append(term)
        blocks.append(replace(block, terms=tuple(terms)))
    if not pins or model.chart.flat.columns > 1:
        return None
    blocks += [Block(pin.atom.pin(len(pin.rows)), pin.rows) for pin in pins]
    length = float(model.scales[0]) if model.chart.rank else None
    pinned = make_model(model.program.with_blocks(blocks), replace(model.chart, length=length))
    count = len(model.blocks)
    ys = [
        y * new / old * model.cost_unit / pinned.cost_unit
        for y, old, new in zip(guess.ys, model.row_units, pinned.row_units, strict=False)
    ]
    x = guess.x * model.scales / pinned.scales
    start = _loaded(pinned, Guess(x, ys + [np.zeros(len(pin.rows)) for pin in pins]), count)
    rounds = itertools.islice(multiplier_rounds(pinned, start, 1e3), 8)
    better = next((guess for guess, distance in rounds if distance < 1e-6), None)
    solution = None if better is None else polish(pinned, better)
    if solution is None:
        return None
    for place, pin in enumerate(pins, count):
        weights = np.repeat(pin.pull(np.ones(1)), pin.atom.width)
        unit = pinned.cost_unit / pinned.row_units[place] / weights
        if not pin.atom.pin_holds(solution.ys[place] * unit, solution.y_noise[place] * unit):
            return None
    return solution


def _loaded(model: Model, guess: Guess, count: int) -> Guess:
    """The guess with the pins, the blocks from `count` on, bearing all that they can.

    An atom's domain bounds the same rows as its pin. If it took a share of the multipliers, the
    pin's own would not show whether the singular point is optimal.
    """
    if model.size > 500 or not any(pin.is_equality for pin in model.blocks[count:]):
        return guess
    places = [place for place in range(count, len(model.blocks)) if model.blocks[place].is_equality]
    rows = mx.dense(mx.stack([model.blocks[place].rows.main for place in places]))
    inverse, ys = np.linalg.pinv(rows, 1e-10), list(guess.ys)
    for place, block in enumerate(model.blocks[:count]):
        if block.atom.is_constraint and not block.is_curved:
            rest = mx.dense(block.rows.main) - block.rows.main @ inverse @ rows
            ys[place] = ys[place] * (mx.row_norms(rest) > 1e-10)
    loads = -State(model, guess.x).gradient(ys) @ inverse
    ends = np.cumsum([len(ys[place]) for place in places])
    for place, load in zip(places, np.split(loads, ends[:-1]), strict=True):
        ys[place] = load
    return Guess(guess.x, ys)
