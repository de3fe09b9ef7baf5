"""The map from a sequence to each entry's distance from the running mean of those before it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg as la

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix


def running_sums(kept: Array, values: Array, *, backward: bool = False) -> Array:
    """s[j] = kept[j]·s[j − 1] + values[j], or the transpose of that map."""
    band = np.vstack([np.ones(len(kept)), -np.roll(kept, -1)])
    columns = values.reshape(len(kept), -1)
    if not columns.size:
        return values
    sums = la.lapack.dtbtrs(band, columns, uplo="L", trans="T" if backward else "N")[0]
    return sums.reshape(values.shape)


@dataclass(frozen=True)
class Innovations:
    """z ↦ scale[j]·(z[j] − m[j − 1]), where m[j] = kept[j]·m[j − 1] + taken[j]·z[j]."""

    scale: Array
    kept: Array
    taken: Array
    sign: float = -1.0

    def __len__(self) -> int:
        return len(self.scale)

    def __call__(self, values: Matrix) -> Array:
        values = mx.dense(values)
        means = np.roll(running_sums(self.kept, mx.scale_rows(self.taken, values)), 1, axis=0)
        means[0] = 0.0
        return mx.scale_rows(self.scale, values + self.sign * means)

    def adjoint(self, values: Array) -> Array:
        values = mx.scale_rows(self.scale, values)
        later = np.roll(values, -1, axis=0)
        later[-1] = 0.0
        means = mx.scale_rows(self.taken, running_sums(self.kept, later, backward=True))
        return values + self.sign * means

    def spread(self, noise: Matrix) -> Array:
        return Innovations(self.scale, self.kept, self.taken, 1.0)(noise)

    def spread_adjoint(self, noise: Array) -> Array:
        return Innovations(self.scale, self.kept, self.taken, 1.0).adjoint(noise)

    @property
    def leading(self) -> Array:
        """For each result, the entry that counts most in it."""
        return np.arange(len(self))
