"""Guesses for a solution at which a constraint has a term on the edge of its domain.

The term is infinitely steep there, so the constraint's multiplier is 0, and Newton's method cannot
find its way to the edge. But on the edge the term is 0. So the point comes from the program that
holds it there by equations, and only the multipliers are left to refine.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from icl_opt.atoms import Homogeneous
from icl_opt.certificates.state import Guess
from icl_opt.program import Block, Program
from icl_opt.solvers.refinement.active_set import Refined, refine
from icl_opt.solvers.refinement.singular import NEAR, NEGLIGIBLE


def edge_guesses(program: Program, guess: Guess, pivots: int) -> Iterator[Guess]:
    """For each way to tell which arguments a scaled guess has on an edge, a guess that is on it."""
    seen = {0}
    for near in NEAR[:2] if program.rules.is_restricted else ():
        blocks, edges, ys = [], [], list(guess.ys)
        for place, block in enumerate(program.blocks):
            terms = []
            for term in block.terms:
                atom, rows = term.atom, term.rows
                if atom.restricted and not block.is_sum:
                    zeros = atom.zeros_with(rows.at(guess.x) <= near * rows.norms)
                    counts = zeros.reshape(-1, atom.width).sum(axis=1)
                    # An apex has subgradients, so its constraint may keep a multiplier.
                    is_apex = (counts == atom.width) & isinstance(atom, Homogeneous)
                    is_free = term.weights @ (1.0 * (counts > 0) * ~is_apex) > 0
                    is_free |= (term.weights @ (1.0 * is_apex) > 0) & (ys[place] < NEGLIGIBLE)
                    ys[place] = ys[place] * ~is_free
                    edges.append(Block.equations(rows.expanded().take(np.flatnonzero(zeros))))
                    term = term.take(np.flatnonzero(counts == 0))
                terms += [term] if len(term.rows) else []
            blocks.append(replace(block, terms=tuple(terms)))
        edges = [edge for edge in edges if len(edge.rows)]
        if (count := sum(len(edge.rows) for edge in edges)) in seen:
            continue
        seen.add(count)
        start = Guess(guess.x, [*ys, *(np.zeros(len(edge.rows)) for edge in edges)])
        found = refine(program.with_blocks([*blocks, *edges]), start, pivots)
        yield Guess(found.x if isinstance(found, Refined) else guess.x, ys)
