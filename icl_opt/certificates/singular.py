"""Holding arguments at points where their atoms are singular, such as the apex of a norm.

A constraint takes the place of such a term. Its multipliers show that the point is optimal, if they
are subgradients of the term there and nowhere else.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Norm, Power
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import varying_rows
from icl_opt.geometry.judge import Judge, is_positive
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, stack_rows
from icl_opt.program import Block, Program, Term


class Marks(NamedTuple):
    """The groups of a term that are held, and the entries of a p-norm that are held at 0."""

    groups: Array
    entries: Array


# For each block, the marks of each of its terms; empty if nothing is held.
Singular = tuple[tuple[Marks, ...], ...]


class Part(NamedTuple):
    """Some groups of a term of the block at `place`."""

    place: int
    term: Term


class RegularForm(NamedTuple):
    """A program in which the last blocks stand for the `parts`."""

    program: Program
    parts: list[Part]

    def is_confirmed_by(self, ys: list[Array], noises: list[Array]) -> bool:
        """Whether those blocks' multipliers are subgradients at the singular points alone."""
        for own, (place, term) in enumerate(self.parts, len(ys) - len(self.parts)):
            weights = np.repeat(term.pull(ys[place]), term.atom.width)
            doubt = np.repeat(term.pull(noises[place]), term.atom.width)
            if not is_positive(weights, doubt).all():
                return False
            noise = noises[own] + np.abs(ys[own]) * doubt / weights
            if not term.atom.is_singular_slope(ys[own] / weights, noise / weights):
                return False
        return True


def regular_form(program: Program, singular: Singular) -> RegularForm:
    """The program with constraints in place of the marked parts of its terms."""
    if not singular:
        return RegularForm(program, [])
    blocks, parts = [], []
    for place, (block, marks) in enumerate(zip(program.blocks, singular, strict=True)):
        split = [_split(*pair) for pair in zip(block.terms, marks, strict=True)]
        parts += [Part(place, part) for _, held in split for part in held if len(part.rows)]
        blocks.append(replace(block, terms=tuple(rest for rest, _ in split if len(rest.rows))))
    new = [Block(t.atom.singular_constraint(len(t.rows)), t.rows.expanded()) for _, t in parts]
    equations = [block.rows for block in new if block.is_equality]
    # An atom's domain bounds the same rows. If it took a share of the multipliers, those of the new
    # equations would not show whether the singular point is optimal.
    for place, (block, old) in enumerate(zip(blocks, program.blocks, strict=True)):
        if equations and block.is_inequality:
            implied = _vanishing(stack_rows(equations), block.rows)
            for term in old.terms:
                implied &= term.weights @ np.ones(term.weights.shape[1]) == 0
            blocks[place] = replace(block, rows=_without(block.rows, implied))
    return RegularForm(replace(program, blocks=(*blocks, *new)).expanded(), parts)


def _split(term: Term, marks: Marks) -> tuple[Term, list[Term]]:
    """What is left of a term, and the parts that are held."""
    held = [term.take(np.flatnonzero(marks.groups))] if marks.groups.any() else []
    if isinstance(term.atom, Norm) and len(entries := np.flatnonzero(marks.entries)):
        # On an axis, each entry is as singular as its power is at 0.
        rows, weights = term.rows.expanded(), term.weights[:, entries // term.atom.width]
        held.append(Term(Power(term.atom.p), rows.take(entries), weights))
        term = replace(term, rows=_without(rows, marks.entries))
    return term.take(np.flatnonzero(~marks.groups)), held


def _without(rows: Rows, gone: Array) -> Rows:
    """The rows with 0 in place of some."""
    rows = rows.with_matrices(lambda matrix: mx.scale_rows(1.0 * ~gone, matrix))
    return replace(rows, shift=rows.shift * ~gone)


def _vanishing(equations: Rows, rows: Rows) -> Array:
    """The inequalities that are 0 wherever the equations hold."""

    def homogeneous(part: Rows) -> Rows:
        return Rows.declared(mx.beside(part.main, part.shift[:, None]))

    return ~varying_rows(homogeneous(rows), homogeneous(equations), Judge())
