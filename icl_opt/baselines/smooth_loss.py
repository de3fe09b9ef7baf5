"""A differentiable task as arrays: its value, its gradient, and a factor of its Hessian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import SQUARE, Smooth
from icl_opt.errors import NotApplicableError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.program import Term
from icl_opt.solvers.regions.squares import as_squares
from icl_opt.tolerances import EPS, MAX_DEPTH, NONZERO

# A joint is a point where an atom's second derivative jumps. An argument counts as on one if it is
# this close, relative to the terms that it sums.
_JOINT = 1e-10


class Part(NamedTuple):
    """`weights` times an atom of `rows` over w, plus `extra` over the coordinates u."""

    atom: Smooth
    rows: Rows
    weights: Matrix
    extra: Matrix | None = None

    @staticmethod
    def of(term: Term, weights: Matrix, size: int) -> Part:
        rows, extra = _split(term.rows, size)
        return Part(term.atom, rows, weights, extra)

    def at(self, w: Array, u: Array) -> Array:
        return self.rows.at(w) + (0 if self.extra is None else self.extra @ u)


def _split(rows: Rows, size: int) -> tuple[Rows, Matrix | None]:
    if rows.main.shape[1] * rows.columns == size:
        return rows, None
    return Rows.declared(rows.main[:, :size], rows.shift), mx.sparse(rows.main[:, size:])


@dataclass(frozen=True)
class SmoothLoss:
    """The sum of `terms`, `linear @ w` and `lifted @ u`, up to a constant.

    An atom inside another has its values among the extra coordinates u.

    Attributes:
        terms: Their weights are a vector.
        inner: The terms that add up to u. Their weights have one row for each coordinate of it.
    """

    terms: tuple[Part, ...]
    linear: Array
    inner: tuple[Part, ...] = ()
    lifted: Array = field(default_factory=lambda: np.zeros(0))

    @staticmethod
    def of(task: Task, within: ConvexSet, method: str, remedy: str) -> SmoothLoss:
        """The task's loss as it is read on a set, or a `NotApplicableError` that says what `method`
        needs."""
        space = within.space
        data = declaration_of(task).data(space, explicit=True)
        if data is None or not declaration_of(task).lowered.differentiable:
            raise NotApplicableError(
                f"{method} needs a differentiable loss with exact rules, and no constraints or "
                f"local variables. {remedy}"
            )
        program = within.reading(data).program if isinstance(within, ExactSet) else data.program
        squares = None if program.constraints else as_squares(program)
        if squares is not None:
            rows = Rows.declared(squares.rows, -squares.targets.ravel(), squares.columns)
            return SmoothLoss((Part(SQUARE, rows, np.ones(len(rows))),), np.zeros(space.size))
        terms, linear, size = [], np.zeros(program.width), space.size
        for block in program.costs:
            slopes = block.atom.project(np.zeros(len(block.rows)))
            linear += block.rows.adjoint(slopes)
            terms += [Part.of(term, term.pull(slopes), size) for term in block.terms]
        # With no constraints declared, a curved one can only be `atom − u ≤ 0`, which defines u.
        inner = [
            Part.of(term, -mx.sparse(block.rows.main[:, size:]).T @ mx.sparse(term.weights), size)
            for block in program.constraints
            for term in block.terms
        ]
        return SmoothLoss(tuple(terms), linear[:size], tuple(inner), linear[size:])

    def rows(self) -> Array:
        """A factor of the gradients of the atoms' arguments: for least squares, of X."""
        return stacked([term.rows.main for term in (*self.terms, *self.inner)], len(self.linear))

    def along(self, start: Array, directions: Array) -> SmoothLoss:
        """The loss at `start + directions.T @ a`, as a function of a. Columns share directions."""
        columns = len(start) // directions.shape[1]

        def moved(term: Part) -> Part:
            main = widened(term.rows.main, directions.shape[1]) @ directions.T
            shift = term.rows.linear(start) + term.rows.shift
            return term._replace(rows=Rows.declared(main, shift, columns))

        linear = (directions @ self.linear.reshape(-1, columns)).ravel()
        terms, inner = tuple(map(moved, self.terms)), tuple(map(moved, self.inner))
        return SmoothLoss(terms, linear, inner, self.lifted)

    def evaluate(self, w: Array) -> tuple[float, Array, float]:
        """The value, the gradient, and the size of the parts that the gradient sums."""
        u, terms = self._unrolled(w)
        value, gradient, terms_size = float(self.linear @ w + self.lifted @ u), self.linear, 0.0
        for place, term in enumerate(terms):
            z = term.at(w, u)
            slopes = _slopes(term, z)
            value += float(term.weights @ term.atom.value(z)) if place < len(self.terms) else 0.0
            gradient = gradient + term.rows.adjoint(slopes)
            parts = term.rows.norms * slopes
            terms_size += float(parts @ parts)
        return value, gradient, terms_size**0.5

    def hessian_factor(self, w: Array) -> Array:
        """F with FᵀF the Hessian. If F is narrower than w, it acts on each column of w alike."""
        with np.errstate(all="ignore"):
            terms = self._tangent_terms(w) if self.inner else self.terms
            parts = [_curved_rows(term, w) for term in terms]
        if not all(np.isfinite(mx.row_norms(part)).all() for part in parts):
            raise NotApplicableError(
                "the loss has no Hessian at the new point: its curvature there is infinite. "
                "Use metric='identity'."
            )
        return stacked(parts, len(w))

    def _unrolled(self, w: Array) -> tuple[Array, tuple[Part, ...]]:
        """u at w; and all terms, an inner one weighted by the loss's derivative in its values."""
        if not self.inner:
            return self.lifted, self.terms

        def values(u: Array) -> Array:
            return np.sum([t.weights @ t.atom.value(t.at(w, u)) for t in self.inner], axis=0)

        def weighted(pull: Array) -> tuple[Part, ...]:
            return (*self.terms, *(t._replace(weights=t.weights.T @ pull) for t in self.inner))

        def pulls(pull: Array) -> Array:
            return self.lifted + sum(
                t.extra.T @ _slopes(t, t.at(w, u)) for t in weighted(pull) if t.extra is not None
            )

        u = _fixed_point(values, np.zeros(len(self.lifted)))
        return u, weighted(_fixed_point(pulls, self.lifted))

    def _tangent_terms(self, w: Array) -> tuple[Part, ...]:
        """Terms with affine arguments, whose Hessian at w is the loss's by the chain rule."""
        u, terms = self._unrolled(w)

        def jacobian(part: Part, slopes: Array) -> Array:
            return mx.dense(part.rows.matrix) + (0 if part.extra is None else part.extra @ slopes)

        def derivative(slopes: Array) -> Array:
            parts = [
                Term(t.atom, t.rows, t.weights).chain(t.atom.gradient(t.at(w, u)))
                @ jacobian(t, slopes)
                for t in self.inner
            ]
            return np.sum(parts, axis=0)

        def tangent(term: Part) -> Part:
            main = jacobian(term, slopes)
            return Part(term.atom, Rows.declared(main, term.at(w, u) - main @ w), term.weights)

        mx.require_room(len(u), len(w))
        slopes = _fixed_point(derivative, np.zeros((len(u), len(w))))
        return tuple(map(tangent, terms))


def _slopes(term: Part, z: Array) -> Array:
    width = term.atom.width
    return term.atom.gradient(z) * (term.weights if width == 1 else np.repeat(term.weights, width))


def _fixed_point(sweep: Callable[[Array], Array], values: Array) -> Array:
    """Repeat a sweep until nothing changes. Each makes one more level of nested atoms final."""
    for _ in range(MAX_DEPTH):
        before, values = values, sweep(values)
        if np.array_equal(before, values, equal_nan=True):
            break
    return values


def widened(rows: Matrix, width: int) -> Matrix:
    """Rows that act on each of several columns alike, as rows of this width."""
    return mx.repeated(rows, width // rows.shape[1])


def common_width(widths: Sequence[int], size: int) -> int:
    """The width at which rows of these widths can act on `size` unknowns together."""
    return widths[0] if len(set(widths)) == 1 else size


def stacked(parts: Sequence[Matrix], size: int) -> Array:
    """One dense factor with the Gram matrix of all `parts`, and no more rows than columns."""
    parts = [part for part in parts if part.shape[0]]
    if not parts:
        return np.zeros((0, size))
    width = common_width([part.shape[1] for part in parts], size)
    return mx.shortened(mx.stack([widened(part, width) for part in parts]))


def _curved_rows(term: Part, w: Array) -> Matrix:
    rows = term.rows
    if term.atom.width > 1:
        return term.atom.curvature(rows.at(w), term.weights)(rows.matrix)
    roots = np.sqrt(_second_derivatives(term, w))
    table = roots.reshape(-1, rows.columns)
    if (table == table[:, :1]).all():
        return mx.scale_rows(table[:, 0], rows.main)
    return mx.scale_rows(roots, rows.matrix)


def _second_derivatives(term: Part, w: Array) -> Array:
    """Those of an entrywise atom, weighted. Where they jump, the mean of the two sides.

    Minimizers often lie on a joint, where rounding would pick the side. The mean is also the one
    choice that is right when two one-sided terms add up to a smooth one.
    """
    atom, rows, z = term.atom, term.rows, term.rows.at(w)
    sums = replace(rows, main=abs(rows.main), shift=np.abs(rows.shift)).at(np.abs(w))
    near = _JOINT * sums + NONZERO * EPS * rows.norms * mx.largest(w) + np.finfo(float).tiny

    def second(at: Array) -> Array:
        return atom.curvature(at, term.weights)(np.ones(len(z))) ** 2

    below, above = second(z - near), second(z + near)
    result = np.where((below == 0) != (above == 0), (below + above) / 2, second(z))
    singular = atom.singular(z, near)
    if singular is not None:
        result[singular & (np.abs(z) <= near)] = 0.0 if (atom.degree or 0) > 2 else np.inf
    return np.where(rows.norms > 0, result, 0.0)
