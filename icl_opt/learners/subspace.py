"""Continual matrix factorization: the span of all columns so far (§3.2 and Appendix G)."""

from __future__ import annotations

import copy
import os
from typing import Any

from icl_opt.errors import InexactWarning, TaskError, naming, warn
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.learners.span import Span
from icl_opt.modeling import arguments
from icl_opt.modeling.data import as_data
from icl_opt.modeling.frames import checked_names, columns_of
from icl_opt.modeling.number_types import of_type, relative_errors
from icl_opt.modeling.task import describe

__all__ = ["SubspaceLearner"]


class SubspaceLearner:
    """The ideal learner for matrix factorization: the least subspace that holds every task.

    Args:
        n: The length of a column.
        representation: `"primal"` holds a basis of the subspace, and `"dual"` one of its
            complement. `"auto"` holds the smaller: it turns dual once the rank passes n/2.
        tol: For noisy data, between 0 and 1: a direction is new only if its singular value is
            above this share of the task's largest. By default, if it is above the rounding of
            the data's type.

    Attributes:
        n: As given.
        tol: As given.
        exact: Whether no decision about the rank so far was too close to call.
    """

    def __init__(self, n: int, *, representation: str = "auto", tol: float | None = None) -> None:
        with naming(type(self).__name__):
            self.n = arguments.count(n, "n")
            mode = arguments.choice(representation, "representation", ("auto", "primal", "dual"))
            self.tol = None if tol is None else arguments.number(tol, "tol", high=1.0)
            self._span = Span.empty(self.n, mode)
        self.exact = True

    def __repr__(self) -> str:
        facts = f"n={self.n}, rank={self.rank}, representation={self.representation!r}"
        return f"{type(self).__name__}({facts}{'' if self.exact else ', not exact'})"

    @property
    def rank(self) -> int:
        """The dimension of the subspace."""
        return self._span.rank

    @property
    def representation(self) -> str:
        """The one in use: `"primal"` or `"dual"`."""
        return "dual" if self._span.dual else "primal"

    @property
    def basis(self) -> Array:
        """Orthonormal columns that span the subspace: an n × rank array."""
        return (mx.complement(self._span.rows) if self._span.dual else self._span.rows.copy()).T

    @property
    def complement(self) -> Array:
        """Orthonormal columns that span its complement: an n × (n − rank) array."""
        return (self._span.rows.copy() if self._span.dual else mx.complement(self._span.rows)).T

    @property
    def nbytes(self) -> int:
        """The memory held: one basis, and eight vectors that track its rounding error."""
        return self._span.rows.nbytes + self._span.probes.nbytes

    def learn(self, Y: Any) -> int:
        """Take in the columns of an n × m array, and return how many directions were new.

        If anything is raised, Ctrl-C included, the learner is as it was.

        Warns:
            InexactWarning: If a direction is too close to rounding to call.
        """
        return self._span.turn(self._take_or_undo)(Y)

    def _take_or_undo(self, Y: Any) -> int:
        before, subject = dict(vars(self)), describe(None, self._span.steps + 1)
        try:
            with naming(subject):
                self._span = copy.copy(self._span)
                columns = self._columns(Y)
                names = columns_of(Y.T) if hasattr(Y, "columns") else None
                self._span.names = checked_names(self._span.names, names)
                error = float(relative_errors(columns, of_type(Y)).max())
                added, doubt = self._span.take(columns, self.tol, error)
            if doubt:
                self.exact = False
                warn(
                    f"{subject}: the rank of {self.rank} is not certain: {doubt}. Give a larger "
                    "tol to say what counts as noise.",
                    InexactWarning,
                )
            self._span.steps += 1
            return added
        except BaseException:
            self.__dict__ = before
            raise

    def encode(self, Y: Any) -> Array:
        """The coordinates of columns in `basis`. What lies outside the subspace is lost."""
        with naming("encode"):
            return self.basis.T @ self._columns(Y)

    def decode(self, C: Any) -> Array:
        """The columns that have these coordinates.

        A code outlives later tasks only while the representation is primal, since that appends
        to its basis. Under the dual one, a code from before the rank last grew is refused.
        """
        with naming("decode"):
            codes = mx.dense(as_data(C, "C"))
            if codes.ndim > 2 or len(codes) > self.rank:
                raise TaskError(f"C must have {self.rank} rows, the rank; got shape {codes.shape}.")
            if self._span.dual and len(codes) < self.rank:
                raise TaskError(
                    f"C has {len(codes)} rows and the rank is now {self.rank}. The dual "
                    "representation has lost the basis of that code. Encode the data again, or "
                    "use representation='primal'."
                )
            return self.basis[:, : len(codes)] @ codes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one file, for `icl.load`. An old file stays whole on failure."""
        from icl_opt import storage  # not at the top, since storage imports this class

        with self._span.turn:
            storage.save(self, path)

    def _columns(self, Y: Any) -> Matrix:
        data = as_data(Y, "Y")
        if data.ndim > 2 or data.shape[0] != self.n or 0 in data.shape:
            raise TaskError(
                f"Y must have shape ({self.n}, m), with one sample in each column and at least "
                f"one of them; got {data.shape}."
            )
        return data


def span_of(learner: SubspaceLearner) -> Span:
    """What the package knows of a subspace learner."""
    return learner._span  # noqa: SLF001


def span_attributes(span: Span) -> dict[str, Any]:
    """The instance attributes by which a learner holds this span."""
    return {"_span": span}
