"""What every plot needs of matplotlib: axes, literal text, and a legend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from icl_opt.display import cell
from icl_opt.errors import TaskError
from icl_opt.extras import require

MARKERS = "osD^vP<X>"

# More entries than this cannot be read in a legend or along an axis.
CROWD = 12


def axes(ax: Any, *, solid: bool = False) -> Any:
    """The caller's axes, or those of a new figure; three-dimensional if `solid`."""
    if ax is None:
        figure = require("matplotlib.pyplot", "plot").figure(layout="constrained")
        return figure.add_subplot(projection="3d" if solid else None)
    if not isinstance(ax, require("matplotlib.axes", "plot").Axes):
        raise TaskError(f"ax must be matplotlib axes; got {type(ax).__name__}.")
    if (ax.name == "3d") != solid:
        raise TaskError(f"ax must be made {'with' if solid else 'without'} projection='3d'.")
    return ax


def text(value: Any) -> str:
    """A name as matplotlib shows it literally: between dollar signs it would typeset a formula."""
    return cell(value).replace("$", r"\$")


def legend(ax: Any, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    if 0 < len(handles) <= CROWD:
        # Set afterwards, since matplotlib leaves out a label that starts with an underscore.
        box = ax.legend(handles, ["x"] * len(handles), fontsize="small", **options)
        for label, name in zip(box.get_texts(), names, strict=True):
            label.set_text(text(name))


def number_steps(axis: Any, names: Sequence[Any], first: int = 1) -> None:
    """Mark an axis with one name for each whole number from `first`, or with numbers if many."""
    if len(names) > CROWD:
        axis.set_major_locator(require("matplotlib.ticker", "plot").MaxNLocator(integer=True))
        return
    labels = [text(name) for name in names]
    slanted = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 45
    style = {"rotation": 30, "ha": "right"} if slanted else {}
    axis.set_ticks(range(first, first + len(labels)), labels, **style)
