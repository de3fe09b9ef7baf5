"""Proving that a head has no minimizer, as when classes are separable or some have no samples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from icl_opt import check
from icl_opt.errors import no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Program
from icl_opt.solvers.heads.head import Head
from icl_opt.solvers.heads.newton import Answer, solved
from icl_opt.solvers.settled import lone_columns
from icl_opt.tolerances import CONFLICT

# An argument this far along its tail leaves exactly nothing of an exponential.
_GONE = 1e3
# Newton's method goes on by about 1 in an argument that runs off, and by far less in the others.
_STILL = 0.1


def refuse_tails(answer: Answer) -> None:
    """Raise `NoMinimizerError` if the way that Newton's method ran proves it."""
    program = answer.point.head.program
    for direction in _directions(answer):
        found = check.recession(program, direction)
        if found is None or not found.falling:
            continue
        rest = _at_infinity(program, direction, found)
        limit = solved(Head(rest))
        if limit.residual > check.ROUNDING:
            return refuse_tails(limit)
        cost, noise = (
            rest.cost(limit.point.x),
            check.cost_noise(rest, limit.point.x, [np.ones(1)] * len(rest.blocks)),
        )
        raise no_minimizer(program.value(cost if abs(cost) > CONFLICT * noise else 0.0))
    return None


def _directions(answer: Answer) -> Iterator[Array]:
    """The point itself; and a fall in those entries of a row of W that ran off together."""
    head, x = answer.point.head, answer.point.x
    is_free = np.ones(len(x), dtype=bool)
    for part in head.parts:
        is_free &= part.atom.fades or ~lone_columns(part.rows)
    yield x * is_free
    moves = (answer.dx * is_free).reshape(-1, head.columns)
    moves = (
        moves - moves.max(axis=1, keepdims=True)
        if any(p.atom.width > 1 for p in head.parts)
        else moves
    )
    yield np.sign(mx.chopped(moves, np.array(_STILL * mx.largest(moves)))).ravel()


def _at_infinity(program: Program, direction: Array, found: check.Recession) -> Program:
    """The program so far along the direction that all that fades has gone."""
    blocks = []
    for block, fading in zip(program.blocks, found.fading, strict=True):
        terms, constant = [], 0.0
        for term, outward in zip(block.terms, fading, strict=True):
            if outward.any():
                tail = term.atom.asymptote(
                    mx.chopped(
                        term.rows.linear(direction), check.ROUNDING * term.rows.terms(direction)
                    )
                )
                far = (
                    -_GONE * (outward > 0)
                    if term.atom.width > 1
                    else _GONE * tail.outward.adjoint(1.0 * (outward > 0))
                )
                constant -= term.weights @ (tail.slope * far).reshape(-1, term.atom.width).sum(
                    axis=1
                )
                term = replace(term, rows=replace(term.rows, shift=term.rows.shift + far))
            terms.append(term)
        blocks.append(
            replace(
                block,
                rows=replace(block.rows, shift=block.rows.shift + constant),
                terms=tuple(terms),
            )
        )
    return program.with_blocks(blocks)
