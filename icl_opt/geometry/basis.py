"""An orthogonal split of space into fixed and free directions, in little memory."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from icl_opt.geometry.matrices import Array, complement, gaussian, largest, require_room, rms
from icl_opt.tolerances import EPS

# Matrix products reach their full speed from about this many rows on.
_BLOCK = 96


def random_rows(size: int) -> Array:
    """The same two random rows for every basis of a space."""
    return gaussian(2, size, 6)


def _positive(units: Array) -> Array:
    return np.maximum(units, units[units > 0].min(initial=1.0))


class Basis:
    """Orthonormal fixed directions, held within an orthonormal `frame` of the free ones.

    While fewer than half of the directions are fixed there is no frame. After that the frame
    spans the directions that were free when it was last rebuilt, and `inner` holds those fixed
    since, in the frame's coordinates. Rebuilding only now and then keeps a one-row step cheap,
    and the memory stays within twice the smaller of the two bases. A basis never changes.
    """

    def __init__(self, size: int, frame: Array | None = None, inner: Array | None = None) -> None:
        self.size = size
        self.frame = frame
        self.width = size if frame is None else len(frame)
        self.inner = np.zeros((0, self.width)) if inner is None else inner

    def __reduce__(self) -> tuple[Any, ...]:
        return Basis, (self.size, self.frame, self.inner)

    @property
    def dim(self) -> int:
        """The number of free directions."""
        return self.width - len(self.inner)

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes + (0 if self.frame is None else self.frame.nbytes)

    def inside(self, rows: Array) -> Array:
        return rows if self.frame is None else rows @ self.frame.T

    def outside(self, rows: Array) -> Array:
        return rows if self.frame is None else rows @ self.frame

    def deflate(self, rows: Array) -> tuple[Array, Array]:
        """Rows in the frame's coordinates, less their `inner` part; and that part's weights."""
        weights = rows @ self.inner.T
        if not len(self.inner):
            return rows, weights
        part = np.dot(weights, self.inner)
        return np.subtract(rows, part, out=part), weights

    def free_part(self, rows: Array) -> Array:
        """The projection of each row onto the free directions."""
        return self.outside(self.deflate(self.deflate(self.inside(rows))[0])[0])

    @cached_property
    def samples(self) -> Array:
        """Random free directions as rows: the `free_part` of `random_rows`."""
        return self.free_part(random_rows(self.size))

    def spread(self, errors: Array) -> Array:
        """The size of each entry's error after `free_part`, given its size before."""
        if self.dim == self.size:
            return errors
        signs = gaussian(4, self.size)
        return np.maximum(errors, rms(self.free_part(signs * errors).T))

    def leak(self, units: Array) -> float:
        """The largest of the units among the free directions, over the least among the fixed."""
        if self.dim in (0, self.size):
            return 0.0
        samples = gaussian(2, self.size)
        free = self.outside(self.deflate(self.inside(samples))[0])
        fixed = rms((samples - free).T)
        is_fixed = (fixed > EPS**0.5) & (units > 0)
        return largest(rms(free.T) * units) * largest(fixed[is_fixed] / units[is_fixed])

    def free(self, units: Array | None = None) -> Array:
        """Orthonormal rows that span the free directions. `units` are the data's column sizes."""
        if self.frame is not None and not len(self.inner):
            return self.frame
        return self._beyond(self.inner, units)

    def fixed(self, units: Array | None = None) -> Array:
        """Orthonormal rows that span the fixed directions."""
        if self.frame is None:
            return self.inner
        return complement(self.free(units), None if units is None else 1 / _positive(units))

    def _beyond(self, inner: Array, units: Array | None) -> Array:
        if units is not None:
            units = _positive(units)
            units = units if self.frame is None else np.sqrt(self.frame**2 @ units**2)
        return complement(inner, units, self.frame)

    def extended(self, rows: Array, units: Array | None = None) -> Basis:
        """The basis with more fixed directions: orthonormal free `rows`, in frame coordinates."""
        count = len(self.inner) + len(rows)
        # Every step reads the whole frame, so it is cut down once that can run at full speed.
        most = self.width // 2 if self.frame is None else min(self.width // 4, _BLOCK)
        if count > most:
            return Basis(self.size, self._beyond(np.vstack([self.inner, rows]), units))
        require_room(count, self.width)
        basis = Basis(self.size, self.frame, np.vstack([self.inner, rows]))
        new = self.outside(rows)  # an update reads far less of the basis than a projection
        basis.samples = self.samples - np.dot(self.samples @ new.T, new)
        return basis

    def widened(self, size: int) -> Basis:
        """The split of a space with more coordinates at its end, which are free."""
        more = size - self.size
        if self.frame is None or self.size - self.dim <= more:
            require_room(self.size - self.dim, size)
            return Basis(size, None, np.pad(self.fixed(), ((0, 0), (0, more))))
        require_room(self.width + more, size)
        frame = np.vstack([np.pad(self.frame, ((0, 0), (0, more))), np.eye(more, size, self.size)])
        return Basis(size, frame, np.pad(self.inner, ((0, 0), (0, more))))

    def repeated(self, columns: int) -> Basis:
        """The same split for each of `columns` columns, as one basis of the flattened matrix."""

        def kron(rows: Array) -> Array:
            require_room(len(rows) * columns, rows.shape[1] * columns)
            return np.kron(rows, np.eye(columns))

        frame = None if self.frame is None else kron(self.frame)
        return Basis(self.size * columns, frame, kron(self.inner))
