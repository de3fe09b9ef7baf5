"""What follows where equations hold the arguments of a term on the edge of its domain.

An entropy or a root is 0 there, and infinitely steep, so it is left out. A logarithm is infinite
there, which shows that the set is empty. A semidefinite matrix with 0 on its diagonal has 0 in that
row, which is the simplest case of partial facial reduction (Permenter and Parrilo, Mathematical
Programming 171, 2018).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from icl_opt.atoms import LogDet, Semidefinite
from icl_opt.certificates.solution import Anchor
from icl_opt.errors import InfeasibleError
from icl_opt.geometry.hull import varying_rows
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program, Term
from icl_opt.tolerances import NONZERO, SURELY_ZERO


def _on_edge(term: Term, equations: Rows, anchor: Anchor, judge: Judge) -> Array:
    """The arguments that equations hold on the edge of the term's domain."""
    rows = term.rows
    edge = (rows.at(anchor.x) <= NONZERO * anchor.noise(rows)) & term.atom.restricted
    if edge.any():
        edge &= ~varying_rows(rows, equations, judge)
    return edge


def forced_zeros(
    blocks: Sequence[Block], equations: Rows, anchor: Anchor, judge: Judge
) -> list[Block]:
    """Equations for the arguments that must be 0 because others of their group are."""
    found = []
    for term in (
        t for block in blocks for t in block.terms if t.atom.restricted and t.atom.width > 1
    ):
        edge = _on_edge(term, equations, anchor, judge)
        if len(entries := np.flatnonzero(term.atom.zeros_with(edge) & ~edge)):
            found.append(Block.equations(term.rows.expanded().take(entries)))
    return found


def folded(block: Block, equations: Rows, anchor: Anchor, judge: Judge) -> Block:
    """The block without the terms that equations hold on the edge of their domain, at the value 0.

    Raises:
        InfeasibleError: If one is infinite there.
    """
    terms = []
    for term in block.terms:
        if (atom := term.atom).restricted:
            edge = _on_edge(term, equations, anchor, judge)
            stuck = edge.reshape(-1, atom.width).any(axis=1)
            with np.errstate(all="ignore"):
                if np.isinf(atom.value(1.0 * ~edge)[stuck]).any():
                    raise InfeasibleError("the loss or a constraint is infinite on the whole set.")
            term = term.take(np.flatnonzero(~stuck))
        elif isinstance(atom, LogDet):
            is_singular = np.isinf(atom.value(term.rows.at(anchor.x))).any()
            if is_singular and not varying_rows(term.rows.expanded(), equations, judge).any():
                raise InfeasibleError("the loss or a constraint is infinite on the whole set.")
        terms += [term] if len(term.rows) else []
    return Block(block.atom, block.rows, tuple(terms))


def _without_zero_rows(block: Block, equations: Rows, anchor: Anchor, judge: Judge) -> list[Block]:
    """A semidefinite constraint, with equations for the rows whose diagonal is held at 0."""
    if not isinstance(block.atom, Semidefinite) or len(block.rows) != block.atom.width:
        return [block]
    places = np.arange(len(block.rows)).reshape(math.isqrt(len(block.rows)), -1)
    diagonal = block.rows.take(places.diagonal())
    values, noise = diagonal.at(anchor.x), anchor.noise(diagonal)
    if not (is_zero := values <= SURELY_ZERO * noise).any():
        return [block]
    is_zero &= ~varying_rows(diagonal, equations, judge)
    if not is_zero.any():
        return [block]
    rest = block.rows.take(places[~is_zero][:, ~is_zero].ravel())
    zeros = Block.equations(block.rows.take(np.unique(places[is_zero])))
    return [zeros, Block.semidefinite(rest)]


def on_edges(program: Program, of_costs: bool, anchor: Anchor, judge: Judge) -> Program | None:
    """The program with the `forced_zeros` of its costs or of its constraints; if there are none,
    with those blocks `folded`; and `None` if that changes nothing either. Semidefinite constraints
    lose their rows of zeros first."""
    if not of_costs and any(isinstance(block.atom, Semidefinite) for block in program.blocks):
        equations = Constraints.of(program).equations
        parts = [p for b in program.blocks for p in _without_zero_rows(b, equations, anchor, judge)]
        if len(parts) > len(program.blocks):
            return program.with_blocks(parts)
    blocks = [b for b in program.blocks if b.terms and b.atom.is_constraint != of_costs]
    if not any(t.atom.restricted or isinstance(t.atom, LogDet) for b in blocks for t in b.terms):
        return None
    equations = Constraints.of(program).equations
    if forced := forced_zeros(blocks, equations, anchor, judge):
        return program.with_blocks([*program.blocks, *forced])
    new = {id(block): folded(block, equations, anchor, judge) for block in blocks}
    result = program.with_blocks(new.get(id(block), block) for block in program.blocks)
    return result if result.height < program.height else None
