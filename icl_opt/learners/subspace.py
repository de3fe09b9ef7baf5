"""Continual matrix factorization: the span of all columns so far (§3.2 and Appendix G)."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
import scipy.linalg as la

from icl_opt.errors import InexactWarning, TaskError, naming, warn
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.modeling import arguments
from icl_opt.modeling.data import as_data
from icl_opt.modeling.task import describe
from icl_opt.tolerances import EPS, SURELY_ZERO

__all__ = ["SubspaceLearner"]

# A part of a task that is put down to the basis's error, and is a larger share of it than this,
# could as well be a new direction. Past the second share it is kept, lest the task be forgotten.
_UNEXPLAINED = 1e-10
_NEVER_LOST = 1e-6

# A smaller share is the task's own rounding, which has nothing to tell about the basis.
_WORTH_CORRECTING = 10 * EPS

# Probes that steer a correction are fitted by it, and would then understate the error.
_PROBES = 8
_TRACKING, _STEERING = slice(None, 3), slice(3, None)


class SubspaceLearner:
    """The ideal learner for matrix factorization: the least subspace that holds every task.

    Args:
        n: The length of a column.
        representation: `"primal"` holds a basis of the subspace, and `"dual"` one of its
            complement. `"auto"` holds the smaller: it turns dual once the rank passes n/2.
        tol: For noisy data, between 0 and 1: a direction is new only if its singular value is
            above this share of the task's largest. By default, if it is above rounding.

    Attributes:
        n: As given.
        tol: As given.
        exact: Whether no decision about the rank so far was too close to call.
    """

    def __init__(self, n: int, *, representation: str = "auto", tol: float | None = None) -> None:
        with naming(type(self).__name__):
            self.n = arguments.count(n, "n")
            self._mode = arguments.choice(
                representation, "representation", ("auto", "primal", "dual")
            )
            self.tol = None if tol is None else arguments.number(tol, "tol", high=1.0)
            self._dual = self._mode == "dual"
            mx.require_room(self.n, self.n if self._dual else _PROBES)
        self._rows = np.eye(self.n if self._dual else 0, self.n)
        # Random samples of the basis's error, in roundings. A new task times these tells how
        # much of it will seem to lie outside the subspace for that reason alone.
        self._probes = np.zeros((self.n, _PROBES))
        self._steps = 0
        self.exact = True

    def __repr__(self) -> str:
        facts = f"n={self.n}, rank={self.rank}, representation={self.representation!r}"
        return f"{type(self).__name__}({facts}{'' if self.exact else ', not exact'})"

    @property
    def rank(self) -> int:
        """The dimension of the subspace."""
        return self.n - len(self._rows) if self._dual else len(self._rows)

    @property
    def representation(self) -> str:
        """The one in use: `"primal"` or `"dual"`."""
        return "dual" if self._dual else "primal"

    @property
    def basis(self) -> Array:
        """Orthonormal columns that span the subspace: an n × rank array."""
        return (mx.complement(self._rows) if self._dual else self._rows.copy()).T

    @property
    def complement(self) -> Array:
        """Orthonormal columns that span its complement: an n × (n − rank) array."""
        return (self._rows.copy() if self._dual else mx.complement(self._rows)).T

    @property
    def nbytes(self) -> int:
        """The memory held: one basis, and eight vectors that track its rounding error."""
        return self._rows.nbytes + self._probes.nbytes

    def learn(self, Y: Any) -> int:
        """Take in the columns of an n × m array, and return how many directions were new.

        If anything is raised, Ctrl-C included, the learner is as it was.

        Warns:
            InexactWarning: If a direction is too close to rounding to call.
        """
        before, subject = dict(vars(self)), describe(None, self._steps + 1)
        try:
            with naming(subject):
                added, doubt = self._take(self._columns(Y))
            if doubt:
                self.exact = False
                warn(
                    f"{subject}: the rank of {self.rank} is not certain: {doubt}. Give a larger "
                    "tol to say what counts as noise.",
                    InexactWarning,
                )
            self._steps += 1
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
            if self._dual and len(codes) < self.rank:
                raise TaskError(
                    f"C has {len(codes)} rows and the rank is now {self.rank}. The dual "
                    "representation has lost the basis of that code. Encode the data again, or "
                    "use representation='primal'."
                )
            return self.basis[:, : len(codes)] @ codes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one file, for `icl.load`. An old file stays whole on failure."""
        from icl_opt.learners.storage import save_learner  # it imports every learner

        save_learner(self, path)

    def _columns(self, Y: Any) -> Matrix:
        data = as_data(Y, "Y")
        if data.ndim > 2 or data.shape[0] != self.n or 0 in data.shape:
            raise TaskError(
                f"Y must have shape ({self.n}, m), with one sample in each column and at least "
                f"one of them; got {data.shape}."
            )
        return data

    def _take(self, columns: Matrix) -> tuple[int, str]:
        """Extend the subspace. Returns the number of new directions, and any doubt about it."""
        peak = abs(columns).max()
        if not peak or self.rank == self.n:
            return 0, ""
        rows = mx.shortened((columns[:, None] if columns.ndim == 1 else columns).T / peak)
        size = float(np.linalg.norm(rows))
        amplified = float(np.linalg.norm(mx.rms(rows @ self._probes[:, _TRACKING])))
        noise = EPS * math.sqrt(self.n) * math.hypot(size, amplified)
        left, values, right = mx.svd(self._remainder(rows))
        count, doubt = self._count(rows, values[: self.n - self.rank], noise)
        new = left[:, :count].T @ rows
        missed = float(np.linalg.norm(values[count:]))
        if not doubt and _WORTH_CORRECTING * size < missed <= SURELY_ZERO * noise:
            self._correct(rows - left[:, :count] @ new, size)
            if count:
                left, values, right = mx.svd(self._remainder(new))
                new = left.T @ new
        if count:
            directions = self._shrink(right[:count]) if self._dual else self._grow(right[:count])
            self._track(directions.T / values[:count], new, size)
        return count, doubt

    def _count(self, rows: Array, values: Array, noise: float) -> tuple[int, str]:
        """How many of the singular values of the rows' remainder stand for new directions."""
        judge = Judge()
        values = values[values > self.tol * np.linalg.norm(rows, 2)] if self.tol else values
        count = int(judge.positive(values, noise, "a singular value").sum())
        shares = values[count:] / np.linalg.norm(rows)
        if mx.largest(shares) > _UNEXPLAINED:
            return count + int(np.sum(shares > _NEVER_LOST)), (
                f"a share of {shares[0]:.1e} of the task lies outside the subspace, which earlier "
                "tasks may have fixed no better than that"
            )
        return count, "".join(judge.verdict())

    def _remainder(self, rows: Array) -> Array:
        """The rows' part outside the subspace; under the dual, in the complement's coordinates."""
        return rows @ self._rows.T if self._dual else self._outside(self._outside(rows))

    def _outside(self, rows: Array) -> Array:
        return rows - (rows @ self._rows.T) @ self._rows

    def _track(self, gain: Array, rows: Array, size: float) -> None:
        """Move the probes as the basis's error moved when it was fitted to these rows."""
        random = np.random.default_rng([self._steps, self.rank]).normal(size=(len(rows), _PROBES))
        self._probes = self._probes + gain @ (size * random - rows @ self._probes)

    def _correct(self, rows: Array, size: float) -> None:
        """Turn the subspace towards rows that lie in it, and that it misses by its own error.

        Each new direction inherits the error of the old ones that its task also used, so without
        this the error grows exponentially. The gain is Kalman's, with the steering probes and a
        little in every direction as the error's covariance: the true one is too large to hold.
        """
        remainder, steering = self._remainder(rows), self._probes[:, _STEERING]
        seen = rows @ steering
        floor = 0.1 * (1 + np.sum(mx.rms(seen) ** 2) / size**2)
        spread = steering @ seen.T / seen.shape[1] + floor * rows.T
        gain = np.linalg.lstsq(rows @ spread + size**2 * np.eye(len(rows)), spread.T)[0].T
        turn = -remainder.T @ gain.T if self._dual else (self._rows @ gain) @ remainder
        # So small a turn keeps the basis orthonormal, and earlier tasks and codes in place.
        if np.linalg.norm(turn) <= _UNEXPLAINED:
            self._rows = self._rows + turn
            self._track(gain, rows, size)

    def _grow(self, directions: Array) -> Array:
        """Append directions to the basis, and return them as they are held."""
        mx.require_room(self.rank + len(directions), self.n)
        # A weak singular vector leaks into the old basis; take the leak out again.
        directions = self._outside(self._outside(directions))
        lower = np.linalg.cholesky(directions @ directions.T)
        directions = la.solve_triangular(lower, directions, lower=True)
        self._rows = np.vstack([self._rows, directions])
        if self._mode == "auto" and 2 * self.rank > self.n:
            self._rows, self._dual = mx.complement(self._rows), True
        return directions

    def _shrink(self, weights: Array) -> Array:
        """Take the directions with these coordinates out of the complement, and return them."""
        directions = weights @ self._rows
        # Reflections cost as much as the new directions; a product with the null space of
        # `weights` would cost as much as the whole complement.
        (packed, tau), _ = la.qr(weights.T, mode="raw")
        turned = la.lapack.dormqr("R", "N", packed, tau, self._rows.T, 64 * (self.n + 65))[0]
        self._rows = turned.T[len(weights) :].copy()
        return directions
