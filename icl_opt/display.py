"""Results as tables for a terminal or a notebook, and as plain JSON."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from icl_opt.errors import printable_lines


class Table(NamedTuple):
    """Rows of values under a header, with a line of text below."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    footer: str = ""

    def text(self) -> str:
        lines = [list(self.header), *([cell(value) for value in row] for row in self.rows)]
        widths = [max(len(line[place]) for line in lines) for place in range(len(self.header))]
        body = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*body, printable_lines(self.footer)] if self.footer else body)

    def html(self) -> str:
        """Every value is escaped, so that a task's name stays text."""

        def row(tag: str, values: Sequence[Any]) -> str:
            cells = (f'<{tag} style="text-align:left">{_escaped(v)}</{tag}>' for v in values)
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(row("td", values) for values in self.rows)
        footer = f"<p>{_escaped(self.footer)}</p>" if self.footer else ""
        return (
            f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>{footer}"
        )


def _escaped(value: Any) -> str:
    # A notebook typesets what stands between dollar signs in one piece of text.
    return html.escape(cell(value)).replace("$", "<span>$</span>")


def cell(value: Any) -> str:
    """A value on one line, with no control characters."""
    if value is None:
        return "-"
    if isinstance(value, float | np.floating):
        return f"{value:.4g}"
    if isinstance(value, tuple | list):
        return ", ".join(map(cell, value)) or "-"
    return "".join(char if char.isprintable() else " " for char in str(value))


def plain(value: Any) -> Any:
    """A value as strict JSON holds it. NaN and infinity, which it cannot, become `None`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
