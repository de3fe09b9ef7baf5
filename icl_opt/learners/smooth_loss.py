"""A differentiable task as arrays: its value, its gradient, and a factor of its Hessian."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.errors import NotApplicableError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task
from icl_opt.solvers.program import Term
from icl_opt.tolerances import EPS, NONZERO

# An argument this close to a joint of its atom, relative to the terms it sums, is on the joint.
_JOINT = 1e-10


@dataclass(frozen=True)
class SmoothLoss:
    """The sum of `terms` and `linear @ w`, up to a constant. Each term's weights are a vector."""

    terms: tuple[Term, ...]
    linear: Array

    @staticmethod
    def of(task: Task, space: Space, method: str, remedy: str) -> SmoothLoss:
        """The task's loss, or a `NotApplicableError` that says what `method` needs."""
        program = task._program(space)
        if program is None or not task._lowered.differentiable:
            raise NotApplicableError(
                f"{method} needs a differentiable loss with exact rules, and no constraints or "
                f"local variables. {remedy}"
            )
        squares = task._squares(space)
        if squares is not None:
            rows = Rows(squares.rows, -squares.targets.ravel(), None, squares.columns)
            return SmoothLoss((Term(SQUARE, rows, np.ones(len(rows))),), np.zeros(space.size))
        terms, linear = [], np.zeros(space.size)
        for block in program.costs:
            slopes = block.atom.project(np.zeros(len(block.rows)))
            linear += block.rows.adjoint(slopes)
            for term in block.terms:
                used = term.take(np.flatnonzero(term.pull(slopes)))
                terms += [replace(used, weights=used.pull(slopes))] if len(used.rows) else []
        return SmoothLoss(tuple(terms), linear)

    def rows(self) -> Array:
        """A factor of the gradients of the atoms' arguments: for least squares, of X."""
        return stacked([term.rows.main for term in self.terms], len(self.linear))

    def along(self, start: Array, directions: Array) -> SmoothLoss:
        """The loss at `start + directions.T @ a`, as a function of a. Columns share directions."""
        columns, terms = len(start) // directions.shape[1], []
        for term in self.terms:
            main = widened(term.rows.main, directions.shape[1]) @ directions.T
            terms.append(replace(term, rows=Rows(main, term.rows.at(start), None, columns)))
        return SmoothLoss(tuple(terms), (directions @ self.linear.reshape(-1, columns)).ravel())

    def evaluate(self, w: Array) -> tuple[float, Array, float]:
        """The value, the gradient, and the size of the parts that the gradient sums."""
        value, gradient, bulk = float(self.linear @ w), self.linear, 0.0
        for term in self.terms:
            z = term.rows.at(w)
            slopes = term.atom.gradient(z) * np.repeat(term.weights, term.atom.width)
            value += float(term.weights @ term.atom.value(z))
            gradient = gradient + term.rows.adjoint(slopes)
            parts = term.rows.norms * slopes
            bulk += float(parts @ parts)
        return value, gradient, bulk**0.5

    def hessian_factor(self, w: Array) -> Array:
        """F with FᵀF the Hessian. If F is narrower than w, it acts on each column of w alike."""
        return stacked([_curved_rows(term, w) for term in self.terms], len(w))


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


def _curved_rows(term: Term, w: Array) -> Matrix:
    atom, rows, z = term.atom, term.rows, term.rows.at(w)
    with np.errstate(all="ignore"):
        if atom.width > 1:
            factor = atom.curvature(z, term.weights)(rows.matrix)
            if np.isfinite(mx.row_norms(factor)).all():
                return factor
            raise _infinite_curvature()
        roots = np.sqrt(_second_derivatives(term, w))
    if not np.isfinite(roots).all():
        raise _infinite_curvature()
    table = roots.reshape(-1, rows.columns)
    if (table == table[:, :1]).all():
        return mx.scale_rows(table[:, 0], rows.main)
    return mx.scale_rows(roots, rows.matrix)


def _second_derivatives(term: Term, w: Array) -> Array:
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


def _infinite_curvature() -> NotApplicableError:
    return NotApplicableError(
        "the loss has no Hessian at the new point: its curvature there is infinite. "
        "Use metric='identity'."
    )
