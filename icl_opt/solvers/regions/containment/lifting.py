"""Guesses at the outer set's extra coordinates, as affine functions on the inner region.

If the outer constraints hold with any such guess, the region lies in the outer set. So a guess
need not be right; it is tested like any other constraint.
"""

from __future__ import annotations

from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Constraints, Program
from icl_opt.solvers.reductions.scaling import scale
from icl_opt.solvers.regions.containment.elimination import without_defined_extras
from icl_opt.tolerances import CONTAINS, EPS, SOLVER, SURELY_ZERO

# The linear program for a rule has a copy of the inner polyhedron for each outer row, and is
# posed up to this many entries in all.
_ENTRIES = 500_000


def by_likeness(inner: Program, outer: Program) -> Program | None:
    """The outer constraints with the inner extra coordinates that stand in like rows."""
    reduced, kept = without_defined_extras(inner)
    free: defaultdict[tuple[float, ...], deque[int]] = defaultdict(deque)
    for place, key in zip(kept[inner.size :], _signatures(reduced), strict=True):
        free[key].append(place)
    try:
        places = [free[key].popleft() for key in _signatures(outer)]
    except IndexError:
        return None
    columns = np.append(np.arange(inner.size), places).astype(int)
    return outer.with_rows(
        lambda rows: rows.expanded().with_matrices(
            lambda m: mx.spread_columns(m, columns, inner.width)
        ),
        extra=inner.extra,
    )


def _signatures(program: Program) -> list[tuple[float, ...]]:
    """For each extra coordinate, a number for the unknowns that share its rows."""
    random, totals = np.zeros(program.width), np.zeros(program.extra)
    random[: program.size] = mx.gaussian(program.size, 1)[:, 0]
    for rows in program.all_rows():
        extras = mx.without_zeros(mx.sparse(rows.matrix[:, program.size :])).tocoo()
        np.add.at(totals, extras.col, np.abs(rows.linear(random)[extras.row] / extras.data))
    return [tuple(pair) for pair in np.round(np.column_stack(np.frexp(totals)), 8)]


class Rule(NamedTuple):
    """The outer constraints under the best affine rule, and the inner points that strain it."""

    constraints: Program
    hints: list[Array]


def by_affine_rule(inner: Program, outer: Program) -> Rule | None:
    """The affine rule with most room, for two polyhedra, by one linear program.

    See Sadraddini and Tedrake, "Linear encodings for polytope containment problems", CDC 2019.
    This is its dual: each outer row gets a weight and an inner point, so that the weighted sum of
    the rows is free of extra coordinates, and greatest. The rule is the multipliers.
    """
    inner, outer = (each.expanded() for each in (inner, outer))
    entries = sum(int(mx.row_counts(block.rows.main).sum()) + 1 for block in inner.blocks)
    if not (inner.is_linear and outer.is_linear) or entries * outer.height > _ENTRIES:
        return None
    joined, width = inner.joined(outer), inner.width
    scaling = scale(joined)
    scaled, count = scaling.apply(joined), len(inner.blocks)
    own, other = (
        Constraints.of(scaled.with_blocks(blocks))
        for blocks in (scaled.blocks[:count], scaled.blocks[count:])
    )
    rows, tied = other.inequalities, mx.sparse(other.equations.main[:, width:])
    if tied.nnz:
        return None

    def homogeneous(part: Rows) -> sp.csr_array:
        return sp.csr_array(sp.hstack([mx.sparse(part.main[:, :width]), part.shift[:, None]]))

    copies, last = sp.eye_array(len(rows)), np.eye(1, width + 1, width)
    balance = sp.kron(mx.sparse(rows.main[:, width:]).T, sp.eye_array(width + 1))
    equal = sp.vstack([balance, sp.kron(copies, homogeneous(own.equations))])
    below = sp.vstack([sp.kron(copies, homogeneous(own.inequalities)), np.tile(last, len(rows))])
    found = linprog(
        -homogeneous(rows).toarray().ravel(),
        below,
        np.eye(1, below.shape[0], below.shape[0] - 1)[0],
        equal,
        np.zeros(equal.shape[0]),
        [*[(None, None)] * width, (0, None)] * len(rows),
        options={"time_limit": time_left(), "dual_feasibility_tolerance": 100 * SOLVER},
    )
    time_left()
    if not found.success:
        return None
    units = scaling.columns
    rule = found.eqlin.marginals[: balance.shape[0]].reshape(outer.extra, width + 1)
    rule = units[width:, None] * mx.chopped(rule, np.array(SOLVER)) / np.append(units[:width], 1.0)

    def ruled(part: Rows) -> Rows:
        size, own = outer.size, np.arange(outer.size)
        moved, terms = part.main[:, size:] @ rule, SURELY_ZERO * part.sizes[:, size:] @ np.abs(rule)
        main, sizes = (mx.spread_columns(m[:, :size], own, width) for m in (part.main, part.sizes))
        noise = part.noise + EPS * (terms[:, -1] + np.abs(part.shift))
        main, sizes = mx.add(main, moved[:, :-1]), mx.add(sizes, terms[:, :-1])
        return Rows(main, part.shift + moved[:, -1], 1, noise, sizes)

    points = found.x.reshape(len(rows), width + 1)
    points = points[points[:, -1] > CONTAINS]
    hints = np.unique(units[: inner.size] * points[:, : inner.size] / points[:, -1:], axis=0)
    return Rule(outer.with_rows(ruled, extra=inner.extra), list(hints))
