"""Showing that a curved constraint follows from one of a region's own, on the region's hull."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from icl_opt.atoms import SQUARE, SecondOrder, Semidefinite
from icl_opt.certificates import check
from icl_opt.certificates.elimination import without_radii
from icl_opt.certificates.solution import Anchor
from icl_opt.deadline import time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Pick, Rows, stack_rows
from icl_opt.program import Block
from icl_opt.solvers.regions.containment.extent import Extent, slope_noise
from icl_opt.solvers.regions.containment.s_procedure import suspects
from icl_opt.tolerances import EPS, INCLUDED, NONZERO

# So many of the region's constraints are tried for each of the other set's, the most alike first.
_PARTNERS = 4


class _Group(NamedTuple):
    """One curved constraint, and numbers that are alike for two that differ only in their form."""

    block: Block
    likeness: Array


class Cones:
    """The curved constraints of a region.

    Attributes:
        hints: Points at which a constraint that does not follow may fail.
    """

    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self.hints: list[Array] = []

    def imply(self, block: Block) -> bool:
        """Whether each group of a curved block that holds at the anchor holds on all the region."""
        for group in self._groups(block):
            time_left()
            partners = [own for own in self._own if type(own.block.atom) is type(group.block.atom)]
            partners.sort(key=lambda own: float(np.abs(own.likeness - group.likeness).sum()))
            if not any(self._implies(own.block, group.block) for own in partners[:_PARTNERS]):
                return False
        return True

    def cuts(self, block: Block) -> Block:
        """Tangents of a cone far out along the hull. An unbounded region may cross them."""
        block = block.with_rows(Rows.expanded)
        cone = _as_cone(block, self._extent.anchor.x) if len(block.rows) == 1 else block
        slopes = () if cone.terms else cone.rows.linear(self._extent.moves.x[:, :1]).T
        normals = [cone.atom.project(sign * slope) for slope in slopes for sign in (1, -1)]
        return Block.inequalities(cone.rows.mapped(Mix(np.reshape(normals, (-1, len(cone.rows))))))

    @cached_property
    def _own(self) -> list[_Group]:
        curved = [block for block in without_radii(self._extent.program).blocks if block.is_curved]
        return [group for block in curved for group in self._groups(block)]

    def _groups(self, block: Block) -> Iterator[_Group]:
        """The groups that vary on the hull."""
        extent, block = self._extent, block.with_rows(Rows.expanded)
        for index in range(len(block.rows) // block.atom.width):
            group = block.take(np.array([index]))
            if any(extent.varies(rows).any() for rows in group.all_rows()):
                group = _as_cone(group, extent.anchor.x)
                slopes = np.vstack([rows.linear(extent.moves.x) for rows in group.all_rows()])
                lengths = mx.column_norms(slopes)
                yield _Group(group, lengths / mx.largest(lengths))

    def _implies(self, own: Block, other: Block) -> bool:
        if isinstance(own.atom, SecondOrder):
            if self._is_same(other.rows, own.rows):
                return True
            points = suspects(self._extent.hull, own.rows, other.rows)
            self.hints += [point[: self._extent.program.size] for point in points or ()]
            return points is None and self._holds(other.rows.take(np.arange(1)).negated())
        if isinstance(own.atom, Semidefinite):
            return own.atom == other.atom and (
                self._is_shifted(own, other) or self._has_same_pencil(own, other)
            )
        return self._has_same_terms(own, other)

    def _holds(self, rows: Rows) -> bool:
        before = self._extent.failures
        is_met = all(gap <= INCLUDED for gap, _ in self._extent.beyond(Block.inequalities(rows)))
        return is_met and self._extent.failures == before

    def _is_same(self, first: Rows, second: Rows) -> bool:
        if len(first) != len(second):
            return False
        rows, anchor = _difference(first, second, 1.0), self._extent.anchor
        is_zero = np.all(np.abs(rows.at(anchor.x)) <= NONZERO * anchor.noise(rows))
        return bool(is_zero and not self._extent.varies(rows).any())

    def _is_shifted(self, own: Block, other: Block) -> bool:
        """Whether the other argument is a multiple of the region's, plus a point of the cone."""
        extent = self._extent
        first, second = (block.rows.linear(extent.moves.x).ravel() for block in (own, other))
        factor = float(first @ second / (first @ first))
        rest = Block(other.atom, _difference(other.rows, own.rows, factor))
        is_constant = factor > 0 and not extent.varies(rest.rows).any()
        return is_constant and extent.outside(rest).gap <= INCLUDED

    def _has_same_pencil(self, own: Block, other: Block) -> bool:
        """Whether random lines through an inner point meet both boundaries at the same places.

        The two determinants are then one polynomial, as for two bases of one face.
        """
        extent, spectra, error = self._extent, [], 0.0
        inner = Anchor(extent.region.inside, extent.anchor.errors)
        if check.infeasibility(extent.program, inner.x) > check.ROUNDING:
            return False
        for block in (own, other):
            assert isinstance(block.atom, Semidefinite)
            shape, (margin, noise) = (block.atom.order,) * 2, inner.room(block)
            if not margin[0] * INCLUDED**0.5 > NONZERO * noise[0]:
                return False
            middle, slopes = block.at(inner.x).reshape(shape), block.rows.linear(extent.moves.x)
            spectra.append([scipy.linalg.eigvalsh(s.reshape(shape), middle) for s in slopes.T])
            size = mx.largest(np.array(spectra[-1]))
            slope_error = mx.largest(slope_noise(block.rows, extent.moves))
            error += (size * noise[0] + slope_error) / margin[0]
        return mx.largest(np.diff(spectra, axis=0)) <= NONZERO * error

    def _has_same_terms(self, own: Block, other: Block) -> bool:
        """Whether two smooth inequalities differ by a linear function that is at most 0."""
        shapes = [[(t.atom, len(t.rows)) for t in block.terms] for block in (own, other)]
        if shapes[0] != shapes[1]:
            return False
        first, second = (
            np.concatenate([term.pull(np.ones(1)) for term in block.terms])
            for block in (own, other)
        )
        factor = float(second.sum() / first.sum())
        return (
            np.allclose(factor * first, second, rtol=NONZERO * EPS, atol=0)
            and all(
                self._is_same(a.rows, b.rows) for a, b in zip(own.terms, other.terms, strict=True)
            )
            and self._holds(_difference(other.rows, own.rows, factor))
        )


def _difference(first: Rows, second: Rows, factor: float) -> Rows:
    """`first − factor · second`."""
    identity = mx.identity(len(first))
    return stack_rows([first, second]).mapped(Mix(mx.beside(identity, -factor * identity)))


def _as_cone(group: Block, x: Array) -> Block:
    """An inequality Σ r² ≤ s as ‖(s/σ − σ, 2r)‖ ≤ s/σ + σ; any other constraint as it is."""
    if not group.terms or any(term.atom != SQUARE for term in group.terms):
        return group
    roots = [
        term.rows.mapped(Pick(len(term.rows), None, 2 * np.sqrt(term.pull(np.ones(1)))))
        for term in group.terms
    ]
    sigma = np.sqrt(mx.largest(group.rows.rounding(x)) / EPS) or 1.0
    ends = group.rows.mapped(Pick(1, np.zeros(2, dtype=int), np.full(2, -1 / sigma)))
    ends = replace(ends, shift=ends.shift + sigma * np.array([1.0, -1.0]))
    rows = stack_rows([ends, *roots])
    return Block(SecondOrder(len(rows)), rows)
