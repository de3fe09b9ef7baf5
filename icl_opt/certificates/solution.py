"""A checked minimizer, and how well it is known."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from icl_opt.atoms import Homogeneous
from icl_opt.certificates import check
from icl_opt.certificates.multipliers import lost_in_check
from icl_opt.certificates.singular import RegularForm, Singular, regular_form
from icl_opt.certificates.state import State
from icl_opt.certificates.units import Scaling
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge, is_displaced, is_positive
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, members, stack_rows
from icl_opt.program import Block, Program, Term
from icl_opt.tolerances import (
    CONFLICT,
    EPS,
    FACE_ERROR,
    NONZERO,
    NULL_SLOPE,
    POINT_ERROR,
    SURELY_ZERO,
)


class Anchor(NamedTuple):
    """A point of a set, and random samples of its error as columns."""

    x: Array
    errors: Array

    def noise(self, rows: Rows) -> Array:
        return rows.rounding(self.x) + mx.rms(rows.linear(self.errors))

    def room(self, block: Block) -> tuple[Array, Array]:
        """How far inside each group of a constraint it lies, and the noise in that."""
        z, terms = check.argument(block, self.x)
        noise = EPS * terms
        if np.isfinite(z).all():
            moved = [block.at(self.x + NONZERO * error) - z for error in self.errors.T]
            noise = noise + np.nan_to_num(mx.rms(np.column_stack(moved))) / NONZERO
        noise, width = np.where(np.isfinite(z), noise, 0.0), block.atom.width
        margins = block.atom.margin(z if np.isfinite(z).all() else np.nan_to_num(z, nan=np.inf))
        return margins, mx.by_group(noise, width)[::width]


@dataclass(frozen=True)
class Solution:
    """The witness for one minimizer: a point and multipliers, in the units of `scaling`.

    Attributes:
        posed: The program that it is for.
        y_errors: The estimated error of each multiplier.
        errors: Random samples of the error in x, as columns.
        null: A random direction along which the optimality conditions do not change.
        basis: The entries of x that the solve used; the others add nothing to any row.
        singular: The arguments that are held where their atoms are singular.
        is_far: Whether it lies so far out that its value or its rows have few digits left.
        drift: `errors` and `null` again, for a point that no idle constraint holds in place.
        rays: The proofs for `guides` and `constant`; see `rays.py`.
        guides: Multipliers to read the faces of cones from, where more is known than `ys` show.
        constant: Scaled rows that have the same values at all minimizers.
    """

    posed: Program
    scaling: Scaling
    x: Array
    ys: list[Array]
    y_errors: list[Array]
    errors: Array
    null: Array
    basis: Array
    singular: Singular = ()
    is_far: bool = False
    drift: tuple[Array, Array] | None = None
    rays: tuple[Any, ...] = ()
    guides: list[Array] | None = None
    constant: tuple[Rows, ...] = ()

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """Room for the results of costly functions of it."""
        return {}

    @cached_property
    def _regular(self) -> RegularForm:
        return regular_form(self.posed, self.singular)

    @property
    def program(self) -> Program:
        """The program whose blocks have the multipliers."""
        return self._regular.program

    @cached_property
    def scaled(self) -> Program:
        return self.scaling.apply(self.program)

    @cached_property
    def multipliers(self) -> list[Array]:
        """`ys` in the program's own units."""
        return self.scaling.multipliers(self.ys)

    @cached_property
    def residual(self) -> float:
        """The largest relative violation of the optimality conditions, in the program's units."""
        return check.optimality(self.program, self.point, self.multipliers)

    @property
    def is_optimal(self) -> bool:
        return self.residual <= check.ROUNDING and (
            not self.singular
            or self._regular.is_confirmed_by(
                self.multipliers, self.scaling.multipliers(self.y_noise)
            )
        )

    @cached_property
    def y_noise(self) -> list[Array]:
        """The error of each `guide`. It is at least what the optimality conditions cannot show."""
        noises = list(map(np.maximum, self.y_errors, lost_in_check(self.state, self.ys)))
        for index, guide in enumerate(self.guides or ()):
            width = self.program.blocks[index].atom.width
            noises[index] *= mx.by_group(1.0 * (guide != self.ys[index]), width) == 0
        return noises

    @cached_property
    def state(self) -> State:
        return State(self.scaled, self.x)

    @cached_property
    def point(self) -> Array:
        """x in the program's own units."""
        return self.scaling.columns * self.x

    @cached_property
    def anchor(self) -> Anchor:
        return Anchor(self.point, self.scaling.columns[:, None] * self.errors)

    @property
    def is_unique(self) -> bool:
        """For a smooth program, whether no other point is a minimizer."""
        return len(self.basis) == len(self.x) and not self.null.any()

    @cached_property
    def cost(self) -> float:
        return self.program.cost(self.point)

    @cached_property
    def cost_noise(self) -> float:
        return check.cost_noise(self.program, self.point, self.multipliers)

    @property
    def gap(self) -> float:
        """How far above the least its cost may be: by rounding, and by the duality gap.

        Rounding can put a row on the costly side of its kink, which its multiplier does not show.
        """
        pairs = zip(self.program.blocks, self.multipliers, strict=True)
        bound = sum(y @ block.at(self.point) for block, y in pairs if not block.atom.is_constraint)
        return CONFLICT * self.cost_noise + abs(self.cost - bound)

    def is_tied_with(self, point: Array) -> bool:
        """Whether another feasible point has the least cost too.

        A face that was read too large has a higher cost throughout its interior.
        """
        if np.array_equal(point, self.point):
            return True
        noise = check.cost_noise(self.program, point, self.multipliers)
        noise += self.cost_noise + EPS * self.scaling.cost
        return not is_positive(self.posed.cost(point) - self.posed.cost(self.point), noise)

    def noise(self, rows: Rows) -> Array:
        """The error in the values of scaled `rows`."""
        return rows.rounding(self.x) + mx.rms(rows.linear(self.errors))

    def guide(self, index: int) -> Array:
        """The multipliers that show a block's face."""
        return (self.guides or self.ys)[index]

    def tilts(self, index: int) -> Array:
        """For each entry of a block of cones, the relative error of its cone's multiplier."""
        width, y = self.scaled.blocks[index].atom.width, self.ys[index]
        sizes, noise = (mx.by_group(v, width) for v in (np.abs(y), self.y_noise[index]))
        return noise * (sizes > 0) / mx.nonzero(sizes)

    @cached_property
    def is_ill_conditioned(self) -> bool:
        """Whether rounding hides where the minimizer is, in a direction that fixes the set.

        A move along the face is harmless. One that changes what the face holds fixed is not.
        """
        if self.is_far:
            return True
        null = self.null / (mx.largest(self.null) or 1.0)
        for index, (block, y) in enumerate(zip(self.scaled.blocks, self.ys, strict=True)):
            noise = self.y_noise[index]
            # A multiplier that is lost in its noise would be taken for 0, and the face for larger.
            share = SURELY_ZERO * POINT_ERROR if block.is_curved else 1 / CONFLICT
            if not block.is_equality and mx.largest(noise) > share * max(1, mx.largest(y)):
                return True
            if block.terms and not block.is_sum and y.any():
                # Near the edge of a domain, a row is so steep that a tiny multiplier bears a load.
                slopes = self.state.jacobian(index).norms * (y > 0)
                if mx.largest(slopes * noise) > share * max(1, mx.largest(slopes * y)):
                    return True
            if block.atom.curved:
                fixed = block.atom.face(self.guide(index), noise, Judge()).fixed
                if mx.largest(fixed(block.rows.linear(null))) > NULL_SLOPE:
                    return True
                size = mx.largest(block.rows.terms(self.x) + np.abs(block.rows.shift))
                error = mx.rms(block.rows.linear(self.errors))
                if len(fixed) and is_displaced(error, max(size, 1.0)).any():
                    return True
                if self._may_tilt(index):
                    return True
            firm = y if block.is_sum else y * (y > NONZERO * noise)
            for term, z, _ in self.state.terms(index):
                if self._moves_argument(
                    term, z, np.repeat(term.pull(firm) > 0, term.atom.width), null
                ):
                    return True
        return False

    def _may_tilt(self, index: int) -> bool:
        """Whether a cone's face hangs on a multiplier that is not known well, or could slide along
        the dual cone's edge.

        A slide of √ε passes the check, and turns the face by as much. An argument inside the face
        rules it out (strict complementarity), and so do rows that leave the multiplier no choice.
        """
        block, y, noise = self.scaled.blocks[index], self.guide(index), self.y_noise[index]
        z, z_noise, width = self.state.z[index], self.noise(block.rows), block.atom.width
        if self.drift:  # an idle row that runs along a ray makes the ray's length seem unknown
            z_noise = np.minimum(z_noise, Anchor(self.x, self.drift[0]).noise(block.rows))
        face = block.atom.face(y, noise, Judge())
        if face.span is None or not face.kept:
            return False
        if face.span.basis.shape[1] and self.tilts(index)[face.span.entries].max() > FACE_ERROR:
            return True
        ((cone, inner, _),) = face.kept
        room = cone.margin(inner(z)) - NONZERO * inner.spread(z_noise)[:: cone.width]
        loose = inner.spread_adjoint(np.repeat(1.0 * (room <= 0), cone.width))
        groups = np.flatnonzero(loose.reshape(-1, width).any(axis=1))
        if not len(groups):
            return False
        entries, others = members(groups, width), []
        face = block.atom.take(groups).face(y[entries], noise[entries], Judge())
        for place, other in enumerate(self.scaled.blocks):
            if other.atom.curved:
                held = mx.by_group(np.abs(self.ys[place]), other.atom.width) > 0
            else:
                held = np.abs(self.state.z[place]) <= NONZERO * self.state.z_noise[place]
            if place == index:
                held[entries] = False
            if not other.is_sum:
                others.append(self.state.jacobian(place).expanded().take(np.flatnonzero(held)))
        own = block.rows.expanded().take(entries)
        # The two parts of a face span the cone's space, which for a matrix is the symmetric one.
        parts = [part(np.eye(len(entries))) for part in (face.fixed, face.kept[0].transform)]
        freedom = Rows.declared(np.vstack(parts))
        both, rest, most = (
            NullSpace(rows, Judge()).rank
            for rows in (stack_rows([own, *others]), stack_rows(others), freedom)
        )
        return both < rest + most

    def _moves_argument(self, term: Term, z: Array, active: Array, null: Array) -> bool:
        atom, rows = term.atom, term.rows
        rounding = rows.rounding(self.x)
        on_ray = isinstance(atom, Homogeneous)
        if on_ray and np.any(
            active & (FACE_ERROR * mx.by_group(np.abs(z), atom.width) <= rounding)
        ):
            return True
        size = mx.largest(rows.terms(self.x) + np.abs(rows.shift) + rows.norms)
        if atom.degree is None:  # its argument has no unit, however far the point is from 0
            size = 1 + NONZERO * mx.largest(rounding) / POINT_ERROR
        moves = active[:, None] * rows.linear(np.column_stack([self.errors, null]))
        if not moves[:, -1].any() and not is_displaced(moves, size).any():
            return False
        moves = atom.face(z, rounding, Judge()).fixed(moves)
        slope = mx.largest(moves[:, -1]) / (mx.largest(rows.norms) or 1.0)
        return slope > NULL_SLOPE or bool(is_displaced(moves[:, :-1], size or 1.0).any())
