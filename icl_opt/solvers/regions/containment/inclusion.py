"""Whether a region meets another set's constraints, for some values of that set's extras.

With extra coordinates that is co-NP-hard even for polyhedra (Kellner, "Containment problems for
projections of polyhedra and spectrahedra", 2015), so the ways below may leave it open.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Program
from icl_opt.solvers.regions.containment import lifting
from icl_opt.solvers.regions.containment.cones import Cones
from icl_opt.solvers.regions.containment.elimination import (
    on_unknowns,
    projected,
    without_defined_extras,
)
from icl_opt.solvers.regions.containment.extent import Excess, Extent
from icl_opt.solvers.regions.containment.hulls import OrthogonalHull
from icl_opt.solvers.regions.containment.vertices import vertices
from icl_opt.solvers.regions.region import DenseRegion, Region
from icl_opt.tolerances import INCLUDED


class Inclusion:
    """The points of `inner` that go furthest beyond each constraint of `outer`, as an iterable.

    The other arguments are those of `Extent`. The attributes hold once the points are used up.

    Attributes:
        is_decided: Whether no point of `inner` is outside, if none of those is.
        hints: Points near `inner` that are worth a test.

    Raises:
        SolverError: If the hull of `inner` cannot be worked out.
    """

    def __init__(
        self,
        inner: Region,
        near: Array,
        outer: Region,
        solver: str | None = None,
        distance: float | None = None,
    ) -> None:
        self._outer, self._program = outer, outer.program
        self._extent = Extent(inner, near, self._program, solver, distance)
        self._cones = Cones(self._extent)
        self.is_decided = True
        self.hints = self._cones.hints
        self._curved: list[Block] | None = None

    def __iter__(self) -> Iterator[Excess]:
        extent, program = self._extent, without_defined_extras(self._program)[0]
        if isinstance(self._outer, DenseRegion) and program.blocks:
            span = OrthogonalHull(program, self._outer.inside, np.ones(program.size))
            normal = Block.equations(span.normal(extent.anchor.x[: program.size]))
            program = program.with_blocks([*program.blocks, normal])
        plain, rest = _split(program)
        yield from self._beyond(plain := self._placed(plain))
        if not rest.blocks:
            self._curved = None if extent.failures else [b for b in plain.blocks if b.is_curved]
            return
        # A guess that fails shows nothing of the set, so only the way that succeeds counts.
        is_decided, own = self.is_decided, extent.program
        if (excess := self._lifted(lifting.by_likeness(own, rest))) is None:
            if (shadow := projected(rest)) is not None:
                self.is_decided = is_decided
                yield from self._beyond(self._placed(shadow))
                return
            if (rule := lifting.by_affine_rule(own, rest)) is not None:
                self.hints += rule.hints
                excess = self._lifted(rule.constraints)
        self.is_decided = is_decided and excess is not None
        yield from () if excess is None else (excess,)

    def vertices(self) -> Array | None:
        """Those of `inner`, if it is a small polytope."""
        return vertices(self._extent)

    def gap_at(self, point: Array) -> float | None:
        """The gap of a point of `inner`; `None` if only a projection can tell."""
        if self._curved is None:
            return None
        return max((self._extent.outside(block, point).gap for block in self._curved), default=0.0)

    def _placed(self, program: Program) -> Program:
        return program.placed(np.arange(program.size), program.size, self._extent.program.extra)

    def _beyond(self, program: Program) -> Iterator[Excess]:
        """The excesses of constraints over the inner region's own coordinates."""
        extent, failures = self._extent, self._extent.failures
        curved = [block for block in program.blocks if block.is_curved]
        yield from map(extent.outside, curved)
        for block in program.blocks:
            yield from () if block.is_curved else extent.beyond(block)
        self.is_decided &= extent.failures == failures
        for block in curved:
            if not self._cones.imply(block):
                self.is_decided = False
                yield from extent.beyond(self._cones.cuts(block))

    def _lifted(self, program: Program | None) -> Excess | None:
        """The largest excess of constraints with guessed extras, if they hold throughout."""
        if program is None:
            return None
        self.is_decided, worst = True, Excess(0.0, self._extent.anchor.x[: program.size])
        for excess in self._beyond(program):
            if not excess.gap <= INCLUDED:
                self.hints.append(excess.point)
                return None
            worst = max(worst, excess, key=lambda each: each.gap)
        return worst if self.is_decided else None


def _split(program: Program) -> tuple[Program, Program]:
    """The constraints on the unknowns alone, and those with extra coordinates."""
    if not program.extra:
        return program, program.with_blocks([])
    plain, rest = [], []
    for block in program.blocks:
        is_tied = block.groups_with(lambda rows: mx.row_counts(rows.matrix[:, program.size :]))
        plain.append(block.take(np.flatnonzero(~is_tied)))
        rest.append(block.take(np.flatnonzero(is_tied)))
    return on_unknowns(program.with_blocks(plain)), program.with_blocks(rest)
