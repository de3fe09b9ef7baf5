"""Holding an argument at a point where its atom is singular, so that Newton's method can work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import lsmr

from icl_opt.atoms import Homogeneous, Norm, Power
from icl_opt.certificates.solution import Solution
from icl_opt.certificates.state import Guess, State
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, stack_rows
from icl_opt.program import Block, Program, Term
from icl_opt.solvers.reductions.scaling import Scaling
from icl_opt.tolerances import EPS, SOLVER, SURELY_NONZERO

# How near its singular point, in scaled units, a solver may leave an argument that belongs there.
NEAR = (1e-3, 1e-7, 3e-2)
# A scaled multiplier of a solver's guess that is below this may be 0.
FAINT = 1e-4


class Pin(NamedTuple):
    """Some groups of a term of the block at `place`."""

    place: int
    term: Term


class Pinned(NamedTuple):
    """A program in which the last blocks stand for the groups `pins`."""

    program: Program
    scaling: Scaling
    guess: Guess
    pins: list[Pin]

    def holds(self, solution: Solution) -> bool:
        """Whether the pins' multipliers are subgradients at the singular points, and only there."""
        ys, noises = (self.scaling.multipliers(v) for v in (solution.ys, solution.y_noise))
        for own, (place, term) in enumerate(self.pins, len(ys) - len(self.pins)):
            weights = np.repeat(term.pull(ys[place]), term.atom.width)
            doubt = np.repeat(term.pull(noises[place]), term.atom.width)
            if not np.all(weights > SURELY_NONZERO * doubt):
                return False
            noise = noises[own] + np.abs(ys[own]) * doubt / weights
            if not term.atom.pin_holds(ys[own] / weights, noise / weights):
                return False
        return True


def pinnings(program: Program, scaling: Scaling, guess: Guess) -> Iterator[Pinned]:
    """Each way to pin the arguments that a scaled guess has near a singular point; then none."""
    seen = {0}
    singular = any(t.atom.singular(*np.ones((2, t.atom.width))) is not None for t in program.terms)
    for near in NEAR if singular else ():
        blocks, pins = [], []
        for place, (block, y) in enumerate(zip(program.blocks, guess.ys, strict=True)):
            terms = []
            for term in block.terms:
                rows = term.rows.in_units(scaling.columns)
                is_firm = term.pull(1.0 * (y > FAINT)) > 0
                term, own = _split(term, rows.at(guess.x), near * rows.norms, is_firm)
                pins += [Pin(place, pin) for pin in own if len(pin.rows)]
                terms += [term] if len(term.rows) else []
            blocks.append(replace(block, terms=tuple(terms)))
        if (count := sum(len(pin.term.rows) for pin in pins)) not in seen:
            seen.add(count)
            yield _pinned(replace(program, blocks=tuple(blocks)), scaling, guess, pins)
    yield Pinned(program, scaling, guess, [])


def _split(term: Term, z: Array, near: Array, is_firm: Array) -> tuple[Term, list[Term]]:
    """What is left of a term, and the parts to pin. Only a group with a multiplier is pinned."""
    atom, found = term.atom, term.atom.singular(z, near)
    if found is None:
        return term, []
    found &= is_firm
    pins = [term.take(np.flatnonzero(found))] if found.any() else []
    if isinstance(atom, Norm):  # on an axis, each entry is as singular as its power is at 0
        on_axis = (np.abs(z) <= near) & np.repeat(is_firm & ~found, atom.width) & (near > 0)
        if len(entries := np.flatnonzero(on_axis)):
            weights = term.weights[:, entries // atom.width]
            pins.append(Term(Power(atom.p), term.rows.expanded().take(entries), weights))
            term = replace(term, rows=_without(term.rows.expanded(), on_axis))
    return term.take(np.flatnonzero(~found)), pins


def _without(rows: Rows, gone: Array) -> Rows:
    """The rows with 0 in place of some."""
    rows = rows.with_matrices(lambda matrix: mx.scale_rows(1.0 * ~gone, matrix))
    return replace(rows, shift=rows.shift * ~gone)


def _pinned(program: Program, scaling: Scaling, guess: Guess, pins: list[Pin]) -> Pinned:
    new = [Block(term.atom.pin(len(term.rows)), term.rows.expanded()) for _, term in pins]
    units = [power_of_two(block.rows.in_units(scaling.columns).norms) for block in new]
    blocks, ys = list(program.blocks), list(guess.ys)
    if equations := [block.rows for block in new if block.is_equality]:
        # An atom's domain bounds the same rows as its pin. If it took a share of the multipliers,
        # the pin's own would not show whether the singular point is optimal.
        for place, block in enumerate(blocks):
            if block.atom.is_constraint and not block.atom.curved and not block.is_equality:
                idle = _idle(stack_rows(equations), block.rows)
                for term in block.terms:
                    idle &= term.weights @ np.ones(term.weights.shape[1]) == 0
                for term in (term for own, term in pins if own == place):
                    idle &= term.weights @ np.ones(term.weights.shape[1]) == 0
                blocks[place] = replace(block, rows=_without(block.rows, idle))
                ys[place] = ys[place] * ~idle
    program = replace(program, blocks=(*blocks, *new)).with_rows(Rows.expanded)
    scaling = replace(scaling, rows=(*scaling.rows, *units))
    ys += [np.full(len(block.rows), 0.0 if block.is_equality else 1e-9) for block in new]
    apexes = [
        k for k, pin in enumerate(pins, len(blocks)) if isinstance(pin.term.atom, Homogeneous)
    ]
    if apexes:
        _bear(scaling.apply(program), guess.x, ys, apexes)
    return Pinned(program, scaling, Guess(guess.x, ys), pins)


def _bear(program: Program, x: Array, ys: list[Array], places: list[int]) -> None:
    """Let some blocks bear what the others leave of the gradient. Where multipliers are not
    unique, that keeps a solver's, which lie well inside their range."""
    rows = stack_rows([program.blocks[place].rows for place in places])
    gradient = np.nan_to_num(State(program, x).gradient(ys))
    y = lsmr(rows.main.T, -gradient, atol=SOLVER, btol=SOLVER, conlim=1 / EPS)[0]
    for place in places:
        ys[place], y = np.split(y, [len(ys[place])])


def _idle(pins: Rows, rows: Rows) -> Array:
    """The inequalities that are 0 wherever the pins are."""

    def homogeneous(part: Rows) -> Rows:
        return Rows.declared(mx.beside(part.main, part.shift[:, None]))

    asked = homogeneous(rows)
    return ~NullSpace(homogeneous(pins), Judge(), asked.sizes).moves(asked, Judge())
