"""A curve over slacks, with those marked that admit no point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from icl_opt.canvas import axes, legend
from icl_opt.geometry.matrices import Array


def draw_frontier(
    slacks: Array, values: Array, least: float, infeasible: Sequence[float], ax: Any
) -> Any:
    ax = axes(ax)
    lines = ax.plot(slacks, values, marker="o", markersize=3)
    marks = mark_infeasible(ax, least, infeasible)
    if marks:
        legend(ax, [*lines, *marks], ["objective", "infeasible"])
    ax.set(xlabel="slack", ylabel="least objective")
    return ax


def mark_infeasible(ax: Any, least: float, slacks: Sequence[float]) -> list[Any]:
    """Shade the slacks below the least, and cross those given at the top. For a legend."""
    shade = [ax.axvspan(min(slacks, default=0), least, color="0.9", zorder=0)] if least > 0 else []
    if not len(slacks):
        return shade
    style = {"color": "gray", "transform": ax.get_xaxis_transform(), "clip_on": False}
    return ax.plot(slacks, np.ones(len(slacks)), "x", **style)
