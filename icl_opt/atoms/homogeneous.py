"""What the positively homogeneous functions of a group have in common."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from icl_opt.atoms.base import Asymptote, Face, FaceSpan, Smooth, along_line
from icl_opt.atoms.kink import Kink
from icl_opt.errors import SolverError
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array, by_group
from icl_opt.geometry.rows import Pick
from icl_opt.tolerances import EPS, POINT_ERROR, SURELY_NONZERO


class Homogeneous(Smooth):
    """A function with f(sz) = s·f(z), whose epigraph is a cone. It is its own recession function,
    is linear on each ray and nowhere else, and has a kink at the apex."""

    @property
    def degree(self) -> float:
        return 1.0

    def asymptote(self, z: Array) -> Asymptote:
        nothing = Pick(len(z), np.arange(0))
        return Asymptote(nothing, nothing, self.gradient(z))

    def singular(self, z: Array, near: Array) -> Array:
        return (np.abs(z) - near).reshape(-1, self.width).max(axis=1) <= 0

    def singular_constraint(self, count: int) -> Kink:
        return Kink.zero(count)


class OnOrthant(Homogeneous):
    """One of nonnegative arguments. Where an entry is 0, it is 0 or infinite; if it is 0, it falls
    infinitely steeply from there."""

    restricted: ClassVar[bool] = True
    fades: ClassVar[bool] = True

    @property
    def bottomless(self) -> bool:
        return True

    @abstractmethod
    def is_singular_slope(self, y: Array, noise: Array) -> bool: ...

    def face(self, z: Array, noise: Array, judge: Judge) -> Face:
        if np.any(POINT_ERROR * by_group(z, self.width) <= by_group(noise, self.width)):
            raise SolverError("the arguments of a cone are too near its apex to tell their ratios")
        if np.any(z <= SURELY_NONZERO * EPS * by_group(z, self.width)):
            raise SolverError("a cone's ray is too near its edge to tell them apart")
        groups = z.reshape(-1, self.width)
        ray, every = groups / np.linalg.norm(groups, axis=1)[:, None], np.arange(len(groups))
        return Face(
            along_line(np.ones_like(ray), ray, ray), span=FaceSpan.of_rays(ray, every, every, None)
        )

    def asymptote(self, z: Array) -> Asymptote:
        """Along an edge of the orthant the slope is 0, and yet the function falls without bound."""
        is_edge, stuck = by_group(1.0 * (z <= 0), self.width) > 0, self.zeros_with(z <= 0)
        slope = np.where(is_edge, 0.0, self.gradient(np.where(is_edge, 1.0, z)))
        fixed, outward = (Pick(len(z), np.flatnonzero(m)) for m in (stuck, is_edge & ~stuck))
        return Asymptote(fixed, outward, slope)
