"""The sets themselves, with each learner's path: the paper's Figure 2."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise
from typing import Any

import numpy as np

from icl_opt.canvas import MARKERS, axes, legend, text
from icl_opt.errors import TaskError, naming
from icl_opt.extras import require
from icl_opt.geometry.matrices import Array, largest
from icl_opt.modeling import arguments
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet, public_set, set_of
from icl_opt.modeling.space import Point, Space
from icl_opt.plots.outline import outline

# Sets are cool and paths are warm, so that neither is taken for the other.
_SET_COLORS = ("#2f6fb3", "#2a9d8f", "#7b5ea7", "#56b4e9", "#6b8e23", "#5c677d")
_PATH_COLORS = ("#e08214", "#c1121f", "#222222", "#cc79a7", "#8c510a", "#b8a000")


def sets(
    sets: Mapping[Any, SolutionSet] | Sequence[SolutionSet] | SolutionSet,
    paths: Mapping[Any, Sequence[Point]] | None = None,
    *,
    limits: Sequence[Sequence[float]] | None = None,
    ax: Any = None,
) -> Any:
    """Draw solution sets over two or three unknowns, and learners' paths among them.

    Args:
        sets: A dict of name to `SolutionSet`, a list of sets, or one. All are over the same
            variables, or over others of the same shapes.
        paths: A dict of name to list of points, such as `comparison[name].path`.
        limits: `(low, high)` for each unknown. By default, a box around the paths, the bounded
            sets and the least-norm points of the others. A set outside it is named as such.
        ax: The axes to draw on; for three unknowns, made with `projection="3d"`.
    """
    with naming("plots.sets"):
        named = _named(sets)
        space = next(iter(named.values())).space
        if not isinstance(paths, Mapping | None):
            raise TaskError(f"paths must be a dict of name to points; got {type(paths).__name__}.")
        tracks = {name: _track(path, space) for name, path in (paths or {}).items()}
        low, high = _around(named, tracks) if limits is None else _box(limits, space.size)
        shapes = [outline(solutions, low, high) for solutions in named.values()]
        ax = axes(ax, solid=space.size == 3)
    handles = [_draw_set(ax, *shape, color) for shape, color in zip(shapes, cycle(_SET_COLORS))]
    for track, color, marker in zip(tracks.values(), cycle(_PATH_COLORS), cycle(MARKERS)):
        handles.append(_draw_path(ax, track, color, marker, high - low))
    names = [
        name if dim >= 0 else f"{name} (out of view)"
        for name, (dim, _) in zip(named, shapes, strict=True)
    ]
    for axis, label, *ends in zip("xyz", _labels(space), low, high, strict=False):
        ax.set(**{f"{axis}lim": ends, f"{axis}label": text(label)})
    if (high - low).max() <= 4 * (high - low).min():  # so that a projection looks orthogonal
        ax.set_aspect("equal")
    legend(ax, handles, [*names, *tracks], loc="best" if space.size == 2 else "upper left")
    return ax


def _named(given: Any) -> dict[Any, ConvexSet]:
    if not isinstance(given, Mapping):
        listed = [given] if isinstance(given, SolutionSet) else given
        given = {f"set {k}": s for k, s in enumerate(arguments.listed(listed, "sets", "sets"), 1)}
    if not given or not all(isinstance(each, SolutionSet) for each in given.values()):
        raise TaskError("sets must hold at least one SolutionSet, and nothing else.")
    first = set_of(next(iter(given.values())))
    if first.space.size not in (2, 3):
        raise TaskError(
            f"it draws 2 or 3 unknowns; got {first.space.size}. Project the set onto fewer "
            "with icl.argmin(problem, over=...)."
        )
    return {name: first.aligned(set_of(each)) for name, each in given.items()}


def _track(path: Any, space: Space) -> Array:
    points = [space.flatten(point) for point in arguments.listed(path, "a path", "points")]
    return np.reshape(points, (-1, space.size))


def _box(limits: Any, size: int) -> tuple[Array, Array]:
    try:
        box = np.array(limits, dtype=float)
    except (TypeError, ValueError):
        box = np.zeros(0)
    if box.shape != (size, 2) or not np.isfinite(box).all() or np.any(box[:, 0] >= box[:, 1]):
        raise TaskError(f"limits must be {size} pairs (low, high) with low < high; got {limits!r}.")
    return box[:, 0], box[:, 1]


def _around(named: dict[Any, ConvexSet], tracks: dict[Any, Array]) -> tuple[Array, Array]:
    points = list(tracks.values())
    for solutions in named.values():
        ends = np.array(public_set(solutions).bounds(solutions.space.vector()))
        points += [solutions.vector, np.where(np.isfinite(ends), ends, solutions.vector)]
    low, high = np.vstack(points).min(axis=0), np.vstack(points).max(axis=0)
    reach, size = largest(high - low), largest(high)
    margin = 0.25 * reach if reach > 1e-6 * size else size or 1.0
    return low - margin, high + margin


def _labels(space: Space) -> list[str]:
    labels = []
    for variable in space.variables:
        # CVXPY calls a variable with no name "var" and its id.
        name = "w" if variable.name() == f"var{variable.id}" else variable.name()
        labels += [f"{name}{list(at) or ''}" for at in np.ndindex(variable.shape)]
    return labels if len(set(labels)) == len(labels) else [f"w[{k}]" for k in range(space.size)]


def _draw_set(ax: Any, dim: int, corners: Array, color: str) -> Any:
    if dim == 1:
        return ax.plot(*corners.T, color=color, linewidth=2.2, zorder=2)[0]
    if dim < 1:
        return ax.plot(*corners.T, "*", color=color, markersize=17, zorder=3)[0]
    style = {"facecolor": (color, 0.22), "edgecolor": color}
    if ax.name != "3d":
        return ax.fill(*corners.T, **style, zorder=1)[0]
    faces = require("mpl_toolkits.mplot3d.art3d", "plot").Poly3DCollection
    solid = {"facecolor": (color, 0.13), "edgecolor": (color, 0.15), "linewidth": 0.4}
    ax.add_collection3d(faces([corners], **style) if dim == 2 else faces(corners, **solid))
    return require("matplotlib.patches", "plot").Patch(**style)


def _draw_path(ax: Any, track: Array, color: str, marker: str, extent: Array) -> Any:
    style = {"color": color, "linewidth": 1.4, "zorder": 4}
    line = ax.plot(*track.T, marker=marker, markersize=4, **style)[0]
    for start, end in pairwise(track):
        if ax.name != "3d" and np.linalg.norm((end - start) / extent) > 0.06:
            tail, head = (start + share * (end - start) for share in (0.5, 0.6))
            arrow = {"arrowstyle": "-|>", "color": color, "linewidth": 0, "mutation_scale": 14}
            ax.annotate("", head, tail, arrowprops=arrow | {"shrinkA": 0, "shrinkB": 0}, zorder=4)
    return line
