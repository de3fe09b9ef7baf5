"""A region as a body of full dimension, in coordinates that are linear in the unknowns."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from icl_opt.atoms import Norm, SecondOrder, Semidefinite
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.sampling.hit_and_run import Body
from icl_opt.program import Block, Constraints, Program, Term
from icl_opt.solvers.reductions.scaling import scale
from icl_opt.solvers.regions.queries import center_of
from icl_opt.solvers.regions.region import Region
from icl_opt.tolerances import CONTAINS


class Chart(NamedTuple):
    """The unknowns are `center + axes @ y`, for the y of a body.

    Attributes:
        body: `None` if it takes a solve to tell which extra coordinates go with a point.
    """

    center: Array
    axes: Array
    body: Body | None


def chart(region: Region, solver: str | None) -> Chart:
    """Uniform in all coordinates would not be uniform in the unknowns. So the chart leaves out the
    extra coordinates: each follows from the equations, or only caps a function."""
    program, size = region.program.expanded(), region.program.size
    center = center_of(region, solver)
    center = region.inside if center is None else center
    equations = mx.dense(Constraints.of(program).equations.main)
    is_cap = ~equations.any(axis=0) & (np.arange(program.width) >= size)
    units = scale(program).columns[~is_cap]
    rows = equations[:, ~is_cap] * units
    null = la.null_space(rows / mx.nonzero(mx.row_norms(rows))[:, None], rcond=CONTAINS**1.5)
    if null.shape[1] != region.dim or np.linalg.matrix_rank(null[:size], CONTAINS) != region.dim:
        axes = units[:size, None] * mx.svd(null[:size])[0][:, : region.dim]
        return Chart(center[:size], axes, None)
    axes = np.zeros((program.width, region.dim))
    axes[~is_cap] = units[:, None] * null
    test = _Test(program, np.where(is_cap, 0.0, center), axes, is_cap)
    if not test.is_valid:
        return Chart(center[:size], axes[:size], None)
    return Chart(center[:size], axes[:size], test.body())


class _Test:
    """Tells whether points meet a program's constraints, with each cap at its least value."""

    def __init__(self, program: Program, center: Array, axes: Array, is_cap: Array) -> None:
        self._center, self._axes, self._caps = center, axes, np.flatnonzero(is_cap)
        self._plain = [Rows.none(program.width)]
        self._others: list[Block] = []
        self._floors: list[tuple[Block, Array, Array]] = []
        self.is_valid = True
        for block in program.constraints:
            if not block.is_equality:
                self._sort(
                    _as_norms(block) if isinstance(block.atom, SecondOrder) else block, is_cap
                )
        bounded = {int(cap) for _, caps, _ in self._floors for cap in caps}
        self.is_valid &= len(bounded) == len(self._caps) and self._depth() <= len(self._caps)

    def _sort(self, block: Block, is_cap: Array) -> None:
        """Keep each row as a plain inequality, a floor under one cap, or another condition."""
        inner = [term.rows for term in block.terms] + [block.rows] * block.atom.curved
        self.is_valid &= not any(rows.terms(1.0 * is_cap).any() for rows in inner)
        if block.atom.curved:
            self._others.append(block)
            return
        own = mx.sparse(block.rows.main[:, self._caps]).tocoo()
        rows, caps, slopes = (part[own.data < 0] for part in (own.row, own.col, own.data))
        self.is_valid &= len(set(rows)) == len(rows)
        if len(rows):
            order = np.argsort(rows)
            self._floors.append((block.take(rows[order]), self._caps[caps[order]], slopes[order]))
        is_plain = np.bincount(own.row, minlength=len(block.rows)) + len(block.terms) == 0
        self._plain.append(block.rows.take(np.flatnonzero(is_plain)))
        if len(rest := np.setdiff1d(np.flatnonzero(~is_plain), rows)):
            self._others.append(block.take(rest))

    def _depth(self) -> int:
        """How deeply caps rest on one another; more than there are, if they do so in a circle."""
        self._passes, is_open = 0, np.isin(np.arange(len(self._center)), self._caps) * 1.0
        while is_open.any() and self._passes <= len(self._caps):
            waits = np.zeros(len(is_open))
            for block, caps, _ in self._floors:
                above = (block.rows.main + abs(block.rows.main)) @ is_open
                np.maximum.at(waits, caps, 1.0 * (above > 0))
            self._passes, is_open = self._passes + 1, waits
        return self._passes

    def body(self) -> Body:
        slopes = np.vstack([rows.main @ self._axes for rows in self._plain])
        room = -np.concatenate([rows.at(self._center) for rows in self._plain])
        return Body(slopes, room, self if self._others else None)

    @np.errstate(all="ignore")
    def __call__(self, points: Array) -> Array:
        x = self._center[:, None] + self._axes @ points
        for _ in range(self._passes):
            least = np.full(x.shape, -np.inf)
            for block, caps, slopes in self._floors:
                np.maximum.at(least, caps, x[caps] - _arguments(block, x) / slopes[:, None])
            x[self._caps] = least[self._caps]
        return np.all([_is_met(block, _arguments(block, x)) for block in self._others], axis=0)


def _as_norms(cones: Block) -> Block:
    """Second-order cones as the inequalities ‖x‖ − t ≤ 0."""
    width, rows = cones.atom.width, cones.rows
    is_head = np.arange(len(rows)) % width == 0
    heads, tails = rows.take(np.flatnonzero(is_head)), rows.take(np.flatnonzero(~is_head))
    lengths = Term(Norm(2.0, width - 1), tails, mx.identity(len(heads)))
    return replace(Block.inequalities(heads.negated()), terms=(lengths,))


def _arguments(block: Block, x: Array) -> Array:
    """`Block.at` for each column."""
    z = block.rows.main @ x + block.rows.shift[:, None]
    for term in block.terms:
        own, atom = (term.rows.main @ x).T + term.rows.shift, term.atom
        values = np.array(list(map(atom.value, own))) if atom.is_single else atom.value(own.ravel())
        if atom.restricted and not atom.is_single:
            values = np.where((own > 0).reshape(-1, atom.width).all(axis=1), values, np.nan)
        z += term.weights @ values.reshape(len(own), -1).T
    return z


def _is_met(block: Block, z: Array) -> Array:
    if isinstance(block.atom, Semidefinite):
        return np.array([block.atom.margin(own)[0] >= 0 for own in z.T])
    return np.all(block.atom.margin(z.T.ravel()).reshape(z.shape[1], -1) >= 0, axis=1)
