"""Guessing which arguments lie where their atoms are singular, and Newton's method cannot go."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Norm
from icl_opt.certificates.singular import Marks, Singular, regular_form
from icl_opt.certificates.state import Guess
from icl_opt.certificates.units import Scaling
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program, Term

# How near its singular point, in scaled units, a solver may leave an argument that belongs there.
NEAR = (1e-3, 1e-7, 3e-2)
# A scaled multiplier of a solver's guess that is below this may be 0.
NEGLIGIBLE = 1e-4


class Marking(NamedTuple):
    """The arguments to hold; and the `regular_form` for them, with its scaling and a guess."""

    singular: Singular
    program: Program
    scaling: Scaling
    guess: Guess


def markings(program: Program, scaling: Scaling, guess: Guess) -> Iterator[Marking]:
    """Each way to hold the arguments that a scaled guess has near a singular point; then none."""
    seen = {0}
    has_any = any(t.atom.singular(*np.ones((2, t.atom.width))) is not None for t in program.terms)
    for near in NEAR if has_any else ():
        singular = tuple(
            tuple(_marks(term, scaling.columns, guess.x, y, near) for term in block.terms)
            for block, y in zip(program.blocks, guess.ys, strict=True)
        )
        count = sum(int(m.sum()) for block in singular for marks in block for m in marks)
        if count not in seen:
            seen.add(count)
            yield _marking(program, singular, scaling, guess)
    yield Marking((), program, scaling, guess)


def _marks(term: Term, units: Array, x: Array, y: Array, near: float) -> Marks:
    """Only a group with a multiplier is held."""
    atom = term.atom
    rows = term.rows.in_units(units)
    is_active = term.pull(1.0 * (y > NEGLIGIBLE)) > 0
    z, reach = rows.at(x), near * rows.norms
    found = atom.singular(z, reach)
    groups = is_active & (False if found is None else found)
    on_axis = (np.abs(z) <= reach) & np.repeat(is_active & ~groups, atom.width) & (reach > 0)
    return Marks(groups, on_axis & isinstance(atom, Norm))


def _marking(program: Program, singular: Singular, scaling: Scaling, guess: Guess) -> Marking:
    regular, count = regular_form(program, singular).program, len(program.blocks)
    old, new = regular.blocks[:count], regular.blocks[count:]
    units = [power_of_two(block.rows.in_units(scaling.columns).norms) for block in new]
    scaling = replace(scaling, rows=(*scaling.rows, *units))
    ys = [
        y * ((block.rows.norms > 0) | (before.rows.norms == 0))
        for y, block, before in zip(guess.ys, old, program.blocks, strict=True)
    ]
    ys += [np.full(len(block.rows), 0.0 if block.is_equality else 1e-9) for block in new]
    return Marking(singular, regular, scaling, Guess(guess.x, ys))
