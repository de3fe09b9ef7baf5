"""The span of a stream of columns, as an orthonormal basis that tracks its own rounding error."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.basis import Basis
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.precision.span import KnownSpan
from icl_opt.tolerances import EPS, SURELY_ZERO
from icl_opt.turns import Turn

# A part of a task that is put down to the basis's error, and is a larger share of it than this,
# could as well be a new direction. Past the second share it is kept, lest the task be forgotten.
_UNEXPLAINED = 1e-10
_NEVER_LOST = 1e-6

# A smaller share is the task's own rounding, which has nothing to tell about the basis.
_WORTH_CORRECTING = 10 * EPS

# Probes that steer a correction are fitted by it, and would then understate the error.
_PROBES = 8
_TRACKING, _STEERING = slice(None, 3), slice(3, None)


@dataclass(eq=False)
class Span:
    """The inside of a `SubspaceLearner`. Its arrays are replaced, and never written to.

    Attributes:
        mode: The `representation` that was asked for.
        dual: Whether `rows` span the complement, and not the subspace.
        probes: Random samples of the basis's error, in roundings. A new task times these tells
            how much of it will seem to lie outside the subspace for that reason alone.
        steps: The number of tasks so far.
        precision: The error of a unit combination of the data's columns, as a share of their size.
        names: The index of the data frames so far.
        turn: Held by the thread that is taking a step.
    """

    n: int
    mode: str
    dual: bool
    rows: Array
    probes: Array
    steps: int = 0
    precision: float = 0.0
    names: tuple[str, ...] | None = None
    turn: Turn = field(default_factory=Turn)

    @staticmethod
    def empty(n: int, mode: str) -> Span:
        dual = mode == "dual"
        mx.require_room(n, n if dual else _PROBES)
        return Span(n, mode, dual, np.eye(n if dual else 0, n), np.zeros((n, _PROBES)))

    @property
    def rank(self) -> int:
        return self.n - len(self.rows) if self.dual else len(self.rows)

    def take(self, columns: Matrix, tol: float | None, error: float) -> tuple[int, str]:
        """Extend the subspace by columns with this relative error. Returns the number of new
        directions, and any doubt about it."""
        peak = abs(columns).max()
        if not peak or self.rank == self.n:
            return 0, ""
        rows = (columns[:, None] if columns.ndim == 1 else columns).T / peak
        rows = mx.shortened(self._at_precision(rows, error) if error or self.precision else rows)
        size = float(np.linalg.norm(rows))
        amplified = float(np.linalg.norm(mx.rms(rows @ self.probes[:, _TRACKING])))
        noise = EPS * math.sqrt(self.n) * math.hypot(size, amplified)
        left, values, right = mx.svd(self._remainder(rows))
        count, doubt = self._count(rows, values[: self.n - self.rank], noise, tol)
        new = left[:, :count].T @ rows
        missed = float(np.linalg.norm(values[count:]))
        if not doubt and _WORTH_CORRECTING * size < missed <= SURELY_ZERO * noise:
            self._correct(rows - left[:, :count] @ new, size)
            if count:
                left, values, right = mx.svd(self._remainder(new))
                new = left.T @ new
        if count:
            directions = self._shrink(right[:count]) if self.dual else self._grow(right[:count])
            self._track(directions.T / values[:count], new, size)
        return count, doubt

    def _at_precision(self, rows: Matrix, error: float) -> Array:
        """The rows without the new directions that are only their error, or that of the basis."""
        rows = mx.dense(rows)
        basis = Basis(self.n, self.rows) if self.dual else Basis(self.n, None, self.rows)
        # The probes are errors of a task's whole norm, which its coordinates share.
        affine = AffineSet.through(np.zeros((self.n, 1)), basis)
        affine = replace(affine, units=np.full(self.n, self.n**-0.5), probes=self.probes)
        known = KnownSpan(affine, np.full(self.n, self.precision))
        found = known.correction(rows, error * np.abs(rows))
        level = 1.0 if found is None else max(found.level, 1.0)
        self.precision = max(self.precision, error * level / len(rows) ** 0.5)
        return rows if found is None else rows + found.change(rows)

    def _count(
        self, rows: Array, values: Array, noise: float, tol: float | None
    ) -> tuple[int, str]:
        """How many of the singular values of the rows' remainder stand for new directions."""
        judge = Judge()
        values = values[values > tol * np.linalg.norm(rows, 2)] if tol else values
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
        return rows @ self.rows.T if self.dual else self._outside(self._outside(rows))

    def _outside(self, rows: Array) -> Array:
        return rows - (rows @ self.rows.T) @ self.rows

    def _track(self, gain: Array, rows: Array, size: float) -> None:
        """Move the probes as the basis's error moved when it was fitted to these rows."""
        random = np.random.default_rng([self.steps, self.rank]).normal(size=(len(rows), _PROBES))
        self.probes = self.probes + gain @ (size * random - rows @ self.probes)

    def _correct(self, rows: Array, size: float) -> None:
        """Turn the subspace towards rows that lie in it, and that it misses by its own error.

        Each new direction inherits the error of the old ones that its task also used, so without
        this the error grows exponentially. The gain is Kalman's, with the steering probes and a
        little in every direction as the error's covariance: the true one is too large to hold.
        """
        remainder, steering = self._remainder(rows), self.probes[:, _STEERING]
        seen = rows @ steering
        floor = 0.1 * (1 + np.sum(mx.rms(seen) ** 2) / size**2)
        spread = steering @ seen.T / seen.shape[1] + floor * rows.T
        gain = np.linalg.lstsq(rows @ spread + size**2 * np.eye(len(rows)), spread.T)[0].T
        turn = -remainder.T @ gain.T if self.dual else (self.rows @ gain) @ remainder
        # So small a turn keeps the basis orthonormal, and earlier tasks and codes in place.
        if np.linalg.norm(turn) <= _UNEXPLAINED:
            self.rows = self.rows + turn
            self._track(gain, rows, size)

    def _grow(self, directions: Array) -> Array:
        """Append directions to the basis, and return them as they are held."""
        mx.require_room(self.rank + len(directions), self.n)
        # A weak singular vector leaks into the old basis; take the leak out again.
        directions = self._outside(self._outside(directions))
        lower = np.linalg.cholesky(directions @ directions.T)
        directions = la.solve_triangular(lower, directions, lower=True)
        self.rows = np.vstack([self.rows, directions])
        if self.mode == "auto" and 2 * self.rank > self.n:
            self.rows, self.dual = mx.complement(self.rows), True
        return directions

    def _shrink(self, weights: Array) -> Array:
        """Take the directions with these coordinates out of the complement, and return them."""
        directions = weights @ self.rows
        # Reflections cost as much as the new directions; a product with the null space of
        # `weights` would cost as much as the whole complement.
        (packed, tau), _ = la.qr(weights.T, mode="raw")
        turned = la.lapack.dormqr("R", "N", packed, tau, self.rows.T, 64 * (self.n + 65))[0]
        self.rows = turned.T[len(weights) :].copy()
        return directions
