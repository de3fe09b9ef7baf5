"""Proving that a head has no minimizer, as when classes are separable or some have no samples."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.substitution import lone_columns
from icl_opt.errors import SolverError, no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program, Term
from icl_opt.solvers.engines.heads.head import Head
from icl_opt.solvers.engines.heads.newton import Answer, Iteration
from icl_opt.solvers.infeasibility.recession import GONE, with_lines
from icl_opt.tolerances import CONFLICT

# Entries that have run off together are at least this share of the way of the furthest.
_STILL = 0.5


def refuse_tails(answer: Answer) -> None:
    """Raise `NoMinimizerError` if the way that Newton's method ran proves it."""
    for rest, direction in _limits(answer, must_fall=True):
        head = Head(rest)
        x, ys = np.zeros(rest.size), head.split(1.0 * (np.arange(head.count) == 0))
        if check.optimality(rest, x, ys) > check.ROUNDING:
            for limit in Iteration(head, start=answer):
                if limit.status == "flat":
                    refuse_tails(limit)
            if limit.status != "optimal" and rest.constraints:
                return  # there may be no point at all
            if limit.status != "optimal":
                raise SolverError(
                    "there is no minimizer, and no solver found the value that the loss "
                    "approaches. Add a penalty on all the variables."
                )
            x, ys = limit.point.x, head.split(limit.y)
        cost = rest.cost(x)
        cost = cost if abs(cost) > CONFLICT * check.cost_noise(rest, x, ys) else 0.0
        raise no_minimizer(rest.value(cost), direction)


def least_at_infinity(margin: Answer) -> Answer:
    """The answer for a margin; or, if that ran off, the answer for the bounds' limits.

    A limit is nowhere above its bound, and is approached, so the least margin is the same.
    """
    rest = None if margin.status == "optimal" else next(_limits(margin), None)
    if rest is None:
        return margin
    *_, answer = Iteration(Head(rest[0], margin.point.head.hard), True, margin)
    return least_at_infinity(answer)


def _limits(answer: Answer, must_fall: bool = False) -> Iterator[tuple[Program, Array]]:
    """Each checked direction along which some term still fades, after the program at its end."""
    program, x = answer.point.head.program, answer.point.x
    for direction in _directions(answer) if any(t.atom.fades for t in program.terms) else ():
        found = check.recession(program, direction)
        if found is None or (must_fall and not found.falling):
            continue
        rest = _at_infinity(program, found)
        if any(map(partial(_differ, x), program.terms, rest.terms)):
            yield rest, direction


def _differ(x: Array, old: Term, new: Term) -> bool:
    slopes = (term.chain(term.atom.gradient(term.rows.at(x))) for term in (old, new))
    return bool(mx.largest(operator.sub(*slopes)))


def _directions(answer: Answer) -> Iterator[Array]:
    """The point itself; and a fall in those entries of a row of W that ran off together."""
    head, x = answer.point.head, answer.point.x
    is_free = np.ones(len(x), dtype=bool)
    for part in head.parts:
        is_free &= part.atom.fades or ~lone_columns(part.rows)
    yield x * is_free
    moves = (x * is_free).reshape(-1, head.columns)
    moves = (
        moves - moves.max(axis=1, keepdims=True)
        if any(p.atom.width > 1 for p in head.parts)
        else moves
    )
    yield np.sign(mx.chopped(moves, np.array(_STILL * mx.largest(moves)))).ravel()


def _at_infinity(program: Program, found: check.Recession) -> Program:
    """The program so far along a direction that all that fades has gone. Its rows stay shared."""
    blocks = []
    for block, fading in zip(program.blocks, found.fading, strict=True):
        terms, rows = [], block.rows
        for term, (moves, outward) in zip(block.terms, fading, strict=True):
            if outward.any() and term.atom.width > 1:
                shift = term.rows.shift - GONE * (outward > 0)
                term = replace(term, rows=replace(term.rows, shift=shift))
            elif outward.any():
                tail = term.atom.asymptote(moves)
                is_gone = tail.outward.spread_adjoint(outward) > 0
                rows = with_lines(Block(block.atom, rows, (term,)), [tail.slope * is_gone])
                term = replace(term, weights=mx.scale_columns(term.weights, 1.0 * ~is_gone))
            terms.append(term)
        blocks.append(replace(block, rows=rows, terms=tuple(terms)))
    return program.with_blocks(blocks)
