"""Entries and directions in a few words."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from icl_opt.errors import printable
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.space import Space

# A longer list is cut short.
MOST = 8


def listed(words: Sequence[str], total: int | None = None, joint: str = ", ") -> str:
    """The first few words, and how many things they stand for if some are left out."""
    total = len(words) if total is None else total
    return joint.join(words[:MOST]) + (f"{joint}… ({total} in all)" if len(words) > MOST else "")


def entries(mask: Array) -> str:
    """The true entries of a mask: "all", "none", or their indices, with runs as 3-7."""
    found = np.argwhere(mask)
    if mask.all() or not mask.any():
        return "all" if mask.any() else "none"
    if mask.ndim > 1:
        return listed([str(tuple(index)) for index in found[: MOST + 1].tolist()], len(found))
    return runs(found[:, 0])


def runs(numbers: Array) -> str:
    parts = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1, 0)[: MOST + 1]
    words = [f"{p[0]}-{p[-1]}" if len(p) > 2 else ", ".join(map(str, p)) for p in parts]
    return listed(words, len(numbers))


def entry(space: Space, place: int) -> str:
    """One of the unknowns, such as "x[0]"."""
    starts = list(space.offsets.values())
    owner = int(np.searchsorted(starts, place, side="right")) - 1
    variable = space.variables[owner]
    index = ", ".join(map(str, np.unravel_index(place - starts[owner], variable.shape)))
    return printable(variable.name()) + (f"[{index}]" if index else "")


def combination(space: Space, vector: Array) -> str:
    """A vector as a sum of the variables' entries, such as "x[0] - 0.5 y"."""
    used, words = np.flatnonzero(vector), []
    shown = np.sort(used[np.argsort(-np.abs(vector[used]), kind="stable")[:MOST]])
    for place in shown:
        name, size = entry(space, place), f"{abs(vector[place]):.4g} "
        term = name if size == "1 " else size + name
        words.append(f"{'+' if vector[place] > 0 else '-'} {term}")
    text = " ".join(words)
    text = text[2:] if text.startswith("+") else text.replace("- ", "-", 1)
    return text + (f" … ({len(used)} entries in all)" if len(used) > MOST else "")
